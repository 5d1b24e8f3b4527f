"""PaddleSpeech's text-to-speech batches."""

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.corpus.table import Table
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows
from melfeed.recipes.speakers import speaker_fields, speaker_keys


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
class FastSpeech2(_MultiSpeaker):
    name = "fastspeech2"
    needs = ("tokens", "durations", "mel", "pitch", "energy")
    aligned = True

    def build(self, rows: Rows) -> Batch:
        return {
            **_text(rows),
            "durations": _durations(rows),
            **_speech(rows, self.normalize),
            "pitch": _by_token(rows, "pitch", self.normalize),
            "energy": _by_token(rows, "energy", self.normalize),
            **self.speakers(rows),
        }


@dataclass(frozen=True, kw_only=True)
class SpeedySpeech(_MultiSpeaker):
    name = "speedyspeech"
    needs = ("tokens", "tones", "durations", "mel")
    features = "paddlespeech"
    aligned = True
    embedding = False

    def build(self, rows: Rows) -> Batch:
        return {
            "phones": rows.pad("tokens", np.int64),
            "tones": rows.pad("tones", np.int64),
            "num_phones": rows.lengths("tokens"),
            "num_frames": rows.lengths("mel"),
            "feats": rows.pad("mel", np.float32, normalize=self.normalize),
            "durations": _durations(rows),
            **self.speakers(rows),
        }


@dataclass(frozen=True, kw_only=True)
class Vits(_MultiSpeaker):
    name = "vits"
    needs = ("tokens", "linear", "audio")
    features = "vits"
    frames = "linear"
    aligned = True

    def build(self, rows: Rows) -> Batch:
        return {
            **_text(rows),
            "feats": rows.pad("linear", np.float32, normalize=self.normalize),
            "feats_lengths": rows.lengths("linear"),
            "speech": rows.pad("audio", np.float32),
            **self.speakers(rows),
        }


def _text(rows: Rows) -> Batch:
    return {"text": rows.pad("tokens", np.int64), "text_lengths": rows.lengths("tokens")}


def _speech(rows: Rows, normalize: bool | None) -> Batch:
    return {"speech": rows.pad("mel", np.float32, normalize=normalize), "speech_lengths": rows.lengths("mel")}


def _durations(rows: Rows) -> Array:
    """Durations, which these models expand to exactly the mel's length."""
    from melfeed.recipes.batch_kernels import first_wrong_total

    durations, frames = rows.pad("durations", np.int64).reshape(len(rows), -1), rows.spans("mel").lengths
    if (k := first_wrong_total(durations, frames)) >= 0:
        raise rows.error(
            k,
            f"its durations sum to {durations[k].sum()} (the least is {durations[k].min(initial=0)}), but its mel has "
            f"{frames[k]} frames. They must be frame counts with that sum; `check` lists every such utterance.",
        )
    return durations


def _by_token(rows: Rows, name: str, normalize: bool | None) -> Array:
    """A value for each token, as (rows, tokens, 1)."""
    lengths, tokens = rows.spans(name).lengths, rows.spans("tokens").lengths
    if lengths.tobytes() != tokens.tobytes():
        rows.require_equal(name, lengths, "tokens", tokens)
    block = rows.pad(name, np.float32, normalize=normalize)
    return block[:, :, None] if block.ndim == 2 else block
