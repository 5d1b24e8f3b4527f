"""The draws that choose between a word's spellings."""

import numpy as np
from numpy.typing import NDArray

from melfeed.chance_kernels import draw
from melfeed.jit import kernel


@kernel(nogil=False)  # getting the GIL back would cost more than a sentence's draws
def tosses(key: int, probability: float, count: int) -> NDArray[np.bool_]:
    """`count` flags from the sequence `key`, each true with `probability`."""
    out = np.empty(count, np.bool_)
    for index in range(count):
        out[index] = draw(key, index) < probability * 2**31
    return out
