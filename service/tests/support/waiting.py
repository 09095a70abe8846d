"""Bounded waits."""

import time

from support.wire import PATIENCE


def now_ms():
    return time.time_ns() // 1_000_000


def sleep_past(unix_ms):
    time.sleep(max(0, unix_ms + 2 - now_ms()) / 1000)


def wait_until(condition, what):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.002)


def wait_until_steady(measure, seconds=0.7):
    """Returns the measure once it has stood still for this long."""
    deadline = time.monotonic() + PATIENCE
    before = None
    while (value := measure()) != before:
        assert time.monotonic() < deadline, "it never stood still"
        before = value
        time.sleep(seconds)
    return value
