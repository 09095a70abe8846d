"""--cache saves work, and never changes an answer."""

import os
import re
import resource
import sqlite3
import subprocess
import time
from contextlib import closing
from pathlib import Path

import pytest

from command import (
    blank,
    dedupe,
    environment,
    let_files_settle,
    picture,
    program,
    tar_of,
    write,
)
from support.wire import PATIENCE

pytestmark = pytest.mark.usefixtures("here")


def reused(*flags, status=0):
    """How many pictures came from the cache, which lies among them."""
    let_files_settle()
    outcome = dedupe("d", "--cache=d/cache", *flags, status=status)
    assert outcome.output == dedupe("d", *flags, status=status).output
    return int(re.search(r"(\d+) from the cache", outcome.messages)[1])


def query(statement):
    with closing(sqlite3.connect("cache", isolation_level=None)) as database:
        return database.execute(statement).fetchall()


def test_only_what_is_unchanged_is_reused():
    members = [("same", picture(1, kind="BMP")), ("same", picture(2, kind="BMP"))]
    write({"d/a.bmp": members[0][1], "d/b.tar": tar_of(members), "d/c": blank(0), "d/d": blank(0)})
    assert reused() == 0
    assert reused() == 5
    assert reused("--compatible") == 0
    assert reused("--algorithm=phash") == 0
    assert reused("--max-pixels=2000", status=1) == 2
    # The same inodes, sizes and times of modification.
    for name, content in {"d/a.bmp": members[1][1], "d/b.tar": tar_of(members[::-1])}.items():
        before = os.stat(name)
        write({name: content})
        os.utime(name, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert reused() == 2


@pytest.mark.parametrize("change", ["version = version + 1", "hash = 'f00'"])
def test_rows_of_another_version_or_shape_are_passed_over(change):
    write({"a.jpg": picture(1)})
    let_files_settle()
    expected = dedupe("a.jpg", "--cache=cache").output
    assert query(f"UPDATE hashes SET {change} RETURNING 1") == [(1,)]
    outcome = dedupe("a.jpg", "--cache=cache")
    assert outcome.output == expected
    assert "0 from the cache" in outcome.messages


def test_a_file_that_is_not_a_cache_is_left_as_it_is():
    write({"a.jpg": picture(1)})
    dedupe("a.jpg", "--cache=cache")
    query("PRAGMA user_version = 2")
    os.rename("cache", "newer")
    query("CREATE TABLE precious (thing)")
    for name, words in {"a.jpg": "neither", "cache": "neither", "newer": "format 2"}.items():
        before = Path(name).read_bytes()
        assert words in dedupe("a.jpg", "--cache", name, status=2).messages
        assert Path(name).read_bytes() == before
    assert "No such file" in dedupe("a.jpg", "--cache=no/cache", status=2).messages


def test_a_cache_with_no_room_does_not_spoil_the_run():
    write({"a.tar": tar_of((str(number), blank(0)) for number in range(1000))})
    let_files_settle()
    outcome = dedupe(
        "a.tar",
        "--cache=cache",
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (40000, 40000)),
    )
    assert len(outcome.rows) == 1000
    assert "cannot use the cache" in outcome.messages


def test_a_run_that_is_killed_has_saved_its_work():
    write({"a.tar": tar_of((f"{number:090}", blank(0)) for number in range(600))})
    let_files_settle()
    dedupe(os.devnull, "--cache=cache", status=1)
    command = [program(), "dedupe", "a.tar", "--cache=cache", "--format=jsonl"]
    # Nobody reads the output, so the run cannot finish.
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, pipesize=4096, env=environment()
    ) as process:
        deadline = time.monotonic() + PATIENCE
        while query("SELECT count(*) FROM hashes") != [(600,)] and time.monotonic() < deadline:
            time.sleep(0.05)
        assert process.poll() is None
        process.kill()
    assert "600 from the cache" in dedupe("a.tar", "--cache=cache").messages
