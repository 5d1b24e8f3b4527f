"""Cutting long recordings into utterances, at rests."""

import json
import struct
from dataclasses import dataclass, replace

import numpy as np

from melfeed.corpus.arrays import Arrays, Picked
from melfeed.corpus.audio import AudioFiles, Span
from melfeed.corpus.columns import Column, LazyNumbers, Numbers, Texts, digest
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.features.segments import SILENCES, cut_at_rests
from melfeed.preparation.alignments import Alignments
from melfeed.threads import ordered_map


@dataclass(frozen=True)
class Segments:
    """A table with a row for each segment. Its audio is that of a `parent` row of `source`, whole or for a span."""

    table: Table
    source: Table
    parents: Integers
    spans: list[Span | None]
    notes: list[str]

    def part(self, rows: Integers, table: Table) -> Segments:
        """These segments alone, whose `table` is given."""
        parents, which = np.unique(self.parents[rows], return_inverse=True)
        return Segments(table, self.source.part(parents, ["audio"]), which, [self.spans[row] for row in rows], [])


@dataclass(frozen=True)
class Cutter:
    """Finds where recordings must be cut. Its records hold a key of their inputs, so that a later run can use them."""

    table: Table
    alignments: Alignments
    frame: float  # seconds
    max_seconds: float
    max_phones: int | None

    def records(self, rows: Integers, earlier: Texts | None, threads: int) -> list[str]:
        """For each row, a key, a space and what `_cuts` gives."""
        known = dict(record.split(" ", 1) for record in earlier.labels[1] if record) if earlier else {}
        limits = repr((self.alignments.settings, self.frame, self.max_seconds, self.max_phones)).encode()

        def record(row: int) -> str:
            try:
                timing = self.alignments.stamp(self.table.ids.get(row))
                key = str(digest(limits + struct.pack("qdq", *recording_stamp(self.table, row), timing)))
                return f"{key} {known[key] if key in known else self._cuts(row)}"
            except DataError:  # it is met again, and reported, when this row is derived
                return ""

        return list(ordered_map(record, rows.tolist(), threads=threads, ahead=4 * threads))

    def _cuts(self, row: int) -> str:
        """Nothing for a recording that stays whole. Else, in JSON, its segments' spans and the seconds in none."""
        seconds = self.table.arrays("audio").lengths(np.array([row]))[0] / self.table.rate(row)
        whole = self.alignments.read(self.table.ids.get(row), seconds, self.frame)
        spans = cut_at_rests(
            whole.labels, whole.starts, whole.ends, seconds, max_seconds=self.max_seconds, max_phones=self.max_phones
        )
        if len(spans) == 1 or not (sung := [s for s in spans if not set(whole.cropped(*s).labels) <= set(SILENCES)]):
            return ""
        return json.dumps([sung, sum(end - start for start, end in spans if (start, end) not in sung)])


def recording_stamp(table: Table, row: int) -> tuple[int, float]:
    """The stamp of a row's audio, and its rate unless that is part of a file."""
    column = table.columns["audio"]
    return column.stamp(row), 0 if isinstance(column, AudioFiles) else table.rate(row)


def segmented(table: Table, rows: Integers, records: list[str]) -> tuple[Segments | None, Texts]:
    """These rows, cut as their records say, or None if all stay whole. Each record goes to its first segment."""
    parts: list[tuple[int, str, Span | None, str]] = []
    cut, silent = [], 0.0
    for row, utterance, record in zip(rows.tolist(), table.ids.take(rows), records, strict=True):
        if not (cuts := record.partition(" ")[2]):
            parts.append((row, utterance, None, record))
            continue
        spans, unused = json.loads(cuts)
        parts += [(row, f"{utterance}_{k:03d}", tuple(span), "" if k else record) for k, span in enumerate(spans)]
        cut.append(utterance)
        silent += unused
    if not cut:
        return None, Texts.of(records)
    if others := [
        name
        for name, c in table.columns.items()
        if isinstance(c, Arrays) and table.fields[name].axis != "utterance" and name != "audio"
    ]:
        raise OptionError(
            f"{cut[0]} must be cut into segments, but its {listing(others)} cannot be. Prepare without them."
        )
    places, ids, segments, records = map(list, zip(*parts, strict=True))
    parents = np.array(places)
    if len(set(ids)) < len(ids):
        raise OptionError("segments are named ID_000, ID_001 and so on, and the corpus has such ids. Rename those.")
    notes = [f"{len(cut):,} cut at rests into {sum(span is not None for span in segments):,} segments: {listing(cut)}"]
    notes += [f"{silent:.1f} s from the middle of long rests are in no segment"] * bool(silent)
    columns = {name: _inherited(column, parents) for name, column in table.columns.items()}
    if isinstance(text := columns.get("text"), Texts):
        columns["text"] = Texts.of("" if span else text.get(row) for row, span in enumerate(segments))
        notes.append("segments have no text, since a transcript cannot be cut by time")
    return Segments(replace(table, ids=Texts.of(ids), columns=columns), table, parents, segments, notes), Texts.of(
        records
    )


def _inherited(column: Column, parents: Integers) -> Column:
    if isinstance(column, Texts):
        return column.subset(parents)
    if isinstance(column, Arrays):
        return Picked(column, parents)
    if isinstance(column, LazyNumbers) or not isinstance(column, Numbers):
        return LazyNumbers(lambda row: column.get(int(parents[row])))
    return Numbers(column.take(parents))
