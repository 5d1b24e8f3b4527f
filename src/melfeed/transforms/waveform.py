"""Transforms of samples: speed, volume, noise and reverberation. They keep the samples' scale, as float32."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from melfeed.errors import DataError, OptionError
from melfeed.features.resampling import resample
from melfeed.features.settings import check_choice
from melfeed.features.spectrum import Floats
from melfeed.options import between
from melfeed.transforms.ratios import ListedRatio
from melfeed.transforms.sounds import FILETYPES, SoundTable
from melfeed.transforms.step import Array, Clip, Draws, Keys, Lengths, Setup, Step, mono, samples, uniform

# librosa's names for resamplers, and the soxr quality that stands for each.
_QUALITIES = {"kaiser_best": "HQ", "kaiser_fast": "MQ"} | {
    f"soxr_{quality.lower()}": quality for quality in ("VHQ", "HQ", "MQ", "LQ", "QQ")
}


class WavProcess(Step):
    """Mono samples as (N, 1) floats in [-1, 1]."""

    takes = "samples"
    gives = "frames"  # of one sample each: this is the input of a model that takes waveforms

    def apply(self, x: Array, clip: Clip) -> Array:
        scale, clip.scale = clip.require_scale(), 1.0
        return (mono(x) / np.float32(scale))[:, None]


@dataclass(kw_only=True, eq=False)
class _Speed(ListedRatio):
    takes = "samples"
    limits = (0.1, 10)
    lower: float = 0.9
    upper: float = 1.1
    keep_length: bool = False
    ratios: tuple[float, ...] | None = None

    def set_up(self, setup: Setup) -> None:
        if self.ratios is not None:
            if not self.ratios or self.utt2ratio or (self.lower, self.upper) != (_Speed.lower, _Speed.upper):
                raise OptionError(f"ratios={list(self.ratios)} must list some, without lower, upper or utt2ratio.")
            self._choices = np.array([between("ratios", ratio, *self.limits) for ratio in self.ratios])
            self.lower, self.upper = float(self._choices.min()), float(self._choices.max())
        super().set_up(setup)

    def _drawn(self, key: int | Keys) -> Any:
        if self.ratios is None:
            return super()._drawn(key)
        return self._choices[np.int64(uniform(key, self.salt) * len(self._choices))]

    def _resample(self, x: Array, clip: Clip, quality: str) -> Array:
        result = resample(samples(x), self.ratio(clip), 1, quality=quality)
        if not len(result):
            raise DataError(f"nothing is left of {len(x)} sample(s) at this speed. Leave the utterance out.")
        if not self.keep_length:
            return result
        spare = abs(len(result) - len(x))
        if len(result) >= len(x):
            return result[spare // 2 : spare // 2 + len(x)]
        return np.pad(result, [(spare // 2, spare - spare // 2), (0, 0)][: x.ndim])

    def max_length(self, lengths: Lengths) -> Lengths | None:
        return None if self.keep_length else (lengths / self.lower + 0.5).astype(np.int64)

    def drawn_length(self, lengths: Lengths, draws: Draws) -> Lengths | None:
        return None if self.keep_length else np.asarray(lengths / self.all_ratios(draws) + 0.5).astype(np.int64)

    @property
    def draws_length(self) -> bool:
        return not self.keep_length


@dataclass(kw_only=True, eq=False)
class Speed(_Speed):
    """Play `ratio` times as fast, which also changes the pitch."""

    res_type: str = "kaiser_best"

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        check_choice(self, "res_type", _QUALITIES)

    def apply(self, x: Array, clip: Clip) -> Array:
        return self._resample(x, clip, _QUALITIES[self.res_type])


@dataclass(kw_only=True, eq=False)
class SoxSpeed(_Speed):
    """`Speed` at SoX's default quality, for audio at the rate `sr`."""

    sr: int = 16000

    def apply(self, x: Array, clip: Clip) -> Array:
        clip.require_rate("sr", self.sr)
        return self._resample(x, clip, "HQ")


@dataclass(kw_only=True, eq=False)
class Volume(ListedRatio):
    """Multiply by the ratio, which is in decibels if `dbunit`."""

    takes = "samples"
    limits = (-200, 200)
    lower: float = -1.6
    upper: float = 1.6
    dbunit: bool = True

    def _gain(self, clip: Clip) -> float:
        return 10 ** (self.ratio(clip) / 20) if self.dbunit else self.ratio(clip)

    def apply(self, x: Array, clip: Clip) -> Array:
        return np.multiply(x, self._gain(clip), dtype=np.complex64 if x.dtype.kind == "c" else np.float32)


@dataclass(kw_only=True, eq=False)
class Noise(Volume):
    """Add white or recorded noise whose RMS is the ratio times the signal's."""

    lower: float = -20.0
    upper: float = -5.0
    utt2noise: str | None = None
    filetype: str = "list"

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        check_choice(self, "filetype", FILETYPES)
        self.sounds = None if self.utt2noise is None else SoundTable(self.utt2noise, self.filetype, setup)

    def apply(self, x: Array, clip: Clip) -> Array:
        signal, random = samples(x), clip.generator(self.salt + 1)
        if self.sounds is None:
            noise = random.standard_normal(x.shape, np.float32)
        else:
            noise = _fit(self.sounds.read(clip), signal, random)
        level = _rms(noise)  # of the part that is used, which may lie in a pause of the recording
        return signal + noise * np.float32(self._gain(clip) * _rms(signal) / level if level else 0)


def _rms(x: Floats) -> float:
    return float(np.sqrt(np.square(x).mean()))


def _fit(noise: Floats, signal: Floats, random: np.random.Generator) -> Floats:
    """As much noise as the signal needs, from a random start; wrapped round only if it is too short."""
    if noise.ndim > 1 and noise.shape[1:] != signal.shape[1:]:
        raise DataError(f"the noise has shape {noise.shape} and the audio {signal.shape}. Use mono noise.")
    spare = len(noise) - len(signal)
    start = int(random.integers(spare + 1 if spare >= 0 else len(noise)))
    part = noise[start : start + len(signal)]
    if spare < 0:
        part = np.resize(np.roll(noise, -start, axis=0), (len(signal), *noise.shape[1:]))
    return part[:, None] if part.ndim < signal.ndim else part


@dataclass(kw_only=True, eq=False)
class Reverberation(Step):
    """Convolve with the utterance's impulse response, keeping the middle. Each channel of it gives one."""

    takes = "samples"
    training_only = True
    utt2rir: str
    filetype: str = "list"

    def set_up(self, setup: Setup) -> None:
        check_choice(self, "filetype", FILETYPES)
        self.sounds = SoundTable(self.utt2rir, self.filetype, setup)

    def apply(self, x: Array, clip: Clip) -> Array:
        from scipy.signal import oaconvolve

        signal, response = mono(x), self.sounds.read(clip)
        whole: Floats = oaconvolve(signal if response.ndim == 1 else signal[:, None], response, axes=0)
        return whole[(len(response) - 1) // 2 :][: len(signal)]
