"""Unpacking HDF5 datasets outside h5py, whose lock lets one thread work at a time."""

import math
from collections.abc import Iterator, Sequence
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.files import OpenFile, Shape

_MOST_BYTES = 16 << 20  # of one dataset, which is held several times over
_GAPS = 64 << 10  # bytes of HDF5's own that may lie between the chunks


class Chunks(NamedTuple):
    """A dataset as zlib streams, one for each chunk, which unpack to `size` bytes in all.

    They lie in the `span` bytes of the file from `offset` on. `bounds` are their places there, in row-major order.
    """

    file: OpenFile
    offset: int
    span: int
    bounds: NDArray[np.int32]
    dtype: np.dtype[Any]
    shape: Shape
    chunk: Shape
    counts: Shape
    size: int


def chunks_of(file: OpenFile, handle: Any, dtype: np.dtype[Any], shape: Shape, chunk: Shape) -> Chunks | None:
    """The chunks of a dataset whose one filter is gzip, if all were written, went through that and lie together."""
    counts = tuple(-(-size // step) for size, step in zip(shape, chunk, strict=True))
    if not 0 < (size := math.prod([*counts, *chunk, dtype.itemsize])) <= _MOST_BYTES:
        return None
    stored: list[Any] = []
    handle.chunk_iter(stored.append)
    if len(stored) != math.prod(counts):
        return None
    _, skipped, starts, sizes = zip(*sorted(stored), strict=True)
    offset, end = min(starts), max(map(add, starts, sizes, strict=True))
    if any(skipped) or end - offset > 2 * size + _GAPS:
        return None
    bounds, reached = list[int](), -1
    for start, count in zip(starts, sizes, strict=True):
        if start == reached:  # it follows the one before
            bounds[-1] += count
        else:
            bounds += start - offset, start - offset + count
        reached = start + count
    return Chunks(file, offset, end - offset, np.array(bounds, np.int32), dtype, shape, chunk, counts, size)


def unpacked(datasets: Sequence[Chunks]) -> list[NDArray[Any]] | None:
    """The datasets' values, or None if any is damaged.

    Arrow, unlike zlib, goes through many streams in one call, and so the GIL changes hands once.
    """
    import pyarrow as pa

    streams, size = [], sum(dataset.size for dataset in datasets)
    try:
        for dataset in datasets:
            stored = memoryview(dataset.file.read(dataset.offset, dataset.span))
            streams += [stored[start:end] for start, end in dataset.bounds.reshape(-1, 2).tolist()]
        data = pa.CompressedInputStream(pa.BufferReader(b"".join(streams)), "gzip").read_buffer(size + 1)
    except DataError, OSError:
        return None
    return list(_assembled(datasets, data)) if len(data) == size else None


def _assembled(datasets: Sequence[Chunks], data: Any) -> Iterator[NDArray[Any]]:
    offset = 0
    for *_, dtype, shape, chunk, counts, size in datasets:
        chunks = np.ndarray((*counts, *chunk), dtype, data, offset)
        whole = chunks.transpose([axis + part for axis in range(len(shape)) for part in (0, len(shape))])
        yield np.ascontiguousarray(whole.reshape(list(map(mul, counts, chunk, strict=True)))[tuple(map(slice, shape))])
        offset += size
