"""The peers' hashes of a file, each as a list of codes in hex."""

from pathlib import Path
from unittest import mock

import imagehash
import numpy as np
import pdqhash  # type: ignore[import-not-found]
from numpy.typing import NDArray
from PIL import Image, ImageOps
from scipy import ndimage  # type: ignore[import-untyped]

PeerHashes = dict[str, list[str]]


def segment_corners(
    pixels: NDArray[np.float32], threshold: int, least_size: int
) -> list[set[tuple[int, int]]]:
    """The corners of the segments that imagehash finds, which are all that it uses of them.

    Its own flood fill is in Python, and would take most of an hour over these pictures. It stops
    looking for dark segments once its tally reaches the area; the tally starts with the ring around
    the picture, and leaves out lone pixels.
    """
    corners = []
    tally = 2 * sum(pixels.shape)
    for bright in (True, False):
        labels, _ = ndimage.label((pixels > threshold) == bright)
        sizes = np.bincount(labels.ravel())[1:].tolist()
        for size, (rows, columns) in zip(sizes, ndimage.find_objects(labels), strict=True):
            if not bright and tally >= pixels.size:
                break
            tally += size if size > 1 else 0
            if size > least_size:
                corners.append({(rows.start, columns.start), (rows.stop - 1, columns.stop - 1)})
    return corners


def upright(file: Path) -> Image.Image:
    with Image.open(file) as stored:
        return ImageOps.exif_transpose(stored).convert("RGB")


def crop_resistant(file: Path) -> list[str]:
    return str(imagehash.crop_resistant_hash(upright(file))).split(",")


def peer_hashes(file: Path) -> PeerHashes:
    picture = upright(file)
    with mock.patch.object(imagehash, "_find_all_segments", segment_corners):
        segments = crop_resistant(file)
    dihedral, _ = pdqhash.compute_dihedral(np.asarray(picture))
    return {
        "phash": [str(imagehash.phash(picture))],
        "dhash": [str(imagehash.dhash(picture))],
        "crop_resistant": segments,
        "pdq": [np.packbits(bits).tobytes().hex() for bits in dihedral],
    }
