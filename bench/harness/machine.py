"""The hardware and software that a run's figures belong to, and the choice of cores."""

import os
import platform
import subprocess
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path

from .errors import require
from .session import BUILD, PROGRAMS, ROOT, Session


def cpu_list(cpus: Collection[int]) -> str:
    return ",".join(map(str, sorted(cpus)))


def pinned(cpus: Collection[int], *command: object) -> list[str]:
    return ["taskset", "--cpu-list", cpu_list(cpus), *map(str, command)]


def environment() -> dict[str, str]:
    """Without the variables that would set a flag, such as the user's own data folder."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("LOOKALIKE_") or name == "LOOKALIKE_KERNELS"
    }


def output_of(cpus: Collection[int], *command: object) -> tuple[str, float]:
    """What a command printed, and the seconds from its start to its end. It must succeed."""
    start = time.perf_counter()
    done = subprocess.run(
        pinned(cpus, *command), env=environment(), capture_output=True, text=True, check=False
    )
    seconds = time.perf_counter() - start
    require(done.returncode == 0, f"{command[0]} ended with {done.returncode}:\n{done.stderr}")
    return done.stdout, seconds


@contextmanager
def running_on(cpus: Collection[int]) -> Iterator[None]:
    """Pins this thread, and every thread that it starts meanwhile."""
    before = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cpus)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def field(path: Path, name: str) -> str:
    """The value of the first line that begins `name:` or `name=`, or "unknown"."""
    for line in path.read_text().splitlines():
        if line.startswith(name):
            return line.partition("=" if "=" in line else ":")[2].strip()
    return "unknown"


def first_line(*command: object) -> str:
    try:
        output = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return "unknown"
    return output.stdout.partition("\n")[0]


def file_system(folder: Path) -> str:
    return first_line("findmnt", "--noheadings", "--output", "FSTYPE", "--target", folder)


def describe(session: Session, kernels: str) -> dict[str, str]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    compiler = field(BUILD / "CMakeCache.txt", "CMAKE_C_COMPILER:")
    packages = ("ImageHash", "pillow", "pdqhash", "faiss-cpu", "numpy", "scipy", "grpcio")
    commit = first_line("git", "-C", ROOT, "describe", "--always", "--dirty")
    return {
        "CPU": f"{field(Path('/proc/cpuinfo'), 'model name')}, {os.cpu_count()} cores",
        "memory": f"{memory:.0f} GiB",
        "system": f"Linux {platform.release()}, stores on {file_system(session.scratch)}",
        "load average before the run": f"{os.getloadavg()[0]:.2f}",
        "cores": f"server on {cpu_list(session.server_cpus)}, "
        f"load on {cpu_list(session.load_cpus)}",
        "server": f"{first_line(PROGRAMS / 'lookaliked', '--version')}, commit {commit}",
        **({"its flags": " ".join(session.server_flags)} if session.server_flags else {}),
        "kernels": kernels,
        "compiler": first_line(compiler, "--version"),
        "gRPC C interface (29 is gRPC 1.51)": first_line("pkg-config", "--modversion", "grpc"),
        "SQLite": first_line("pkg-config", "--modversion", "sqlite3"),
        "Python": ", ".join(
            [platform.python_version(), *(f"{name} {version(name)}" for name in packages)]
        ),
        "thumbnails": session.pictures.source,
    }
