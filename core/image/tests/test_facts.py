"""What one file of a picture holds that another lacks."""

import enum
from pathlib import Path

import numpy as np
import pytest
from image_samples import jpeg_with, mpo_of, png_chunk, save_all, scene, tiff_of
from PIL import Image, ImageCms, PngImagePlugin
from PIL.ExifTags import GPS, IFD, Base

from support.images import encode

Holds = enum.IntFlag("Holds", "PIXELS FRAMES COLOUR ALPHA QUALITY EXIF TEXT EXTRAS")
NOTHING = Holds(0)
FILES = Path(__file__).parent / "files"
PICTURE = scene(0, (96, 64))
JPEG = encode(PICTURE, "JPEG")
PNG = encode(PICTURE, "PNG")
XMP = b"<x:xmpmeta><dc:title>A house</dc:title></x:xmpmeta>"


@pytest.fixture
def facts(inspect):
    def run(*files):
        fields = (word.split("=") for word in inspect("facts", *files).decode().split())
        return {name: int(value) for name, value in fields}

    return run


@pytest.fixture
def lacks(facts):
    """What the first lacks, and what the second lacks."""
    return lambda one, other: (facts(one, other)["lacks"], facts(other, one)["lacks"])


def exif(endian="<", latitude=None, **tags):
    block = Image.Exif()
    block.endian = endian
    for name, value in tags.items():
        place = block.get_ifd(IFD.Exif) if Base[name] > 0x8800 else block
        place[Base[name]] = value
    if latitude:
        block.get_ifd(IFD.GPSInfo)[GPS.GPSLatitude] = (latitude, 0.0, 0.5)
    return block.tobytes()


@pytest.mark.parametrize(
    ("kind", "mode", "expected"),
    [
        ("JPEG", "RGB", {"coding": 1, "subsampling": 4}),
        ("JPEG", "L", {"coding": 1, "channels": 1}),
        ("JPEG", "CMYK", {"coding": 1, "channels": 4}),
        ("PNG", "RGBA", {"alpha": 1}),
        ("PNG", "1", {"channels": 1, "bits": 1}),
        ("PNG", "I;16", {"channels": 1, "bits": 16}),
        ("PNG", "P", {"palette_bits": 8}),
        ("GIF", "RGB", {"palette_bits": 8}),
        ("WEBP", "RGB", {"coding": 2, "subsampling": 4}),
        ("TIFF", "RGB", {}),
        ("TIFF", "LA", {"channels": 1, "alpha": 1}),
        ("TIFF", "F", {"channels": 1, "bits": 32}),
        ("TIFF", "P", {"palette_bits": 8}),
        ("BMP", "RGB", {}),
        ("BMP", "L", {"channels": 1, "palette_bits": 8}),
        ("PPM", "RGB", {}),
        ("PPM", "1", {"channels": 1, "bits": 1}),
        ("AVIF", "RGB", {"coding": 3}),
    ],
)
def test_facts_of_each_format(facts, kind, mode, expected):
    plain = {"pixels": 96 * 64, "frames": 1, "channels": 3, "bits": 8, "palette_bits": 0}
    expected = plain | {"alpha": 0, "coding": 0, "subsampling": 1, "items": 0} | expected
    source = PICTURE.convert("L") if mode == "I;16" else PICTURE
    assert facts(encode(source.convert(mode), kind)).items() >= expected.items()


@pytest.mark.parametrize("kind", ["GIF", "PNG", "WEBP", "TIFF", "MPO", "AVIF"])
def test_frames_are_counted(facts, kind):
    file = save_all([scene(seed, (96, 64)) for seed in range(3)], kind)
    assert facts(file)["frames"] == 3
    assert facts(PNG, file)["lacks"] & Holds.FRAMES


def test_pages_add_their_pixels(facts):
    file = tiff_of([(PICTURE, {}), (PICTURE.reduce(4), {254: 1}), (PICTURE.reduce(2), {})])
    assert facts(file)["pixels"] == 96 * 64 + 48 * 32
    assert facts(FILES / "two.heic")["frames"] == 2


@pytest.mark.parametrize(
    ("better", "worse", "lacked"),
    [
        (PNG, encode(PICTURE.reduce(2), "PNG"), Holds.PIXELS),
        (PNG, encode(PICTURE, "JPEG", quality=100, subsampling=0), Holds.QUALITY),
        (PNG, encode(PICTURE, "GIF"), Holds.COLOUR),
        (PNG, encode(PICTURE, "AVIF"), Holds.QUALITY),
        (encode(PICTURE.quantize(200), "PNG"), encode(PICTURE.quantize(16), "PNG"), Holds.COLOUR),
        (encode(PICTURE.convert("RGBA"), "PNG"), PNG, Holds.ALPHA),
        (
            encode(PICTURE, "WEBP", lossless=True),
            encode(PICTURE, "WEBP", quality=99),
            Holds.QUALITY,
        ),
        (JPEG, encode(PICTURE.convert("L"), "JPEG"), Holds.COLOUR),
        (JPEG, encode(PICTURE, "JPEG", quality=74), Holds.QUALITY),
        (encode(PICTURE, "JPEG", subsampling=0), JPEG, Holds.QUALITY),
        (encode(PICTURE, "JPEG", quality=95), encode(PICTURE, "WEBP", quality=75), Holds.QUALITY),
        (encode(PICTURE, "WEBP", quality=95), JPEG, Holds.QUALITY),
        (JPEG, encode(PICTURE.reduce(4), "JPEG", quality=85), Holds.PIXELS),
        (encode(PICTURE, "JPEG", xmp=XMP), JPEG, Holds.TEXT),
        (encode(PICTURE, "JPEG", comment="Grandmother, 1950"), JPEG, Holds.TEXT),
        (JPEG + b"\0\0\0\x18ftypmp42" + bytes(range(200)), JPEG, Holds.EXTRAS),
        (mpo_of(JPEG, encode(PICTURE.reduce(2), "JPEG"), 0), JPEG, Holds.EXTRAS),
        (jpeg_with(JPEG, 0xE1, b"FLIR\0readings"), JPEG, Holds.EXTRAS),
        (PNG[:-12] + png_chunk(b"mkBF", b"layers") + PNG[-12:], PNG, Holds.EXTRAS),
        (encode(PICTURE, "PNG", icc_profile=b"Display P3" * 20), PNG, Holds.COLOUR),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_better_copy_lacks_nothing(lacks, better, worse, lacked):
    assert lacks(better, worse) == (NOTHING, lacked)


def test_each_may_have_something_that_the_other_lacks(lacks):
    large = encode(PICTURE, "JPEG", quality=30)
    for small in [encode(PICTURE.reduce(2), "JPEG", quality=95), encode(PICTURE.reduce(8), "PNG")]:
        assert lacks(large, small) == (Holds.QUALITY, Holds.PIXELS)
    assert lacks(JPEG, encode(PICTURE, "GIF")) == (Holds.QUALITY, Holds.COLOUR)
    assert lacks(JPEG, encode(PICTURE, "AVIF")) == (Holds.QUALITY, Holds.QUALITY)


def test_how_a_file_is_stored_is_not_content(lacks):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    turned = exif(Orientation=6, Software="An editor", ExifImageWidth=64, XResolution=72.0)
    for file in [
        encode(PICTURE.rotate(90, expand=True), "JPEG", exif=turned),
        encode(PICTURE, "JPEG", progressive=True, icc_profile=srgb, comment="Created with GIMP"),
        mpo_of(JPEG, encode(PICTURE.reduce(2), "JPEG"), 0x010001),
        JPEG + bytes(500),
    ]:
        assert lacks(JPEG, file) == (NOTHING, NOTHING)
    for kind in ["PNG", "TIFF", "WEBP"]:
        assert lacks(PNG, encode(PICTURE, kind, lossless=True, icc_profile=srgb)) == (0, 0)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF"])
def test_exif_is_compared_tag_by_tag_across_formats(lacks, kind):
    tags = {"Model": "One", "DateTimeOriginal": "2020:01:02 03:04:05"}
    file = encode(PICTURE, kind, exif=exif(latitude=48.0, **tags))
    for other, expected in [
        (exif(">", latitude=48.0, **tags), (NOTHING, NOTHING)),
        (exif(**tags), (NOTHING, Holds.EXIF)),
        (exif(latitude=49.0, **tags), (Holds.EXIF, Holds.EXIF)),
        (exif(latitude=48.0, Artist="Me", **tags), (Holds.EXIF, NOTHING)),
    ]:
        found = lacks(file, encode(PICTURE, "PNG", exif=other))
        assert tuple(bits & ~int(Holds.QUALITY) for bits in found) == expected


def test_xmp_is_compared_across_formats(lacks):
    chunks = PngImagePlugin.PngInfo()
    chunks.add_itxt("XML:com.adobe.xmp", XMP.decode() + " " * 100)
    png = encode(PICTURE, "PNG", pnginfo=chunks)
    for kind in ["JPEG", "WEBP", "AVIF"]:
        assert lacks(png, encode(PICTURE, kind, xmp=XMP)) == (NOTHING, Holds.QUALITY)
        assert lacks(png, encode(PICTURE, kind, xmp=XMP + b"<more/>"))[0] == Holds.TEXT


def test_tags_beyond_the_limit_still_count(lacks):
    def tagged(last):
        return tiff_of([(PICTURE, dict.fromkeys(range(40000, 40300), "tag") | {60000: last})])

    assert lacks(tagged("a"), tagged("a")) == (NOTHING, NOTHING)
    assert NOTHING not in lacks(tagged("a"), tagged("b"))


@pytest.mark.parametrize("kind", ["JPEG", "WEBP"])
def test_the_step_falls_as_quality_rises(facts, kind):
    noise = np.random.default_rng(1).integers(0, 40, (64, 96, 3), dtype=np.uint8)
    picture = Image.fromarray(np.asarray(PICTURE) + noise)
    steps = [
        facts(encode(picture, kind, quality=quality))["step"] for quality in range(10, 101, 10)
    ]
    assert steps == sorted(set(steps), reverse=True)
    assert steps[-1] > 0
