"""Writing a store. Nothing that a reader can see changes until the manifest is replaced."""

import array
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from melfeed.corpus.arrays import SEGMENT_BYTES, Arrays, PackedArrays, pack, shape_mismatch
from melfeed.corpus.arrow_files import Entry, write_index, write_shard
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.documents import PARTIAL, write_document, writing
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store import KIND, MANIFEST, VERSION, length_column, open_store, read_manifest, stored_arrays
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError
from melfeed.threads import core_count, ordered_map

_LOCK = "melfeed.lock"


class FieldWriter:
    """The files of one array field, written as utterances arrive."""

    def __init__(self, folder: Path, name: str, ids: list[str]) -> None:
        self._folder, self._name, self._ids = folder, name, ids
        self._lengths = array.array("q")
        self._waiting: list[Array] = []
        self._waiting_bytes = 0
        self._files: list[Entry] = []
        self._dtype: np.dtype[Any] = np.dtype(np.int64)
        self._item_shape: tuple[int, ...] = ()
        self._has_values = False

    def check(self, values: Array) -> None:
        if len(values) and self._has_values and values.shape[1:] != self._item_shape:
            raise DataError(shape_mismatch(self._name, values, self._item_shape))
        if values.dtype.kind not in "biuf":
            raise DataError(f"its {self._name} is {values.dtype}. A store holds real numbers and booleans.")

    def add(self, values: Array) -> None:
        if not self._has_values:  # empty arrays say little of type and shape, so those wait for the first value
            self._dtype, self._item_shape, self._has_values = values.dtype, values.shape[1:], len(values) > 0
        elif len(values) and not np.can_cast(values.dtype, self._dtype):
            self.rewrite(lambda old: old, np.result_type(values.dtype, self._dtype))
        self._lengths.append(len(values))
        self._waiting.append(values)
        self._waiting_bytes += values.nbytes
        if self._waiting_bytes >= SEGMENT_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._files.append(self._write(len(self._lengths) - len(self._waiting), self._waiting))
            self._waiting, self._waiting_bytes = [], 0

    def _write(self, first: int, arrays: Sequence[Array], change: Callable[[Array], Array] | None = None) -> Entry:
        offsets, values = pack(arrays, self._dtype, self._item_shape)
        ids = Texts.of(self._ids[first : first + len(arrays)])
        return write_shard(self._folder, self._name, ids, offsets, change(values) if change else values)

    def rewrite(self, change: Callable[[Array], Array], dtype: np.dtype[Any]) -> None:
        """Write every value so far again, changed, a file at a time."""
        column, first = self.column(), 0
        self._dtype = dtype
        for position, entry in enumerate(self._files):
            arrays = [column.get(row) for row in range(first, first + entry["rows"])]
            self._files[position] = self._write(first, arrays, change)
            first += entry["rows"]

    @property
    def lengths(self) -> Integers:
        return np.array(self._lengths, np.int64)

    def record(self) -> dict[str, Any]:
        """What the manifest says of these files."""
        self.flush()
        return {"dtype": self._dtype.name, "shape": self._item_shape, "files": list(self._files)}

    def column(self) -> PackedArrays:
        """The arrays so far, read back from their files."""
        return stored_arrays(self._folder, self.record(), self.lengths)


class StoreWriter:
    """Takes utterances' arrays in order, and then everything else at once. Get one from `write_store`."""

    def __init__(self, folder: Path, previous: Table | None) -> None:
        self.folder, self.previous = folder, previous
        self.ids: list[str] = []
        self.arrays: dict[str, FieldWriter] = {}

    def add(self, utterance: str, arrays: Mapping[str, Array]) -> None:
        """Add one utterance, or raise a `DataError` and add nothing of it."""
        try:
            for name, values in arrays.items():
                if name not in self.arrays:
                    self.arrays[name] = FieldWriter(self.folder, name, self.ids)
                self.arrays[name].check(values)
        except DataError as error:
            raise DataError(error, utterance) from None
        self.ids.append(utterance)
        for name, values in arrays.items():
            self.arrays[name].add(values)

    def commit(
        self,
        values: Mapping[str, Texts | Array],
        fields: Mapping[str, Field],
        frontend: Frontend,
        left_out: Sequence[Finding],
        notes: Sequence[str],
    ) -> None:
        """Make these utterances the store. `values` holds the fields that are not arrays."""
        records = {name: writer.record() for name, writer in self.arrays.items()}
        records |= {name: {"dtype": "text" if isinstance(v, Texts) else v.dtype.name} for name, v in values.items()}
        lengths = {length_column(name): writer.lengths for name, writer in self.arrays.items()}
        if taken := lengths.keys() & fields.keys():
            raise OptionError(f"a store uses the name {taken.pop()!r} itself. Rename that field.")
        manifest = {
            "index": write_index(self.folder, {"id": Texts.of(self.ids), **values, **lengths}),
            "left_out": [asdict(finding) for finding in left_out],
            "notes": notes,
            "fields": {name: asdict(field) | records[name] for name, field in fields.items()},
            "frontend": frontend.to_json(),
        }
        write_document(self.folder / MANIFEST, KIND, VERSION, manifest)


@contextmanager
def write_store(folder: Path) -> Iterator[StoreWriter]:
    """Lock a new or existing store for writing. However that ends, files that it did not commit are removed."""
    with writing(folder):
        existed = _check_destination(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK, timeout=0).acquire()
        except Timeout:
            raise OptionError(f"{folder} is being written by another process. Wait for it to end.") from None
        with lock:
            if not (folder / MANIFEST).exists():
                write_document(folder / MANIFEST, KIND, VERSION, {"unfinished": True})
            previous = open_store(folder) if read_manifest(folder) else None
            earlier = set(folder.glob("*.arrow"))
            try:
                yield StoreWriter(folder, previous)
            finally:
                _tidy(folder, earlier, existed)


def _check_destination(folder: Path) -> bool:
    """Refuse anything but a store, an empty folder or a new path. Return whether it exists."""
    if not folder.exists():
        return False
    if folder.is_dir() and (folder / MANIFEST).is_file():
        read_manifest(folder)
    elif not folder.is_dir() or any(p.name != _LOCK and not p.match(f"{MANIFEST}*{PARTIAL}") for p in folder.iterdir()):
        raise OptionError(f"{folder} exists and is not a store, so it is left alone. Name a new path for the store.")
    return True


def _tidy(folder: Path, earlier: set[Path], existed: bool) -> None:
    manifest = read_manifest(folder)
    used = (
        [manifest["index"], *(e for r in manifest["fields"].values() for e in r.get("files", []))] if manifest else []
    )
    for path in set(folder.glob("*.arrow")) - earlier - {folder / entry["name"] for entry in used}:
        path.unlink()
    if manifest is None and not earlier:
        (folder / MANIFEST).unlink()
        with suppress(OSError):
            (folder / _LOCK).unlink()
            if not existed:
                folder.rmdir()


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


def save(table: Table, rows: Integers, folder: Path) -> Table:
    """Pack these rows, as they are, into a store."""
    if len(rows) == 0:
        raise OptionError("the corpus has no utterances, so there is nothing to save.")
    columns = {name: column for name, column in table.columns.items() if isinstance(column, Arrays)}

    def read(row: int) -> dict[str, Array]:
        return {name: column.get(row) for name, column in columns.items()}

    threads = 0 if all(isinstance(column, PackedArrays) for column in columns.values()) else core_count()
    with write_store(folder) as writer:
        with closing(ordered_map(read, map(int, rows), threads=threads, ahead=8 * threads)) as utterances:
            for utterance, arrays in zip(table.ids.take(rows), utterances, strict=True):
                writer.add(utterance, arrays)
        values = single_values(table, rows, list(table.columns))
        writer.commit(values, table.fields, table.frontend, table.left_out, table.notes)
        return open_store(folder)
