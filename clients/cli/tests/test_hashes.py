"""`lookalike hash` against the packages that define pHash and PDQ."""

from pathlib import Path

import imagehash
import numpy as np
import pdqhash
import pytest
from PIL import ExifTags, Image, ImageOps

from command import environment, lookalike

# Around the lengths where a resize is skipped, a box grows, or the tall order begins.
EDGE_SIZES = [(5, 5), (4, 40), (32, 32), (32, 45), (45, 32), (64, 64), (63, 65), (128, 129)]
EDGE_SIZES += [(256, 257), (6, 600), (6, 601), (33, 3400), (5000, 9)]


def hashes(*arguments, kernels=""):
    """The hash, as a number, and the quality of each file, by name."""
    done = lookalike("hash", *arguments, env=environment(LOOKALIKE_KERNELS=kernels))
    rows = (line.split("\t") for line in done.output.decode().splitlines())
    return {Path(path).name: (int(digits, 16), int(quality)) for digits, quality, path in rows}


def phash_of(picture):
    return int(str(imagehash.phash(picture)), 16)


def pdq_of(picture):
    bits, quality = pdqhash.compute(np.asarray(picture.convert("RGB")))
    return int("".join(map(str, bits)), 2), quality


def distance(left, right):
    return (left ^ right).bit_count()


def scene(random, size, mode="RGB"):
    """Shapes of several sizes, as a photograph has."""
    coarse, fine = (
        Image.fromarray(random.integers(0, 256, (side, side, 3), np.uint8)).resize(size)
        for side in (7, 40)
    )
    return Image.blend(coarse, fine, 0.3).convert(mode)


@pytest.fixture(scope="module")
def odd_sizes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd_sizes")
    random = np.random.default_rng(4)
    sizes = EDGE_SIZES + [
        tuple(int(2**power) for power in random.uniform(2, 9.5, 2)) for _ in range(60)
    ]
    pictures = {}
    for index, size in enumerate(sizes):
        picture = scene(random, size, "RGB" if index % 3 else "L")
        if index % 4 == 0:
            picture = picture.point(lambda value: 255 * (value > 127))
        elif index % 4 == 1:
            picture = picture.point(lambda value: 100 + value // 8)
        name = f"{index}-{size[0]}x{size[1]}.pnm"
        picture.save(folder / name)
        pictures[name] = picture
    return folder, pictures


@pytest.mark.parametrize("kernels", ["", "plain"])
def test_phash_equals_imagehash_at_any_size(odd_sizes, kernels):
    folder, pictures = odd_sizes
    found = {name: value for name, (value, _) in hashes(folder, kernels=kernels).items()}
    assert found == {name: phash_of(picture) for name, picture in pictures.items()}


@pytest.mark.parametrize("kernels", ["", "plain"])
def test_pdq_and_its_quality_equal_pdqhash_at_any_size(odd_sizes, kernels):
    folder, pictures = odd_sizes
    found = hashes(folder, "--algorithm", "pdq", kernels=kernels)
    assert found == {name: pdq_of(picture) for name, picture in pictures.items()}


def test_reduced_and_turned_jpegs_stay_near_the_upright_picture(tmp_path):
    random = np.random.default_rng(5)
    sizes = [(700, 391), (397, 515), (1100, 771), (1601, 1543)]
    for orientation, size in enumerate(sizes + sizes[:3] + sizes[:1], 1):
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = orientation
        scene(random, size).save(tmp_path / f"{orientation}.jpg", quality=90, exif=exif)
    phashes, pdqs = hashes(tmp_path), hashes(tmp_path, "--algorithm", "pdq")
    compatible = hashes(tmp_path, "--algorithm", "pdq", "--compatible")
    for path in tmp_path.iterdir():
        with Image.open(path) as stored:
            upright = ImageOps.exif_transpose(stored)
            assert compatible[path.name] == pdq_of(stored)
        assert distance(phashes[path.name][0], phash_of(upright)) <= 4, path.name
        assert distance(pdqs[path.name][0], pdq_of(upright)[0]) <= 4, path.name


@pytest.mark.plain_only
def test_displayed_hashes_of_photographs_stay_near_the_compatible_ones(test_data):
    photos = sorted((test_data / "photos").glob("*.jpg"))

    def moves(algorithm, least_quality):
        displayed = hashes(*photos, "--algorithm", algorithm)
        compatible = hashes(*photos, "--algorithm", algorithm, "--compatible")
        return [
            distance(value, displayed[name][0])
            for name, (value, quality) in compatible.items()
            if quality >= least_quality
        ]

    assert np.mean(np.array(moves("phash", 0)) <= 2) >= 0.99
    assert max(moves("pdq", 80)) <= 10
