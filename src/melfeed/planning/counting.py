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
    changing = settings.order in ("buckets", "shuffle") or lengths.drawn is not None
    if weights is None and not (uneven and changing):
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


def with_drawn_lengths(
    count: int,
    first: Batches,
    slowest: Callable[[], int],
    lengths: Lengths,
    settings: Settings,
    weights: Weights | None,
) -> int:
    """`count`, raised for an epoch whose rows happen to come out long: unlike a packing, those are not drawn again.

    `slowest()` is the number of batches that the longest that they can be would need.
    """
    # A row's distance from its bound has, on average, well over twice the variance of its share of a batch.
    distances = 1 / capacities(lengths, settings) - 1 / capacities(lengths.in_epoch(0), settings)
    variance = total(distances * distances * (1 if weights is None else weights.expected))
    raised = count + math.ceil(_DEVIATIONS / 2 * math.sqrt(variance))
    if len(first.order) <= _SMALL:
        raised = max(count, min(raised + 1, slowest()))
    return min(raised, int((first.sizes // settings.min_batch_size).sum()))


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
