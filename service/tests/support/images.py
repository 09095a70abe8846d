"""Image files made from seeds."""

import io
import struct
import zlib
from functools import cache

import numpy as np
import pdqhash
from PIL import Image, ImageDraw, ImageFont

from support.pictures import noise, picture


def photo(seed, width=300, height=200):
    bands = [Image.frombytes("L", (64, 64), picture((seed, band))) for band in range(3)]
    return Image.merge("RGB", bands).resize((width, height), Image.Resampling.BICUBIC)


_ITEMS = ["Bread", "Milk", "Coffee", "Apples", "Butter", "Cheese", "Rice", "Soap", "Eggs", "Tea"]


@cache
def _font(size):
    return ImageFont.load_default(size)


@cache
def _letterhead():
    page = Image.new("L", (360, 520), 250)
    draw = ImageDraw.Draw(page)
    draw.rectangle((0, 0, 250, 110), 40)
    draw.ellipse((270, 20, 345, 95), 110)
    draw.rectangle((130, 450, 360, 490), 90)
    draw.rectangle((0, 400, 70, 520), 150)
    draw.text((20, 35), "Corner Shop", 240, _font(34))
    return page


def receipt(seed, total=None, faded=False):
    """One shop's, in 15-pixel type. pHash cannot tell them apart, and if `faded`, nor can PDQ."""
    page = _letterhead().copy()
    draw = ImageDraw.Draw(page)
    numbers = noise(("receipt", seed), 32)
    for row in range(10):
        item, price = _ITEMS[numbers[row] % 10], f"{numbers[row + 10] * 0.37:.2f}"
        indent, ink = (0, 130) if faded else (numbers[row + 20] % 40, 20)
        draw.text((30 + indent, 135 + 22 * row), item, ink, _font(15))
        draw.text((270, 135 + 22 * row), price, ink, _font(15))
    draw.text((200, 375), f"TOTAL {total or f'{numbers[31] * 1.13:.2f}'}", 20, _font(15))
    return page


def dots():
    """Nothing but small marks, so its sketch is large."""
    return Image.frombytes("1", (1600, 1600), noise("dots", 1600 * 200))


def scaled(image, scale):
    size = round(image.width * scale), round(image.height * scale)
    return image.resize(size, Image.Resampling.LANCZOS)


def animation(frames, format):
    return encode(frames[0], format, save_all=True, append_images=frames[1:], lossless=True)


def encode(image, format="PNG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def decode(file):
    return Image.open(io.BytesIO(file))


def pdq(image):
    """The pdqhash package's hash and quality."""
    bits, quality = pdqhash.compute(np.asarray(image.convert("RGB")))
    return np.packbits(bits.astype(np.uint8)).tobytes().hex(), quality


def black_png(side):
    """A small file of a picture of any size, made at once. `side` is a multiple of 200."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    band = bytes(100 * (1 + side // 8))
    bands = side // 100
    deflate = zlib.compressobj(wbits=-15)
    packed_band = deflate.compress(band) + deflate.flush(zlib.Z_FULL_FLUSH)
    adler32 = struct.pack(">HH", len(band) * bands % 65521, 1)
    data = b"\x78\x9c" + packed_band * bands + deflate.flush() + adler32
    header = struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + data, b"IEND")))
