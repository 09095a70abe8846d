"""Writes the generated pairs. Each depends only on the seed, its number and its source."""

import json
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import TypeVar

from PIL import Image, ImageOps

from ..accuracy.edits import scaled
from ..inputs import cached, processes, sources
from ..photos import Photo, on_white
from ..session import Session
from .drawing import numbered, receipt
from .grading import Pair

T = TypeVar("T")

SOURCES = ("verification/files", "verification/drawing", "accuracy/lettering", "collages")
FILTERS = ("BOX", "BILINEAR", "HAMMING", "BICUBIC", "LANCZOS")
# A copy's format, and whether it is also resized.
COPIES = {
    "JPEG": ("JPEG", False),
    "JPEG, resized": ("JPEG", True),
    "WebP": ("WEBP", False),
    "WebP, resized": ("WEBP", True),
}


def write_png(picture: Image.Image, stem: Path) -> Path:
    picture.save(stem.with_suffix(".png"), compress_level=1)
    return stem.with_suffix(".png")


def write_copy(picture: Image.Image, case: str, random: Random, stem: Path) -> tuple[Path, str]:
    """At quality 70 to 95, and 75 to 100% of the size. A third are at each lower bound."""
    kind, resized = COPIES[case]
    quality = max(random.randint(58, 95), 70)
    what = f"quality {quality}"
    if kind == "JPEG" and picture.mode == "RGBA":
        picture = on_white(picture)
    if resized:
        scale, method = max(random.uniform(0.625, 1), 0.75), random.choice(FILTERS)
        picture = scaled(picture, scale, Image.Resampling[method])
        what += f", scaled by {scale:.3f}, {method.lower()}"
    file = stem.with_suffix(".jpg" if kind == "JPEG" else ".webp")
    picture.save(file, quality=quality)
    return file, what


def write_digits(
    seed: int, photos: Sequence[Photo], folder: Path, task: tuple[str, int]
) -> list[Pair]:
    kind, number = task
    random, stem = Random(f"{seed} {kind} {number}"), f"{kind}-{number}"
    first, second, what = numbered(kind, random, photos)
    png = write_png(first, folder / f"{stem}-a")
    jpeg, quality = write_copy(first, "JPEG", random, folder / f"{stem}-a")
    pairs = [Pair(kind, "PNG, PNG", png, write_png(second, folder / f"{stem}-b"), what)]
    for index, case in enumerate(["JPEG", "JPEG, resized", "WebP, resized"]):
        file, how = write_copy(second, case, random, folder / f"{stem}-b{index}")
        name = case.replace(",", "")
        if case != "WebP, resized":
            pairs.append(Pair(kind, f"JPEG, {name}", jpeg, file, f"{what}; {quality}; {how}"))
        pairs.append(Pair(kind, f"PNG, {name}", png, file, f"{what}; {how}"))
    return pairs


def write_copies(
    seed: int, photos: Sequence[Photo], folder: Path, task: tuple[str, int | Path]
) -> list[Pair]:
    """Of a file, or of the generated picture with that number."""
    kind, source = task
    name = source.name.replace(".", "-") if isinstance(source, Path) else source
    random, stem = Random(f"{seed} {kind} {name}"), f"{kind.replace(' ', '-')}-{name}"
    if isinstance(source, Path):
        original, what = source, ""
    else:
        drawn, _, what = numbered(kind.split()[-1], random, photos)
        original = write_png(drawn, folder / stem)
        if random.random() < 0.5:
            original = original.with_suffix(".jpg")
            drawn.save(original, quality=90)
    with Image.open(original) as stored:
        mode = "RGBA" if stored.has_transparency_data else "RGB"
        picture = ImageOps.exif_transpose(stored).convert(mode)
    pairs = []
    for index, case in enumerate(COPIES):
        file, how = write_copy(picture, case, random, folder / f"{stem}-copy{index}")
        pairs.append(Pair(kind, case, original, file, f"{how}; {what}"))
    return pairs


def write_crowd(
    shop: int, kind: str, members: int, folder: Path, task: tuple[range, int]
) -> list[Pair]:
    """Pairs of the cases "member", "copy" and "new". One picture in each `period` is copied."""
    numbers, period = task
    pairs = []
    for number in numbers:
        picture = receipt(shop, number, own_items=kind == "receipts")
        file = write_png(picture, folder / f"{number:05}")
        pairs.append(Pair(kind, "member" if number < members else "new", file, file))
        if number < members and number % period == 0:
            random = Random(number)
            case = random.choice(list(COPIES))
            copy, how = write_copy(picture, case, random, folder / f"copy-{number:05}")
            pairs.append(Pair(kind, "copy", file, copy, how))
    return pairs


def written(
    session: Session,
    name: str,
    write: Callable[[Path, T], list[Pair]],
    tasks: Sequence[T],
    depends_on: Iterable[object],
) -> list[Pair]:
    """The pairs that `write` makes of each task, kept between runs."""

    def fill(folder: Path) -> None:
        with processes(session) as pool:
            pairs = [pair for some in pool.map(partial(write, folder), tasks) for pair in some]

        def lasting(file: Path) -> str:
            return file.name if file.parent == folder else str(file)

        rows = [(p.kind, p.case, lasting(p.stored), lasting(p.asked), p.what) for p in pairs]
        (folder / "pairs.json").write_text(json.dumps(rows))

    code = sources(*(f"harness/{module}.py" for module in SOURCES))
    folder = cached(name, [session.seed, tasks, *depends_on, *code], fill)
    rows = json.loads((folder / "pairs.json").read_text())
    return [Pair(kind, case, folder / a, folder / b, what) for kind, case, a, b, what in rows]
