"""mandarin-tts's batch."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch, Recipe, field_names
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Mtts(Recipe):
    name = "mtts"
    features = "mtts"

    normalize: bool = False
    streams: Sequence[str] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.streams is not None:
            self.__dict__["streams"] = field_names("streams", self.streams)

    @property
    def needs(self) -> tuple[str, ...]:
        return (*(self.streams or ["tokens"]), "durations", "mel")

    def build(self, rows: Rows) -> Batch:
        return {
            "tokens": np.stack([_stream(rows, name) for name in self._streams(rows.table)]),
            "durations": rows.pad("durations", np.int64),
            "mels": rows.pad("mel", normalize=self.normalize),
            "seq_lens": rows.lengths("durations"),
            "mel_lens": rows.lengths("mel"),
        }

    def fields(self, table: Table) -> tuple[str, ...]:
        return (*self._streams(table), "durations", "mel")

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        return rows.planned("mel"), rows.planned("durations")

    def _streams(self, table: Table) -> Sequence[str]:
        """Those given, or else the fields tokens, tokens2, tokens3 and so on."""
        return self.streams or ("tokens", *takewhile(table.columns.__contains__, map("tokens{}".format, count(2))))


def _stream(rows: Rows, name: str) -> Array:
    if name == "speaker":
        return rows.table.speaker_ids(rows.rows)[:, None] * rows.mask("durations")
    rows.require_aligned(name, "durations")
    return rows.pad(name, np.int64)
