"""Ordered, bounded work on threads."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ordered_map(
    function: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int
) -> Generator[R, None, None]:
    """Yield `function(item)` in order, with at most `ahead` results made before they are asked for.

    With no threads the work runs in the caller. Closing the generator ends its threads.

    >>> list(ordered_map(abs, [-1, 2, -3], threads=2, ahead=2))
    [1, 2, 3]
    """
    if threads == 0:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, thread_name_prefix="melfeed")
    try:
        futures = (pool.submit(function, item) for item in items)
        pending: deque[Future[R]] = deque(islice(futures, ahead))
        while pending:
            pending.extend(islice(futures, 1))
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
