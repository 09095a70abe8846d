"""Has a server grade pairs of files, and saves the list of those that it got wrong."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from lookalike.v1 import lookalike_pb2 as pb

from ..collection import Collection
from ..errors import require
from ..report import Table
from ..server import Server, lookaliked
from ..session import RESULTS, Session

NOT_FOUND, FEATURELESS = "not found", "featureless"
PHASH_BITS = 64


@dataclass(frozen=True)
class Pair:
    kind: str
    case: str
    stored: Path
    asked: Path
    # How it was made.
    what: str = ""


@dataclass(frozen=True)
class Graded:
    pair: Pair
    algorithm: str
    # A grade, NOT_FOUND or FEATURELESS.
    grade: str
    # Whether the hash alone would have called it a duplicate.
    near: bool = True
    differences: Sequence[str] = ()

    @property
    def is_same(self) -> bool:
        return self.grade == "same"


def both_orders(pairs: Iterable[Pair]) -> list[Pair]:
    swapped = ((pair, replace(pair, stored=pair.asked, asked=pair.stored)) for pair in pairs)
    return [pair for both in swapped for pair in both]


def grade_of(match: pb.Match) -> str:
    return pb.Grade.Name(match.grade).removeprefix("GRADE_").lower() if match.grade else NOT_FOUND


def graded(pair: Pair, collection: Collection, response: pb.ScoreResponse) -> Graded:
    """By the match whose id is the stored file's path."""
    match = next((each for each in response.matches if each.id == str(pair.stored)), None)
    if response.verdict == pb.VERDICT_FEATURELESS:
        return Graded(pair, collection.algorithm, FEATURELESS, near=False)
    # Or a server that verified nothing would meet every target of "never same".
    candidates = [each for each in response.matches if each.distance <= collection.threshold]
    is_verified = all(each.grade not in (0, pb.GRADE_UNVERIFIED) for each in candidates)
    require(is_verified or response.cut_short, f"a match of {pair.asked} was not verified")
    if match is None:
        return Graded(pair, collection.algorithm, NOT_FOUND, near=False)
    names = [pb.Difference.Name(each).partition("_")[2].lower() for each in match.differences]
    near = match.distance <= collection.threshold
    return Graded(pair, collection.algorithm, grade_of(match), near, names)


@contextmanager
def grader(session: Session) -> Iterator[Server]:
    with lookaliked(replace(session, server_cpus=session.all_cpus)) as server:
        yield server


def grade_pairs(
    session: Session, pairs: Sequence[Pair], algorithm: str, max_distance: int | None = None
) -> list[Graded]:
    """Each pair is alone in a collection with default settings."""
    workers = len(session.all_cpus)

    def grade_share(worker: int) -> list[Graded]:
        collection = Collection(server.client, f"worker-{worker}", algorithm)
        results: list[Graded] = []
        stored = None
        for pair in sorted(pairs, key=lambda pair: pair.stored):
            if places[pair.stored] % workers != worker:
                continue
            if pair.stored != stored:
                if stored is not None:
                    collection.delete([str(stored)])
                stored = pair.stored
                collection.put_files([stored])
            response = collection.score_file(pair.asked, max_distance=max_distance)
            results.append(graded(pair, collection, response))
        return results

    places = {file: place for place, file in enumerate(sorted({pair.stored for pair in pairs}))}
    with grader(session) as server, ThreadPoolExecutor(workers) as pool:
        return [each for share in pool.map(grade_share, range(workers)) for each in share]


def note_failures(session: Session, table: Table, name: str, failures: Sequence[Graded]) -> None:
    """The files that it names stay where they are, so `lookalike compare` can be run on them."""
    file = RESULTS / f"verify-{name}-{session.half}{'-quick' * session.quick}.tsv"
    rows: list[Sequence[object]] = [
        ("stored", "asked", "kind", "case", "algorithm", "grade", "differences", "what")
    ]
    for each in failures:
        pair, differences = each.pair, " ".join(each.differences)
        where = pair.stored, pair.asked, pair.kind, pair.case
        rows.append((*where, each.algorithm, each.grade, differences, pair.what))
    file.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    table.notes.append(f"Half `{session.half}`. {len(failures):,} failures are listed in {file}.")
