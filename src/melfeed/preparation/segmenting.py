"""Cutting long recordings into utterances, at rests."""

from dataclasses import dataclass, replace

import numpy as np

from melfeed.corpus.arrays import Arrays, Picked
from melfeed.corpus.audio import Span
from melfeed.corpus.columns import Column, LazyNumbers, Numbers, Texts
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.features.presets import Preset
from melfeed.features.segments import SILENCES, cut_at_rests
from melfeed.preparation.alignments import Alignments


@dataclass(frozen=True)
class Segments:
    """A table with a row for each segment. Its audio is that of a `parent` row of `source`, whole or for a span."""

    table: Table
    source: Table
    parents: Integers
    spans: list[Span | None]
    notes: list[str]

    def part(self, rows: Integers, table: Table) -> "Segments":
        """These segments alone, whose `table` is given."""
        parents, which = np.unique(self.parents[rows], return_inverse=True)
        return Segments(table, self.source.part(parents, ["audio"]), which, [self.spans[row] for row in rows], [])


def segmented(
    table: Table, rows: Integers, alignments: Alignments, grid: Preset, max_seconds: float, max_phones: int | None
) -> Segments | None:
    """These rows, cut to the limits. None if all of them fit."""
    parts: list[tuple[int, str, Span | None]] = []
    cut, silent = [], 0.0
    for row, utterance in zip(rows.tolist(), table.ids.take(rows), strict=True):
        try:
            seconds = table.arrays("audio").lengths(np.array([row]))[0] / table.rate(row)
            whole = alignments.read(utterance, seconds, grid.hop_length / grid.rate)
        except DataError:  # it is met again, and reported, when this row is derived
            parts.append((row, utterance, None))
            continue
        spans = cut_at_rests(
            whole.labels, whole.starts, whole.ends, seconds, max_seconds=max_seconds, max_phones=max_phones
        )
        sung = [span for span in spans if not set(whole.cropped(*span).labels) <= set(SILENCES)]
        if len(spans) == 1 or not sung:
            parts.append((row, utterance, None))
            continue
        parts += [(row, f"{utterance}_{number:03d}", span) for number, span in enumerate(sung)]
        cut.append(utterance)
        silent += sum(end - start for start, end in set(spans) - set(sung))
    if not cut:
        return None
    if others := [
        name
        for name, c in table.columns.items()
        if isinstance(c, Arrays) and table.fields[name].axis != "utterance" and name != "audio"
    ]:
        raise OptionError(
            f"{cut[0]} must be cut into segments, but its {listing(others)} cannot be. Prepare without them."
        )
    parents, ids, segments = (
        np.array([part[0] for part in parts]),
        [part[1] for part in parts],
        [part[2] for part in parts],
    )
    if len(set(ids)) < len(ids):
        raise OptionError("segments are named ID_000, ID_001 and so on, and the corpus has such ids. Rename those.")
    notes = [f"{len(cut):,} cut at rests into {sum(span is not None for span in segments):,} segments: {listing(cut)}"]
    notes += [f"{silent:.1f} s from the middle of long rests are in no segment"] * bool(silent)
    columns = {name: _inherited(column, parents) for name, column in table.columns.items()}
    if isinstance(text := columns.get("text"), Texts):
        columns["text"] = Texts.of("" if span else text.get(row) for row, span in enumerate(segments))
        notes.append("segments have no text, since a transcript cannot be cut by time")
    return Segments(replace(table, ids=Texts.of(ids), columns=columns), table, parents, segments, notes)


def _inherited(column: Column, parents: Integers) -> Column:
    if isinstance(column, Texts):
        return column.subset(parents)
    if isinstance(column, Arrays):
        return Picked(column, parents)
    if isinstance(column, LazyNumbers) or not isinstance(column, Numbers):
        return LazyNumbers(lambda row: column.get(int(parents[row])))
    return Numbers(column.take(parents))
