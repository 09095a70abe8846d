"""A leak check finds what a training transform has left of a long picture."""

import pytest
from PIL import Image, ImageDraw, ImageFont

from command import dedupe
from inputs import encode, let_files_settle, photograph, write

pytestmark = pytest.mark.usefixtures("here")


def till_roll(seed):
    roll, font = Image.new("L", (400, 1300), "white"), ImageFont.load_default(20)
    for row in range(40):
        number = (seed * 7919 + row) ** 3
        line = f"{'item' * (1 + number % 3)} {number % 9973}"
        ImageDraw.Draw(roll).text((20 + number % 150, 30 + 31 * row), line, "black", font)
    return roll


def for_training(image):
    width, height = (256 * side // min(image.size) for side in image.size)
    left, top = (width - 224) // 2, (height - 224) // 2
    resized = image.resize((width, height), Image.Resampling.BILINEAR)
    return resized.crop((left, top, left + 224, top + 224))


@pytest.fixture
def sets():
    pictures = {"roll": till_roll(1), "other-roll": till_roll(2), "wide": photograph(1, 1200, 300)}
    write({f"whole/{name}": encode(image) for name, image in pictures.items()})
    write({f"crops/{name}": encode(for_training(pictures[name])) for name in ("roll", "wide")})
    write({"crops/stranger": encode(for_training(till_roll(3)))})


def test_the_crops_are_found_among_the_originals(sets):
    outcome = dedupe("crops", "--against", "whole")
    assert outcome.verdicts == {
        "crops/roll": "whole/roll",
        "crops/stranger": "new",
        "crops/wide": "whole/wide",
    }
    assert "compared with 3 pictures" in outcome.messages
    for row in outcome.rows[::2]:
        assert row["grade"] == "edited"
        assert "cropped" in row["differences"]


def test_the_originals_are_found_among_the_crops(sets):
    assert dedupe("whole", "--against", "crops").verdicts == {
        "whole/other-roll": "new",
        "whole/roll": "crops/roll",
        "whole/wide": "crops/wide",
    }


def test_a_cache_from_another_kind_of_run_gains_the_middles(sets):
    let_files_settle()
    expected = dedupe("crops", "--against", "whole").rows
    dedupe("crops", "whole", "--cache", "cache.db")
    for _ in range(2):
        outcome = dedupe("crops", "--against", "whole", "--cache", "cache.db")
        assert outcome.rows == expected
    assert "3 from the cache" in outcome.messages


def test_a_shared_middle_makes_no_copy():
    def framed(seed):
        whole = photograph(seed, 1200, 300)
        whole.paste(photograph(9, 300, 300), (450, 0))
        return encode(whole)

    write({"first": framed(1), "second": framed(2)})
    assert dedupe("first", "--against", "second").verdicts == {"first": "new"}
