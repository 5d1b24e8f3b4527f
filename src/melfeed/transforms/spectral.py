"""Transforms between samples, spectra and mel bands, on the engine of the presets."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from melfeed.features.presets import MAX_RATE, MIN_RATE, Preset, preset
from melfeed.features.settings import check_choice, check_range
from melfeed.features.spectrum import Floats, analyze
from melfeed.features.stft import MAX_FFT, WINDOWS, Stft
from melfeed.transforms.step import INT16_SCALE, Array, Clip, Lengths, Setup, Step, mono, samples, wrong_input


def _each_channel(x: Array, function: Callable[[Floats], Array]) -> Array:
    signal = samples(x)
    return function(signal) if x.ndim == 1 else np.stack([function(channel) for channel in signal.T], axis=1)


@dataclass(kw_only=True, eq=False)
class _Windowed(Step):
    n_shift: int
    win_length: int | None = None
    window: str = "hann"

    def set_up(self, setup: Setup) -> None:
        check_range(self, "n_shift", 1, MAX_FFT)
        check_choice(self, "window", WINDOWS)

    def _stft(self, n_fft: int, framing: str = "librosa") -> Stft:
        width = n_fft if self.win_length is None else self.win_length
        return Stft(n_fft=n_fft, win_length=width, hop_length=self.n_shift, window=self.window, framing=framing)


@dataclass(kw_only=True, eq=False)
class Spectrogram(_Windowed):
    """Magnitudes, (T, [channels,] bins), of the samples at their own scale."""

    takes, gives = "samples", "frames"
    n_fft: int

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        self.stft = self._stft(self.n_fft)

    def apply(self, x: Array, clip: Clip) -> Array:
        return _each_channel(x, lambda signal: analyze(signal, self.stft, magnitude=True).magnitude)

    def max_length(self, lengths: Lengths) -> Lengths:
        return self.stft.frame_count(lengths)


@dataclass(kw_only=True, eq=False)
class Spectrum(Spectrogram):
    """The complex spectrum, (T, [channels,] bins)."""

    center: bool = True
    pad_mode: str = "reflect"

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        check_choice(self, "pad_mode", ("reflect", "constant", "edge", "symmetric", "linear_ramp"))
        reflects = self.center and self.pad_mode == "reflect"  # which the engine does without a copy
        self.stft = self._stft(self.n_fft, "librosa" if reflects else "none")
        self.padding = self.n_fft // 2 if self.center and not reflects else 0
        setup.n_fft = self.n_fft

    def apply(self, x: Array, clip: Clip) -> Array:
        return _each_channel(x, self._spectrum)

    def _spectrum(self, signal: Floats) -> Array:
        if self.padding:
            signal = np.pad(signal, self.padding, self.pad_mode)  # type: ignore[call-overload]
        return analyze(signal, self.stft, spectrum=True).spectrum

    def max_length(self, lengths: Lengths) -> Lengths:
        return self.stft.frame_count(lengths + 2 * self.padding)


@dataclass(kw_only=True, eq=False)
class InverseSpectrum(_Windowed):
    """Samples, (N, [channels]), from a complex spectrum, by weighted overlap-add."""

    takes, gives = "frames", "samples"
    center: bool = True

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        self.n_fft = setup.n_fft
        self._stft(self.n_fft or MAX_FFT)  # checks win_length

    def apply(self, x: Array, clip: Clip) -> Array:
        if x.dtype.kind != "c" or x.ndim not in (2, 3) or x.shape[-1] < 2:
            raise wrong_input(x, "a complex spectrum, (frames, [channels,] bins)")
        n_fft = self.n_fft or 2 * (x.shape[-1] - 1)
        window = self._stft(n_fft).window_weights().astype(np.float32)
        frames = np.fft.irfft(np.moveaxis(x.astype(np.complex64, copy=False), 0, -2), n_fft)
        signal = _overlap_add(frames * window, self.n_shift)
        weight = _overlap_add(np.broadcast_to(window**2, (len(x), n_fft)), self.n_shift)
        np.divide(signal, weight, out=signal, where=weight > np.finfo(np.float32).tiny)
        edge = n_fft // 2 * self.center
        return signal.T[edge : len(weight) - edge]

    def max_length(self, lengths: Lengths) -> Lengths:
        overhang = (self.n_fft or 0) % 2 if self.center else self.n_fft or MAX_FFT
        return np.maximum((lengths - 1) * self.n_shift + overhang, 0)


def _overlap_add(frames: Array, hop: int) -> Floats:
    *channels, count, width = frames.shape
    hops = np.zeros((*channels, count + width // hop, hop), np.float32)
    for later, start in enumerate(range(0, width, hop)):
        part = frames[..., start : start + hop]
        hops[..., later : later + count, : part.shape[-1]] += part
    return hops.reshape(*channels, -1)[..., : (count - 1) * hop + width]


@dataclass(kw_only=True, eq=False)
class _Banded(Step):
    fs: int
    n_mels: int
    n_fft: int
    fmin: float | None = None
    fmax: float | None = None
    eps: float = 1e-10

    def _preset(self, **framing: object) -> Preset:
        check_range(self, "fs", MIN_RATE, MAX_RATE)
        check_range(self, "eps", 1e-37, 1e37)
        bands = {"n_mels": self.n_mels, "fmin": self.fmin, "fmax": self.fmax, "floor": self.eps}
        return preset("paddlespeech", rate=self.fs, n_fft=self.n_fft, **bands, **framing)


@dataclass(kw_only=True, eq=False)
class Fbank(_Banded, Spectrogram):
    """log10 of Slaney bands of the magnitudes, from the samples at their own scale."""

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        self.features = self._preset(win_length=self.win_length, hop_length=self.n_shift, window=self.window)

    def apply(self, x: Array, clip: Clip) -> Array:
        clip.require_rate("fs", self.fs)
        return _each_channel(x, lambda signal: self.features(signal, self.fs))


@dataclass(kw_only=True, eq=False)
class SpectrumToFbank(_Banded):
    """The bands of `Fbank`, from a spectrum or its magnitudes."""

    takes = "frames"

    def set_up(self, setup: Setup) -> None:
        from scipy.sparse import csr_array

        self.features = self._preset(win_length=None)
        self.filters = csr_array(self.features.filters())  # a dense product would start BLAS threads

    def apply(self, x: Array, clip: Clip) -> Array:
        clip.require_rate("fs", self.fs)
        bins = self.n_fft // 2 + 1
        if x.ndim < 2 or x.shape[-1] != bins:
            raise wrong_input(x, f"frames of {bins} bins, as n_fft={self.n_fft} gives")
        bands = (self.filters @ np.abs(x).reshape(-1, bins).T).T
        floored = np.maximum(bands, self.eps, dtype=np.float32, order="C")
        return self.features.compress(floored).reshape(*x.shape[:-1], -1)


@dataclass(kw_only=True, eq=False)
class KaldiFbank(Step):
    """Kaldi's fbank, which sees int16 scale whatever the samples' own."""

    takes, gives = "samples", "frames"
    fs: int = 16000
    n_mels: int = 80
    n_shift: int = 160
    win_length: int = 400
    energy_floor: float = 0.0  # accepted because configs have it; there is no energy band to floor
    dither: float = 0.1

    def set_up(self, setup: Setup) -> None:
        check_range(self, "fs", MIN_RATE, MAX_RATE)
        check_range(self, "n_shift", 1, MAX_FFT)
        check_range(self, "win_length", 2, MAX_FFT)
        check_range(self, "dither", 0, INT16_SCALE)
        grid = {"n_fft": None, "win_length": self.win_length, "hop_length": self.n_shift}
        self.features = preset("kaldi", rate=self.fs, n_mels=self.n_mels, fmax=None, floor=1e-7, **grid)
        self.by_scale = {1.0: self.features, INT16_SCALE: replace(self.features, sample_scale=1.0)}

    def apply(self, x: Array, clip: Clip) -> Array:
        clip.require_rate("fs", self.fs)
        features = self.by_scale[clip.require_scale()]
        dither = (self.dither, clip.generator(self.salt)) if clip.train and self.dither else None
        return features.compress(analyze(mono(x), features, features.bank(), dither=dither).mel)

    def max_length(self, lengths: Lengths) -> Lengths:
        return self.features.frame_count(lengths)


@dataclass(kw_only=True, eq=False)
class Features(Step):
    """A preset's mel, which sees [-1, 1] whatever the samples' own scale."""

    takes, gives = "samples", "frames"
    features: Preset

    def apply(self, x: Array, clip: Clip) -> Array:
        clip.require_rate("the preset's rate", self.features.rate)
        scale = clip.require_scale()
        return self.features(mono(x) if scale == 1 else mono(x) / np.float32(scale), self.features.rate)

    def max_length(self, lengths: Lengths) -> Lengths:
        return self.features.frame_count(lengths)
