"""Pitch in Hz on any frame grid, from melfeed's own tracker or from WORLD's DIO."""

import math

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, OptionError, unknown_choice
from melfeed.features.pitch_plan import KEPT, plan
from melfeed.features.samples import read_only

TRACKERS = ("melfeed", "dio")
LOWEST_HZ, HIGHEST_HZ = 20, 8000
LOWEST_RATE, HIGHEST_RATE = 4000, 768_000


def track_pitch(
    samples: NDArray[np.float32],
    rate: int,
    *,
    first: float,
    step: float,
    frames: int,
    fmin: float = 50.0,
    fmax: float = 1100.0,
    tracker: str = "melfeed",
) -> NDArray[np.float32]:
    """The pitch in Hz of mono `samples` at the times `first + t * step` seconds, 0 where unvoiced.

    `tracker="dio"` is WORLD's DIO and StoneMask, from the optional pyworld.

    >>> tone = np.sin(2 * np.pi * 220 * np.arange(16000) / 16000).astype(np.float32)
    >>> track_pitch(tone, 16000, first=0.25, step=0.5, frames=3).round().tolist()
    [220.0, 220.0, 0.0]
    """
    if tracker not in TRACKERS:
        raise unknown_choice("tracker", tracker, TRACKERS)
    if not LOWEST_HZ <= fmin < fmax <= HIGHEST_HZ:
        raise OptionError(
            f"fmin={fmin!r} and fmax={fmax!r} are not a range of pitch. "
            f"Give Hz with {LOWEST_HZ} <= fmin < fmax <= {HIGHEST_HZ}."
        )
    if not (LOWEST_RATE <= rate <= HIGHEST_RATE and fmin < rate / 2):
        raise OptionError(
            f"rate={rate!r} cannot be tracked. Give the samples a second, "
            f"from {LOWEST_RATE} to {HIGHEST_RATE} and more than twice fmin={fmin!r}."
        )
    if not (abs(first) <= 1e6 and 0 < step <= 60 and frames >= 0):
        raise OptionError(
            f"first={first!r}, step={step!r} and frames={frames!r} are not a frame grid. "
            "Give a time in seconds, a step above 0 and up to 60, and a count of 0 or more."
        )
    samples = np.asarray(samples, np.float32, order="C")
    if samples.ndim != 1:
        raise DataError(f"Pitch needs mono samples, but shape={samples.shape}. Mix or choose a channel.")
    out = np.zeros(frames, np.float32)
    if len(samples) and frames:
        fill = _dio if tracker == "dio" else _melfeed
        if not fill(samples, rate, float(first), float(step), float(fmin), float(fmax), out):
            index = int(np.argmin(np.isfinite(samples)))
            raise DataError(f"samples[{index}]={samples[index]} is not finite. Repair or replace the recording.")
    return out


def _melfeed(
    samples: NDArray[np.float32],
    rate: int,
    first: float,
    step: float,
    fmin: float,
    fmax: float,
    out: NDArray[np.float32],
) -> bool:
    from melfeed.features.pitch_kernels import find_candidates
    from melfeed.features.pitch_path_kernels import choose_pitch

    fmax = min(fmax, rate / 2)
    tables = plan(rate, fmin, fmax)
    samples = read_only(samples)
    blocks = math.ceil(len(samples) / tables.block)
    candidates, levels = np.empty((blocks, KEPT), np.int32), np.empty((blocks, 2), np.float32)
    if not find_candidates(samples, *tables, candidates, levels):
        return False
    first_block = (first * rate + 0.5) / tables.block - 0.5
    choose_pitch(candidates, levels, first_block, step * rate / tables.block, fmin, fmax, out)
    return True


def _dio(
    samples: NDArray[np.float32],
    rate: int,
    first: float,
    step: float,
    fmin: float,
    fmax: float,
    out: NDArray[np.float32],
) -> bool:
    try:
        import pyworld
    except ImportError as error:
        raise OptionError(f"tracker='dio' needs pyworld ({error}): pip install 'melfeed[world]'.") from error
    if not np.isfinite(samples).all():
        return False
    # DIO's frames start at sample 0, so silence goes in front until one of them falls on `first`.
    skipped = math.ceil(first / step)
    lead = round((skipped * step - first) * rate)
    signal = np.concatenate([np.zeros(lead), samples])
    hop = round(step * rate, 6)  # a whole hop again, so that DIO counts its frames as it does for PaddleSpeech
    coarse, times = pyworld.dio(signal, rate, f0_floor=fmin, f0_ceil=fmax, frame_period=1000 * hop / rate)
    pitch = pyworld.stonemask(signal, coarse, times, rate)
    index = skipped + np.arange(len(out))
    inside = (index >= 0) & (index < len(pitch))
    out[inside] = pitch[index[inside]]
    return True
