"""Hashes that are hard to dedupe, and the verdicts of taking them one at a time."""

import itertools

import numpy as np
from numpy.typing import NDArray

# A row of words for each hash.
Codes = NDArray[np.uint64]
Matches = list[tuple[int, int] | None]


def flipped(random: np.random.Generator, code: Codes, count: int | np.int64) -> Codes:
    code = code.copy()
    for bit in random.choice(64 * len(code), count, replace=False).tolist():
        code[bit // 64] ^= np.uint64(1 << bit % 64)
    return code


def hard_hashes(seed: int, count: int, radius: int, words: int = 1) -> Codes:
    """In order of id, a row of words each. A tenth each are: near copies; a chain in order; a chain
    in no order; a clump; and one hash again and again."""
    random = np.random.default_rng(seed)
    codes = random.integers(0, 2**64, (count, words), np.uint64)
    copies, chain, tangle, clump, repeats = np.array_split(random.permutation(count), 10)[:5]
    for links in (np.sort(chain), tangle):
        for last, row in itertools.pairwise(links):
            codes[row] = flipped(random, codes[last], random.integers(radius // 2, radius + 1))
    for row in clump[1:]:
        codes[row] = flipped(random, codes[clump[0]], random.integers(radius * 3 // 4 + 1))
    # Its first copy is a duplicate, so later ones may be nearer to a picture that is kept later.
    codes[repeats] = flipped(random, codes[clump[0]], radius // 2)
    for row in copies:
        codes[row] = flipped(random, codes[random.integers(count)], random.integers(radius + 2))
    return codes


def hex_of(codes: Codes) -> list[str]:
    return [row.tobytes().hex() for row in codes.astype(">u8")]


def in_turn(codes: Codes, radius: int, against: Codes | None = None) -> Matches:
    """For each, the number of the one that it is a duplicate of and their distance, or None."""
    kept = np.empty_like(codes) if against is None else against
    numbers = [] if against is None else list(range(len(against)))
    verdicts: Matches = []
    for number, code in enumerate(codes):
        distances = np.bitwise_count(kept[: len(numbers)] ^ code).sum(axis=1)
        if numbers and distances.min() <= radius:
            verdicts.append((numbers[distances.argmin()], int(distances.min())))
            continue
        verdicts.append(None)
        if against is None:
            kept[len(numbers)] = code
            numbers.append(number)
    return verdicts
