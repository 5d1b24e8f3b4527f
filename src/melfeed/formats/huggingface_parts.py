"""The tables that make up a Hugging Face dataset: what all have in common, and those that are in Arrow's form.

Each gives its small columns whole, and its large ones, audio and arrays, a cell at a time.
"""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa

from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import Known
from melfeed.errors import DataError

Key = tuple[str, ...]  # a column's name, and then a member's if it is a struct


class Cells(Protocol):
    """A table's large cells. `path` names it in messages, and is where its relative paths start."""

    path: Path

    def cell(self, key: Key, row: int) -> bytes | Array | None: ...
    def to_send(self, key: Key, rows: Integers) -> Cells:
        """What gives these cells under the same numbers, and pickles without the others."""


class Part(Cells, Protocol):
    """One table."""

    schema: Any

    def __len__(self) -> int: ...
    def columns(self, keys: Sequence[Key]) -> list[Any]: ...


class Unopened:
    """The cells of what `opener` returns, which is called when the first is needed."""

    def __init__(self, path: Path, opener: Callable[[], Cells]) -> None:
        self.path, self._opener = path, opener
        self._opened: Cells | None = None

    def cell(self, key: Key, row: int) -> bytes | Array | None:
        if self._opened is None:
            self._opened = self._opener()
        return self._opened.cell(key, row)

    def to_send(self, key: Key, rows: Integers) -> Cells:
        return Unopened(self.path, self._opener)


class _Copied:
    """Some cells of one column."""

    def __init__(self, cells: Cells, key: Key, rows: Integers) -> None:
        self.path, self._cells = cells.path, Known(partial(cells.cell, key), rows)
        self._places = {row: place for place, row in enumerate(rows.tolist())}

    def cell(self, key: Key, row: int) -> bytes | Array | None:
        return self._cells(self._places[row])

    def to_send(self, key: Key, rows: Integers) -> Cells:
        return _Copied(self, key, rows)


def is_list(kind: Any) -> bool:
    return bool(pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind))


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError, pa.ArrowException) as error:
        reason = str(error).strip().rstrip(".")[:200]
        raise DataError(
            f"{path} cannot be read: {reason}. Download it again; in a git clone, run `git lfs pull`."
        ) from None


def member(column: Any, key: Key) -> Any:
    return column if len(key) == 1 else column.flatten()[column.type.get_field_index(key[1])]


def cell_value(cells: Any) -> bytes | Array | None:
    """The one cell of an Arrow array."""
    cells = getattr(cells, "storage", cells)
    if cells.null_count or not is_list(cells.type):
        return cells[0].as_py()  # type: ignore[no-any-return]
    shape = []
    while is_list(cells.type):
        count, inner = len(cells), cells.flatten()
        shape.append(len(inner) // count if count else getattr(cells.type, "list_size", 0))
        even = pa.types.is_fixed_size_list(cells.type) or (np.diff(cells.offsets.to_numpy()) == shape[-1]).all()
        if not even or cells.null_count or inner.null_count:
            raise DataError("an array has missing values, or rows of several lengths. Fill or pad it.")
        cells = inner
    return cells.to_numpy(zero_copy_only=False).reshape(shape)  # type: ignore[no-any-return]


class ArrowPart:
    """The `rows`, or all, of the Arrow table that is the `table` of `holder`. Copies pickle the holder alone."""

    def __init__(self, path: Path, holder: Any, rows: Integers | None = None) -> None:
        self.path, self._holder, self._rows, self.schema = path, holder, rows, holder.table.schema

    def __len__(self) -> int:
        return len(self._holder.table if self._rows is None else self._rows)

    def columns(self, keys: Sequence[Key]) -> list[Any]:
        columns = [member(self._holder.table[key[0]], key) for key in keys]
        return columns if self._rows is None else [column.take(self._rows) for column in columns]

    def cell(self, key: Key, row: int) -> bytes | Array | None:
        one = self._holder.table[key[0]].slice(row if self._rows is None else self._rows[row], 1)
        return cell_value(member(next(filter(len, one.chunks)), key))

    def to_send(self, key: Key, rows: Integers) -> Cells:
        if isinstance(self._holder, ArrowFile):
            return Unopened(self.path, partial(ArrowPart.of_file, self.path))
        return _Copied(self, key, rows)  # a Dataset may be in memory alone

    @classmethod
    def of_file(cls, path: Path) -> ArrowPart:
        return cls(path, ArrowFile(path))


class ArrowFile:
    """A file that `save_to_disk` wrote, mapped into memory."""

    def __init__(self, path: Path) -> None:
        with decoding(path), pa.memory_map(os.fsencode(path)) as source:
            self.path, self.table = path, pa.ipc.open_stream(source.read_buffer()).read_all()
            self.table.validate(full=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return ArrowFile, (self.path,)
