"""A corpus as an Arrow table."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import accumulate
from typing import Any, cast

import numpy as np
import pyarrow as pa

from melfeed.corpus.arrays import Arrays, PackedArrays
from melfeed.corpus.columns import Column, Numbers, Texts, offsets_of
from melfeed.corpus.items import column_of
from melfeed.corpus.padding import Array, Integers, Spans
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.stored import StoredArrays, packed
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.threads import core_count, ordered_map

_SHORT_RUN = 4096  # bytes: a view of so few costs more than their copy


def to_arrow(table: Table, rows: Integers, fields: Iterable[str] | None) -> Any:
    """The ids and the named fields, or all, of these rows."""
    if isinstance(fields, str) or not isinstance(fields, Iterable | None):
        raise OptionError(f"fields={fields!r} is not a list of names. Put it in a list.")
    chosen = {name: table.column(name) for name in (table.columns if fields is None else fields) if name != "id"}
    columns = {"id": values_to_arrow(table.ids, rows)}
    for name, column in chosen.items():
        if isinstance(column, PackedArrays) or (isinstance(column, MappedArrays) and not column.storage):
            columns[name] = _packed(column, rows)
        elif isinstance(column, StoredArrays) and not len(rows):
            columns[name] = _packed(PackedArrays(rows, column.dtype, column.item_shape, []), rows)
        elif isinstance(column, Arrays):
            with closing(ordered_map(column.get, map(int, rows), threads=core_count(), ahead=64)) as arrays:
                columns[name] = arrays_to_arrow(name, table.ids.take(rows), list(arrays))
        else:
            columns[name] = values_to_arrow(column, rows)
    return pa.table(columns)


def values_to_arrow(column: Column, rows: Integers) -> Any:
    """A column of strings or numbers."""
    return column.subset(rows).to_arrow() if isinstance(column, Texts) else pa.array(cast(Numbers, column).take(rows))


def arrays_to_arrow(name: str, ids: list[str], arrays: list[Array]) -> Any:
    """One array for each of `ids`. The list is emptied."""
    column = column_of(name, ids, arrays, {}) if ids else PackedArrays.of([], np.dtype(np.float32))
    return _packed(cast(PackedArrays, column), np.arange(len(ids)))


def _packed(column: PackedArrays | MappedArrays, rows: Integers) -> Any:
    """A view of the column's own memory for each run of rows that lie together, or one copy if the runs are short."""
    spans = column.locate(rows)
    sizes = spans.lengths * (math.prod(spans.item_shape) * spans.dtype.itemsize)
    firsts = np.flatnonzero(spans.addresses != np.append(-1, (spans.addresses + sizes)[:-1]))
    if len(firsts) != 1 and sizes.sum() <= _SHORT_RUN * len(firsts):
        _, values = packed(spans)
        spans, firsts = spans._replace(addresses=np.array([values.ctypes.data]), owner=values), np.zeros(1, np.int64)
    views = pa.chunked_array(list(_views(spans, firsts)))
    return views.cast(_types(pa.bool_(), spans.item_shape)[-1]) if spans.dtype == np.bool_ else views


def _types(value: Any, item_shape: tuple[int, ...]) -> list[Any]:
    """The type of a value, of each list around it, and last of a whole row."""
    types = list(accumulate(reversed(item_shape), pa.list_, initial=value))
    return [*types, pa.large_list(types[-1])]


def _views(spans: Spans, firsts: Integers) -> Iterator[Any]:
    """An array for each run of rows, from its first to the next run's. Booleans come as bytes."""
    shape, dtype, make = spans.item_shape, spans.dtype, pa.Array.from_buffers
    value, *lists, row = _types(pa.uint8() if dtype == np.bool_ else pa.from_numpy_dtype(dtype), shape)
    size, *sizes = (math.prod(shape[:depth]) for depth in range(len(shape), -1, -1))
    inner, width = list(zip(lists, sizes, strict=True)), size * dtype.itemsize
    starts, bounds = offsets_of(spans.lengths), np.append(firsts, len(spans.lengths))
    runs = np.repeat(np.arange(len(firsts)), np.diff(bounds) + 1)  # each has offsets from 0, one more than its rows
    offsets, at = pa.py_buffer(starts[np.arange(len(runs)) - runs] - starts[firsts][runs]), 0
    columns = spans.addresses[firsts], np.diff(starts[bounds]), np.diff(bounds)
    for address, items, count in zip(*(column.tolist() for column in columns), strict=True):
        array = make(value, items * size, [None, pa.foreign_buffer(address, items * width, spans.owner)], 0)
        for kind, each in inner:
            array = make(kind, items * each, [None], 0, 0, [array])
        yield make(row, count, [None, offsets.slice(at, 8 * count + 8)], 0, 0, [array])
        at += 8 * count + 8
