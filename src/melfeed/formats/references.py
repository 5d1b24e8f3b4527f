"""Columns of arrays that stay in the files which a manifest names."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import DataError
from melfeed.io.arrays import ArrayReader
from melfeed.io.files import Shape
from melfeed.io.paths import PathResolver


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

    def __init__(self, locations: Sequence[str], sources: Source | Sequence[Source]) -> None:
        each = [sources] * len(locations) if isinstance(sources, Source) else sources
        codes: dict[Source, int] = {}
        self._codes = np.array([codes.setdefault(source, len(codes)) for source in each], np.int32)
        self._locations, self._sources = Texts.of(locations), list(codes)

    def _place(self, row: int) -> tuple[ArrayReader, str, str]:
        if not (location := self._locations.get(row)):
            raise DataError("the manifest names no file for it. Give each entry its feat.")
        reader, filetype = self._sources[int(self._codes[row])]
        return reader, filetype, location

    def read(self, row: int) -> Array:
        reader, filetype, location = self._place(row)
        return reader.read(filetype, location)

    def read_many(self, rows: Integers) -> list[Array]:
        codes, locations = set(self._codes[rows].tolist()), self._locations.take(rows)
        if len(codes) != 1 or not all(locations):
            return [self.read(row) for row in rows.tolist()]
        reader, filetype = self._sources[int(codes.pop())]
        return reader.read_many(filetype, locations)

    def shape(self, row: int) -> Shape:
        reader, filetype, location = self._place(row)
        if not (shape := reader.shape(filetype, location)):
            raise DataError(f"{location} holds a single number. It must hold an array.")
        return shape

    def length(self, row: int) -> int:
        return self.shape(row)[0]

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

    def _get_many(self, rows: Integers) -> list[Array]:
        try:
            arrays = self._references.read_many(rows)
        except DataError:
            return super()._get_many(rows)  # one at a time, so that the error names its utterance
        return [self._checked(row, array) for row, array in zip(rows.tolist(), arrays, strict=True)]
