"""The Arrow IPC files of a store: one record batch each, named by checksum, never changed once written."""

import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from melfeed.corpus.columns import Texts
from melfeed.corpus.documents import replace_file
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import DataError

Entry = dict[str, Any]  # a file's record in the manifest


def _flat(values: Array) -> Any:
    flat = np.ascontiguousarray(values).reshape(-1)
    flat = flat.view(np.uint8) if flat.dtype == np.bool_ else flat  # Arrow's booleans are bits, which do not map
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])


def _write(folder: Path, stem: str, arrays: Mapping[str, Any]) -> tuple[Entry, list[int]]:
    """Write a file. Return its record, and where its last column's buffers lie in it."""
    stem = re.sub(r"[^A-Za-z0-9_]", "_", stem)[:40]
    batch = pa.record_batch(list(arrays.values()), names=list(arrays))
    memory = np.empty(pa.ipc.get_record_batch_size(batch) + 2 * batch.schema.serialize().size + 1024, np.uint8)
    sink = pa.FixedSizeBufferWriter(pa.py_buffer(memory))
    with pa.ipc.new_file(sink, batch.schema) as writer:
        writer.write_batch(batch)
    content = memory[: sink.tell()].data
    checksum = xxhash.xxh3_64_hexdigest(content)
    path = folder / f"{stem}-{checksum}.arrow"
    if not _holds(path, checksum):
        replace_file(path, content)
    whole = pa.py_buffer(content)
    buffers = pa.ipc.open_file(whole).get_batch(0).columns[-1].buffers()
    places = [buffer.address - whole.address if buffer else 0 for buffer in buffers]
    return {"name": path.name, "bytes": whole.size, "xxh3": checksum, "rows": len(batch)}, places


def _holds(path: Path, checksum: str) -> bool:
    return path.is_file() and xxhash.xxh3_64_hexdigest(path.read_bytes()) == checksum


def is_whole(folder: Path, entry: Entry) -> bool:
    """Whether a file is there, with its recorded size."""
    path = folder / Path(entry["name"]).name
    return path.is_file() and path.stat().st_size == entry["bytes"]


def _map(folder: Path, entry: Entry) -> Any:
    path = folder / Path(entry["name"]).name
    try:
        with pa.memory_map(os.fsencode(path)) as source:
            whole = source.read_buffer()
    except OSError as error:
        raise _damaged(folder, entry, f"cannot be opened ({error})") from None
    if whole.size != entry["bytes"]:
        raise _damaged(folder, entry, f"has {whole.size:,} bytes, not {entry['bytes']:,}")
    return whole


def _damaged(folder: Path, entry: Entry, reason: str) -> DataError:
    return DataError(
        f"{folder / entry['name']} {reason}. Restore the store from a copy, or delete it and make it again."
    )


def write_index(folder: Path, stem: str, columns: Mapping[str, Texts | Array]) -> Entry:
    """Write a file of one string or number for each utterance in each column."""
    arrays = {name: c.to_arrow() if isinstance(c, Texts) else _flat(c) for name, c in columns.items()}
    return _write(folder, stem, arrays)[0]


def read_index(folder: Path, entry: Entry, dtypes: Mapping[str, str]) -> dict[str, Texts | Array]:
    """Map a file that `write_index` wrote. `dtypes` names the columns whose type Arrow does not keep."""
    whole = _map(folder, entry)
    if xxhash.xxh3_64_hexdigest(whole) != entry["xxh3"]:
        raise _damaged(folder, entry, "does not match its checksum")
    batch = pa.ipc.open_file(whole).get_batch(0)
    batch.validate()
    columns: dict[str, Texts | Array] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if array.type == pa.large_string():
            columns[name] = Texts.from_arrow(array)
        else:
            columns[name] = np.frombuffer(memoryview(array.buffers()[1]), dtypes.get(name, "int64"), len(array))
    return columns


def write_shard(folder: Path, field: str, ids: Texts, offsets: Integers, values: Array) -> Entry:
    """Write one field's arrays for some consecutive utterances."""
    items = _flat(values)
    for depth in range(values.ndim - 1, 0, -1):
        kind = pa.list_(items.type, values.shape[depth])
        items = pa.Array.from_buffers(kind, math.prod(values.shape[:depth]), [None], children=[items])
    lists = pa.Array.from_buffers(pa.large_list(items.type), len(ids), [None, pa.py_buffer(offsets)], children=[items])
    entry, places = _write(folder, field, {"id": ids.to_arrow(), field: lists})
    return entry | {"offsets_at": places[1], "values_at": places[-1]}


@dataclass(frozen=True)
class Shard:
    """Maps one file that `write_shard` wrote, when called. It must hold arrays of exactly `lengths`."""

    folder: Path
    entry: Entry
    lengths: Integers
    dtype: np.dtype[Any]
    item_shape: tuple[int, ...]

    def __call__(self) -> tuple[Integers, Array]:
        whole = memoryview(_map(self.folder, self.entry))
        try:
            # A copy: kernels trust these offsets, so a later change to the file must not reach them.
            offsets = np.frombuffer(whole, np.int64, len(self.lengths) + 1, self.entry["offsets_at"]).copy()
            if (
                offsets[0] != 0
                or offsets.min() < 0
                or self.lengths.min() < 0
                or (np.diff(offsets) != self.lengths).any()
            ):
                raise ValueError("its offsets differ from the index")
            count = int(offsets[-1]) * math.prod(self.item_shape)
            values = np.frombuffer(whole, self.dtype, count, self.entry["values_at"])
            return offsets, values.reshape(offsets[-1], *self.item_shape)
        except (KeyError, OverflowError, TypeError, ValueError) as error:
            raise _damaged(self.folder, self.entry, f"is damaged: {error}") from None
