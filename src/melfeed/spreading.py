"""Running tasks, in order and a bounded number at a time, on threads or on the caller's executor."""

import traceback
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Executor, Future, ThreadPoolExecutor, wait
from functools import cache, partial
from importlib.metadata import version
from operator import call
from typing import Any, Protocol

from melfeed.errors import MelfeedError, OptionError, StorageError
from melfeed.threads import ordered_map

_MOST_THREADS = 4  # a task may hold a whole file, and these keep a disk busy
_MOST_TASKS, _MOST_BYTES = 4096, 256 * 2**20  # that have been sent and not collected


class Spread(Protocol):
    """Gives each task's result in turn. Closing the generator gives up the rest."""

    def __call__[R](self, tasks: Iterable[Callable[[], R]], /) -> Generator[R]: ...


def on_threads(threads: int) -> Spread:
    threads = min(threads, _MOST_THREADS)
    return partial(ordered_map, call, threads=threads, ahead=threads + 1)


def on_executor(executor: Executor) -> Spread:
    """Its workers may run a task twice, or on another machine."""
    if not isinstance(executor, Executor):
        raise OptionError(
            f"executor={executor!r:.80} must be a concurrent.futures.Executor. Of a Dask client, pass get_executor()."
        )
    return partial(_submitted, executor)


def _submitted[R](executor: Executor, tasks: Iterable[Callable[[], R]]) -> Generator[R]:
    sent: deque[tuple[Future[Any], int]] = deque()
    waiting = 0
    try:
        for task in tasks:
            # Threads need no copy, so their tasks may hold what cannot be copied.
            message = b"" if isinstance(executor, ThreadPoolExecutor) else _pickled(task)
            run = partial(_unpickled, message, _release()) if message else task
            sent.append((_guarded(executor.submit, _caught, run), len(message)))
            waiting += len(message)
            while sent and (len(sent) >= _MOST_TASKS or waiting >= _MOST_BYTES or sent[0][0].done()):
                yield _result(sent[0][0])
                waiting -= sent.popleft()[1]
        while sent:
            yield _result(sent[0][0])
            sent.popleft()
    finally:
        wait([future for future, _ in sent if not future.cancel()])


def _guarded[R](function: Callable[..., R], *arguments: Any) -> R:
    try:
        return function(*arguments)
    except Exception as error:
        lost = "a task was cancelled, as when a scheduler is lost"
        cause = lost if isinstance(error, CancelledError) else f"{type(error).__name__}: {error}"
        raise StorageError(f"the executor failed ({cause}). Mend it and run again: finished work is kept.") from error


def _result(future: Future[Any]) -> Any:
    value, error = _guarded(future.result)
    if error is not None:
        raise error
    return value


def _caught(task: Callable[[], Any]) -> tuple[Any, Exception | None]:
    """A task's own failure comes back as a value, so that it is not taken for the executor's."""
    try:
        return task(), None
    except Exception as error:
        if not isinstance(error, MelfeedError):
            error.add_note("On the worker:\n" + "".join(traceback.format_tb(error.__traceback__)))
        return None, error


def _pickled(task: Callable[[], Any]) -> bytes:
    import cloudpickle  # it also takes lambdas, and the functions of a script or a notebook

    try:
        message: bytes = cloudpickle.dumps(task)
    except Exception as error:
        raise OptionError(
            f"a task cannot be sent to the executor's workers ({error}). "
            "A `with_field` function must open its files and models itself, not hold open ones."
        ) from error
    return message


def _unpickled(message: bytes, release: str) -> Any:
    import cloudpickle

    if release != _release():
        raise StorageError(f"a worker has melfeed {_release()}, not {release}. Install the same one everywhere.")
    return cloudpickle.loads(message)()


@cache
def _release() -> str:
    return version("melfeed")
