"""One run of `prepare`: derive each utterance on threads, write it, and commit the store."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from melfeed.corpus.columns import Numbers, Texts
from melfeed.corpus.corpus import TRAIN
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import UNKNOWN_SYMBOL, UNREADABLE, Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table, speaker_vocabulary
from melfeed.corpus.writer import StoreWriter, single_values
from melfeed.errors import DataError, OptionError, listing
from melfeed.preparation.deriving import Derived, derive
from melfeed.preparation.fitting import Symbols, statistics_of
from melfeed.preparation.job import Job
from melfeed.preparation.splits import assign_splits
from melfeed.text.vocabulary import Vocabulary
from melfeed.threads import ordered_map

_AHEAD = 16  # utterances for each thread: enough to stay busy while a shard is written
_SHOWN = 10


@dataclass
class Run:
    """`kept` is the frontend whose ids and statistics carry over. With `fixed`, it takes no new symbols."""

    job: Job
    writer: StoreWriter
    kept: Frontend
    fixed: bool
    seconds: float = 0.0
    left_out: list[Finding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        vocabulary = self.kept.vocabularies.get("tokens")
        self._symbols = Symbols(vocabulary, self.fixed and vocabulary is not None)

    def write(self, rows: Integers, threads: int, max_rejected: float, advance: Callable[[], None]) -> Integers:
        """Derive and write these rows, and return those that were usable."""
        usable = np.zeros(len(rows), bool)
        noted: dict[str, list[str]] = defaultdict(list)
        results = ordered_map(partial(derive, self.job), map(int, rows), threads=threads, ahead=_AHEAD * threads)
        with closing(results):
            for position, result in enumerate(results):
                utterance = self.job.table.ids.get(rows[position])
                if finding := result if isinstance(result, Finding) else self._add(utterance, result):
                    self.left_out.append(finding)
                    if len(self.left_out) / len(rows) > max_rejected or len(self.left_out) == len(rows):
                        raise self._too_many(position + 1, len(rows), max_rejected)
                elif isinstance(result, Derived):
                    usable[position] = True
                    self.seconds += result.seconds
                    for note in result.notes:
                        noted[note].append(utterance)
                advance()
        self.notes += [f"{len(names):,} {note}: {listing(names)}" for note, names in noted.items()]
        return rows[usable]

    def _add(self, utterance: str, derived: Derived) -> Finding | None:
        rule = UNKNOWN_SYMBOL
        try:
            if derived.symbols is not None:
                derived.arrays["tokens"] = self._symbols.encode(derived.symbols)
            rule = UNREADABLE
            self.writer.add(utterance, derived.arrays)
        except DataError as error:
            return Finding(utterance, rule, error.reason)
        return None

    def _too_many(self, tried: int, total: int, max_rejected: float) -> DataError:
        counts = listing([f"{count:,} for {rule}" for rule, count in Counter(f.rule for f in self.left_out).items()])
        lines = "".join(f"\n  {finding}" for finding in self.left_out[:_SHOWN])
        return DataError(
            f"{len(self.left_out):,} of the first {tried:,} utterances cannot be used ({counts}), and "
            f"max_rejected={max_rejected:g} allows {int(max_rejected * total):,} of all {total:,}. Nothing was stored. "
            f"Mend them, or raise max_rejected (--max-rejected) to leave them out.{lines}"
        )

    def commit(self, rows: Integers, sizes: Mapping[str, float], previous: Table | None) -> None:
        """Settle the splits and the frontend of the written rows. Utterances of `previous` keep their split."""
        job, writer = self.job, self.writer
        singles = [name for name in job.fields if name not in writer.arrays]
        values = single_values(
            job.table, rows, [name for name in singles if name != "rate" or "audio" not in job.derived]
        )
        if "audio" in job.derived:
            values["rate"] = np.full(len(rows), job.preset.rate)
        splits = assign_splits(writer.ids, _settled(writer.ids, values.get("split"), previous), sizes)
        fields = dict(job.fields)
        if set(splits) != {TRAIN}:
            values["split"], fields["split"] = Texts.of(splits), Field()
        for name, size in sizes.items():
            if (count := splits.count(name)) == 0 or (size >= 1 and count != size):
                self.notes.append(f"the split {name} has {count:,} utterances, though {size:g} was asked for")
        train = np.flatnonzero([split == TRAIN for split in splits])
        if not len(train) and not self.kept.statistics:
            raise OptionError(
                f"no utterance is in the split {TRAIN!r} to take statistics from. Hold out fewer, or pass frontend=."
            )
        vocabularies = {name: v for name, v in job.table.frontend.vocabularies.items() if name in fields}
        if self.fixed:
            vocabularies |= self.kept.vocabularies
        if "tokens" in job.derived:
            vocabularies["tokens"] = self._symbols.settle(writer)
        if (speakers := values.get("speaker")) is not None:
            vocabularies["speaker"] = self._speakers(
                speakers if isinstance(speakers, Texts) else Numbers(speakers), len(rows)
            )
        frontend = Frontend(
            preset=job.preset if job.reads_audio else job.table.frontend.preset or self.kept.preset,
            vocabularies=vocabularies,
            statistics={**(self.kept.statistics if self.fixed else {}), **statistics_of(job, writer, train, self.kept)},
            settings={**(self.kept.settings if self.fixed else {}), **job.settings},
        )
        writer.commit(values, fields, frontend, [*job.table.left_out, *self.left_out], self.notes)

    def _speakers(self, column: Texts | Numbers, count: int) -> Vocabulary:
        known = self.kept.vocabularies.get("speaker")
        speakers = speaker_vocabulary(column, count, known or self.job.table.frontend.vocabularies["speaker"])
        if known and (new := [name for name in speakers if name not in known]):
            self.notes.append(f"new speakers take the next ids, up to {speakers.size - 1}: {listing(new)}")
        return speakers


def _settled(ids: list[str], own: object, previous: Table | None) -> list[str | None]:
    """Each utterance's split, if the corpus itself holds it out or an earlier run placed it."""
    earlier: dict[str, str] = {}
    if previous is not None:
        rows, column = np.arange(len(previous.ids)), previous.columns.get("split")
        splits = column.take(rows) if isinstance(column, Texts) else [TRAIN] * len(rows)
        earlier = dict(zip(previous.ids.take(rows), splits, strict=True))
    given = own.take(np.arange(len(ids))) if isinstance(own, Texts) else [TRAIN] * len(ids)
    return [earlier.get(name) if split == TRAIN else split for name, split in zip(ids, given, strict=True)]
