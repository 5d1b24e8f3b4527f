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
MAINS_HZ = 63.0
BREAK = 0.2  # a larger change of period from one block to the next is a leap, and is not blended

# The weights below are in units of correlation, and were fitted together to minimise frame error.
JUMP = 5.78  # the cost for each unit of change in the period
GLIDE = 0.00796  # beyond this much a block
SWITCH = 1.41  # the cost of going between voiced and unvoiced
UNVOICED = 0.349  # the score of an unvoiced block. It rises with
FAINT = 0.304  # a great distance below the loudest voice,
FAINT_FROM = 8.29
QUIET = 0.00877  # any distance below it,
MUFFLED = 0.0746  # more so if the tilt removes next to nothing, as in the closure of a stop,
MUFFLED_TO = 0.16
FADING = 0.117  # and the distance below the level just before.
FADING_RATE = 0.407
FADING_MOST = 3.2
DEEP_SHARE = 0.292  # A deep voice correlates less when it changes, so is spared a share of the last three.
DEEP_HZ = 116.0
HUM = 0.977  # A pitch as low as the mains' costs more, the further it is below the loudest voice.
HUM_FROM = 4.38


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
def _filter(work: Floats, steps: Ints, weights: Floats, start: int, stop: int, shift: int, columns: int) -> None:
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
    """Each block's sum of early², and for four lags a row apart, of early * late and of late²."""
    for c in range(columns):
        x0 = x1 = x2 = x3 = power = shared = f32(0.0)
        for row in range(RUN):
            a, at = early[row * ROW + c], row * ROW + c
            power += a * a
            x0 += a * late[at]
            x1 += a * late[at + ROW]
            x2 += a * late[at + 2 * ROW]
            x3 += a * late[at + 3 * ROW]
            shared += late[at] * late[at] if row >= 3 else f32(0.0)
        h0, h1, h2 = late[c], late[ROW + c], late[2 * ROW + c]
        t0, t1, t2 = late[RUN * ROW + c], late[(RUN + 1) * ROW + c], late[(RUN + 2) * ROW + c]
        head, tail = shared + h1 * h1 + h2 * h2, shared + t0 * t0 + t1 * t1
        old = f32(keep)
        sums[c] = old * sums[c] + power
        sums[ROW + c] = old * sums[ROW + c] + x0
        sums[2 * ROW + c] = old * sums[2 * ROW + c] + head + h0 * h0
        sums[3 * ROW + c] = old * sums[3 * ROW + c] + x1
        sums[4 * ROW + c] = old * sums[4 * ROW + c] + head + t0 * t0
        sums[5 * ROW + c] = old * sums[5 * ROW + c] + x2
        sums[6 * ROW + c] = old * sums[6 * ROW + c] + tail + h2 * h2
        sums[7 * ROW + c] = old * sums[7 * ROW + c] + x3
        sums[8 * ROW + c] = old * sums[8 * ROW + c] + tail + t2 * t2


@inner
def _normalize(power: Floats, sums: Floats, out: Floats, columns: int) -> None:
    for c in range(columns):
        out[c] = sums[c] / np.sqrt((power[c] + f32(FLOOR)) * (sums[ROW + c] + f32(FLOOR)))


@inner
def _keep_peaks(work: Floats, rows: Ints, pair: Floats, best: Ints, columns: int) -> None:
    """Of two adjacent lags only one can be a peak. Where it is, enter it among the block's best."""
    before, first, second, after = work[rows[0] :], work[rows[1] :], work[rows[2] :], work[rows[3] :]
    period0, spacing0, favour0, period1, spacing1, favour1 = pair[0], pair[1], pair[2], pair[3], pair[4], pair[5]
    for c in range(columns):
        r0, r1, r2, r3 = before[c], first[c], second[c], after[c]
        a, b, d = (r0, r1, r2) if r1 >= r2 else (r1, r2, r3)
        period, spacing, favour = (period0, spacing0, favour0) if r1 >= r2 else (period1, spacing1, favour1)
        bend = max(b + b - a - d, f32(1e-9))
        shift = min(max(f32(0.5) * (d - a) / bend, f32(-0.5)), f32(0.5))
        # A parabola, with the first terms that turn it into a cosine: the peak may be three samples wide.
        sharp = min(bend, f32(2.0))
        height = min(b + f32(0.25) * (d - a) * shift * (f32(1.0) + f32(0.5) * sharp), f32(1.0))
        shift *= spacing * (f32(1.0) + sharp * (f32(0.25) - shift * shift) * (f32(0.333) + f32(0.1) * sharp))
        score = height * favour
        place = period - f32(SHORTEST) + shift * (f32(1.0) - f32(0.5) * shift)
        entry = np.int32(np.int32(score * f32(SCORE_UNIT)) << 16 | np.int32(place * f32(PERIOD_UNIT) + f32(0.5)))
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
def _loudest_voice(candidates: Ints, levels: Floats) -> np.float32:
    """The highest level that is periodic and lasts 120 ms, which a click or a burst of noise does not."""
    loudest = f32(-100.0)
    for t in range(12, len(levels) - 12):
        if _score(min(candidates[t - 12, 0], candidates[t, 0], candidates[t + 12, 0])) > 0.6:
            loudest = max(loudest, min(levels[t - 12, 0], levels[t, 0], levels[t + 12, 0]))
    return loudest


@inner
def _jump(a: np.float32, b: np.float32) -> np.float32:
    return f32(JUMP) * max(abs(a - b) - f32(GLIDE), f32(0.0))


@inner
def _score_paths(candidates: Ints, levels: Floats, totals: Floats) -> None:
    """Viterbi's search: the best total that ends in each candidate and, last, in the unvoiced state."""
    loudest, recent = _loudest_voice(candidates, levels), f32(-100.0)
    deep, mains = -np.log(f32(DEEP_HZ)), -np.log(f32(MAINS_HZ))
    for t in range(1, len(levels)):
        whole, tilted = levels[t, 0], levels[t, 1]
        below, drop, recent = max(loudest - whole, 0.0), whole - tilted, max(recent - f32(FADING_RATE), tilted)
        weak = below * (QUIET + MUFFLED * min(max(1 - drop / MUFFLED_TO, 0.0), 1.0))
        weak += FADING * min(recent - tilted, FADING_MOST)
        unvoiced = UNVOICED + FAINT * max(below - FAINT_FROM, 0.0)
        spared, hum = f32(DEEP_SHARE * weak), f32(HUM * max(below - HUM_FROM, 0.0))
        voice = max(totals[t - 1, 0], totals[t - 1, 1], totals[t - 1, 2], totals[t - 1, 3])
        rest = totals[t - 1, KEPT]
        base = max(voice, rest)  # subtracted, so that totals stay small enough for float32
        totals[t, KEPT] = max(rest, voice - f32(SWITCH)) + f32(unvoiced + weak) - base
        for k in range(KEPT):
            period = _period(candidates[t, k])
            total = rest - f32(SWITCH)
            for j in range(KEPT):
                total = max(total, totals[t - 1, j] - _jump(period, _period(candidates[t - 1, j])))
            total += _score(candidates[t, k]) - base
            total += (spared if period > deep else f32(0.0)) - (hum if period > mains else f32(0.0))
            totals[t, k] = total if candidates[t, k] else f32(-100.0)


@inner
def _trace_back(candidates: Ints, totals: Floats, periods: Floats) -> None:
    """Follow the best path from its end. An unvoiced block gets the period 0."""
    chosen = f32(0.0)
    for t in range(len(periods) - 1, -1, -1):
        later, chosen = chosen, f32(0.0)
        top = totals[t, KEPT] - (f32(SWITCH) if later else f32(0.0))
        for k in range(KEPT):
            period = _period(candidates[t, k])
            total = totals[t, k] - (_jump(period, later) if later else f32(SWITCH))
            if total > top and candidates[t, k]:
                top, chosen = total, period
        periods[t] = chosen


@inner
def _smooth(periods: Floats) -> None:
    """Average each block with its neighbours on the same stretch, which steadies a low pitch."""
    before = periods[0]
    for t in range(1, len(periods) - 1):
        here, after = periods[t], periods[t + 1]
        if max(abs(here - before), abs(after - here)) < BREAK:
            periods[t] = f32(0.3) * (before + after) + f32(0.4) * here
        before = here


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
            period = a + (b - a) * part if abs(b - a) < BREAK else (a if part < 0.5 else b)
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
def track(samples, steps, weights, lags, runs, peaks, peak_rows, block, margin, size, first, step, fmin, fmax, out):
    """Fill `out` with pitches. False if a sample is not finite."""
    largest = _largest_bits(samples.view(np.int32))
    if largest >= 0x7F800000:
        return False
    scale = 1 / max(np.int32(largest).view(np.float32), 1e-37)
    blocks = -(-len(samples) // block)
    work = np.zeros(size, np.float32)
    work = work[-np.int64(work.ctypes.data) // 4 % 16 :]  # rows start on lines of the cache
    best = work[BEST:].view(np.int32)
    candidates = np.zeros((blocks, KEPT), np.int32)
    levels = np.zeros((blocks, 2), np.float32)
    for start in range(0, blocks, COLUMNS - 2 * margin):
        count = min(COLUMNS - 2 * margin, blocks - start)
        columns = (count + 2 * margin + 31) // 32 * 32
        _load(samples, scale, (start - margin) * block, block, work, columns)
        _filter(work, steps, weights, np.int32(0), lags[0, 0], np.int64(0), columns)
        for i in range(len(lags)):
            for p in range(lags[i, 2], lags[i, 3]):
                _products(work[runs[p, 0] :], work[runs[p, 1] :], work[SUMS:], p > lags[i, 2], columns)
            for row in range(9):
                _filter(work, steps, weights, lags[i, 0], lags[i, 1], row * ROW, columns)
            for k in range(4):
                _normalize(work[SMOOTH:], work[SMOOTH + (2 * k + 1) * ROW :], work[lags[i, 4] + k * ROW :], columns)
        for c in range(KEPT * ROW):
            best[c] = 0
        for i in range(len(peaks)):
            _keep_peaks(work, peak_rows[i], peaks[i], best, columns)
        for c in range(count):
            for k in range(KEPT):
                candidates[start + c, k] = best[k * ROW + margin + c]
            for k in range(2):
                levels[start + c, k] = np.log(work[SMOOTH + 2 * k * ROW + margin + c] + f32(FLOOR))
    totals, periods = np.zeros((blocks, KEPT + 1), np.float32), np.zeros(blocks, np.float32)
    _score_paths(candidates, levels, totals)
    _trace_back(candidates, totals, periods)
    _smooth(periods)
    _sample(periods, first, step, fmin, fmax, out)
    return True
