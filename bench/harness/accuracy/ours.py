"""Our algorithms, as a user meets them: hashes from the command, and distances from the server."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..collection import Collection, Matches
from ..command import LEAST_QUALITY, hash_files
from ..session import Session
from .method import Comparison, Distances, all_far

NAMES = {"robust": "Lookalike robust", "phash": "Lookalike pHash", "pdq": "Lookalike PDQ"}
# Far beyond any useful threshold, and near enough that few of all the pairs are sent back.
HORIZONS = {"robust": 224, "phash": 20, "pdq": 104}
MAX_TOP_K = 1000
PREFIX = "tested-"


def tabulate(answers: list[Matches], rows: list[int], distances: Distances) -> None:
    """The last column gets the nearest reference that is not under test."""
    for row, matches in zip(rows, answers, strict=True):
        for name, distance in reversed(matches):
            column = int(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else -1
            distances[row, column] = min(distance, distances[row, column])


class Ours:
    """A featureless picture matches nothing and is not stored, as if its file had been sent."""

    def __init__(
        self, session: Session, collection: Collection, files: Sequence[Path], *, widen: bool
    ) -> None:
        self.name = NAMES[collection.algorithm]
        self.threshold = collection.threshold
        self.horizon = max(HORIZONS[collection.algorithm], self.threshold)
        self._collection = collection
        self._widen = widen
        hashed, _ = hash_files(session.all_cpus, files, "--algorithm", collection.algorithm)
        self.hashes = {
            file: each.hash
            for file, each in zip(files, hashed, strict=True)
            if each.quality >= LEAST_QUALITY
        }

    def _usable(self, files: Sequence[Path]) -> dict[int, str]:
        return {at: self.hashes[file] for at, file in enumerate(files) if file in self.hashes}

    def compare(self, references: Sequence[Path], queries: Sequence[Path]) -> Comparison:
        stored = {f"{PREFIX}{at}": digits for at, digits in self._usable(references).items()}
        asked = self._usable(queries)
        rows, hashes = list(asked), list(asked.values())
        returned = all_far(len(queries), len(references) + 1)
        self._collection.put(stored)
        tabulate(self._collection.search(hashes), rows, returned)
        widest = np.copy(returned)
        if self._widen:
            tabulate(self._collection.search(hashes, MAX_TOP_K, self.horizon), rows, widest)
        self._collection.delete(list(stored))
        return Comparison(returned[:, :-1], widest[:, :-1], widest[:, -1])
