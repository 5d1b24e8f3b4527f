"""Columns of one array for each utterance: packed end to end, or left in their own files."""

import math
from abc import abstractmethod
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np

from melfeed.corpus.columns import Column, Texts, offsets_of
from melfeed.corpus.padding import Allocate, Array, Integers, Spans, kernels, spans_of
from melfeed.corpus.parts import Known, part_of
from melfeed.errors import DataError

SEGMENT_BYTES = 64 * 2**20


class Arrays(Column):
    """One time-major array for each utterance."""

    remote = False  # whether reading it waits for a network
    row_bytes = 0.0  # on average, of a column that heeds `expect`

    @abstractmethod
    def get(self, row: int) -> Array:
        """One utterance's array, which may be read-only."""

    @abstractmethod
    def lengths(self, rows: Integers) -> Integers:
        """The arrays' lengths, without reading their values."""

    @abstractmethod
    def locate(self, rows: Integers) -> Spans:
        """Bring the arrays into memory, for padding."""

    def fetch(self, rows: Integers, allocate: Allocate) -> Spans:
        """`locate`, for a batch whose memory comes from `allocate`: arrays that must be read may go straight there."""
        return self.locate(rows)

    def expect(self, rows: Integers) -> object:
        """Start bringing rows that will soon be read. What this returns must be held until they are."""
        return None

    def part(self, rows: Integers) -> Arrays:
        """Unless a column knows better, its arrays are read now."""
        return _ReadArrays(self, rows)


class _ReadArrays(Arrays):
    """Some rows of a column, already read. Only those that could not be are measured."""

    def __init__(self, column: Arrays, rows: Integers) -> None:
        self._arrays = Known(column.get, rows)

        def length(place: int) -> int:
            try:
                return len(self._arrays(place))
            except DataError:
                return int(column.lengths(rows[place : place + 1])[0])

        self._lengths = Known(length, np.arange(len(rows)))

    def get(self, row: int) -> Array:
        return self._arrays(row)

    def lengths(self, rows: Integers) -> Integers:
        return np.array([self._lengths(row) for row in rows.tolist()], np.int64)

    def locate(self, rows: Integers) -> Spans:
        return spans_of([self.get(row) for row in rows.tolist()])


class Picked(Arrays):
    """Some rows of another column, which may repeat."""

    def __init__(self, column: Arrays, rows: Integers) -> None:
        self._column, self._rows = column, rows

    def get(self, row: int) -> Array:
        return self._column.get(int(self._rows[row]))

    def stamp(self, row: int) -> int:
        return self._column.stamp(int(self._rows[row]))

    def lengths(self, rows: Integers) -> Integers:
        return self._column.lengths(self._rows[rows])

    def locate(self, rows: Integers) -> Spans:
        return self._column.locate(self._rows[rows])

    def part(self, rows: Integers) -> Arrays:
        return self._column.part(self._rows[rows])


class PackedArrays(Arrays):
    """Arrays laid end to end in segments of consecutive rows, each opened when it is first needed.

    A segment is its row count and a function that gives its offsets and values.
    """

    def __init__(
        self,
        lengths: Integers,
        dtype: np.dtype[Any],
        item_shape: tuple[int, ...],
        segments: Sequence[tuple[int, Callable[[], tuple[Integers, Array]]]],
    ) -> None:
        self._lengths, self.dtype, self.item_shape, self.segments = lengths, dtype, item_shape, segments
        self.width = math.prod(item_shape) * dtype.itemsize
        self._starts = [0, *accumulate(count for count, _ in segments)]
        self._opened: dict[int, tuple[Integers, Array]] = {}
        self._table = np.zeros((len(segments), 4), np.int64)  # as the `locate` kernel reads it
        self._table[:, 0], self._table[:, 1] = self._starts[1:], self._starts[:-1]

    @classmethod
    def of(cls, arrays: list[Array], dtype: np.dtype[Any]) -> PackedArrays:
        """Pack arrays of one item shape, emptying the list as it goes so that memory does not double."""
        lengths = np.array([len(array) for array in arrays], np.int64)
        item_shape = arrays[int(lengths.argmax())].shape[1:] if arrays else ()
        group = offsets_of(lengths)[:-1] * math.prod(item_shape) * dtype.itemsize // SEGMENT_BYTES
        segments = []
        for count in np.unique_counts(group).counts.tolist():
            segments.append((count, partial(tuple, pack(arrays[:count], dtype, item_shape))))
            del arrays[:count]
        return cls(lengths, dtype, item_shape, segments)  # type: ignore[arg-type]

    def __reduce__(self) -> tuple[Any, ...]:  # addresses mean nothing in a copy
        return PackedArrays, (self._lengths, self.dtype, self.item_shape, self.segments)

    def _open(self, segment: int) -> tuple[Integers, Array]:
        if segment not in self._opened or not self._table[segment, 2]:
            # Of threads that race here, all use the first one's arrays, so no address outlives its memory.
            offsets, values = self._opened.setdefault(segment, self.segments[segment][1]())
            self._table[segment, 3] = values.ctypes.data
            self._table[segment, 2] = offsets.ctypes.data
        return self._opened[segment]

    def get(self, row: int) -> Array:
        segment = bisect_right(self._starts, row) - 1
        offsets, values = self._open(segment)
        local = row - self._starts[segment]
        array = values[offsets[local] : offsets[local + 1]]
        array.flags.writeable = False
        return array

    def lengths(self, rows: Integers) -> Integers:
        return self._lengths[rows]

    def locate(self, rows: Integers) -> Spans:
        addresses, lengths = np.empty_like(rows), np.empty_like(rows)
        while (longest := kernels().locate(rows, self._table, self.width, addresses, lengths)) < 0:
            for row in rows.tolist():
                self._open(bisect_right(self._starts, row) - 1)
        return Spans(addresses, lengths, longest, self.dtype, self.item_shape, self)


class LazyArrays(Arrays):
    """Arrays that are read, or made, each time they are needed.

    `lengths` is a function that measures one row, or the lengths that a manifest states. Stated lengths are
    planned with, so an array that contradicts them is an error.
    """

    def __init__(
        self, name: str, ids: Texts, read: Callable[[int], Array], lengths: Callable[[int], int] | Integers
    ) -> None:
        self._name, self._ids, self._read = name, ids, read
        self._measure = lengths if callable(lengths) else None
        self._lengths = np.full(len(ids), -1, np.int64) if callable(lengths) else lengths

    def part(self, rows: Integers) -> Arrays:
        if getattr(self._read, "__self__", None) is self:  # a subclass that reads for itself
            return super().part(rows)
        return LazyArrays(self._name, self._ids.part(rows), part_of(self._read, rows), self._lengths_of(rows))

    def _lengths_of(self, rows: Integers) -> Callable[[int], int] | Integers:
        return self._lengths[rows] if self._measure is None else part_of(self._measure, rows)

    def _failure(self, row: int, reason: object) -> DataError:
        return DataError(reason, utterance=self._ids.get(row))

    def get(self, row: int) -> Array:
        try:
            array = self._read(row)
        except DataError as error:
            raise self._failure(row, error) from None
        return self._checked(row, array)

    def _checked(self, row: int, array: Array) -> Array:
        if array.ndim == 0:
            raise self._failure(row, f"its {self._name} is the single number {array}. It must be an array.")
        if self._measure is None and len(array) != self._lengths[row]:
            raise self._failure(
                row,
                f"its {self._name} has length {len(array)}, but the manifest says {self._lengths[row]}. "
                "Write the manifest again from these files.",
            )
        return array

    def lengths(self, rows: Integers) -> Integers:
        if self._measure is not None:
            for row in rows[self._lengths[rows] < 0].tolist():
                try:
                    self._lengths[row] = self._measure(row)
                except DataError as error:
                    raise self._failure(row, error) from None
        return self._lengths[rows]

    def locate(self, rows: Integers) -> Spans:
        return self._spans(rows, [self.get(row) for row in rows.tolist()])

    def _spans(self, rows: Integers, arrays: Sequence[Array]) -> Spans:
        if len(shapes := Counter(array.shape[1:] for array in arrays)) > 1:
            usual = shapes.most_common(1)[0][0]
            odd = next(k for k, array in enumerate(arrays) if array.shape[1:] != usual)
            raise self._failure(int(rows[odd]), shape_mismatch(self._name, arrays[odd].shape, usual))
        return spans_of(arrays)


def pack(arrays: Sequence[Array], dtype: np.dtype[Any], item_shape: tuple[int, ...]) -> tuple[Integers, Array]:
    """The offsets and values of arrays laid end to end. `dtype` must hold every one that is not empty."""
    filled = [array for array in arrays if len(array)] or [np.empty((0, *item_shape), dtype)]
    offsets = offsets_of([len(array) for array in arrays])
    return offsets, np.concatenate(filled, out=np.empty((offsets[-1], *item_shape), dtype))


def shape_mismatch(name: str, shape: tuple[int, ...], item_shape: tuple[int, ...]) -> str:
    """The reason why an array does not belong with those of another item shape."""
    expected = ", ".join(["length", *map(str, item_shape)])
    return (
        f"its {name} has shape {shape}, but other utterances have ({expected}). "
        "Arrays must be time-major and made with the same settings."
    )
