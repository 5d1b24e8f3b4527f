"""Fetching rows from object storage before they are needed."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any
from weakref import WeakSet, WeakValueDictionary, ref

from melfeed.io import remote

_GUESSED_ROWS, _GUESSED_BYTES = 32, 32 << 20  # ahead of each thread, at most


class Ahead[T]:
    """Fetches by number. Each is shared while someone holds it, and dropped once nobody does. A copy starts empty."""

    def __init__(self) -> None:
        self._futures = WeakValueDictionary[tuple[int, int], Future[T]]()
        self._planned = WeakSet[Future[T]]()
        self._asked, self._guessed = deque[int](maxlen=256), threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Ahead, ()

    def expect(self, fetch: Callable[[int], T], numbers: Iterable[int]) -> list[Future[T]]:
        """Start on what a plan names. The result must be held until they are read."""
        self._planned.update(futures := self._start(fetch, numbers))
        return futures

    def get(self, fetch: Callable[[int], T], number: int, count: int, size: float) -> T:
        """One of `count` results of about `size` bytes. With no plan, three read in turn start the next ones."""
        [future], asked = self._start(fetch, [number]), set(self._asked.copy())
        self._asked.append(number)
        if not self._planned and {number - 1, number - 2} <= asked:
            following = range(number + 1, min(number + 1 + int(min(_GUESSED_ROWS, _GUESSED_BYTES / size)), count))
            self._guessed.held = self._start(fetch, (other for other in following if other not in asked))
        return future.result()

    def _start(self, fetch: Callable[[int], T], numbers: Iterable[int]) -> list[Future[T]]:
        futures, process = [], os.getpid()  # what a parent had begun never ends in its fork
        for number in numbers:
            future = self._futures.get((process, number))
            if future is None or (future.done() and future.exception()):
                self._futures[process, number] = future = Future()
                remote.requests().submit(_settle, ref(future), fetch, number)
            futures.append(future)
        return futures


def _settle[T](wanted: Callable[[], Future[T] | None], fetch: Callable[[int], T], number: int) -> None:
    if (future := wanted()) is not None:
        try:
            future.set_result(fetch(number))
        except BaseException as error:
            future.set_exception(error)
