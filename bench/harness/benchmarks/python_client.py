"""The Python client's stream against its single calls."""

import time
from collections.abc import Callable, Iterable
from functools import partial

import numpy as np

import lookalike
from lookalike.client import Score

from ..errors import require
from ..report import Figure, Scorecard, Table, at_least, interleave
from ..server import lookaliked
from ..session import Session
from ..workload import Answer, picture_workload


def run(session: Session) -> list[Table]:
    """Python's score_stream, against one score call at a time"""
    workload = picture_workload(session)
    pixels = b"".join(query.thumbnail for query in workload.queries)
    thumbnails = list(np.frombuffer(pixels, np.uint8).reshape(-1, 64, 64))
    table = Scorecard("Pictures a second through the Python client")

    def check(scores: list[Score], count: int) -> None:
        require(len(scores) == count, f"{count} pictures got {len(scores)} answers")
        for index, score in enumerate(scores):
            got = Answer(str(score.hash), [(match.id, match.distance) for match in score.matches])
            expected = workload.answers[index % len(thumbnails)]
            require(got == expected, f"picture {index} got {got}, not {expected}")
            require(score == singles[index % len(thumbnails)], f"picture {index}'s answers differ")

    def rate(
        score_all: Callable[[list[np.ndarray]], Iterable[Score]],
        count: int,
        read: Callable[[Score], object],
    ) -> float:
        pictures = [thumbnails[index % len(thumbnails)] for index in range(count)]
        scores = []
        start = time.perf_counter()
        for score in score_all(pictures):
            read(score)
            scores.append(score)
        seconds = time.perf_counter() - start
        check(scores, count)
        return count / seconds

    readings: dict[str, Callable[[Score], object]] = {
        "thumbnails, reading each verdict": lambda score: score.verdict,
        "the same, reading all five matches too": lambda score: (score.verdict, score.matches),
    }
    count = session.size(2000, 200)
    with lookaliked(session) as server, lookalike.Client(server.address) as client:
        workload.load(server.client)
        singles = [client.score(thumbnail) for thumbnail in thumbnails]
        for case, read in readings.items():
            sides: dict[str, Callable[[], float]] = {
                "`score_stream`": partial(rate, client.score_stream, 20 * count, read),
                "`score`": partial(rate, partial(map, client.score), count, read),
            }
            runs = interleave(session.size(5, 1), sides)
            stream, single = (Figure(name, each, "a second") for name, each in runs.items())
            table.ratio(case, stream, single, at_least(10))
    return [table]
