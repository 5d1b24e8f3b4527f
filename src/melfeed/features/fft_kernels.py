"""The Fourier transform of sixteen frames at once, one in each lane.

A library FFT takes longer than all the rest of a log-mel, and would need the GIL between blocks. Here a block
stays in the cache from its samples to its bands. A complex point is a row of real parts, then a row of
imaginary parts. `roots[k]` holds the real and imaginary part of exp(-2πik/points).
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.features.lane_kernels import LANES, load, spread, store
from melfeed.jit import kernel

Floats = NDArray[np.float32]
POINT = 2 * LANES


@kernel(forceinline=True)
def _store_turned(data: Floats, at: int, real: Any, imag: Any, roots: Floats, k: int) -> None:
    cos, sin = spread(roots[np.uintp(k), 0]), spread(roots[np.uintp(k), 1])
    store(data, at, real * cos - imag * sin)
    store(data, at + LANES, real * sin + imag * cos)


@kernel()
def _split_in_two(data: Floats, points: int) -> None:
    for a in range(0, points * POINT, 2 * POINT):
        for at in (a, a + LANES):
            first, second = load(data, at), load(data, at + POINT)
            store(data, at, first + second)
            store(data, at + POINT, first - second)


@kernel()
def _split_in_four(data: Floats, points: int, size: int, roots: Floats) -> None:
    gap, turn = size // 4 * POINT, points // size
    for group in range(turn):
        for j in range(size // 4):
            a = (group * size + j) * POINT
            b, c, d = a + gap, a + 2 * gap, a + 3 * gap
            ar, ai, br, bi = load(data, a), load(data, a + LANES), load(data, b), load(data, b + LANES)
            cr, ci, dr, di = load(data, c), load(data, c + LANES), load(data, d), load(data, d + LANES)
            ar, ai, cr, ci = ar + cr, ai + ci, ar - cr, ai - ci
            br, bi, dr, di = br + dr, bi + di, br - dr, bi - di
            store(data, a, ar + br)
            store(data, a + LANES, ai + bi)
            _store_turned(data, b, cr + di, ci - dr, roots, j * turn)
            _store_turned(data, c, ar - br, ai - bi, roots, 2 * j * turn)
            _store_turned(data, d, cr - di, ci + dr, roots, 3 * j * turn)


@kernel()
def _split_in_any(data: Floats, points: int, size: int, radix: int, roots: Floats, spare: Floats) -> None:
    gap, turn, sector = size // radix * POINT, points // size, points // radix
    for group in range(turn):
        for j in range(size // radix):
            at = (group * size + j) * POINT
            for p in range(radix):
                store(spare, p * POINT, load(data, at + p * gap))
                store(spare, p * POINT + LANES, load(data, at + p * gap + LANES))
            for q in range(radix):
                real, imag, k = load(spare, 0), load(spare, LANES), 0
                for p in range(1, radix):
                    k += q * sector
                    k -= points if k >= points else 0
                    cos, sin = spread(roots[np.uintp(k), 0]), spread(roots[np.uintp(k), 1])
                    x, y = load(spare, p * POINT), load(spare, p * POINT + LANES)
                    real, imag = real + x * cos - y * sin, imag + x * sin + y * cos
                _store_turned(data, at + q * gap, real, imag, roots, q * j * turn)


@kernel()
def fft(data: Floats, radices: NDArray[np.int64], roots: Floats, spare: Floats) -> None:
    """Transform in place by decimation in frequency, which leaves the points in digit-reversed order.

    The radices multiply to the number of points. A radix of 2 may only come last, where it needs no roots.
    """
    points = size = len(roots)
    for radix in radices:
        if radix == 4:
            _split_in_four(data, points, size, roots)
        elif radix == 2:
            _split_in_two(data, points)
        else:
            _split_in_any(data, points, size, radix, roots, spare)
        size //= radix
