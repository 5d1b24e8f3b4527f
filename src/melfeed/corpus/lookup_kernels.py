"""A hash table of rows by their ids' bytes. Its size is a power of two, and at least one slot is always -1."""

from typing import Any

import numpy as np

from melfeed.corpus.padding_kernels import Bytes, Integers, prefetch
from melfeed.jit import kernel

_AT_ONCE = 64  # ids whose slots come from memory together


@kernel()
def _first_slot(slots: Any, offsets: Integers, data: Bytes, row: int) -> int:
    state = np.uint64(0)
    for at in range(offsets[row], offsets[row + 1]):
        state = (state ^ state >> np.uint64(29) ^ np.uint64(data[at])) * np.uint64(0x9E3779B97F4A7C15)
    return np.int64(state ^ state >> np.uint64(32)) & (len(slots) - 1)  # type: ignore[return-value]


@kernel()
def insert(slots: Any, offsets: Integers, data: Bytes, rows: Integers) -> None:
    firsts = np.empty(_AT_ONCE, np.int64)
    for start in range(0, len(rows), _AT_ONCE):
        some = rows[start : start + _AT_ONCE]
        for i in range(len(some)):
            firsts[i] = _first_slot(slots, offsets, data, some[i])
            prefetch(np.int64(slots.ctypes.data) + firsts[i] * slots.itemsize)
        for i in range(len(some)):
            slot = firsts[i]
            while slots[slot] >= 0:
                slot = (slot + 1) & (len(slots) - 1)
            slots[slot] = some[i]


@kernel()
def _same(one: Bytes, other: Bytes) -> bool:
    return len(one) == len(other) and bool((one == other).all())


@kernel()
def search(slots: Any, offsets: Integers, data: Bytes, starts: Integers, names: Bytes, out: Integers) -> None:
    """Give each name's row, or -1."""
    for i in range(len(out)):
        slot, name = _first_slot(slots, starts, names, i), names[starts[i] : starts[i + 1]]
        while slots[slot] >= 0 and not _same(data[offsets[slots[slot]] : offsets[slots[slot] + 1]], name):
            slot = (slot + 1) & (len(slots) - 1)
        out[i] = slots[slot]
