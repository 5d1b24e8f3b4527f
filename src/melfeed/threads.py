"""Ordered, bounded work on threads."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from itertools import islice
from queue import Empty, SimpleQueue
from typing import Any

from melfeed.errors import OptionError

_Reply = SimpleQueue[tuple[Any, BaseException | None]]
_local = threading.local()


def worker_number() -> int:
    """This thread's number among the workers of `ordered_map`, from 1. Any other thread has 0."""
    return getattr(_local, "number", 0)


def core_count() -> int:
    """The cores that this process may use."""
    return os.process_cpu_count() or 1


def ordered_map[T, R](function: Callable[[T], R], items: Iterable[T], *, threads: int, ahead: int) -> Generator[R]:
    """Yield `function(item)` in order, with at most `ahead` results made before they are asked for.

    With no threads all work runs in the caller, and with one, none. Of several, one is the caller's own: rather than
    sleep until a result is ready, it takes the next item. Closing the generator ends the threads.

    >>> list(ordered_map(abs, [-1, 2, -3], threads=2, ahead=2))
    [1, 2, 3]
    """
    if threads == 0:
        yield from map(function, items)
        return
    tasks: SimpleQueue[Any] = SimpleQueue()  # bare queues, since a Future costs a tenth of the time that a batch takes
    closed, owner = threading.Event(), os.getpid()

    def run(item: T, reply: _Reply, deferred: type[BaseException]) -> None:
        try:
            reply.put((function(item), None))
        except deferred as error:
            reply.put((None, error))

    def work(number: int) -> None:
        _local.number = number
        while (task := tasks.get()) is not None and not closed.is_set():
            run(task[0], task[1], BaseException)

    def submit(item: T) -> _Reply:
        reply: _Reply = SimpleQueue()
        tasks.put((item, reply))
        return reply

    def result(reply: _Reply) -> Any:
        if os.getpid() != owner:
            raise OptionError("this iteration began in another process, and its threads stayed there. Begin a new one.")
        while threads > 1 and reply.empty():
            try:
                task = tasks.get_nowait()
            except Empty:
                break
            run(task[0], task[1], Exception)  # Ctrl-C does not wait its turn
        value, error = reply.get()
        if error is not None:
            raise error
        return value

    workers = [threading.Thread(target=work, args=[k], name="melfeed", daemon=True) for k in range(1, max(2, threads))]
    try:
        for worker in workers:
            worker.start()
        replies = map(submit, items)
        pending = deque(islice(replies, ahead))
        while pending:
            pending.extend(islice(replies, 1))
            yield result(pending.popleft())
    finally:
        closed.set()
        for _ in workers:
            tasks.put(None)
        for worker in workers:
            # The garbage collector may close this generator on a worker, or as Python exits.
            if worker.is_alive() and worker is not threading.current_thread() and not sys.is_finalizing():
                worker.join()
