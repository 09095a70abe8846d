"""imagehash and pdqhash, with every pair compared."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import require
from ..inputs import cached, processes, sources
from ..session import Session
from .method import Comparison, all_far
from .peer_hashes import PeerHashes, crop_resistant, peer_hashes

# Of each set of files, this many go through imagehash's own segmentation as well.
CHECKED_FILES = 24


def hashes_of(session: Session, files: Sequence[Path], key: object) -> dict[Path, PeerHashes]:
    """`key` must change whenever the files do."""

    def fill(folder: Path) -> None:
        step = max(1, len(files) // session.size(CHECKED_FILES, 4))
        with processes(session) as pool:
            hashes = list(pool.map(peer_hashes, files, chunksize=16))
            unaided = list(pool.map(crop_resistant, files[::step]))
        same = unaided == [each["crop_resistant"] for each in hashes[::step]]
        require(same, "the faster segmentation changed a crop_resistant_hash")
        (folder / "hashes.json").write_text(json.dumps(hashes))

    versions = map(version, ("ImageHash", "pdqhash"))
    folder = cached("peers", [key, *versions, *sources("harness/accuracy/peer_hashes.py")], fill)
    return dict(zip(files, json.loads((folder / "hashes.json").read_text()), strict=True))


def words(codes: Sequence[str]) -> NDArray[np.uint64]:
    return np.frombuffer(bytes.fromhex("".join(codes)), np.uint64).reshape(len(codes), -1)


@dataclass(frozen=True)
class Peer:
    name: str
    threshold: int
    horizon: int
    hashes: Mapping[Path, PeerHashes]
    kind: str
    # How many of its codes a reference keeps; None is all. A query tries all of its own.
    stored_codes: int | None = 1
    # How many of a query's codes must match: crop_resistant_hash's region_cutoff.
    matching_codes: int = 1

    def compare(self, references: Sequence[Path], queries: Sequence[Path]) -> Comparison:
        kept = [self.hashes[file][self.kind][: self.stored_codes] for file in references]
        stored = words([code for codes in kept for code in codes])
        starts = np.cumsum([0, *map(len, kept[:-1])])
        distances = all_far(len(queries), len(references))
        for row, file in enumerate(queries):
            asked = words(self.hashes[file][self.kind])
            if len(asked) >= self.matching_codes:
                every = np.bitwise_count(asked[:, None] ^ stored).sum(axis=2, dtype=np.int16)
                nearest = np.minimum.reduceat(every, starts, axis=1)
                distances[row] = np.sort(nearest, axis=0)[self.matching_codes - 1]
        return Comparison(distances, distances, all_far(len(queries)))


def peers(hashes: Mapping[Path, PeerHashes]) -> list[Peer]:
    """imagehash names no threshold for phash and dhash; 10 is the usual one, and imagededup's."""
    return [
        Peer("imagehash phash", 10, 20, hashes, "phash"),
        Peer("imagehash dhash", 10, 20, hashes, "dhash"),
        Peer("crop_resistant_hash", 16, 20, hashes, "crop_resistant", None),
        Peer("crop_resistant_hash, 2 regions", 16, 20, hashes, "crop_resistant", None, 2),
        Peer("pdqhash dihedral", 31, 104, hashes, "pdq"),
    ]
