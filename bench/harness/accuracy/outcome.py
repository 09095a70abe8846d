"""Runs a method over the pictures, and keeps what any threshold would find."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from .corpus import Corpus
from .method import FAR, Distances, Method

ORIGINAL_FIRST, COPY_FIRST, BOTH = slice(0, 1), slice(1, 2), slice(0, 2)

# For each threshold, how many pairs are within it. The last entry counts every pair.
Tally = NDArray[np.int64]


def tally(distances: Distances) -> Tally:
    return np.bincount(distances.ravel(), minlength=FAR + 1).cumsum()


def among(distances: Distances) -> Tally:
    """Of a set against itself: each pair once, at the nearer of its two directions."""
    return tally(np.minimum(distances, distances.T)[np.triu_indices(len(distances), 1)])


@dataclass(frozen=True)
class Outcome:
    method: Method
    # For each edit, a row with the original stored first, and one with the copy stored first.
    copies: dict[str, Distances]
    unlike_originals: Tally
    # Of a copy and an original other than its own.
    unlike_copies: Tally
    # Of a query and its nearest reference among those that were in the collection beforehand.
    background_of_originals: Tally
    background_of_copies: Tally

    def found(self, threshold: int, edits: Iterable[str], direction: slice = BOTH) -> float:
        return float(np.mean([self.copies[edit][direction] <= threshold for edit in edits]))

    @property
    def wrong(self) -> Tally:
        background = self.background_of_originals + self.background_of_copies
        return self.unlike_originals + self.unlike_copies + background

    @property
    def clean_threshold(self) -> int:
        """The greatest with no wrong pair, or -1 if even 0 has one."""
        return int(np.count_nonzero(self.wrong[: self.method.horizon + 1] == 0)) - 1


def measure(method: Method, corpus: Corpus) -> Outcome:
    originals, count = corpus.original_files, corpus.edited
    own = np.eye(count, len(originals), dtype=bool)
    selves = method.compare(originals, originals)
    copies = {}
    unlike = np.zeros(FAR + 1, np.int64)
    background = np.zeros(FAR + 1, np.int64)
    for edit, files in corpus.copies.items():
        forward = method.compare(originals, files)
        backward = method.compare(files, originals[:count])
        copies[edit] = np.stack([forward.returned.diagonal(), backward.returned.diagonal()])
        nearer = forward.widest.copy()
        nearer[:, :count] = np.minimum(nearer[:, :count], backward.widest.T)
        unlike += tally(nearer[~own])
        background += tally(forward.background)
    return Outcome(
        method, copies, among(selves.widest), unlike, tally(selves.background), background
    )


@dataclass(frozen=True)
class FamilyOutcome:
    unlike: Tally
    copies: Tally


def measure_family(method: Method, pictures: list[Path], copies: list[Path]) -> FamilyOutcome:
    unlike = among(method.compare(pictures, pictures).widest)
    return FamilyOutcome(unlike, tally(method.compare(pictures, copies).returned.diagonal()))
