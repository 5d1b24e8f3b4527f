"""Writing a store. Nothing that a reader can see changes until the manifest is replaced."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from melfeed.corpus.arrays import Arrays, PackedArrays
from melfeed.corpus.arrow_files import write_index
from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.documents import MANIFEST, PARTIAL, STORE, STORE_VERSION, parsing, write_document, writing
from melfeed.corpus.field_writer import FieldWriter
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store import length_column, open_store, read_manifest
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.threads import core_count, ordered_map

_LOCK = "melfeed.lock"
_OWN_FILE = re.compile(rf"\w*-[0-9a-f]{{16}}\.arrow(\.\d+\{PARTIAL})?")


class StoreWriter:
    """Takes utterances' arrays in order, and then everything else at once. Get one from `write_store`."""

    def __init__(self, folder: Path, previous: Table | None) -> None:
        self.folder, self.previous = folder, previous
        self.ids: list[str] = []
        self.arrays: dict[str, FieldWriter] = {}

    def field(self, name: str) -> FieldWriter:
        if name not in self.arrays:
            earlier = self.previous.columns.get(name) if self.previous else None
            self.arrays[name] = FieldWriter(self.folder, name, self.ids, earlier)
        return self.arrays[name]

    def add(self, utterance: str, arrays: Mapping[str, Array], kept: Iterable[str] = (), earlier_row: int = -1) -> None:
        """Add one utterance, or raise a `DataError` and add nothing of it.

        The `kept` fields are those of a row of the previous store.
        """
        try:
            for name, values in arrays.items():
                self.field(name).check(values)
        except DataError as error:
            raise DataError(error, utterance) from None
        self.ids.append(utterance)
        for name, values in arrays.items():
            self.arrays[name].add(values)
        for name in kept:
            self.field(name).keep(earlier_row)

    def commit(
        self,
        values: Mapping[str, Texts | Array],
        fields: Mapping[str, Field],
        frontend: Frontend,
        left_out: Sequence[Finding],
        notes: Sequence[str],
        work: Mapping[str, Texts | Array] | None = None,
        memory: Mapping[str, Any] | None = None,
    ) -> None:
        """Make these utterances the store. `values` holds the fields that are not arrays.

        `work` holds the columns by which a later `prepare` knows what it need not do again, and `memory`
        what else it must know.
        """
        records = {name: writer.record() for name, writer in self.arrays.items()}
        records |= {name: {"dtype": "text" if isinstance(v, Texts) else v.dtype.name} for name, v in values.items()}
        lengths = {length_column(name): self.arrays[name].lengths for name in fields if name in self.arrays}
        if taken := lengths.keys() & fields.keys():
            raise OptionError(f"a store uses the name {taken.pop()!r} itself. Rename that field.")
        manifest = {
            "index": write_index(self.folder, "index", {"id": Texts.of(self.ids), **values, **lengths}),
            "work": work and write_index(self.folder, "work", work),
            "left_out": [asdict(finding) for finding in left_out],
            "memory": memory or {},
            "notes": notes,
            "fields": {name: asdict(field) | records[name] for name, field in fields.items()},
            "frontend": frontend.to_json(),
        }
        write_document(self.folder / MANIFEST, STORE, STORE_VERSION, manifest)


@contextmanager
def write_store(folder: Path, *, afresh: bool = True, prune: bool = False) -> Iterator[StoreWriter]:
    """Lock a new or existing store for writing. However that ends, files that it did not commit are removed.

    A store that is written `afresh` may be damaged. With `prune`, a commit also removes what earlier ones superseded.
    """
    with writing(folder):
        existed = _check_destination(folder)
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(folder / _LOCK, timeout=0).acquire()
        except Timeout:
            raise OptionError(f"{folder} is being written by another process. Wait for it to end.") from None
        with lock:
            if not (folder / MANIFEST).exists():
                write_document(folder / MANIFEST, STORE, STORE_VERSION, {"unfinished": True})
            finished, previous = read_manifest(folder) is not None, None
            with suppress(*[DataError] * afresh):
                previous = open_store(folder) if finished else None
            spared = set(folder.glob("*.arrow")) if finished else set()  # a running Loader may still need any of these
            try:
                yield StoreWriter(folder, previous)
                spared = set() if prune else spared
            finally:
                _tidy(folder, spared, existed)


def _check_destination(folder: Path) -> bool:
    """Refuse anything but a store, an empty folder or a new path. Return whether it exists."""
    if not folder.exists():
        return False
    if (folder / MANIFEST).is_file():
        read_manifest(folder)
        return True
    entries = folder.iterdir() if folder.is_dir() else ()
    others = sorted(p.name for p in entries if p.name != _LOCK and not p.match(f"{MANIFEST}*{PARTIAL}"))
    if others or not folder.is_dir():
        holds = f" It holds {listing(others, 3)}." if others else ""
        raise OptionError(f"{folder} exists and is not a store, so it is left alone.{holds} Name a new path.")
    return True


def unused_files(folder: Path) -> set[Path]:
    """The store's own files that its manifest does not name."""
    manifest, used = read_manifest(folder), []
    if manifest:
        used = [
            manifest["index"],
            manifest["work"],
            *(e for r in manifest["fields"].values() for e in r.get("files", [])),
        ]
    names = {entry["name"] for entry in used if entry}
    return {path for path in folder.iterdir() if _OWN_FILE.fullmatch(path.name) and path.name not in names}


def _tidy(folder: Path, spared: set[Path], existed: bool) -> None:
    with parsing(folder / MANIFEST):
        for path in unused_files(folder) - spared:
            path.unlink()
    if read_manifest(folder) is None:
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
