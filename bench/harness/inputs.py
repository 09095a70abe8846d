"""Makes inputs on every core, and keeps them between runs."""

import hashlib
import multiprocessing
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from .machine import running_on
from .session import BUILD, ROOT, Session

INPUTS = BUILD / "inputs"


def sources(*names: str) -> list[str]:
    """The text of files under bench/, so that a change to a generator renews what it made."""
    return [(ROOT / "bench" / name).read_text() for name in names]


def cached(name: str, depends_on: Iterable[object], fill: Callable[[Path], object]) -> Path:
    """A folder that `fill` has filled, in this run or in one with the same dependencies."""
    key = hashlib.sha256(repr([version("pillow"), *depends_on]).encode()).hexdigest()
    folder = INPUTS / f"{name}-{key[:12]}"
    if not folder.exists():
        print(f"==> Making {folder}", file=sys.stderr)
        INPUTS.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="unfinished-", dir=INPUTS) as parent:
            unfinished = Path(parent) / name
            unfinished.mkdir()
            fill(unfinished)
            unfinished.rename(folder)
    return folder


@contextmanager
def processes(session: Session) -> Iterator[ProcessPoolExecutor]:
    # gRPC's threads do not survive a fork.
    context = multiprocessing.get_context("spawn")
    with running_on(session.all_cpus):
        pool = ProcessPoolExecutor(len(session.all_cpus), context)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
