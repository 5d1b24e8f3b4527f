"""Manifests are read a block of lines at a time, into Arrow columns, so that no utterance is ever an object."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Integers
from melfeed.errors import DataError
from melfeed.io.lines import text_blocks

Arrow = Any  # an array; pyarrow has no type annotations
Block = tuple[Integers, Mapping[str, Arrow]]  # the lines' numbers, and their columns

MOST_COLUMNS = 1000
ROWS_AT_ONCE = 1 << 13
TEXT = pa.large_string()


def line_blocks(file: Path, encoding: str) -> Iterator[tuple[Integers, Arrow]]:
    """The lines that are not blank, stripped, with their numbers."""
    for first, text in text_blocks(file, encoding=encoding):
        data = text.encode(errors="replace")
        ends = np.flatnonzero(np.frombuffer(data, np.uint8) == ord("\n"))
        lines = pc.utf8_trim_whitespace(Texts(np.concatenate([[0], ends, [len(data)]]), data).to_arrow())
        if len(filled := np.flatnonzero(numpy(pc.binary_length(lines)))):
            yield first + filled, lines[: len(filled)] if filled[-1] < len(filled) else lines.take(filled)


def numpy(array: Arrow) -> Any:
    """As NumPy holds it: a missing number is NaN."""
    return array.to_numpy(zero_copy_only=False)


def is_text(array: Arrow) -> bool:
    return array.type in (TEXT, pa.string())


def as_text(array: Arrow) -> Arrow:
    """Numbers as they are written, and lists as JSON."""
    if pa.types.is_nested(array.type):
        values = array.to_pylist()
        return pa.array([None if value is None else json.dumps(value, ensure_ascii=False) for value in values], TEXT)
    return array.cast(TEXT)


def element(lists: Arrow, index: int) -> Arrow:
    """Each list's element at `index`, missing where the list is shorter."""
    short = ~(numpy(pc.list_value_length(lists)) > index)
    return lists.values.take(pa.array(numpy(lists.offsets)[:-1].astype(np.int64) + index, mask=short))


class _Growing:
    """One column. Text grows in place, since joining its blocks at the end would hold it twice."""

    def __init__(self) -> None:
        self.count = 0
        self._blocks: list[Arrow] = []
        self._bytes: bytearray | None = None
        self._offsets, self._valid = bytearray(8), bytearray()

    def add(self, block: Arrow) -> None:
        self.count += len(block)
        self._blocks.append(block)
        if self._bytes is not None or is_text(block):
            self._spell()

    def _spell(self) -> None:
        self._bytes = self._bytes or bytearray()
        for block in map(as_text, self._blocks):
            filled = block.fill_null("") if block.null_count else block  # a missing value may still take up bytes
            _, offsets, data = filled.buffers()
            bounds = np.frombuffer(offsets, np.int64, len(block) + 1, 8 * filled.offset)
            self._offsets += (bounds[1:] - bounds[0] + len(self._bytes)).data
            self._bytes += memoryview(data or b"")[bounds[0] : bounds[-1]]
            self._valid += numpy(block.is_valid()).data
        self._blocks.clear()

    def finish(self) -> Arrow:
        if self._bytes is None:
            try:
                tables = [pa.table({"": block}) for block in self._blocks]
                return pa.concat_tables(tables, promote_options="permissive")[0].combine_chunks()
            except pa.ArrowException:  # values of several kinds
                self._spell()
        valid = pa.py_buffer(np.packbits(np.frombuffer(self._valid, bool), bitorder="little"))
        buffers = [valid if 0 in self._valid else None, pa.py_buffer(self._offsets), pa.py_buffer(self._bytes)]
        return pa.Array.from_buffers(TEXT, self.count, buffers)


def gathered(file: Path, blocks: Iterable[Block]) -> tuple[Integers, dict[str, Arrow]]:
    """The blocks end to end. A column that some of them lack has missing values there."""
    numbers, count = bytearray(), 0
    growing: dict[str, _Growing] = {}
    for lines, columns in blocks:
        if not len(lines):
            continue
        for name in dict.fromkeys([*growing, *columns]):
            column = growing.setdefault(name, _Growing())
            if column.count < count:
                column.add(pa.nulls(count - column.count))
            column.add(columns[name] if name in columns else pa.nulls(len(lines)))
        check_width(file, int(lines[-1]), len(growing))
        numbers += lines.astype(np.int32).data
        count += len(lines)
    whole = {name: growing.pop(name).finish() for name in list(growing)}
    pa.default_memory_pool().release_unused()  # Arrow would keep the blocks' memory, which NumPy cannot reuse
    return np.frombuffer(numbers, np.int32), whole


def check_width(file: Path, line: int, count: int) -> None:
    if count > MOST_COLUMNS:
        raise DataError(
            f"{file}, line {line}: it has {count:,} columns or keys by here, and the limit is {MOST_COLUMNS:,}. "
            "Give every utterance the same few."
        )


def mapped(function: Callable[..., Arrow], *arrays: Arrow) -> Arrow:
    """A function of columns, applied a block at a time so that its workings stay small."""
    column = _Growing()
    for start in range(0, len(arrays[0]), ROWS_AT_ONCE):
        column.add(function(*(array[start : start + ROWS_AT_ONCE] for array in arrays)))
    return column.finish() if column.count else function(*arrays)


def repeats(keys: Arrow) -> tuple[Integers, Integers]:
    """The rows whose key an earlier row has, and such an earlier row for each."""
    if pc.all(pc.less(keys[:-1], keys[1:])).as_py() is not False:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    order = numpy(pc.sort_indices(keys)).astype(np.int64)  # stable, and far smaller than a hash table
    same = numpy(mapped(lambda a, b: pc.equal(keys.take(a), keys.take(b)).fill_null(False), order[:-1], order[1:]))
    return order[1:][same], order[:-1][same]
