"""Folders for durable servers."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .errors import require
from .machine import file_system
from .session import Session


@contextmanager
def new_store(session: Session) -> Iterator[Path]:
    kind = file_system(session.scratch)
    require(
        kind not in ("tmpfs", "ramfs"),
        f"a sync costs nothing on {kind}: pass --scratch with a folder on a disk",
    )
    with tempfile.TemporaryDirectory(dir=session.scratch) as folder:
        yield Path(folder)
