"""A corpus as an Arrow table."""

import math
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import pairwise
from typing import Any, cast

import numpy as np
import pyarrow as pa

from melfeed.corpus.arrays import Arrays, PackedArrays
from melfeed.corpus.columns import Column, Numbers, Texts, offsets_of
from melfeed.corpus.items import column_of
from melfeed.corpus.padding import Array, Integers, Spans, view_of
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.table import Table
from melfeed.errors import OptionError
from melfeed.threads import core_count, ordered_map


def to_arrow(table: Table, rows: Integers, fields: Iterable[str] | None) -> Any:
    """The ids and the named fields, or all, of these rows."""
    if isinstance(fields, str) or not isinstance(fields, Iterable | None):
        raise OptionError(f"fields={fields!r} is not a list of names. Put it in a list.")
    chosen = {name: table.column(name) for name in (table.columns if fields is None else fields) if name != "id"}
    columns = {"id": values_to_arrow(table.ids, rows)}
    for name, column in chosen.items():
        if isinstance(column, PackedArrays) or (isinstance(column, MappedArrays) and not column.storage):
            columns[name] = _packed(column, rows)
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
    empty = _lists(np.zeros(1, np.int64), np.empty((0, *column.item_shape), column.dtype))
    return pa.chunked_array(list(_runs(column.locate(rows))) or [empty])


def _runs(spans: Spans) -> Iterator[Any]:
    """A view of the column's own memory for each run of rows that lie together."""
    ends = spans.addresses + spans.lengths * (math.prod(spans.item_shape) * spans.dtype.itemsize)
    breaks = np.flatnonzero(spans.addresses != np.append(-1, ends[:-1]))
    for first, end in pairwise([*breaks.tolist(), len(ends)]):
        offsets = offsets_of(spans.lengths[first:end])
        yield _lists(offsets, view_of(spans, first, int(offsets[-1])))


def _lists(offsets: Integers, values: Array) -> Any:
    items = pa.array(values.reshape(-1))
    for size in reversed(values.shape[1:]):
        items = pa.FixedSizeListArray.from_arrays(items, size)
    return pa.LargeListArray.from_arrays(pa.array(offsets), items)
