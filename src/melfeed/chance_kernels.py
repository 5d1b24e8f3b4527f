"""The generator behind `chance`: SplitMix64, which gives any member of its sequence directly."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel


@kernel()
def draw(key: int, index: int) -> int:
    """The `index`th number of the sequence `key`, uniform below 2**31."""
    z = np.uint64(key) + np.uint64(index + 1) * np.uint64(0x9E3779B97F4A7C15)
    z = (z ^ (z >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    z = (z ^ (z >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(z >> np.uint64(33))  # type: ignore[return-value]


@kernel()
def fill_noise(key: int, out: NDArray[np.int64]) -> None:
    for index in range(len(out)):
        out[index] = draw(key, index)
