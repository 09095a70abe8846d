"""Hashes at chosen distances from others. Each is a row of words."""

import numpy as np
from numpy.typing import NDArray

from .pictures import Hashes


def even_hashes(random: np.random.Generator, count: int, words: int) -> Hashes:
    return random.integers(0, 2**64, (count, words), np.uint64)


def moved(random: np.random.Generator, hashes: Hashes, distances: NDArray[np.int64]) -> Hashes:
    """Each hash with exactly that many of its bits flipped."""
    flips = np.zeros_like(hashes)
    while len(rows := np.flatnonzero(np.bitwise_count(flips).sum(axis=1) < distances)):
        bits = random.integers(0, 64 * hashes.shape[1], len(rows), np.uint64)
        flips[rows, bits // 64] |= np.uint64(1) << bits % 64
    return hashes ^ flips


def blurred(random: np.random.Generator, hashes: Hashes) -> Hashes:
    """Each bit is flipped with a chance of one in 16."""
    flips = even_hashes(random, *hashes.shape)
    for _ in range(3):
        flips &= even_hashes(random, *hashes.shape)
    return hashes ^ flips
