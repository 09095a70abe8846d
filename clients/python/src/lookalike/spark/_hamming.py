"""The search for codes within a Hamming radius, over the tables of core/join/join.h."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from pyspark import RDD

from lookalike import _core
from lookalike.spark._found import Found, Limits
from lookalike.spark._homes import Home
from lookalike.spark._links import ANSWERS, ASKS, LINK, Words, blocks, delivered

# A task gets several shards, so that the tasks come out about even.
_SHARDS_A_TASK = 4

# The fields of lk_join.
_Join: TypeAlias = tuple[int, int, int, int, int, bool]


class Piece(NamedTuple):
    """Whole buckets of a table, or some of their entries."""

    table: int
    # The pieces of a table that have one name are searched together.
    name: tuple[int, ...]
    entries: Words


@dataclass(frozen=True)
class HammingSearch:
    # Of the rows that it is for.
    state: int
    words: int
    radius: int
    count: int
    least_tasks: int
    limits: Limits

    @property
    def _tables(self) -> int:
        return _core.join_plan(self.words, self.radius, self.count)[1]

    @property
    def bytes_a_row(self) -> int:
        return self._tables * 8 * (self.words + 1)

    @property
    def _tasks(self) -> int:
        needed = math.ceil(self.count * self.bytes_a_row / self.limits.task_bytes)
        return max(self.least_tasks, needed)

    def _join(self, most_links: int, most_comparisons: int, spans: bool = False) -> _Join:
        degree, _ = _core.join_plan(self.words, self.radius, self.count)
        return self.words, self.radius, degree, most_links, most_comparisons, spans

    def run(self, homes: RDD, most_links: int, *, spans: bool = False) -> list[Found]:
        search = partial(self._search, self._join(most_links, self.limits.task_comparisons, spans))
        dealt = delivered(homes.flatMap(self._deal), self._tasks)
        found = Found(dealt.mapPartitionsWithIndex(search))
        if not found.tally.counts["oversized buckets"]:
            return [found]
        search = partial(self._search, self._join(most_links, 0, spans))
        shared = delivered(found.items.flatMap(self._share), self._tasks)
        return [found, Found(shared.mapPartitionsWithIndex(search))]

    def _deal(self, item: tuple[int, Home]) -> Iterator[tuple[int, Piece]]:
        _, home = item
        rows = home.rows_in(self.state)
        entries = np.column_stack([home.tags(rows), home.codes(self.state, rows)])
        join, tasks, tables = self._join(0, 0), self._tasks, self._tables
        ends = np.empty(math.ceil(_SHARDS_A_TASK * tasks / tables), np.uint64)
        for table in range(tables):
            dealt = np.empty_like(entries)
            _core.join_deal(join, table, entries, dealt, ends)
            for shard, part in enumerate(np.split(dealt, ends[:-1].astype(np.intp))):
                if len(part) > 0:
                    yield (table * len(ends) + shard) % tasks, Piece(table, (shard,), part)

    def _search(self, join: _Join, task: int, pieces: Iterable[tuple[int, Piece]]) -> Iterator[Any]:
        shards = defaultdict(list)
        for _, piece in pieces:
            shards[piece.table, piece.name].append(piece.entries)
        counts: Counter[str] = Counter()
        for table, name in sorted(shards):
            parts = sorted(shards.pop((table, name)), key=lambda part: int(part[0, 0]))
            links, comparisons, sizes, rest = _core.join_search(join, table, np.concatenate(parts))
            yield from blocks(np.frombuffer(links, LINK))
            counts["candidates"] += comparisons
            entries = np.frombuffer(rest, np.uint64).reshape(-1, self.words + 1)
            for size, tasks in np.frombuffer(sizes, np.int64).reshape(-1, 2).tolist():
                counts["oversized buckets"] += 1
                name_of_bucket = task, counts["oversized buckets"], min(tasks, self._tasks)
                for part in blocks(entries[:size]):
                    yield Piece(table, name_of_bucket, part)
                entries = entries[size:]
        yield counts

    def _share(self, item: Any) -> Iterator[tuple[int, Piece]]:
        """Each share of a bucket has all the entries that answer, and some of those that ask."""
        if not isinstance(item, Piece):
            return
        task, bucket, shares = item.name
        for share in range(shares):
            entries = item.entries.copy()
            entries[np.arange(len(entries)) % shares != share, 0] &= ~np.uint64(ASKS)
            entries = entries[entries[:, 0] & (ASKS | ANSWERS) != 0]
            if len(entries) > 0:
                piece = Piece(item.table, (task, bucket, share), entries)
                yield (task + bucket + share) % self._tasks, piece
