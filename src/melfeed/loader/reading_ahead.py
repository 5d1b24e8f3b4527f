"""Telling a store which rows the plan needs next, so that they arrive while earlier batches are built."""

import math
import resource
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.padding import Integers
from melfeed.errors import MelfeedError

_ROWS, _BYTES = 256, 128 * 2**20  # ahead at most: four for each connection to an object store
_WATCHFUL = 64  # times as far as that, once the disk was needed


class ReadAhead:
    """For one pass over `steps` batches, whose rows `rows_of` gives.

    Advice about pages that are in memory already would cost a tenth of a batch's time or more, so a local store gets
    it only while the process is seen to read from a disk.
    """

    def __init__(self, columns: Sequence[Arrays], rows_of: Callable[[int], Integers], steps: int, least: int) -> None:
        self._columns, self._rows_of, self._steps = columns, rows_of, steps
        self._remote = [column for column in columns if column.remote]
        self._held, self._lock = dict[int, list[object]](), threading.Lock()
        self._reads, self._cold_until, self._told = _disk_reads(), 0, 0
        rows = min(_ROWS, _BYTES / max(1, sum(column.row_bytes for column in columns)))
        sizes = [len(rows_of(step)) for step in range(min(8, steps))]
        self._distance = max(least, math.ceil(rows * len(sizes) / max(1, sum(sizes))))
        self._announce(0, self._remote)

    def starting(self, step: int) -> object:
        """Announce later batches. What this returns must be held while the batch at `step` is built."""
        if (reads := _disk_reads()) != self._reads:
            self._reads, self._cold_until = reads, step + _WATCHFUL * self._distance
        self._announce(step, self._columns if step < self._cold_until else self._remote)
        return self._held.pop(step, None)

    def _announce(self, step: int, columns: Sequence[Arrays]) -> None:
        """Tell of the batches within reach of `step` that no thread has told of."""
        if columns:
            with self._lock:
                new = range(max(step, self._told), min(step + self._distance + 1, self._steps))
                self._told = max(self._told, new.stop)
                held = [self._held.setdefault(later, []) for later in new]
            for later, kept in zip(new, held, strict=True):
                with suppress(MelfeedError):  # it is met again, in its turn, when the batch is built
                    kept.extend(column.expect(self._rows_of(later)) for column in columns)


def _disk_reads() -> int:
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt
