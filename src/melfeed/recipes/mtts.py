"""mandarin-tts's batch."""

from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np

from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Mtts(Recipe):
    name = "mtts"
    needs = ("tokens", "durations", "mel")
    features = "mtts"
    aligned = True

    normalize: bool = False

    def build(self, rows: Rows) -> Batch:
        return {
            "tokens": np.stack([rows.pad(name, np.int64) for name in ("tokens", *_further_streams(rows.table))]),
            "durations": rows.pad("durations", np.int64),
            "mels": rows.pad("mel", normalize=self.normalize),
            "seq_lens": rows.lengths("durations"),
            "mel_lens": rows.lengths("mel"),
        }

    def fields(self, table: Table) -> tuple[str, ...]:
        return self.needs + _further_streams(table)


def _further_streams(table: Table) -> tuple[str, ...]:
    """The fields tokens2, tokens3 and so on."""
    return tuple(takewhile(table.columns.__contains__, map("tokens{}".format, count(2))))
