"""Reading a batch's bytes at once.

From the page cache an utterance takes about as long to read as the GIL takes to change hands, so threads that
give it up for each system call are slower together than alone. And copying it again, to pad it, takes as long
once more. So one call reads each array of a batch to where padding would put it. Whatever is unusual or at
fault is left for the caller to read alone.
"""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.io.files import Run, Shape

Allocate = Callable[[Shape, np.dtype[Any]], NDArray[Any]]

_MOST_BYTES = 1 << 28  # in one array
_HEAD_BYTES = 128  # the header that np.save gives an array of a few axes


@dataclass(frozen=True, eq=False)
class Block(Sequence[NDArray[Any]]):
    """Arrays that each lie at the start of a row of `values`. What follows them is undefined."""

    values: NDArray[Any]
    lengths: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lengths)

    def __getitem__(self, row: Any) -> Any:
        return self.values[row, : self.lengths[row]]


def joined(paths: Sequence[str]) -> bytes:
    """Paths as the functions below take them: each ends with a NUL, so one that holds a NUL is left empty."""
    return os.fsencode("".join(["\0" if "\0" in path else path + "\0" for path in paths]))


def peek_files(paths: bytes, count: int) -> tuple[list[bytes], list[int]]:
    """The first bytes of each file, filled up with zeros, and its size or -1."""
    from melfeed.io import bulk_kernels

    heads, sizes = np.zeros((count, _HEAD_BYTES), np.uint8), np.empty(count, np.int64)
    bulk_kernels.peek_files(np.frombuffer(paths, np.uint8), heads, sizes)
    return heads.view(f"V{_HEAD_BYTES}").ravel().tolist(), sizes.tolist()


def read_files(paths: bytes, runs: Sequence[Run], allocate: Allocate) -> Block | None:
    """A run of each file, if they differ in nothing but their lengths."""
    offsets, _, dtypes, shapes, by_column = zip(*runs, strict=True)
    if len(set(dtypes)) > 1 or len({shape[1:] for shape in shapes}) > 1 or not all(shapes):
        return None
    places = np.array([by_column, offsets, [shape[0] for shape in shapes]], np.int64)
    return read_block(paths, places, dtypes[0], shapes[0][1:], allocate)


def read_block(
    paths: bytes, places: NDArray[np.int64], dtype: np.dtype[Any], item_shape: Shape, allocate: Allocate
) -> Block | None:
    """The arrays that `bulk_kernels.read_runs` finds at `places`, if all are whole."""
    from melfeed.io import bulk_kernels

    lengths, width = places[2], math.prod(item_shape) * dtype.itemsize
    if not 0 < (longest := max(lengths.tolist())) * width <= _MOST_BYTES:
        return None
    values = allocate((len(lengths), longest, *item_shape), dtype)
    out = values.reshape(len(lengths), -1).view(np.uint8)
    whole = bulk_kernels.read_runs(np.frombuffer(paths, np.uint8), places, width, out)
    return Block(values, lengths) if whole else None
