"""Opening a store: a folder of Arrow files, and the manifest that says which of them count."""

from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.arrays import PackedArrays
from melfeed.corpus.arrow_files import Entry, Shard, read_index
from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.documents import MANIFEST, STORE, STORE_VERSION, parsing, read_document
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError


def read_manifest(folder: Path) -> dict[str, Any] | None:
    """The manifest, or None for a store whose first writing never finished."""
    manifest = read_document(folder / MANIFEST, STORE, STORE_VERSION)
    return None if manifest.get("unfinished") else manifest


def open_store(folder: Path) -> Table:
    """Open a store. Only its index is read; each file of arrays is mapped when first needed."""
    folder = folder.absolute()
    manifest = read_manifest(folder)
    if manifest is None:
        raise DataError(
            f"{folder} is an unfinished store. Wait for the `prepare` that is writing it, or run that again."
        )
    with parsing(folder / MANIFEST):
        records = manifest["fields"]
        dtypes = {name: record["dtype"] for name, record in records.items() if "files" not in record}
        index: dict[str, Any] = read_index(folder, manifest["index"], dtypes)
        columns: dict[str, Column] = {}
        for name, record in records.items():
            if "files" in record:
                columns[name] = stored_arrays(folder, record, index[length_column(name)])
            else:
                columns[name] = index[name] if isinstance(index[name], Texts) else Numbers(index[name])
        return Table(
            index["id"],
            columns,
            {name: Field(record["axis"], record["pad"], record["normalized"]) for name, record in records.items()},
            Frontend.from_json(manifest["frontend"]),
            folder,
            tuple(Finding(**finding) for finding in manifest["left_out"]),
            tuple(manifest["notes"]),
        )


def files_of(column: Column | None) -> list[Entry]:
    """The records of the files that a column of a store maps. Any other column has none."""
    segments = column.segments if isinstance(column, PackedArrays) else []
    return [shard.entry for _, shard in segments if isinstance(shard, Shard)]


def length_column(field: str) -> str:
    """The column of the index that holds a field's lengths."""
    return f"len({field})"


def stored_arrays(folder: Path, record: dict[str, Any], lengths: Integers) -> PackedArrays:
    """The column that a field's record in the manifest describes."""
    dtype, item_shape = np.dtype(record["dtype"]), tuple(int(size) for size in record["shape"])
    counts = [int(entry["rows"]) for entry in record["files"]]
    if dtype.kind not in "biuf" or min(item_shape, default=0) < 0 or min(counts, default=1) < 1:
        raise ValueError(f"no field is of type {dtype}, shape {item_shape} and {counts} rows")
    if sum(counts) != len(lengths):
        raise ValueError(f"a field's files hold {sum(counts)} rows, not {len(lengths)}")
    parts = zip(record["files"], np.split(lengths, np.cumsum(counts)[:-1].astype(int)), strict=False)
    shards = [(len(part), Shard(folder, entry, part, dtype, item_shape)) for entry, part in parts]
    return PackedArrays(lengths, dtype, item_shape, shards)
