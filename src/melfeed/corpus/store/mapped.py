"""A field whose files are brought into memory whole, as they are needed. On a disk, that is by mapping them."""

from collections.abc import Iterable
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np

from melfeed.corpus.padding import Integers, Spans
from melfeed.corpus.store.folder import Folder, LocalFolder
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.stored import StoredArrays, kernels

# In the whole process. Linux allows 65,530 mappings, and each also costs page tables: a 512th of what is read.
MOST_MAPPED = 8192

_columns: WeakValueDictionary[int, MappedArrays] = WeakValueDictionary()


class _Mappings:
    """The files that are in memory, and the table of them that kernels read. Spans keep theirs alive."""

    def __init__(self, shards: Shards) -> None:
        self.buffers: dict[int, Any] = {}
        self.table = np.zeros((len(shards.files), 7), np.int64)
        self.table[:, kernels().END], self.table[:, kernels().FIRST] = shards.starts[1:], shards.starts[:-1]


class MappedArrays(StoredArrays):
    """When the process has mapped too many files, the field that has the most lets go of all of its own."""

    def __init__(self, folder: Folder, shards: Shards) -> None:
        super().__init__(folder, shards)
        self._mappings: _Mappings | None = None
        self._passed = np.zeros(len(shards.lengths) // 8 + 1, np.uint8)
        self._known = np.array([array.ctypes.data for array in (shards.lengths, shards.sums, self._passed)], np.int64)
        _columns[id(self)] = self

    def raw(self, rows: Integers) -> Spans:
        k, mappings = kernels(), self._mappings or self._map(rows)
        addresses, lengths = np.empty_like(rows), np.empty_like(rows)
        status, longest = k.find(rows, mappings.table, self._known, self._width, addresses, lengths)
        if status == k.UNMAPPED:
            mappings = self._map(rows)
            status, longest = k.find(rows, mappings.table, self._known, self._width, addresses, lengths)
        if status == k.UNVERIFIED:
            status = k.verify(rows, self._known, self._width, addresses, lengths)
        if status != k.SOUND:
            self._mappings = None  # so that a file which is put back is found
            raise self._damaged(int(rows[status]))
        return Spans(addresses, lengths, longest, self._kept_as, self.item_shape, mappings)

    def expect(self, rows: Integers) -> object:
        k, mappings = kernels(), self._mappings
        if mappings is None or k.read_ahead(rows, mappings.table, self._width) == k.UNMAPPED:
            mappings = self._map(rows)
            k.read_ahead(rows, mappings.table, self._width)
        return None

    def _buffers(self, files: list[int]) -> Iterable[Any]:
        return (cast(LocalFolder, self.folder).map(self.shards.files[file]) for file in files)

    def _lacking(self, rows: Integers, mappings: _Mappings | None) -> list[int]:
        files = self.shards.files_of(rows)
        return sorted(set((files[mappings.table[files, kernels().ADDRESS] == 0] if mappings else files).tolist()))

    def _map(self, rows: Integers) -> _Mappings:
        """Mappings that hold these rows."""
        live = (reference() for reference in _columns.valuerefs())
        counts = {column: len(held.buffers) for column in live if column and (held := column._mappings)}
        if sum(counts.values()) >= MOST_MAPPED:
            max(counts, key=counts.__getitem__)._mappings = None
        k, mappings = kernels(), self._mappings or _Mappings(self.shards)
        self._mappings, files = mappings, self._lacking(rows, mappings)
        addresses, sizes = np.empty((2, len(files)), np.int64)
        for place, (file, buffer) in enumerate(zip(files, self._buffers(files), strict=True)):
            # Of threads that race here, all use the first one's buffer, so no address outlives its memory.
            whole = mappings.buffers.setdefault(file, np.frombuffer(buffer, np.uint8))
            entry, row = self.shards.files[file], mappings.table[file]
            row[k.OFFSETS_AT], row[k.VALUES_AT] = entry["offsets_at"], entry["values_at"]
            row[k.CAPACITY] = (len(whole) - entry["values_at"]) // self._width if self._width else 2**31
            addresses[place], sizes[place] = whole.ctypes.data, len(whole)
        k.enter(mappings.table, np.array(files, np.int64), addresses, sizes)
        return mappings
