"""Packing a corpus, as it is, into a store."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import TypeGuard

import numpy as np

from melfeed.corpus.arrays import Arrays, PackedArrays, shape_mismatch
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.assembling import assemble, runs_of
from melfeed.corpus.store.field_writer import FieldWriter
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.layout import Layout, Storage, chosen_storage, encoded, is_storable
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.opening import open_store
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import StoredArrays, packed
from melfeed.corpus.store.writer import write_store
from melfeed.corpus.table import Table
from melfeed.corpus.waiting import is_remote, thread_count
from melfeed.errors import DataError, OptionError
from melfeed.spreading import on_threads
from melfeed.threads import core_count, ordered_map


def subset(texts: Texts, rows: Integers) -> Texts:
    """These rows, with no copy if they are all there is."""
    is_all = len(rows) == len(texts) and (np.diff(rows) == 1).all()
    return texts if is_all and texts.offsets[-1] - texts.offsets[0] == len(texts.data) else texts.subset(rows)


def single_values(table: Table, rows: Integers, names: Sequence[str]) -> dict[str, Texts | Array]:
    """Those of the named fields that are not arrays, for these rows."""
    values: dict[str, Texts | Array] = {}
    for name in names:
        column = table.columns[name]
        if isinstance(column, Texts):
            values[name] = subset(column, rows)
        elif isinstance(column, Numbers):
            values[name] = column.take(rows)
    return values


def is_at_hand(columns: Iterable[object]) -> bool:
    """Whether reading a row of these waits for nothing, so that threads would only contend."""
    return all(isinstance(column, PackedArrays | MappedArrays) for column in columns)


def storage_of(table: Table) -> dict[str, str | None]:
    """The smaller type of each field that a store keeps in one."""
    return {name: c.storage for name, c in table.columns.items() if isinstance(c, StoredArrays) and c.storage}


def save(table: Table, rows: Integers, folder: Folder, storage: Storage) -> Table:
    """Pack these rows into a store, and open that."""
    if len(rows) == 0:
        raise OptionError("the corpus has no utterances, so there is nothing to save.")
    columns = {name: column for name, column in table.columns.items() if isinstance(column, Arrays)}
    types, ids = storage_of(table) | chosen_storage(storage, columns), subset(table.ids, rows)
    whole = {name: c for name, c in columns.items() if _is_stored_as_it_lies(c) and not types.get(name)}
    others = {name: column for name, column in columns.items() if name not in whole}
    threads = 0 if is_at_hand(others.values()) else thread_count(core_count(), is_remote(table))
    with write_store(folder) as writer:
        files = _by_row(folder, ids, others, rows, types, threads) if others else {}
        files |= {name: _by_file(folder, ids, name, column, rows) for name, column in whole.items()}
        values = {**files, **single_values(table, rows, list(table.columns))}
        return open_store(folder, writer.commit(ids, values, table.fields, table.frontend, table.left_out, table.notes))


def _is_stored_as_it_lies(column: Arrays) -> TypeGuard[PackedArrays | MappedArrays]:
    if isinstance(column, PackedArrays):
        return is_storable(column.dtype) and column.dtype.isnative
    return isinstance(column, MappedArrays) and not column.storage


def _by_file(folder: Folder, ids: Texts, name: str, column: PackedArrays | MappedArrays, rows: Integers) -> Shards:
    layout = Layout(column.dtype, column.item_shape)

    def write(first: int, last: int) -> Shards:
        offsets, values = packed(column.locate(rows[first:last]))
        return Shards.write(folder, name, ids.subset(np.arange(first, last)), layout, offsets, values, ())

    runs = runs_of(column.lengths(rows) * layout.width)
    return Shards.joined(list(on_threads(2 * (len(runs) > 1))(partial(write, *run) for run in runs)))


def _by_row(
    folder: Folder,
    ids: Texts,
    columns: Mapping[str, Arrays],
    rows: Integers,
    types: Mapping[str, str | None],
    threads: int,
) -> dict[str, Shards]:
    def read(place: int) -> Mapping[str, tuple[Layout, Array, float]]:
        try:
            row = rows.item(place)
            return {name: encoded(name, column.get(row), types.get(name)) for name, column in columns.items()}
        except DataError as error:
            raise DataError(error, ids.get(place)) from None

    writers, shapes = {name: FieldWriter(folder, name) for name in columns}, dict[str, tuple[int, ...]]()
    with closing(ordered_map(read, range(len(rows)), threads=threads, ahead=threads + 8 * core_count())) as utterances:
        for place, arrays in enumerate(utterances):
            utterance = ids.get(place)
            for name, (layout, values, scale) in arrays.items():
                if len(values) and shapes.setdefault(name, layout.item_shape) != layout.item_shape:
                    raise DataError(shape_mismatch(name, values.shape, shapes[name]), utterance)
                writers[name].add(place, utterance, layout, values, scale)
    return {name: assemble(folder, ids, name, writers.pop(name).pieces(), on_threads(threads)) for name in columns}
