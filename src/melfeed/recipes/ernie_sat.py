"""ERNIE-SAT's batches for masked speech-text pretraining, from mels or from waveforms."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from melfeed.corpus.columns import Numbers
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError
from melfeed.features.presets import Preset, preset
from melfeed.features.resampling import resampled_length
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class _Masked(Recipe):
    features = "paddlespeech"
    minimums: ClassVar[dict[str, int]] = {"epoch": -1}

    mlm_prob: float = 0.8
    mean_phn_span: float = 8
    seg_emb: bool = False
    text_masking: bool = False

    def fields(self, table: Table) -> tuple[str, ...]:
        spans = ("align_start", "align_end") if "align_start" in table.columns else ("durations",)
        return ("tokens", self.main_field, *spans, *(["span_bdy"] if "span_bdy" in table.columns else []))

    def masks(self, rows: Rows, speech: str, share: float) -> Batch:
        """Everything but the speech itself, whose frames `rows` holds under the name `speech`."""
        from melfeed.recipes.masking_kernels import mask_others, mask_runs, paint

        text, tokens, frames = rows.pad("tokens", np.int64), rows.lengths("tokens"), rows.lengths(speech)
        speech_mask, text_mask = rows.mask(speech), rows.mask("tokens")
        masked, text_masked = np.zeros(speech_mask.shape, bool), np.zeros(text_mask.shape, bool)
        starts, ends = _phone_spans(rows)
        if share == 1:
            masked = speech_mask.copy()
        elif self.mean_phn_span == 0:
            mask_runs(rows.keys("speech mask"), frames, share, (frames * share // 3).clip(1, 50), masked)
        elif "span_bdy" in rows.table.columns:
            paint(*_given_spans(rows), frames, masked)
        else:
            phones = np.zeros(text_mask.shape, bool)
            mask_runs(rows.keys("speech mask"), tokens, share, np.full(len(rows), self.mean_phn_span), phones)
            paint(starts, ends, phones, frames, masked)
            if self.text_masking:
                mask_others(rows.keys("text mask"), tokens, (1 - share) / 2, phones, text_masked)
        text_segments = rows.positions("tokens") if self.seg_emb else np.zeros(text_mask.shape, np.int64)
        speech_segments = np.zeros(speech_mask.shape, np.int64)
        if self.seg_emb:
            paint(starts, ends, text_segments, frames, speech_segments)
        return {
            "text": text,
            "masked_pos": masked,
            "text_masked_pos": text_masked,
            "speech_mask": speech_mask[:, None],
            "text_mask": text_mask[:, None],
            "speech_seg_pos": speech_segments,
            "text_seg_pos": text_segments,
        }


@dataclass(frozen=True, kw_only=True)
class ErnieSat(_Masked):
    name = "ernie-sat"
    needs = ("tokens", "mel", "durations")

    normalize: bool | None = None

    def build(self, rows: Rows) -> Batch:
        masks = self.masks(rows, "mel", self.mlm_prob)
        text, text_masked = masks.pop("text"), masks.pop("text_masked_pos")
        speech = rows.pad("mel", np.float32, normalize=self.normalize)
        return {"text": text, "speech": speech, **masks, "text_masked_pos": text_masked}


@dataclass(frozen=True, kw_only=True)
class ErnieSatWaveform(_Masked):
    name = "ernie-sat-waveform"
    needs = ("tokens", "audio", "durations")
    main_field = "audio"

    sr: int = 24000
    n_fft: int = 2048
    hop_length: int = 300
    win_length: int | None = None
    n_mels: int = 80
    fmin: float | None = 80
    fmax: float | None = 7600
    epoch: int = -1

    def build(self, rows: Rows) -> Batch:
        mels = []
        for position, (samples, rate) in enumerate(zip(rows.arrays("audio"), self._rates(rows), strict=True)):
            try:
                mels.append(self.default_preset(samples, rate))
            except DataError as error:
                raise rows.error(position, error) from None
        rows.put("log-mel", mels)
        share = self.mlm_prob if self.epoch == -1 else 0.8 * self.mlm_prob
        return {"speech": rows.pad("log-mel"), **self.masks(rows, "log-mel", share)}

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        pairs = zip(rows.planned("audio").tolist(), self._rates(rows), strict=True)
        samples = np.array([resampled_length(length, rate, self.sr) for length, rate in pairs], np.int64)
        return np.asarray(self.default_preset.frame_count(samples)), rows.planned("tokens")

    @cached_property
    def default_preset(self) -> Preset:
        names = ("n_fft", "hop_length", "win_length", "n_mels", "fmin", "fmax")
        return preset(self.features, rate=self.sr, **{name: getattr(self, name) for name in names})

    def _rates(self, rows: Rows) -> list[int]:
        """Waveforms that state no rate are at `sr`."""
        column = rows.table.columns.get("rate")
        return column.take(rows.rows).tolist() if isinstance(column, Numbers) else [self.sr] * len(rows)


def _phone_spans(rows: Rows) -> tuple[Array, Array]:
    """Each phone's first frame and the frame after its last."""
    if "align_start" in rows.table.columns:
        return _flat(rows, "align_start"), _flat(rows, "align_end")
    durations = _flat(rows, "durations")
    ends = durations.cumsum(axis=1)
    return ends - durations, ends


def _flat(rows: Rows, name: str) -> Array:
    rows.require_aligned(name, "tokens")
    return rows.pad(name, np.int64).reshape(len(rows), -1)


def _given_spans(rows: Rows) -> tuple[Array, Array, Array]:
    bounds = rows.pad("span_bdy", np.int64).reshape(len(rows), -1)
    if not rows.spans("span_bdy").item_shape:
        for position in np.flatnonzero(rows.lengths("span_bdy") % 2)[:1]:
            raise rows.error(position, "its span_bdy has an odd length. It must hold a start and an end for each span.")
    starts, ends = bounds[:, 0::2].copy(), bounds[:, 1::2].copy()
    return starts, ends, np.ones(ends.shape, bool)
