"""The library as `cmake --install` leaves it."""

import re

import pytest
from PIL import Image

from client_programs import build_folder, run
from support import ROOT, pictures


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    run("cmake", "--install", build_folder(), "--prefix", folder, "--component", "client")
    return folder


def test_the_example_builds_and_finds_a_copy(prefix, server, tmp_path):
    [package] = prefix.rglob("lookalike-client.pc")
    env = {"PKG_CONFIG_PATH": str(package.parent), "LD_LIBRARY_PATH": str(package.parent.parent)}
    flags = run("pkg-config", "--cflags", "--libs", "lookalike-client", env=env).split()
    cache = (build_folder() / "CMakeCache.txt").read_text()
    flags += [f"-fsanitize={kinds}" for kinds in re.findall(r"LOOKALIKE_SANITIZE:\w+=(.+)", cache)]
    compiler = re.search(r"CMAKE_C_COMPILER:\w+=(.+)", cache)[1]
    example = tmp_path / "seen_before"
    source = ROOT / "clients/c/example/seen_before.c"
    run(compiler, "-std=c11", "-pedantic-errors", source, *flags, "-o", example)

    paths = [tmp_path / name for name in ("first.png", "other.png", "copy.bmp")]
    for path, seed in zip(paths, (1, 2, 1), strict=True):
        Image.frombytes("L", (64, 64), pictures.picture(seed)).save(path)
    assert run(example, server.address, *paths, env=env).splitlines() == [
        f"{paths[0]}: new",
        f"{paths[1]}: new",
        f"{paths[2]}: 0 bits from {paths[0]}",
    ]


def test_it_exports_what_its_headers_declare_and_needs_no_codec_or_database(prefix):
    [library] = prefix.rglob("liblookalike-client.so")
    headers = "".join(path.read_text() for path in prefix.rglob("*.h"))
    declared = set(re.findall(r"\b(lk_\w+)\((?!\*)", headers))
    exported = run("nm", "--dynamic", "--defined-only", "--just-symbols", library).split()
    assert set(exported) == declared
    needed = re.findall(r"NEEDED +lib([a-z0-9]+)", run("objdump", "--private-headers", library))
    assert {"grpc"} <= set(needed) <= {"grpc", "gpr", "c", "asan", "ubsan", "tsan"}
