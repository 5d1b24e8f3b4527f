"""ERNIE-SAT's masks and segment numbers."""

import math

import numpy as np
from numpy.typing import NDArray

from melfeed.chance_kernels import draw
from melfeed.jit import kernel

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]


@kernel(inline="always")
def _chosen(key: int, index: int, wanted: int, among: int) -> bool:
    """True with probability wanted / among. Asked of each candidate in turn, it picks a uniform subset."""
    return (draw(key, index) * among) >> 31 < wanted


@kernel(nogil=False)
def mask_runs(keys: Integers, counts: Integers, share: float, mean_runs: NDArray[np.float64], out: Flags) -> None:
    """Mask `share` of each row's first `counts` items, in runs that alternate with unmasked ones.

    Every way to cut the masked items into runs, and the others likewise, is equally likely.
    """
    for row in range(len(keys)):
        count = counts[row]
        if count < 2 or share == 0:
            continue
        masked = min(max(round(count * share), 1), count - 1)
        runs = min(max(1, round(masked / mean_runs[row])), masked, count - masked)
        # For the kind of run that this item is in, and for the other kind: items and cuts still to place.
        items, cuts, other_items, other_cuts, masking = count - masked, runs - 1, masked, runs - 1, False
        for index in range(count):
            out[row, index] = masking
            items -= 1
            if items == 0 or _chosen(keys[row], index, cuts, items):
                items, cuts, other_items, other_cuts, masking = other_items, other_cuts, items, cuts - 1, not masking


@kernel(nogil=False)
def mask_others(keys: Integers, counts: Integers, share: float, taken: Flags, out: Flags) -> None:
    """Mask `share` of each row's first `counts` items, rounded up, chosen uniformly from those not `taken`."""
    for row in range(len(keys)):
        if counts[row] < 2:
            continue
        wanted, among = math.ceil(counts[row] * share), 0
        for index in range(counts[row]):
            among += not taken[row, index]
        for index in range(counts[row]):
            if not taken[row, index]:
                out[row, index] = _chosen(keys[row], index, wanted, among)
                wanted -= out[row, index]
                among -= 1


@kernel(nogil=False)
def paint(starts: Integers, ends: Integers, values: Integers, frames: Integers, out: Integers | Flags) -> None:
    """Give the frames of each span its value, unless that is 0. Spans are cut at the row's number of frames."""
    for row in range(len(frames)):
        for span in range(values.shape[1]):
            if values[row, span]:
                for frame in range(max(starts[row, span], 0), min(ends[row, span], frames[row])):
                    out[row, frame] = values[row, span]
