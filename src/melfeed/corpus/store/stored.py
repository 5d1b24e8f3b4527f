"""A store's array field, wherever its files lie."""

import math
from abc import abstractmethod
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays, Picked
from melfeed.corpus.columns import digest, offsets_of
from melfeed.corpus.padding import Allocate, Array, Integers, Spans, spans_in, view_of
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.shards import Shards
from melfeed.errors import DataError

_FLOAT32 = np.dtype(np.float32)
_INDEX_BYTES = 12  # a row's length and checksum


@cache
def kernels() -> ModuleType:
    """The compiled loops, imported on first use."""
    from melfeed.corpus.store import kernels

    return kernels


class StoredArrays(Arrays):
    """No row is given out before it has matched its checksum."""

    def __init__(self, folder: Folder, shards: Shards) -> None:
        self.folder, self.shards, layout = folder, shards, shards.layout
        self.dtype, self.item_shape, self.storage = layout.dtype, layout.item_shape, layout.storage
        self._kept_as, self._width = layout.kept_as, layout.width
        self.row_bytes = shards.bytes / len(shards.lengths)

    def __reduce__(self) -> tuple[Any, ...]:  # addresses mean nothing in a copy
        return type(self), (self.folder, self.shards)

    @abstractmethod
    def raw(self, rows: Integers) -> Spans:
        """The rows as their files keep them."""

    def fetch(self, rows: Integers, allocate: Allocate) -> Spans:
        spans = self.raw(rows)
        if self.storage is None:
            return spans
        block = allocate((len(rows), spans.longest, *self.item_shape), _FLOAT32)
        size, scales = math.prod(self.item_shape), self.shards.scales
        scales = scales[rows] if len(scales) else np.empty(0, _FLOAT32)
        kernels().widen(spans.addresses, spans.lengths * size, scales, block.reshape(len(rows), spans.longest * size))
        return spans_in(block, spans.lengths)

    def locate(self, rows: Integers) -> Spans:
        return self.fetch(rows, np.empty)

    def get(self, row: int) -> Array:
        spans = self.fetch(np.array([row], np.int64), np.empty)
        return view_of(spans, 0, spans.longest)

    def lengths(self, rows: Integers) -> Integers:
        return self.shards.lengths[rows]

    def stamp(self, row: int) -> int:
        shards = self.shards
        about = self._kept_as.str, self.item_shape, shards.lengths.item(row), shards.sums.item(row)
        return digest(repr((about, shards.scales[row : row + 1].tolist())).encode())

    def part(self, rows: Integers) -> Arrays:
        files, which = np.unique(self.shards.files_of(rows), return_inverse=True)
        described = _INDEX_BYTES * np.diff(self.shards.starts)[files].sum()
        if not self.remote and self.row_bytes * len(rows) < described:  # the values are less to send than their index
            return super().part(rows)
        shards = Shards.joined([self.shards.shard(file) for file in files.tolist()])
        return Picked(type(self)(self.folder, shards), rows - self.shards.starts[files][which] + shards.starts[which])

    def _damaged(self, row: int) -> DataError:
        file = int(self.shards.files_of(np.array(row)))
        reason = f"is damaged: its row {row - self.shards.starts[file]} does not match the index"
        return self.folder.damaged(self.shards.files[file], reason)


def packed(spans: Spans) -> tuple[Integers, Array]:
    """The offsets and values of rows laid end to end."""
    offsets = offsets_of(spans.lengths)
    values = np.empty((offsets[-1], *spans.item_shape), spans.dtype)
    width = math.prod(spans.item_shape) * spans.dtype.itemsize
    kernels().gather(spans.addresses, spans.lengths * width, values.reshape(-1).view(np.uint8))
    return offsets, values
