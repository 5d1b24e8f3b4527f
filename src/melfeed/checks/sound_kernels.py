"""One pass over a recording. It is a single call, since threads that trade the GIL at every step gain nothing."""

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.jit import kernel

_SUMS = {"reassoc", "contract"}  # lets sums be vectorised, and keeps NaN
_SILENT_BELOW = 10 ** (-40 / 10)  # of the loudest block's power
_FULL_SCALE, _LEAST_CLIPPED_PEAK = np.float32(0.999), 0.1
_CLEARLY_PERIODIC = 0.8
_MIXER = np.uint64(0xBF58476D1CE4E5B9)


@kernel(fastmath=_SUMS)
def _dot(a: Array, b: Array) -> float:
    total = np.float32(0)
    for k in range(len(a)):
        total += a[k] * b[k]
    return float(total)


@kernel()
def _flat_tops(block: Array, level: float) -> int:
    """How many samples continue a run of three or more at the level."""
    count = run = 0
    for k in range(len(block)):
        run = run + 1 if abs(block[k]) >= level else 0
        count += run >= 3
    return count


@kernel()
def _repeats(part: Array, size: int, shortest: int, longest: int) -> bool:
    """Whether the first `size` samples, having turned against themselves, come again after a period in this range."""
    first, turned = part[:size], False
    energy = _dot(first, first)
    for lag in range(1, min(longest, len(part) - size)):
        later = part[lag : lag + size]
        likeness = _dot(first, later)
        turned = turned or likeness < 0
        if turned and likeness > 0.5 * energy and likeness**2 > _CLEARLY_PERIODIC**2 * energy * _dot(later, later):
            return lag >= shortest
    return False


@kernel()
def measure(samples: Array, size: int, shortest: int, longest: int) -> tuple[float, int, int, int, bool, int]:
    """The peak, the silent blocks of `size` at each end, the clipped samples, and whether the loudest block is voiced.

    Last comes a 62-bit hash of every block's power and peak, which copies share. `size` is from 1 to the length.
    """
    count = -(-len(samples) // size)
    power, tops = np.empty(count, np.float32), np.empty(count, np.uint32)
    top, loudest = np.uint32(0), 0
    for block in range(count):
        part, most = samples[block * size : (block + 1) * size], np.uint32(0)
        bits = part.view(np.uint32)
        for k in range(len(bits)):  # without their signs, floats order as their bits do, with NaN last
            most = max(most, np.uint32(bits[k] & np.uint32(0x7FFFFFFF)))
        power[block], tops[block], top = _dot(part, part), most, max(top, most)
        loudest = block if power[block] > power[loudest] else loudest
    peaks, peak = tops.view(np.float32), np.uint32(top).view(np.float32)
    lead = tail = clipped = 0
    while power[lead] < _SILENT_BELOW * power[loudest]:
        lead += 1
    while power[count - 1 - tail] < _SILENT_BELOW * power[loudest]:
        tail += 1
    level = float(min(peak, _FULL_SCALE))
    for block in range(count):
        if peak >= _LEAST_CLIPPED_PEAK and peaks[block] >= level:
            clipped += _flat_tops(samples[block * size : (block + 1) * size], level)
    mark, powers = np.uint64(len(samples)), power.view(np.uint32)
    for block in range(count):
        mark = (
            mark ^ (mark >> np.uint64(29)) ^ (np.uint64(powers[block]) << np.uint64(32)) ^ np.uint64(tops[block])
        ) * _MIXER
    voiced = _repeats(samples[loudest * size :], size, shortest, longest)
    return float(peak), lead, tail, clipped, voiced, int(mark >> np.uint64(2))
