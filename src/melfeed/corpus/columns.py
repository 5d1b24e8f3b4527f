"""Columns of one number or one string for each utterance."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import numpy as np
import xxhash

from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import part_of
from melfeed.errors import DataError
from melfeed.io.urls import Listings, Url
from melfeed.options import is_url


class Column(ABC):
    """The values of one field, by row."""

    @abstractmethod
    def get(self, row: int) -> Any:
        """One utterance's value."""

    def stamp(self, row: int) -> int:
        """A number that changes when the value does. Columns of files give one without reading them."""
        value = self.get(row)
        return digest(value if isinstance(value, np.ndarray) else repr(value).encode())

    @abstractmethod
    def part(self, rows: Integers) -> Column:
        """These rows alone, numbered from 0, in a column that pickles small however large this one is.

        What lies in files is left there, and a row's DataError comes when the row is read. It need not give stamps.
        """

    def part_among(self, rows: Integers, made: dict[Column, Column]) -> Column:
        """`part`, where `made` holds the parts of other columns, so that what they share stays shared."""
        if self not in made:
            made[self] = self.part(rows)
        return made[self]


class Numbers(Column):
    """One number for each utterance."""

    def __init__(self, values: Array) -> None:
        self._values = values

    def get(self, row: int) -> Any:
        return self._values[row].item()

    def take(self, rows: Integers) -> Array:
        return self._values[rows]

    def part(self, rows: Integers) -> Column:
        return Numbers(self.take(rows))


class LazyNumbers(Numbers):
    """Numbers that are looked up when asked for, such as the rate in a file's header."""

    def __init__(self, read: Callable[[int], float]) -> None:
        self._read = read

    def get(self, row: int) -> Any:
        return self._read(row)

    def take(self, rows: Integers) -> Array:
        return np.array([self._read(row) for row in rows.tolist()])

    def part(self, rows: Integers) -> Column:
        return LazyNumbers(part_of(self._read, rows))


class Texts(Column):
    """One string for each utterance, as UTF-8 bytes and offsets into them."""

    def __init__(self, offsets: Integers, data: bytes | memoryview) -> None:
        self.offsets = offsets
        self.data = data

    @classmethod
    def of(cls, texts: Iterable[str]) -> Texts:
        try:
            encoded = [text.encode() for text in texts]
        except UnicodeEncodeError as error:
            raise DataError(f"{error.object!r:.80} is not Unicode text. Decode it, or rename its file.") from None
        return cls(offsets_of([len(text) for text in encoded]), b"".join(encoded))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __reduce__(self) -> tuple[Any, ...]:
        return Texts, (self.offsets, bytes(self.data))

    def get(self, row: int) -> str:
        return str(self.data[self.offsets[row] : self.offsets[row + 1]], "utf-8")

    def take(self, rows: Integers) -> list[str]:
        bounds = zip(self.offsets[rows].tolist(), self.offsets[1:][rows].tolist(), strict=True)
        return [str(self.data[start:end], "utf-8") for start, end in bounds]

    def subset(self, rows: Integers) -> Texts:
        """These rows as a column, without a Python string for each."""
        import pyarrow as pa

        positions = pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(np.ascontiguousarray(rows))])
        return Texts.from_arrow(self.to_arrow().take(positions))

    def is_in(self, texts: Iterable[str]) -> Array:
        """Whether each row is one of `texts`, without a Python string for each."""
        import pyarrow.compute as pc

        found = pc.is_in(self.to_arrow(), Texts.of(texts).to_arrow()).cast("uint8")
        return np.frombuffer(found.buffers()[1] or b"", np.bool_, len(self))

    def part(self, rows: Integers) -> Texts:
        return self.subset(rows.astype(np.int64, copy=False))

    @classmethod
    def from_arrow(cls, array: Any) -> Texts:
        """The same bytes as an unsliced Arrow array of large strings."""
        _, offsets, data = array.buffers()
        starts = np.frombuffer(offsets or bytes(8), np.int64, len(array) + 1)
        return cls(starts, memoryview(data or b"")[: starts[-1]])

    def to_arrow(self) -> Any:
        """The same bytes as an Arrow array."""
        import pyarrow as pa

        buffers = [None, pa.py_buffer(self.offsets), pa.py_buffer(self.data)]
        return pa.Array.from_buffers(pa.large_string(), len(self), buffers)

    @cached_property
    def labels(self) -> tuple[Array, list[str]]:
        """Each row's index into the distinct strings, and those strings."""
        encoded = self.to_arrow().dictionary_encode()
        codes = np.frombuffer(encoded.indices.buffers()[1] or b"", np.int32, len(self))
        return codes, encoded.dictionary.to_pylist()


def digest(content: Array | bytes) -> int:
    """A 63-bit hash of bytes, or of an array with its type and shape."""
    if isinstance(content, bytes):
        return xxhash.xxh3_64_intdigest(content) >> 1
    layout = xxhash.xxh3_64_intdigest(f"{content.dtype.str}{content.shape}".encode())
    return xxhash.xxh3_64_intdigest(np.ascontiguousarray(content).reshape(-1).view(np.uint8).data, layout) >> 1


def file_stamp(path: str) -> int:
    """A number that changes when a file is written or replaced, even by one of the same size and date.

    For a URL it comes from a listing of its folder, made once after each `open`.
    """
    if is_url(path):
        entry = Listings.current.entry(Url(path))
        return 0 if entry is None else digest(repr(tuple(entry)).encode())
    try:
        status = os.stat(path)  # noqa: PTH116  (a Path would cost more than the call)
    except OSError, ValueError:
        return 0
    return digest(b"%d %d %d %d" % (status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def offsets_of(lengths: Integers | list[int]) -> Integers:
    """Where each of several runs starts when they are laid end to end, and where the last ends."""
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets
