"""A field on object storage: a large one is fetched a row at a time, and a small one a file at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np

from melfeed.corpus.padding import Array, Integers, Spans, spans_of
from melfeed.corpus.store.folder import Folder, RemoteFolder
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import StoredArrays, kernels
from melfeed.io.ahead import Ahead

_SMALL_ROW = 8 * 2**10  # a request costs far more than this many bytes do
_MOST_HELD = 512 * 2**20


def is_small(folder: RemoteFolder, shards: Shards) -> bool:
    """Whether a field's files are fetched whole: its rows are short, and memory or the cache can hold all of it."""
    room = max(_MOST_HELD, folder.cache.limit // 4 if folder.cache else 0)
    return shards.bytes <= min(_SMALL_ROW * len(shards.lengths), room)


class FetchedFiles(MappedArrays):
    remote = True

    def __init__(self, folder: Folder, shards: Shards) -> None:
        super().__init__(folder, shards)
        self._ahead = Ahead[Any]()

    def expect(self, rows: Integers) -> object:
        return self._ahead.expect(self._load, self._lacking(rows, self._mappings))

    def _buffers(self, files: list[int]) -> Iterator[Any]:
        futures = self._ahead.expect(self._load, files)
        return (future.result() for future in futures)

    def _load(self, file: int) -> Any:
        return self.folder.load(self.shards.files[file])


class FetchedRows(StoredArrays):
    remote = True

    def __init__(self, folder: Folder, shards: Shards) -> None:
        super().__init__(folder, shards)
        self._ahead = Ahead[Array]()

    def expect(self, rows: Integers) -> object:
        return self._ahead.expect(self._row, rows.tolist())

    def raw(self, rows: Integers) -> Spans:
        if len(rows) == 1:  # as `check` and `save` read, in turn and with no plan
            arrays = [self._ahead.get(self._row, rows.item(), len(self.shards.lengths), self.row_bytes)]
        else:
            arrays = [future.result() for future in self._ahead.expect(self._row, rows.tolist())]
        return spans_of(arrays, self._kept_as)

    def _row(self, row: int) -> Array:
        shards, folder = self.shards, cast(RemoteFolder, self.folder)
        file = int(shards.files_of(np.array(row)))
        entry, length = shards.files[file], int(shards.lengths[row])
        start = entry["values_at"] + int(shards.lengths[shards.starts[file] : row].sum()) * self._width
        size, key = length * self._width, f"{Path(entry['name']).name}.{start}"
        if not 0 <= start <= start + size <= entry["bytes"]:
            raise self._damaged(row)
        content = b"" if not size else folder.cache.read(key) if folder.cache else None
        if content is None or not self._matches(row, content, size):
            if not self._matches(row, content := folder.fetch(entry, start, start + size), size):
                raise self._damaged(row)
            if folder.cache:
                folder.cache.put(key, content)
        return np.frombuffer(content, self._kept_as).reshape(length, *self.item_shape)

    def _matches(self, row: int, content: bytes, size: int) -> bool:
        address = np.frombuffer(content, np.uint8).ctypes.data
        return len(content) == size and bool(kernels().checksum(address, size) == self.shards.sums[row])
