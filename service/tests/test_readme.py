"""Runs the README's examples, against a server of their own.

An `sh` block is run a command at a time, and a `python` or `go` block as one program. Each must
succeed. A comment that begins `-> TEXT`, or that names a VERDICT_, says what its output contains.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import command
from support import PACKAGE_PATH, ROOT, images
from support.operating import http_address
from support.pictures import picture
from support.wire import PATIENCE

pytestmark = pytest.mark.plain_only

BLOCKS = re.findall(r"^```(\w+)\n(.*?)^```$", (ROOT / "README.md").read_text(), re.M | re.S)
GO_MODULE = ROOT / "clients/go"
LOOPBACK = re.compile(r"(?:127\.0\.0\.1|localhost):(\d+)")
EXPECTED = re.compile(r"(?:#|//) *(?:-> *(.*\S)|.*?(VERDICT_\w+))")
# They install, build, or serve for ever. test_example.py runs scripts/try.
NOT_RUN = {"apt-get", "cd", "cmake", "docker", "git", "go", "kubectl", "lookaliked", "pip", "sudo"}
# Spark is dear to start, so test_spark_cluster.py runs this on the one that it has.
ON_SPARK = ["python", "-m", "lookalike.spark"]
REMOTE_COMMANDS = {"add", "collections", "export", "import", "remove", "score"}
GO_PACKAGES = ["context", "errors", "fmt", "log", "os", "time"]


def examples(language):
    found = [text for name, text in BLOCKS if name == language]
    return pytest.mark.parametrize("example", found, ids=range(1, len(found) + 1))


class Reader:
    """Someone with a few pictures, and a server."""

    def __init__(self, launcher, example):
        self.folder = launcher.folder / "reader"
        wants_http = set(LOOPBACK.findall(example)) - {"50051"}
        self.server = launcher.in_memory(*(["--http", "127.0.0.1:0"] if wants_http else []))
        photo, other = (images.encode(images.photo(seed), "JPEG") for seed in (1, 2))
        copy = images.encode(images.photo(1).resize((240, 160)), "JPEG")
        files = {"photo.jpg": photo, "copy.jpg": copy, "other.jpg": other}
        for folder in "Pictures", "photos", "test":
            files |= {f"{folder}/{name}": files[name] for name in list(files)[:3]}
        files |= {"train.tar": command.tar_of([("1.jpg", photo)]), "thumb.gray": picture(1)}
        command.write({self.folder / name: content for name, content in files.items()})

    def aimed(self, text):
        """Every address becomes the server's, so that no example reaches anything else."""
        assert not re.search(r"https?://(?!127\.0\.0\.1:|localhost:)", text), text
        return LOOPBACK.sub(
            lambda found: self.server.address if found[1] == "50051" else http_address(self.server),
            text,
        )

    def run(self, arguments, example):
        settings = {
            "HOME": str(self.folder),
            "PATH": f"{command.program().parent}{os.pathsep}{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(PACKAGE_PATH),
            "no_proxy": "*",
        }
        result = subprocess.run(
            arguments,
            env=os.environ | settings,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
            check=False,
        )
        assert result.returncode == 0, f"{example}\n{result.stderr}"
        rest = result.stdout
        for promise in map("".join, EXPECTED.findall(example)):
            assert promise in rest, f"{example}\n{result.stdout}"
            rest = rest.partition(promise)[2]


def commands_of(example):
    lines = example.replace("\\\n", " ").splitlines()
    return [(words, line) for line in lines if (words := shlex.split(line, comments=True))]


def test_every_block_is_of_a_known_kind():
    languages = {language for language, _ in BLOCKS}
    assert {"python", "sh"} <= languages <= {"go", "json", "python", "sh", "text"}


@examples("sh")
def test_shell(example, launcher, request):
    reader = Reader(launcher, example)
    for words, line in commands_of(example):
        name = Path(words[0]).name
        if words[0].startswith(("scripts/", "bench/")):
            assert os.access(ROOT / words[0], os.X_OK), line
        elif name not in NOT_RUN and words[:3] != ON_SPARK:
            assert name in ("curl", "grpcurl", "lookalike"), f"this test cannot run: {line}"
            if name == "grpcurl":
                request.getfixturevalue("grpcurl")
            runnable = line.replace("build/bin/", "")
            if name == "lookalike" and words[1] in REMOTE_COMMANDS and "--server" not in line:
                runnable = runnable.replace(
                    f" {words[1]}", f" {words[1]} --server localhost:50051", 1
                )
            needs_address = name != "lookalike" or "--server" in runnable
            assert LOOPBACK.search(runnable) or not needs_address, line
            runnable = re.sub(r"\bcurl ", "curl --fail-with-body ", reader.aimed(runnable))
            reader.run(["bash", "-o", "pipefail", "-c", runnable], line)


@examples("python")
def test_python(example, launcher):
    assert len(LOOPBACK.findall(example)) >= example.count("Client("), "give each its address"
    reader = Reader(launcher, example)
    reader.run([sys.executable, "-c", reader.aimed(example)], example)


def go_program(example):
    """Statements get a main function, and the imports that they use."""
    if re.search(r"^package main$", example, re.M):
        return example
    module = re.search(r"^module (\S+)", (GO_MODULE / "go.mod").read_text(), re.M)[1]
    used = [f'"{name}"' for name in GO_PACKAGES if re.search(rf"\b{name}\.[A-Z]", example)]
    imports = "; ".join([*used, f'lookalike "{module}"'])
    return f"package main\nimport ({imports})\nfunc main() {{\n{example}}}\n"


@examples("go")
def test_go(example, launcher, tmp_path):
    assert LOOPBACK.search(example), "give the example its address"
    if not shutil.which("go") and not os.environ.get("LOOKALIKE_REQUIRE_TOOLS"):
        pytest.skip("Go is not installed")
    reader = Reader(launcher, example)
    (tmp_path / "main.go").write_text(reader.aimed(go_program(example)))
    build = ["go", "build", "-o", tmp_path / "example", tmp_path / "main.go"]
    subprocess.run(build, cwd=GO_MODULE, check=True)
    reader.run([tmp_path / "example"], example)
