"""Spreads work that releases the GIL over threads."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import TypeVar

_Result = TypeVar("_Result")


def run_in_order(tasks: Iterator[Callable[[], _Result]], jobs: int) -> Iterator[_Result]:
    """Holds few tasks at once. The threads last for one call, so a fork cannot strand them."""
    leading = list(islice(tasks, 2))
    if jobs == 1 or len(leading) < 2:
        yield from (task() for task in chain(leading, tasks))
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    pool = ThreadPoolExecutor(jobs, "lookalike")
    waiting: deque[Future[_Result]] = deque()
    try:
        for task in chain(leading, tasks):
            waiting.append(pool.submit(task))
            if len(waiting) > 2 * jobs:
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
