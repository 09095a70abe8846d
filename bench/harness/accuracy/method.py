"""What is asked of every way of finding copies."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

# The distance of a pair that a search did not return. It is beyond every threshold.
FAR = 257

Distances = NDArray[np.int16]


@dataclass(frozen=True)
class Comparison:
    """A row for each query, and a column for each reference."""

    # From the search that a user gets by default. Copies count as found only here.
    returned: Distances
    # From the widest search as well, so that no wrong pair hides behind a nearer one.
    widest: Distances
    # For each query, the nearest of the references that were in the collection beforehand.
    background: Distances


def all_far(*shape: int) -> Distances:
    return np.full(shape, FAR, np.int16)


class Method(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def threshold(self) -> int: ...

    @property
    def horizon(self) -> int:
        """The greatest threshold at which every pair is seen."""

    def compare(self, references: Sequence[Path], queries: Sequence[Path]) -> Comparison: ...
