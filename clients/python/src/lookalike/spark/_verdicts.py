"""Gives each match the id of its kept picture, and then each row its verdict."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import RDD

from lookalike import _core
from lookalike.spark._found import links_among
from lookalike.spark._homes import Home, home_and_messages
from lookalike.spark._links import (
    MATCH,
    Links,
    addressed,
    beside,
    grouped,
    home_of,
    joined,
    of_kind,
    row_of,
)
from lookalike.spark._rounds import union
from lookalike.spark._rows import FAILED, packed, unpacked

# By state, and then for a duplicate.
_VERDICTS = "new", "featureless", "error", "featureless", "duplicate"
_BLOCK_ROWS = 1 << 15


def _to_kept(items: Iterable[Any]) -> Iterator[tuple[int, Links]]:
    matches = of_kind(joined(links_among(items)), MATCH)
    return addressed(matches, home_of(matches["earlier"]))


def _name(items: Iterable[tuple[int, Any]]) -> Iterator[tuple[int, tuple[Links, pa.Array]]]:
    home, messages = home_and_messages(items)
    if home is not None:
        ids, matches = home.rows["id"].combine_chunks(), joined(messages)
        for task, positions in grouped(home_of(matches["later"]), _BLOCK_ROWS):
            named = matches.take(positions)
            yield task, (named, ids.take(row_of(named["earlier"])))


def _judge(home: Home, named: Sequence[tuple[Links, pa.Array]]) -> pa.Table:
    matches = joined(links for links, _ in named)
    order = np.argsort(matches["later"])
    matches = matches.take(order)
    chosen = np.empty(len(home.rows), np.int64)
    _core.choose_matches(matches, home.first_place, home.lasts, chosen)
    by_row = pa.array(chosen, mask=chosen < 0)
    originals = pa.concat_arrays([ids for _, ids in named] or [pa.nulls(0)])
    states = home.rows["state"].to_numpy()
    return pa.table(
        {
            "id": home.rows["id"],
            "verdict": pa.array(_VERDICTS).take(np.where(chosen < 0, states, len(_VERDICTS) - 1)),
            "duplicate_of": originals.take(order).take(by_row),
            "distance": pa.array(matches["distance"].astype(np.int32)).take(by_row),
            "error": pc.if_else(states == FAILED, home.rows["detail"], None),
        }
    )


def _answer(against_homes: int, items: Iterable[tuple[int, Any]]) -> Iterator[tuple[bytes]]:
    home, named = home_and_messages(items)
    if home is not None and home.number >= against_homes:
        table = _judge(home, named)
        for start in range(0, len(table), _BLOCK_ROWS):
            yield (packed(table[start : start + _BLOCK_ROWS]),)


def verdicts(homes: RDD, matches: Sequence[RDD], against_homes: int) -> RDD:
    """Rows of one block each, in order of id."""
    if matches:
        asked = beside(homes, union(matches).mapPartitions(_to_kept))
        homes = beside(homes, asked.mapPartitions(_name))
    return homes.mapPartitions(partial(_answer, against_homes))


def unpack_verdicts(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    for batch in batches:
        for block in batch["block"]:
            yield from unpacked(block.as_buffer()).cast(schema).to_batches()
