"""The end of a run of `prepare`: splits, the frontend and the manifest."""

from collections.abc import Mapping

import numpy as np

from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import TRAIN
from melfeed.corpus.fields import Field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.writer import StoreWriter, single_values
from melfeed.errors import OptionError, listing
from melfeed.preparation.fitting import carried_over, fitted
from melfeed.preparation.job import Job
from melfeed.preparation.reuse import Earlier
from melfeed.preparation.running import Outcome
from melfeed.preparation.splits import assign_splits, missed_sizes


def require_same_store(job: Job, earlier: Earlier, sizes: Mapping[str, float]) -> None:
    """Refuse a run that would replace an existing store rather than bring it up to date."""
    had = earlier.table.fields.keys() if earlier.table else set()
    if not any(name in earlier.rows for name in job.table.ids.take(job.rows)):
        reason = f"has none of this corpus's ids; its own look like {listing(list(earlier.rows)[:2])}"
    elif lost := had - job.fields.keys() - {"split"}:
        reason = f"would lose {listing(sorted(lost))}, which this corpus and these options do not give"
    elif new := sizes.keys() - earlier.splits().values() if sizes else None:
        reason = f"has no split {listing(sorted(new))}, and its utterances keep their splits"
    else:
        return
    raise OptionError(f"the store {reason}. Name a new path, or pass refit=True (--refit) to make it afresh.")


def commit(
    job: Job,
    writer: StoreWriter,
    outcome: Outcome,
    sizes: Mapping[str, float],
    earlier: Earlier | None,
    frontend: Frontend,
    fixed: bool,
) -> None:
    """Make the written rows the store. The splits of an `earlier` run hold, and `frontend` carries over."""
    rows, fields = np.array(outcome.rows, np.int64), dict(job.fields)
    singles = [name for name in fields if name not in job.arrays and not (name == "rate" and "audio" in job.derived)]
    values = single_values(job.table, rows, singles)
    if "audio" in job.derived:
        values["rate"] = np.full(len(rows), job.preset.rate)
    splits, absent = _splits(writer.ids, values.get("split"), earlier.splits() if earlier else {}, sizes)
    if set(splits) != {TRAIN} or "split" in fields:
        values["split"], fields["split"] = Texts.of(splits), Field()
    kept, renewed = carried_over(frontend, job, fixed)
    train = np.flatnonzero([split == TRAIN for split in splits])
    frontend, added = fitted(job, writer, values.get("speaker"), train, kept, fixed)
    notes = [*job.notes, *outcome.notes(writer.ids), *renewed, *added, *missed_sizes(splits, sizes)]
    if gone := earlier and sorted(earlier.rows.keys() - writer.ids - {finding.id for finding in outcome.left_out}):
        notes.append(f"{len(gone):,} no longer in the corpus, and so no longer in the store: {listing(gone)}")
    left_out = [*job.table.left_out, *outcome.left_out]
    writer.commit(values, fields, frontend, left_out, notes, outcome.work(job), absent)


def _splits(
    ids: list[str], own: object, placed: Mapping[str, str], sizes: Mapping[str, float]
) -> tuple[list[str], dict[str, str]]:
    """Each utterance's split, and those of held-out ones that are absent now, which they get back if they return."""
    given = own.take(np.arange(len(ids))) if isinstance(own, Texts) else [TRAIN] * len(ids)
    settled = [placed.get(name) if split == TRAIN else split for name, split in zip(ids, given, strict=True)]
    absent = {name: placed[name] for name in sorted(placed.keys() - ids) if placed[name] != TRAIN}
    return assign_splits([*ids, *absent], [*settled, *absent.values()], sizes)[: len(ids)], absent
