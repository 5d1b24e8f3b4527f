"""How many batches every epoch gets, when random packings differ in the number that they need.

Too few, and many draws would be refused, which would bias the weights. Too many, and batches are split for nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from melfeed.chance import total
from melfeed.planning.batches import Batches
from melfeed.planning.cutting import Lengths, capacities
from melfeed.planning.draws import Weights
from melfeed.planning.settings import Settings

_SMALL, _TRIALS = 2000, 12  # up to this many rows, trying that many epochs is cheaper than any wrong estimate
_DEVIATIONS = 4
_OFFSET_SHARE = 0.0015  # the buckets' offset moves the count by about this share, times 1 + mixing


def batch_count(
    first: Batches, needed_in: Callable[[int], int], lengths: Lengths, settings: Settings, weights: Weights | None
) -> int:
    """A number of batches that nearly every draw can be split into, and `first` certainly.

    `needed_in(epoch)` is the number that another epoch's draw needs.
    """
    uneven = settings.budgeted or settings.max_length_in or settings.max_length_out
    if weights is None and not (uneven and settings.order in ("buckets", "shuffle")):
        return len(first)
    if not (uneven or lengths.categories is not None):
        return len(first)
    if len(first.order) <= _SMALL:
        count = max(len(first), *map(needed_in, range(1, _TRIALS)))
    else:
        variance = _from_packing(first) + (0 if weights is None else _from_weights(lengths, settings, weights))
        offset = _OFFSET_SHARE * (1 + settings.mixing) * len(first) if uneven and settings.order == "buckets" else 0
        count = len(first) + math.ceil(_DEVIATIONS * math.sqrt(variance) + offset)
    count += weights is not None  # a rare row may need a batch of its own
    return min(count, int((first.sizes // settings.min_batch_size).sum()))


def _from_packing(batches: Batches) -> float:
    """The variance of the count that shows in how much neighbouring batches differ in size."""
    sizes = batches.sizes[:-2]  # the last are only part full
    steps = np.diff(sizes) / (sizes[1:] + sizes[:-1])
    return 2 * total(steps * steps)


def _from_weights(lengths: Lengths, settings: Settings, weights: Weights) -> float:
    """The variance of the count that comes from which rows are drawn, each filling its share of a batch."""
    shares, expected = 1 / capacities(lengths, settings), weights.expected
    shares -= total(shares * expected) / total(expected)
    return total(shares * shares * (expected if weights.groups is None else expected % 1))
