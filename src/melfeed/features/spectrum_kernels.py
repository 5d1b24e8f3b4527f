"""Samples to spectra, energies and mel bands in one pass, a block of sixteen frames at a time.

Within a block, row j holds sample or bin j of every frame.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.features.fft_kernels import POINT, Floats, fft
from melfeed.features.lane_kernels import LANES, load, maximum, spread, sqrt, store, transpose
from melfeed.jit import kernel

Ints = NDArray[np.int64]
TINY = 1e-10
ZEROS, REFLECT, MIRROR = range(3)  # what lies before a b c: 0 0, c b, or b a


@kernel()
def _rows(count: int) -> Floats:
    """Room for `count` rows and the overhang of a transposed square, starting on a cache line."""
    room = np.empty((count + LANES + 1) * LANES, np.float32)
    return room[-np.intp(room.ctypes.data) % 64 // 4 :]


@kernel()
def _pad(samples: Floats, start: int, edges: int, emphasis: np.float32, out: Floats) -> None:
    """Copy the pre-emphasised signal from `start` on, with `edges` beyond its ends."""
    count = len(samples)
    repeats = int(edges == MIRROR)
    period = max(1, 2 * (count - 1 + repeats))
    low = min(max(1 - start, 0), len(out))
    high = low + max(min(count - start, len(out)) - low, 0) // LANES * LANES
    for j in range(low, high, LANES):
        store(out, j, load(samples, start + j) - spread(emphasis) * load(samples, start + j - 1))
    for begin, end in ((0, low), (high, len(out))):
        for j in range(begin, end):
            i = start + j
            if edges != ZEROS and not 0 <= i < count:
                i = max(i, -repeats - i)
                i = i if i < period else i % period
                i = min(i, period - repeats - i)
            value = samples[i] if 0 <= i < count else np.float32(0)
            out[j] = value - emphasis * samples[i - 1] if 0 < i < count else value


@kernel()
def _mean(data: Floats, count: int) -> Any:
    total = spread(0)
    for j in range(count):
        total = total + load(data, j * LANES)
    return total * spread(1 / count)


@kernel()
def _squares(data: Floats, count: int, mean: Any) -> Any:
    total = spread(0)
    for j in range(count):
        value = load(data, j * LANES) - mean
        total = total + value * value
    return total


@kernel()
def _shape(data: Floats, window: Floats, mean: Any, emphasis: np.float32, points: int, n_fft: int) -> None:
    """Take off each frame's mean, pre-emphasise and window it, and lay it out as complex points."""
    zero = spread(0)
    previous = load(data, 0) - mean
    for j in range(len(window)):
        value = load(data, j * LANES) - mean
        store(data, j * LANES, (value - spread(emphasis) * previous) * spread(window[j]))
        previous = value
    for j in range(len(window), n_fft):
        store(data, j * LANES, zero)
    if points == n_fft:  # an odd length cannot pair its samples as real and imaginary parts
        for j in range(n_fft - 1, -1, -1):
            store(data, j * POINT, load(data, j * LANES))
            store(data, j * POINT + LANES, zero)


@kernel()
def _bins(data: Floats, places: Ints, turns: Floats, power: Floats, parts: Floats, keep_parts: bool) -> Any:
    """Untangle the spectra of the even and the odd samples into each bin's power. Return their sum."""
    total, half = spread(0), spread(0.5)
    for k in range(len(turns)):
        a, b = places[k, 0] * POINT, places[k, 1] * POINT
        ar, ai, br, bi = load(data, a), load(data, a + LANES), load(data, b), load(data, b + LANES)
        cos, sin = spread(turns[k, 0]), spread(turns[k, 1])
        odd_real, odd_imag = ai + bi, br - ar
        real = (ar + br + cos * odd_real - sin * odd_imag) * half
        imag = (ai - bi + cos * odd_imag + sin * odd_real) * half
        if keep_parts:
            store(parts, k * POINT, real)
            store(parts, k * POINT + LANES, imag)
        value = real * real + imag * imag
        store(power, k * LANES, value)
        total = total + value
    return total


@kernel()
def _bands(values: Floats, spans: Ints, weights: Floats, floor: np.float32, out: Floats) -> None:
    at = np.uintp(0)
    for band in range(len(spans)):
        total = spread(0)
        for k in range(spans[band, 0], spans[band, 1]):
            total = total + spread(weights[at]) * load(values, k * LANES)
            at += np.uintp(1)
        store(out, band * LANES, maximum(total, spread(floor)))


@kernel()
def _deliver(rows: Floats, out: Floats, first: int) -> None:
    """Write a block's frames into `out`, from frame `first` on."""
    count, width = min(LANES, len(out) - first), out.shape[1]
    if count == LANES and width >= LANES:
        for j in range(0, width, LANES):
            at = min(j, width - LANES)
            transpose(rows, at * LANES, LANES, out, first * width + at, width)
    else:
        for lane in range(count):
            for j in range(width):
                out[first + lane, j] = rows[j * LANES + lane]


@kernel()
def spectra(
    samples: Floats,
    framing: tuple[int, int, int, int, bool, np.float32, np.float32],
    window: Floats,
    plan: tuple[Ints, Floats, Ints, Floats],
    bank: tuple[Ints, Floats, np.float32, np.float32, bool],
    dither: tuple[Floats, Ints, np.float32],
    energy: Floats,
    mel: Floats,
    linear: Floats,
    parts: Floats,
    sums: tuple[Floats, np.float32],
) -> bool:
    """Fill `energy`, and each of the other outputs that has rows. Return whether all of it is finite."""
    start, hop, n_fft, edges, remove_dc, signal_emphasis, frame_emphasis = framing
    radices, roots, places, turns = plan
    spans, weights, epsilon, floor, of_power = bank
    noise, noise_starts, noise_gain = dither
    squares, raw_gain = sums  # a gain of 0 asks for the squares of the windowed frame
    points, bins, width = len(roots), len(turns), len(window)
    data, spare, power, bands = _rows(2 * points), _rows(2 * points + 2), _rows(bins), _rows(len(spans))
    span = np.empty((LANES - 1) * hop + width + LANES, np.float32)
    finite = True
    for first in range(0, len(energy), LANES):
        _pad(samples, start + first * hop, edges, signal_emphasis, span)
        for j in range(0, width, LANES):
            transpose(span, j, hop, data, j * LANES, LANES)
        if len(noise_starts):
            at = noise_starts[first // LANES]
            for j in range(0, width * LANES, LANES):
                store(data, j, load(data, j) + spread(noise_gain) * load(noise, at + j))
        mean = _mean(data, width) if remove_dc else spread(0)
        if len(squares) and raw_gain:
            store(bands, 0, _squares(data, width, mean) * spread(raw_gain))
        _shape(data, window, mean, frame_emphasis, points, n_fft)
        if len(squares) and not raw_gain:
            store(bands, 0, _squares(data, 2 * points, spread(0)))
        for lane in range(min(LANES, len(squares) - first)):
            squares[first + lane] = bands[lane]
        fft(data, radices, roots, spare)
        store(bands, 0, _bins(data, places, turns, power, spare, len(parts) > 0))
        for lane in range(min(LANES, len(energy) - first)):
            finite &= bands[lane] < np.inf
            energy[first + lane] = np.sqrt(max(bands[lane], np.float32(TINY)))
        _deliver(spare, parts, first)
        if len(linear) or not of_power:
            for j in range(0, bins * LANES, LANES):
                store(data, j, sqrt(load(power, j) + spread(epsilon)))
            _deliver(data, linear, first)
        _bands(power if of_power else data, spans, weights, floor, bands)
        _deliver(bands, mel, first)
    return finite
