"""Changing the sample rate."""

import numpy as np
import soxr
from numpy.typing import NDArray


def resampled_length(count: int, rate: float, target: float) -> int:
    """How many samples `resample` makes of `count`.

    >>> resampled_length(44100, 44100, 16000)
    16000
    """
    return int(count * target / rate + 0.5)


def resample(samples: NDArray[np.float32], rate: float, target: float, *, quality: str = "HQ") -> NDArray[np.float32]:
    """Resample along the first axis with soxr. At equal rates the same array comes back.

    >>> resample(np.zeros(480, np.float32), 48000, 16000).shape
    (160,)
    """
    if rate == target:
        return samples
    result: NDArray[np.float32] = soxr.resample(samples, rate, target, quality)
    count = resampled_length(len(samples), rate, target)
    if len(result) < count:  # soxr may round a length that ends in exactly a half either way
        return np.pad(result, [(0, count - len(result))] + [(0, 0)] * (result.ndim - 1))
    return result[:count]
