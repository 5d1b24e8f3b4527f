"""Memory for large blocks, used again once nothing refers to it."""

import math
import weakref
from collections import deque
from typing import Any

import numpy as np

from melfeed.corpus.padding import Array

_SMALL_BYTES = 256 * 1024
_ALIGNMENT = 64  # JAX takes a block without a copy only at this alignment


class Buffers:
    """Fresh memory costs a page fault for each page, which takes longer than filling it.

    A buffer comes back only when the last array or tensor that views it is gone, so a batch that someone holds
    is never overwritten. At most `keep` idle ones are kept.
    """

    def __init__(self, keep: int) -> None:
        self._idle: deque[memoryview] = deque(maxlen=keep)

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, (self._idle.maxlen,)

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
        """Like `np.empty`."""
        count = math.prod(shape)
        size = count * dtype.itemsize
        if size <= _SMALL_BYTES:
            return np.empty(shape, dtype)
        buffer = self._take(size)
        # Views of `lease` keep it alive, because its own base is no array.
        lease = np.frombuffer(buffer, dtype, count)
        weakref.finalize(lease, self._idle.append, buffer).atexit = False
        return lease.reshape(shape)

    def _take(self, size: int) -> memoryview:
        for _ in range(len(self._idle)):
            try:
                buffer = self._idle.pop()  # the latest is the likeliest to be in the processor's cache
            except IndexError:  # another thread was first
                break
            if size <= len(buffer) <= 4 * size:
                return buffer
            self._idle.appendleft(buffer)
        memory = np.empty(size + size // 4 + _ALIGNMENT, np.uint8)  # pages past `size` cost nothing until used
        return memory[-memory.ctypes.data % _ALIGNMENT :].data
