"""Columns of arrays that stay in the files which a manifest names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Texts, digest, file_stamp
from melfeed.corpus.padding import Allocate, Array, Integers, Spans, spans_in
from melfeed.errors import DataError
from melfeed.io.arrays import IN_ARCHIVES, ArrayReader
from melfeed.io.bulk import Block
from melfeed.io.files import Shape
from melfeed.io.paths import PathResolver
from melfeed.io.runs import Runs

_HEADERS_AT_ONCE = 1024


def paths_near(folder: Path, root: Path | None) -> PathResolver:
    """Where a manifest's paths are tried: `root`, its own folder, the working folder, and the folders above its own."""
    return PathResolver(*filter(None, [root]), folder, Path.cwd(), *folder.parents)


def reader_near(folder: Path, root: Path | None, keep_in_memory: bool) -> ArrayReader:
    return ArrayReader(root=paths_near(folder, root), keep_in_memory=bool(keep_in_memory))


class Source(NamedTuple):
    """How a location is read."""

    reader: ArrayReader
    filetype: str


class References:
    """Where each row's array lies: a location, empty if the manifest gives none, and its source."""

    def __init__(self, locations: Sequence[str] | Texts, sources: Source | Sequence[Source]) -> None:
        self._locations = locations if isinstance(locations, Texts) else Texts.of(locations)
        self._runs = Runs(len(locations))
        if isinstance(sources, Source):
            self._codes, self._sources = np.zeros(len(locations), np.int32), [sources]
        else:
            codes: dict[Source, int] = {}
            self._codes = np.array([codes.setdefault(source, len(codes)) for source in sources], np.int32)
            self._sources = list(codes)

    def part(self, rows: Integers) -> References:
        return References(self._locations.part(rows), [self._sources[code] for code in self._codes[rows].tolist()])

    def _place(self, row: int) -> tuple[ArrayReader, str, str]:
        if not (location := self._locations.get(row)):
            raise DataError("the manifest names no file for it. Give each entry its feat.")
        reader, filetype = self._sources[int(self._codes[row])]
        return reader, filetype, location

    def read(self, row: int) -> Array:
        if (array := self._runs.array(row)) is not None:
            return array
        reader, filetype, location = self._place(row)
        return reader.read(filetype, location)

    def read_many(self, rows: Integers, allocate: Allocate) -> Sequence[Array]:
        if block := self._runs.block(rows, allocate):
            return block
        codes, locations = set(self._codes[rows].tolist()), self._locations.take(rows)
        if len(codes) != 1 or not all(locations):
            return [self.read(row) for row in rows.tolist()]
        reader, filetype = self._sources[int(codes.pop())]
        if filetype in IN_ARCHIVES and (unknown := self._runs.unknown(rows)):
            for row in unknown:
                self.shape(row)
            return self.read_many(rows, allocate)
        return reader.read_many(filetype, locations, allocate)

    def quick_lengths(self, rows: Integers) -> Integers:
        """The lengths that can be found many at a time, and -1 for the others."""
        lengths = np.full(len(rows), -1, np.int64)
        for code, (reader, filetype) in enumerate(self._sources):
            if filetype == "npy" and (chosen := self._codes[rows] == code).any():
                lengths[chosen] = reader.npy_lengths(self._locations.take(rows[chosen]))
        return lengths

    def shape(self, row: int) -> Shape:
        reader, filetype, location = self._place(row)
        if filetype in IN_ARCHIVES:
            shape, place = reader.locate(filetype, location)
            self._runs.note(row, place)
        else:
            shape = reader.shape(filetype, location)
        if not shape:
            raise DataError(f"{location} holds a single number. It must hold an array.")
        return shape

    def length(self, row: int) -> int:
        return self.shape(row)[0]

    def stamp(self, row: int) -> int:
        reader, filetype, location = self._place(row)
        return digest(repr((file_stamp(reader.path(filetype, location)), filetype, location)).encode())

    def rate(self, row: int) -> int:
        reader, filetype, location = self._place(row)
        return reader.rate(filetype, location)

    def shapes(self) -> Iterator[Shape]:
        """The shapes of the arrays that can be read, in turn. The others are reported when they are read."""
        for row in range(len(self._codes)):
            with suppress(DataError):
                yield self.shape(row)

    def some_shapes(self, wanted: Callable[[Shape], bool] = bool) -> list[Shape]:
        """Enough of the wanted shapes to outvote an odd file."""
        return list(islice(filter(wanted, self.shapes()), 9))


class FileArrays(LazyArrays):
    """Arrays that are read a batch at a time. Their lengths come from their headers, unless `lengths` is given."""

    def __init__(
        self, name: str, ids: Texts, references: References, lengths: Callable[[int], int] | Integers | None = None
    ) -> None:
        super().__init__(name, ids, references.read, references.length if lengths is None else lengths)
        self._references = references

    def stamp(self, row: int) -> int:
        return self._references.stamp(row)

    def part(self, rows: Integers) -> FileArrays:
        lengths = None if self._measure == self._references.length else self._lengths_of(rows)
        return FileArrays(self._name, self._ids.part(rows), self._references.part(rows), lengths)

    def lengths(self, rows: Integers) -> Integers:
        if not len(unknown := rows[(lengths := self._lengths[rows]) < 0]):
            return lengths
        for start in range(0, len(unknown), _HEADERS_AT_ONCE):
            some = unknown[start : start + _HEADERS_AT_ONCE]
            found = self._references.quick_lengths(some)
            self._lengths[some[found >= 0]] = found[found >= 0]
        return super().lengths(rows)

    def locate(self, rows: Integers) -> Spans:
        return self.fetch(rows, np.empty)

    def fetch(self, rows: Integers, allocate: Allocate) -> Spans:
        try:
            arrays = self._references.read_many(rows, allocate)
        except DataError:
            return super().locate(rows)  # one at a time, so that the error names its utterance
        if isinstance(arrays, Block) and (self._measure or np.array_equal(arrays.lengths, self._lengths[rows])):
            return spans_in(arrays.values, arrays.lengths)
        return self._spans(rows, list(map(self._checked, rows.tolist(), arrays, strict=True)))
