"""One utterance's fields: copied from the corpus, or derived from its audio, text and alignment."""

from dataclasses import dataclass, field

import numpy as np

from melfeed.corpus.fields import UTTERANCE
from melfeed.corpus.findings import MISALIGNED, NO_TOKENS, NOT_FINITE, UNEQUAL, UNREADABLE, UNVOICED, Finding
from melfeed.corpus.padding import Array
from melfeed.errors import DataError
from melfeed.features.tracks import token_means
from melfeed.preparation.job import Job

_LOUDEST = 8.0  # float recordings may pass 1 a little; far more means that they are on an integer scale


@dataclass
class Derived:
    """An utterance's arrays, the symbols of its tokens if those are new, and what was done to its audio."""

    arrays: dict[str, Array] = field(default_factory=dict)
    symbols: list[str] | None = None
    seconds: float = 0.0
    notes: list[str] = field(default_factory=list)


class _UnusableError(DataError):
    def __init__(self, rule: str, reason: object) -> None:
        super().__init__(reason)
        self.rule = rule


def derive(job: Job, row: int) -> Derived | Finding:
    """The fields of one row, or the reason why it cannot be used."""
    utterance = job.table.ids.get(row)
    try:
        derived = Derived({name: job.table.arrays(name).get(row) for name in job.copied})
        if job.reads_audio:
            _from_audio(job, row, utterance, derived)
        if "tokens" in job.derived and job.alignments is None:
            derived.symbols = list(job.table.column("text").get(row))
            if not derived.symbols:
                raise _UnusableError(NO_TOKENS, "its text is empty. Give it a transcript.")
        _check(job, derived)
    except DataError as error:
        return Finding(utterance, error.rule if isinstance(error, _UnusableError) else UNREADABLE, error.reason)
    return derived


def _from_audio(job: Job, row: int, utterance: str, derived: Derived) -> None:
    grid, arrays = job.preset, derived.arrays
    samples, rate, channels = job.table.recording(row)
    peak = max(samples.max(initial=0), -samples.min(initial=0))
    if not peak <= _LOUDEST:
        raise _UnusableError(NOT_FINITE, f"its samples reach {peak:g}. They must be finite and in [-1, 1].")
    if channels > 1:
        derived.notes.append(f"mixed down from {channels} channels")
    if rate != grid.rate:
        derived.notes.append(f"resampled from {rate} Hz")
    samples = grid.resample(samples, rate)
    derived.seconds = len(samples) / grid.rate
    spectra = grid.analyze(samples, grid.rate, linear="linear" in job.derived)
    made: dict[str, Array | None] = {"audio": samples, "mel": spectra.mel, "linear": spectra.linear}
    if job.alignments is not None:
        try:
            derived.symbols, made["durations"] = job.alignments.phones(utterance, len(samples), len(spectra.mel), grid)
        except DataError as error:
            raise _UnusableError(MISALIGNED, error) from None
        if "spn" in derived.symbols:
            derived.notes.append("with 'spn', the aligner's mark for a word that it did not know")
        if "tokens" not in job.derived:
            derived.symbols = None
    if job.derived & {"pitch", "energy"}:
        durations = _frame_counts(made.get("durations", arrays.get("durations")), len(spectra.mel))
        made["energy"] = token_means(spectra.energy, durations)
        if "pitch" in job.derived:
            made["pitch"] = token_means(_pitch(job, samples), durations, skip_zeros=True)
    arrays |= {name: values for name, values in made.items() if name in job.derived and values is not None}


def _frame_counts(durations: Array | None, frames: int) -> Array:
    if (
        durations is None
        or durations.dtype.kind not in "iu"
        or durations.min(initial=0) < 0
        or durations.sum() != frames
    ):
        raise _UnusableError(
            MISALIGNED, f"its durations are not frame counts that sum to its {frames} frames. Align it again."
        )
    return durations.reshape(-1).astype(np.int64)


def _pitch(job: Job, samples: Array) -> Array:
    hertz = job.pitch.track(samples, job.preset)
    if not hertz.any():
        raise _UnusableError(
            UNVOICED,
            f"it has no pitch from {job.pitch.fmin:g} to {job.pitch.fmax:g} Hz. Listen to it, or widen that range.",
        )
    return job.pitch.contour(hertz)


def _check(job: Job, derived: Derived) -> None:
    for name in job.copied:
        if derived.arrays[name].dtype.kind == "f" and not np.isfinite(derived.arrays[name]).all():
            raise _UnusableError(NOT_FINITE, f"its {name} holds NaN or infinity. Compute it again.")
    lengths = {name: len(values) for name, values in derived.arrays.items()}
    if derived.symbols is not None:
        lengths["tokens"] = len(derived.symbols)
    first_on_axis: dict[str, str] = {}
    for name, length in lengths.items():
        first = first_on_axis.setdefault(axis := job.fields[name].axis, name)
        if axis != UTTERANCE and length != lengths[first]:
            raise _UnusableError(
                UNEQUAL, f"its {name} has length {length}, but its {first} has {lengths[first]}. They must agree."
            )
