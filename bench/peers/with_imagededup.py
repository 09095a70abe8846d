"""Dedupes a folder with imagededup's PHash, on every usable core.

Usage: with_imagededup.py FOLDER [THRESHOLD]. Prints the seconds taken and the duplicates, as JSON.
Without a threshold it only hashes.
"""

import importlib
import json
import os
import sys
import time
from unittest import mock


def main() -> None:
    # Only its CNN needs PyTorch, which is gigabytes. PHash runs nothing in these modules.
    for module in ("imagededup.methods.cnn", "imagededup.utils.models"):
        sys.modules[module] = mock.Mock()
    hasher = importlib.import_module("imagededup.methods").PHash(verbose=False)
    cores = len(os.sched_getaffinity(0))
    start = time.perf_counter()
    hashes = hasher.encode_images(sys.argv[1], num_enc_workers=cores)
    hashed = time.perf_counter()
    near = {}
    if len(sys.argv) > 2:
        near = hasher.find_duplicates(
            encoding_map=hashes,
            max_distance_threshold=int(sys.argv[2]),
            search_method="brute_force_cython",
            num_dist_workers=cores,
        )
    seconds = {"hashing": hashed - start, "search": time.perf_counter() - hashed}
    # It lists each picture's neighbours nearest first, whether they come before it or after.
    earlier = {name: [other for other in others if other < name] for name, others in near.items()}
    duplicates = {name: others[0] for name, others in earlier.items() if others}
    json.dump({**seconds, "duplicates": duplicates}, sys.stdout)


if __name__ == "__main__":
    main()
