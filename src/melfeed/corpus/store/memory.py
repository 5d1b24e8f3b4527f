"""Mapping a file into memory."""

import fcntl
import os
from pathlib import Path
from typing import Any

import pyarrow as pa


def map_file(path: Path | str, *, marked: bool = False) -> Any:
    """A whole file as a buffer, none of it read. pyarrow's mappings, unlike Python's, hold no descriptor.

    A `marked` file has a shared lock, which on Linux lasts as long as the mapping.
    """
    with pa.memory_map(os.fsencode(path)) as source:
        if marked:
            fcntl.flock(source.fileno(), fcntl.LOCK_SH)
        start = source.read_buffer(1)  # pyarrow has the system read all that is asked for
        return pa.foreign_buffer(start.address, source.size(), start) if start.size else start
