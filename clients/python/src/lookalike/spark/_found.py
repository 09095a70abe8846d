"""Links that lie on the executors, and the little that the driver knows of them."""

import operator
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pyspark import RDD

from lookalike.spark._links import LINK, NEAR, OPEN, Links, home_of, kept, matches_among


@dataclass(frozen=True)
class Limits:
    """How work is cut into tasks. But for `file_bytes`, the verdicts do not depend on them."""

    home_rows: int = 1 << 21
    # What a task of a search sends, or is sent.
    task_bytes: int = 1 << 28
    task_comparisons: int = 1 << 29
    task_links: int = 1 << 23
    # How many a task verifies, unless one group has more.
    task_pictures: int = 1 << 12
    # A larger file travels as its sketch, whose grades can differ in borderline cases.
    file_bytes: int = 1 << 24
    # How many near pictures one may list in a bucket, in the first pass.
    first_links: int = 32


@dataclass
class Tally:
    # By the home of the earlier picture.
    near: Counter[int] = field(default_factory=Counter)
    # Of "matches", "open", and whatever a search counts.
    counts: Counter[str] = field(default_factory=Counter)

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.near + other.near, self.counts + other.counts)


def _tally(item: Any) -> Tally:
    if isinstance(item, Counter):
        return Tally(counts=item)
    if not _is_links(item):
        return Tally()
    kinds = item["kind"]
    near = np.bincount(home_of(item["earlier"][kinds == NEAR]))
    counts = {"matches": len(matches_among(item)), "open": int((kinds == OPEN).sum())}
    return Tally(Counter(dict(enumerate(near.tolist()))), Counter(counts))


def _is_links(item: Any) -> bool:
    return isinstance(item, np.ndarray) and item.dtype == LINK


def links_among(items: Any) -> Iterator[Links]:
    return filter(_is_links, items)


class Found:
    """Runs a stage and caches what it gives: blocks of links, Counters, and anything else."""

    def __init__(self, items: RDD) -> None:
        self.items = kept(items)
        self.tally: Tally = items.map(_tally).treeAggregate(Tally(), operator.add, operator.add)
