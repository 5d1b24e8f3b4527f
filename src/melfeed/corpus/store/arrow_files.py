"""The Arrow IPC files of a store: one record batch each, named by checksum, never changed once written."""

import io
import math
import re
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.folder import Entry, Folder, checksum

_MOST_COPIED = 64 * 2**20


class _Chunks(io.RawIOBase):
    """A file as the buffers that pyarrow writes to it, which it hands over without copying them."""

    def __init__(self) -> None:
        self.chunks: list[Any] = []
        self.places: dict[int, int] = {}  # where in the file the buffer at each address lies
        self.size = 0

    def writable(self) -> bool:
        return True

    def write(self, chunk: Any) -> int:
        if isinstance(chunk, pa.Buffer):
            self.places[chunk.address] = self.size
        self.chunks.append(chunk)
        self.size += len(chunk)
        return len(chunk)


def _flat(values: Array) -> Any:
    flat = np.ascontiguousarray(values).reshape(-1)
    flat = flat.view(np.uint8) if flat.dtype == np.bool_ else flat  # Arrow's booleans are bits, which do not map
    return pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), len(flat), [None, pa.py_buffer(flat)])


def _write(
    folder: Folder, stem: str, arrays: Mapping[str, Any], sound: Container[str] = ()
) -> tuple[Entry, dict[int, int]]:
    batch, file = pa.record_batch(list(arrays.values()), names=list(arrays)), _Chunks()
    with pa.ipc.new_file(file, batch.schema) as writer:
        writer.write_batch(batch)
    digest = checksum(*file.chunks)
    name = f"{re.sub(r'[^A-Za-z0-9_]', '_', stem)[:40]}-{digest}.arrow"
    if name not in sound:
        folder.write(name, *file.chunks)
    return {"name": name, "bytes": file.size, "xxh3": digest, "rows": len(batch)}, file.places


def write_index(folder: Folder, stem: str, columns: Mapping[str, Texts | Array], sound: Container[str] = ()) -> Entry:
    """Write a file of one string or number for each utterance in each column, unless it is among the `sound` ones."""
    arrays = {name: c.to_arrow() if isinstance(c, Texts) else _flat(c) for name, c in columns.items()}
    return _write(folder, stem, arrays, sound)[0]


def read_index(folder: Folder, entry: Entry, dtypes: Mapping[str, str]) -> dict[str, Texts | Array]:
    """Read a file that `write_index` wrote. `dtypes` names the columns that are not int64."""
    content = folder.load(entry)
    # A copy cannot be cut from under its reader. Only a large one is worth sharing with other processes.
    batch = pa.ipc.open_file(pa.py_buffer(bytes(content) if len(content) <= _MOST_COPIED else content)).get_batch(0)
    batch.validate()
    columns: dict[str, Texts | Array] = {}
    for name, array in zip(batch.schema.names, batch.columns, strict=True):
        if array.type == pa.large_string():
            columns[name] = Texts.from_arrow(array)
        else:
            columns[name] = np.frombuffer(memoryview(array.buffers()[1]), dtypes.get(name, "int64"), len(array))
    return columns


def write_shard(folder: Folder, field: str, ids: Texts, offsets: Integers, values: Array) -> Entry:
    """Write one field's arrays for some utterances."""
    items = _flat(values)
    address = items.buffers()[1].address
    for depth in range(values.ndim - 1, 0, -1):
        kind = pa.list_(items.type, values.shape[depth])
        items = pa.Array.from_buffers(kind, math.prod(values.shape[:depth]), [None], children=[items])
    lists = pa.Array.from_buffers(pa.large_list(items.type), len(ids), [None, pa.py_buffer(offsets)], children=[items])
    entry, places = _write(folder, field, {"id": ids.to_arrow(), field: lists})
    return entry | {"offsets_at": places[offsets.ctypes.data], "values_at": places[address] if values.size else 0}
