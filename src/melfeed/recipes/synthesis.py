"""PaddleSpeech's text-to-speech batches."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows
from melfeed.recipes.speakers import speaker_fields, speaker_keys
from melfeed.text.vocabulary import with_blanks


@dataclass(frozen=True, kw_only=True)
class TransformerTTS(Recipe):
    name = "transformer-tts"
    needs = ("tokens", "mel")
    features = "paddlespeech"

    normalize: bool | None = None

    def build(self, rows: Rows) -> Batch:
        return _text(rows) | _speech(rows, self.normalize)


@dataclass(frozen=True, kw_only=True)
class _MultiSpeaker(Recipe):
    embedding: ClassVar[bool] = True  # whether the model takes speaker embeddings

    normalize: bool | None = None
    multi_speaker: bool | None = None

    def fields(self, table: Table) -> tuple[str, ...]:
        return self.needs + speaker_fields(table, self.multi_speaker, embedding=self.embedding)

    def speakers(self, rows: Rows) -> Batch:
        return speaker_keys(rows, self.multi_speaker, embedding=self.embedding)


@dataclass(frozen=True, kw_only=True)
class Tacotron2(_MultiSpeaker):
    name = "tacotron2"
    needs = ("tokens", "mel")
    features = "tacotron2"

    def build(self, rows: Rows) -> Batch:
        return _text(rows) | _speech(rows, self.normalize) | self.speakers(rows)


@dataclass(frozen=True, kw_only=True)
class _Expanding(_MultiSpeaker):
    def verify(self, rows: Rows) -> None:
        _durations(rows, rows.planned("mel"))


@dataclass(frozen=True, kw_only=True)
class FastSpeech2(_Expanding):
    name = "fastspeech2"
    needs = ("tokens", "durations", "mel", "pitch", "energy")

    def build(self, rows: Rows) -> Batch:
        return {
            **_text(rows),
            "durations": _durations(rows, rows.spans("mel").lengths),
            **_speech(rows, self.normalize),
            "pitch": _track(rows, "pitch", self.normalize),
            "energy": _track(rows, "energy", self.normalize),
            **self.speakers(rows),
        }


@dataclass(frozen=True, kw_only=True)
class SpeedySpeech(_Expanding):
    name = "speedyspeech"
    needs = ("tokens", "tones", "durations", "mel")
    features = "paddlespeech"
    embedding = False

    def build(self, rows: Rows) -> Batch:
        return {
            "phones": rows.pad("tokens", np.int64),
            "tones": rows.pad("tones", np.int64),
            "num_phones": rows.lengths("tokens"),
            "num_frames": rows.lengths("mel"),
            "feats": rows.pad("mel", np.float32, normalize=self.normalize),
            "durations": _durations(rows, rows.spans("mel").lengths),
            **self.speakers(rows),
        }


@dataclass(frozen=True, kw_only=True)
class Vits(_MultiSpeaker):
    name = "vits"
    needs = ("tokens", "linear", "audio")
    features = "vits"
    main_field = "linear"

    add_blank: bool | None = None

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        frames, tokens = super().lengths(rows)
        return frames, 2 * tokens + 1 if self._blanks(rows.table) else tokens

    def _blanks(self, table: Table) -> bool:
        usual = table.frontend.settings.get("tokens", {}).get("add_blank", False)
        return bool(usual if self.add_blank is None else self.add_blank)

    def build(self, rows: Rows) -> Batch:
        text = _text(rows)
        if self._blanks(rows.table):
            text = {"text": with_blanks(text["text"]), "text_lengths": 2 * text["text_lengths"] + 1}
        return {
            **text,
            "feats": rows.pad("linear", np.float32, normalize=self.normalize),
            "feats_lengths": rows.lengths("linear"),
            "speech": rows.pad("audio", np.float32),
            **self.speakers(rows),
        }


def _text(rows: Rows) -> Batch:
    return {"text": rows.pad("tokens", np.int64), "text_lengths": rows.lengths("tokens")}


def _speech(rows: Rows, normalize: bool | None) -> Batch:
    return {"speech": rows.pad("mel", np.float32, normalize=normalize), "speech_lengths": rows.lengths("mel")}


def _durations(rows: Rows, frames: Integers) -> Array:
    """Durations, which these models expand to exactly the mel's length."""
    from melfeed.recipes.batch_kernels import first_wrong_total

    durations = rows.pad("durations", np.int64).reshape(len(rows), -1)
    if (k := first_wrong_total(durations, frames)) >= 0:
        raise rows.error(
            k,
            f"its durations sum to {durations[k].sum()} (the least is {durations[k].min(initial=0)}), but its mel has "
            f"{frames[k]} frames. They must be frame counts with that sum; `check` lists every such utterance.",
        )
    return durations


def _track(rows: Rows, name: str, normalize: bool | None) -> Array:
    """A value for each token or, where the frontend says so, for each frame, as (rows, length, 1)."""
    other = "mel" if rows.table.frontend.settings.get(name, {}).get("level") == "frame" else "tokens"
    rows.require_aligned(name, other)
    block = rows.pad(name, np.float32, normalize=normalize)
    return block[:, :, None] if block.ndim == 2 else block
