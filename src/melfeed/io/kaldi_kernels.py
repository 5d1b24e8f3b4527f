"""Unpacking Kaldi's column-wise compressed matrices."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel


@kernel()
def expand_columns(codes: NDArray[np.uint8], knots: NDArray[np.float32], out: NDArray[np.float32]) -> None:
    """Fill `out` (rows, columns) from `codes` (columns, rows) and each column's values at 0, 64, 192 and 255.

    The mix of float32 and float64 is Kaldi's, so that the results are equal to the last bit.
    """
    columns, rows = codes.shape
    table = np.empty((16, 256), np.float32)  # 16 columns make a cache line of `out`, and their table fits L1
    for first in range(0, columns, 16):
        width = min(16, columns - first)
        for column in range(width):
            lowest, low = knots[first + column, 0], knots[first + column, 1]
            high, highest = knots[first + column, 2], knots[first + column, 3]
            for code in range(65):
                table[column, code] = lowest + (low - lowest) * np.float32(code) * (1 / 64)
            for code in range(65, 193):
                table[column, code] = low + (high - low) * np.float32(code - 64) * (1 / 128)
            for code in range(193, 256):
                table[column, code] = high + (highest - high) * np.float32(code - 192) * (1 / 63)
        for row in range(rows):
            for column in range(width):
                at = np.uint64(first + column)  # unsigned, so that Numba does not test for a negative index
                out[row, at] = table[column, codes[at, row]]
