"""Small loops over padded batches. They keep the GIL, since getting it back would cost more than they do."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel

Integers = NDArray[np.int64]


@kernel(nogil=False)
def first_wrong_total(durations: Integers, frames: Integers) -> int:
    """The first row whose durations are negative or do not sum to its frames, or -1."""
    for row in range(len(frames)):
        total = lowest = 0
        for duration in durations[row]:
            total += duration
            lowest = min(lowest, duration)
        if total != frames[row] or lowest < 0:
            return row
    return -1


@kernel(nogil=False)
def place_windows(
    frames: Integers, samples: Integers, keys: Integers, width: int, hop: int, origin: int
) -> tuple[Integers, Integers, Integers, Integers, bool]:
    """Each window's first frame, first sample, frames and samples, and whether any has fewer than `width` frames.

    Frame 0 starts at sample `origin`. A row's key chooses its window; with no keys, each is the middle one.
    """
    starts, begins = np.empty_like(frames), np.empty_like(frames)
    kept_frames, kept_samples = np.empty_like(frames), np.empty_like(frames)
    first, short = max(0, -origin // hop), False
    for k in range(len(frames)):
        # Windows keep to the frames that have all their samples, unless those are too few.
        spare = max(min(frames[k], (samples[k] - origin) // hop) - (first + width), 0)
        start = first + (keys[k] % (spare + 1) if len(keys) else spare // 2)
        starts[k], begins[k] = min(start, frames[k]), min(origin + start * hop, samples[k])
        kept_frames[k] = min(frames[k] - starts[k], width)
        kept_samples[k] = min(samples[k] - begins[k], kept_frames[k] * hop)
        short = short or kept_frames[k] < width
    return starts, begins, kept_frames, kept_samples, short
