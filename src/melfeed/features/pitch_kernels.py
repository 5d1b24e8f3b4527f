"""The pitch tracker's loops. `pitch_plan` describes the workspace and the tables that they follow.

Every hot loop runs along a row of the workspace, where each column is one block of time, so that it fills
the processor's vectors. Periods are natural logarithms of seconds, and levels of mean squares.
"""

import numpy as np
from numpy.typing import NDArray

from melfeed.features.pitch_plan import BEST, COLUMNS, INPUT, KEPT, ROW, RUN, SMOOTH, SUMS, TAPS
from melfeed.jit import kernel

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
f32 = np.float32
# Without reference counts, a view of a row costs nothing.
inner = kernel(fastmath=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)

FLOOR = 1e-11  # a power, relative to the largest sample's, well above the filters' rounding errors
# A candidate is one integer that sorts by score: the score above, and the period in the low 16 bits.
SCORE_UNIT = 8192.0
PERIOD_UNIT = 8192.0
SHORTEST = -10.0

# The weights below are in units of correlation, and were fitted together to minimise frame error.
SHARPEN = 0.3  # sets a nearly perfect correlation apart from a good one
JUMP = 1.0  # for each unit of change in the period
LEAP = 1.0  # the most that a change of period costs
SWITCH = 0.5  # between voiced and unvoiced
UNVOICED = 0.5  # the score of an unvoiced block, which rises with each of the following
QUIET = 0.02  # the level's distance below the loudest voice
FAINT = 0.3
FAINT_FROM = 8.0  # and more steeply beyond this distance
HUM = 0.3
HUM_FROM = 5.0  # or beyond this one, for pitches as low as the mains'
FADING = 0.05  # the distance below the level just before
FADING_RATE = 0.1
RISING = 0.05  # and just after
RISING_RATE = 0.1
DIP = 4.0  # the most that either of these two counts
HISS = 0.1  # the share of the power that the tilt removed
HISS_MOST = 2.0


@inner
def _load(samples: Floats, scale: float, start: int, block: int, work: Floats, columns: int) -> None:
    """Lay consecutive blocks side by side. The end samples are held, so an offset makes no step."""
    last = len(samples) - 1
    for row in range(block):
        out = work[INPUT + row * ROW :]
        if start >= 0 and start + columns * block <= last:
            for c in range(columns):
                out[c] = samples[np.uint64(start + row + c * block)] * f32(scale)
        else:
            for c in range(columns):
                out[c] = samples[np.uint64(min(max(start + row + c * block, 0), last))] * f32(scale)


@inner
def _filter(
    work: Floats, steps: Ints, weights: Floats, start: int, stop: int, shift: int, columns: int
) -> None:
    """Each step sets a row to a weighted sum of rows, or adds that sum to it."""
    for i in range(start, stop):
        at, out, keep = steps[i], work[steps[i, TAPS] + shift :], weights[i, TAPS]
        x0, x1, x2, x3 = (
            work[at[0] + shift :],
            work[at[1] + shift :],
            work[at[2] + shift :],
            work[at[3] + shift :],
        )
        x4, x5, x6, x7 = (
            work[at[4] + shift :],
            work[at[5] + shift :],
            work[at[6] + shift :],
            work[at[7] + shift :],
        )
        w0, w1, w2, w3 = weights[i, 0], weights[i, 1], weights[i, 2], weights[i, 3]
        w4, w5, w6, w7 = weights[i, 4], weights[i, 5], weights[i, 6], weights[i, 7]
        for c in range(columns):
            half = keep * out[c] + w0 * x0[c] + w1 * x1[c] + w2 * x2[c] + w3 * x3[c]
            out[c] = half + w4 * x4[c] + w5 * x5[c] + w6 * x6[c] + w7 * x7[c]


@inner
def _products(early: Floats, late: Floats, sums: Floats, keep: bool, columns: int) -> None:
    """Each block's sums of early * late, early * early and late * late."""
    for c in range(columns):
        cross, first, second = sums[c] * f32(keep), sums[ROW + c] * f32(keep), sums[2 * ROW + c] * f32(keep)
        for row in range(RUN):
            a, b = early[row * ROW + c], late[row * ROW + c]
            cross += a * b
            first += a * a
            second += b * b
        sums[c], sums[ROW + c], sums[2 * ROW + c] = cross, first, second


@inner
def _normalize(sums: Floats, out: Floats, columns: int) -> None:
    for c in range(columns):
        out[c] = sums[c] / np.sqrt((sums[ROW + c] + f32(FLOOR)) * (sums[2 * ROW + c] + f32(FLOOR)))


@inner
def _keep_peaks(before: Floats, here: Floats, after: Floats, peak: Floats, best: Ints, columns: int) -> None:
    """Where the correlation peaks at this lag, enter the peak among the block's best."""
    period, spacing, favour = peak[0], peak[1], peak[2]
    for c in range(columns):
        a, b, d = before[c], here[c], after[c]
        bend = max(b + b - a - d, f32(1e-9))
        shift = min(max(f32(0.5) * (d - a) / bend, f32(-0.5)), f32(0.5))
        # A parabola, with the first terms that turn it into a cosine: the peak may be three samples wide.
        sharp = min(bend, f32(2.0))
        height = min(b + f32(0.25) * (d - a) * shift * (f32(1.0) + f32(0.3) * sharp), f32(1.0))
        shift *= spacing * (f32(1.0) + sharp * (f32(0.25) - shift * shift) * (f32(0.333) + f32(0.1) * sharp))
        square = height * height
        score = (height + f32(SHARPEN) * square * square) * favour
        place = period - f32(SHORTEST) + shift * (f32(1.0) - f32(0.5) * shift)
        entry = np.int32(
            np.int32(score * f32(SCORE_UNIT)) << 16 | np.int32(place * f32(PERIOD_UNIT) + f32(0.5))
        )
        entry = entry if (b > a) & (b >= d) & (b > 0) else np.int32(0)
        for k in range(KEPT):
            held = best[k * ROW + c]
            best[k * ROW + c] = max(held, entry)
            entry = min(held, entry)


@inner
def _score(candidate: np.int32) -> np.float32:
    return f32(candidate >> 16) * f32(1 / SCORE_UNIT)


@inner
def _period(candidate: np.int32) -> np.float32:
    return f32(candidate & 0xFFFF) * f32(1 / PERIOD_UNIT) + f32(SHORTEST)


@inner
def _judge_levels(candidates: Ints, levels: Floats) -> None:
    """Turn each block's two levels into the score of calling it unvoiced and the cost of calling it hum."""
    blocks = len(levels)
    # The loudest voice must be periodic and last 80 ms, so a click or a burst of noise cannot be it.
    loudest = f32(-100.0)
    for t in range(8, blocks - 8):
        if _score(min(candidates[t - 8, 0], candidates[t, 0], candidates[t + 8, 0])) > 0.8:
            loudest = max(loudest, min(levels[t - 8, 0], levels[t, 0], levels[t + 8, 0]))
    near = f32(-100.0)
    for t in range(blocks):
        whole, low = levels[t, 0], levels[t, 1]
        near = max(near - f32(FADING_RATE), low)
        below = max(loudest - whole, f32(0.0))
        score = UNVOICED + QUIET * below + FAINT * max(below - FAINT_FROM, 0.0)
        levels[t, 2] = score + FADING * min(near - low, DIP) + HISS * min(whole - low, HISS_MOST)
        levels[t, 0] = HUM * max(below - HUM_FROM, 0.0)
    near = f32(-100.0)
    for t in range(blocks - 1, -1, -1):
        near = max(near - f32(RISING_RATE), levels[t, 1])
        levels[t, 2] += RISING * min(near - levels[t, 1], DIP)


@inner
def _choose_path(candidates: Ints, levels: Floats, totals: Floats, periods: Floats) -> None:
    """Viterbi's search through the candidates and the unvoiced state. An unvoiced block gets the period 0."""
    blocks = len(levels)
    mains = f32(np.log(1 / 64))
    for t in range(1, blocks):
        top = max(totals[t - 1, 0], totals[t - 1, 1], totals[t - 1, 2], totals[t - 1, 3])
        rest = totals[t - 1, KEPT]
        base = max(top, rest)  # subtracted, so that totals stay small enough for float32
        totals[t, KEPT] = max(rest, top - f32(SWITCH)) + levels[t, 2] - base
        for k in range(KEPT):
            period = _period(candidates[t, k])
            total = max(rest - f32(SWITCH), top - f32(LEAP))
            for j in range(KEPT):
                total = max(total, totals[t - 1, j] - f32(JUMP) * abs(period - _period(candidates[t - 1, j])))
            total += _score(candidates[t, k]) - base - (levels[t, 0] if period > mains else f32(0.0))
            totals[t, k] = total if candidates[t, k] else f32(-100.0)
    chosen = f32(0.0)
    for t in range(blocks - 1, -1, -1):
        later, chosen = chosen, f32(0.0)
        top = totals[t, KEPT] - (f32(SWITCH) if later else f32(0.0))
        for k in range(KEPT):
            period = _period(candidates[t, k])
            total = totals[t, k] - (min(f32(JUMP) * abs(period - later), f32(LEAP)) if later else f32(SWITCH))
            if total > top and candidates[t, k]:
                top, chosen = total, period
        periods[t] = chosen


@inner
def _sample(periods: Floats, first: float, step: float, fmin: float, fmax: float, out: Floats) -> None:
    """Read the path at first + i * step, in blocks from the start, never blending across a break."""
    last = len(periods) - 1
    for i in range(len(out)):
        at = first + i * step
        if -1.0 <= at <= last + 1.0:
            at = min(max(at, 0.0), last)
            left, part = int(at), at - int(at)
            a, b = periods[left], periods[min(left + 1, last)]
            period = a + (b - a) * part if abs(b - a) < 0.2 else (a if part < 0.5 else b)
            if period:
                out[i] = min(max(np.exp(f32(-period)), fmin), fmax)


@inner
def _largest_bits(bits: Ints) -> np.int32:
    """Floats sort by magnitude as their bits do, with infinity and NaN last."""
    largest = np.int32(0)
    for i in range(len(bits)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    return largest


@kernel(fastmath=True)
def track(
    samples, steps, weights, lags, pairs, peaks, triples, block, margin, size, first, step, fmin, fmax, out
):
    """Fill `out` with pitches. False if a sample is not finite."""
    largest = _largest_bits(samples.view(np.int32))
    if largest >= 0x7F800000:
        return False
    scale = 1 / max(np.int32(largest).view(np.float32), 1e-37)
    blocks = -(-len(samples) // block)
    work = np.zeros(size, np.float32)
    best = work[BEST:].view(np.int32)
    candidates = np.zeros((blocks, KEPT), np.int32)
    levels = np.zeros((blocks, 3), np.float32)
    for start in range(0, blocks, COLUMNS - 2 * margin):
        count = min(COLUMNS - 2 * margin, blocks - start)
        columns = (count + 2 * margin + 31) // 32 * 32
        _load(samples, scale, (start - margin) * block, block, work, columns)
        _filter(work, steps, weights, np.int32(0), lags[0, 0], np.int64(0), columns)
        for i in range(len(lags)):
            for p in range(lags[i, 2], lags[i, 3]):
                _products(work[pairs[p, 0] :], work[pairs[p, 1] :], work[SUMS:], p > lags[i, 2], columns)
            for row in range(3):
                _filter(work, steps, weights, lags[i, 0], lags[i, 1], row * ROW, columns)
            _normalize(work[SMOOTH:], work[lags[i, 4] :], columns)
        for c in range(KEPT * ROW):
            best[c] = 0
        for i in range(len(peaks)):
            _keep_peaks(
                work[triples[i, 0] :], work[triples[i, 1] :], work[triples[i, 2] :], peaks[i], best, columns
            )
        for c in range(count):
            for k in range(KEPT):
                candidates[start + c, k] = best[k * ROW + margin + c]
            for k in range(2):
                levels[start + c, k] = np.log(work[SMOOTH + (k + 1) * ROW + margin + c] + f32(FLOOR))
    periods = np.zeros(blocks, np.float32)
    _judge_levels(candidates, levels)
    _choose_path(candidates, levels, np.zeros((blocks, KEPT + 1), np.float32), periods)
    _sample(periods, first, step, fmin, fmax, out)
    return True
