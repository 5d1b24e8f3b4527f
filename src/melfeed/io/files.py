"""Reading a file's bytes, with the operating system's errors as DataErrors."""

import os

from melfeed.errors import DataError

StrPath = str | os.PathLike[str]


def unreadable(path: StrPath, error: Exception) -> DataError:
    """The error for a file that could not be opened or read."""
    if isinstance(error, FileNotFoundError):
        return DataError(f"{path}: no such file. Check the path; if the corpus has moved, pass root=.")
    return DataError(f"{path}: cannot be read: {getattr(error, 'strerror', None) or error}.")


def read_bytes(path: StrPath) -> bytes:
    """The whole of a file."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 (making a Path costs as much as the read)
            return file.read()
    except (OSError, ValueError) as error:  # ValueError: a NUL in the path
        raise unreadable(path, error) from None
