"""The files of one array field, written as utterances arrive."""

import array
from collections.abc import Callable, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any, cast

import numpy as np

from melfeed.corpus.arrays import SEGMENT_BYTES, PackedArrays, pack, shape_mismatch
from melfeed.corpus.arrow_files import Entry, write_shard
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store import files_of, stored_arrays
from melfeed.errors import DataError


class FieldWriter:
    """Takes new arrays, and rows that are kept from the `earlier` column of the same store.

    An earlier file whose rows are all kept, in order, stays as it is and is never read.
    """

    def __init__(self, folder: Path, name: str, ids: list[str], earlier: Column | None) -> None:
        self._folder, self._name, self._ids = folder, name, ids
        self._lengths = array.array("q")
        self._waiting: list[Array | int] = []  # a number is a row of the earlier column
        self._waiting_bytes = 0
        self._files: list[Entry] = []
        self._dtype: np.dtype[Any] = np.dtype(np.int64)
        self._item_shape: tuple[int, ...] = ()
        self._has_values = False
        self._earlier = cast(PackedArrays, earlier)
        files = files_of(earlier)
        ends = list(accumulate(entry["rows"] for entry in files))
        self._files_by_last_row = {end - 1: entry for end, entry in zip(ends, files, strict=True)}
        self._earlier_lengths = self._earlier.lengths(np.arange(ends[-1])).data if files else memoryview(b"")
        self._last_kept, self._kept_in_a_row = -1, 0

    def check(self, values: Array) -> None:
        if len(values) and self._has_values and values.shape[1:] != self._item_shape:
            raise DataError(shape_mismatch(self._name, values, self._item_shape))
        if values.dtype.kind not in "biuf" or values.itemsize > 8:
            raise DataError(f"its {self._name} is {values.dtype}. A store holds real numbers and booleans.")

    def add(self, values: Array) -> None:
        self._admit(values.dtype, values.shape[1:], len(values))
        self._kept_in_a_row = 0
        self._lengths.append(len(values))
        self._waiting.append(values)
        self._waiting_bytes += values.nbytes
        if self._waiting_bytes >= SEGMENT_BYTES:
            self._flush()

    def keep(self, row: int) -> None:
        earlier, length = self._earlier, self._earlier_lengths[row]
        if not (self._kept_in_a_row and row == self._last_kept + 1 and self._has_values):
            if self._has_values and earlier.item_shape != self._item_shape:
                raise DataError(f"the field {self._name} has changed shape. Give its function a new version.")
            self._admit(earlier.dtype, earlier.item_shape, length)
        self._kept_in_a_row = self._kept_in_a_row + 1 if row == self._last_kept + 1 else 1
        self._last_kept = row
        self._lengths.append(length)
        self._waiting.append(row)
        self._waiting_bytes += length * earlier.width
        entry = self._files_by_last_row.get(row)
        if entry and self._kept_in_a_row >= entry["rows"] <= len(self._waiting) and self._dtype == earlier.dtype:
            del self._waiting[-entry["rows"] :]
            self._flush()
            self._files.append(entry)
        elif self._waiting_bytes >= (1 if entry else 3) * SEGMENT_BYTES:  # wait to see whether this file can stay
            self._flush()

    def _admit(self, dtype: np.dtype[Any], item_shape: tuple[int, ...], length: int) -> None:
        if not self._has_values:  # empty arrays say little of type and shape, so those wait for the first value
            self._dtype, self._item_shape, self._has_values = dtype, item_shape, length > 0
        elif length and not np.can_cast(dtype, self._dtype):
            self.rewrite(lambda old: old, np.result_type(dtype, self._dtype))

    def _flush(self) -> None:
        if self._waiting:
            arrays = [self._earlier.get(item) if isinstance(item, int) else item for item in self._waiting]
            self._files.append(self._write(sum(entry["rows"] for entry in self._files), arrays))
        self._waiting, self._waiting_bytes = [], 0

    def _write(self, first: int, arrays: Sequence[Array], change: Callable[[Array], Array] | None = None) -> Entry:
        offsets, values = pack(arrays, self._dtype, self._item_shape)
        ids = Texts.of(self._ids[first : first + len(arrays)])
        return write_shard(self._folder, self._name, ids, offsets, change(values) if change else values)

    def rewrite(self, change: Callable[[Array], Array], dtype: np.dtype[Any]) -> None:
        """Write every value so far again, changed, a file at a time."""
        column, first = self.column(), 0
        self._dtype = dtype
        for position, entry in enumerate(self._files):
            arrays = [column.get(row) for row in range(first, first + entry["rows"])]
            self._files[position] = self._write(first, arrays, change)
            first += entry["rows"]

    @property
    def lengths(self) -> Integers:
        return np.array(self._lengths, np.int64)

    def record(self) -> dict[str, Any]:
        """What the manifest says of these files."""
        self._flush()
        return {"dtype": self._dtype.name, "shape": self._item_shape, "files": list(self._files)}

    def column(self) -> PackedArrays:
        """The arrays so far, read back from their files."""
        return stored_arrays(self._folder, self.record(), self.lengths)
