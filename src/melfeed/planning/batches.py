"""An epoch's batches, as one order of rows and the places where it is cut."""

import heapq
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.int64]


@dataclass(frozen=True, eq=False, repr=False)
class Batches(Sequence[Integers]):
    """A sequence of index arrays: batch k is `order[bounds[k]:bounds[k + 1]]`.

    Where a row can be drawn several times, `occurrences` numbers its draws from 0, in step with `order`.
    """

    order: Integers
    bounds: Integers
    occurrences: Integers | None = None

    @classmethod
    def of(cls, batches: Sequence[Integers]) -> Batches:
        order = np.concatenate([np.empty(0, np.int64), *batches])
        return cls(order, np.cumsum([0, *map(len, batches)], dtype=np.int64))

    @classmethod
    def joined(cls, parts: Sequence[Batches]) -> Batches:
        """The batches of each part in turn."""
        none = np.empty(0, np.int64)
        sizes = np.concatenate([[0], *(part.sizes for part in parts)])
        return cls(np.concatenate([none, *(part.order for part in parts)]), np.cumsum(sizes))

    def __len__(self) -> int:
        return len(self.bounds) - 1

    def __repr__(self) -> str:
        return f"<{len(self):,} batches of {self.bounds[-1] - self.bounds[0]:,} rows>"

    def __iter__(self) -> Iterator[Integers]:
        return (self.order[start:end] for start, end in pairwise(self.bounds.tolist()))

    @overload
    def __getitem__(self, index: int) -> Integers: ...
    @overload
    def __getitem__(self, index: slice) -> list[Integers]: ...
    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return [self[k] for k in range(len(self))[index]]
        k = range(len(self))[index]
        return self.order[self.bounds[k] : self.bounds[k + 1]]

    @property
    def sizes(self) -> Integers:
        return np.diff(self.bounds)

    def longest(self, lengths: Integers) -> Integers:
        """The greatest of `lengths` in each batch."""
        if not len(self):
            return np.empty(0, np.int64)
        return np.maximum.reduceat(lengths[self.order[: self.bounds[-1]]], self.bounds[:-1])

    def padding(self, lengths: Integers) -> float:
        """The share of the padded batches, along an axis with these lengths, that is padding."""
        padded = int(self.longest(lengths) @ self.sizes)
        return 1 - int(lengths[self.order[self.bounds[0] : self.bounds[-1]]].sum()) / padded if padded else 0.0

    def rearranged(self, which: Integers) -> Batches:
        """The batches numbered `which`, in that order."""
        sizes = self.sizes[which]
        bounds = np.concatenate([[0], np.cumsum(sizes)])
        places = np.repeat(self.bounds[which] - bounds[:-1], sizes)
        places += np.arange(len(places), dtype=np.uint32)
        return Batches(self.order[places], bounds, None if self.occurrences is None else self.occurrences[places])

    def after(self, position: int) -> Batches:
        """What is left when the first `position` rows of the order have been delivered."""
        return replace(self, bounds=np.concatenate([[position], self.bounds[self.bounds > position]]))

    def split_final(self, extra: int, among: int, least: int = 1) -> Batches | None:
        """Make `extra` more batches by splitting the last `among`, or more if those are too small.

        Pieces hold `least` rows or more, and the order of rows is kept. None if there are too few rows.

        >>> Batches(np.arange(7), np.array([0, 3, 7])).split_final(1, 1)[:]
        [array([0, 1, 2]), array([3, 4]), array([5, 6])]
        """
        if extra == 0:
            return self
        room = np.cumsum(np.maximum(self.sizes[::-1] // least - 1, 0))
        if not len(room) or room[-1] < extra:
            return None
        first = max(0, len(self) - max(among, int(room.searchsorted(extra)) + 1))
        starts, sizes = self.bounds[first:-1].tolist(), self.sizes[first:].tolist()
        pieces = [1] * len(sizes)
        heap = sorted((-size / 2, -k) for k, size in enumerate(sizes))  # whose pieces stay largest if cut once more
        for _ in range(extra):
            k = -heap[0][1]
            pieces[k] += 1
            heapq.heapreplace(heap, (-sizes[k] / (pieces[k] + 1), -k))
        cuts = [s + size * (j + 1) // n for s, size, n in zip(starts, sizes, pieces, strict=True) for j in range(n)]
        return replace(self, bounds=np.concatenate([self.bounds[: first + 1], cuts]))
