"""The loops of intensity and harmonicity."""

import numpy as np
from numpy.typing import NDArray

from melfeed.jit import kernel

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Ints = NDArray[np.int64]

_ANY_ORDER = {"reassoc", "contract"}  # sums may be vectorised, and NaN still spreads
_DRIFT = 0.25  # how far, in periods, a peak may lie from where the pitch puts it


@kernel(fastmath=_ANY_ORDER)
def powers(samples: Floats, centres: Ints, window: Floats) -> Doubles:
    """The weighted mean square of the samples around each centre, less their mean. The ends cut the window."""
    half = len(window) // 2
    out = np.zeros(len(centres))
    for frame in range(len(centres)):
        first = centres[frame] - half
        part = samples[max(first, 0) : max(first + len(window), 0)]
        weights = window[max(-first, 0) :]
        total = power = weight = np.float32(0)
        for j in range(len(part)):
            total += part[j]
        mean = total / np.float32(max(len(part), 1))
        for j in range(len(part)):
            power += (part[j] - mean) * (part[j] - mean) * weights[j]
            weight += weights[j]
        if len(part):
            out[frame] = power / weight
    return out


@kernel(fastmath=_ANY_ORDER)
def _correlation(part: Floats, width: int, energy: float, lag: int, known: Doubles) -> float:
    """Of the first `width` samples with those `lag` later. `known` remembers it, and holds 2 until then."""
    lag = abs(lag)
    if known[lag] == 2:
        later = part[lag:]
        product = power = np.float32(0)
        for j in range(width):
            product += part[j] * later[j]
            power += later[j] * later[j]
        known[lag] = product / (np.sqrt(energy * power) + 1e-30)
    return known[lag]  # type: ignore[no-any-return]


@kernel(fastmath=_ANY_ORDER)
def _centred(samples: Floats, centre: int, width: int, out: Floats) -> float:
    """Copy from `width` before the centre on, less the mean. Return the energy of the first `width` samples."""
    first = centre - width
    part, inside = samples[max(first, 0) : max(first + len(out), 0)], out[max(-first, 0) :]
    count = min(len(part), 2 * width)
    total = energy = np.float32(0)
    for j in range(count):
        total += part[j]
    for j in range(len(out)):
        out[j] = 0
    mean = total / np.float32(max(count, 1))
    for j in range(len(part)):
        inside[j] = part[j] - mean
    for j in range(width):
        energy += out[j] * out[j]
    return float(energy)


@kernel(fastmath={"contract"})
def correlations(samples: Floats, centres: Ints, periods: Doubles, longest: int, interpolator: Doubles) -> Doubles:
    """Each frame's highest correlation at a multiple of its period, up to a lag of `longest` or of one period."""
    out = np.zeros(len(centres))
    taps, places = interpolator.shape
    curve = np.empty(places)
    for frame in range(len(centres)):
        period = periods[frame]
        width = max(longest, int(period) + 1)
        known = np.full(width + int(_DRIFT * period) + taps + 2, 2.0)
        part = np.empty(width + len(known), np.float32)
        energy = _centred(samples, centres[frame], width, part)
        if not energy < np.inf:
            out[frame] = np.nan
            continue
        expected = period
        while expected <= width:
            lag = round(expected)
            for step in (1, -1):
                while abs(lag + step - expected) <= _DRIFT * period and (
                    _correlation(part, width, energy, lag + step, known) > _correlation(part, width, energy, lag, known)
                ):
                    lag += step
            for j in range(places):
                curve[j] = 0
            for tap in range(taps):
                value = _correlation(part, width, energy, lag + tap - taps // 2, known)
                for j in range(places):
                    curve[j] += value * interpolator[tap, j]
            for j in range(places):
                out[frame] = max(out[frame], curve[j])
            expected = lag + period
    return out
