"""The pitch tracker's second half: the best path through the candidates, read on the caller's grid.

Periods are natural logarithms of seconds, and levels of powers: a distance of 1 between levels is 4.3 dB.
"""

import numpy as np

from melfeed.features.pitch_kernels import PERIOD_UNIT, SCORE_UNIT, SHORTEST, Floats, Ints, f32, inner
from melfeed.features.pitch_plan import KEPT
from melfeed.jit import kernel

MAINS_HZ = 63.0
BREAK = 0.2  # a larger change of period from one block to the next is a leap, and is not blended

# The weights below are in units of correlation, and were fitted together to minimise frame error.
JUMP = 2.7  # the cost for each unit of change in the period
GLIDE = 0.01  # beyond this much a block
SWITCH = 1.2  # the cost of going between voiced and unvoiced
UNVOICED = 0.4  # the score of an unvoiced block. It rises with
NOISY = 0.23  # nearness to the lowest level, which is the noise's,
NOISY_TO = 2.5
FAINT = 0.22  # a great distance below the loudest voice,
FAINT_FROM = 8.2
QUIET = 0.015  # any distance below it,
MUFFLED = 0.05  # more so if the tilt removes next to nothing, as in the closure of a stop,
MUFFLED_TO = 0.23
FADING = 0.21  # and the distance below the level just before.
FADING_RATE = 0.37
FADING_MOST = 2.2
DEEP_SHARE = 0.36  # A deep voice correlates less when it changes, so is spared a share of the last three.
DEEP_HZ = 111.0
HUM = 1.2  # A pitch as low as the mains' costs more, the further it is below the loudest voice.
HUM_FROM = 5.2

# A formant that rings in a burst or a creak looks like a short, rough stretch far above the voice on both sides.
RINGING_BLOCKS, RINGING_SCORE, RINGING_ABOVE = 30, 0.9, 0.65
VOICE_BLOCKS = 12  # a stretch this long is taken as the voice, for its neighbours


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
def _lowest_level(levels: Floats) -> np.float32:
    """Without the ends, where the window hangs over."""
    lowest: np.float32 = levels[len(levels) // 2, 0]
    for t in range(8, len(levels) - 8):
        lowest = min(lowest, levels[t, 0])
    return lowest


@inner
def _jump(a: np.float32, b: np.float32) -> np.float32:
    return f32(JUMP) * max(abs(a - b) - f32(GLIDE), f32(0.0))


@inner
def _score_paths(candidates: Ints, levels: Floats, totals: Floats) -> None:
    """Viterbi's search: the best total that ends in each candidate and, last, in the unvoiced state."""
    lowest, loudest, recent = _lowest_level(levels), _loudest_voice(candidates, levels), f32(-100.0)
    deep, mains = -np.log(f32(DEEP_HZ)), -np.log(f32(MAINS_HZ))
    for t in range(1, len(levels)):
        whole, tilted = levels[t, 0], levels[t, 1]
        below, drop, recent = max(loudest - whole, 0.0), whole - tilted, max(recent - f32(FADING_RATE), tilted)
        weak = below * (QUIET + MUFFLED * min(max(1 - drop / MUFFLED_TO, 0.0), 1.0))
        weak += FADING * min(recent - tilted, FADING_MOST)
        unvoiced = UNVOICED + FAINT * max(below - FAINT_FROM, 0.0)
        unvoiced += NOISY * max(1 - (whole - lowest) / NOISY_TO, 0.0)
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
def _trace_back(candidates: Ints, totals: Floats, periods: Floats, scores: Floats) -> None:
    """Follow the best path from its end. An unvoiced block gets the period 0."""
    chosen = f32(0.0)
    for t in range(len(periods) - 1, -1, -1):
        later, chosen = chosen, f32(0.0)
        top = totals[t, KEPT] - (f32(SWITCH) if later else f32(0.0))
        for k in range(KEPT):
            period = _period(candidates[t, k])
            total = totals[t, k] - (_jump(period, later) if later else f32(SWITCH))
            if total > top and candidates[t, k]:
                top, chosen, scores[t] = total, period, _score(candidates[t, k])
        periods[t] = chosen


@inner
def _unvoice_ringing(periods: Floats, scores: Floats, before: Floats) -> None:
    """Two sweeps over the stretches between leaps: one notes the voice before each, and one the voice after."""
    count = len(periods)
    for backwards in range(2):
        voice, period, score, length = f32(0.0), f32(0.0), f32(0.0), 0
        for step in range(count):
            t, way = (count - 1 - step, -1) if backwards else (step, 1)
            if not periods[t]:
                continue
            period, score, length = period + periods[t], score + scores[t], length + 1
            if step < count - 1 and abs(periods[t + way] - periods[t]) < BREAK:
                continue
            period /= length
            suspect = length < RINGING_BLOCKS and score < RINGING_SCORE * length
            above = suspect and (not voice or voice - period > RINGING_ABOVE)
            other = before[t]  # the voice before, or 0 if there is none; 1 if this stretch is not above it
            for k in range(length):
                if not backwards:
                    before[t - k] = voice if above else 1
                elif above and other != 1 and (voice or other):
                    periods[t + k] = 0
            if length >= VOICE_BLOCKS and not (above and voice):
                voice = period
            period, score, length = f32(0.0), f32(0.0), 0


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
    """Read the path at first + i * step, counted in blocks, never blending across a break."""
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


@kernel(fastmath=True)
def choose_pitch(
    candidates: Ints, levels: Floats, first: float, step: float, fmin: float, fmax: float, out: Floats
) -> None:
    totals, periods = np.zeros((len(levels), KEPT + 1), np.float32), np.zeros(len(levels), np.float32)
    _score_paths(candidates, levels, totals)
    scores = np.zeros(len(levels), np.float32)
    _trace_back(candidates, totals, periods, scores)
    _unvoice_ringing(periods, scores, np.zeros(len(levels), np.float32))
    _smooth(periods)
    _sample(periods, first, step, fmin, fmax, out)
