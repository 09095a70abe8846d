"""lk_phash against imagehash.phash."""

import time

import imagehash
import numpy as np

from .. import library
from ..errors import require
from ..machine import running_on
from ..model import hash_images, images_of
from ..report import Figure, Scorecard, Table, at_least, interleave
from ..session import Session

# Passes over the thumbnails in one of our runs, so that it lasts about as long as the peer's.
OUR_PASSES = 40


def run(session: Session) -> list[Table]:
    """pHash of a thumbnail, against imagehash"""
    thumbnails = session.pictures.references[: session.size(2000, 200)]
    images = images_of(thumbnails)
    differing = np.count_nonzero(library.phash(thumbnails) != hash_images(images))
    require(not differing, f"{differing} hashes differ from imagehash's")

    def ours() -> float:
        start = time.perf_counter()
        for _ in range(OUR_PASSES):
            library.phash(thumbnails)
        return (time.perf_counter() - start) * 1e6 / (OUR_PASSES * len(thumbnails))

    def peer() -> float:
        start = time.perf_counter()
        for image in images:
            imagehash.phash(image)
        return (time.perf_counter() - start) * 1e6 / len(images)

    with running_on(session.one_cpu):
        runs = interleave(session.size(9, 3), {"Lookalike": ours, "imagehash": peer})
    table = Scorecard("pHash")
    our_figure, peer_figure = (Figure(name, each, "µs") for name, each in runs.items())
    table.speed_up("one thumbnail", our_figure, peer_figure, at_least(40))
    return [table]
