"""The right answers, from imagehash and a brute-force search."""

from dataclasses import dataclass

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from .pictures import Hashes, Thumbnails

TOP_K = 5


@dataclass(frozen=True)
class Nearest:
    """A row for each query, nearest first, with ties going to the earlier reference."""

    positions: NDArray[np.int64]
    distances: NDArray[np.int32]


def empty_nearest(count: int) -> Nearest:
    return Nearest(np.zeros((count, TOP_K), np.int64), np.zeros((count, TOP_K), np.int32))


def images_of(thumbnails: Thumbnails) -> list[Image.Image]:
    return [Image.fromarray(thumbnail) for thumbnail in thumbnails]


def hash_images(images: list[Image.Image]) -> Hashes:
    bits = np.array([imagehash.phash(image).hash for image in images])
    return np.packbits(bits).view(">u8").astype(np.uint64)


def distances_to(references: Hashes, query: Hashes) -> NDArray[np.uint16]:
    """A hash is one word, or a row of them."""
    counts = np.bitwise_count(references ^ query).reshape(len(references), -1)
    distances = np.zeros(len(references), np.uint16)
    for column in counts.T:
        distances += column
    return distances


def brute_force(references: Hashes, queries: Hashes) -> Nearest:
    nearest = empty_nearest(len(queries))
    for row, query in enumerate(queries):
        distances = distances_to(references, query)
        # No match is further than the k-th nearest of any part, which spares a full sort.
        bound = np.sort(distances[:4096])[TOP_K - 1]
        candidates = np.flatnonzero(distances <= bound)
        best = candidates[np.argsort(distances[candidates], kind="stable")[:TOP_K]]
        nearest.positions[row], nearest.distances[row] = best, distances[best]
    return nearest
