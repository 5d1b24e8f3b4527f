"""Feature presets: the exact mels of well-known models, as rows of one table."""

import dataclasses
import functools
import math
import numbers
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from melfeed.errors import DataError, OptionError, unknown_choice
from melfeed.features import resampling, spectrum
from melfeed.features.filterbank import MEL_SCALES, mel_filters, pack
from melfeed.features.settings import check_choice, check_range
from melfeed.features.spectrum import Floats
from melfeed.features.stft import Stft
from melfeed.options import whole

MIN_RATE, MAX_RATE = 1_000, 768_000
_KALDI_FLOOR = 2.0**-23


class Spectra(NamedTuple):
    """The results of one pass: mel (T, width), energy (T,) and, if asked for, linear (T, bins)."""

    mel: Floats
    energy: Floats
    linear: Floats | None


@dataclass(frozen=True, kw_only=True)
class Preset(Stft):
    """A whole recipe for features: their grid of frames, their bands and their scale.

    Call it on mono float samples in [-1, 1] and their rate, to get (T, width) float32. Audio at another rate
    is resampled first. Presets are equal if all but their names are. Get one from `preset`.

    >>> preset("vocos")(np.zeros(24000, np.float32), 24000).shape
    (94, 100)
    """

    name: str = field(default="custom", compare=False)
    rate: int = 22050
    n_mels: int = 80
    fmin: float = 0.0
    fmax: float = 8000.0
    mel_scale: str = "slaney"
    power: int = 1
    epsilon: float = 0.0
    floor: float = 1e-5
    log: str = "ln"
    dynamic_range: float | None = None
    gain: float = 1.0
    offset: float = 0.0
    clip: bool = False
    log_linear: bool = False
    use_energy: bool = False
    raw_energy: bool = True
    energy_floor: float = 0.0
    htk_compat: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_choice(self, "mel_scale", MEL_SCALES)
        check_choice(self, "log", ("ln", "log10"))
        check_range(self, "rate", MIN_RATE, MAX_RATE, "in Hz")
        check_range(self, "n_mels", 1, 1024)
        check_range(self, "fmax", 1, self.rate / 2, f"half of rate={self.rate}")
        check_range(self, "fmin", 0, self.fmax - 1, "below fmax")
        check_range(self, "power", 1, 2)
        check_range(self, "epsilon", 0, 1)
        check_range(self, "floor", 1e-37, 1e37)
        check_range(self, "dynamic_range", 0)
        check_range(self, "energy_floor", 0, 1e37)

    @property
    def width(self) -> int:
        """The number of values in a frame: `n_mels`, and one more with `use_energy`."""
        return self.n_mels + self.use_energy

    def __call__(self, samples: ArrayLike, rate: int) -> Floats:
        return self.analyze(samples, rate).mel

    def analyze(self, samples: ArrayLike, rate: int, *, linear: bool = False) -> Spectra:
        """The mel, the energy and optionally the linear spectrum, from one pass.

        >>> [part.shape for part in preset("hifigan").analyze(np.zeros(22050), 22050, linear=True)]
        [(86, 80), (86,), (86, 513)]
        """
        kind: Literal["raw", "windowed"] = "raw" if self.raw_energy else "windowed"
        signal, squares = self.resample(samples, rate), kind if self.use_energy else None
        frames = spectrum.analyze(signal, self, self.bank(), magnitude=linear, squares=squares)
        mel, magnitude = self.compress(frames.mel), frames.magnitude
        if self.use_energy:
            level = np.log(np.maximum(frames.squares, max(self.energy_floor, _KALDI_FLOOR)))[:, None]
            mel = np.concatenate((mel, level) if self.htk_compat else (level, mel), axis=1)
        if linear and self.log_linear:
            self.compress(np.maximum(magnitude, self.floor, out=magnitude))
        elif linear:
            np.maximum(magnitude, 1e-10, out=magnitude)
        return Spectra(mel, frames.energy, magnitude if linear else None)

    def linear(self, samples: ArrayLike, rate: int) -> Floats:
        """The magnitude spectrum, (T, n_fft // 2 + 1), at least 1e-10; on the mel's scale if `log_linear`."""
        return cast(Floats, self.analyze(samples, rate, linear=True).linear)

    def energy(self, samples: ArrayLike, rate: int) -> Floats:
        """Each frame's sqrt(max(1e-10, sum of squared magnitudes)), (T,)."""
        return spectrum.analyze(self.resample(samples, rate), self).energy

    def pitch(
        self,
        samples: ArrayLike,
        rate: int,
        *,
        fmin: float = 50.0,
        fmax: float = 1100.0,
        tracker: str = "melfeed",
    ) -> Floats:
        """The pitch in Hz at the centre of each frame of the mel, (T,); 0 where unvoiced.

        >>> tone = np.sin(2 * np.pi * 220 * np.arange(22050) / 22050)
        >>> round(float(preset("hifigan").pitch(tone, 22050)[40]))
        220
        """
        from melfeed.features.pitch import track_pitch

        signal = _mono(samples, rate)
        frames = self.require_frames(resampling.resampled_length(len(signal), rate, self.rate))
        first, step = self.first_centre / self.rate, self.hop_length / self.rate
        return track_pitch(
            signal, int(rate), first=first, step=step, frames=frames, fmin=fmin, fmax=fmax, tracker=tracker
        )

    def resample(self, samples: ArrayLike, rate: int) -> Floats:
        """Mono samples as float32 at this preset's rate: the same array, if they already are."""
        return resampling.resample(_mono(samples, rate), rate, self.rate)

    def differences(self, other: Preset) -> dict[str, tuple[Any, Any]]:
        """The settings that differ, each with this preset's value and the other's.

        >>> preset("hifigan").differences(preset("tacotron2"))
        {'framing': ('hifigan', 'torch'), 'epsilon': (1e-09, 0.0)}
        """
        names = (setting.name for setting in dataclasses.fields(self) if setting.compare)
        pairs = {name: (getattr(self, name), getattr(other, name)) for name in names}
        return {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}

    def filters(self) -> Floats:
        """The mel filter bank, (n_mels, bins)."""
        return mel_filters(self.rate, self.n_fft, self.n_mels, self.fmin, self.fmax, scale=self.mel_scale)

    def bank(self) -> spectrum.Bank:
        """The filters and their floor, as the engine takes them."""
        return _bank(self)

    def compress(self, values: Floats) -> Floats:
        """Take floored bands to this preset's logarithmic scale, in place."""
        (np.log if self.log == "ln" else np.log10)(values, out=values)
        if self.dynamic_range is not None:
            np.maximum(values, values.max() - self.dynamic_range, out=values)
        if self.gain != 1:
            values *= self.gain
        if self.offset:
            values += self.offset
        return values.clip(0, 1, out=values) if self.clip else values


@functools.lru_cache(maxsize=64)
def _bank(of: Preset) -> spectrum.Bank:
    return spectrum.Bank(*pack(of.filters()), np.float32(of.epsilon), np.float32(of.floor), of.power == 2)


def _mono(samples: ArrayLike, rate: object) -> Floats:
    signal = np.asarray(samples)
    if signal.dtype.kind != "f":
        remedy = "Divide int16 samples by 32768" if signal.dtype.kind == "i" else "Read a file with `soundfile.read`"
        raise DataError(f"samples has dtype {signal.dtype}, but must be floats in [-1, 1]. {remedy}.")
    if signal.ndim != 1:
        raise DataError(f"samples has shape {signal.shape}, but must be mono. Pick or average its channels.")
    if not (isinstance(rate, numbers.Real) and MIN_RATE <= float(rate) <= MAX_RATE and rate % 1 == 0):
        raise OptionError(f"rate={rate!r} must be a whole number of Hz from {MIN_RATE} to {MAX_RATE}.")
    return signal.astype(np.float32, copy=False)


_LOG10: dict[str, Any] = {"log": "log10", "floor": 1e-10}
_WAVEGAN: dict[str, Any] = {**_LOG10, "framing": "librosa", "fmin": 80, "fmax": 7600}

# Each row lists what differs from the defaults of Preset, which are Tacotron 2's.
# fmt: off
PRESETS = {row.name: row for row in (
    Preset(name="hifigan", framing="hifigan", epsilon=1e-9),
    Preset(name="bigvgan", framing="hifigan", epsilon=1e-9, rate=24000, n_mels=100, fmax=12000),
    Preset(name="vits", framing="hifigan", epsilon=1e-6, fmax=11025),
    Preset(name="vocos", rate=24000, n_mels=100, fmax=12000, mel_scale="htk", floor=1e-7),
    Preset(name="parallel-wavegan", **_WAVEGAN),
    Preset(name="paddlespeech", **_WAVEGAN, rate=24000, n_fft=2048, win_length=1200, hop_length=300),
    Preset(name="tacotron2"),
    Preset(name="whisper", **_LOG10, framing="whisper", rate=16000, n_fft=400, win_length=400, hop_length=160,
           power=2, dynamic_range=8, gain=0.25, offset=1),
    Preset(name="kaldi", framing="kaldi", rate=16000, n_fft=512, win_length=400, hop_length=160,
           window="povey", sample_scale=32768, remove_dc=True, preemphasis=0.97, mel_scale="kaldi", fmin=20,
           power=2, floor=_KALDI_FLOOR),
    Preset(name="deepvoice3", framing="lws", window="lws", preemphasis=0.97, fmin=125, fmax=7600, log="log10",
           gain=0.2, offset=0.8, clip=True, log_linear=True),
    Preset(name="mtts"),
    Preset(name="singing", **_LOG10, framing="none", rate=44100, fmin=70, fmax=10000, power=2,
           dynamic_range=8, offset=3),
)}
# fmt: on


def preset(name: str | Preset = "hifigan", **overrides: Any) -> Preset:
    """The preset of that name, with any of its settings overridden.

    As in librosa, `win_length=None` means n_fft, `fmin=None` means 0 and `fmax=None` means half the rate.
    As in Kaldi, an `fmax` of 0 or less counts down from half the rate, and `n_fft=None` is the least power of two
    that holds the window.

    >>> large = preset("whisper", n_mels=128)
    >>> large(np.zeros(48000, np.float32), 48000).shape
    (100, 128)
    """
    if not isinstance(name, Preset) and not (isinstance(name, str) and name in PRESETS):
        raise unknown_choice("preset", name, PRESETS)
    base = name if isinstance(name, Preset) else PRESETS[name]
    if not overrides:
        return base
    settings = dataclasses.asdict(base)
    for setting in overrides:
        if setting not in settings:
            raise unknown_choice("setting", setting, [known for known in settings if known != "name"])
    settings |= overrides
    rate = settings["rate"]  # if it is no number, Preset says so
    nyquist = float(rate) / 2 if isinstance(rate, numbers.Real) else math.nan
    if isinstance(fmax := settings["fmax"], numbers.Real) and -nyquist < float(fmax) <= 0:
        settings["fmax"] = nyquist + float(fmax)
    if settings["n_fft"] is None:
        settings["n_fft"] = 1 << (whole("win_length", settings["win_length"], 2) - 1).bit_length()
    usual = {"win_length": settings["n_fft"], "fmin": 0, "fmax": nyquist}
    return Preset(**settings | {key: value for key, value in usual.items() if settings[key] is None})
