"""Datasets in HDF5 files. A dataset that would be fetched from another file is refused."""

import math
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.files import NUMERIC_KINDS, OpenFile, Run, Shape, StrPath, check_expansion, unreadable
from melfeed.io.hdf5_gzip import Chunks, chunks_of, unpacked

_MOST_LINKS = 16  # HDF5's own limit on soft links in one path
_AT_ONCE = 8  # datasets that are unpacked together
_MOST_KEPT = 100_000  # datasets of one file whose chunks are remembered, at about a kilobyte each


class _Dataset(NamedTuple):
    handle: Any
    dtype: np.dtype[Any]
    shape: Shape
    run: Run | None
    chunks: Chunks | None = None


class Hdf5File:
    """An open HDF5 file.

    >>> import h5py
    >>> path = getfixture("tmp_path") / "a.h5"
    >>> with h5py.File(path, "w") as file:
    ...     file["speaker/one"] = [1, 2]
    >>> file = Hdf5File(path)
    >>> file.names(), file.read("speaker/one").tolist()
    (['speaker/one'], [1, 2])
    """

    def __init__(self, path: StrPath, mode: str = "r") -> None:
        import h5py

        self.path = path
        self.file = OpenFile(path) if mode == "r" else None
        try:
            self.h5 = h5py.File(path, mode)
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        self._id = self.h5.id
        self._chunks: dict[str, Chunks] = {}

    def close(self) -> None:
        """Finish writing and let the file go."""
        self.file = None
        self.h5.close()

    def names(self) -> list[str]:
        """The path of everything but groups."""
        from h5py import h5l, h5o

        links: list[tuple[bytes, int]] = []
        with self.naming_errors("/"):
            self._id.links.visit(lambda name, link: links.append((name, link.type)), info=True)
            return [
                name.decode()
                for name, kind in links
                if kind != h5l.TYPE_HARD or h5o.get_info(self._id, name).type == h5o.TYPE_DATASET
            ]

    def has(self, key: str) -> bool:
        """Whether `key` names a dataset."""
        from h5py import h5o

        with self.naming_errors(key):
            path = self._follow(key)
            return path is not None and bool(h5o.get_info(self._id, path).type == h5o.TYPE_DATASET)

    def read(self, key: str) -> NDArray[Any]:
        """A dataset of numbers."""
        with self.naming_errors(key):
            return _read(self._open(key, NUMERIC_KINDS))

    def chunks(self, key: str) -> Chunks | None:
        """Where a dataset of numbers lies if it is packed with gzip alone, so that threads can share the unpacking."""
        if key not in self._chunks:
            with self.naming_errors(key):
                return self._open(key, NUMERIC_KINDS).chunks
        return self._chunks[key]

    def read_opaque(self, key: str) -> bytes:
        """The bytes of an opaque dataset."""
        with self.naming_errors(key):
            return _read(self._open(key, "V")).tobytes()

    def locate(self, key: str) -> Run | Shape:
        """Where a dataset of numbers lies if it can be read without h5py, which serves one thread; else its shape."""
        with self.naming_errors(key):
            dataset = self._open(key, NUMERIC_KINDS)
            return dataset.run or dataset.shape

    @contextmanager
    def naming_errors(self, key: str) -> Iterator[None]:
        """h5py raises half a dozen built-in errors for a damaged or closed file."""
        try:
            yield
        except (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError) as error:
            raise DataError(f"{self.path}: cannot use {key!r}: {error}.") from None

    def _open(self, key: str, kinds: str) -> _Dataset:
        from h5py import h5d, h5t, h5z

        if (path := self._follow(key)) is None:
            raise DataError(f"{self.path}: has no dataset {key!r}. Check the key in file:key.")
        handle = h5d.open(self._id, path)
        stored_type, shape, stored = handle.get_type(), handle.shape, handle.get_storage_size()
        dtype = stored_type.dtype
        if shape is None or dtype.kind not in kinds or dtype.names or dtype.subdtype:
            raise DataError(
                f"{self.path}: dataset {key!r} holds {dtype} of shape {shape}. "
                "Filetype 'hdf5' is for arrays of numbers, and 'sound.hdf5' for whole audio files."
            )
        size = math.prod(shape) * dtype.itemsize
        check_expansion(f"{self.path}:{key}", size, min(stored, self.file.size) if self.file else stored)
        offset = handle.get_offset() if size == stored > 0 else None
        native = dtype.isnative and stored_type == h5t.py_create(dtype, logical=True)
        if offset is not None and native:
            return _Dataset(handle, dtype, shape, Run(offset, size, dtype, shape))
        creation = handle.get_create_plist()
        if creation.get_external_count() or creation.get_layout() == h5d.VIRTUAL:
            raise self._outside(key)
        gzip = native and creation.get_nfilters() == 1 and creation.get_filter(0)[0] == h5z.FILTER_DEFLATE
        chunks = self._chunks.get(key)
        if gzip and self.file and not chunks:
            chunks = chunks_of(self.file, handle, dtype, shape, creation.get_chunk())
            if chunks and len(self._chunks) < _MOST_KEPT:
                self._chunks[key] = chunks
        return _Dataset(handle, dtype, shape, None, chunks)

    def _follow(self, key: str) -> bytes | None:
        """Follow a path one link at a time, since HDF5 would follow an external one wherever it stood."""
        from h5py import h5l

        links = self._id.links
        here, ahead, followed = b"/", key.encode().split(b"/"), 0
        while ahead:
            if (part := ahead.pop(0)) in (b"", b"."):
                continue
            step = posixpath.join(here, part)
            if b"\0" in part or followed > _MOST_LINKS or not links.exists(step):
                return None
            kind = links.get_info(step).type
            if kind == h5l.TYPE_HARD:
                here = step
            elif kind == h5l.TYPE_SOFT:
                ahead[:0] = posixpath.join(here, links.get_val(step)).split(b"/")
                here, followed = b"/", followed + 1
            else:
                raise self._outside(key)
        return here

    def _outside(self, key: str) -> DataError:
        return DataError(
            f"{self.path}: dataset {key!r} is kept in another file (an external link, external storage or a "
            "virtual dataset), which is not followed. Name that file itself, or copy the data in."
        )


def read_datasets(places: Iterator[tuple[Hdf5File, str]]) -> list[NDArray[Any]]:
    """The dataset of numbers at each file and key, in a way that gains from more threads."""
    arrays: list[NDArray[Any]] = []
    while some := list(islice(places, _AT_ONCE)):
        found = [file.chunks(key) for file, key in some]
        values = unpacked(list(filter(None, found)))  # of a damaged one, h5py names the fault
        arrays += [
            values.pop(0) if values and chunks else f.read(k) for (f, k), chunks in zip(some, found, strict=True)
        ]
    return arrays


def _read(dataset: _Dataset) -> NDArray[Any]:
    from h5py import h5s

    values = np.zeros(dataset.shape, dataset.dtype.newbyteorder("="))
    dataset.handle.read(h5s.ALL, h5s.ALL, values)
    return values
