"""The peer for search: FAISS's IndexBinaryFlat on one thread, at its fastest settings."""

import itertools
import time
from typing import Any

import faiss
import numpy as np
from numpy.typing import NDArray

from .model import TOP_K
from .pictures import Hashes

TUNING_RUNS = 3
# FAISS's own query_batch_size.
DEFAULT_BATCH = 32


def codes(hashes: Hashes) -> NDArray[np.uint8]:
    """Takes a word for each hash, or a row of words."""
    return hashes.view(np.uint8).reshape(len(hashes), -1)


class FlatIndex:
    def __init__(self, references: Hashes) -> None:
        faiss.omp_set_num_threads(1)
        # FAISS's type stubs leave out the settings.
        self._index: Any = faiss.IndexBinaryFlat(codes(references).shape[1] * 8)
        self._index.add(codes(references))

    def tune(self, queries: Hashes, batch: int) -> str:
        """Keeps and names the fastest settings that take at most `batch` queries a pass.

        FAISS then splits a long list of queries itself, so it pays for no Python call a batch.
        """
        sizes = {batch, min(batch, DEFAULT_BATCH)}
        seconds: dict[tuple[bool, int], float] = {}
        for _, heap, size in itertools.product(range(TUNING_RUNS), (True, False), sizes):
            self._index.use_heap, self._index.query_batch_size = heap, size
            start = time.perf_counter()
            self.distances(queries)
            taken = time.perf_counter() - start
            seconds[heap, size] = min(taken, seconds.get((heap, size), taken))
        heap, size = min(seconds, key=seconds.__getitem__)
        self._index.use_heap, self._index.query_batch_size = heap, size
        return f"use_heap={heap}, query_batch_size={size}"

    def distances(self, queries: Hashes) -> NDArray[np.int32]:
        found: NDArray[np.int32] = self._index.search(codes(queries), TOP_K)[0]
        return found
