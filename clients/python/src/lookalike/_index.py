"""Hashes in memory, and the search for the nearest."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

from lookalike import _core
from lookalike._hashing import check_several, hash_many
from lookalike._native import (
    ALGORITHMS,
    DIFFERENCES,
    Algorithm,
    Decoding,
    jobs_of,
    method_of,
    whole_number,
)
from lookalike._pictures import Picture, hash_one, holds_pixels, with_dtype
from lookalike._tasks import run_in_order
from lookalike._values import HasBits, Hashes, ImageHash, RobustHash, has_bits, value_of
from lookalike.results import Match

if TYPE_CHECKING:
    from numpy.typing import NDArray

Item: TypeAlias = "HasBits | RobustHash | Picture"
Items: TypeAlias = "Iterable[Item] | NDArray[Any]"

_ANY_DISTANCE = 2**32 - 1
_MOST_MATCHES = 2**48
# A search by radius asks for this many, and for more only if it gets them all.
_FIRST_LIMIT = 8
_GROWTH = 8
# Between these, other threads and Ctrl-C get their turn.
_ADDS_AT_ONCE = 4096


class Index:
    """References by id, searched as a server's collection is.

    Wherever it takes an item, that is a hash or a picture, which it then hashes. Any number of
    threads may use it at once. It can be pickled, and works in a forked child.

    With `approximate`, the robust hash is searched faster among many references, and a few
    copies are missed. It changes nothing for pHash and PDQ.
    """

    __module__ = "lookalike"

    def __init__(
        self,
        algorithm: Algorithm = "phash",
        *,
        decoding: Decoding | None = None,
        approximate: bool = False,
    ) -> None:
        self._method = method_of(algorithm, decoding, None)
        self._algorithm = algorithm
        self._decoding = decoding
        self._approximate = bool(approximate)
        self._size = ALGORITHMS[algorithm].size
        self._index = _core.index_create(self._method.algorithm)
        self._positions = _core.index_positions(self._index)

    @property
    def algorithm(self) -> Algorithm:
        return self._algorithm

    @property
    def approximate(self) -> bool:
        return self._approximate

    @property
    def threshold(self) -> int:
        """The algorithm's greatest distance for a duplicate, and the default radius."""
        return ALGORITHMS[self._algorithm].threshold

    def add(self, id: str, item: Item) -> None:
        """Stores the item's hash, in place of any that the id had."""
        _core.index_add(self._index, (_checked_id(id),), self._pack(item))

    def add_many(self, ids: Iterable[str], items: Items, *, jobs: int | None = None) -> None:
        """Adds each item under its id. If one of either is refused, nothing is added."""
        if isinstance(ids, str):
            raise TypeError("add_many takes an id for each item; for one item, use add")
        checked = tuple(map(_checked_id, ids))
        packed = self._pack_many(items, jobs)
        if len(packed) != len(checked) * self._size:
            raise ValueError(f"there are {len(checked)} ids for {len(packed) // self._size} items")
        self._add_packed(checked, packed)

    def remove(self, id: str) -> bool:
        """Returns whether the id was there."""
        return _core.index_remove(self._index, _checked_id(id))

    def search(self, item: Item, top_k: int = 5, *, max_distance: int | None = None) -> list[Match]:
        """The nearest references, nearest first and, of equals, oldest first."""
        return self._nearest(self._pack(item), *self._bounds(top_k, max_distance))[0]

    def search_many(
        self,
        items: Items,
        top_k: int = 5,
        *,
        max_distance: int | None = None,
        jobs: int | None = None,
    ) -> list[list[Match]]:
        """What search gives for each, at a fraction of the cost."""
        limit, radius = self._bounds(top_k, max_distance)
        batches = self._batches(self._pack_many(items, jobs))
        tasks = (partial(self._nearest, batch, limit, radius) for batch in batches)
        return [matches for part in run_in_order(tasks, jobs_of(jobs)) for matches in part]

    def within(self, item: Item, radius: int | None = None) -> list[Match]:
        """Every reference that is at most `radius` away, nearest first."""
        return self._all_within(self._pack(item), self._radius(radius))[0]

    def within_many(
        self, items: Items, radius: int | None = None, *, jobs: int | None = None
    ) -> list[list[Match]]:
        """What within gives for each, at a fraction of the cost."""
        radius = self._radius(radius)
        batches = self._batches(self._pack_many(items, jobs))
        tasks = (partial(self._all_within, batch, radius) for batch in batches)
        return [matches for part in run_in_order(tasks, jobs_of(jobs)) for matches in part]

    def items(self) -> list[tuple[str, Any]]:
        """Each id and its hash, oldest first."""
        return [(id, value_of(packed, None)) for id, packed in _core.index_items(self._index)]

    def __len__(self) -> int:
        return len(self._positions)

    def __contains__(self, id: object) -> bool:
        return isinstance(id, str) and str.__str__(id) in self._positions

    def __iter__(self) -> Iterator[str]:
        """The ids as they are now, oldest first."""
        return (id for id, _ in _core.index_items(self._index))

    def __repr__(self) -> str:
        return f"<Index: {len(self)} of {self._algorithm}>"

    def __getstate__(self) -> tuple[Any, ...]:
        items = _core.index_items(self._index)
        ids = tuple(id for id, _ in items)
        state = self._algorithm, self._decoding, ids, b"".join(packed for _, packed in items)
        # Only an approximate index has a fifth part, so that any release can load the others.
        return (*state, True) if self._approximate else state

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        algorithm, decoding, ids, packed, *approximate = state
        Index.__init__(self, algorithm, decoding=decoding, approximate=any(approximate))
        self._add_packed(ids, packed)

    def _add_packed(self, ids: tuple[str, ...], packed: bytes) -> None:
        for start in range(0, len(ids), _ADDS_AT_ONCE):
            end = start + _ADDS_AT_ONCE
            hashes = packed[start * self._size : end * self._size]
            _core.index_add(self._index, ids[start:end], hashes)

    def _radius(self, radius: int | None) -> int:
        if radius is None:
            return self.threshold
        # The robust hash puts everything that is unrelated at 256.
        most = 255 if self._algorithm == "robust" else 8 * self._size
        return whole_number("radius", radius, 0, most)

    @staticmethod
    def _bounds(top_k: int, max_distance: int | None) -> tuple[int, int]:
        radius = _ANY_DISTANCE if max_distance is None else max_distance
        return (
            whole_number("top_k", top_k, 1, _MOST_MATCHES),
            whole_number("max_distance", radius, 0, _ANY_DISTANCE),
        )

    def _batches(self, packed: bytes) -> Iterator[bytes]:
        step = _core.MAX_BATCH * self._size
        return (packed[start : start + step] for start in range(0, len(packed), step))

    def _nearest(self, packed: bytes, limit: int, radius: int) -> list[list[Match]]:
        return [
            [Match(id, distance, DIFFERENCES[bits]) for id, distance, bits in matches]
            for matches in _core.index_search(self._index, packed, limit, radius, self._approximate)
        ]

    def _all_within(
        self, packed: bytes, radius: int, limit: int = _FIRST_LIMIT
    ) -> list[list[Match]]:
        found = self._nearest(packed, limit, radius)
        if full := [n for n, matches in enumerate(found) if len(matches) == limit]:
            again = b"".join(packed[n * self._size : (n + 1) * self._size] for n in full)
            longer = self._all_within(again, radius, limit * _GROWTH)
            for n, matches in zip(full, longer, strict=True):
                found[n] = matches
        return found

    def _check_bits(self, bits: int) -> None:
        if bits != 8 * self._size:
            raise ValueError(
                f"the hash has {bits} bits, and those of this {self._algorithm} index have"
                f" {8 * self._size}"
            )

    def _pack_hash(self, item: Any) -> bytes | None:
        """None if the item is not a hash."""
        if not isinstance(item, ImageHash | RobustHash):
            if not has_bits(item):
                return None
            item = ImageHash(item.hash)
        self._check_bits(len(item))
        return bytes(item)

    def _pack(self, item: Any) -> bytes:
        try:
            return self._pack_hash(item) or hash_one(item, self._method)[0]
        except OSError as error:
            _note_hex(error)
            raise

    def _pack_many(self, items: Any, jobs: int | None) -> bytes:
        check_several(items)
        if isinstance(items, Hashes):
            self._check_bits(8 * ALGORITHMS[items.algorithm].size)
            return items._packed
        items = with_dtype(items)
        if holds_pixels(items):
            return self._pack_array(items, jobs)
        hashes: list[bytes | None] = []

        def pictures() -> Iterator[Picture]:
            for item in items:
                hashes.append(self._pack_hash(item))
                if hashes[-1] is None:
                    yield item

        try:
            made = iter(self._hash_many(pictures(), jobs))
        except OSError as error:
            _note_hex(error)
            raise
        return b"".join(packed or bytes(next(made)) for packed in hashes)

    def _pack_array(self, items: Any, jobs: int | None) -> bytes:
        import numpy as np

        array = np.asarray(items)
        if array.ndim == 1 and array.dtype.kind in "iu" and array.itemsize == 8:
            self._check_bits(64)
            return array.astype(">u8").tobytes()
        if array.dtype == np.uint8 and array.shape[1:] == (self._size,):
            return array.tobytes()
        return self._hash_many(array, jobs)._packed

    def _hash_many(self, pictures: Any, jobs: int | None) -> Hashes:
        return hash_many(pictures, self._algorithm, decoding=self._decoding, jobs=jobs)


def _checked_id(id: str) -> str:
    if not isinstance(id, str):
        raise TypeError(f"an id must be a str, not {type(id).__name__}")
    size = len(id.encode("utf-8", "surrogatepass"))
    if size > _core.MAX_ID_BYTES:
        raise ValueError(f"an id is {size} bytes of UTF-8; the limit is {_core.MAX_ID_BYTES}")
    # A plain copy of a subclass's value, such as NumPy's str_.
    return str.__str__(id)


def _note_hex(error: OSError) -> None:
    name = error.filename
    if isinstance(name, str) and len(name) >= 16 and not name.strip("0123456789abcdefABCDEF"):
        error.add_note("A str is a path. For hex digits, pass lookalike.hex_to_hash(digits).")
