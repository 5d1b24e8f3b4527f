"""A Parquet file whose large cells are read one at a time, in any order."""

import io
import os
import tempfile
import threading
import weakref
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import pyarrow as pa

from melfeed.corpus.documents import writing
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import DataError
from melfeed.formats.huggingface_pages import Page, Place, places_in
from melfeed.formats.huggingface_parts import Cells, Key, Unopened, cell_value, decoding, member
from melfeed.io.files import OpenFile


class _Spill:
    """Cells that had to be unpacked together, in a temporary file that has no name and goes when this does."""

    def __init__(self) -> None:
        self._lock, self._end = threading.Lock(), 0
        self._file: BinaryIO | None = None

    def add(self, value: bytes | Array) -> tuple[int, int]:
        """Keep a value, and return its offset and size."""
        with self._lock, writing(Path(tempfile.gettempdir())):
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            np.save(self._file, np.frombuffer(value, "V1") if isinstance(value, bytes) else value)
            self._file.flush()
            start, self._end = self._end, self._file.tell()
            return start, self._end - start

    def read(self, start: int, size: int) -> bytes | Array:
        values: Array = np.load(io.BytesIO(os.pread(cast(BinaryIO, self._file).fileno(), size, start)))
        if values.dtype.kind == "U":
            raise DataError(str(values))
        return values.tobytes() if values.dtype.kind == "V" else values


# One for all files that are open, by process, since a forked one must not append to its parent's.
_SPILLS: weakref.WeakValueDictionary[int, _Spill] = weakref.WeakValueDictionary()


class _Group(NamedTuple):
    """For each row of a row group, its page (-1 for a null), start and size. Pages lie in `spill`, if there is one."""

    pages: list[Page]
    places: Integers
    spill: _Spill | None


class ParquetPart:
    """A Parquet file. Each row group of a large column is gone through once, to find where its cells lie."""

    def __init__(self, path: Path, version: tuple[int, int] | None = None) -> None:
        import pyarrow.parquet as pq

        self.path, self._version = path, version or OpenFile(path).version[1:]
        with decoding(path), pa.OSFile(os.fsencode(path)) as source:
            file = pq.ParquetFile(source)
            self.schema, self._metadata = file.schema_arrow, file.metadata
        sizes = (self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups))
        self._starts = [0, *accumulate(sizes)]
        self._groups: dict[tuple[Key, int], _Group] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        groups = {key: group for key, group in self._groups.copy().items() if group.spill is None}
        return self.__dict__ | {"_groups": groups, "_locks": {}}

    def __len__(self) -> int:
        return self._starts[-1]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        import pyarrow.parquet as pq

        with decoding(self.path), pa.OSFile(os.fsencode(self.path)) as source:
            yield pq.ParquetFile(source, metadata=self._metadata, buffer_size=1 << 20, pre_buffer=False)

    def columns(self, keys: Sequence[Key]) -> list[Any]:
        with self._opened() as file:
            table = file.read([".".join(key) for key in keys], use_threads=False)
            table.validate(full=True)
        if keys and len(table) != len(self):
            raise DataError(f"{self.path} has {len(table):,} rows, but states {len(self):,}. Download it again.")
        return [member(table[key[0]], key) for key in keys]

    def cell(self, key: Key, row: int) -> bytes | Array | None:
        file, number = OpenFile(self.path), bisect_right(self._starts, row) - 1
        if file.version[1:] != self._version:
            raise DataError(f"{self.path} has changed since it was opened. Open it again.")
        if (key, number) not in self._groups:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if (key, number) not in self._groups:
                    self._groups[key, number] = self._group(file, key, number)
        pages, places, spill = self._groups[key, number]
        page, start, size = places[row - self._starts[number]].tolist()
        if page < 0:
            return None
        with decoding(self.path):
            return pages[page].read(file, start, size) if spill is None else spill.read(start, size)

    def to_send(self, key: Key, rows: Integers) -> Cells:
        return Unopened(self.path, partial(ParquetPart, self.path, self._version))

    def _group(self, file: OpenFile, key: Key, number: int) -> _Group:
        schema, spill = self._metadata.schema, None
        try:
            index = [schema.column(k).path for k in range(len(schema))].index(".".join(key))  # a list's is longer
            chunk = self._metadata.row_group(number).column(index)
            found = places_in(file, chunk, schema.column(index).max_definition_level)
        except DataError, LookupError, OSError, TypeError, ValueError:  # pyarrow reads it, or says what is wrong
            found, spill = self._spilled(key, number)
        if len(found) != self._starts[number + 1] - self._starts[number]:
            raise DataError(f"{self.path}: row group {number} misstates its number of rows. Download it again.")
        pages = {id(place[0]): place[0] for place in found if place}
        numbers = {page: k for k, page in enumerate(pages)}
        places = [(numbers[id(place[0])], *place[1:]) if place else (-1, 0, 0) for place in found]
        return _Group(list(pages.values()), np.array(places, np.int64), spill)

    def _spilled(self, key: Key, number: int) -> tuple[list[Place | None], _Spill]:
        """Unpack a row group's column into the temporary file. In place of a faulty cell, its fault is kept."""
        found: list[Place | None] = []
        page, spill = Page(0, 0), _SPILLS.setdefault(os.getpid(), _Spill())
        with self._opened() as file:
            for batch in file.iter_batches(8, [number], [".".join(key)], use_threads=False):
                cells = member(batch.column(0), key)
                for row in range(len(cells)):
                    try:
                        value = cell_value(cells.slice(row, 1))
                    except DataError as error:
                        value = np.array(error.reason)
                    found.append(None if value is None else (page, *spill.add(value)))
        return found, spill
