"""What distinct pictures can have in common. Each mark is the same for the same seed."""

from collections.abc import Callable, Sequence
from pathlib import Path
from random import Random

from PIL import Image, ImageDraw, ImageFont, ImageOps

from ..inputs.edits import colour, words
from ..inputs.hard_cases import chat, code, logo, page, table
from ..inputs.pairs import FONTS, typeface
from ..pictures import Photo

SMOOTH = Image.Resampling.BICUBIC

Box = tuple[int, int, int, int]


class Marker:
    """Each public method puts a mark on a picture, or the picture in a frame."""

    def __init__(
        self, seed: int, photos: Sequence[Path], screens: Sequence[Path], emblems: Sequence[Path]
    ) -> None:
        self._random = Random(seed)
        self._between = self._random.uniform
        self._photos, self._screens, self._emblems = photos, screens, emblems

    def _face(self, size: float) -> ImageFont.FreeTypeFont:
        return typeface(self._random.choice(FONTS), max(round(size), 8))

    def _any_of(self, files: Sequence[Path]) -> Image.Image:
        return Photo(self._random.choice(files), "").open()

    def _box(self, size: tuple[int, int], least: float, most: float) -> Box:
        """Its share of the area lies between the two."""
        area, shape = least * (most / least) ** self._random.random(), 2 ** self._between(-0.6, 0.6)
        width = round(size[0] * min((area * shape) ** 0.5, 1))
        height = round(size[1] * min((area / shape) ** 0.5, 1))
        x, y = (round(self._between(0, room)) for room in (size[0] - width, size[1] - height))
        return x, y, x + width, y + height

    def _inset(self, picture: Image.Image, frame: Image.Image, box: Box) -> Image.Image:
        size, bars = (box[2] - box[0], box[3] - box[1]), self._random.choice(["", "black", "white"])
        fitted = (
            ImageOps.pad(picture, size, SMOOTH, bars)
            if bars
            else ImageOps.fit(picture, size, SMOOTH)
        )
        frame.paste(fitted, box)
        return frame

    def watermark(self, picture: Image.Image) -> Image.Image:
        mark = Image.new("RGBA", (600, 600))
        draw, face = ImageDraw.Draw(mark), self._face(self._between(35, 100))
        text, ink = (
            words(self._random, 1, 2),
            self._random.choice(["white", "white", "black", "red"]),
        )
        outline, rows = self._random.choice([0, 2, 3, 4]), self._random.randint(1, 5)
        # Evenly spaced rows also fit one another, a row apart.
        step, stray = self._between(-120, 120), self._random.choice([0, 0, 100])
        for row in range(rows):
            x = 300 + step * (row - rows / 2) + self._between(-stray, stray)
            place = x, 600 * (row + 0.5) / rows
            draw.text(place, text, ink, face, "mm", stroke_width=outline, stroke_fill="#202020")
        mark = mark.rotate(self._random.choice([0, 0, 30]), SMOOTH).resize(picture.size, SMOOTH)
        opacity = self._between(0.4, 1)
        mask = mark.getchannel("A").point(lambda level: round(level * opacity))
        return Image.composite(mark.convert("RGB"), picture, mask)

    def logo(self, picture: Image.Image) -> Image.Image:
        side = max(round(min(picture.size) * self._between(0.2, 0.7)), 8)
        mark = logo(self._random) if self._random.random() < 0.4 else self._any_of(self._emblems)
        mark = mark.resize((side, side), SMOOTH)
        mask = mark.convert("L").point(lambda level: min(8 * (255 - level), 255))
        x, y = (round(self._random.betavariate(0.4, 0.4) * (each - side)) for each in picture.size)
        marked = picture.copy()
        marked.paste(mark, (x, y), mask if self._random.random() < 0.8 else None)
        return marked

    def caption(self, picture: Image.Image) -> Image.Image:
        ground, ink = self._random.choice(
            [("white", "black"), ("white", "black"), ("black", "white"), ("#f4f4f6", "#1f6feb")]
        )
        text = "\n".join(words(self._random, 2, 3) for _ in range(self._random.randint(1, 3)))
        bar = Image.new("RGB", (600, 40 + 62 * len(text.splitlines())), ground)
        face = self._face(self._between(36, 60))
        ImageDraw.Draw(bar).text((300, bar.height / 2), text.upper(), ink, face, "mm")
        bar = bar.resize((picture.width, max(bar.height * picture.width // 600, 1)), SMOOTH)
        whole = Image.new("RGB", (picture.width, picture.height + bar.height))
        is_above = self._random.random() < 0.7
        whole.paste(bar, (0, 0 if is_above else picture.height))
        whole.paste(picture, (0, bar.height if is_above else 0))
        return whole

    def in_screen(self, picture: Image.Image) -> Image.Image:
        draw = self._random.choice([chat, code, page, table, None, None, None])
        frame = draw(self._random).convert("RGB") if draw else self._any_of(self._screens)
        frame.thumbnail((1200, 1200))
        return self._inset(picture, frame, self._box(frame.size, 0.03, 0.6))

    def on_photograph(self, picture: Image.Image) -> Image.Image:
        frame = self._any_of(self._photos)
        return self._inset(picture, frame, self._box(frame.size, 0.2, 0.7))

    def in_collage(self, picture: Image.Image) -> Image.Image:
        """It takes all but a panel at one side or corner."""
        whole = ImageOps.fit(picture, (500, 400), SMOOTH)
        width, height = round(self._between(150, 380)), round(self._between(150, 300))
        size = self._random.choice(
            [(min(width, 300), 400), (500, min(height, 240)), (width, height)]
        )
        corner = self._random.choice([0, 500 - size[0]]), self._random.choice([0, 400 - size[1]])
        whole.paste(ImageOps.fit(self._any_of(self._photos), size, SMOOTH), corner)
        return whole

    def on_banner(self, picture: Image.Image) -> Image.Image:
        grounds = [(255, 255, 255), colour(self._random)]
        frame = Image.new("RGB", (600, 500), self._random.choice(grounds))
        draw, face = ImageDraw.Draw(frame), self._face(self._between(24, 50))
        for y in (40, 465):
            draw.text((300, y), words(self._random, 2, 4), colour(self._random, 0, 0.4), face, "mm")
        x, y, right, bottom = self._box((600, 360), 0.25, 1)
        return self._inset(picture, frame, (x, y + 75, right, bottom + 75))


Mark = Callable[[Marker, Image.Image], Image.Image]

# A picture with one of these is a copy of the picture alone.
ADDED: tuple[Mark, ...] = (
    Marker.watermark,
    Marker.watermark,
    Marker.logo,
    Marker.logo,
    Marker.caption,
)
FRAMES: tuple[Mark, ...] = (
    Marker.in_screen,
    Marker.in_screen,
    Marker.on_photograph,
    Marker.on_banner,
)
