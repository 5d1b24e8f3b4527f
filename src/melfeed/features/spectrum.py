"""The one engine behind every spectrum and mel: it plans an `Stft` and runs the kernel."""

import functools
import math
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.features.samples import read_only
from melfeed.features.stft import Stft

Floats = NDArray[np.float32]

_NOISE_STARTS = 1 << 17


class Bank(NamedTuple):
    """How bins become bands: max(floor, weighted sum of the power, or of sqrt(power + epsilon))."""

    spans: NDArray[np.int64]
    weights: Floats
    epsilon: np.float32
    floor: np.float32
    of_power: bool


class Frames(NamedTuple):
    """What one pass gives. An output that was not asked for has no rows."""

    energy: Floats
    mel: Floats
    magnitude: Floats
    spectrum: NDArray[np.complex64]
    squares: Floats


NO_BANK = Bank(np.empty((0, 2), np.int64), np.empty(0, np.float32), np.float32(0), np.float32(0), True)
_NO_DITHER = (np.empty(0, np.float32), np.empty(0, np.int64), np.float32(0))


def not_finite() -> DataError:
    """The error for samples whose power is no finite number."""
    return DataError("The audio holds NaN, infinite or huge samples. Repair it or leave it out.")


def _radices(points: int) -> list[int]:
    """Odd primes, then fours, then at most one two."""
    twos = (points & -points).bit_length() - 1
    odd, rest = [], points >> twos
    for factor in range(3, rest + 1, 2):
        while rest % factor == 0:
            odd.append(factor)
            rest //= factor
    return odd + [4] * (twos // 2) + [2] * (twos % 2)


def _unit_circle(fractions: NDArray[Any]) -> Floats:
    angles = -2 * np.pi * fractions
    return np.stack([np.cos(angles), np.sin(angles)], axis=1).astype(np.float32)


def _fft_plan(n_fft: int) -> tuple[NDArray[np.int64], Floats, NDArray[np.int64], Floats]:
    """The radices and roots of the FFT; and for each bin, where it and its mirror image land, and its turn.

    A real frame of even length is transformed as half as many complex points, which the turns untangle.
    """
    points = n_fft if n_fft % 2 else n_fft // 2
    radices = _radices(points)
    place = np.arange(points, dtype=np.int64).reshape(radices).T.ravel()
    bins = np.arange(n_fft // 2 + 1)
    places = np.stack([place[bins % points], place[-bins % points]], axis=1)
    turns = _unit_circle(bins / n_fft) * np.float32(points < n_fft)
    return np.array(radices, np.int64), _unit_circle(np.arange(points) / points), places, turns


@functools.lru_cache(maxsize=64)
def _plan(stft: Stft) -> tuple[Any, ...]:
    from melfeed.features.spectrum_kernels import MIRROR, REFLECT, ZEROS

    in_frame = stft.framing == "kaldi"
    emphases = np.float32(stft.preemphasis * (not in_frame)), np.float32(stft.preemphasis * in_frame)
    edges = MIRROR if not stft.snip_edges else REFLECT if stft.padding > 0 and stft.framing != "lws" else ZEROS
    framing = (-stft.padding, stft.hop_length, stft.n_fft, edges, stft.remove_dc, *emphases)
    return framing, (stft.window_weights() * stft.sample_scale).astype(np.float32), _fft_plan(stft.n_fft)


@functools.lru_cache(maxsize=4)
def _noise(block: int) -> Floats:
    """Gaussian noise to cut dither from: drawing it afresh would take ten times as long as the features."""
    return np.random.default_rng(0).standard_normal(_NOISE_STARTS + block, np.float32)


def analyze(
    samples: NDArray[Any],
    stft: Stft,
    bank: Bank = NO_BANK,
    *,
    magnitude: bool = False,
    spectrum: bool = False,
    squares: Literal["raw", "windowed"] | None = None,
    dither: tuple[float, np.random.Generator] | None = None,
) -> Frames:
    """Run one pass over mono samples, in float32 and without the GIL.

    `squares` asks for each frame's sum of squared samples, before pre-emphasis and the window or after them.
    `dither` is the standard deviation of Gaussian noise added to each frame, after `sample_scale`, and the
    generator that picks it.

    >>> tone = np.cos(2 * np.pi * np.arange(64) / 4)
    >>> analyze(tone, Stft(n_fft=8, win_length=8, hop_length=8), magnitude=True).magnitude[3].round(3)
    array([0., 1., 2., 1., 0.], dtype=float32)
    """
    from melfeed.features.lane_kernels import LANES
    from melfeed.features.spectrum_kernels import spectra

    if samples.ndim != 1:
        raise DataError(f"samples has shape {samples.shape}, but must be mono. Pick or average its channels.")
    count, bins = stft.require_frames(len(samples)), stft.n_fft // 2 + 1
    signal = read_only(samples)
    noise = _NO_DITHER
    if dither:
        starts = dither[1].integers(_NOISE_STARTS, size=math.ceil(count / LANES))
        noise = (_noise(stft.frame_length * LANES), starts, np.float32(dither[0] / stft.sample_scale))
    out = Frames(
        np.empty(count, np.float32),
        np.empty((count if len(bank.spans) else 0, len(bank.spans)), np.float32),
        np.empty((count if magnitude else 0, bins), np.float32),
        np.empty((count if spectrum else 0, bins), np.complex64),
        np.empty(count if squares else 0, np.float32),
    )
    framing, window, plan = _plan(stft)
    parts, sums = out.spectrum.view(np.float32), (out.squares, np.float32(stft.sample_scale**2 * (squares == "raw")))
    if not spectra(signal, framing, window, plan, bank[:], noise, out.energy, out.mel, out.magnitude, parts, sums):
        raise not_finite()
    return out
