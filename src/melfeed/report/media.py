"""Pictures and sound as data URLs."""

import base64
import io

import numpy as np
import soundfile
from numpy.fft import irfft, rfft

from melfeed.checks.sound import peak_of
from melfeed.corpus.padding import Array
from melfeed.features.presets import Preset
from melfeed.features.resampling import resample
from melfeed.report.scene import colour_range

_PLAYER_RATE = 24_000
_MOST_PIXELS = 2000, 128
_ITERATIONS, _MOMENTUM = 16, 0.9


def _url(kind: str, file: io.BytesIO) -> str:
    return f"data:{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def picture_url(mel: Array) -> str:
    """The mel alone, with no axis or text. Values that are not finite are green."""
    from matplotlib import colormaps
    from matplotlib.image import imsave

    across, up = (-(-size // most) for size, most in zip(mel.shape, _MOST_PIXELS, strict=True))
    values = np.ma.masked_invalid(mel[::across, ::up].T.astype(np.float32))
    colours, (low, high), file = colormaps["magma"].with_extremes(bad="lime"), colour_range(mel), io.BytesIO()
    imsave(file, values, low, high, colours, "jpeg", "lower", pil_kwargs={"quality": 88, "subsampling": 0})
    return _url("image/jpeg", file)


def sound_url(samples: Array, rate: int) -> str:
    """An MP3, which every browser plays."""
    file = io.BytesIO()
    soundfile.write(file, resample(samples, rate, _PLAYER_RATE).clip(-1, 1), _PLAYER_RATE, format="MP3")
    return _url("audio/mpeg", file)


def griffin_lim(mel: Array, grid: Preset) -> Array:
    """Samples at the preset's rate whose mel is near this finite one. They are intelligible, but metallic."""
    logs = (mel - grid.offset) / grid.gain * (1 if grid.log == "ln" else np.log(10))
    filters = grid.filters()
    means = np.exp(logs - logs.max()) / np.maximum(filters.sum(axis=1), 1e-12)
    bands = np.einsum("tm,mb->tb", means, filters / np.maximum(filters.sum(axis=0), 1e-12))  # back over their bins
    emphasis = abs(rfft([1, -grid.preemphasis], grid.n_fft)).clip(min=0.01)
    magnitude = (bands ** (1 / grid.power) / emphasis).astype(np.float32)
    window = np.hanning(grid.win_length + 2)[1:-1].astype(np.float32)
    places = np.arange(len(mel))[:, None] * grid.hop_length + np.arange(grid.win_length)
    overlap = np.bincount(places.ravel(), np.tile(window**2, len(mel)))
    overlap = np.maximum(overlap, 0.1 * overlap.max())

    def samples_of(spectrum: Array) -> Array:
        frames = irfft(spectrum, grid.n_fft)[:, : grid.win_length] * window
        return np.array(np.bincount(places.ravel(), frames.ravel()) / overlap, np.float32)

    angles = np.random.default_rng(0).uniform(0, 2 * np.pi, magnitude.shape)
    spectrum = before = (magnitude * np.exp(1j * angles)).astype(np.complex64)
    for _ in range(_ITERATIONS):
        heard = rfft(samples_of(spectrum)[places] * window, grid.n_fft)
        ahead, before = heard + _MOMENTUM * (heard - before), heard
        spectrum = ahead * (magnitude / np.maximum(abs(ahead), 1e-12))
    samples = samples_of(spectrum)[max(0, grid.padding) :]
    samples *= 0.7 / max(peak_of(samples), 1e-12)
    return samples
