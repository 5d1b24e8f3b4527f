"""The one padding routine: rows of any length, wherever they lie, into one block."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from types import ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Integers = NDArray[np.int64]
Allocate = Callable[[tuple[int, ...], np.dtype[Any]], Array]

_NO_SCALING = np.empty((2, 0), np.float32)
SMALL_BYTES = 256 * 1024
_WORTH_THE_GIL = 512 * 1024  # a smaller block is copied sooner than a thread wakes to take the GIL back


@cache
def kernels() -> ModuleType:
    """The compiled loops, imported on first use."""
    from melfeed.corpus import padding_kernels

    return padding_kernels


class Spans(NamedTuple):
    """Where the rows of one batch lie in memory. `owner` keeps that memory alive.

    `room` may hold a block in whose rows they lie already. The first plain padding takes it, and copies nothing.
    """

    addresses: Integers
    lengths: Integers
    longest: int
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...]
    owner: object
    room: list[Array] | None = None


def spans_of(arrays: Sequence[Array], dtype: np.dtype[Any] | None = None) -> Spans:
    """The spans of arrays that differ only in length and dtype."""
    item_shape = arrays[0].shape[1:]
    if any(array.shape[1:] != item_shape for array in arrays):
        raise ValueError("arrays differ in more than their length")
    if dtype is None:
        dtype = np.result_type(*{array.dtype for array in arrays if len(array)} or {arrays[0].dtype})
    owner = [np.ascontiguousarray(array, dtype) for array in arrays]
    lengths = [len(array) for array in owner]
    addresses = np.array([array.ctypes.data for array in owner], np.int64)
    return Spans(addresses, np.array(lengths, np.int64), max(lengths), dtype, item_shape, owner)


def spans_in(block: Array, lengths: Integers) -> Spans:
    """The spans of arrays that each start a row of a contiguous block, which the longest fills."""
    addresses = block.ctypes.data + block[0].nbytes * np.arange(len(block), dtype=np.int64)
    return Spans(addresses, lengths, block.shape[1], block.dtype, block.shape[2:], block, [block])


def view_of(spans: Spans, first: int, length: int) -> Array:
    """`length` items from the start of a row on, where they lie. The view is read-only, and keeps them alive."""
    data = (spans.addresses.item(first), True)
    layout = {"data": data, "shape": (length, *spans.item_shape), "typestr": spans.dtype.str, "version": 3}
    return np.asarray(SimpleNamespace(__array_interface__=layout, owner=spans.owner))


def pad(
    spans: Spans,
    *,
    value: float = 0,
    lead: int = 0,
    length: int | None = None,
    step: int = 1,
    scaling: NDArray[np.float32] | None = None,
    allocate: Allocate = np.empty,
) -> Array:
    """Stack the rows: `lead` items of `value`, the row, `value` up to `length`; then keep every `step`th item.

    `scaling` holds means and deviations, tiled to a multiple of 16 items. It applies to the rows, which must
    then be float32, and never to the padding.

    >>> pad(spans_of([np.array([1, 2, 3]), np.array([4])]), value=-1)
    array([[ 1,  2,  3],
           [ 4, -1, -1]])
    """
    needed = lead + spans.longest
    if length is not None and length < needed:
        raise ValueError(f"length={length} cannot hold {needed} items")
    count = len(spans.lengths)
    if spans.room and (length or needed) == spans.longest and step == 1 and not value and scaling is None:
        out, fill = spans.room.pop(), kernels().fill_small
    else:
        out = allocate((count, -(-(length or needed) // step), *spans.item_shape), spans.dtype)
        fill = kernels().fill if out.nbytes > _WORTH_THE_GIL else kernels().fill_small
    if value:
        out.fill(value)
    if out.size:
        width = math.prod(spans.item_shape) * spans.dtype.itemsize
        raw = out.reshape(count, -1).view(np.uint8)
        fill(
            spans.addresses,
            spans.lengths,
            raw,
            width,
            lead,
            step,
            not value,
            _NO_SCALING if scaling is None else scaling,
        )
    return out
