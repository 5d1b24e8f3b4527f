"""What a run of `prepare` copies, what it derives, and with which settings."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.audio import Span
from melfeed.corpus.columns import Texts
from melfeed.corpus.fields import FRAME, TOKEN, Field
from melfeed.corpus.padding import Integers
from melfeed.corpus.store.saving import subset
from melfeed.corpus.table import Table
from melfeed.features.presets import Preset
from melfeed.features.tracks import PitchPolicy
from melfeed.preparation.alignments import Alignments
from melfeed.preparation.options import AudioPolicy
from melfeed.preparation.segmenting import Segments
from melfeed.preparation.tokens import Encoder

PHONES = ("tokens", "tones", "durations")
SPECTRA = ("mel", "linear")
TRACKS = ("pitch", "energy")
SINGING = {
    **dict.fromkeys(["note", "syllable_pos", "syllable_duration_raw"], TOKEN),
    **dict.fromkeys(["phone_f0", "phone_intensity", "phone_hnr", "voiced_frac"], TOKEN),
    **dict.fromkeys(["f0_target", "frame_intensity", "frame_hnr", "voiced_target"], FRAME),
}
DERIVABLE = (*PHONES, *SPECTRA, *TRACKS, *SINGING)


@dataclass(frozen=True, kw_only=True)
class Job:
    """`fields` declares all that the store will hold. Those that are not `derived` from audio are the table's.

    `encoder` numbers the aligned phones, if they are the tokens. `settings` is what the frontend will record.
    """

    table: Table
    rows: Integers
    fields: Mapping[str, Field]
    derived: frozenset[str]
    storage: Mapping[str, str | None]
    preset: Preset
    audio: AudioPolicy
    pitch: PitchPolicy
    settings: Mapping[str, Mapping[str, Any]]
    alignments: Alignments | None
    encoder: Encoder | None
    segments: Segments | None
    cuts: Texts | None  # for each of `rows`, what spares a later run from finding the segments again
    remote: bool  # whether reading a row waits for a network
    max_seconds: float | None
    exact_durations: bool  # whether the corpus's own must sum to its frames
    remembered: Mapping[str, Any]  # for the next run
    notes: tuple[str, ...]

    @cached_property
    def arrays(self) -> tuple[str, ...]:
        """Every field that holds arrays."""
        columns = self.table.columns
        return tuple(name for name in self.fields if name in self.derived or isinstance(columns[name], Arrays))

    @cached_property
    def copied(self) -> tuple[str, ...]:
        return tuple(name for name in self.arrays if name not in self.derived)

    def task_settings(self) -> str:
        """What a task's files depend on besides its rows' ids and keys."""
        symbols = self.encoder.symbols.items() if self.encoder else ()
        numbering = [(name, list(own.known.items()), own.fixed) for name, own in symbols]
        known = {name: list(vocabulary.items()) for name, vocabulary in self.table.frontend.vocabularies.items()}
        return repr((self.fields, self.storage, numbering, known.get("tokens"), self.exact_durations, self.max_seconds))

    def part(self, rows: Integers) -> Job:
        """The job for these rows of its table alone."""
        audio = ["audio"] if self.derived and self.segments is None else []
        table = self.table.part(rows, [*dict.fromkeys([*self.copied, *audio])])
        ids, _ = self.recordings(rows)
        return replace(
            self,
            table=table,
            rows=np.arange(len(rows)),
            fields={name: self.fields[name] for name in self.arrays},
            alignments=self.alignments and self.alignments.part(ids.take(np.arange(len(ids)))),
            encoder=self.encoder and self.encoder.afresh(),
            segments=self.segments and self.segments.part(rows, table),
            cuts=None,
        )

    def recordings(self, rows: Integers) -> tuple[Texts, Integers]:
        """The ids of these rows' whole recordings, each once, and each row's place among them."""
        if self.segments is None:
            return subset(self.table.ids, rows), np.arange(len(rows))
        parents, which = np.unique(self.segments.parents[rows], return_inverse=True)
        return self.segments.source.ids.subset(parents), which

    def origin(self, row: int) -> tuple[Table, int, Span | None]:
        """The table and row that hold a row's recording, and its span there if it is a segment."""
        if self.segments is None:
            return self.table, row, None
        return self.segments.source, int(self.segments.parents[row]), self.segments.spans[row]
