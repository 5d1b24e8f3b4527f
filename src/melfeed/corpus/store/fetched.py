"""A field on object storage: a large one is fetched a row at a time, and a small one a file at a time."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from pathlib import Path
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from melfeed.corpus.padding import Array, Integers, Spans, spans_of
from melfeed.corpus.store.folder import Folder, RemoteFolder
from melfeed.corpus.store.mapped import MappedArrays
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import StoredArrays, kernels
from melfeed.io import remote

_SMALL_ROW = 8 * 2**10  # a request costs far more than this many bytes do
_MOST_HELD = 512 * 2**20
_GUESSED_ROWS, _GUESSED_BYTES = 64, 32 * 2**20


def is_small(folder: RemoteFolder, shards: Shards) -> bool:
    """Whether a field's files are fetched whole: its rows are short, and memory or the cache can hold all of it."""
    room = max(_MOST_HELD, folder.cache.limit // 4 if folder.cache else 0)
    return shards.bytes <= min(_SMALL_ROW * len(shards.lengths), room)


class _Requests:
    """Fetches by number, each shared by all who ask for it while someone still holds it."""

    def __init__(self) -> None:
        self._futures: WeakValueDictionary[tuple[int, int], Future[Any]] = WeakValueDictionary()

    def start(self, fetch: Callable[[int], Any], numbers: Iterable[int]) -> list[Future[Any]]:
        futures, process = [], os.getpid()  # what a parent had begun never ends in its fork
        for number in numbers:
            future = self._futures.get((process, number))
            if future is None or (future.done() and future.exception()):
                self._futures[process, number] = future = Future()
                remote.requests().submit(_settle, future, fetch, number)
            futures.append(future)
        return futures


def _settle(future: Future[Any], fetch: Callable[[int], Any], number: int) -> None:
    try:
        future.set_result(fetch(number))
    except BaseException as error:
        future.set_exception(error)


class FetchedFiles(MappedArrays):
    remote = True

    def __init__(self, folder: Folder, shards: Shards) -> None:
        super().__init__(folder, shards)
        self._requests = _Requests()

    def expect(self, rows: Integers) -> object:
        return self._requests.start(self._load, self._lacking(rows, self._mappings))

    def _buffers(self, files: list[int]) -> Iterator[Any]:
        futures = self._requests.start(self._load, files)
        return (future.result() for future in futures)

    def _load(self, file: int) -> Any:
        return self.folder.load(self.shards.files[file])


class FetchedRows(StoredArrays):
    remote = True

    def __init__(self, folder: Folder, shards: Shards) -> None:
        super().__init__(folder, shards)
        self._requests = _Requests()
        self._reach = int(np.clip(_GUESSED_BYTES // self.row_bytes, 2, _GUESSED_ROWS))
        self._guessed: deque[Future[Any]] = deque(maxlen=2 * self._reach)
        self._planned, self._last, self._guessed_to = False, -2, 0

    def expect(self, rows: Integers) -> object:
        self._planned = True
        return self._requests.start(self._row, rows.tolist())

    def raw(self, rows: Integers) -> Spans:
        return spans_of([future.result() for future in self._requests.start(self._row, rows.tolist())], self._kept_as)

    def get(self, row: int) -> Array:
        """Whoever reads rows in turn with no plan, as `check` and `save` do, finds the next ones on their way."""
        if not self._planned and 0 < row - self._last <= self._reach // 2:
            end = min(row + self._reach, len(self.shards.lengths))
            start = self._guessed_to if row < self._guessed_to <= end + self._reach else row + 1
            self._guessed.extend(self._requests.start(self._row, range(start, end)))
            self._guessed_to = max(start, end)
        self._last = row
        return super().get(row)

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
