"""Dedupes a folder with imagehash and FAISS, on every usable core.

Usage: with_imagehash.py FOLDER THRESHOLD. Prints the seconds taken and the duplicates, as JSON.
"""

import json
import multiprocessing
import os
import sys
import time
from pathlib import Path

import faiss
import imagehash
import numpy as np
from PIL import Image


def hash_file(file: Path) -> bytes:
    with Image.open(file) as picture:
        return np.packbits(imagehash.phash(picture).hash).tobytes()


def find_duplicates(hashes: list[bytes], threshold: int) -> dict[int, int]:
    """For each duplicate, the nearest of the earlier pictures that were kept."""
    codes = np.frombuffer(b"".join(hashes), np.uint8).reshape(len(hashes), -1)
    index = faiss.IndexBinaryFlat(64)
    index.add(codes)
    limits, distances, neighbours = (
        each.tolist() for each in index.range_search(codes, threshold + 1)
    )
    duplicates: dict[int, int] = {}
    for picture in range(len(hashes)):
        span = slice(limits[picture], limits[picture + 1])
        near = zip(distances[span], neighbours[span], strict=True)
        if kept := [pair for pair in near if pair[1] < picture and pair[1] not in duplicates]:
            duplicates[picture] = min(kept)[1]
    return duplicates


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    start = time.perf_counter()
    files = sorted(Path(sys.argv[1]).iterdir())
    with multiprocessing.get_context("fork").Pool(cores) as pool:
        hashes = pool.map(hash_file, files, chunksize=100)
    hashed = time.perf_counter()
    faiss.omp_set_num_threads(cores)
    found = find_duplicates(hashes, int(sys.argv[2]))
    seconds = {"hashing": hashed - start, "search": time.perf_counter() - hashed}
    duplicates = {files[copy].name: files[kept].name for copy, kept in found.items()}
    json.dump({**seconds, "duplicates": duplicates}, sys.stdout)


if __name__ == "__main__":
    main()
