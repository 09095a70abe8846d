"""PDQ of decoded pixels, against pdqhash."""

import time

import numpy as np
import pdqhash  # type: ignore[import-not-found]

from .. import library
from ..errors import require
from ..machine import running_on
from ..report import Figure, Scorecard, Table, at_least, interleave
from ..session import Session


def run(session: Session) -> list[Table]:
    """PDQ of decoded pixels, against pdqhash"""
    pictures = [np.asarray(photo.open()) for photo in session.photos[:: session.size(1, 8)]]
    expected = [
        (np.packbits(bits).tobytes().hex(), quality)
        for bits, quality in map(pdqhash.compute, pictures)
    ]

    def ours() -> float:
        start = time.perf_counter()
        found = list(map(library.pdq_of_pixels, pictures))
        seconds = time.perf_counter() - start
        require(found == expected, "a hash or a quality differs from pdqhash's")
        return seconds * 1e6 / len(pictures)

    def peer() -> float:
        start = time.perf_counter()
        for pixels in pictures:
            pdqhash.compute(pixels)
        return (time.perf_counter() - start) * 1e6 / len(pictures)

    with running_on(session.one_cpu):
        runs = interleave(session.size(7, 3), {"Lookalike": ours, "pdqhash": peer})
    table = Scorecard("PDQ of decoded pixels: time a picture")
    our_figure, peer_figure = (Figure(name, each, "µs") for name, each in runs.items())
    table.speed_up(f"{len(pictures)} photos, as RGB", our_figure, peer_figure, at_least(5))
    table.notes.append("Both are called from Python. Every hash and quality is the same.")
    return [table]
