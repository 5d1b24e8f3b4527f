"""How a signal is cut into windowed frames."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, OptionError
from melfeed.features.settings import check_choice, check_range, check_types

FRAMINGS = ("hifigan", "torch", "librosa", "whisper", "none", "kaldi", "lws")
WINDOWS = ("hann", "hamming", "blackman", "bartlett", "boxcar", "povey", "sine", "lws")
MAX_FFT = 32768

_SYMMETRIC = {"hann": np.hanning, "hamming": np.hamming, "blackman": np.blackman, "bartlett": np.bartlett}


@dataclass(frozen=True, kw_only=True)
class Stft:
    """The settings of a short-time Fourier transform, and the grid of frames that follows from them.

    >>> Stft(n_fft=1024, win_length=1024, hop_length=256, framing="librosa").frame_count(22050)
    87
    """

    n_fft: int = 1024
    win_length: int = 1024
    hop_length: int = 256
    framing: str = "torch"
    window: str = "hann"
    preemphasis: float = 0.0
    remove_dc: bool = False
    sample_scale: float = 1.0
    snip_edges: bool = True

    def __post_init__(self) -> None:
        check_types(self)
        check_choice(self, "framing", FRAMINGS)
        check_choice(self, "window", WINDOWS)
        check_range(self, "n_fft", 2, MAX_FFT)
        check_range(self, "win_length", 2, self.n_fft, "n_fft")
        check_range(self, "hop_length", 1, MAX_FFT)
        if self.framing in ("hifigan", "lws"):
            check_range(self, "hop_length", 1, self.frame_length, f"with framing={self.framing!r}")
        check_range(self, "preemphasis", 0, 1)
        check_range(self, "sample_scale", 2.0**-31, 2.0**31)
        if not self.snip_edges and self.framing != "kaldi":
            raise OptionError(f"snip_edges=False needs framing='kaldi', not {self.framing!r}. Leave it out.")

    @property
    def _window_fills_frame(self) -> bool:
        """Kaldi and lws cut frames of the window's length; the rest centre the window in n_fft samples."""
        return self.framing in ("kaldi", "lws")

    @property
    def frame_length(self) -> int:
        """The number of samples that a frame spans."""
        return self.win_length if self._window_fills_frame else self.n_fft

    @property
    def padding(self) -> int:
        """The number of samples that the first frame starts before the signal."""
        if not self.snip_edges:
            return self.win_length // 2 - self.hop_length // 2
        overlap = self.frame_length - self.hop_length
        return {"hifigan": overlap // 2, "lws": overlap, "none": 0, "kaldi": 0}.get(self.framing, self.n_fft // 2)

    @property
    def first_centre(self) -> float:
        """The centre of frame 0, in samples. Frame t is at `first_centre + t * hop_length`."""
        middle = (self.win_length - 1) / 2 if self._window_fills_frame else self.n_fft // 2
        return float(middle - self.padding)

    @cached_property
    def _shortfall(self) -> int:
        """The length that would give exactly one frame."""
        if not self.snip_edges:
            return self.hop_length - self.hop_length // 2
        needed = self.frame_length - 2 * self.padding
        return needed + {"whisper": self.hop_length, "lws": 1 - self.hop_length}.get(self.framing, 0)

    @cached_property
    def min_samples(self) -> int:
        """The length of the shortest signal that has a frame."""
        reflects_once = self.framing in ("hifigan", "torch", "whisper")
        return max(self._shortfall, self.padding + 1 if reflects_once else 1)

    @overload
    def frame_count(self, samples: int) -> int: ...
    @overload
    def frame_count(self, samples: NDArray[np.integer[Any]]) -> NDArray[np.int64]: ...
    def frame_count(self, samples: Any) -> Any:
        """The number of frames in that many samples, or in each of an array of lengths. 0 if too short."""
        count = int(samples) if isinstance(samples, int | np.integer) else np.asarray(samples, np.int64)
        return (1 + (count - self._shortfall) // self.hop_length) * (count >= self.min_samples)

    def require_frames(self, samples: int) -> int:
        """Like `frame_count`, but a signal that is too short is a DataError."""
        frames = self.frame_count(samples)
        if not frames:
            raise DataError(
                f"The audio is too short for one frame: it has {samples:,} samples, and these features need "
                f"at least {self.min_samples:,}. Leave it out, or pad it with silence."
            )
        return frames

    def window_weights(self) -> NDArray[np.float64]:
        """The window, over the whole length of a frame."""
        width = self.win_length
        if self.window == "povey":
            weights = np.hanning(width) ** 0.85
        elif self.window == "sine":
            weights = np.sin(np.linspace(0, np.pi, width))
        elif self.window == "lws":
            weights = np.sin(np.pi * (np.arange(width) + 0.5) / width) * np.sqrt(2 * self.hop_length / width)
        elif self.window == "boxcar":
            weights = np.ones(width)
        elif self.framing == "kaldi":
            weights = _SYMMETRIC[self.window](width)
        else:
            weights = _SYMMETRIC[self.window](width + 1)[:-1]
        before = (self.frame_length - width) // 2
        return np.pad(weights, (before, self.frame_length - width - before))
