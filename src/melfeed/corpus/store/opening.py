"""Opening a store."""

from typing import Any

from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.documents import MANIFEST, STORE, STORE_VERSION, parsing, read_document
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.store.arrow_files import read_index
from melfeed.corpus.store.fetched import FetchedFiles, FetchedRows, is_small
from melfeed.corpus.store.folder import Folder, RemoteFolder
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.shards import Shards, index_types
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.table import Table
from melfeed.errors import DataError

Manifest = dict[str, Any]


def read_manifest(folder: Folder) -> Manifest | None:
    """The manifest, or None for a store whose first writing never finished."""
    manifest = read_document(folder.path(MANIFEST), STORE, STORE_VERSION, sealed=True)
    return None if manifest.get("unfinished") else manifest


def open_store(folder: Folder, manifest: Manifest | None = None) -> Table:
    """Open a store, whose manifest may be at hand. Of its other files, only the index is read now."""
    if (manifest := manifest or read_manifest(folder)) is None:
        raise DataError(
            f"{folder} is an unfinished store. Wait for the `prepare` that is writing it, or run that again: "
            "it goes on from where it stopped."
        )
    with parsing(folder.path(MANIFEST)):
        records, dtypes = manifest["fields"], dict[str, str]()
        for name, record in records.items():
            dtypes |= index_types(name) if "files" in record else {name: record["dtype"]}
        index: dict[str, Any] = read_index(folder, manifest["index"], dtypes)
        columns: dict[str, Column] = {}
        for name, record in records.items():
            if "files" in record:
                columns[name] = stored_arrays(folder, Shards.read(name, record, index))
            else:
                columns[name] = index[name] if isinstance(index[name], Texts) else Numbers(index[name])
        return Table(
            index["id"],
            columns,
            {name: Field(record["axis"], record["pad"], record["normalized"]) for name, record in records.items()},
            Frontend.from_json(manifest["frontend"]),
            folder.place,
            tuple(Finding(**finding) for finding in manifest["left_out"]),
            tuple(manifest["notes"]),
        )


def stored_arrays(folder: Folder, shards: Shards, *, whole: bool = False) -> StoredArrays:
    """The column of these files. `whole` says that much of each will be read."""
    if not isinstance(folder, RemoteFolder):
        return MappedArrays(folder, shards)
    return FetchedFiles(folder, shards) if whole or is_small(folder, shards) else FetchedRows(folder, shards)
