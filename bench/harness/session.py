"""What every benchmark is given."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from .pictures import Pictures, choose_pictures

T = TypeVar("T")

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build" / "bench"
PROGRAMS = BUILD / "bin"


@dataclass(frozen=True)
class Session:
    quick: bool
    # A new folder, removed afterwards, that holds every store and working file.
    scratch: Path
    server_cpus: frozenset[int]
    load_cpus: frozenset[int]
    references_file: Path | None
    queries_file: Path | None
    rates: tuple[int, ...]

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @cached_property
    def pictures(self) -> Pictures:
        return choose_pictures(self.references_file, self.queries_file)
