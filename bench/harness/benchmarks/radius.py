"""The engine's search within a radius against FAISS's, in one process on one core."""

import ctypes
import time
from contextlib import closing
from ctypes import c_char_p, c_size_t, c_uint32, c_void_p
from dataclasses import dataclass

import numpy as np

from ..errors import require
from ..library import blends, check, hash_thumbnails, library
from ..machine import running_on
from ..messages import MAX_PUT
from ..near_hashes import blurred, even_hashes, moved
from ..pictures import Hashes, Strings, hex_digits
from ..radius_peers import Matches, fastest
from ..report import Figure, Scorecard, Table, Target, at_least, interleave
from ..session import Session

TOP_K = 100
# Each run has queries of its own, so that neither side finds its buckets in the cache.
RUNS = 5
MOST_WARMING_QUERIES = 100_000
REFERENCES_A_CLUSTER = 50


@dataclass(frozen=True)
class Kind:
    name: str
    algorithm: int
    words: int
    radius: int
    # Enough for tables to be built.
    quick_size: int


KINDS = Kind("pHash", 1, 1, 6, 300_000), Kind("PDQ", 2, 4, 31, 120_000)


class Engine:
    """An engine in memory, through radius.c."""

    def __init__(self, kind: Kind) -> None:
        self._kind, self._calls = kind, self._declared()
        self._handle = self._calls.bench_radius_open(kind.algorithm, 16 * kind.words)
        require(self._handle is not None, "the engine did not open")

    @staticmethod
    def _declared() -> ctypes.CDLL:
        calls, array = library(), np.ctypeslib.ndpointer(flags="C_CONTIGUOUS")
        calls.bench_radius_open.argtypes = [c_uint32, c_size_t]
        calls.bench_radius_open.restype = c_void_p
        calls.bench_radius_close.argtypes = [c_void_p]
        calls.bench_radius_put.argtypes = [c_void_p, array, c_size_t]
        calls.bench_radius_put.restype = c_char_p
        calls.bench_radius_search.argtypes = [c_void_p, array, c_size_t, c_uint32, c_uint32, array]
        calls.bench_radius_search.restype = c_char_p
        calls.bench_radius_table_bytes.argtypes = [c_void_p]
        calls.bench_radius_table_bytes.restype = c_size_t
        calls.bench_radius_rebuild.argtypes = [c_void_p]
        return calls

    def close(self) -> None:
        self._calls.bench_radius_close(self._handle)

    def put(self, hashes: Hashes) -> None:
        for first in range(0, len(hashes), MAX_PUT):
            digits = hex_digits(hashes[first : first + MAX_PUT])
            check(self._calls.bench_radius_put(self._handle, digits, len(digits)))

    def search(self, queries: Strings) -> tuple[Matches, float]:
        matches = np.full((len(queries), TOP_K), -1, np.int64)
        arguments = queries, len(queries), self._kind.radius, TOP_K, matches
        start = time.perf_counter()
        check(self._calls.bench_radius_search(self._handle, *arguments))
        return matches, time.perf_counter() - start

    def table_bytes(self) -> int:
        return int(self._calls.bench_radius_table_bytes(self._handle))

    def rebuild(self) -> float:
        start = time.perf_counter()
        self._calls.bench_radius_rebuild(self._handle)
        return time.perf_counter() - start


def even(kind: Kind, size: int, count: int) -> tuple[Hashes, Hashes]:
    """Each query has three planted neighbours, from 0 to one more than the radius away."""
    random = np.random.default_rng(size)
    references = even_hashes(random, size, kind.words)
    queries = even_hashes(random, count, kind.words)
    distances = random.integers(0, kind.radius + 2, 3 * count)
    places = random.choice(size, 3 * count, replace=False)
    references[places] = moved(random, np.repeat(queries, 3, axis=0), distances)
    return references, queries


def clustered(session: Session, kind: Kind, size: int, count: int) -> tuple[Hashes, Hashes]:
    """The centres are the hashes of pictures, and the first clusters are far the largest."""
    random = np.random.default_rng(size)
    pictures = blends(session.pictures.references, 0, size // REFERENCES_A_CLUSTER)
    digits = hash_thumbnails(kind.algorithm, pictures).tobytes().decode()
    centres = np.frombuffer(bytes.fromhex(digits), ">u8").astype(np.uint64).reshape(-1, kind.words)
    members = blurred(
        random, centres[(random.random(size + count) ** 2 * len(centres)).astype(int)]
    )
    return members[:size], members[size:]


def warm(engine: Engine, queries: Strings, size: int) -> str:
    """Searches until there are tables, as any user's searches would bring them about."""
    done, seconds = 0, 0.0
    while engine.table_bytes() == 0:
        require(done < MOST_WARMING_QUERIES, "searching built no tables")
        seconds += engine.search(queries[done % len(queries) :][:32])[1]
        done += 32
    each = engine.table_bytes() / size
    return (
        f"Our tables were in use after {done:,} queries and {seconds:.1f} s. They take "
        f"{each:.1f} bytes a reference, and {engine.rebuild():.2f} s to build."
    )


def compare(
    table: Scorecard, kind: Kind, case: str, hashes: tuple[Hashes, Hashes], target: Target | None
) -> None:
    references, queries = hashes
    spare, *parts = np.split(queries, RUNS + 1)
    index, trial = fastest(references, spare, kind.radius)
    with closing(Engine(kind)) as engine:
        engine.put(references)
        tables = warm(engine, hex_digits(spare), len(references))
        our_parts, peer_parts = iter(parts), iter(parts)
        sides = {
            "Lookalike": lambda: engine.search(hex_digits(next(our_parts))),
            "FAISS": lambda: index.search(next(peer_parts), TOP_K),
        }
        runs = interleave(RUNS, sides)
    found, expected = (np.concatenate([matches for matches, _ in each]) for each in runs.values())
    require(np.array_equal(found, expected), f"our matches differ from FAISS's for {case}")
    mean = int(np.count_nonzero(found >= 0)) / len(found)
    require(mean > 1, f"the queries of {case} have too few matches to show anything")
    ours, peer = (
        Figure(name, [seconds * 1e6 / len(spare) for _, seconds in each], "µs")
        for name, each in runs.items()
    )
    case = f"{kind.name}, radius {kind.radius}, {len(references):,} {case}"
    table.speed_up(case, ours, peer, target)
    table.notes.append(f"{case}: {mean:.1f} matches a query. {tables} FAISS's trial: {trial}.")


def run(session: Session) -> list[Table]:
    """Radius 6 on 10M pHashes and 31 on 10M PDQ hashes, against FAISS's exact indexes"""
    table = Scorecard("Search within a radius: time a query")
    count = (RUNS + 1) * session.size(384, 192)
    with running_on(session.one_cpu):
        for kind in KINDS:
            size = session.size(10_000_000, kind.quick_size)
            compare(table, kind, "even hashes", even(kind, size, count), at_least(5))
            size = session.size(1_000_000, kind.quick_size)
            compare(table, kind, "clustered hashes", clustered(session, kind, size, count), None)
    return [table]
