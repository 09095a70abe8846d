"""References, and queries that AugLy made of them and of other pictures."""

import csv
import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import astuple, dataclass, fields, replace
from functools import partial
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from ..builds import peer_python
from ..pictures import Photo, half_of
from ..session import Session, cached, digest_of, kept, processes
from ..system import ROOT, output_of
from . import sets
from .collages import write_patchworks
from .hard_cases import chat, code, table

SCRIPT = ROOT / "bench" / "peers" / "with_augly.py"

# Each is a method of that script's Editor.
EDITS = {
    "reencode": "JPEG quality 10 to 50",
    "scale": "Scale to 30 to 80%",
    "blur": "Blur, radius 1 to 3",
    "pixelate": "Pixelation to 25 to 70%",
    "colour": "Brightness, contrast and saturation by up to 40%",
    "aspect": "Aspect ratio, from halved to doubled",
    "text": "Text of 10 to 20% of the height",
    "mirror": "Mirror",
    "pad": "Pad by 5 to 25% a side",
    "meme": "Meme format",
    "emoji": "An emoji of 15 to 40% of the height",
    "crop": "Crop to 80 to 95% of each side",
    "perspective": "Perspective, sigma 10 to 50",
    "stripes": "Stripes over 10 to 30% of the area",
    "rotate": "Rotation by 5 to 30 degrees",
    "deep-crop": "Crop to 50 to 80% of each side",
    "on-photo": "On another photograph, at 40 to 70% of its height",
    "screenshot": "In a screenshot",
}
# These come first in a chain, or they could cut the source out of what it was put on.
CUTS = ("crop", "rotate", "deep-crop")
TRAINING = "training"
CHAIN = "chain"
UNEDITED = "none"
# What distinct pictures have in common.
SHARED = ("same-logo", "same-watermark", "same-caption", "same-template")
KINDS = ("photographs", "products", "receipts", "screens")
CHAINS = 4
# Each repeats another screen but for a theme or a few marks, so an edited copy has two sources.
SCREEN_VARIANTS = {"06", "07", "08", "17", "screen-07", "screen-10", "screen-13", "screen-14"}


@dataclass(frozen=True)
class Query:
    """A row of manifest.tsv. Its paths are relative to the corpus."""

    query: str
    # Empty if it must match nothing.
    source: str
    kind: str
    # A chain's are joined by "+".
    edit: str

    @property
    def group(self) -> str:
        return CHAIN if "+" in self.edit else self.edit


@dataclass(frozen=True)
class Roles:
    """Of the pictures of one kind. None has two."""

    # References that are edited into queries.
    sources: Sequence[Path]
    # Queries that must match nothing.
    strangers: Sequence[Path]
    # References that nothing must match.
    others: Sequence[Path]


@dataclass(frozen=True)
class EditedSet:
    folder: Path
    queries: list[Query]

    @property
    def references(self) -> list[Path]:
        return sorted((self.folder / "references").iterdir())

    def files(self, queries: Sequence[Query]) -> list[Path]:
        return [self.folder / each.query for each in queries]


def assign(files: Sequence[Path], sources: int, strangers: int) -> Roles:
    mixed = Random(0).sample(files, len(files))
    return Roles(mixed[:sources], mixed[sources:][:strangers], mixed[sources + strangers :])


def real_screens(session: Session) -> list[Path]:
    firsts = [file for kind in sets.PAIRED for file in sets.files_in(f"pairs/{kind}")[::2]]
    screens = [
        file
        for file in firsts
        if not file.name.startswith("receipt") and file.stem[:-2] not in SCREEN_VARIANTS
    ]
    return sets.half(session, screens + sets.files_in("screenshots"))


def photo_roles(session: Session) -> tuple[Roles, list[Path]]:
    """And the backgrounds, which are in no reference."""
    files = [photo.path for photo in half_of(session.photos, session.half)]
    roles = assign(files, len(files) // 4, len(files) // 4)
    count = len(files) // 10
    return replace(roles, others=roles.others[count:]), list(roles.others[:count])


def filler_photos(session: Session) -> list[Photo]:
    """No query shows any part of these."""
    others = set(photo_roles(session)[0].others)
    return [photo for photo in session.photos if photo.path in others]


def cast(session: Session) -> dict[str, Roles]:
    roles = {
        "photographs": photo_roles(session)[0],
        "products": assign(sets.distinct(session, "products"), 20, 60),
        "receipts": assign(sets.distinct(session, "receipts"), 20, 13),
        "screens": assign(real_screens(session), 16, 3),
    }
    most = session.size(None, 2)
    return {
        kind: Roles(each.sources[:most], each.strangers[:most], each.others[:most])
        for kind, each in roles.items()
    }


def drawn_screens(session: Session, folder: Path) -> Iterator[Path]:
    """There are few real screens to be mistaken for each other."""
    for number in sets.numbers(session, session.size(30, 2)):
        file = folder / f"drawn-{number}.png"
        (chat, code, table)[number % 3](Random(number)).save(file, compress_level=1)
        yield file


def draw_edits(random: Random, count: int) -> list[str]:
    return sorted(random.sample(list(EDITS), count), key=lambda edit: edit not in CUTS)


def chain(random: Random) -> str:
    return "+".join(draw_edits(random, 3))


def apply_edits(
    session: Session, tasks: Sequence[dict[str, object]], backgrounds: Sequence[Path]
) -> None:
    """SCRIPT says what a task holds."""
    work = session.scratch / "augly.json"
    work.write_text(json.dumps({"backgrounds": list(map(str, backgrounds)), "tasks": tasks}))
    output_of(session.all_cpus, peer_python(session, "augly"), SCRIPT, work)


class Plan:
    """Collects the edits, for one run of AugLy."""

    def __init__(self, session: Session, folder: Path) -> None:
        self._session, self._folder = session, folder
        self._tasks: list[dict[str, object]] = []
        self._queries: list[Query] = []
        for part in ("references", "queries"):
            (folder / part).mkdir()

    def random(self, name: str) -> Random:
        return Random(f"{self._session.seed} {self._session.half} {name}")

    def add(self, part: str, kind: str, file: Path, edit: str = UNEDITED) -> str:
        name = f"{part}/{kind}-{file.stem}"
        if edit == UNEDITED:
            shutil.copyfile(file, self._folder / f"{name}{file.suffix}")
            return f"{name}{file.suffix}"
        name += f"-{edit}.jpg"
        seed, output = str(self.random(name).random()), str(self._folder / name)
        edits = edit.split("+")
        self._tasks.append({"source": str(file), "edits": edits, "seed": seed, "output": output})
        return name

    def ask(self, kind: str, file: Path, edit: str, source: str = "") -> None:
        self._queries.append(Query(self.add("queries", kind, file, edit), source, kind, edit))

    def add_kind(self, kind: str, roles: Roles) -> None:
        for file in roles.sources:
            source, random = self.add("references", kind, file), self.random(file.name)
            chains = sorted({chain(random) for _ in range(CHAINS)})
            for edit in (*EDITS, TRAINING, *chains):
                self.ask(kind, file, edit, source)
        for number, file in enumerate(roles.strangers):
            edits = self.random(file.name).sample(list(EDITS), 2)
            for edit in (UNEDITED, *edits, SHARED[number % len(SHARED)]):
                self.ask(kind, file, edit)
        for number, file in enumerate(roles.others):
            # A third, so that each shared part is in a score of references.
            edit = UNEDITED if number % 3 else SHARED[number % len(SHARED)]
            self.add("references", kind, file, edit)

    def carry_out(self) -> None:
        apply_edits(self._session, self._tasks, photo_roles(self._session)[1])
        rows = [[field.name for field in fields(Query)], *map(astuple, self._queries)]
        (self._folder / "manifest.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))


def write_fillers(session: Session, folder: Path, numbers: range) -> None:
    parts = [numbers[first : first + 250] for first in range(0, len(numbers), 250)]
    with processes(session) as pool:
        list(pool.map(partial(write_patchworks, filler_photos(session), folder), parts))


def many_fillers(session: Session, count: int) -> list[Path]:
    """They take minutes to make, so only a change in the first few renews them."""
    with TemporaryDirectory(dir=session.scratch) as sample:
        write_patchworks(filler_photos(session), Path(sample), range(100))
        depends_on = [count, digest_of(sorted(Path(sample).iterdir()))]
    fill = partial(write_fillers, session, numbers=range(count))
    return sorted(kept("patchworks", depends_on, fill).iterdir())


def more_queries(session: Session, count: int) -> list[Path]:
    """Chains of edits on the sources and the strangers."""
    pictures = [
        (kind, file)
        for kind, roles in cast(session).items()
        for file in (*roles.sources, *roles.strangers)
    ]

    def fill(folder: Path) -> None:
        plan = Plan(session, folder)
        random = plan.random("more")
        chosen: set[tuple[str, Path, str]] = set()
        while len(chosen) < count:
            chosen.add((*random.choice(pictures), chain(random)))
        for query in sorted(chosen):
            plan.ask(*query)
        plan.carry_out()

    depends_on = session.seed, pictures, count, SCRIPT.read_text()
    return sorted((cached("augly-more", depends_on, fill) / "queries").iterdir())


def read_set(folder: Path) -> EditedSet:
    with (folder / "manifest.tsv").open() as manifest:
        return EditedSet(folder, [Query(**row) for row in csv.DictReader(manifest, delimiter="\t")])


def edited_set(session: Session) -> EditedSet:
    roles, size = cast(session), session.size(3000, 100)

    def fill(folder: Path) -> None:
        drawn, screens = list(drawn_screens(session, session.scratch)), roles["screens"]
        strangers, others = [*screens.strangers, *drawn[::2]], [*screens.others, *drawn[1::2]]
        plan = Plan(session, folder)
        for kind, each in (roles | {"screens": Roles(screens.sources, strangers, others)}).items():
            plan.add_kind(kind, each)
        plan.carry_out()
        references = folder / "references"
        write_fillers(session, references, range(size - len(list(references.iterdir()))))

    depends_on = session.seed, roles, size, SCRIPT.read_text()
    return read_set(cached(f"augly-{session.half}", depends_on, fill))
