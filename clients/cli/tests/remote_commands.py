"""Runs the commands that talk to a server."""

import json
import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support import ROOT
from support.server import SANITIZER_OPTIONS, check_for_reports
from support.wire import PATIENCE

COMMAND = Path(os.environ.get("LOOKALIKE", ROOT / "build/bin/lookalike")).resolve()


@dataclass
class Outcome:
    output: bytes
    messages: str

    def rows(self):
        return [line.split("\t") for line in self.output.decode().splitlines()]

    def objects(self):
        return [json.loads(line) for line in self.output.splitlines()]


@dataclass
class Remote:
    """The command, run in `folder` and pointed at `address`."""

    address: str
    folder: Path

    def __call__(
        self, *arguments, status=0, input=b"", stdout=subprocess.PIPE, prefix=(), env=None
    ):
        result = subprocess.run(
            [*prefix, COMMAND, "--server", self.address, *arguments],
            cwd=self.folder,
            env=os.environ | SANITIZER_OPTIONS | (env or {}),
            input=input,
            stdout=stdout,
            stderr=subprocess.PIPE,
            timeout=PATIENCE,
            check=False,
        )
        messages = result.stderr.decode()
        check_for_reports(messages)
        assert result.returncode == status, messages
        return Outcome(result.stdout, messages)
