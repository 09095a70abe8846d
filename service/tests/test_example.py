"""What scripts/try runs."""

import os
import subprocess
import sys

from support import ROOT
from support.wire import PATIENCE


def try_it(address, folder):
    return subprocess.run(
        [ROOT / "scripts/try", address],
        env=os.environ | {"LOOKALIKE_SAMPLES": str(folder / "samples")},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
        check=False,
    )


def test_try_shows_a_match_and_leaves_nothing_behind(server, tmp_path):
    result = try_it(server.address, tmp_path)
    assert result.returncode == 0, result.stderr
    rows = [line.split("\t")[:3] for line in result.stdout.splitlines()]
    matches = {row[0]: os.path.basename(row[2]) for row in rows if row[1:2] == ["duplicate"]}
    assert matches["uploads/dawn-resized.png"] == "dawn.png"
    assert matches["uploads/desert-brightened.png"] == "desert.png"
    assert matches["uploads/forest-mirrored.png"] == "forest.png"
    assert ["uploads/new.png", "new"] in [row[:2] for row in rows]
    collections = server.client.list_collections()
    assert [(one.name, one.reference_count) for one in collections] == [("default", 0)]


def test_the_python_example_finds_the_copy_and_leaves_nothing_behind(server, tmp_path):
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
