"""Some files of one field, with what the index says of each of their rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.columns import Texts, offsets_of
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.arrow_files import write_shard
from melfeed.corpus.store.folder import Entry, Folder
from melfeed.corpus.store.layout import Layout

_NO_SCALES = np.empty(0, np.float32)


@dataclass(frozen=True, eq=False)
class Shards:
    """`sums` are the rows' checksums. Only a field that is kept as int16 has `scales`."""

    layout: Layout
    files: Sequence[Entry]
    lengths: Integers
    sums: NDArray[np.uint32]
    scales: NDArray[np.float32]

    @cached_property
    def starts(self) -> Integers:
        """Each file's first row, and then the count of rows."""
        return offsets_of([entry["rows"] for entry in self.files])

    @cached_property
    def bytes(self) -> int:
        return sum(entry["bytes"] for entry in self.files)

    def files_of(self, rows: Integers) -> Integers:
        """The number of the file that holds each row."""
        return np.searchsorted(self.starts, rows, "right") - 1

    def shard(self, file: int) -> Shards:
        rows = slice(*self.starts[file : file + 2])
        return Shards(self.layout, [self.files[file]], self.lengths[rows], self.sums[rows], self.scales[rows])

    def __iter__(self) -> Iterator[Shards]:
        return map(self.shard, range(len(self.files)))

    @classmethod
    def joined(cls, parts: Sequence[Shards]) -> Shards:
        """Parts of one layout, in turn."""
        columns = zip(*((part.lengths, part.sums, part.scales) for part in parts), strict=True)
        return cls(parts[0].layout, [entry for part in parts for entry in part.files], *map(np.concatenate, columns))

    @classmethod
    def write(
        cls, folder: Folder, name: str, ids: Texts, layout: Layout, offsets: Integers, values: Array, scales: Any
    ) -> Shards:
        """Write one file of values that are already as `layout` keeps them."""
        from melfeed.corpus.store.kernels import checksums

        lengths, sums = np.diff(offsets), np.empty(len(ids), np.uint32)
        checksums(values.ctypes.data + offsets[:-1] * layout.width, lengths * layout.width, sums)
        scales = np.array(scales, np.float32) if layout.storage == "int16" else _NO_SCALES
        return cls(layout, [write_shard(folder, name, ids, offsets, values)], lengths, sums, scales)

    def record(self) -> dict[str, Any]:
        """What a manifest says of them."""
        return self.layout.to_json() | {"files": list(self.files)}

    def columns(self, name: str) -> dict[str, Array]:
        """What an index says of them, as the field `name`."""
        arrays: list[Array] = [self.lengths, self.sums, self.scales]
        return {column: values for column, values in zip(index_types(name), arrays, strict=True) if len(values)}

    @classmethod
    def read(cls, name: str, record: Mapping[str, Any], index: Mapping[str, Any]) -> Shards:
        """The reverse of `record` and `columns`. It verifies all that a kernel will trust."""
        layout, files = Layout.from_json(record), record["files"]
        lengths, sums, scales = (np.asarray(index.get(column, ()), kind) for column, kind in index_types(name).items())
        shards = cls(layout, files, lengths, sums, scales)
        for entry in files:
            offsets_end = entry["offsets_at"] + 8 * (entry["rows"] + 1)
            if min(entry["rows"] - 1, entry["offsets_at"], entry["values_at"]) < 0 or not (
                max(offsets_end, entry["values_at"]) <= entry["bytes"] < 2**48
            ):
                raise ValueError(f"{entry['name']} cannot hold what its record says")
        count = shards.starts[-1]
        if not len(lengths) == len(sums) == count or len(scales) != count * (layout.storage == "int16"):
            raise ValueError(f"the files of {name} hold {count} rows, not {len(lengths)}")
        return shards


def index_types(name: str) -> dict[str, str]:
    """The columns that the index may have for an array field, and their types."""
    return {f"len({name})": "int64", f"sum({name})": "uint32", f"scale({name})": "float32"}
