"""Copies that share only part of their original, and different pictures that share a part."""

import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageFont, ImageOps

import lookalike
from lookalike import Grade
from support.images import encode, photo, receipt
from support.pictures import noise

pytestmark = pytest.mark.plain_only

SMOOTH = Image.Resampling.BICUBIC


def scene(seed, width=400, height=300):
    """With finer detail than `photo` has."""
    fine = Image.new("RGB", (width, height))
    for part in range(4):
        corner = part % 2 * width // 2, part // 2 * height // 2
        fine.paste(photo((seed, part), width // 2, height // 2), corner)
    return Image.blend(photo(seed, width, height), fine, 0.4)


def jpeg(image):
    return encode(image.convert("RGB"), "JPEG", quality=90)


def grades(first, second):
    """In both orders, between the files and through a keypoint index."""
    found = set()
    for stored, query in [(first, second), (second, first)]:
        index = lookalike.Index("keypoints")
        index.add("stored", stored)
        matches = index.search(query)
        found |= {lookalike.compare(stored, query).grade}
        found |= {(matches and matches[0].grade) or Grade.SIMILAR}
    return found


def pasted(image, ground, box):
    copy = ground.convert("RGB")
    copy.paste(image.resize((box[2] - box[0], box[3] - box[1]), SMOOTH), box)
    return copy


def on_photo(image):
    return pasted(image, scene("ground", 480, 400), (150, 60, 430, 270))


def in_screenshot(image):
    screen = Image.new("L", (900, 560), 250)
    screen.paste(receipt(1), (0, 20))
    ImageDraw.Draw(screen).text((480, 40), "Posted today", 30, ImageFont.load_default(28))
    return pasted(image, screen, (480, 200, 840, 470))


def striped(image, opacity=255):
    copy = image.convert("RGB")
    draw = ImageDraw.Draw(copy, "RGBA")
    for left in range(-200, image.width, 100):
        draw.line((left, -20, left + 260, image.height + 20), (200, 30, 160, opacity), 18)
    return copy


def captioned(image):
    copy = ImageOps.expand(image, (0, 130, 0, 0), "white")
    ImageDraw.Draw(copy).text((25, 10), "WHEN YOU SEE\nIT AT LAST", 0, ImageFont.load_default(46))
    return copy


def in_perspective(image):
    terms = 1.25, 0.12, -40, 0.06, 1.3, -30, 0.0004, 0.0003
    return image.transform(image.size, Image.Transform.PERSPECTIVE, terms, SMOOTH)


def deep_crop(image):
    return image.crop((130, 20, 370, 200))


EDITS = {
    "deep crop": (deep_crop, "cropped"),
    "mirrored crop": (lambda image: ImageOps.mirror(deep_crop(image)), "mirrored cropped"),
    "rotated": (lambda image: image.rotate(130, SMOOTH, expand=True), "turned bordered"),
    "corners lost": (lambda image: image.rotate(25, SMOOTH), "turned cropped bordered"),
    "perspective": (in_perspective, "turned cropped bordered"),
    "on a photograph": (on_photo, "cropped"),
    "in a screenshot": (in_screenshot, "cropped bordered"),
    "framed crop": (
        lambda image: ImageOps.expand(deep_crop(image), 30, "navy"),
        "cropped bordered altered",
    ),
    "stripes": (striped, "altered"),
    "faint stripes": (lambda image: striped(image, 130), "altered"),
    "dark stripes": (
        lambda image: ImageEnhance.Brightness(striped(image)).enhance(0.7),
        "recoloured altered",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_heavy_edit_is_found_and_named(name):
    edit, differences = EDITS[name]
    original, copy = jpeg(scene(1)), jpeg(edit(scene(1)))
    assert grades(original, copy) == {Grade.EDITED}
    assert set(lookalike.compare(original, copy).differences) == set(differences.split())


def marked(image):
    return pasted(scene("logo"), image, (15, 15, 135, 105))


def watermarked(image):
    copy = image.convert("RGB")
    draw, font = ImageDraw.Draw(copy, "RGBA"), ImageFont.load_default(44)
    for row in range(3):
        place = 10 + 60 * row, 20 + 100 * row
        draw.text(place, "SAMPLE ONLY", (255, 255, 255, 170), font, stroke_width=2, stroke_fill=0)
    return copy


def test_a_watermark_is_no_picture_under_an_overlay():
    """On a smooth picture it is all the detail that there is."""
    smooth = scene(3).resize((4, 3)).resize((400, 300), SMOOTH)
    assert grades(jpeg(watermarked(smooth)), jpeg(watermarked(scene(4)))) == {Grade.SIMILAR}
    assert grades(jpeg(scene(4)), jpeg(watermarked(scene(4)))) == {Grade.EDITED}


@pytest.mark.parametrize("pages", [False, True])
def test_small_things_in_one_screenshot_make_no_copy(pages):
    def shown(seed):
        thing = receipt(seed) if pages else scene(seed, 200, 300)
        screen = in_screenshot(Image.new("RGB", (8, 8), "black"))
        return jpeg(pasted(thing, screen, (600, 250, 700, 400)))

    assert grades(shown(3), shown(4)) == {Grade.SIMILAR}


@pytest.mark.parametrize("common", [on_photo, in_screenshot, captioned, marked, watermarked])
def test_what_two_photographs_share_makes_no_copy(common):
    assert grades(jpeg(common(scene(3))), jpeg(common(scene(4)))) == {Grade.SIMILAR}


def collage(shared, seed, shift):
    """Three other pictures meet it at a point."""
    whole = scene((seed, "right")).transpose(Image.Transpose.ROTATE_180)
    whole.paste(ImageOps.invert(scene((seed, "below"), 280, 90)), (0, 210))
    whole.paste(ImageOps.invert(scene((seed, "above"), 120, 210)), (280, 0))
    whole.paste(shared.crop((shift, shift, shift + 280, shift + 210)))
    return whole


@pytest.mark.parametrize("seed", range(8))
def test_collages_that_share_a_part_are_no_copies(seed):
    shared = scene(seed, 340, 270)
    first, second = (jpeg(collage(shared, (seed, n), 30 * n)) for n in range(2))
    assert grades(first, second) == {Grade.SIMILAR}


def test_a_dark_product_is_no_sticker_on_a_pale_one():
    def shown(product, box):
        return jpeg(captioned(pasted(product, Image.new("RGB", (400, 300), "white"), box)))

    pale = scene(9).point(lambda level: 225 + level // 9)
    dark = scene(10).point(lambda level: level // 3)
    assert grades(shown(pale, (150, 90, 250, 200)), shown(dark, (90, 40, 310, 260))) == {
        Grade.SIMILAR
    }


def test_lettering_may_outweigh_a_small_product():
    def shown(seed):
        ground = Image.new("RGB", (400, 300), "white")
        return pasted(scene(seed).convert("L"), ground, (60, 170, 130, 240))

    copy, font = shown(9), ImageFont.load_default(70)
    ImageDraw.Draw(copy).text((20, 40), "SALE NOW", "red", font, stroke_width=5)
    assert lookalike.compare(jpeg(shown(9)), jpeg(copy)).grade == Grade.EDITED
    assert grades(jpeg(shown(10)), jpeg(copy)) == {Grade.SIMILAR}


def test_a_logo_is_no_copy_of_what_carries_it():
    logo = pasted(scene(5), Image.new("RGB", (200, 200), "white"), (30, 30, 170, 170))
    carrier = pasted(logo, scene(6, 640, 480), (20, 20, 140, 140))
    assert grades(encode(logo), jpeg(carrier)) == {Grade.SIMILAR}


def test_stripes_do_not_hide_what_differs_on_a_page():
    assert grades(encode(receipt(4)), encode(striped(receipt(4)))) == {Grade.EDITED}
    assert grades(encode(receipt(5)), encode(striped(receipt(4)))) == {Grade.SIMILAR}
    first, second = receipt(4), receipt(4)
    for page, date in (first, "3 May"), (second, "17 Oct"):
        ImageDraw.Draw(page).text((130, 410), date, 20, ImageFont.load_default(15))
    assert grades(encode(first), encode(striped(second))) == {Grade.SIMILAR}


def test_a_stamp_does_not_hide_what_differs_on_a_page():
    def stamped(page):
        copy = page.convert("RGB")
        ImageDraw.Draw(copy).ellipse((110, 150, 230, 270), (220, 30, 30))
        return encode(copy)

    assert grades(encode(receipt(4, "91.40")), stamped(receipt(4, "91.40"))) == {Grade.EDITED}
    assert grades(encode(receipt(4, "97.40")), stamped(receipt(4, "91.40"))) == {Grade.SIMILAR}


def test_a_sticker_does_not_make_two_scans_one():
    def scan(seed, total):
        """No two print alike."""
        page = receipt(4, total)
        grain = page.width // 2, page.height // 2
        fading = Image.frombytes("L", grain, noise(("ink", seed), grain[0] * grain[1]))
        fading = fading.resize(page.size).point(lambda level: level * 2 // 5)
        paper = Image.new("L", page.size, page.getpixel((0, 0)))
        return Image.composite(paper, page, fading).convert("RGB")

    covered = scan(1, "91.40")
    ImageDraw.Draw(covered).ellipse((20, 130, 260, 370), (250, 200, 70))
    assert grades(jpeg(scan(2, "68.63")), jpeg(covered)) == {Grade.SIMILAR}


def test_a_filled_form_is_no_copy_of_the_blank():
    filled = receipt(4)
    for place in (20, 375), (90, 420), (90, 497):
        ImageDraw.Draw(filled).text(place, "Paid", 20, ImageFont.load_default(15))
    assert grades(encode(receipt(4)), encode(filled)) == {Grade.SIMILAR}


@pytest.mark.parametrize("ground", ["black", "teal"])
def test_a_cut_out_is_found_on_any_plain_ground(ground):
    alpha = Image.new("L", (400, 300))
    ImageDraw.Draw(alpha).ellipse((60, 20, 340, 280), 255)
    cut_out = scene(7)
    flattened = Image.composite(cut_out, Image.new("RGB", alpha.size, ground), alpha)
    cut_out.putalpha(alpha)
    assert grades(encode(cut_out), jpeg(flattened)) == {Grade.EDITED}
    assert set(lookalike.compare(cut_out, flattened).differences) == {"recoloured"}


def test_linear_light_is_a_filter():
    linear = scene(8).point(lambda level: round(255 * (level / 255) ** 2.2))
    assert grades(encode(scene(8)), encode(linear)) == {Grade.EDITED}


@pytest.mark.parametrize("kind", ["transparent-to-black", "light-cutout-on-white", "linear-gamma"])
def test_real_conversions_are_copies(test_data, kind):
    files = sorted((test_data / "faults" / "missed" / kind).iterdir())
    for first, second in zip(files[::2], files[1::2], strict=True):
        assert lookalike.compare(first, second).grade in {Grade.SAME, Grade.EDITED}
