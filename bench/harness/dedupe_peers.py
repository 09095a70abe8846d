"""Installs and runs the programs in bench/peers."""

import json
import sys
from dataclasses import dataclass
from pathlib import Path

from .machine import output_of
from .session import ROOT, Session

PEERS = ROOT / "bench" / "peers"
IMAGEDEDUP = ROOT / "build" / "venv" / "imagededup"


@dataclass(frozen=True)
class PeerRun:
    # Seconds, without starting Python and importing the packages.
    hashing: float
    search: float
    duplicates: dict[str, str]


def install_imagededup(session: Session) -> None:
    requirements, stamp = PEERS / "imagededup-requirements.txt", IMAGEDEDUP / "installed"
    wanted = sys.version + requirements.read_text()
    if not stamp.exists() or stamp.read_text() != wanted:
        print(f"==> Installing imagededup in {IMAGEDEDUP}", file=sys.stderr)
        output_of(session.all_cpus, sys.executable, "-m", "venv", "--clear", IMAGEDEDUP)
        pip = IMAGEDEDUP / "bin" / "python", "-m", "pip"
        output_of(session.all_cpus, *pip, "install", "--no-deps", "--requirement", requirements)
        stamp.write_text(wanted)


def run_peer(session: Session, *command: object) -> PeerRun:
    return PeerRun(**json.loads(output_of(session.all_cpus, *command)[0]))


def with_imagehash(session: Session, folder: Path, threshold: int) -> PeerRun:
    return run_peer(session, sys.executable, PEERS / "with_imagehash.py", folder, threshold)


def with_imagededup(session: Session, folder: Path, threshold: int | None) -> PeerRun:
    """With no threshold it only hashes."""
    program = IMAGEDEDUP / "bin" / "python", PEERS / "with_imagededup.py"
    return run_peer(session, *program, folder, *([] if threshold is None else [threshold]))
