"""The orders in which rows meet the batches."""

import numpy as np

from melfeed.chance import key_of, permutation, ranking
from melfeed.planning.batches import Integers
from melfeed.planning.buckets import bucketed
from melfeed.planning.settings import Settings


def ordered(frames: Integers, tokens: Integers, settings: Settings, key: int, offset: float) -> Integers:
    """A permutation of the rows, by `settings.order`."""
    match settings.order:
        case "buckets":
            return bucketed(frames, tokens, settings, key, offset)
        case "similar":
            return _similar(frames, settings, key)
        case "input" | "output":
            lengths = frames if settings.order == "input" else tokens
            return ranking(lengths.copy() if settings.shortest_first else lengths.max(initial=0) - lengths)
        case "shuffle":
            return permutation(key, len(frames))
    return np.arange(len(frames), dtype=np.int64)


def _similar(frames: Integers, settings: Settings, key: int) -> Integers:
    """Parakeet's sampler: shuffle within groups of similar length. The longest rows, left over, stay last."""
    count, size = len(frames), settings.batch_size or 1
    group = settings.batch_group_size or max(size, min(32 * size, count) // size * size)
    places = permutation(key, count)
    order = ranking(frames.copy())[places[ranking(places // group)]]
    if settings.permutate:
        batches = order[: count // group * group].reshape(-1, size)
        batches[:] = batches[permutation(key_of(key, "batches"), len(batches))]
    return order
