"""The pitch tracker's filters and lags for one rate and range, as tables for `pitch_kernels`.

The signal is cut into blocks of 5 ms, which stand side by side as the columns of a workspace. A row then holds
one position of every block, and a filter is a weighted sum of rows, each read a few columns early or late.
All offsets count floats from the start of the workspace.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK_SECONDS = 0.005
COLUMNS = 256  # blocks in the workspace at once
ROW = COLUMNS + 16  # not a power of two, or all rows would compete for the same lines of the cache
TAPS = 8  # rows in one step of a filter
RUN = 20  # products in one pass over a block
KEPT = 4  # candidates for each block
# Row 0 and the last row are spare, as a read may spill over the end of its row. That spoils only the margins.
SUMS = ROW
SMOOTH = SUMS + 3 * ROW
BEST = SMOOTH + 3 * ROW
DRIFT = BEST + KEPT * ROW
INPUT = DRIFT + ROW

# Fitted together with the weights in `pitch_kernels`.
TILT_HZ = 500.0  # harmonics above this count less and less, so that formants and noise do not lead
TILT_POWER = 0.8
WINDOW_SECONDS = 0.02  # the window's length is this plus some periods
WINDOW_PERIODS = 1.0
LEVEL_SECONDS = 0.015
OCTAVE_COST = 0.03  # a signal repeats at twice its period too, so the shorter lag is favoured


class Plan(NamedTuple):
    steps: NDArray[np.int32]  # TAPS sources, then the target
    weights: NDArray[np.float32]  # of the sources, then of the target's old value
    lags: NDArray[np.int32]  # a range of steps (the window), a range of pairs, and the row of the result
    pairs: NDArray[np.int32]  # the two runs of rows to multiply
    peaks: NDArray[np.float32]  # log period, spacing of the neighbours as a share of the lag, favour
    triples: NDArray[np.int32]  # the results before, at and after each of `peaks`
    block: int  # in input samples
    margin: int  # columns at either end that are context only
    size: int  # of the workspace


def _hann(reach: float, centre: float = 0.0) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The whole positions within `reach` of `centre`, and their weights, which sum to 1."""
    at = np.arange(math.floor(centre - reach) + 1, math.ceil(centre + reach))
    weights = 1 + np.cos(np.pi * (at - centre) / reach)
    return at, weights / weights.sum()


class _Filters:
    """Collects the steps of filters."""

    def __init__(self) -> None:
        self.steps: list[list[int]] = []
        self.weights: list[list[float]] = []

    def add(self, target: int, sources: Iterable[int], weights: Iterable[float]) -> None:
        rows, factors = list(sources), list(weights)
        spare = -len(rows) % TAPS
        rows, factors = rows + rows[-1:] * spare, factors + [0.0] * spare
        for i in range(0, len(rows), TAPS):
            self.steps.append([*rows[i : i + TAPS], target])
            self.weights.append([*factors[i : i + TAPS], i > 0])


@lru_cache(maxsize=32)
def plan(rate: int, fmin: float, fmax: float) -> Plan:
    block = round(rate * BLOCK_SECONDS)
    # The working rate is about 8 kHz, doubled until the shortest period has six samples.
    phases = 2 << max(0, math.ceil(math.log2(6 * fmax / 8000)))
    height = RUN * phases
    working_rate = rate * height / block
    resampled = INPUT + block * ROW
    centred = resampled + height * ROW
    tilted = centred + 2 * height * ROW
    results = tilted + 2 * height * ROW

    def plain(base: int, at: NDArray[np.int64], rows: int = height) -> NDArray[np.int64]:
        return base + at % rows * ROW + at // rows

    def phased(base: int, at: int) -> int:
        """Every `phases`-th sample is in consecutive rows, for two blocks, so that a run may start anywhere."""
        return base + (at % phases * 2 * RUN + at % height // phases) * ROW + at // height

    filters = _Filters()
    ratio = block / height
    for row in range(height):
        centre, width = (row + 0.5) * ratio - 0.5, max(ratio, 1.0)
        at, window = _hann(TAPS * math.ceil(width * 3.6 / TAPS) / 2, centre)
        weights = window * np.sinc((at - centre) / width * (0.8 if ratio > 1 else 1.0))
        filters.add(resampled + row * ROW, plain(INPUT, at, block), weights / weights.sum())

    # Offset and rumble: a smooth mean for each block, interpolated and taken away.
    at, window = _hann(2 * height, (height - 1) / 2)
    filters.add(DRIFT, plain(resampled, at), window)
    drift_reach = 3.5 * max(1.0, 50 / fmin)
    for row in range(height):
        at, window = _hann(drift_reach, (row + 0.5) / height - 0.5)
        filters.add(phased(centred, row), [resampled + row * ROW, *(DRIFT + at)], [1.0, *-window])

    at, window = _hann(4 * phases)
    response = (1 + (np.fft.rfftfreq(1024, 1 / working_rate) / TILT_HZ) ** 2) ** -TILT_POWER
    tilt = np.fft.irfft(response)[at] * np.sqrt(window)
    for row in range(height):
        filters.add(phased(tilted, row), [phased(centred, row + i) for i in at.tolist()], tilt / tilt.sum())
    for row in range(height):
        filters.add(phased(tilted, row) + RUN * ROW, [phased(tilted, row + height)], [1.0])

    # Long lags need less detail: both the lags tried and the samples summed are spaced more widely.
    def spacing(lag: int) -> int:
        return min(phases, 1 << max(0, lag.bit_length() - 5))

    span = range(max(2, round(working_rate / fmax / 1.01)), math.ceil(working_rate / fmin * 1.01) + 1)
    span = range(span.start - span.start % spacing(span.start), span.stop + spacing(span.stop) - 1)
    tried = [lag for lag in span if lag % spacing(lag) == 0]
    triples = [(lag - spacing(lag), lag, lag + spacing(lag)) for lag in tried]
    rows = {lag: results + i * ROW for i, lag in enumerate(sorted({lag for t in triples for lag in t}))}
    lags: list[list[int]] = []
    pairs: list[tuple[int, int]] = []

    def correlate(runs: list[tuple[int, int]], seconds: float, row: int) -> int:
        at, window = _hann(seconds / BLOCK_SECONDS / 2)
        first = len(filters.steps)
        filters.add(SMOOTH, SUMS + at, window / (RUN * len(runs)))
        lags.append([first, len(filters.steps), len(pairs), len(pairs) + len(runs), row])
        pairs.extend(runs)
        return int(at[-1])

    for lag, row in rows.items():
        starts = range(-(lag // 2), phases - lag // 2, spacing(lag))
        runs = [(phased(tilted, start), phased(tilted, start + lag)) for start in starts]
        window_reach = correlate(runs, WINDOW_SECONDS + WINDOW_PERIODS * lag / working_rate, row)
    # The last entry is no lag: it leaves the powers before and after the tilt in SMOOTH.
    correlate([(phased(centred, i), phased(tilted, i)) for i in range(phases)], LEVEL_SECONDS, DRIFT)

    seconds = np.array(tried) / working_rate
    peaks = [np.log(seconds), [spacing(lag) / lag for lag in tried], 1 - OCTAVE_COST * np.log2(seconds * 200)]
    return Plan(
        steps=np.array(filters.steps, np.int32),
        weights=np.array(filters.weights, np.float32),
        lags=np.array(lags, np.int32),
        pairs=np.array(pairs, np.int32),
        peaks=np.ascontiguousarray(np.transpose(peaks), np.float32),
        triples=np.array([[rows[lag] for lag in triple] for triple in triples], np.int32),
        block=block,
        margin=4 + math.ceil(drift_reach) + math.ceil(max(rows) / 2 / height) + window_reach,
        size=results + (len(rows) + 1) * ROW,
    )
