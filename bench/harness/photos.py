"""A folder of photographs, and its two halves."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from PIL import Image, ImageOps

from .errors import require

SUFFIXES = {".jpg", ".jpeg", ".png", ".webp", ".tif", ".tiff", ".bmp"}
HALVES = ("report", "tune", "all")


def on_white(picture: Image.Image) -> Image.Image:
    flat = Image.new("RGB", picture.size, "white")
    flat.paste(picture, mask=picture)
    return flat


@dataclass(frozen=True)
class Photo:
    path: Path
    digest: str

    @property
    def half(self) -> str:
        """From the content, so that no renaming, and no other photo, moves it across."""
        return "tune" if int(self.digest, 16) % 2 == 0 else "report"

    def open(self) -> Image.Image:
        """As a viewer shows it."""
        with Image.open(self.path) as stored:
            return on_white(ImageOps.exif_transpose(stored).convert("RGBA"))


def find_photos(folder: Path) -> list[Photo]:
    """In the order of their paths. Of files with the same bytes, only the first."""
    found: dict[str, Photo] = {}
    for path in sorted(folder.resolve().rglob("*")):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            digest = hashlib.sha256(path.read_bytes()).hexdigest()
            found.setdefault(digest, Photo(path, digest))
    require(bool(found), f"there are no pictures in {folder}")
    return list(found.values())


def half_of(photos: list[Photo], half: str) -> list[Photo]:
    return [photo for photo in photos if half in ("all", photo.half)]
