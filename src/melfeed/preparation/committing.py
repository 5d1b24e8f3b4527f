"""The end of a run of `prepare`: splits, the frontend and the manifest."""

from collections.abc import Mapping, Set

import numpy as np
from numpy.typing import NDArray

from melfeed.checks.comparing import duplicates
from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import TRAIN, Corpus
from melfeed.corpus.fields import Field
from melfeed.corpus.padding import Integers
from melfeed.corpus.store.assembling import assemble
from melfeed.corpus.store.opening import Manifest
from melfeed.corpus.store.saving import single_values, subset
from melfeed.corpus.store.writer import StoreWriter
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.preparation.fitting import carried_over, fitted, statistics_of
from melfeed.preparation.job import Job
from melfeed.preparation.outcome import Outcome
from melfeed.preparation.request import Request
from melfeed.preparation.reuse import Earlier
from melfeed.preparation.splits import assign_splits, missed_sizes
from melfeed.preparation.strings import Labels, labels_of, listed, rows_in, texts_of
from melfeed.spreading import Spread


def require_same_store(job: Job, earlier: Earlier, new_splits: Set[str], prune: bool) -> None:
    """Refuse a run that would replace an existing store rather than bring it up to date."""
    if earlier.table is None:
        return
    remedy = "Name a new path, or pass refit=True (--refit) to make it afresh."
    (ids, splits), had = earlier.placed, earlier.table.fields.keys()
    then, now = (settings.get("tokens", {}) for settings in (earlier.table.frontend.settings, job.settings))
    shares_ids = rows_in(subset(job.table.ids, job.rows), ids).max() >= 0
    if not shares_ids and not any(earlier.splits_of(job.recordings(job.rows)[0])):
        reason = f"has none of this corpus's ids; its own look like {listed(ids, np.arange(min(2, len(earlier.ids))))}"
    elif (lost := had - job.fields.keys() - {"split"}) and not prune:
        reason, remedy = (
            f"would lose {listing(sorted(lost))}",
            "Give what made them again, or pass prune=True to drop them.",
        )
    elif "tokens" in had and (changed := [key for key in ("tokenizer", "tones") if then.get(key) != now.get(key)]):
        reason = f"would get other tokens: {changed[0]} was {then.get(changed[0])!r}, and is {now.get(changed[0])!r}"
    elif unknown := new_splits - set(splits):
        reason = f"has no split {listing(sorted(unknown))}, and its utterances keep their splits"
    else:
        return
    raise OptionError(f"the store {reason}. {remedy}")


def commit(
    job: Job, writer: StoreWriter, outcome: Outcome, request: Request, earlier: Earlier | None, spread: Spread
) -> Manifest:
    """Make the written rows the store. The splits of an `earlier` run hold."""
    rows, fields, sizes = job.rows[outcome.is_written], dict(job.fields), request.remembered["splits"]
    singles = [name for name in fields if name not in job.arrays and not (name == "rate" and "audio" in job.derived)]
    values, ids = single_values(job.table, rows, singles), subset(job.table.ids, rows)
    if "audio" in job.derived:
        values["rate"] = np.full(len(rows), job.preset.rate)
    splits, absent, missed = _splits(*job.recordings(rows), values.get("split"), earlier, sizes)
    is_train = splits == TRAIN
    if not is_train.all() or "split" in fields:
        values["split"], fields["split"] = texts_of(splits), Field()
    kept, renewed = carried_over(request.earlier, job, request.fixed)
    arrays = {name: assemble(writer.folder, ids, name, outcome.pieces(name), spread) for name in job.arrays}
    statistics = statistics_of(job, writer.folder, arrays, is_train, kept, spread)
    frontend, added = fitted(job, statistics, values.get("speaker"), kept, request.fixed)
    notes = [*job.notes, *outcome.notes(ids), *renewed, *added, *missed]
    if isinstance(split_column := values.get("split"), Texts):
        notes += _leaks(ids, split_column, is_train, outcome.fingerprints[outcome.is_written])
    if earlier and (gone := sorted(_lacking(earlier.ids, ids) - {finding.id for finding in outcome.left_out})):
        notes.append(f"{len(gone):,} no longer in the corpus, and so no longer in the store: {listing(gone)}")
    memory = {"options": {**request.remembered, **job.remembered}, "absent": absent}
    left_out = [*job.table.left_out, *outcome.left_out]
    return writer.commit(ids, {**values, **arrays}, fields, frontend, left_out, notes, outcome.work(), memory)


def _leaks(ids: Texts, splits: Texts, is_train: NDArray[np.bool_], fingerprints: Integers) -> list[str]:
    """A note on held-out utterances whose audio is also in another split."""
    found = duplicates(fingerprints, Corpus(Table.of(ids, {"split": splits})))
    shared = fingerprints[np.fromiter((position for position, code, _ in found if code == "E29"), np.int64)]
    if not len(leaked := np.flatnonzero(np.isin(fingerprints, shared) & ~is_train)):
        return []
    return [f"{len(leaked):,} held out despite E29 (the same audio in two splits): {listed(ids, leaked)}"]


def _lacking(ids: Texts, present: Texts) -> set[str]:
    return set(ids.take(np.flatnonzero(rows_in(ids, present) < 0)))


def _splits(
    recordings: Texts, which: Integers, own: object, earlier: Earlier | None, sizes: Mapping[str, float]
) -> tuple[Labels, dict[str, str], list[str]]:
    """The split of each row, given `which` recording it is of; those of absent recordings; and notes.

    The corpus's own splits win, but `sizes` hold out part of its training split.
    """
    settled = earlier.splits_of(recordings) if earlier else np.full(len(recordings), None)
    if isinstance(own, Texts):
        given, open_to_sizes = np.empty_like(settled), np.isin(settled, np.array([None, *sizes]))
        given[which] = labels_of(own)
        settled = np.where((given == TRAIN) & open_to_sizes, settled, given)
    absent = _absent(recordings, *earlier.placed) if earlier else {}
    splits = assign_splits(recordings, np.append(settled, np.array(list(absent.values()), object)), sizes)
    return splits[which], absent, missed_sizes(splits[: len(recordings)], sizes)


def _absent(recordings: Texts, ids: Texts, splits: Labels) -> dict[str, str]:
    """The splits of held-out utterances that are no longer there, which they get back if they return."""
    rows = np.flatnonzero(splits != TRAIN)
    rows = rows[rows_in(ids.subset(rows), recordings) < 0]
    rows = rows[rows_in(Texts.of(name.rpartition("_")[0] for name in ids.take(rows)), recordings) < 0]
    return dict(sorted(zip(ids.take(rows), splits[rows], strict=True)))
