"""Reading a batch's bytes at once.

From the page cache an utterance takes about as long to read as the GIL takes to change hands, so threads that
give it up for each system call are slower together than alone. And the allocator gives many freed arrays back
to the system, which makes each batch pay for fresh pages, where it keeps a single large one. So a batch is
read by one call into one buffer. What cannot be read comes back empty, for the caller to read alone.
"""

import os
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from melfeed.io.files import OpenFile, Run

_ALIGNMENT = 64
_MOST_BYTES = 1 << 28  # in one array; a folder's "size" is far above it
_NO_PATHS = np.frombuffer(b"", np.uint8)


def read_files(paths: Sequence[str]) -> list[memoryview]:
    """The whole of each file."""
    from melfeed.io.bulk_kernels import measure_files

    joined = np.frombuffer(b"\0" + b"".join([_encoded(path) for path in paths]), np.uint8)
    runs = np.zeros((3, len(paths)), np.int64)
    runs[0] = np.flatnonzero(joined == 0)[:-1] + 1
    measure_files(joined, runs[0], runs[2])
    return _read(joined, runs)


def read_runs(places: Sequence[tuple[OpenFile, Run]]) -> list[memoryview]:
    """The bytes of each run."""
    runs = np.array([(file.descriptor, run.offset, run.size) for file, run in places], np.int64)
    return _read(_NO_PATHS, runs.reshape(-1, 3).T.copy())


def _encoded(path: str) -> bytes:
    return b"\0" if "\0" in path else os.fsencode(path) + b"\0"


def _read(paths: NDArray[np.uint8], runs: NDArray[np.int64]) -> list[memoryview]:
    from melfeed.io import bulk_kernels

    sizes = runs[2]
    sizes[(sizes < 0) | (sizes > _MOST_BYTES)] = 0
    room = -(-sizes // _ALIGNMENT) * _ALIGNMENT
    places = room.cumsum() - room
    out = np.empty(room.sum(), np.uint8)
    bulk_kernels.read_runs(paths, runs, places, out)
    view = out.data
    return [view[place : place + size] for place, size in zip(places.tolist(), sizes.tolist(), strict=True)]
