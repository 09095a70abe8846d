"""Installs and drives ghz."""

import json
import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from .errors import require
from .machine import pinned
from .session import BUILD, ROOT, Session

VERSION = "v0.121.0"
# ghz has fallen behind when it achieves less than this share of the rate.
KEEPING_UP = 0.98
NEEDS_GO = (
    f"ghz {VERSION} needs Go 1.23 or later on PATH. Debian 12 packages 1.19: get a newer one from "
    "its backports (golang-go) or from https://go.dev/dl"
)


@dataclass(frozen=True)
class Outcome:
    # Of the calls that succeeded.
    latencies_ns: list[int]
    errors: Counter[str]
    seconds: float

    @property
    def calls(self) -> int:
        return len(self.latencies_ns) + self.errors.total()


def install() -> Path:
    program = BUILD / f"ghz-{VERSION}" / "ghz"
    if not program.exists():
        require(shutil.which("go") is not None, NEEDS_GO)
        print(f"==> Installing ghz in {program.parent}", file=sys.stderr)
        done = subprocess.run(
            ["go", "install", f"github.com/bojand/ghz/cmd/ghz@{VERSION}"],
            env={**os.environ, "GOBIN": str(program.parent)},
            stdout=sys.stderr,
            check=False,
        )
        require(done.returncode == 0, f"go install failed. {NEEDS_GO}")
    return program


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def drive(
    session: Session,
    address: str,
    method: str,
    requests: Sequence[bytes],
    *,
    connections: int,
    seconds: float,
    rate: int | None = None,
) -> Outcome:
    """Unary calls take the requests in turn, and each stream sends them all.

    Without a rate, each connection starts a call as soon as its last one ends.
    """
    data, output = session.scratch / "ghz-requests", session.scratch / "ghz-report"
    data.write_bytes(b"".join(varint(len(request)) + request for request in requests))
    flags = [
        "--insecure",
        "--disable-template-functions",
        "--disable-template-data",
        f"--proto={ROOT / 'proto/lookalike/v1/lookalike.proto'}",
        f"--call={method.lstrip('/')}",
        f"--binary-file={data}",
        f"--connections={connections}",
        f"--concurrency={connections}",
        f"--cpus={len(session.load_cpus)}",
        f"--duration={seconds}s",
        "--duration-stop=wait",
        "--format=json",
        f"--output={output}",
        *(["--async", f"--rps={rate}"] if rate else []),
    ]
    done = subprocess.run(
        pinned(session.load_cpus, install(), *flags, address),
        # Its garbage collector would otherwise run many times a second, inside the latencies.
        env={"GOGC": "1000", **os.environ},
        capture_output=True,
        text=True,
        timeout=seconds + 120,
        check=False,
    )
    require(done.returncode == 0, f"ghz failed: {done.stderr}")
    report = json.loads(output.read_text())
    details = report["details"] or []
    require(len(details) == report["count"], "ghz keeps only a million results: lower the rate")
    outcome = Outcome(
        [call["latency"] for call in details if call["status"] == "OK"],
        Counter(call["status"] for call in details if call["status"] != "OK"),
        report["total"] / 1e9,
    )
    require(bool(outcome.latencies_ns), f"no call succeeded: {report['errorDistribution']}")
    return outcome
