"""Intensity and the harmonics-to-noise ratio, as Praat defines them, on a preset's grid of frames."""

import functools
import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.errors import DataError
from melfeed.features.presets import Preset
from melfeed.features.samples import read_only
from melfeed.features.spectrum import Floats, not_finite

# Praat's default pitch floors, in Hz, which set the lengths of the windows.
_INTENSITY_FLOOR, _HARMONICITY_FLOOR = 100, 75
_HEARING_THRESHOLD = 2e-5  # Pa; full scale stands for 1 Pa
_LOWEST_PITCH = 10  # Hz
_STEPS = 32  # places between two lags at which a peak's height is looked for


def intensity(samples: ArrayLike, grid: Preset) -> Floats:
    """Each frame's intensity in dB, (T,), for mono samples at the preset's rate. Digital silence is -300.

    This is Praat's To Intensity, with its default pitch floor of 100 Hz and the mean subtracted.

    >>> from melfeed.features.presets import preset
    >>> round(float(intensity(np.sin(np.arange(44100) / 10), preset("singing"))[50]))
    91
    """
    from melfeed.features.voice_kernels import powers

    signal, centres = _frames(samples, grid)
    power = powers(signal, centres, _kaiser(grid.rate))
    if not np.isfinite(power).all():
        raise not_finite()
    return _decibels(np.maximum(power / _HEARING_THRESHOLD**2, 1e-30))


def harmonicity(samples: ArrayLike, grid: Preset, hertz: ArrayLike) -> Floats:
    """Each frame's harmonics-to-noise ratio in dB, (T,), and 0 where the pitch track `hertz` is 0.

    This is Praat's To Harmonicity (cc) with its defaults, but searched only near multiples of the given period.

    >>> from melfeed.features.presets import preset
    >>> tone = np.sin(2 * np.pi * np.arange(44100) / 200) + np.random.default_rng(0).normal(0, 0.07, 44100)
    >>> round(float(harmonicity(tone, preset("singing"), np.full(169, 220.5)).mean()))
    20
    """
    from melfeed.features.voice_kernels import correlations

    signal, centres = _frames(samples, grid)
    pitch = np.asarray(hertz, np.float64)
    if pitch.shape != centres.shape:
        raise DataError(f"hertz has shape {pitch.shape}, but there are {len(centres)} frames. Track it on this grid.")
    voiced = pitch != 0
    if (wrong := voiced & ~((pitch >= _LOWEST_PITCH) & (pitch <= grid.rate / 2))).any():
        raise DataError(f"hertz holds {pitch[wrong][0]}. It must be 0, or from {_LOWEST_PITCH} to {grid.rate / 2:g}.")
    longest = grid.rate // _HARMONICITY_FLOOR
    periodic = correlations(signal, centres[voiced], grid.rate / pitch[voiced], longest, _interpolator())
    if np.isnan(periodic).any():
        raise not_finite()
    periodic = periodic.clip(0.01, 1 - 1e-9)
    ratios = np.zeros(len(pitch), np.float32)
    ratios[voiced] = _decibels(periodic / (1 - periodic))
    return ratios


def _frames(samples: ArrayLike, grid: Preset) -> tuple[Floats, NDArray[np.int64]]:
    signal = read_only(grid.resample(samples, grid.rate))
    return signal, math.floor(grid.first_centre) + np.arange(grid.require_frames(len(signal))) * grid.hop_length


def _decibels(ratios: NDArray[Any]) -> Floats:
    return np.asarray(10 * np.log10(ratios), np.float32)


@functools.lru_cache(maxsize=16)
def _kaiser(rate: int) -> Floats:
    half = 3.2 * rate / _INTENSITY_FLOOR  # np.kaiser would round this to whole samples
    places = np.arange(-int(half), int(half) + 1) / half
    weights = np.i0((2 * np.pi**2 + 0.5) * np.sqrt(1 - places**2))
    return np.asarray(weights / weights.sum(), np.float32)


@functools.cache
def _interpolator() -> NDArray[np.float64]:
    """Weights, (7, places), that give the polynomial through lags -3 to 3 at places from -0.6 to 0.6."""
    places = np.linspace(-0.6, 0.6, _STEPS)
    return np.linalg.solve(np.vander(np.arange(-3.0, 4)).T, np.vander(places, 7).T).copy()
