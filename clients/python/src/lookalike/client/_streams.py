"""The iterators that callers are given."""

import weakref
from collections import deque
from typing import Any, Generic, Self, TypeVar

from lookalike.client._connection import Connection
from lookalike.client._flow import Flow

T = TypeVar("T")


def _stop(reference: weakref.ref[Flow[Any]]) -> None:
    if flow := reference():
        flow.stop()


class _Answers(Generic[T]):
    def __init__(self, connection: Connection, flow: Flow[T]) -> None:
        connection.adopt(flow)
        self._flow = flow
        self._answers: deque[T] = deque()
        # The flow's threads do not refer to this object, so dropping it stops them. The traceback
        # of the flow's error does, so the finaliser must not keep the flow alive.
        self._stop = weakref.finalize(self, _stop, weakref.ref(flow))

    def _close(self) -> None:
        self._stop()
        self._answers.clear()


class Stream(_Answers[T]):
    """An iterator of answers. Work starts with the first `next`, and stops when this is closed or
    dropped. One thread at a time may iterate, and any may close it."""

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> T:
        if not self._answers and self._stop.alive:
            self._answers.extend(self._flow.take())
        try:
            return self._answers.popleft()
        except IndexError:
            raise StopIteration from None

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()


class AsyncStream(_Answers[T]):
    """Stream, for asyncio. A wait for the next answer can be cancelled without losing it."""

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T:
        if not self._answers and self._stop.alive:
            self._answers.extend(await self._flow.take_async())
        try:
            return self._answers.popleft()
        except IndexError:
            raise StopAsyncIteration from None

    async def aclose(self) -> None:
        self._close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self._close()
