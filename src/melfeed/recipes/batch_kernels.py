"""Small loops over padded batches. They keep the GIL, since getting it back would cost more than they do."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel


@kernel(nogil=False)
def first_wrong_total(durations: NDArray[np.int64], frames: NDArray[np.int64]) -> int:
    """The first row whose durations are negative or do not sum to its frames, or -1."""
    for row in range(len(frames)):
        total = lowest = 0
        for duration in durations[row]:
            total += duration
            lowest = min(lowest, duration)
        if total != frames[row] or lowest < 0:
            return row
    return -1
