"""lookalike.compare and lookalike.sketch."""

import io
import pickle

import numpy as np
import pytest
from PIL import ImageOps

import lookalike
from lookalike import Difference, Doubt, Grade, errors
from support.images import animation, decode, encode, photo, receipt, scaled

pytestmark = pytest.mark.plain_only


def clip(seeds):
    return animation([photo(seed, 96, 96) for seed in seeds], "GIF")


def test_every_form_of_a_picture_is_the_same_picture(tmp_path):
    image = photo(1)
    file, path = encode(image), tmp_path / "a.png"
    path.write_bytes(file)
    channels_first = np.asarray(image).transpose(2, 0, 1).copy()
    forms = [path, str(path), file, bytearray(file), memoryview(file), io.BytesIO(file), image]
    forms += [image.convert("RGBA"), np.asarray(image), channels_first.transpose(1, 2, 0)]
    for form in forms:
        assert lookalike.compare(form, file) == lookalike.Comparison(
            grade=Grade.SAME,
            differences=frozenset(),
            areas=(),
            frame=0,
            frame_counts=(1, 1),
            doubt=None,
        )
    assert lookalike.sketch(path) == lookalike.sketch(file)
    assert lookalike.sketch(forms[-1]) == lookalike.sketch(image) != lookalike.sketch(photo(2))


def test_pillow_images_keep_their_colour():
    assert lookalike.compare(photo(1), photo(1).convert("L")).grade != "same"


def test_a_thumbnail_may_have_any_strides():
    grey = np.asarray(photo(1, 128, 64).convert("L"))[::-1, ::2]
    assert lookalike.sketch(grey) == lookalike.sketch(grey.copy()) != lookalike.sketch(grey.T)


def test_a_pillow_image_at_its_first_frame_stands_for_all():
    one, other = decode(clip([1, 2, 3])), decode(clip([1, 2, 4]))
    comparison = lookalike.compare(one, other)
    assert comparison.grade != "same"
    assert (comparison.frame, comparison.frame_counts) == (2, (3, 3))
    assert one.tell() == 0
    assert lookalike.compare(one, clip([1, 2, 3])).grade == "same"
    one.seek(1)
    other.seek(1)
    comparison = lookalike.compare(one, other)
    assert (comparison.grade, comparison.frame_counts) == ("same", (1, 1))


def test_a_changed_digit_is_found():
    comparison = lookalike.compare(
        receipt(1, "13.50"), encode(receipt(1, "18.50"), "JPEG", quality=90)
    )
    assert (comparison.grade, comparison.differences) == ("edited", {Difference.ALTERED})
    (area,) = comparison.areas
    changed = np.argwhere(np.asarray(receipt(1, "13.50")) != np.asarray(receipt(1, "18.50")))
    y, x = changed.mean(axis=0)
    assert area.left <= x < area.left + area.width < area.left + 80
    assert area.top <= y < area.top + area.height < area.top + 80
    assert pickle.loads(pickle.dumps(comparison)) == comparison


def test_the_three_grades_and_a_doubt():
    assert lookalike.compare(receipt(1), encode(receipt(1), "JPEG", quality=80)).grade == "same"
    assert lookalike.compare(receipt(1), receipt(2)).grade == "similar"
    mirrored = lookalike.compare(photo(1), ImageOps.mirror(photo(1)))
    assert (mirrored.grade, mirrored.differences) == ("edited", {Difference.MIRRORED})
    small = lookalike.compare(receipt(1), scaled(receipt(1), 0.25))
    assert (small.grade, small.doubt) == ("edited", Doubt.TOO_COARSE)


@pytest.mark.parametrize(
    "function", [lookalike.sketch, lambda *a, **o: lookalike.compare(photo(1, 9, 9), *a, **o)]
)
def test_what_is_no_picture_is_refused(function, tmp_path):
    (tmp_path / "page.jpg").write_bytes(b"<html>")
    with pytest.raises(errors.InvalidArgumentError) as caught:
        function(tmp_path / "page.jpg")
    assert "page.jpg" in caught.value.__notes__[0]
    with pytest.raises(errors.InvalidArgumentError) as caught:
        function(encode(photo(1)), max_pixels=1000)
    assert caught.value.reason == "image_too_large"
    with pytest.raises(TypeError, match="not ImageHash"):
        function(lookalike.phash(photo(1)))
    with pytest.raises(FileNotFoundError):
        function(tmp_path / "none.jpg")
    with pytest.raises(TypeError, match="uint8"):
        function(np.zeros((9, 9)))
