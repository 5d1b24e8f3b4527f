"""Triangular mel filters."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

MEL_SCALES = ("slaney", "htk", "kaldi")

_SLANEY_STEP = np.log(6.4) / 27


def _to_mel(hertz: ArrayLike, scale: str) -> NDArray[np.float64]:
    f = np.asarray(hertz, np.float64)
    if scale == "slaney":
        return np.where(f < 1000, 3 * f / 200, 15 + np.log(np.maximum(f, 1000) / 1000) / _SLANEY_STEP)
    return np.log1p(f / 700)  # HTK and Kaldi differ by a factor, which even spacing cancels


def _to_hertz(mel: NDArray[np.float64], scale: str) -> NDArray[np.float64]:
    if scale == "slaney":
        return np.where(mel < 15, 200 * mel / 3, 1000 * np.exp((mel - 15) * _SLANEY_STEP))
    return 700 * np.expm1(mel)


def mel_filters(
    rate: int, n_fft: int, n_mels: int, fmin: float, fmax: float, *, scale: str = "slaney"
) -> NDArray[np.float32]:
    """The weights, (n_mels, bins), of triangles evenly spaced on a mel scale from `fmin` to `fmax` Hz.

    Their sides are straight in Hz, except Kaldi's, which are straight in mel. Slaney's have unit area; the
    others have unit height.

    >>> mel_filters(rate=16000, n_fft=512, n_mels=40, fmin=0, fmax=8000).shape
    (40, 257)
    """
    low, high = _to_mel([fmin, fmax], scale)
    points = np.linspace(low, high, n_mels + 2)[:, None]
    bins = np.arange(n_fft // 2 + 1, dtype=np.float64) * (rate / n_fft)
    if scale == "kaldi":
        bins = _to_mel(bins, scale)
    else:
        points = _to_hertz(points, scale)
    left, centre, right = points[:-2], points[1:-1], points[2:]
    weights = np.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)).clip(min=0)
    if scale == "slaney":
        weights *= 2 / (right - left)
    return np.asarray(weights, np.float32)


def pack(filters: NDArray[np.float32]) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """Each band's first and past-the-last bin, and the weights within those spans, end to end."""
    used = filters > 0
    first = used.argmax(axis=1)
    return np.stack([first, first + used.sum(axis=1)], axis=1).astype(np.int64), filters[used]
