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

Bytes = NDArray[np.uint8]


@kernel()
def _open(paths: Bytes, start: int) -> tuple[int, int]:
    """The descriptor of the path at `start`, and where the next path starts."""
    end = start
    while paths[end]:
        end += 1
    return c_open(paths.ctypes.data + np.uintp(start), FLAGS), end + 1


@kernel()
def peek_files(paths: Bytes, heads: Bytes, sizes: NDArray[np.int64]) -> None:
    """Fill in the first bytes of each file, and its size or -1."""
    start = 0
    for index in range(len(sizes)):
        descriptor, start = _open(paths, start)
        c_pread(descriptor, heads[index].ctypes.data, heads.shape[1], 0)
        sizes[index] = c_lseek(descriptor, 0, SEEK_END)
        if descriptor >= 0:
            c_close(descriptor)


@kernel()
def _transpose(values: NDArray[np.uint32], rows: np.uint64, columns: np.uint64, out: NDArray[np.uint32]) -> None:
    for row in range(rows):  # unsigned, so that Numba does not test for a negative index
        for column in range(columns):
            out[row * columns + column] = values[column * rows + row]


@kernel()
def read_runs(paths: Bytes, places: NDArray[np.int64], width: int, out: Bytes) -> bool:
    """Read each column (descriptor, offset, length) of `places` into a row of `out`. An item has `width` bytes.

    If there are `paths`, they name the files, and the first number says instead whether a matrix lies by column.
    """
    start, spare = 0, np.empty(0, np.uint32)
    for index in range(len(out)):
        descriptor, offset, length = places[0, index], places[1, index], places[2, index]
        size = length * width
        by_column = len(paths) > 0 and places[0, index] != 0 and size > 0
        if by_column and not len(spare):
            spare = np.empty(out.shape[1] // 4, np.uint32)
        if len(paths):
            descriptor, start = _open(paths, start)
        count = c_pread(descriptor, spare.ctypes.data if by_column else out[index].ctypes.data, size, offset)
        if len(paths) and descriptor >= 0:
            c_close(descriptor)
        if count != size:
            return False
        if by_column:
            _transpose(spare, np.uint64(length), np.uint64(width // 4), out[index].view(np.uint32))
    return True
