"""NumPy's npy and npz files. Only numbers are read, so nothing is ever unpickled."""

import math
import re
import struct
import zipfile
import zlib
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, listing
from melfeed.io.files import OpenFile, Run, Shape, StrPath, as_array, check_expansion, cut_short, unreadable

_MOST_HEADER = 4096
# NumPy's own header parser compiles Python source, which takes longer than reading an utterance.
_HEADER = re.compile(
    rb"""(?=.*['"]descr['"]\s*:\s*['"]([<>|=]?[biufc]\d\d?)['"])"""
    rb"""(?=.*['"]fortran_order['"]\s*:\s*(True|False))"""
    rb"""(?=.*['"]shape['"]\s*:\s*\(([\d\sL,]*)\))""",
    re.DOTALL,
)


class _Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: Shape
    offset: int
    order: str
    end: int


def read_npy(path: StrPath) -> NDArray[Any]:
    """The array in an npy file, read-only.

    >>> path = getfixture("tmp_path") / "a.npy"
    >>> np.save(path, np.eye(2, dtype="f4"))
    >>> read_npy(path).tolist(), npy_shape(path)
    ([[1.0, 0.0], [0.0, 1.0]], (2, 2))
    """
    file = OpenFile(path)
    return parse_npy(file.read(0, file.size), path)


def npy_shape(path: StrPath) -> Shape:
    """The shape in an npy file's header, which is checked against the file's size."""
    file = OpenFile(path)
    return _header(file.peek(0, _MOST_HEADER), file.size, path).shape


def locate_npy(head: bytes, size: int) -> Run | None:
    """Where the values lie in a file of `size` bytes that starts with `head`, if all is as usual."""
    run = _usual_run(head[: 10 + head[8]])
    return run if run and run.offset + run.size <= size else None


@lru_cache(maxsize=8192)
def _usual_run(head: bytes) -> Run | None:
    if not head.startswith(b"\x93NUMPY\1") or len(head) != 10 + head[8] + (head[9] << 8):
        return None
    if (header := _parse(head)) is None:
        return None
    dtype, shape, offset, order, end = header
    # A mel that was computed as (bands, frames) and saved as `mel.T` is in Fortran's order.
    usual = dtype.isnative and (order == "C" or (len(shape) == 2 and dtype.itemsize == 4))
    return Run(offset, end - offset, dtype, shape, order == "F") if usual else None


class NpzFile:
    """The members of an npz file. Unlike a ZipFile it has no position for a forked process to disturb."""

    def __init__(self, path: StrPath) -> None:
        self._file = OpenFile(path)
        try:
            with zipfile.ZipFile(path) as archive:
                self._members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
            raise DataError(f"{path}: not an npz file, or cut short ({error}). Copy it again.") from None
        except OSError as error:
            raise unreadable(path, error) from None

    def read(self, key: str) -> NDArray[Any]:
        """One member, checked against its checksum."""
        name, member = self._member(key)
        data = self._unpack(name, member, member.compress_size, member.file_size)
        if zlib.crc32(data) != member.CRC:
            raise DataError(f"{name}: the member is damaged: its checksum is wrong. Copy the file again.")
        return parse_npy(data, name)

    def shape(self, key: str) -> Shape:
        """One member's shape."""
        name, member = self._member(key)
        head = self._unpack(name, member, min(member.compress_size, 2 * _MOST_HEADER), _MOST_HEADER)
        return _header(head, member.file_size, name).shape

    def _member(self, key: str) -> tuple[str, zipfile.ZipInfo]:
        member = self._members.get(key) or self._members.get(key.removesuffix(".npy"))
        if member is None:
            raise DataError(f"{self._file.path}: has no member {key!r}. It has: {listing(list(self._members))}.")
        name = f"{self._file.path}:{key}"
        if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or member.header_offset < 0:
            raise DataError(f"{name}: not packed as NumPy packs it. Write it again with np.savez.")
        check_expansion(name, member.file_size, min(member.compress_size, self._file.size))
        return name, member

    def _unpack(self, name: str, member: zipfile.ZipInfo, packed: int, most: int) -> bytes:
        name_size, extra_size = struct.unpack("<26xHH", self._file.read(member.header_offset, 30))
        data = self._file.read(member.header_offset + 30 + name_size + extra_size, packed)
        if member.compress_type == zipfile.ZIP_STORED:
            return data
        try:
            return zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, max(most, 1))  # 0 would mean no limit
        except zlib.error as error:
            raise DataError(f"{name}: the member is damaged ({error}). Copy the file again.") from None


def parse_npy(data: bytes | memoryview, name: StrPath) -> NDArray[Any]:
    """The array in an npy file's bytes."""
    dtype, shape, offset, order, _ = _header(data, len(data), name)
    return as_array(data, dtype, shape, offset, order)


def _header(data: bytes | memoryview, size: int, name: StrPath) -> _Header:
    if len(data) < 12 or data[:6] != b"\x93NUMPY":
        raise DataError(f"{name}: not an npy file: it starts with {bytes(data[:12])!r}. Write it with np.save.")
    end = 10 + data[8] + (data[9] << 8) if data[6] == 1 else 12 + int.from_bytes(data[8:12], "little")
    if end > size:
        raise cut_short(name, end, size)
    header = _parse(bytes(data[:end])) if end <= _MOST_HEADER else None
    if header is None:
        found = bytes(data[10:end][:120]).decode("latin-1").strip()
        raise DataError(
            f"{name}: not a plain array of numbers (objects are never unpickled): its header is {found!r}. "
            "Save a numeric array."
        )
    if header.end > size:
        raise cut_short(name, header.end, size)
    return header


@lru_cache(maxsize=8192)
def _parse(head: bytes) -> _Header | None:
    if not (match := _HEADER.match(head, 10)):
        return None
    shape = tuple(map(int, re.findall(rb"\d+", match[3])))
    try:
        dtype = np.dtype(match[1].decode())
        if 0 in shape or len(shape) > 32:  # the file's size does not bound these
            np.empty((0, *shape), dtype)
    except TypeError, ValueError:
        return None
    order = "F" if match[2] == b"True" else "C"
    return _Header(dtype, shape, len(head), order, len(head) + math.prod(shape) * dtype.itemsize)
