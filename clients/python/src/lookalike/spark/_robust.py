"""The robust hash's approximate search, as core/join/robust_join.h divides it.

A query has hundreds of probes, so it is the references that come to it, at 40 bytes each. A task
has one range of queries and one of references. The few pairs that pass go to the reference's home
for its whole signature, and then to the query's to be measured.
"""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from lookalike import _core
from lookalike.spark._found import Found, Limits, links_among
from lookalike.spark._homes import Home, home_and_messages
from lookalike.spark._links import (
    ANSWERS,
    ASKS,
    LINK,
    MATCH,
    NEAR,
    Links,
    Words,
    addressed,
    beside,
    blocks,
    delivered,
    grouped,
    home_of,
    joined,
    ranges_of_homes,
    row_of,
)
from lookalike.spark._rows import HASHED, as_words

_WORDS = {ASKS: 68, ANSWERS: 4}
# What a task holds for an entry. One that answers is also in tables.
_HELD_BYTES = {ASKS: 552, ANSWERS: 136}
_BLOCK_PAIRS = 1 << 16


def _rows_that(home: Home, role: int) -> NDArray[np.intp]:
    rows = home.rows_in(HASHED)
    return rows.compress(home.roles[rows] & role)


def _count_roles(item: tuple[int, Home]) -> tuple[int, dict[int, int]]:
    return item[0], {role: len(_rows_that(item[1], role)) for role in _WORDS}


@dataclass(frozen=True)
class _Grid:
    # By role, the range that each home is in.
    ranges: dict[int, NDArray[np.intp]]
    # By the range that asks, its first task. That has the first range that answers, and so on.
    starts: NDArray[np.intp]

    def tasks(self, role: int, home: int) -> list[int]:
        own = self.ranges[role][home]
        if role == ASKS:
            return list(range(self.starts[own], self.starts[own + 1]))
        return [int(task) for task in (self.starts[:-1] + own)[np.diff(self.starts) > own]]


@dataclass(frozen=True)
class RobustSearch:
    threshold: int
    least_tasks: int
    limits: Limits
    state: int = HASHED
    bytes_a_row: int = _HELD_BYTES[ASKS]

    def run(self, homes: RDD, most_links: int, *, spans: bool = False) -> list[Found]:
        """It cannot tell which links span until they are measured, so it lists them as usual."""
        grid = self._plan(homes)
        dealt = delivered(homes.flatMap(partial(_deal, grid)), max(1, int(grid.starts[-1])))
        found = Found(dealt.mapPartitions(partial(_search, most_links)))
        fetched = beside(homes, found.items.mapPartitions(_to_references)).mapPartitions(_fetch)
        measure = partial(self._measure, NEAR if most_links else MATCH)
        measured = Found(beside(homes, fetched).mapPartitions(measure))
        measured.tally.counts += found.tally.counts - Counter(open=found.tally.counts["open"])
        measured.tally.counts["aligned pairs"] = found.tally.near.total()
        found.items.unpersist()
        return [measured]

    def _plan(self, homes: RDD) -> _Grid:
        home_count, counted = homes.getNumPartitions(), homes.map(_count_roles).collect()
        loads = {role: Counter({home: each[role] for home, each in counted}) for role in _WORDS}
        most = {role: self.limits.task_bytes // _HELD_BYTES[role] for role in _WORDS}
        most[ASKS] = min(most[ASKS], math.ceil(loads[ASKS].total() / self.least_tasks))
        ranges = {role: ranges_of_homes(loads[role], home_count, most[role]) for role in _WORDS}
        # A range asks of those up to the one that has its last home.
        needed = np.zeros(ranges[ASKS][-1] + 1, np.intp)
        np.maximum.at(needed, ranges[ASKS], ranges[ANSWERS] + 1)
        return _Grid(ranges, np.concatenate([[0], needed.cumsum()]))

    def _measure(self, kind: int, items: Iterable[tuple[int, Any]]) -> Iterator[Links]:
        home, messages = home_and_messages(items)
        if home is None or not messages:
            return
        links = joined(part for part, _, _ in messages)
        starts = np.cumsum([0, *(len(signatures) for _, _, signatures in messages)])
        numbers = np.concatenate([own + starts[at] for at, (_, own, _) in enumerate(messages)])
        references = np.concatenate([signatures for _, _, signatures in messages])
        yield links.compress(links["kind"] != NEAR)

        near = np.flatnonzero(links["kind"] == NEAR)
        near = near[np.argsort(links["later"][near])]
        links = links.take(near)
        pairs = np.column_stack([row_of(links["later"]), numbers[near]]).astype(np.uint32)
        distances = np.empty(len(links), np.uint32)
        _core.robust_measure(as_words(home.rows["signature"]), references, pairs, distances)
        links["distance"], links["kind"] = distances, kind
        yield from blocks(links.compress(distances <= self.threshold))


def _deal(grid: _Grid, item: tuple[int, Home]) -> Iterator[tuple[int, tuple[int, Words]]]:
    number, home = item
    for role, words in _WORDS.items():
        rows = _rows_that(home, role)
        codes = as_words(home.rows["signature"])[rows, :words]
        groups = [] if home.groups is None else [home.groups[rows]]
        for block in blocks(np.column_stack([home.tags(rows), codes, *groups])):
            for task in grid.tasks(role, number):
                yield task, (role, block)


def _search(most_links: int, items: Iterable[tuple[int, tuple[int, Words]]]) -> Iterator[Any]:
    parts = sorted((part for _, part in items), key=lambda part: int(part[1][0, 0]))
    asking, answering = ([block for own, block in parts if own == role] for role in _WORDS)
    if asking and answering:
        sides = list(zip((asking, answering), _WORDS.values(), strict=True))
        entries = [np.concatenate([part[:, : 1 + words] for part in own]) for own, words in sides]
        groups = np.concatenate([part[:, 1 + words :] for own, words in sides for part in own])
        del parts, asking, answering, sides
        links, comparisons = _core.robust_search(entries[0], entries[1], most_links, groups)
        yield from blocks(np.frombuffer(links, LINK))
        yield Counter(candidates=comparisons)


def _to_references(items: Iterable[Any]) -> Iterator[tuple[int, Links]]:
    links = joined(links_among(items))
    return addressed(links, home_of(links["earlier"]))


def _fetch(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, tuple[Any, ...]]]:
    """Sends links on, each with the number of its earlier signature among those that go along."""
    home, messages = home_and_messages(items)
    if home is None:
        return
    links, signatures = joined(messages), as_words(home.rows["signature"])
    for task, positions in grouped(home_of(links["later"]), _BLOCK_PAIRS):
        sent = links.take(positions)
        rows, numbers = np.unique(row_of(sent["earlier"]), return_inverse=True)
        yield task, (sent, numbers, signatures.take(rows, axis=0))
