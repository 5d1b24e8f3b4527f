"""Unpacking HDF5 datasets outside h5py, whose lock lets one thread work at a time."""

import math
from collections.abc import Iterator, Sequence
from itertools import product
from operator import mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.io.files import Shape

_MOST_BYTES = 16 << 20  # of one dataset, which is held several times over


class Packed(NamedTuple):
    """A dataset as the zlib streams of its chunks, in row-major order. They unpack to `size` bytes."""

    streams: Sequence[bytes]
    dtype: np.dtype[Any]
    shape: Shape
    chunk: Shape
    counts: Shape
    size: int


def packed(handle: Any, dtype: np.dtype[Any], shape: Shape, chunk: Shape) -> Packed | None:
    """The chunks of a dataset whose one filter is gzip, if all were written and went through that."""
    starts = [range(0, size, step) for size, step in zip(shape, chunk, strict=True)]
    counts = tuple(map(len, starts))
    if not 0 < (size := math.prod([*counts, *chunk, dtype.itemsize])) <= _MOST_BYTES:
        return None
    try:
        skipped, streams = zip(*map(handle.read_direct_chunk, product(*starts)), strict=True)
    except (OSError, RuntimeError):
        return None
    return None if any(skipped) else Packed(streams, dtype, shape, chunk, counts, size)


def unpacked(datasets: Sequence[Packed]) -> list[NDArray[Any]] | None:
    """The datasets' values, or None if any is damaged.

    Arrow, unlike zlib, goes through many streams in one call, and so the GIL changes hands once.
    """
    import pyarrow as pa

    streams = b"".join([stream for dataset in datasets for stream in dataset.streams])
    size = sum(dataset.size for dataset in datasets)
    try:
        data = pa.CompressedInputStream(pa.BufferReader(streams), "gzip").read_buffer(size + 1)
    except OSError:
        return None
    return list(_assembled(datasets, data)) if len(data) == size else None


def _assembled(datasets: Sequence[Packed], data: Any) -> Iterator[NDArray[Any]]:
    offset = 0
    for _, dtype, shape, chunk, counts, size in datasets:
        chunks = np.ndarray((*counts, *chunk), dtype, data, offset)
        whole = chunks.transpose([axis + part for axis in range(len(shape)) for part in (0, len(shape))])
        yield np.ascontiguousarray(whole.reshape(list(map(mul, counts, chunk)))[tuple(map(slice, shape))])
        offset += size
