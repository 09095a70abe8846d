"""How far a dedupe has got, and a bar that shows it."""

from __future__ import annotations

import os
from dataclasses import dataclass
from typing import Literal, TextIO

_BAR_CELLS = 24
_LABELS = {"against": "to compare with", "reading": "pictures", "comparing": "compared"}


@dataclass(frozen=True, slots=True)
class Progress:
    """What dedupe gives a `progress` function."""

    stage: Literal["against", "reading", "comparing"]
    pictures: int
    """How many this stage has done."""
    fraction: float | None
    """Of this stage; None while its files are still being counted."""


class Bar:
    """One line, drawn again and again in place."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self._drawn = 0

    def __call__(self, progress: Progress) -> None:
        line = f"{progress.pictures:,} {_LABELS[progress.stage]}"
        if progress.fraction is not None:
            filled = "#" * int(progress.fraction * _BAR_CELLS)
            line = f"[{filled:.<{_BAR_CELLS}}] {progress.fraction:4.0%}  {line}"
        # A line that wrapped could not be drawn over.
        line = line[: self._columns() - 1]
        self._stream.write(f"\r{line:<{self._drawn}}")
        self._stream.flush()
        self._drawn = len(line)

    def close(self) -> None:
        if self._drawn:
            self._stream.write("\n")
            self._stream.flush()

    def _columns(self) -> int:
        try:
            return os.get_terminal_size(self._stream.fileno()).columns or 80
        except (AttributeError, OSError, ValueError):
            return 80
