"""What a run has made of each of a job's rows, gathered from the earlier store and from its tasks' receipts."""

import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.arrays import shape_mismatch
from melfeed.corpus.columns import Texts
from melfeed.corpus.findings import UNREADABLE, Finding
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.field_writer import Piece
from melfeed.preparation.job import Job
from melfeed.preparation.reuse import Earlier, key_column
from melfeed.preparation.strings import labels_of, listed, texts_of
from melfeed.preparation.tasks import Receipt, piece_of


class Outcome:
    """Rows go by their position in the job. `sources` are their rows in the earlier store, and `kept` the arrays."""

    def __init__(self, job: Job, earlier: Earlier, keys: Integers, sources: Integers, kept: NDArray[np.bool_]) -> None:
        self._job, self._keys, count = job, dict(zip(job.arrays, keys.T, strict=True)), len(job.rows)
        self.unchanged, self.resumed = int(kept.all(axis=1).sum()) * bool(job.arrays), 0
        self.left_out: list[Finding] = []
        self.is_written = np.ones(count, bool)
        self.milliseconds, self.fingerprints = np.zeros((2, count), np.int64)
        self._notes = np.full(count, "", object)
        self._pieces: dict[str, list[Piece]] = {name: [] for name in job.arrays}
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._has_kept = kept.sum(axis=1) > 0
        if len(old := sources[self._has_kept]):
            self._notes[self._has_kept] = labels_of(earlier.work["notes"])[old]
            self.milliseconds[self._has_kept] = earlier.work["milliseconds"][old]
            self.fingerprints[self._has_kept] = earlier.work["fingerprint"][old]
        for name, is_kept in zip(job.arrays, kept.T, strict=True):
            if is_kept.any() and (shards := earlier.shards(name)):
                places = np.full(len(shards.lengths), -1)
                places[sources[is_kept]] = np.flatnonzero(is_kept)
                parts = zip(shards, np.split(places, shards.starts[1:-1]), strict=True)
                self._pieces[name] = [Piece(shard, own, committed=True) for shard, own in parts]
                self._shapes |= {name: shards.layout.item_shape} if shards.lengths.any() else {}

    def add(self, positions: Integers, receipt: Receipt) -> None:
        """Take in the task that had these rows."""
        faults = {place: (rule, reason) for place, rule, reason in receipt["left_out"]}
        for name, described in receipt["files"].items():
            new_ids = self._shared_ids(name, receipt["symbols"].get(name))
            for piece in map(piece_of, described):
                faults = self._odd_shapes(name, piece) | faults
                places = positions if len(piece.places) == len(positions) else positions[piece.places]  # to share them
                self._pieces[name].append(Piece(piece.shard, places, new_ids))
        for place, notes, milliseconds, fingerprint in receipt["measures"]:
            position = positions[place]
            if milliseconds is not None or not self._has_kept[position]:
                self._notes[position], self.milliseconds[position] = sys.intern("\n".join(notes)), milliseconds or 0
            if fingerprint is not None:
                self.fingerprints[position] = fingerprint
        for place, (rule, reason) in sorted(faults.items()):
            self.is_written[positions[place]] = False
            self.left_out.append(Finding(self._job.table.ids.get(self._job.rows[positions[place]]), rule, reason))

    def _odd_shapes(self, name: str, piece: Piece) -> dict[int, tuple[str, str]]:
        """The first array with any values settles the shape of a field's items."""
        shape, lengths = piece.shard.layout.item_shape, piece.shard.lengths
        if not lengths.any() or (usual := self._shapes.setdefault(name, shape)) == shape:
            return {}
        rows = zip(piece.places.tolist(), lengths.tolist(), strict=True)
        return {place: (UNREADABLE, shape_mismatch(name, (length, *shape), usual)) for place, length in rows if length}

    def _shared_ids(self, name: str, new: dict[str, str] | None) -> Integers | None:
        """The job's provisional id for each of one task's."""
        if not new or self._job.encoder is None:
            return None
        symbols = self._job.encoder.symbols[name]
        own = [symbols.encode([symbol], utterance) for symbol, utterance in new.items()]
        return np.concatenate([np.arange(symbols.known.size), *own])

    def pieces(self, name: str) -> list[Piece]:
        """Hand over a field's files, with the rows' places and the symbols' ids as the store will have them."""
        pieces, encoder = self._pieces.pop(name), self._job.encoder
        if self.left_out:
            places = np.append(np.where(self.is_written, self.is_written.cumsum() - 1, -1), -1)  # -1 stays -1
            pieces = [replace(piece, places=places[piece.places]) for piece in pieces]
        if encoder and name in encoder.symbols and (final := encoder.symbols[name].settled()[1]) is not None:
            pieces = [p if p.new_ids is None else replace(p, new_ids=final[p.new_ids]) for p in pieces]
        return pieces

    def work(self) -> dict[str, Texts | Array]:
        """Hand over what a later run needs to know of this one."""
        written = self.is_written if self.left_out else slice(None)
        measures = {"milliseconds": self.milliseconds, "fingerprint": self.fingerprints}
        measures |= {key_column(name): self._keys.pop(name) for name in self._job.arrays}
        texts, cuts = {"notes": texts_of(self._notes[written])}, self._job.cuts
        texts |= {"cuts": cuts.subset(np.flatnonzero(self.is_written))} if cuts else {}
        return {**texts, **{name: values[written] for name, values in measures.items()}}

    def notes(self, ids: Texts) -> list[str]:
        """What was done to the written rows, which have these ids."""
        codes, kinds = texts_of(self._notes[self.is_written]).labels
        noted: dict[str, list[int]] = defaultdict(list)
        for code, notes in enumerate(kinds):
            for note in notes.splitlines():
                noted[note].append(code)
        found = ((note, np.flatnonzero(np.isin(codes, own))) for note, own in noted.items())
        return [f"{len(rows):,} {note}: {listed(ids, rows)}" for note, rows in found]
