"""The pitch tracker's first half: samples to candidates. `pitch_plan` has the workspace and the tables.

Every hot loop runs along a row of the workspace, where each column is one block of time, so that it fills
the processor's vectors.
"""

import numpy as np
from numpy.typing import NDArray

from melfeed.features.lane_kernels import LANES, transpose
from melfeed.features.pitch_plan import BEST, COLUMNS, INPUT, KEPT, ROW, RUN, SMOOTH, SUMS, TAPS
from melfeed.jit import kernel

Floats = NDArray[np.float32]
Ints = NDArray[np.int32]
f32, u64 = np.float32, np.uint64
# Without reference counts, a view of a row costs nothing.
inner = kernel(fastmath=True, _nrt=False, no_cpython_wrapper=True)

FLOOR = 1e-11  # a power, relative to the largest sample's, well above the filters' rounding errors
# A candidate is one integer that sorts by score: the score above, and in the low 16 bits the log of the period
# in seconds, counted from SHORTEST. 0 is no candidate.
SCORE_UNIT = 8192.0
PERIOD_UNIT = 8192.0
SHORTEST = -10.0


@inner
def _load(samples: Floats, scale: float, start: int, block: int, work: Floats, columns: int) -> None:
    """Lay consecutive blocks side by side. The end samples are held, so an offset makes no step."""
    last, gain = len(samples) - 1, f32(scale)
    begin, end = max(-start // block, 0), min((last - start) // block, columns)
    end = end if end - begin >= LANES else begin
    for c in range(begin, end, LANES):  # in squares, of which the last ones overlap their neighbours
        for row in range(0, block, LANES):
            left, top = min(c, end - LANES), min(row, block - LANES)
            transpose(samples, start + left * block + top, block, work, INPUT + top * ROW + left, ROW)
    for row in range(block):
        out = work[INPUT + row * ROW :]
        for c in range(begin):
            out[c] = samples[0]
        for c in range(end, columns):
            out[u64(c)] = samples[u64(min(start + row + c * block, last))]
    for row in range(block):
        for c in range(columns):
            work[u64(INPUT + row * ROW + c)] *= gain


@inner
def _filter(work: Floats, steps: Ints, weights: Floats, rows: np.int64, columns: int) -> None:
    """Each step sets a row to a weighted sum of rows, or adds that sum to it, and so on for `rows` rows."""
    for i in range(len(steps)):
        # Unsigned, so that no index is tested for counting from the end.
        a0, a1, a2, a3 = u64(steps[i, 0]), u64(steps[i, 1]), u64(steps[i, 2]), u64(steps[i, 3])
        a4, a5, a6, a7 = u64(steps[i, 4]), u64(steps[i, 5]), u64(steps[i, 6]), u64(steps[i, 7])
        w0, w1, w2, w3 = weights[i, 0], weights[i, 1], weights[i, 2], weights[i, 3]
        w4, w5, w6, w7 = weights[i, 4], weights[i, 5], weights[i, 6], weights[i, 7]
        out, keep = u64(steps[i, TAPS]), weights[i, TAPS]
        for row in range(rows):
            span = range(u64(row * ROW), u64(row * ROW + columns))
            if keep or w4 or w5 or w6 or w7:
                for c in span:
                    low = w0 * work[a0 + c] + w1 * work[a1 + c] + w2 * work[a2 + c] + w3 * work[a3 + c]
                    high = w4 * work[a4 + c] + w5 * work[a5 + c] + w6 * work[a6 + c] + w7 * work[a7 + c]
                    work[out + c] = keep * work[out + c] + low + high
            else:
                for c in span:
                    work[out + c] = w0 * work[a0 + c] + w1 * work[a1 + c] + w2 * work[a2 + c] + w3 * work[a3 + c]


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
def _largest_bits(bits: Ints) -> np.int32:
    """Floats sort by magnitude as their bits do, with infinity and NaN last."""
    largest = np.int32(0)
    for i in range(len(bits)):
        largest = max(largest, np.int32(bits[i] & 0x7FFFFFFF))
    return largest


@kernel(fastmath=True)
def find_candidates(
    samples: Floats,
    steps: Ints,
    weights: Floats,
    lags: Ints,
    runs: Ints,
    peaks: Floats,
    peak_rows: Ints,
    block: int,
    margin: int,
    size: int,
    candidates: Ints,
    levels: Floats,
) -> bool:
    """Fill each block's best peaks and its log power before and after the tilt. False for NaN or infinity."""
    largest = _largest_bits(samples.view(np.int32))
    if largest >= 0x7F800000:
        return False
    scale = 1 / max(float(np.int32(largest).view(np.float32)), 1e-37)
    blocks = len(levels)
    work = np.zeros(size, np.float32)
    work = work[-np.int64(work.ctypes.data) // 4 % 16 :]  # rows start on lines of the cache
    best = work[BEST:].view(np.int32)
    for start in range(0, blocks, COLUMNS - 2 * margin):
        count = min(COLUMNS - 2 * margin, blocks - start)
        columns = (count + 2 * margin + 15) // 16 * 16
        _load(samples, scale, (start - margin) * block, block, work, columns)
        _filter(work, steps[: lags[0, 0]], weights[: lags[0, 0]], np.int64(1), columns)
        for i in range(len(lags)):
            for p in range(lags[i, 2], lags[i, 3]):
                _products(work[runs[p, 0] :], work[runs[p, 1] :], work[SUMS:], p > lags[i, 2], columns)
            _filter(work, steps[lags[i, 0] : lags[i, 1]], weights[lags[i, 0] : lags[i, 1]], np.int64(9), columns)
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
    return True
