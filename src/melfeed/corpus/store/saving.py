"""Packing a corpus, as it is, into a store."""

from collections.abc import Mapping, Sequence
from contextlib import closing

from melfeed.corpus.arrays import Arrays, PackedArrays, shape_mismatch
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.assembling import assemble
from melfeed.corpus.store.field_writer import FieldWriter
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.layout import Layout, Storage, chosen_storage, encoded
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.store.writer import write_store
from melfeed.corpus.table import Table
from melfeed.corpus.waiting import is_remote, thread_count
from melfeed.errors import DataError, OptionError
from melfeed.spreading import on_threads
from melfeed.threads import core_count, ordered_map


def single_values(table: Table, rows: Integers, names: Sequence[str]) -> dict[str, Texts | Array]:
    """Those of the named fields that are not arrays, for these rows."""
    values: dict[str, Texts | Array] = {}
    for name in names:
        column = table.columns[name]
        if isinstance(column, Texts):
            values[name] = column.subset(rows)
        elif isinstance(column, Numbers):
            values[name] = column.take(rows)
    return values


def storage_of(table: Table) -> dict[str, str | None]:
    """The smaller type of each field that a store keeps in one."""
    return {name: c.storage for name, c in table.columns.items() if isinstance(c, StoredArrays) and c.storage}


def save(table: Table, rows: Integers, folder: Folder, storage: Storage) -> Table:
    """Pack these rows into a store, and open that."""
    if len(rows) == 0:
        raise OptionError("the corpus has no utterances, so there is nothing to save.")
    columns = {name: column for name, column in table.columns.items() if isinstance(column, Arrays)}
    types, ids = storage_of(table) | chosen_storage(storage, columns), table.ids.subset(rows)

    def read(row: int) -> Mapping[str, tuple[Layout, Array, float]]:
        try:
            return {name: encoded(name, column.get(row), types.get(name)) for name, column in columns.items()}
        except DataError as error:
            raise DataError(error, table.ids.get(row)) from None

    at_hand = all(isinstance(column, PackedArrays | MappedArrays) for column in columns.values())
    threads = 0 if at_hand else thread_count(core_count(), is_remote(table))
    ahead = threads + 8 * core_count()
    with write_store(folder) as writer:
        writers, shapes = {name: FieldWriter(folder, name) for name in columns}, dict[str, tuple[int, ...]]()
        with closing(ordered_map(read, map(int, rows), threads=threads, ahead=ahead)) as utterances:
            for place, arrays in enumerate(utterances):
                utterance = ids.get(place)
                for name, (layout, values, scale) in arrays.items():
                    if len(values) and shapes.setdefault(name, layout.item_shape) != layout.item_shape:
                        raise DataError(shape_mismatch(name, values.shape, shapes[name]), utterance)
                    writers[name].add(place, utterance, layout, values, scale)
        files = assemble(folder, ids, {name: own.pieces() for name, own in writers.items()}, on_threads(threads))
        singles = single_values(table, rows, list(table.columns))
        return writer.commit(ids, {**files, **singles}, table.fields, table.frontend, table.left_out, table.notes)
