"""Lookalikes that only a search finds: what a picture matches by chance among many others."""

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..command import dedupe_rows
from ..session import Session
from .pairs import Pair

# The greatest distance that features give a pair.
FITTED = 85


def strangers(session: Session, folder: Path, pairs: Sequence[Pair]) -> list[Pair]:
    """Splits the sources in two, and searches each half's pictures for the other's."""
    by_query = {
        pair.query: pair for pair in pairs if not pair.has_guest and pair.kind != "thumbnails"
    }
    halves = [session.scratch / f"strangers-{half}" for half in range(2)]
    for half in halves:
        half.mkdir()
    for name in by_query:
        (halves[zlib.crc32(by_query[name].source.encode()) % 2] / name).symlink_to(folder / name)
    flags = "--algorithm=keypoints", "--accept=similar", f"--threshold={FITTED}"
    found = [
        (Path(row["path"]).name, Path(row["duplicate_of"]).name)
        for queries, references in (halves, halves[::-1])
        for row in dedupe_rows(session.all_cpus, queries, *flags, f"--against={references}")
        if row["verdict"] == "duplicate"
    ]
    return [
        replace(by_query[query], reference=other, is_copy=False, kind="strangers")
        for query, other in found
        # Two pictures on one background may be mostly the same.
        if "on-photo" not in query or "on-photo" not in other
    ]
