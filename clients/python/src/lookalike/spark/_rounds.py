"""Settles links, in rounds.

In a round, each task takes a range of homes in order, so a chain that lies in one range takes one
round, however long it is. The ranges widen as links are settled, until one task has them all.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from lookalike import _core
from lookalike.spark._found import Found, links_among
from lookalike.spark._links import (
    DROPPED,
    MATCH,
    NEAR,
    OPEN,
    WAITS,
    Links,
    addressed,
    blocks,
    delivered,
    home_of,
    joined,
    marks,
    of_kind,
    ranges_of_homes,
)


def union(parts: Sequence[RDD]) -> RDD:
    return parts[0].context.union(list(parts))


def _route(tasks: NDArray[np.intp], items: Iterable[Any]) -> Iterator[tuple[int, Links]]:
    """A link goes to the task of its earlier picture, and the later one's task is told of it."""
    links = joined(links_among(items))
    near = of_kind(links, NEAR)
    crosses = tasks[home_of(near["earlier"])] != tasks[home_of(near["later"])]
    waiting = marks(near["later"][crosses], WAITS)
    dropped = marks(of_kind(links, MATCH)["later"], DROPPED)
    sent = joined([near, waiting, dropped, marks(of_kind(links, OPEN)["later"], OPEN)])
    return addressed(sent, tasks[home_of(sent["earlier"])])


def _settle(messages: Iterable[tuple[int, Links]]) -> Iterator[Links]:
    links = joined(block for _, block in messages)
    links = links.take(np.argsort(links["later"]))
    _core.settle_links(links)
    return blocks(links.compress(np.isin(links["kind"], (NEAR, MATCH, OPEN))))


def settle(links: RDD, near: Counter[int], home_count: int, most_links: int) -> list[Found]:
    """Each round has its own matches. The last also has the links that wait for open pictures."""
    rounds: list[Found] = []
    while near:
        tasks = ranges_of_homes(near, home_count, most_links)
        routed = delivered(links.mapPartitions(partial(_route, tasks)), int(tasks[-1]) + 1)
        rounds.append(Found(routed.mapPartitions(_settle)))
        if tasks[-1] == 0 or rounds[-1].tally.near == near:
            break
        links, near = rounds[-1].items, rounds[-1].tally.near
    return rounds
