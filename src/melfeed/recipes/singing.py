"""The batch of the mms_singer_am singing model."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Singing(Recipe):
    name = "singing"
    needs = (
        "tokens",
        "note",
        "durations",
        "syllable_duration_raw",
        "syllable_pos",
        "mel",
        "f0_target",
        "voiced_target",
    )
    features = "singing"
    minimums: ClassVar[dict[str, int]] = {"bin_durations_min": 0}

    bin_durations: bool = True
    bin_durations_min: int = 1
    bin_durations_max: int = 800
    bin_durations_count: int = 300
    relative_src_pos: bool = False
    normalize: bool = False
    # The limits that the singing rules hold utterances to.
    validate: bool = True
    vocab_size: int = 72
    note_vocab_size: int = 80
    syllable_duration_vocab_size: int = 301
    phoneme_pos_vocab_size: int = 201
    syllable_pos_vocab_size: int = 201
    max_seq_len_txt: int = 200
    max_seq_len: int = 4000

    def build(self, rows: Rows) -> Batch:
        raw, syllables = rows.pad("syllable_duration_raw", np.int64), rows.pad("syllable_pos", np.int64)
        return {
            "text": rows.pad("tokens", np.int64),
            "mel_target": rows.pad("mel", np.float32, normalize=self.normalize),
            "f0_target": rows.pad("f0_target", np.float64),
            "voiced_target": rows.pad("voiced_target", np.bool_),
            "duration": rows.pad("durations", np.int64),
            "syllable_duration": self._binned(raw) * rows.mask("tokens") if self.bin_durations else raw.copy(),
            "syllable_duration_raw": raw,
            "syllable_pos": syllables,
            "note": rows.pad("note", np.int64),
            "mel_pos": rows.positions("mel"),
            "src_pos": self.source_positions(rows, syllables),
            "mel_max_len": rows.spans("mel").longest,
        }

    def _binned(self, raw: Array) -> Array:
        bins = (raw - self.bin_durations_min) / self.bin_durations_max * self.bin_durations_count + 1
        return np.rint(bins).clip(1, self.bin_durations_count).astype(np.int64)  # type: ignore[no-any-return]

    def source_positions(self, rows: Rows, syllables: Array) -> Array:
        """Each phone's position in its utterance or, with `relative_src_pos`, in its syllable."""
        positions = rows.positions("tokens")
        if self.relative_src_pos:
            before = np.where(syllables[:, 1:] != syllables[:, :-1], positions[:, :-1], 0)
            positions[:, 1:] -= np.maximum.accumulate(before, axis=1)
        return positions.clip(min=0, out=positions)
