"""One pass of `prepare` over the utterances: derive what is new on threads, and write it in order."""

import array
from collections import defaultdict
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np

from melfeed.corpus.columns import Texts
from melfeed.corpus.corpus import TRAIN
from melfeed.corpus.findings import UNEQUAL, UNREADABLE, Finding
from melfeed.corpus.padding import Array
from melfeed.corpus.writer import StoreWriter
from melfeed.errors import DataError, listing
from melfeed.preparation.deriving import Derived, UnusableError, derive
from melfeed.preparation.job import Job
from melfeed.preparation.reuse import UNKNOWN, Earlier, Keys, key_column, reusable
from melfeed.threads import ordered_map

_AHEAD = 16  # utterances for each thread: enough to stay busy while a file is written
_SHOWN = 10


@dataclass
class Outcome:
    """The rows that were written, with each one's keys, notes and length of audio, and those that were left out."""

    rows: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    keys: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    milliseconds: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    fingerprints: "array.array[int]" = field(default_factory=lambda: array.array("q"))
    row_notes: list[str] = field(default_factory=list)
    left_out: list[Finding] = field(default_factory=list)
    unchanged: int = 0

    def work(self, job: Job) -> dict[str, Texts | Array]:
        """What a later run needs to know of this one."""
        keys = np.array(self.keys, np.int64).reshape(len(self.rows), -1)
        columns = {key_column(name): keys[:, place] for place, name in enumerate(job.arrays)}
        measures = {"milliseconds": np.array(self.milliseconds), "fingerprint": np.array(self.fingerprints)}
        return {"notes": Texts.of(self.row_notes), **measures, **columns}

    def leaks(self, ids: list[str], splits: list[str]) -> list[str]:
        """A note on held-out utterances whose audio is also in another split."""
        if len(set(splits)) < 2:
            return []
        homes: dict[int, set[str]] = defaultdict(set)
        for fingerprint, split in zip(self.fingerprints, splits, strict=True):
            homes[fingerprint].add(split)
        rows = zip(ids, self.fingerprints, splits, strict=True)
        leaked = [name for name, mark, split in rows if mark and split != TRAIN and len(homes[mark]) > 1]
        return [f"{len(leaked):,} held out despite E29 (the same audio in two splits): {listing(leaked)}"] * bool(
            leaked
        )

    def notes(self, ids: list[str]) -> list[str]:
        noted: dict[str, list[str]] = defaultdict(list)
        for utterance, notes in zip(ids, self.row_notes, strict=True):
            for note in notes.splitlines():
                noted[note].append(utterance)
        return [f"{len(names):,} {note}: {listing(names)}" for note, names in noted.items()]


class Run:
    """Writes a job's arrays, keeping those that the store already has."""

    def __init__(self, job: Job, writer: StoreWriter, earlier: Earlier, threads: int) -> None:
        self._job, self._writer, self._earlier, self._threads = job, writer, earlier, threads
        self._keys = Keys(job, earlier)
        self._sources, self._kept = reusable(job, self._keys, earlier, threads)
        self._outcome = Outcome()

    def write(self, max_rejected: float, advance: Callable[[], None]) -> Outcome:
        job, outcome, total = self._job, self._outcome, len(self._job.rows)
        new = (self._kept == UNKNOWN).any(axis=1)
        positions, threads = map(int, np.flatnonzero(new)), self._threads * bool(new.any())
        with closing(ordered_map(self._derive, positions, threads=threads, ahead=_AHEAD * threads)) as results:
            for position, is_new in enumerate(new.tolist()):
                utterance = job.table.ids.get(job.rows[position])
                outcome.unchanged += not is_new
                result = next(results) if is_new else (self._kept[position].tolist(), Derived())
                if failure := result if isinstance(result, DataError) else self._add(position, utterance, *result):
                    rule = failure.rule if isinstance(failure, UnusableError) else UNREADABLE
                    outcome.left_out.append(Finding(utterance, rule, failure.reason))
                    if len(outcome.left_out) / total > max_rejected or len(outcome.left_out) == total:
                        raise _too_many(outcome.left_out, position + 1, total, max_rejected)
                advance()
        return outcome

    def _derive(self, position: int) -> tuple[list[int], Derived] | DataError:
        job, earlier, source = self._job, self._earlier.table, self._sources[position : position + 1]
        kept = [name for name, key in zip(job.arrays, self._kept[position].tolist(), strict=True) if key != UNKNOWN]
        lengths = {name: int(earlier.arrays(name).lengths(source)[0]) for name in kept} if earlier else {}
        try:
            keys = self._keys(row := int(job.rows[position]))  # first, so that a file that changes meanwhile is redone
            keys = [
                new if old == UNKNOWN else old for new, old in zip(keys, self._kept[position].tolist(), strict=True)
            ]
            return keys, derive(job, row, set(job.arrays).difference(kept), lengths)
        except DataError as error:
            return error

    def _add(self, position: int, utterance: str, keys: list[int], derived: Derived) -> DataError | None:
        job, outcome, source = self._job, self._outcome, int(self._sources[position])
        if derived.symbols is not None and job.encoder is not None:
            derived.arrays |= job.encoder.encode(derived.symbols, utterance)
            for symbols in job.encoder.symbols.values():
                symbols.require_known()
            if len(derived.arrays["tokens"]) != len(derived.symbols):
                return UnusableError(
                    UNEQUAL, "unknown= drops one of its phones, which has a duration. Map it to another."
                )
        kept = [name for name in job.arrays if name not in derived.arrays] if derived.arrays else job.arrays
        try:
            self._writer.add(utterance, derived.arrays, kept, source)
        except DataError as error:
            if error.utterance is None:  # the fault is the store's, not this utterance's
                raise
            return error
        if derived.milliseconds is None and kept:
            derived.notes, derived.milliseconds = (
                self._earlier.notes(source),
                self._earlier.work["milliseconds"][source],
            )
        if derived.fingerprint is None and kept:
            derived.fingerprint = self._earlier.work["fingerprint"][source]
        outcome.fingerprints.append(derived.fingerprint or 0)
        outcome.rows.append(job.rows[position])
        outcome.keys.extend(keys)
        outcome.milliseconds.append(derived.milliseconds or 0)
        outcome.row_notes.append("\n".join(derived.notes))
        return None


def _too_many(left_out: list[Finding], tried: int, total: int, max_rejected: float) -> DataError:
    lines = "".join(f"\n  {finding}" for finding in left_out[:_SHOWN])
    return DataError(
        f"{len(left_out):,} of the first {tried:,} utterances cannot be used, and "
        f"max_rejected={max_rejected:g} allows {int(max_rejected * total):,} of all {total:,}. Nothing was stored. "
        f"Mend them, or raise max_rejected (--max-rejected) to leave them out.{lines}"
    )
