"""Watches what a server holds while a benchmark runs."""

import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass

from .server import Server


@dataclass(frozen=True)
class Sample:
    time_ns: int
    rss: int
    descriptors: int


@contextmanager
def sampling(server: Server, seconds_apart: float) -> Iterator[list[Sample]]:
    """The list grows until the block ends."""
    samples: list[Sample] = []
    done = threading.Event()

    def watch() -> None:
        while not done.is_set():
            samples.append(Sample(time.monotonic_ns(), server.rss(), server.descriptors()))
            done.wait(seconds_apart)

    with ThreadPoolExecutor() as pool:
        watcher = pool.submit(watch)
        try:
            yield samples
        finally:
            done.set()
        watcher.result()
