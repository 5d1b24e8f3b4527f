"""The system calls of a whole batch, without the GIL."""

import os

import numpy as np
from numba import types
from numpy.typing import NDArray

from melfeed.jit import kernel

c_open = types.ExternalFunction("open", types.intc(types.uintp, types.intc))
c_close = types.ExternalFunction("close", types.intc(types.intc))
c_lseek = types.ExternalFunction("lseek", types.int64(types.intc, types.int64, types.intc))
c_pread = types.ExternalFunction("pread", types.intp(types.intc, types.uintp, types.uintp, types.int64))
FLAGS, SEEK_END = os.O_RDONLY | os.O_NONBLOCK | os.O_CLOEXEC, os.SEEK_END


@kernel()
def measure_files(paths: NDArray[np.uint8], starts: NDArray[np.int64], sizes: NDArray[np.int64]) -> None:
    """Fill in the size of each file, or -1. Its path begins at its start and ends with a NUL."""
    for index in range(len(sizes)):
        descriptor = c_open(paths[starts[index] :].ctypes.data, FLAGS)
        sizes[index] = c_lseek(descriptor, 0, SEEK_END)
        if descriptor >= 0:
            c_close(descriptor)


@kernel()
def read_runs(
    paths: NDArray[np.uint8], runs: NDArray[np.int64], places: NDArray[np.int64], out: NDArray[np.uint8]
) -> None:
    """Read each column (file, offset, size) of `runs` to its place in `out`, and zero the sizes that fail.

    A file is a start in `paths` or, if that is empty, a descriptor.
    """
    for index in range(runs.shape[1]):
        file, offset, size = runs[0, index], runs[1, index], runs[2, index]
        descriptor = c_open(paths[file:].ctypes.data, FLAGS) if len(paths) else file
        if c_pread(descriptor, out[places[index] :].ctypes.data, size, offset) != size:
            runs[2, index] = 0
        if len(paths) and descriptor >= 0:
            c_close(descriptor)
