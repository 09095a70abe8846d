"""A condition variable on which both threads and asyncio tasks can wait."""

import asyncio
import threading
from contextlib import suppress
from typing import Any


def settle(future: "asyncio.Future[None]") -> None:
    """Wakes whoever awaits the future, from any thread."""

    def wake() -> None:
        if not future.done():
            future.set_result(None)

    # Its loop may have been closed.
    with suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(wake)


class Signal:
    """The lock must be held for each method."""

    def __init__(self, lock: Any) -> None:
        self._threads = threading.Condition(lock)
        self._tasks: list[asyncio.Future[None]] = []

    def wait(self, timeout: float | None = None) -> None:
        self._threads.wait(timeout)

    def watch(self) -> "asyncio.Future[None]":
        """What a task awaits, once it has let go of the lock."""
        future = asyncio.get_running_loop().create_future()
        self._tasks = [*(task for task in self._tasks if not task.done()), future]
        return future

    def notify(self) -> None:
        self._threads.notify_all()
        while self._tasks:
            settle(self._tasks.pop())
