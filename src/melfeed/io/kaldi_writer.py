"""Writing Kaldi's binary archives."""

import struct
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError


def can_hold(values: NDArray[Any]) -> bool:
    """Whether Kaldi has a type for arrays like this: vectors of integers, and vectors and matrices of floats."""
    return values.ndim == 1 or (values.ndim == 2 and values.dtype.kind == "f")


def write_entry(archive: BinaryIO, key: str, values: NDArray[Any]) -> int:
    """Append an array to an archive without loss, and return the offset that an scp file gives for it.

    >>> from melfeed.io.kaldi import read_archive
    >>> path = getfixture("tmp_path") / "a.ark"
    >>> with path.open("wb") as archive:
    ...     write_entry(archive, "one", np.array([5, 6]))
    4
    >>> read_archive(path)
    {'one': array([5, 6], dtype=int32)}
    """
    if not can_hold(values):
        raise DataError(f"Kaldi has no type for {values.dtype} of shape {values.shape}. Make it a float matrix.", key)
    if values.dtype.kind == "f":
        double = values.dtype.itemsize > 4
        tag = (b"D" if double else b"F") + (b"M " if values.ndim == 2 else b"V ")
        body = np.ascontiguousarray(values, "<f8" if double else "<f4")
    else:
        tag, body = b"", np.empty(len(values), [("size", "u1"), ("value", "<i4")])
        body["size"], body["value"] = 4, values
        if len(wide := values[body["value"] != values]):
            raise DataError(f"it holds {wide[0]}, but Kaldi's integers have 32 bits. Choose another format.", key)
    shape = values.shape if values.size else (0,) * values.ndim  # Kaldi refuses columns without rows
    archive.write(key.encode() + b" ")
    offset = archive.tell()
    archive.write(b"\0B" + tag + b"".join(struct.pack("<bi", 4, size) for size in shape))
    archive.write(body.reshape(-1).view(np.uint8).data)
    return offset
