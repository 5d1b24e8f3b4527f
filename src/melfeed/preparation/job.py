"""What a run of `prepare` copies, what it derives, and with which settings."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from melfeed.corpus.arrays import Arrays
from melfeed.corpus.audio import Span
from melfeed.corpus.fields import FRAME, TOKEN, Field
from melfeed.corpus.padding import Integers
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
    preset: Preset
    audio: AudioPolicy
    pitch: PitchPolicy
    settings: Mapping[str, Mapping[str, Any]]
    alignments: Alignments | None
    encoder: Encoder | None
    segments: Segments | None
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

    def recording_ids(self, rows: Integers) -> list[str]:
        """Each row's id or, for a segment, that of its whole recording."""
        return (
            self.segments.source.ids.take(self.segments.parents[rows]) if self.segments else self.table.ids.take(rows)
        )

    def origin(self, row: int) -> tuple[Table, int, Span | None]:
        """The table and row that hold a row's recording, and its span there if it is a segment."""
        if self.segments is None:
            return self.table, row, None
        return self.segments.source, int(self.segments.parents[row]), self.segments.spans[row]
