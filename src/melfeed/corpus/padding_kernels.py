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

_LINE = 64  # bytes in a line of the processor's cache
_QUARTER = 16  # the least alignment at which a line can be written past the cache
_FLOATS = ir.VectorType(ir.FloatType(), _LINE // 4).as_pointer()
_AHEAD = 4096  # the processor's own read-ahead stops at the end of each page of a mapped file
# Larger blocks would not stay in the cache, so are faster written past it. For normalised ones that pays sooner, since
# ordinary stores read each line first, and memcpy's do not.
_UNCACHED, _UNCACHED_NORMALISED = 16 << 20, 4 << 20


def _pointer_type(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], cgutils.voidptr_t)

    return types.voidptr(types.int64), generate


def _memcpy_type(context: Any, target: Any, source: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memcpy(builder, target, source, arguments[2], ir.Constant(ir.IntType(64), 1))

    return types.void(types.int64, types.int64, types.int64), generate


def _prefetch_type(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        word = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        hint = builder.module.declare_intrinsic("llvm.prefetch", [cgutils.voidptr_t], kind)
        builder.call(hint, [builder.inttoptr(arguments[0], cgutils.voidptr_t), word(0), word(3), word(1)])

    return types.void(types.int64), generate


def _store_past_cache(builder: Any, line: Any, target: Any, alignment: int) -> None:
    store = builder.store(line, target, align=alignment)
    store.set_metadata("nontemporal", builder.module.add_metadata([ir.IntType(32)(1)]))


def _normalize_line_type(context: Any, target: Any, source: Any, mean: Any, deviation: Any, streaming: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, *inputs = (builder.inttoptr(address, _FLOATS) for address in arguments[:4])
        values, mean, deviation = (builder.load(pointer, align=1) for pointer in inputs)
        line = builder.fdiv(builder.fsub(values, mean), deviation)
        with builder.if_else(arguments[4]) as (streaming, otherwise):
            with streaming:
                _store_past_cache(builder, line, target, _QUARTER)
            with otherwise:
                builder.store(line, target, align=1)

    return types.void(*[types.int64] * 4, types.boolean), generate


def _stream_line_type(context: Any, target: Any, source: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        target, source = (builder.inttoptr(address, _FLOATS) for address in arguments)
        _store_past_cache(builder, builder.load(source, align=1), target, _LINE)

    return types.void(types.int64, types.int64), generate


def _fence_type(context: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.fence("seq_cst")

    return types.void(), generate


pointer: Any = intrinsic(_pointer_type)
prefetch: Any = intrinsic(_prefetch_type)  # only a hint: any address is safe
_normalize_line: Any = intrinsic(_normalize_line_type)
memcpy: Any = intrinsic(_memcpy_type)
_stream_line: Any = intrinsic(_stream_line_type)
_fence: Any = intrinsic(_fence_type)  # other threads see streamed lines only after one


@kernel(inline="always")
def segment_of(segments: Integers, row: int) -> int:
    """The one that holds a row, in a table whose first column is each segment's end row."""
    low, high = 0, len(segments) - 1
    while low < high:
        middle = (low + high) // 2
        if segments[middle, 0] <= row:
            low = middle + 1
        else:
            high = middle
    return low


@kernel(nogil=False)
def locate(rows: Integers, segments: Integers, width: int, addresses: Integers, lengths: Integers) -> int:
    """Fill in each row's address and length, and return the longest; -1 if a segment is not mapped yet.

    A row of `segments` holds the segment's end row, first row, offsets' address and values' address.
    """
    longest = 0
    for i in range(len(rows)):
        k = segment_of(segments, rows[i])
        if segments[k, 2] == 0:
            return -1
        offsets = carray(pointer(segments[k, 2] + 8 * (rows[i] - segments[k, 1])), 2, np.int64)
        addresses[i] = segments[k, 3] + offsets[0] * width
        lengths[i] = offsets[1] - offsets[0]
        for at in range(0, min(lengths[i] * width, 8 * _LINE), _LINE):  # short rows would each wait for memory in turn
            prefetch(addresses[i] + at)
        longest = max(longest, lengths[i])
    return longest


@kernel()
def _stream(target: Any, source: int, size: int) -> None:
    """Copy `size` bytes past the cache, which takes whole lines."""
    start = min(-target % _LINE, size)
    end = size - (size - start) % _LINE
    memcpy(target, source, start)
    for at in range(start, end, _LINE):
        _stream_line(target + at, source + at)
    memcpy(target + end, source + end, size - end)


@kernel(inline="always")
def _move(target: Any, source: int, size: int, scaling: Floats, streaming: bool) -> None:
    """Copy `size` bytes, or with `scaling` (means and deviations, tiled) normalise them as float32."""
    tile = scaling.shape[1]
    if tile == 0:
        if streaming:
            _stream(target, source, size)
        else:
            memcpy(target, source, size)
        return
    mean, deviation = scaling[0], scaling[1]
    lines, aligned = size - size % _LINE, streaming and target % _QUARTER == 0
    for start in range(0, lines, 4 * tile):
        for at in range(0, min(4 * tile, lines - start), _LINE):
            to, origin = target + start + at, source + start + at
            prefetch(origin + _AHEAD)
            _normalize_line(to, origin, mean.ctypes.data + at, deviation.ctypes.data + at, aligned)
    values, out = carray(pointer(source), size // 4, np.float32), carray(pointer(target), size // 4, np.float32)
    for k in range(lines // 4, size // 4):
        out[k] = (values[k] - mean[k % tile]) / deviation[k % tile]


@kernel()
def fill(
    addresses: Integers, lengths: Integers, out: Bytes, width: int, lead: int, step: int, zero: bool, scaling: Floats
) -> None:
    """Write every `step`th item of each row, placed after `lead` blank ones, into its row of `out`.

    Items are `width` bytes. With `zero`, what lies around them is cleared.
    """
    first = (lead + step - 1) // step
    streaming = step == 1 and out.size > (_UNCACHED_NORMALISED if scaling.shape[1] else _UNCACHED)
    for i in range(len(addresses)):
        if i + 1 < len(addresses):  # the next row's first pages are looked up while this one is copied
            for at in range(0, min(lengths[i + 1] * width, 16 * _AHEAD), _AHEAD):
                prefetch(addresses[i + 1] + at)
        row = out[i]
        end = max(first, (lead + lengths[i] + step - 1) // step)
        target, source = row.ctypes.data + first * width, addresses[i] + (first * step - lead) * width
        runs, size = (1, (end - first) * width) if step == 1 else (end - first, width)
        if np.int64(target) == source:  # it was read to here
            runs = 0
        for run in range(runs):
            _move(np.int64(target) + run * width, source + run * step * width, size, scaling, streaming)
        if zero:
            head, tail = row[: first * width], row[end * width :]
            for k in range(len(head)):
                head[k] = 0
            for k in range(len(tail)):
                tail[k] = 0
    if streaming:
        _fence()


@kernel(nogil=False)
def fill_small(
    addresses: Integers, lengths: Integers, out: Bytes, width: int, lead: int, step: int, zero: bool, scaling: Floats
) -> None:
    """`fill`, keeping the GIL: for a small block, getting it back costs more than the copy."""
    fill(addresses, lengths, out, width, lead, step, zero, scaling)
