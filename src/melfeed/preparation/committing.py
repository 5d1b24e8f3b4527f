"""The end of a run of `prepare`: splits, the frontend and the manifest."""

from collections.abc import Iterable, Mapping, Set

import numpy as np
from numpy.typing import NDArray

from melfeed.checks.comparing import duplicates
from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import TRAIN, Corpus
from melfeed.corpus.fields import Field
from melfeed.corpus.padding import Integers
from melfeed.corpus.store.assembling import assemble
from melfeed.corpus.store.saving import single_values
from melfeed.corpus.store.writer import StoreWriter
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.preparation.fitting import carried_over, fitted, statistics_of
from melfeed.preparation.job import Job
from melfeed.preparation.outcome import Outcome
from melfeed.preparation.request import Request
from melfeed.preparation.reuse import Earlier
from melfeed.preparation.splits import assign_splits, missed_sizes
from melfeed.spreading import Spread


def require_same_store(job: Job, earlier: Earlier, new_splits: Set[str], prune: bool) -> None:
    """Refuse a run that would replace an existing store rather than bring it up to date."""
    if earlier.table is None:
        return
    remedy = "Name a new path, or pass refit=True (--refit) to make it afresh."
    placed, had = earlier.splits(), earlier.table.fields.keys()
    then, now = (settings.get("tokens", {}) for settings in (earlier.table.frontend.settings, job.settings))
    if placed.keys().isdisjoint(job.table.ids.take(job.rows)) and not _by_recording(
        job.recording_ids(job.rows), placed
    ):
        reason = f"has none of this corpus's ids; its own look like {listing(list(earlier.rows)[:2])}"
    elif (lost := had - job.fields.keys() - {"split"}) and not prune:
        reason, remedy = (
            f"would lose {listing(sorted(lost))}",
            "Give what made them again, or pass prune=True to drop them.",
        )
    elif "tokens" in had and (changed := [key for key in ("tokenizer", "tones") if then.get(key) != now.get(key)]):
        reason = f"would get other tokens: {changed[0]} was {then.get(changed[0])!r}, and is {now.get(changed[0])!r}"
    elif unknown := new_splits - set(placed.values()):
        reason = f"has no split {listing(sorted(unknown))}, and its utterances keep their splits"
    else:
        return
    raise OptionError(f"the store {reason}. {remedy}")


def commit(
    job: Job, writer: StoreWriter, outcome: Outcome, request: Request, earlier: Earlier | None, spread: Spread
) -> Table:
    """Make the written rows the store, and open that. The splits of an `earlier` run hold."""
    rows, fields, sizes = job.rows[outcome.is_written], dict(job.fields), request.remembered["splits"]
    singles = [name for name in fields if name not in job.arrays and not (name == "rate" and "audio" in job.derived)]
    values, ids = single_values(job.table, rows, singles), job.table.ids.subset(rows)
    if "audio" in job.derived:
        values["rate"] = np.full(len(rows), job.preset.rate)
    names = job.table.ids.take(rows)
    recordings = job.recording_ids(rows) if job.segments else names
    by_recording, absent = _splits(recordings, values.get("split"), earlier.splits() if earlier else {}, sizes)
    splits = [by_recording[name] for name in recordings]
    if set(splits) != {TRAIN} or "split" in fields:
        values["split"], fields["split"] = Texts.of(splits), Field()
    kept, renewed = carried_over(request.earlier, job, request.fixed)
    is_train = np.array([split == TRAIN for split in splits])
    arrays = assemble(writer.folder, ids, outcome.pieces(), spread)
    statistics = statistics_of(job, writer.folder, arrays, is_train, kept, spread)
    frontend, added = fitted(job, statistics, values.get("speaker"), kept, request.fixed)
    notes = [*job.notes, *outcome.notes(names), *renewed, *added, *missed_sizes(list(by_recording.values()), sizes)]
    if isinstance(split_column := values.get("split"), Texts):
        notes += _leaks(ids, split_column, is_train, outcome.fingerprints[outcome.is_written])
    if gone := earlier and sorted(earlier.rows.keys() - names - {finding.id for finding in outcome.left_out}):
        notes.append(f"{len(gone):,} no longer in the corpus, and so no longer in the store: {listing(gone)}")
    memory = {"options": {**request.remembered, **job.remembered}, "absent": absent}
    left_out = [*job.table.left_out, *outcome.left_out]
    return writer.commit(ids, {**values, **arrays}, fields, frontend, left_out, notes, outcome.work(), memory)


def _leaks(ids: Texts, splits: Texts, is_train: NDArray[np.bool_], fingerprints: Integers) -> list[str]:
    """A note on held-out utterances whose audio is also in another split."""
    found = duplicates(fingerprints, Corpus(Table.of(ids, {"split": splits})))
    shared = fingerprints[[position for position, code, _ in found if code == "E29"]]
    leaked = ids.take(np.flatnonzero(np.isin(fingerprints, shared) & ~is_train))
    return [f"{len(leaked):,} held out despite E29 (the same audio in two splits): {listing(leaked)}"] * bool(leaked)


def _by_recording(recordings: Iterable[str], placed: Mapping[str, str]) -> dict[str, str]:
    """The earlier split of each recording that had one, whole or as segments."""
    return {name: split for name in recordings if (split := placed.get(name) or placed.get(f"{name}_000"))}


def _splits(
    recordings: list[str], own: object, placed: Mapping[str, str], sizes: Mapping[str, float]
) -> tuple[dict[str, str], dict[str, str]]:
    """Each recording's split, and those of held-out ones that are absent now, which they get back if they return.

    The corpus's own splits win, but `sizes` hold out part of its training split.
    """
    settled: dict[str, str | None] = {**dict.fromkeys(recordings), **_by_recording(recordings, placed)}
    if isinstance(own, Texts):
        for name, split in zip(recordings, own.take(np.arange(len(own))), strict=True):
            if split != TRAIN or settled[name] not in (None, *sizes):
                settled[name] = split
    held_out = (name for name, split in placed.items() if split != TRAIN and name not in settled)
    absent = {name: placed[name] for name in sorted(held_out) if name.rpartition("_")[0] not in settled}
    splits = assign_splits([*settled, *absent], [*settled.values(), *absent.values()], sizes)
    return dict(zip(settled, splits, strict=False)), absent
