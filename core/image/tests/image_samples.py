"""Small pictures, and files of them that Pillow alone cannot write."""

import io
import struct
import zlib

import numpy as np
from PIL import Image, TiffImagePlugin

from support.images import encode


def scene(seed, size=(48, 32)):
    cells = np.random.default_rng(seed).integers(0, 200, (4, 6, 3), dtype=np.uint8)
    return Image.fromarray(cells).resize(size, Image.Resampling.BICUBIC)


def save_all(pictures, kind, **options):
    # Pillow leaves its settings on the pictures that it appends.
    rest = [picture.copy() for picture in pictures[1:]]
    return encode(pictures[0], kind, save_all=True, append_images=rest, **options)


def tiff_of(pages):
    """Each page is a picture and its tags."""
    file = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(file) as writer:
        for picture, tags in pages:
            picture.copy().save(writer, "TIFF", tiffinfo=tags)
            writer.newFrame()
    return file.getvalue()


def jpeg_with(jpeg, marker, body):
    return jpeg[:2] + bytes([0xFF, marker]) + struct.pack(">H", len(body) + 2) + body + jpeg[2:]


def mpo_of(first, second, kind):
    """Two JPEG files in the Multi-Picture Format, the second with the given type."""

    def with_list(size):
        index = b"MPF\0MM\0*" + struct.pack(">IHHHIII", 8, 1, 0xB002, 7, 32, 26, 0)
        entries = struct.pack(">8I", 0x030000, size, 0, 0, kind, len(second), max(size - 10, 0), 0)
        return jpeg_with(first, 0xE2, index + entries)

    return with_list(len(with_list(0))) + second


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def apng_of(patches):
    """Each patch is an RGBA picture, its corner, its disposal and whether it blends."""
    parts = [
        b"\x89PNG\r\n\x1a\n",
        png_chunk(b"IHDR", struct.pack(">II5B", *patches[0][0].size, 8, 6, 0, 0, 0)),
        png_chunk(b"acTL", struct.pack(">II", len(patches), 0)),
    ]
    for index, (picture, corner, disposal, blends) in enumerate(patches):
        number = max(2 * index - 1, 0)
        control = struct.pack(">5I2H2B", number, *picture.size, *corner, 1, 10, disposal, blends)
        data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in np.asarray(picture)))
        parts.append(png_chunk(b"fcTL", control))
        numbered = struct.pack(">I", number + 1) + data
        parts.append(png_chunk(b"fdAT", numbered) if index else png_chunk(b"IDAT", data))
    return b"".join([*parts, png_chunk(b"IEND", b"")])
