"""Where a column's arrays lie in their archives, once their headers have been read."""

from collections.abc import Callable
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.io.bulk import Allocate, Block, read_block
from melfeed.io.files import OpenFile, Run, Shape

_UNKNOWN, _NO_RUN = 0, -1
_MOST_KINDS = 100_000  # at about 400 bytes each
_MOST_IN_BATCH = 64  # files that one block holds open


class Kind(NamedTuple):
    """What the arrays of one file share. `open(path)` gives that file, which must still be of this `version`."""

    open: Callable[[str], OpenFile]
    path: str
    version: object
    dtype: np.dtype[Any]
    item_shape: Shape


class Runs:
    """Three integers for each row, so that a batch is found with no Python for each. A copy starts empty."""

    def __init__(self, size: int) -> None:
        self._table = np.zeros((3, size), np.int64)  # each row's kind, offset and length
        self._codes, self._kinds, self._numbers = dict[Kind, int](), dict[int, Kind](), count(1)

    def __reduce__(self) -> tuple[Any, ...]:
        return Runs, (self._table.shape[1],)

    def unknown(self, rows: NDArray[np.int64]) -> list[int]:
        return rows[self._table[0, rows] == _UNKNOWN].tolist()  # type: ignore[no-any-return]

    def note(self, row: int, found: tuple[Kind, Run] | None) -> None:
        """None stands for an array that needs decoding."""
        code = _NO_RUN
        if found and (found[0] in self._codes or len(self._codes) < _MOST_KINDS):
            kind, run = found
            code = self._codes.setdefault(kind, next(self._numbers))
            self._kinds[code], self._table[1, row], self._table[2, row] = kind, run.offset, run.shape[0]
        self._table[0, row] = code  # last, for a thread that is reading

    def array(self, row: int) -> NDArray[Any] | None:
        code, offset, length = self._table[:, row].tolist()
        if (kind := self._kinds.get(code)) is None or (file := kind.open(kind.path)).version != kind.version:
            return None
        return file.array(offset, kind.dtype, (length, *kind.item_shape))

    def block(self, rows: NDArray[np.int64], allocate: Allocate) -> Block | None:
        """These rows, if all are known and differ only in length."""
        places = self._table.take(rows, axis=1)
        codes = places[0].tolist()
        if not 0 < len(distinct := set(codes)) <= _MOST_IN_BATCH or min(distinct) <= _UNKNOWN:
            return None
        files, first = {}, self._kinds[codes[0]]
        for code in distinct:
            kind = self._kinds[code]
            files[code] = file = kind.open(kind.path)
            if file.version != kind.version or (kind.dtype, kind.item_shape) != (first.dtype, first.item_shape):
                return None
        places[0] = [files[code].descriptor for code in codes]
        return read_block(b"", places, first.dtype, first.item_shape, allocate)
