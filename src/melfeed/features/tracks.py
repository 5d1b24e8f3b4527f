"""Aligned phones on a preset's grid, and frame tracks averaged over them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.features.presets import Preset

SILENCE = "sil"


class Phones(NamedTuple):
    """Symbols, their frames, and the interval that each came from: -1 for a silence that was put in."""

    symbols: list[str]
    durations: NDArray[np.int64]
    intervals: NDArray[np.int64]


def phone_durations(
    labels: Sequence[str], starts: NDArray[Any], ends: NDArray[Any], end: float, frames: int, grid: Preset
) -> Phones:
    """Phones and their frames, which sum to `frames`, from intervals in seconds on a tier that stops at `end`.

    A frame belongs to the interval that holds its centre. Each stretch of empty labels and gaps that holds a
    frame becomes one "sil".

    >>> from melfeed.features.presets import preset
    >>> phone_durations(["a", ""], np.array([0.1, 0.3]), np.array([0.3, 0.5]), 0.5, 43, preset("hifigan"))[:2]
    (['sil', 'a', 'sil'], array([ 9, 17, 17]))
    """
    named = [k for k, label in enumerate(labels) if label]
    times = np.empty(2 * len(named) + 2)
    times[0], times[1:-1:2], times[2:-1:2], times[-1] = 0, starts[named], ends[named], end
    samples = np.rint(np.maximum.accumulate(times) * grid.rate)
    bounds = np.ceil((samples - grid.first_centre) / grid.hop_length).clip(0, frames).astype(np.int64)
    bounds[samples >= samples[-1]] = frames
    bounds[samples <= 0] = 0
    durations = bounds[1:] - bounds[:-1]
    intervals = np.full(len(durations), -1)
    intervals[1::2] = named
    kept = (intervals >= 0) | (durations > 0)
    return Phones([SILENCE if k < 0 else labels[k] for k in intervals[kept].tolist()], durations[kept], intervals[kept])


def token_means(track: NDArray[Any], durations: NDArray[np.int64], *, skip_zeros: bool = False) -> NDArray[np.float32]:
    """The mean of each token's frames, or of those that are not 0. A token with none gets 0.

    >>> token_means(np.array([1.0, 3.0, 0.0, 8.0]), np.array([2, 0, 2]), skip_zeros=True)
    array([2., 0., 8.], dtype=float32)
    """
    tokens = np.repeat(np.arange(len(durations)), durations)
    counts = np.bincount(tokens, track != 0, len(durations)) if skip_zeros else durations
    return (np.bincount(tokens, track, len(durations)) / np.maximum(counts, 1)).astype(np.float32)


@dataclass(frozen=True, kw_only=True)
class PitchPolicy:
    """How pitch is tracked (its range in Hz, and the tracker) and what is made of the result."""

    fmin: float = 50.0
    fmax: float = 1100.0
    tracker: str = "melfeed"
    interpolate: bool = True
    log: bool = False

    def track(self, samples: NDArray[np.float32], grid: Preset) -> NDArray[np.float32]:
        """Hz at each frame, 0 where unvoiced, for samples at the preset's rate."""
        return grid.pitch(samples, grid.rate, fmin=self.fmin, fmax=self.fmax, tracker=self.tracker)

    def contour(self, hertz: NDArray[Any]) -> NDArray[Any]:
        """The track with its gaps interpolated and its ends held, and the logarithm of what is not 0, as set.

        >>> PitchPolicy().contour(np.array([0.0, 100.0, 0.0, 200.0]))
        array([100., 100., 150., 200.])
        """
        voiced = np.flatnonzero(hertz)
        if self.interpolate and len(voiced):
            hertz = np.interp(np.arange(len(hertz)), voiced, hertz[voiced])
        return np.log(hertz, out=np.zeros_like(hertz), where=hertz > 0) if self.log else hertz
