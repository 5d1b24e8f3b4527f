"""Parakeet's DeepVoice3 batch."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike

import numpy as np

from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows
from melfeed.recipes.speakers import speaker_fields, speaker_keys
from melfeed.text.english import English


@dataclass(frozen=True, kw_only=True)
class DeepVoice3(Recipe):
    name = "deepvoice3"
    needs = ("text", "mel", "linear")
    features = "deepvoice3"

    outputs_per_step: int = 1
    downsample_step: int = 4
    replace_pronunciation_prob: float = 0.5
    lexicon: str | PathLike[str] | Mapping[str, str] | None = None
    normalize: bool = False
    multi_speaker: bool | None = None

    def build(self, rows: Rows) -> Batch:
        tokens, frames = self._tokens(rows), rows.lengths("mel")
        stride = self.outputs_per_step * self.downsample_step
        layout = {"lead": self.outputs_per_step, "length": int(self._padded(frames).max())}
        steps = np.arange(1, layout["length"] // stride + 1)
        speakers = speaker_keys(rows, self.multi_speaker, embedding=False)
        return {
            "text": rows.pad(tokens, np.int64)[:, :, None],
            "text_lengths": rows.lengths(tokens),
            "mel": _channels_first(
                rows.pad("mel", np.float32, normalize=self.normalize, step=self.downsample_step, **layout)
            ),
            "linear": _channels_first(rows.pad("linear", np.float32, normalize=False, **layout)),
            "text_positions": rows.positions(tokens)[:, :, None],
            "frame_positions": np.tile(steps[:, None], (len(rows), 1, 1)),
            "done": (steps >= frames[:, None] // stride).astype(np.float32)[:, None, None],
            "target_lengths": frames,
            **({"speaker_ids": speakers["spk_id"][:, None]} if speakers else {}),
        }

    def fields(self, table: Table) -> tuple[str, ...]:
        text = "tokens" if "tokens" in table.columns and "text" not in table.columns else "text"
        return (text, "mel", "linear", *speaker_fields(table, self.multi_speaker, embedding=False))

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        frames, column = self._padded(rows.planned("mel")), rows.table.columns.get("text")
        if not isinstance(column, Texts):
            return frames, rows.planned("tokens")
        probability = self._probability(rows)
        bounds = [self._english.max_length(text, probability=probability) for text in column.take(rows.rows)]
        return frames, np.array(bounds, np.int64)

    def unspoken(self, rows: Rows) -> list[list[str]]:
        """The symbols of each row's text that have no id, and so are not in its batch."""
        column = rows.table.columns.get("text")
        texts = column.take(rows.rows) if isinstance(column, Texts) else [""] * len(rows)
        return [self._english.dropped(text) for text in texts]

    def _padded(self, frames: Integers) -> Integers:
        stride = self.outputs_per_step * self.downsample_step
        return (-(-frames // stride) + 1) * stride

    @cached_property
    def _english(self) -> English:
        return English(lexicon=self.lexicon)

    def _probability(self, rows: Rows) -> float:
        """Mixing in pronunciations is an augmentation, unless every word gets one."""
        probability = self.replace_pronunciation_prob
        return probability if rows.context.train or probability == 1 else 0.0

    def _tokens(self, rows: Rows) -> str:
        """Encode the text, and return the name under which `rows` holds the ids."""
        column = rows.table.columns.get("text")
        if not isinstance(column, Texts):
            return "tokens"
        probability = self._probability(rows)
        pairs = zip(column.take(rows.rows), rows.keys("pronunciations").tolist(), strict=True)
        rows.put("encoded text", [self._english.encode(text, probability=probability, key=key) for text, key in pairs])
        return "encoded text"


def _channels_first(block: Array) -> Array:
    """(rows, frames, features) as a view of shape (rows, features, 1, frames)."""
    return block.transpose(0, 2, 1)[:, :, None]
