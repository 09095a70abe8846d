"""The Python package's pHash against imagehash.phash, on one CPU."""

import time
from collections.abc import Callable

import imagehash
from PIL import Image

import lookalike

from ..errors import require
from ..machine import running_on
from ..model import images_of
from ..report import Figure, Scorecard, Table, at_least, interleave
from ..session import Session

# Passes over the thumbnails in one of our runs, so that it lasts about as long as the peer's.
OUR_PASSES = 20


def run(session: Session) -> list[Table]:
    """pHash from Python, of Pillow images and of a batch array, against imagehash"""
    batch = session.pictures.references[: session.size(2000, 200)]
    images = images_of(batch)
    expected = [str(imagehash.phash(image)) for image in images]
    for ours in (map(lookalike.phash, images), lookalike.hash_many(batch)):
        require(list(map(str, ours)) == expected, "the hashes differ from imagehash's")

    def timed(work: Callable[[], object], passes: int = 1) -> Callable[[], float]:
        def measure() -> float:
            start = time.perf_counter()
            for _ in range(passes):
                work()
            return (time.perf_counter() - start) * 1e6 / (passes * len(batch))

        return measure

    sides = {
        "lookalike.phash": timed(lambda: list(map(lookalike.phash, images)), OUR_PASSES),
        "imagehash": timed(lambda: list(map(imagehash.phash, images))),
        "lookalike.hash_many": timed(lambda: lookalike.hash_many(batch, jobs=1), OUR_PASSES),
        "imagehash, on each row": timed(
            lambda: [imagehash.phash(Image.fromarray(row)) for row in batch]
        ),
    }
    with running_on(session.one_cpu):
        runs = interleave(session.size(9, 3), sides)
    one, peer_one, many, peer_many = (Figure(name, each, "µs") for name, each in runs.items())
    table = Scorecard("pHash from Python")
    table.speed_up("a 64 x 64 Pillow image", one, peer_one, at_least(15))
    table.speed_up(f"each of an array of {len(batch):,}", many, peer_many, at_least(40))
    return [table]
