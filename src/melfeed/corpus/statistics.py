"""The mean and deviation of a field."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.corpus.padding import Array
from melfeed.errors import DataError

_TILE = 1024  # values that the padding loop normalises in one run


class Moments(NamedTuple):
    """For each feature of some items, the mean and the sum of squared distances from it, in float64."""

    items: int = 0
    mean: Any = 0.0
    squares: Any = 0.0

    @classmethod
    def of(cls, blocks: Iterable[Array]) -> Moments:
        """Measure blocks of shape (count, ...), each in turn."""
        count, origin, sums, squares = 0, None, np.float64(0), np.float64(0)
        for block in filter(len, blocks):
            values = block.reshape(len(block), -1)
            if origin is None:  # sums around a real value lose no precision, and give a constant exactly 0
                origin = values[0].astype(np.float64)
            shifted = values - origin
            count += len(values)
            sums = sums + np.einsum("ij->j", shifted)
            squares = squares + np.einsum("ij,ij->j", shifted, shifted)
        return cls() if origin is None else cls(count, origin + sums / count, np.maximum(squares - sums**2 / count, 0))


class Statistics:
    """A mean and a population deviation for each feature, as float32. A deviation of zero becomes 1."""

    def __init__(self, mean: ArrayLike, deviation: ArrayLike) -> None:
        self.mean = np.array(mean, np.float32).reshape(-1)
        self.deviation = np.array(deviation, np.float32).reshape(-1)
        usable = np.isfinite(self.mean).all() and np.isfinite(self.deviation).all() and (self.deviation >= 0).all()
        if not usable or self.mean.shape != self.deviation.shape or not self.mean.size:
            raise DataError(
                "statistics must be finite means and as many deviations, none negative. Compute them again."
            )
        self.deviation[self.deviation == 0] = 1
        self.mean.flags.writeable = self.deviation.flags.writeable = False

    @classmethod
    def merged(cls, parts: Iterable[Moments]) -> Statistics:
        """Those of all the parts together."""
        count, mean, squares = Moments()
        for part in (part for part in parts if part.items):
            step, share = part.mean - mean, part.items / (count + part.items)
            squares = squares + part.squares + step**2 * count * share
            count, mean = count + part.items, mean + step * share
        if not count:
            raise DataError("there are no values to take statistics from. Put utterances in the training split.")
        return cls(mean, np.sqrt(squares / count))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Statistics) and self.to_json() == other.to_json()

    def __repr__(self) -> str:
        return f"<Statistics of {len(self.mean)} features>"

    @cached_property
    def tiled(self) -> NDArray[np.float32]:
        """Means and deviations repeated over several frames, so that the padding loop runs on long vectors."""
        return np.tile([self.mean, self.deviation], -(-_TILE // (16 * len(self.mean))) * 16)

    def to_json(self) -> dict[str, list[float]]:
        return {"mean": self.mean.tolist(), "deviation": self.deviation.tolist()}
