"""The loops that find rows in memory and copy them into a padded block.

They work on raw addresses, so one compiled loop serves every dtype and any number of mapped files.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from melfeed.jit import kernel

Integers = NDArray[np.int64]
Floats = NDArray[np.float32]
Bytes = NDArray[np.uint8]


def _pointer_type(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


def _memcpy_type(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], ir.Constant(ir.IntType(64), 1))

    return types.void(types.int64, types.int64, types.int64), generate


_pointer: Any = intrinsic(_pointer_type)
_memcpy: Any = intrinsic(_memcpy_type)


@kernel(nogil=False)
def locate(rows: Integers, segments: Integers, width: int, addresses: Integers, lengths: Integers) -> int:
    """Fill in each row's address and length, and return the longest; -1 if a segment is not mapped yet.

    A row of `segments` holds the segment's end row, first row, offsets' address and values' address.
    """
    longest = 0
    for i in range(len(rows)):
        low, high = 0, len(segments) - 1
        while low < high:
            middle = (low + high) // 2
            if segments[middle, 0] <= rows[i]:
                low = middle + 1
            else:
                high = middle
        if segments[low, 2] == 0:
            return -1
        offsets = carray(_pointer(segments[low, 2] + 8 * (rows[i] - segments[low, 1])), 2, np.int64)
        addresses[i] = segments[low, 3] + offsets[0] * width
        lengths[i] = offsets[1] - offsets[0]
        longest = max(longest, lengths[i])
    return longest


@kernel(inline="always")
def _move(target: Any, source: int, size: int, scaling: Floats) -> None:
    """Copy `size` bytes, or with `scaling` (means and deviations, tiled) normalise them as float32."""
    tile = scaling.shape[1]
    if tile == 0:
        _memcpy(target, source, size)
        return
    mean, deviation = scaling[0], scaling[1]
    for start in range(0, size // 4, tile):
        count = min(tile, size // 4 - start)
        values = carray(_pointer(source + 4 * start), count, np.float32)
        out = carray(_pointer(target + 4 * start), count, np.float32)
        for k in range(count):
            out[k] = (values[k] - mean[k]) / deviation[k]


@kernel()
def fill(
    addresses: Integers, lengths: Integers, out: Bytes, width: int, lead: int, step: int, zero: bool, scaling: Floats
) -> None:
    """Write every `step`th item of each row, placed after `lead` blank ones, into its row of `out`.

    Items are `width` bytes. With `zero`, what lies around them is cleared.
    """
    first = (lead + step - 1) // step
    for i in range(len(addresses)):
        row = out[i]
        end = max(first, (lead + lengths[i] + step - 1) // step)
        target, source = row.ctypes.data + first * width, addresses[i] + (first * step - lead) * width
        runs, size = (1, (end - first) * width) if step == 1 else (end - first, width)
        for run in range(runs):
            _move(np.int64(target) + run * width, source + run * step * width, size, scaling)
        if zero:
            head, tail = row[: first * width], row[end * width :]
            for k in range(len(head)):
                head[k] = 0
            for k in range(len(tail)):
                tail[k] = 0


@kernel(nogil=False)
def fill_small(
    addresses: Integers, lengths: Integers, out: Bytes, width: int, lead: int, step: int, zero: bool, scaling: Floats
) -> None:
    """`fill`, keeping the GIL: for a small block, getting it back costs more than the copy."""
    fill(addresses, lengths, out, width, lead, step, zero, scaling)
