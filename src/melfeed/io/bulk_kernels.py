"""Reading many files in one call.

From the page cache an utterance takes about as long to read as the GIL takes to change hands, so threads that
give it up for each system call are slower together than alone. This gives it up once for a whole batch.
"""

import os
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from melfeed.jit import kernel

c_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
c_close = types.ExternalFunction("close", types.intc(types.intc))
c_lseek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
c_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
FLAGS, SEEK_END = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC, os.SEEK_END
MOST_BYTES = 1 << 30


@kernel()
def read_runs(runs: NDArray[np.int64]) -> list[NDArray[np.uint8]]:
    """The bytes of each (descriptor, offset, size). Whatever fails comes back empty."""
    return [_read(runs[index, 0], runs[index, 1], runs[index, 2]) for index in range(len(runs))]


@kernel()
def read_files(paths: NDArray[np.uint8]) -> list[NDArray[np.uint8]]:
    """The bytes of each file. Every path ends with a NUL. Whatever fails comes back empty."""
    contents = []
    start = 0
    for end in range(len(paths)):
        if paths[end] == 0:
            descriptor = c_open(paths[start:].ctypes.data, FLAGS)
            contents.append(_read(descriptor, 0, c_lseek(descriptor, 0, SEEK_END)))
            if descriptor >= 0:
                c_close(descriptor)
            start = end + 1
    return contents


@kernel()
def _read(descriptor: Any, offset: int, size: int) -> NDArray[np.uint8]:
    data = np.empty(size if 0 < size <= MOST_BYTES else 0, np.uint8)
    return data if c_pread(descriptor, data.ctypes.data, len(data), offset) == size else data[:0]
