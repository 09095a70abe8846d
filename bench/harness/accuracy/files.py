"""Writes the edited copies and the hard cases. Each depends only on the seed and on its photo."""

from pathlib import Path
from random import Random

from ..photos import Photo
from .edits import EDITS, SAVED_QUALITY
from .hard_cases import FAMILIES, shared_again


def new_file(folder: Path, name: str) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder / name


def write_copies(folder: Path, seed: int, number: int, photo: Photo) -> list[str]:
    """Writes EDIT/NUMBER.jpg for every edit, and returns a line of TSV for each."""
    original = photo.open()
    lines = []
    for name, edit in EDITS.items():
        copy, what = edit(original, Random(f"{seed} {photo.digest} {name}"))
        copy.save(new_file(folder / name, f"{number}.jpg"), quality=SAVED_QUALITY)
        lines.append(f"{name}\t{number}\t{photo.path.name}\t{what}\n")
    return lines


def write_hard_cases(folder: Path, seed: int, number: int, photo: Photo, shared: Photo) -> None:
    """Writes hard/FAMILY/NUMBER.png and hard-copies/FAMILY/NUMBER.jpg for every family."""
    own, common = photo.open(), shared.open()
    for name, make in FAMILIES.items():
        random = Random(f"{seed} {photo.digest} {name}")
        picture = make(random, own, common)
        picture.save(new_file(folder / "hard" / name, f"{number}.png"), compress_level=1)
        copy, quality = shared_again(picture, random)
        copy.save(new_file(folder / "hard-copies" / name, f"{number}.jpg"), quality=quality)
