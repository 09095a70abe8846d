"""Image files made from seeds."""

import io
import struct
import zlib

import numpy as np
import pdqhash
from PIL import Image

from support.pictures import picture


def photo(seed, width=300, height=200):
    bands = [Image.frombytes("L", (64, 64), picture((seed, band))) for band in range(3)]
    return Image.merge("RGB", bands).resize((width, height), Image.Resampling.BICUBIC)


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
