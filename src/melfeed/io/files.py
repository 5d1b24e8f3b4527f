"""Reading a file's bytes, with the operating system's errors as DataErrors."""

import gzip
import io
import math
import os
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.remote import is_url, shown
from melfeed.io.remote_files import RemoteFile, remote_at
from melfeed.io.urls import Url

StrPath = str | os.PathLike[str]
Shape = tuple[int, ...]

NUMERIC_KINDS = "biufc"
_MOST_EXPANSION = 1100  # deflate cannot shrink data by more than 1,032 to 1
_ALWAYS_PLAUSIBLE = 64 << 20


class Run(NamedTuple):
    """An array that lies in its file as NumPy holds it, or `by_column`: a matrix of 4-byte values, transposed."""

    offset: int
    size: int
    dtype: np.dtype[Any]
    shape: Shape
    by_column: bool = False


def unreadable(path: StrPath, error: Exception) -> DataError:
    """The error for a file that could not be opened or read."""
    if isinstance(error, FileNotFoundError) and is_url(path):  # it was taken for a local path
        return DataError(
            f"{shown(path)}: only recordings, manifests and labels are read from a URL. Copy this file to a local "
            "disk, or `save` the corpus as a store where it is local and upload that."
        )
    if isinstance(error, FileNotFoundError):
        return DataError(f"{path}: no such file. Check the path; if the corpus has moved, pass root=.")
    return DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.")


def cut_short(name: StrPath, promised: int, present: int, unit: str = "bytes") -> DataError:
    """The error for a file that ends before its header says."""
    return DataError(
        f"{name}: the file is cut short: its header promises {promised:,} {unit} and it holds {present:,}. "
        "Copy it again."
    )


def check_expansion(name: str, claimed: int, stored: int) -> None:
    """Refuse to make room for more bytes than the stored ones could unpack to."""
    if claimed > _ALWAYS_PLAUSIBLE + _MOST_EXPANSION * stored:
        raise DataError(f"{name}: claims {claimed:,} bytes but stores only {stored:,}. Write it again.")


def read_bytes(path: StrPath) -> bytes:
    """The whole of a file, which may be at a URL."""
    if is_url(path):
        return remote_at(path).whole()
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs as much as the read)
            return file.read()
    except (OSError, ValueError) as error:  # ValueError: a NUL in the path
        raise unreadable(path, error) from None


def open_text(path: StrPath, encoding: str, errors: str = "strict") -> IO[str]:
    """A file, which may be at a URL, as text. A .gz file is unpacked."""
    source: Any = RemoteFile(remote_at(path)) if is_url(path) else path
    if (Url(path).name if is_url(path) else os.fspath(path)).endswith(".gz"):
        return gzip.open(source, "rt", encoding=encoding, errors=errors)
    if is_url(path):
        return io.TextIOWrapper(source, encoding, errors)
    return open(path, encoding=encoding, errors=errors)  # noqa: PTH123


def as_array(data: Any, dtype: np.dtype[Any], shape: Shape, offset: int = 0, order: Any = "C") -> NDArray[Any]:
    """Bytes of a checked size as a C-contiguous array in native byte order, copied only if they are not."""
    array = np.ndarray(shape, dtype, data, offset, order=order)
    if order == "C" and dtype.isnative and array.flags.aligned:
        return array
    return array.astype(dtype.newbyteorder("="), order="C")


class OpenFile:
    """A file read by position, so that threads and forked processes can share it.

    It closes when its last reference goes, so a cache may drop it while another thread is still reading.
    """

    __slots__ = ("descriptor", "path", "size", "version")

    def __init__(self, path: StrPath) -> None:
        self.path, self.descriptor = path, -1
        try:
            self.descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # a named pipe must not hang us
            status = os.fstat(self.descriptor)
        except (OSError, ValueError) as error:
            raise unreadable(path, error) from None
        self.size, self.version = status.st_size, (status.st_ino, status.st_size, status.st_mtime_ns)

    def __del__(self, close: Any = os.close) -> None:  # `os` may be gone when the interpreter exits
        if self.descriptor >= 0:
            close(self.descriptor)

    def peek(self, offset: int, count: int) -> bytes:
        """Up to `count` bytes."""
        try:
            return os.pread(self.descriptor, count, offset) if offset < self.size else b""
        except OSError as error:
            raise unreadable(self.path, error) from None

    def read(self, offset: int, count: int) -> bytes:
        """Exactly `count` bytes."""
        self.require(offset + count)
        data = self.peek(offset, count)
        while len(data) < count:  # one call gives at most 2 GiB
            if not (more := self.peek(offset + len(data), count - len(data))):
                raise cut_short(self.path, offset + count, offset + len(data))
            data += more
        return data

    def array(self, offset: int, dtype: np.dtype[Any], shape: Shape) -> NDArray[Any]:
        """The row-major array that starts at `offset`."""
        return as_array(self.read(offset, math.prod(shape) * dtype.itemsize), dtype, shape)

    def require(self, size: int) -> None:
        """Check a header's claim before making room for it."""
        if size > self.size:
            raise cut_short(self.path, size, self.size)
