"""The example that scripts/try runs."""

import os
import subprocess
import sys

import pytest

from support import ROOT
from support.wire import PATIENCE

pytestmark = pytest.mark.sequential


def test_the_example_finds_the_copy_and_leaves_nothing_behind(server, tmp_path):
    def python(*arguments):
        return subprocess.check_output(
            [sys.executable, *arguments],
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            cwd=tmp_path,
            text=True,
            timeout=PATIENCE,
        )

    outputs = ["--python_out=.", "--grpc_python_out=."]
    python("-m", "grpc_tools.protoc", f"-I{ROOT}/proto", *outputs, "lookalike/v1/lookalike.proto")
    _, copy, stranger = python(ROOT / "clients/examples/score.py", server.address).splitlines()
    assert "VERDICT_DUPLICATE" in copy
    assert copy.endswith("from picture-3.")
    assert "VERDICT_NEW" in stranger
    assert [collection.name for collection in server.client.list_collections()] == ["default"]
