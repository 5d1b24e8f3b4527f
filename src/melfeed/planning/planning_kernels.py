"""The planner's loops. They use integers only, so that every machine makes the same plan."""

import numpy as np
from numpy.typing import NDArray

from melfeed.chance_kernels import draw
from melfeed.jit import kernel

Integers = NDArray[np.int64]

_AHEAD = 1024


@kernel()
def log2(length: int) -> int:
    """About 65,536 times log2(length + 1): the bits of a float, with a parabola to straighten each octave."""
    bits = np.float64(length + 1).view(np.int64)
    fraction = (bits >> 36) & 65535
    return (bits >> 36) - (1023 << 16) + ((fraction * (65536 - fraction) * 355) >> 26)  # type: ignore[return-value]


@kernel()
def count_by_log2(lengths: Integers, shift: int, out: Integers) -> None:
    for length in lengths:
        out[log2(length) >> shift] += 1


@kernel()
def bucket_keys(frames: Integers, tokens: Integers, buckets: Integers, jitter: int, key: int, out: Integers) -> None:
    """Sort keys below 2**31: `buckets[log2(frames) >> 6]`, then log2(tokens) moved by up to `jitter`.

    Tokens run up one bucket and down the next, so a batch that spans both stays even.
    """
    scale = 2**49 // (jitter + 32 * 65536)
    for i in range(len(out)):
        bucket = buckets[log2(frames[i]) >> 6]
        place = (log2(tokens[i]) + ((draw(key, i) * jitter) >> 31)) * scale >> 32
        out[i] = (bucket << 17) | (place if bucket & 1 else 2**17 - 1 - place)


@kernel()
def cut(order: Integers, frames: Integers, tokens: Integers, sizes: Integers, limits: Integers, out: Integers) -> int:
    """Fill batches in turn with the rows of `order`, write their bounds to `out`, and return their number.

    A batch that starts with row r holds at most sizes[r] rows. Every row must fit the limits alone.
    """
    max_frames, max_tokens, max_both, max_bins, frame_size, token_size, quadratic = limits
    batches = start = longest = most = cost = 0
    near = np.empty((2, _AHEAD), np.int64)
    for i in range(len(order)):
        if i % _AHEAD == 0:  # in a loop with no branches, the processor waits for many rows' memory at once
            for j in range(min(_AHEAD, len(order) - i)):
                near[0, j], near[1, j] = frames[order[i + j]], tokens[order[i + j]]
        length, count = near[0, i % _AHEAD], i - start + 1
        own_cost = length + length * length // quadratic if quadratic else length
        longest, most, cost = max(longest, length), max(most, near[1, i % _AHEAD]), max(cost, own_cost)
        if (
            count > sizes[order[start]]
            or count * cost > max_frames
            or count * most > max_tokens
            or count * (longest + most) > max_both
            or count * (length * frame_size + most * token_size) > max_bins
        ):
            batches += 1
            out[batches] = start = i
            longest, most, cost = length, near[1, i % _AHEAD], own_cost
    if len(order):
        batches += 1
        out[batches] = len(order)
    out[0] = 0
    return batches
