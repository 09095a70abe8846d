"""The values that searches return, in this process or from a server."""

import enum
from dataclasses import dataclass

__all__ = ["Difference", "Match", "Verdict"]


class Verdict(enum.StrEnum):
    """Whether a picture has been seen before."""

    NEW = "new"
    DUPLICATE = "duplicate"
    FEATURELESS = "featureless"
    """Too little detail for the hash to tell pictures apart, as in a blank page."""


class Difference(enum.StrEnum):
    """How a picture differs from its match. Only the robust hash can tell."""

    MIRRORED = "mirrored"
    TURNED = "turned"
    CROPPED = "cropped"
    BORDERED = "bordered"


@dataclass(frozen=True, slots=True)
class Match:
    """A reference that is near a picture."""

    id: str
    distance: int
    """In bits. For the robust hash, the 256ths of the detail that differ."""
    differences: frozenset[Difference] = frozenset()
    payload: bytes = b""
    """This and the two below are filled in only by a server, when asked for details."""
    identical: bool = False
    """The reference was made from the very same bytes."""
    pending: bool = False
    """The reference's lease is running: someone is computing its payload."""
