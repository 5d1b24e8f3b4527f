"""Reading a batch's bytes at once.

From the page cache an utterance takes about as long to read as the GIL takes to change hands, so threads that
give it up for each system call are slower together than alone. And copying it again, to pad it, takes as long
once more. So one call reads each array of a batch to where padding would put it. Whatever is unusual or at
fault is left for the caller to read alone.
"""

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


def read_block(files: bytes | Sequence[int], runs: Sequence[Run], allocate: Allocate) -> Block | None:
    """A run of each file, given by joined paths or by descriptors, if they differ in nothing but their lengths."""
    from melfeed.io import bulk_kernels

    offsets, sizes, dtypes, shapes, by_column = zip(*runs, strict=True)
    if len(set(dtypes)) > 1 or len({shape[1:] for shape in shapes}) > 1 or not all(shapes):
        return None
    if not 0 < max(sizes) <= _MOST_BYTES:
        return None
    paths, descriptors = (files, [-1] * len(runs)) if isinstance(files, bytes) else (b"", files)
    lengths = [shape[0] for shape in shapes]
    places = np.array([descriptors, offsets, sizes, lengths, by_column], np.int64)
    values = allocate((len(runs), max(lengths), *shapes[0][1:]), dtypes[0])
    out = values.reshape(len(runs), -1).view(np.uint8)
    whole = bulk_kernels.read_runs(np.frombuffer(paths, np.uint8), places, out)
    return Block(values, places[3]) if whole else None
