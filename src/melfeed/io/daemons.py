"""A pool for work that only waits on the network."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any


class Daemons(ThreadPoolExecutor):
    """A pool that lasts as long as its process and never holds up the exit.

    Python joins a plain pool's threads before it exits, so it would wait for every queued request and its retries.
    """

    def __init__(self, count: int) -> None:
        super().__init__(count)
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._unstarted = [threading.Thread(target=self._serve, name="melfeed-io", daemon=True) for _ in range(count)]
        self._starting = threading.Lock()

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        self._tasks.put((future, partial(function, *args, **kwargs)))
        with self._starting:
            while self._unstarted:
                self._unstarted.pop().start()
        return future

    def _serve(self) -> None:
        while True:
            _run(*self._tasks.get())  # in a call of its own, so that an idle thread keeps no result alive


def _run(future: Future[Any], task: Callable[[], Any]) -> None:
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(task())
        except BaseException as error:
            future.set_exception(error)
