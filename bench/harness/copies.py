"""Tells copies from look-alikes by their fine detail, which pHash does not see."""

import itertools

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from .pictures import SIDE, Thumbnails

# Each axis is stretched on its own, because a crop changes the aspect ratio.
STRETCHED_SIDES = range(SIDE - 8, SIDE + 9, 2)
# Room for the largest stretch and a shift, so that the correlation does not wrap round.
PADDED = (SIDE * 3 // 2, SIDE * 3 // 2)
# Detail is capped at this many grey levels, or a shared outline would outweigh the texture.
DETAIL_LIMIT = 4


def detail_spectrum(picture: Image.Image) -> NDArray[np.complex128]:
    blurred = picture.filter(ImageFilter.GaussianBlur(1))
    detail = np.asarray(picture, np.float64) - np.asarray(blurred, np.float64)
    detail = detail.clip(-DETAIL_LIMIT, DETAIL_LIMIT)
    return np.fft.rfft2(detail / max(float(np.linalg.norm(detail)), 1.0), PADDED)


def shared_detail(left: Thumbnails, right: Thumbnails) -> float:
    """The best correlation of two thumbnails' detail over shifts and stretches, up to 1."""
    fixed = detail_spectrum(Image.fromarray(left)).conj()
    moving = Image.fromarray(right)
    sizes = itertools.product(STRETCHED_SIDES, STRETCHED_SIDES)
    products = (np.multiply(fixed, detail_spectrum(moving.resize(size))) for size in sizes)
    return max(float(np.fft.irfft2(product, PADDED).max()) for product in products)
