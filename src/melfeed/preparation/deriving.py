"""One utterance's fields: copied from the corpus, or derived from its audio and alignment."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from melfeed.checks.rule import Roles, Utterance
from melfeed.checks.rules import RULES, named
from melfeed.checks.sound import peak_of
from melfeed.corpus.columns import digest
from melfeed.corpus.fields import TOKEN
from melfeed.corpus.findings import MISALIGNED, NO_TOKENS, NOT_FINITE, TOO_LONG, UNEQUAL, UNVOICED, WRONG_SUM
from melfeed.corpus.padding import Array
from melfeed.errors import DataError
from melfeed.features.segments import SILENCES, loud_span
from melfeed.features.singing import singing_fields
from melfeed.features.tracks import SILENCE, Phones, phone_durations, token_means
from melfeed.io.labels import REST_NOTE
from melfeed.preparation.alignments import Alignment
from melfeed.preparation.job import SINGING, SPECTRA, TRACKS, Job
from melfeed.text.tokenizers import streams_of

# Whether these errors matter depends on the model, and a store serves several. They are noted, and nothing is left out.
_REMARKED = named("E18 E24 E28 E30")


@dataclass
class Derived:
    """An utterance's new arrays, its phones if those become its tokens, and what was done to its audio."""

    arrays: dict[str, Array] = field(default_factory=dict)
    symbols: list[str] | None = None
    notes: list[str] = field(default_factory=list)
    milliseconds: int | None = None
    fingerprint: int | None = None  # of its spectrum, to find the same audio in two splits


class UnusableError(DataError):
    """The reason why an utterance is left out, with its rule."""

    def __init__(self, rule: str, reason: object) -> None:
        super().__init__(reason)
        self.rule = rule


def derive(job: Job, row: int, wanted: Set[str], kept: Mapping[str, int]) -> Derived:
    """The `wanted` fields of one row, checked against each other and the lengths of those that are `kept`."""
    derived = Derived({name: job.table.arrays(name).get(row) for name in job.copied if name in wanted})
    _enforce(NOT_FINITE, job, row, arrays=derived.arrays)
    copied = dict(derived.arrays)
    if new := wanted & job.derived:
        samples, alignment = _conditioned(job, row, derived)
        made = _features(job, row, samples, alignment, new, derived)
        derived.arrays |= {name: made[name] for name in new if name in made}
    lengths = {**kept, **{name: len(values) for name, values in derived.arrays.items()}}
    lengths |= {} if derived.symbols is None else {"tokens": len(derived.symbols)}
    _enforce(NO_TOKENS, job, row, lengths=lengths)
    _enforce(UNEQUAL, job, row, lengths=lengths)
    if job.exact_durations and "durations" in job.copied:
        _own_durations(job, row, lengths["mel"])
    if (spectrum := next((name for name in SPECTRA if name in job.fields), None)) in derived.arrays:
        derived.fingerprint = digest(derived.arrays[str(spectrum)])
    derived.notes += _remarks(job, row, copied, lengths)
    return derived


def _remarks(job: Job, row: int, copied: dict[str, Array], lengths: dict[str, int]) -> list[str]:
    """What `check` would find in the corpus's own fields. Phones that have durations are not for CTC."""
    frames, roles = lengths.get("mel", lengths.get("linear")), Roles(tokens="tokens")
    u = Utterance(job.table, row, job.fields, arrays=copied, lengths=lengths, frames=frames, roles=roles)
    rules = (rule for rule in _REMARKED if rule.code != "E30" or "durations" not in job.fields)
    return [f"kept despite {rule.code} ({rule.title})" for rule in rules if rule.verdict(u)]


def _conditioned(job: Job, row: int, derived: Derived) -> tuple[Array, Alignment | None]:
    """The samples that features come from, at the preset's rate, and their alignment."""
    grid, policy = job.preset, job.audio
    table, parent, span = job.origin(row)
    samples, rate, channels = table.recording(parent, policy.channel, span)
    _enforce(NOT_FINITE, job, row, peak=peak_of(samples))
    derived.notes += [f"mixed down from {channels} channels"] * (channels > 1)
    derived.notes += [f"resampled from {rate} Hz"] * (rate != grid.rate)
    samples, alignment = grid.resample(samples, rate), None
    grid.require_frames(len(samples))
    if job.alignments is not None:
        length = (
            len(samples) / grid.rate if span is None else table.arrays("audio").lengths(np.array([parent]))[0] / rate
        )
        try:
            alignment = job.alignments.read(table.ids.get(parent), length, grid.hop_length / grid.rate)
            alignment = alignment.cropped(*span) if span else alignment
            speech = alignment.speech() if policy.trim else None
        except DataError as error:
            raise UnusableError(MISALIGNED, error) from None
        if speech:
            samples, alignment = (
                samples[round(speech[0] * grid.rate) : round(speech[1] * grid.rate)],
                alignment.cropped(*speech),
            )
    elif policy.trim:
        samples = samples[slice(*loud_span(samples, grid.rate, top_db=policy.trim))]
    if policy.peak and (peak := peak_of(samples)):
        samples = samples * np.float32(policy.peak / peak)
    if job.max_seconds and len(samples) > job.max_seconds * grid.rate + 2:
        reason = f"it lasts {len(samples) / grid.rate:.1f} s with no rest to cut at, over {job.max_seconds:.1f} s."
        raise UnusableError(TOO_LONG, f"{reason} Label a rest in it, or raise the limit.")
    derived.milliseconds = round(1000 * len(samples) / grid.rate)
    return samples, alignment


def _features(
    job: Job, row: int, samples: Array, alignment: Alignment | None, wanted: Set[str], derived: Derived
) -> dict[str, Array]:
    grid, made = job.preset, {"audio": samples}
    frames = grid.require_frames(len(samples))
    if wanted & {*SPECTRA, "energy"}:
        made |= grid.analyze(samples, grid.rate, linear="linear" in wanted)._asdict()
    sings = wanted & SINGING.keys()
    if sings or "pitch" in wanted:
        hertz = job.pitch.track(samples, grid)
        _enforce(UNVOICED, job, row, unvoiced_in=None if hertz.any() else (job.pitch.fmin, job.pitch.fmax))
        made["pitch"] = job.pitch.contour(hertz).astype(np.float32)
    if alignment is not None:
        phones = phone_durations(alignment.labels, alignment.starts, alignment.ends, alignment.end, frames, grid)
        made["durations"] = phones.durations
        derived.notes += ["with 'spn', the aligner's mark for a word that it did not know"] * ("spn" in phones.symbols)
        if job.encoder and wanted & {"tokens", "tones"}:  # the singing model knows one silence
            rests = SILENCES if "note" in job.derived else ()
            derived.symbols = [SILENCE if symbol in rests else symbol for symbol in phones.symbols]
        if not job.encoder and (vocabulary := job.table.frontend.vocabularies.get("tokens")):
            labels = streams_of(phones.symbols, vocabulary, job.settings.get("tokens", {}))["tokens"]
            _require_same(vocabulary.decode(job.table.arrays("tokens").get(row)), labels)
        if sings:
            made |= _singing(job, samples, hertz, phones, alignment)
    for name in TRACKS:
        if name in wanted and job.fields[name].axis == TOKEN:
            durations = made["durations"] if alignment else _own_durations(job, row, frames)
            made[name] = token_means(made[name], durations, skip_zeros=name == "pitch")
    return made


def _require_same(tokens: list[str], labels: list[str]) -> None:
    for place, (token, label) in enumerate(zip_longest(tokens, labels)):
        if token != label and not (token in SILENCES and label in SILENCES):
            reason = f"its token {place} is {token!r}, but its alignment has {label!r} there."
            raise UnusableError(MISALIGNED, f"{reason} Prepare from the recordings alone, to have the alignment's.")


def _singing(job: Job, samples: Array, hertz: Array, phones: Phones, alignment: Alignment) -> dict[str, Array]:
    """A silence that was put in is a rest, and a syllable of its own."""
    labelled, rests = phones.intervals >= 0, np.array([symbol in SILENCES for symbol in phones.symbols])
    notes = syllables = None
    if alignment.notes is not None:
        notes = np.where(labelled, alignment.notes[phones.intervals], REST_NOTE)
    if alignment.syllables is not None:
        numbers = np.where(labelled, alignment.syllables[phones.intervals], -1)
        syllables = 1 + np.cumsum(np.diff(numbers, prepend=numbers[:1]) != 0)
    return singing_fields(samples, job.preset, hertz, phones.durations, notes, syllables, rests)


def _own_durations(job: Job, row: int, frames: int) -> Array:
    durations = job.table.arrays("durations").get(row).reshape(-1)
    _enforce(WRONG_SUM, job, row, arrays={"durations": durations}, frames=frames)
    return durations.astype(np.int64)


def _enforce(code: str, job: Job, row: int, **known: Any) -> None:
    """Hold what is known of an utterance to one of the rules of `check`."""
    if (reason := RULES[code].verdict(Utterance(job.table, row, job.fields, **known))) is not None:
        raise UnusableError(code, reason)
