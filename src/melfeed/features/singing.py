"""The fields of the singing model, from a recording and its aligned phones."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.errors import DataError
from melfeed.features.presets import Preset
from melfeed.features.tracks import token_means
from melfeed.features.voice import harmonicity, intensity
from melfeed.io.labels import REST_NOTE

Array = NDArray[Any]


def log_pitch(hertz: Array) -> Array:
    """The natural logarithm, and 0 where unvoiced. NaN stays, for the checks to find."""
    return np.log(hertz, out=np.zeros(hertz.shape), where=~(hertz <= 0), dtype=np.float64)


def scale_intensity(decibels: Array) -> Array:
    """Intensity on the model's scale, unclipped."""
    return (decibels.astype(np.float64) + 40.3) / 126.8


def scale_harmonicity(decibels: Array) -> Array:
    """The harmonics-to-noise ratio on the model's scale, unclipped."""
    return decibels.astype(np.float64) / 60.7


def singing_fields(
    samples: ArrayLike,
    grid: Preset,
    hertz: Array,
    durations: Array,
    notes: Array | None,
    syllables: Array | None,
    rests: Array | None = None,
) -> dict[str, Array]:
    """The fields for each token and each frame, in the types and on the scales of the singing format.

    `hertz` is 0 where unvoiced. `durations`, in frames, and the arguments after it have a value for each token.
    Without `syllables`, each token is one. Without `notes`, a syllable has the note nearest to its median pitch,
    and `rests` marks the tokens that have none.

    >>> from melfeed.features.presets import preset
    >>> tone, hertz = np.sin(2 * np.pi * 440 * np.arange(44100) / 44100), np.full(169, 440.0)
    >>> rests = np.array([True, False])
    >>> singing_fields(tone, preset("singing"), hertz, np.array([9, 160]), None, None, rests)["note"]
    array([ 1, 69])
    """
    loudness, ratios = intensity(samples, grid), harmonicity(samples, grid, hertz)
    if durations.sum() != len(hertz) or durations.min() < 0:
        raise DataError(f"durations must be 0 or more and sum to {len(hertz)} frames, not {durations.sum()}.")
    for name, values in {"notes": notes, "syllables": syllables, "rests": rests}.items():
        if values is not None and values.shape != durations.shape:
            raise DataError(f"{name} has shape {values.shape}, but must have one value for each of {len(durations)}.")
    begins = np.ones(len(durations), bool)
    if syllables is not None:
        begins[1:] = syllables[1:] != syllables[:-1]
    positions = np.cumsum(begins, dtype=np.int64)
    lengths = np.add.reduceat(durations.astype(np.int64), np.flatnonzero(begins))
    if notes is None:
        silent = np.zeros(len(durations), bool) if rests is None else rests
        heard = _notes(np.where(np.repeat(silent, durations), 0, hertz), lengths)
        notes = np.where(silent, REST_NOTE, heard[positions - 1])
    voiced = hertz > 0
    return {
        "note": notes.astype(np.int64),
        "syllable_pos": positions,
        "syllable_duration_raw": lengths[positions - 1],
        "phone_f0": log_pitch(token_means(hertz, durations, skip_zeros=True)),
        "phone_intensity": scale_intensity(token_means(loudness, durations)),
        "phone_hnr": scale_harmonicity(token_means(ratios, durations, skip_zeros=True)),
        "voiced_frac": token_means(voiced, durations).astype(np.float64),
        "f0_target": log_pitch(hertz),
        "frame_intensity": scale_intensity(loudness),
        "frame_hnr": scale_harmonicity(ratios),
        "voiced_target": voiced,
    }


def _notes(hertz: Array, lengths: Array) -> Array:
    """Each syllable's MIDI note. An unvoiced one, usually a consonant, takes the next note, or else the last."""
    voiced = hertz > 0
    owners = np.repeat(np.arange(len(lengths)), lengths)[voiced]
    if not len(owners):
        return np.full(len(lengths), REST_NOTE)
    pitches = (69 + 12 * np.log2(hertz[voiced] / 440))[np.lexsort((hertz[voiced], owners))]
    sung, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    medians = (pitches[firsts + counts // 2] + pitches[firsts + (counts - 1) // 2]) / 2
    return np.asarray(np.rint(medians)[np.searchsorted(sung, np.arange(len(lengths))).clip(max=len(sung) - 1)])
