"""Labelled pairs to fit the verifier to: edited copies, and pictures that only look alike.

A group is an original, a rival that shares much with it, and a few edits of the original. So every
edit is seen both as a copy and as a near miss.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
from functools import partial
from pathlib import Path
from random import Random

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from ..inputs import augly, edits, hard_cases, sets
from ..inputs import pairs as generated
from ..pictures import SIDE, Photo, half_of
from ..session import Session, cached, processes
from .marks import ADDED, FRAMES, SMOOTH, Marker

# How often a group is of each kind of picture.
SHARES = {
    "photographs": 35,
    "products": 22,
    "receipts": 9,
    "screens": 8,
    "emoji": 1,
    "flags": 2,
    "drawn": 14,
    "collages": 4,
    "forms": 5,
}
EDITS_EACH = 3
# With one seed, these edits put the same thing on two pictures.
SHAREABLE = {"text", "meme", "emoji", "stripes", "screenshot"}
# One pair in so many is also tried as two thumbnails, and as a thumbnail and a file.
THUMBNAIL_PERIOD = 20
# Larger pictures take longer, and are compared on the same grid.
LONGEST_SIDE = 1300


@dataclass(frozen=True)
class Pair:
    query: str
    reference: str
    is_copy: bool
    kind: str
    # Of the original. Pairs with one source stay together when some are held out.
    source: str
    # Its pictures also show a part of some other real picture.
    has_guest: bool


@dataclass(frozen=True)
class Cast:
    """Real pictures by kind, and for each the ones that look most like it."""

    files: Mapping[str, Sequence[Path]]
    alike: Mapping[Path, Sequence[Path]]
    # Photographs that are in no group but as a frame.
    backgrounds: Sequence[Path]


def shown(file: Path) -> Image.Image:
    picture = Photo(file, "").open()
    picture.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    return picture


def most_alike(files: Sequence[Path], count: int) -> dict[Path, list[Path]]:
    """By the correlation of their thumbnails."""
    small = (np.asarray(shown(file).convert("L").resize((24, 24))).ravel() for file in files)
    order = np.argsort(-np.corrcoef(list(small)))
    return {file: [files[at] for at in order[row, 1 : count + 1]] for row, file in enumerate(files)}


def cast(session: Session) -> Cast:
    photos = [photo.path for photo in half_of(session.photos, session.half)]
    files = {
        "photographs": [file for number, file in enumerate(photos) if number % 6],
        "screens": augly.real_screens(session),
        **{kind: sets.distinct(session, kind) for kind in sets.DISTINCT},
    }
    counts = {"photographs": 40, "screens": 8}
    alike = {
        k: v for kind in files for k, v in most_alike(files[kind], counts.get(kind, 4)).items()
    }
    return Cast(files, alike, photos[::6])


def with_other_print(product: Image.Image, photo: Image.Image, seed: int) -> Image.Image:
    random, printed = Random(seed), product.copy()
    size = [round(side * random.uniform(0.22, 0.4)) for side in product.size]
    corner = (product.width - size[0]) // 2, (product.height - size[1]) // 2
    printed.paste(ImageOps.fit(photo, (size[0], size[1]), SMOOTH), corner)
    return printed


def in_other_colour(product: Image.Image, random: Random) -> Image.Image:
    """Its hue turns, but for skin. Grey cloth takes a tint."""
    hue, saturation, value = np.asarray(product.convert("HSV")).astype(int).transpose(2, 0, 1)
    is_cloth = (value < 225) | (saturation > 40)
    is_cloth &= ~((hue < 28) & (saturation > 35) & (saturation < 160) & (value > 90))
    turned = (
        (hue + random.randint(45, 210)) % 256,
        np.maximum(saturation, 110),
        np.maximum(value, 70),
    )
    dyed = Image.fromarray(np.dstack(turned).astype(np.uint8), "HSV").convert("RGB")
    return Image.composite(dyed, product, Image.fromarray(is_cloth))


def with_a_digit(picture: Image.Image, random: Random) -> Image.Image:
    changed, size = picture.copy(), random.randint(12, 22)
    place = [random.randint(0, max(side - size, 0)) for side in picture.size]
    draw, face = ImageDraw.Draw(changed), generated.typeface(random.choice(generated.FONTS), size)
    box = draw.textbbox((place[0], place[1]), "0", face)
    ground = changed.resize((1, 1), Image.Resampling.NEAREST).getpixel((0, 0))
    draw.rectangle(box, ground)
    ink = "black" if np.mean(np.asarray(ground)) > 128 else "white"
    draw.text((place[0], place[1]), str(random.randrange(10)), ink, face)
    return changed


def forms(random: Random) -> tuple[Image.Image, Image.Image]:
    """Of one template: filled in twice, or once and not at all."""
    shop, way = random.getrandbits(20), random.randrange(4)
    first, second = (generated.receipt(shop, n, own_items=way == 0) for n in range(2))
    if way == 1:
        second = first.copy()
        face = generated.typeface(random.choice(generated.FONTS))
        for y in random.sample([20, 170, 465, 535, 610], random.randint(3, 5)):
            text = edits.words(random, 1, 2)
            ImageDraw.Draw(second).text((random.randint(20, 280), y), text, "black", face)
    return (first, second) if random.random() < 0.5 else (second, first)


def collage(shared: Image.Image, others: Sequence[Image.Image], random: Random) -> Image.Image:
    """A part of the shared photograph fills a corner, and three others meet it at a point."""
    whole, x, y = Image.new("RGB", (480, 360)), random.randint(200, 380), random.randint(150, 290)
    boxes = (0, 0, x, y), (x, 0, 480, y), (0, y, x, 360), (x, y, 480, 360)
    for photo, box in zip([shared, *others], boxes, strict=True):
        size, centre = (box[2] - box[0], box[3] - box[1]), (random.random(), random.random())
        bleed = random.uniform(0, 0.1)
        whole.paste(ImageOps.fit(photo, size, SMOOTH, bleed, centre), box)
    return whole


def two_alike(actors: Cast, kind: str, random: Random) -> tuple[Image.Image, Image.Image, str]:
    """And the name of the first's source, which is empty if they are drawn or have a print."""

    def photos(count: int) -> list[Image.Image]:
        return [shown(file) for file in random.sample(actors.files["photographs"], count)]

    if kind == "forms":
        return *forms(random), ""
    if kind == "collages":
        shared, *others = photos(7)
        first, second = (collage(shared, others[half::2], random) for half in range(2))
        return first, second, ""
    if kind == "drawn":
        family = random.choice(list(hard_cases.FAMILIES.values()))
        shared, *others = photos(3)
        first, second = (family(random, photo, shared) for photo in others)
        return first, second, ""
    file = random.choice(actors.files[kind])
    if kind == "products" and random.random() < 0.15:
        first, second = random.sample([shown(file), in_other_colour(shown(file), random)], 2)
        return first, second, file.name
    if kind == "products" and random.random() < 0.15:
        seed = random.getrandbits(32)
        first, second = (with_other_print(shown(file), photo, seed) for photo in photos(2))
        return first, second, ""
    return shown(file), shown(random.choice(actors.alike[file])), file.name


def choose_edits(random: Random, kind: str) -> list[str]:
    # Forms differ in a few words, which a heavy edit would hide.
    count = random.choice([0, 1, 1] if kind == "forms" else [0, 1, 1, 2, 2, 3, 3, 3])
    return augly.draw_edits(random, count)


def any_picture(actors: Cast, random: Random, apart_from: str) -> Image.Image:
    kind = random.choice(["photographs", "photographs", "products", "products", "receipts"])
    return shown(random.choice([file for file in actors.files[kind] if file.name != apart_from]))


class Group:
    """Writes its pictures, and lists its pairs and the tasks for AugLy that make their queries."""

    def __init__(self, actors: Cast, folder: Path, seed: str) -> None:
        self._folder, self._seed, self._random = folder, seed, Random(seed)
        self._kind = self._random.choices(list(SHARES), list(SHARES.values()))[0]
        original, rival, self._source = two_alike(actors, self._kind, self._random)
        self._pictures = {"original": original.convert("RGB"), "rival": rival.convert("RGB")}
        self._has_guest = not self._source
        # Its pictures are compared inside one of AugLy's screenshots.
        self._is_posted = False
        self._choose_common_part(actors)
        self._names = {name: self._save(each, name) for name, each in self._pictures.items()}
        self.pairs: list[Pair] = []
        self.tasks: list[dict[str, object]] = []

    def _choose_common_part(self, actors: Cast) -> None:
        random, plain = self._random, self._pictures["original"]
        share = {"forms": 0, "collages": 0, "photographs": 0.85}.get(self._kind, 0.6)
        if random.random() >= share:
            if self._kind in ("forms", "receipts", "screens", "drawn") and random.random() < 0.5:
                self._pictures["digit"] = with_a_digit(plain, random)
            return
        # A large thing can hide a small one, as a sticker does.
        if self._source and random.random() < 0.5:
            self._pictures["rival"] = any_picture(actors, random, self._source)
        self._is_posted = random.random() < 0.12
        if self._is_posted:
            return
        mark = random.choice([*ADDED, *ADDED, *FRAMES, *FRAMES, Marker.in_collage])
        parts = actors.backgrounds, actors.files["screens"], actors.files["emoji"]
        marker = partial(Marker, random.getrandbits(32), *parts)
        self._pictures = {name: mark(marker(), each) for name, each in self._pictures.items()}
        self._has_guest |= mark not in (*ADDED, Marker.on_banner)
        if mark != Marker.in_collage:
            self._pictures["plain"] = plain

    def _save(self, picture: Image.Image, name: str) -> str:
        file = self._folder / f"{self._seed}-{name}.jpg"
        picture.save(file, quality=self._random.choice([80, 90, 95]))
        return file.name

    def _edit(self, source: str, steps: Sequence[str], seed: str, output: str) -> str:
        self.tasks.append({"source": source, "edits": steps, "seed": seed, "output": output})
        return output

    def _pair(self, query: str, reference: str, is_copy: bool) -> None:
        source = self._source or self._seed
        self.pairs.append(Pair(query, reference, is_copy, self._kind, source, self._has_guest))

    def _add_query(self, number: int) -> tuple[str, int]:
        """Returns it, and how many of AugLy's edits it has."""
        random, starts = self._random, dict(self._names)
        steps = choose_edits(random, self._kind)
        if self._is_posted:
            steps = ["screenshot", *(step for step in steps[:2] if step != "screenshot")]
        elif len(steps) < 2 and random.random() < 0.6:
            edit: Callable[..., edits.Edited] = random.choice(list(edits.EDITS.values()))
            for name in "original", "rival":
                edited = edit(self._pictures[name], Random(f"{self._seed}-{number}"))[0]
                starts[name] = self._save(edited.convert("RGB"), f"{number}-{name}")
        query = f"{self._seed}-{number}-{'+'.join(steps)}.jpg"
        self._edit(starts["original"], steps, query, query)
        for name, file in self._names.items():
            self._pair(query, file, name != "rival")
            if self._is_posted:
                posted = self._edit(file, steps[:1], query, f"posted-{name}-{query}")
                self._pair(query, posted, name != "rival")
        is_shared = "plain" not in self._names and not SHAREABLE.isdisjoint(steps)
        if is_shared or self._pictures["original"].size == self._pictures["rival"].size:
            twin = self._edit(starts["rival"], steps, query, f"rival-{query}")
            if is_shared:
                self._pair(query, twin, False)
        return query, len(steps)

    def add_queries(self) -> None:
        mild = [query for query, count in map(self._add_query, range(EDITS_EACH)) if count < 2]
        if len(mild) > 1 and self._kind != "forms" and not self._is_posted:
            self._pair(mild[0], mild[1], True)


def write_group(
    actors: Cast, folder: Path, seed: str
) -> tuple[list[Pair], list[dict[str, object]]]:
    group = Group(actors, folder, seed)
    group.add_queries()
    return group.pairs, group.tasks


def shows_difference(folder: Path, query: str) -> bool:
    """False if the same edits of the rival give the same picture, as a crop or a sticker can."""
    twin = folder / f"rival-{query}"
    if not twin.exists():
        return True
    with Image.open(folder / query) as first, Image.open(twin) as second:
        if first.size != second.size:
            return True
        size = ImageOps.contain(first, (400, 400)).size if max(first.size) > 400 else first.size
        small = (
            np.asarray(each.resize(size, Image.Resampling.BOX), int) for each in (first, second)
        )
        differences = abs(next(small) - next(small)).max(axis=2)
    return int((differences > 40).sum()) > 40


def with_thumbnails(folder: Path, pairs: Sequence[Pair]) -> list[Pair]:
    def reduced(name: str) -> str:
        picture = Photo(folder / name, "").open().convert("L")
        picture.resize((SIDE, SIDE), Image.Resampling.LANCZOS).save(folder / f"{name}.png")
        return f"{name}.png"

    # A thumbnail does not show what tells forms apart.
    chosen = [pair for pair in pairs if pair.kind != "forms"][::THUMBNAIL_PERIOD]
    one = [replace(pair, query=reduced(pair.query), kind="thumbnails") for pair in chosen]
    return [*pairs, *one, *(replace(pair, reference=reduced(pair.reference)) for pair in one)]


def labelled_pairs(session: Session, groups: int) -> tuple[Path, list[Pair]]:
    """And the folder that their files are in."""

    def fill(folder: Path) -> None:
        actors, seeds = cast(session), [f"{session.seed}-{number}" for number in range(groups)]
        with processes(session) as pool:
            made = list(pool.map(partial(write_group, actors, folder), seeds, chunksize=50))
        tasks = [
            task | {key: str(folder / str(task[key])) for key in ("source", "output")}
            for _, own in made
            for task in own
        ]
        augly.apply_edits(session, tasks, actors.backgrounds)
        pairs = [pair for own, _ in made for pair in own]
        queries = list({pair.query for pair in pairs})
        with processes(session) as pool:
            shows = pool.map(partial(shows_difference, folder), queries, chunksize=200)
            differs = dict(zip(queries, shows, strict=True))
        pairs = with_thumbnails(folder, [p for p in pairs if p.is_copy or differs[p.query]])
        (folder / "pairs.json").write_text(json.dumps(list(map(astuple, pairs))))

    sources = [Path(__file__).with_name(name).read_text() for name in ("pairs.py", "marks.py")]
    depends_on = session.seed, session.half, groups, sources, augly.SCRIPT.read_text()
    folder = cached("training", depends_on, fill)
    return folder, [Pair(*row) for row in json.loads((folder / "pairs.json").read_text())]
