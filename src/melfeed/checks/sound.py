"""What the rules measure in a recording."""

from typing import NamedTuple

from melfeed.corpus.padding import Array
from melfeed.features.pitch import HIGHEST_RATE, LOWEST_RATE, track_pitch
from melfeed.features.samples import read_only
from melfeed.features.tracks import PitchPolicy

LOUDEST = 8.0  # float recordings may pass 1 a little; far more means that they are on an integer scale
PITCH_RANGE = PitchPolicy.fmin, PitchPolicy.fmax
_BLOCK, _PITCH_STEP = 0.025, 0.01  # seconds


class Levels(NamedTuple):
    """Times are in seconds. `lead` and `tail` are the silent edges, and `clipped` is a share of the samples."""

    peak: float
    seconds: float
    lead: float
    tail: float
    clipped: float
    clearly_voiced: bool
    fingerprint: int


def peak_of(samples: Array) -> float:
    """The largest magnitude, or NaN."""
    return float(max(samples.max(initial=0), -samples.min(initial=0)))


def levels_of(samples: Array, rate: int) -> Levels:
    """Measure mono samples, of which there is at least one. If their peak is not finite, the rest means nothing."""
    from melfeed.checks.sound_kernels import measure

    samples = read_only(samples)
    size, (fmin, fmax) = min(max(1, round(_BLOCK * rate)), len(samples)), PITCH_RANGE
    peak, lead, tail, clipped, voiced, mark = measure(samples, size, int(rate / fmax), int(rate / fmin))
    return Levels(
        peak, len(samples) / rate, lead * size / rate, tail * size / rate, clipped / len(samples), voiced, mark
    )


def is_voiced(samples: Array, rate: int, levels: Levels) -> bool:
    """Whether any frame has a pitch. In speech the loudest moment mostly has, which spares tracking the rest."""
    if levels.clearly_voiced or not LOWEST_RATE <= rate <= HIGHEST_RATE:
        return True
    fmin, fmax = PITCH_RANGE
    for start in range(0, len(samples), rate):  # a second at a time, with some of the next
        part = samples[start : start + rate + rate // 8]
        frames = 1 + int(len(part) / rate / _PITCH_STEP)
        if track_pitch(part, int(rate), first=0, step=_PITCH_STEP, frames=frames, fmin=fmin, fmax=fmax).any():
            return True
    return False
