"""Finding the parts of a Snappy stream that unpack on their own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel


@kernel()
def find_blocks(data: NDArray[np.uint8], position: int, total: int, block: int, starts: NDArray[np.int64]) -> bool:
    """Note where each `block` bytes of the `total` output start in `data`, and where the last ends.

    False if the stream is damaged, or if any block depends on another. `starts` has room for every block, plus one.
    """
    made = found = 0
    while made < total:
        if made > found * block or position >= len(data):
            return False
        if made == found * block:
            starts[found] = position
            found += 1
        tag: Any = np.int64(data[position])
        kind, high = tag & 3, tag >> 2
        extra = max(high - 59, 0) if kind == 0 else 1 << (kind - 1)
        if position + extra >= len(data):
            return False
        number: Any = 0
        for k in range(extra):
            number |= np.int64(data[position + 1 + k]) << (8 * k)
        position += 1 + extra
        if kind == 0:  # bytes as they are
            length = (number if extra else high) + 1
            position += length
        else:  # a copy of earlier output
            length, distance = (4 + (high & 7), (high >> 3) << 8 | number) if kind == 1 else (high + 1, number)
            if distance > made - (found - 1) * block:
                return False
        made += length
    starts[found] = position
    return made == total and made <= found * block and position == len(data)
