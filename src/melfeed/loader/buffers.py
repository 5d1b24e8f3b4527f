"""Memory for large blocks, used again once nothing refers to it."""

import math
import weakref
from collections import defaultdict, deque
from typing import Any

import numpy as np

from melfeed.corpus.padding import SMALL_BYTES, Array
from melfeed.threads import worker_number

_ALIGNMENT = 64  # JAX takes a block without a copy only at this alignment
_KEEP = 8  # idle buffers for each thread


class Buffers:
    """Fresh memory costs a page fault for each page, which takes longer than filling it.

    A buffer comes back only when the last array or tensor that views it is gone, so a batch that someone holds
    is never overwritten. It returns to the worker that filled it, in whose core's cache it may still be.
    A worker with none takes another's, so there are no more than were ever in use at once.
    """

    def __init__(self) -> None:
        self._idle: dict[int, deque[memoryview]] = defaultdict(lambda: deque(maxlen=_KEEP))

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, ()

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Like `np.empty`."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size <= SMALL_BYTES:
            return np.empty(shape, dtype)
        idle = self._idle[worker_number()]
        found = (_take(some, size) for some in (idle, *self._idle.copy().values()))
        buffer = next(filter(None, found), None) or _new(size)
        # Views of `lease` keep it alive, because its own base is no array.
        lease = np.frombuffer(buffer, dtype, count)
        weakref.finalize(lease, idle.append, buffer).atexit = False
        return lease.reshape(shape)


def _take(idle: deque[memoryview], size: int) -> memoryview | None:
    for _ in range(len(idle)):
        try:
            buffer = idle.pop()
        except IndexError:  # another thread was first
            break
        if size <= len(buffer) <= 6 * size:
            return buffer
        idle.appendleft(buffer)
    return None


def _new(size: int) -> memoryview:
    memory = np.empty(size + size // 2 + _ALIGNMENT, np.uint8)  # pages past `size` cost nothing until used
    return memory[-memory.ctypes.data % _ALIGNMENT :].data
