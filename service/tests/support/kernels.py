"""Starts a server at a given kernel level."""

import platform
from pathlib import Path

CPU_FLAGS = {"avx2": {"avx2"}, "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"}}


def _levels():
    if platform.machine() == "aarch64":
        return ["plain", "neon"]
    flags = set(Path("/proc/cpuinfo").read_text().split())
    return ["plain", *(level for level, needed in CPU_FLAGS.items() if needed <= flags)]


# Those that this CPU has, slowest first.
LEVELS = _levels()


def start_at(launcher, level):
    server = launcher.in_memory(env={"LOOKALIKE_KERNELS": level})
    assert server.wait_for_log(r"kernels: (\w+)")[1] == level
    return server
