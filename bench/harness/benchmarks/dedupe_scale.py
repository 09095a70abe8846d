"""How the time of dedupe grows with the number of hashes, through dedupe_list.c."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import require
from ..machine import output_of
from ..near_hashes import even_hashes, moved
from ..pictures import Hashes, hex_digits
from ..report import Figure, Scorecard, Table, at_most
from ..session import PROGRAMS, Session

DISTANCE = 4
GROWTH = 10
ID_DIGITS = 8


@dataclass(frozen=True)
class Listed:
    path: Path
    hashes: Hashes
    # The rows of the planted pairs, and how far apart each pair is.
    earlier: NDArray[np.int64]
    later: NDArray[np.int64]
    distances: NDArray[np.int64]


def write_list(folder: Path, size: int) -> Listed:
    """One row in ten is from 0 to DISTANCE + 1 away from an earlier one. Ids are row numbers."""
    random = np.random.default_rng(size)
    hashes = even_hashes(random, size, 1)
    earlier, later = np.sort(random.permutation(size)[: size // 5].reshape(2, -1), axis=0)
    distances = random.integers(0, DISTANCE + 2, len(later))
    hashes[later] = moved(random, hashes[earlier], distances)

    rows = np.empty((size, ID_DIGITS + 18), np.uint8)
    for place in range(ID_DIGITS):
        rows[:, ID_DIGITS - 1 - place] = np.arange(size) // 10**place % 10 + ord("0")
    rows[:, ID_DIGITS], rows[:, -1] = ord(","), ord("\n")
    rows[:, ID_DIGITS + 1 : -1] = hex_digits(hashes)
    path = folder / f"{size}.csv"
    with path.open("wb") as file:
        file.write(b"id,hash\n")
        rows.tofile(file)
    return Listed(path, hashes[:, 0], earlier, later, distances)


def check(listed: Listed, output: str) -> None:
    """Ten million random hashes hold a pair or two that are near by chance, which is no error."""
    copies, originals, distances = np.array(output.split(), np.int64).reshape(-1, 3).T
    apart = np.bitwise_count(listed.hashes[copies] ^ listed.hashes[originals])
    true = (apart == distances) & (distances <= DISTANCE) & (originals < copies)
    found = np.full(len(listed.hashes), DISTANCE + 1)
    found[copies] = distances
    kept = found > DISTANCE
    require(bool(true.all() and kept[originals].all()), "a duplicate is not what it was said to be")
    missed = kept[listed.earlier] & (found[listed.later] > listed.distances)
    require(not missed.any(), f"{missed.sum():,} planted copies were missed")


def run(session: Session) -> list[Table]:
    """Dedupe of 10M pHashes at distance 4, against 1M"""
    small = session.size(1_000_000, 15_000)
    peak_file = session.scratch / "peak"

    def measure(listed: Listed) -> tuple[float, float]:
        timed = "time", "--format", "%M", "--output", peak_file
        command = PROGRAMS / "dedupe_list", listed.path, DISTANCE, len(session.all_cpus)
        output, seconds = output_of(session.all_cpus, *timed, *command)
        check(listed, output)
        return seconds, int(peak_file.read_text()) * 1024 / 1e6

    lists = {size: write_list(session.scratch, size) for size in (GROWTH * small, small)}
    runs_of: dict[int, list[tuple[float, float]]] = {size: [] for size in lists}
    # The long run averages over its own minutes, and is made once.
    for size in session.size([small, small, GROWTH * small, small, small], list(lists)):
        runs_of[size].append(measure(lists[size]))
    results = [(f"{size:,} hashes", runs) for size, runs in runs_of.items()]
    table = Scorecard(f"Dedupe of pHashes at distance {DISTANCE}, on every core")
    large, little = (Figure(name, [taken for taken, _ in runs], "s") for name, runs in results)
    table.ratio("time", large, little, at_most(25))
    large, little = (Figure(name, [peak for _, peak in runs], "MB") for name, runs in results)
    table.ratio("peak RSS", large, little, None)
    return [table]
