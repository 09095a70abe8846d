"""Runs programs that are built on the C client."""

import os
import subprocess
from pathlib import Path

from support.server import SANITIZER_OPTIONS, check_for_reports, program
from support.wire import PATIENCE


def build_folder() -> Path:
    return program().parent.parent


def run(*command: object, env: dict[str, str] | None = None) -> str:
    """Returns the standard output of a command that must succeed."""
    result = subprocess.run(
        list(map(str, command)),
        env=os.environ | SANITIZER_OPTIONS | (env or {}),
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )
    check_for_reports(result.stderr)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def probe(method: str, address: str, env: dict[str, str] | None = None, **options: object):
    settings = [f"{name}={value}" for name, value in options.items()]
    path = build_folder() / "tests/client_probe"
    return run(path, method, address, *settings, env=env).splitlines()
