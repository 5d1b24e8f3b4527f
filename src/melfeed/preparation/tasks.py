"""The unit of `prepare`'s work: some utterances, derived into files of their own, and a receipt that names those.

A task's files follow from its inputs alone, so it may run twice, or on another machine, and a later run may take
its receipt instead.
"""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypedDict

import numpy as np

from melfeed.corpus.documents import document, read_document
from melfeed.corpus.findings import UNEQUAL, UNREADABLE
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.field_writer import FieldWriter, Piece
from melfeed.corpus.store.folder import Folder
from melfeed.corpus.store.layout import Layout, encoded
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.store.writer import Claim
from melfeed.corpus.waiting import thread_count
from melfeed.errors import DataError
from melfeed.preparation.deriving import Derived, UnusableError, derive
from melfeed.preparation.job import Job
from melfeed.preparation.tokens import Encoder
from melfeed.threads import ordered_map

NEW = -1

_KIND, _VERSION = "melfeed receipt", 1


class Receipt(TypedDict):
    """What a task did. Rows go by their place in the task.

    Ids past the vocabulary are provisional: `symbols` lists what they stand for, each with an utterance that has it.
    """

    measures: list[tuple[int, list[str], int | None, int | None]]  # place, notes, milliseconds, fingerprint
    left_out: list[tuple[int, str, str]]  # place, rule, reason
    symbols: dict[str, dict[str, str]]
    files: dict[str, list[dict[str, Any]]]


class Ready(NamedTuple):
    derived: Derived
    arrays: dict[str, tuple[Layout, Array, float]]


@dataclass(frozen=True)
class Task:
    """`kept` has a column for each of the job's arrays: the length of the one that the store has, or NEW."""

    job: Job
    rows: Integers
    kept: Integers
    claim: Claim
    receipt: str  # a file's name

    def alone(self) -> Task:
        """The same task without the rest of the corpus, to send to a worker."""
        return replace(self, job=self.job.part(self.rows), rows=np.arange(len(self.rows)))

    def __call__(self) -> Receipt:
        threads = thread_count(1, True) * self.job.remote
        with closing(ordered_map(self.derive, range(len(self.rows)), threads=threads, ahead=2 * threads)) as results:
            return self.finish(results)

    def derive(self, place: int) -> Ready | DataError:
        """One row's new arrays. Any thread may call it."""
        job, lengths = self.job, self.kept[place].tolist()
        kept = {name: length for name, length in zip(job.arrays, lengths, strict=True) if length != NEW}
        try:
            derived = derive(job, int(self.rows[place]), set(job.arrays).difference(kept), kept)
            arrays = {name: encoded(name, values, job.storage.get(name)) for name, values in derived.arrays.items()}
        except DataError as error:
            return error
        return Ready(derived, arrays)

    def finish(self, results: Iterable[Ready | DataError]) -> Receipt:
        """Write what `derive` gave for each row in turn, and then the receipt."""
        self.claim.require()
        job, folder = self.job, self.claim.folder
        encoder, writers = job.encoder and job.encoder.afresh(), {n: FieldWriter(folder, n) for n in job.arrays}
        receipt = Receipt(measures=[], left_out=[], symbols={}, files={})
        for place, (utterance, result) in enumerate(zip(job.table.ids.take(self.rows), results, strict=True)):
            if encoder and isinstance(result, Ready):
                result = _numbered(result, encoder, utterance)
            if isinstance(result, DataError):
                rule = result.rule if isinstance(result, UnusableError) else UNREADABLE
                receipt["left_out"].append((place, rule, result.reason))
                continue
            for name, array in result.arrays.items():
                writers[name].add(place, utterance, *array)
            derived = result.derived
            receipt["measures"].append((place, derived.notes, derived.milliseconds, derived.fingerprint))
        receipt["symbols"] = {name: symbols.new for name, symbols in encoder.symbols.items()} if encoder else {}
        receipt["files"] = {name: list(map(_described, writer.pieces())) for name, writer in writers.items()}
        folder.write(self.receipt, document(_KIND, _VERSION, receipt, sealed=True, indent=None))
        return receipt


def _numbered(ready: Ready, encoder: Encoder, utterance: str) -> Ready | DataError:
    if (phones := ready.derived.symbols) is None:
        return ready
    streams = encoder.encode(phones, utterance)
    for symbols in encoder.symbols.values():
        symbols.require_known()
    if len(streams["tokens"]) != len(phones):
        return UnusableError(UNEQUAL, "unknown= drops one of its phones, which has a duration. Map it to another.")
    return Ready(ready.derived, ready.arrays | {name: encoded(name, ids, None) for name, ids in streams.items()})


def _described(piece: Piece) -> dict[str, Any]:
    columns = piece.shard.columns("") | {"places": piece.places}
    return piece.shard.record() | {name: values.tolist() for name, values in columns.items()}


def piece_of(described: dict[str, Any]) -> Piece:
    """One of a receipt's files."""
    return Piece(Shards.read("", described, described), np.array(described["places"], np.int64))


def read_receipt(folder: Folder, name: str) -> Receipt | None:
    """A receipt, or None if it is damaged: then its task is simply done again."""
    try:
        return read_document(folder.path(name), _KIND, _VERSION, sealed=True)  # type: ignore[return-value]
    except DataError:
        return None
