"""Which rows an epoch holds, when they are not simply all of them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from melfeed.chance import key_of, permutation, ranking, total, uniform
from melfeed.errors import OptionError
from melfeed.planning.batches import Integers


@dataclass(frozen=True)
class Weights:
    """How often each row is expected in an epoch, which holds their rounded sum.

    Without `groups` the draws are independent, with replacement. With them, every row and every group comes as
    near to its expectation as whole numbers allow.
    """

    expected: NDArray[np.float64]
    groups: Integers | None = None

    def __post_init__(self) -> None:
        if not ((self.expected >= 0).all() and 0.5 < self.expected.sum() < max(2**24, 64 * len(self.expected))):
            raise OptionError(
                f"the least weight is {min(self.expected, default=0):g} and their sum {self.expected.sum():g}. Each is "
                "how often its utterance is drawn in an epoch: none may be negative, and their sum is the epoch's size."
            )

    def draw(self, key: int) -> Integers:
        """The rows of one epoch, in ascending order."""
        count = len(self.expected)
        size = round(total(self.expected))
        if self.groups is None:
            rows, points = np.arange(count), np.sort(uniform(key, size))
        else:
            rows = permutation(key_of(key, "rows"), count)
            rows, points = rows[ranking(self.groups[rows])], (np.arange(size) + uniform(key, 1)) / size
        edges = np.cumsum(self.expected[rows])
        chosen: Integers = edges.searchsorted(np.minimum(points * edges[-1], np.nextafter(edges[-1], 0)), side="right")
        return np.sort(rows[chosen])


def occurrences(order: Integers) -> Integers:
    """For each place in `order`, how many times its row came before.

    >>> occurrences(np.array([7, 3, 7, 7]))
    array([0, 0, 1, 2])
    """
    places = ranking(order.copy())
    sizes = np.bincount(order)
    counts = np.empty_like(order)
    counts[places] = np.arange(len(order)) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    return counts
