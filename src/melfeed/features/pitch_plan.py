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
RUN = 10  # products in one pass over a block; with more, the compiler stops vectorising
DEPTH = 2 * RUN + 2  # a run may start at any of RUN rows, and four lags read three rows more
KEPT = 4  # candidates for each block
# Row 0 and the last row are spare, as a read may spill over the end of its row. That spoils only the margins.
SUMS = ROW
SMOOTH = SUMS + 9 * ROW
BEST = SMOOTH + 9 * ROW
INPUT = BEST + KEPT * ROW

# Fitted together with the weights in `pitch_path_kernels`.
TILT_HZ = 270.0  # harmonics above this count less and less, so that formants and noise do not lead
TILT_POWER = 0.37
BASS_REST = 0.22  # what the long lags keep of the higher harmonics, beside the lowest
WINDOW_SECONDS = 0.014  # a correlation's window is this plus a share of the period
WINDOW_PERIODS = 0.13
DRIFT_BLOCKS = 1.5  # how far a block's mean reaches, in the estimate of rumble
LEVEL_SECONDS = 0.063  # the window of the levels
OCTAVE_COST = 0.094  # a signal repeats at twice its period too, so the shorter lag is favoured


class Plan(NamedTuple):
    steps: NDArray[np.int32]  # TAPS sources, then the target
    weights: NDArray[np.float32]  # of the sources, then of the target's old value
    lags: NDArray[np.int32]  # for four lags: a range of steps (the window), a range of runs, the result's row
    runs: NDArray[np.int32]  # the two runs of rows to multiply
    peaks: NDArray[np.float32]  # for each of two adjacent lags: log period, spacing / lag, favour
    peak_rows: NDArray[np.int32]  # the results at those two and on either side
    block: int  # in input samples
    margin: int  # columns at either end that are context only
    size: int  # of the workspace


def _hann(reach: float, centre: float = 0.0) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """The whole positions within `reach` of `centre`, and their weights, which sum to 1."""
    at = np.arange(math.floor(centre - reach) + 1, math.ceil(centre + reach))
    weights = 1 + np.cos(np.pi * (at - centre) / reach)
    return at, weights / weights.sum()


class _Signal(NamedTuple):
    """Where a signal lies in the workspace.

    Every `phases`-th sample is in consecutive rows, `depth` of them. Those past RUN repeat the next block's
    samples, for a signal that is correlated, so that a run may start anywhere in a block.
    """

    base: int
    phases: int
    depth: int

    def read(self, sample: int) -> int:
        column, sample = divmod(sample, RUN * self.phases)
        return self.write(sample) + column

    def write(self, sample: int) -> int:
        return self.base + (sample % self.phases * self.depth + sample // self.phases) * ROW


class _Tables:
    """A plan in the making."""

    def __init__(self, rate: int, fmax: float) -> None:
        self.block = round(rate * BLOCK_SECONDS)
        # The working rate is about 8 kHz, doubled until the shortest period has six samples.
        self.phases = 4 << max(0, math.ceil(math.log2(6 * fmax / 8000)))
        self.height = RUN * self.phases
        self.rate = rate * self.height / self.block
        self.size = INPUT + self.block * ROW
        self.reach = 0  # the most blocks that a lag and its window look to either side
        self.steps: list[list[int]] = []
        self.weights: list[list[float]] = []
        self.lags: list[list[int]] = []
        self.runs: list[tuple[int, int]] = []
        self.peaks: list[list[float]] = []
        self.peak_rows: list[list[int]] = []

    def reserve(self, rows: int) -> int:
        self.size += rows * ROW
        return self.size - rows * ROW

    def signal(self, depth: int = DEPTH) -> _Signal:
        return _Signal(self.reserve(self.phases * depth), self.phases, depth)

    def add_filter(self, target: int, sources: Iterable[int], weights: Iterable[float]) -> None:
        rows, factors = list(sources), list(weights)
        spare = -len(rows) % TAPS
        rows, factors = rows + rows[-1:] * spare, factors + [0.0] * spare
        for i in range(0, len(rows), TAPS):
            self.steps.append([*rows[i : i + TAPS], target])
            self.weights.append([*factors[i : i + TAPS], i > 0])

    def resample(self) -> _Signal:
        out, ratio = self.signal(RUN), self.block / self.height
        width = max(ratio, 1.0)
        for i in range(self.height):
            centre = (i + 0.5) * ratio - 0.5
            at, window = _hann(TAPS * math.ceil(width * 3.6 / TAPS) / 2, centre)
            weights = window * np.sinc((at - centre) / width * (0.8 if ratio > 1 else 1.0))
            column, row = np.divmod(at, self.block)
            self.add_filter(out.write(i), INPUT + row * ROW + column, weights / weights.sum())
        return out

    def remove_drift(self, signal: _Signal, reach: float) -> _Signal:
        """Take away offset and rumble: a smooth mean for each block, interpolated."""
        out, means = self.signal(RUN), self.reserve(1)
        at, window = _hann(2 * self.height, (self.height - 1) / 2)
        self.add_filter(means, map(signal.read, at.tolist()), window)
        for i in range(self.height):
            at, window = _hann(reach, (i + 0.5) / self.height - 0.5)
            self.add_filter(out.write(i), [signal.read(i), *(means + at)], [1.0, *-window])
        return out

    def tilt(self, signal: _Signal) -> _Signal:
        out = self.signal()
        at, window = _hann(2 * self.phases)
        response = (1 + (np.fft.rfftfreq(1024, 1 / self.rate) / TILT_HZ) ** 2) ** -TILT_POWER
        weights = np.fft.irfft(response)[at] * np.sqrt(window)
        for i in range(self.height):
            self.add_filter(out.write(i), map(signal.read, (i + at).tolist()), weights / weights.sum())
        for i in range(self.height, self.phases * DEPTH):
            self.add_filter(out.write(i), [out.read(i)], [1.0])
        return out

    def soften(self, signal: _Signal, stride: int, reach: int, rest: float = 0.0) -> _Signal:
        """A low-pass filter plus `rest` of the signal itself, in the two phases that the longer lags read."""
        out = self.signal()
        at, window = _hann(reach)
        weights = (window + rest * (at == 0)) / (1 + rest)
        for i in range(0, self.height, self.phases // 2):
            self.add_filter(out.write(i), map(signal.read, (i + at * stride).tolist()), weights)
        for i in range(self.height, self.phases * DEPTH, self.phases // 2):
            self.add_filter(out.write(i), [out.read(i)], [1.0])
        return out

    def correlate(self, runs: list[tuple[int, int]], seconds: float, lag: int = 0) -> int:
        """The first of four rows of results, for lags `phases` apart."""
        at, window = _hann(seconds / BLOCK_SECONDS / 2)
        self.reach = max(self.reach, int(at[-1]) + math.ceil(lag / 2 / self.height))
        step, run, results = len(self.steps), len(self.runs), self.reserve(4)
        self.add_filter(SMOOTH, SUMS + at, window / (RUN * len(runs)))
        self.runs += runs
        self.lags.append([step, len(self.steps), run, len(self.runs), results])
        return results

    def search(self, signal: _Signal, shortest: int, longest: int, spacing: int, stride: int) -> None:
        """Look for peaks at lags `spacing` apart, in sums over every `stride`-th sample."""
        tried = range(shortest // spacing * spacing, longest + 1, 2 * spacing)
        rows: dict[int, int] = {}
        for start in range(tried[0] - spacing, tried[-1] + 2 * spacing + 1, 4 * self.phases):
            middle = start + 2 * self.phases
            # The earlier run starts half a lag back, so that every lag is centred on the block.
            early = range(-(middle // self.phases * self.phases // 2), self.phases, stride)
            early = early[: self.phases // stride]
            period = middle / self.rate
            seconds = max(WINDOW_SECONDS + WINDOW_PERIODS * period, 1.3 * period)
            for lag in range(start, start + self.phases, spacing):
                results = self.correlate([(signal.read(i), signal.read(i + lag)) for i in early], seconds, middle)
                rows |= {lag + k * self.phases: results + k * ROW for k in range(4)}
        for first in tried:
            self.peak_rows.append([rows[first + k * spacing] for k in range(-1, 3)])
            self.peaks.append([])
            for lag in (first, first + spacing):
                period = lag / self.rate
                self.peaks[-1] += [math.log(period), spacing / lag, 1 - OCTAVE_COST * math.log2(period * 200)]


@lru_cache(maxsize=32)
def plan(rate: int, fmin: float, fmax: float) -> Plan:
    tables = _Tables(rate, fmax)
    drift_reach = DRIFT_BLOCKS * max(1.0, 50 / fmin)
    whole = tables.remove_drift(tables.resample(), drift_reach)
    tilted = tables.tilt(whole)
    unit = tables.phases // 4
    mellow = tables.soften(tilted, 1, 4 * unit)
    bass = tables.soften(mellow, 4 * unit, 8, BASS_REST)

    # Long lags need less detail. Each section is (signal, longest lag, spacing, stride), and starts on the last
    # lag of the one before, so that no peak falls between them.
    sections = [(tilted, 36 << i, 1 << i, 1 << i) for i in range(unit.bit_length())]
    sections += [(mellow, 62 * unit, 2 * unit, 2 * unit), (bass, 104 * unit, 2 * unit, 4 * unit)]
    shortest, longest = max(2, round(tables.rate / fmax / 1.01)), math.ceil(tables.rate / fmin * 1.01)
    for signal, until, spacing, stride in [*sections, (bass, math.inf, 4 * unit, 4 * unit)]:
        if shortest <= until:
            tables.search(signal, shortest, int(min(until, longest + spacing // 2)), spacing, stride)
            if longest <= until:
                break
            shortest = int(until)
    # The last entry is no lag: it leaves the powers before and after the tilt in SMOOTH.
    tables.correlate([(whole.read(i), tilted.read(i)) for i in range(tables.phases)], LEVEL_SECONDS)

    return Plan(
        steps=np.array(tables.steps, np.int32),
        weights=np.array(tables.weights, np.float32),
        lags=np.array(tables.lags, np.int32),
        runs=np.array(tables.runs, np.int32),
        peaks=np.array(tables.peaks, np.float32),
        peak_rows=np.array(tables.peak_rows, np.int32),
        block=tables.block,
        margin=4 + math.ceil(drift_reach) + tables.reach,
        size=tables.size + 2 * ROW,
    )
