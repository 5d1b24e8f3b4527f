"""Windows of mel frames with exactly their samples, for training a vocoder."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from melfeed.corpus.columns import Numbers
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import OptionError
from melfeed.features.presets import Preset
from melfeed.recipes.base import Batch, Recipe
from melfeed.recipes.rows import Rows


@dataclass(frozen=True, kw_only=True)
class Vocoder(Recipe):
    name = "vocoder"
    needs = ("mel", "audio")
    order = "shuffle"

    frames: int = 32
    hop_length: int | None = None
    normalize: bool = False

    def build(self, rows: Rows) -> Batch:
        from melfeed.recipes.batch_kernels import place_windows

        frames, samples = rows.spans("mel").lengths, rows.spans("audio").lengths
        hop, origin = self._grid(rows, frames, samples)
        keys = rows.keys("window") if rows.context.train else frames[:0]
        starts, begins, frames, samples, short = place_windows(frames, samples, keys, self.frames, hop, origin)
        rows.crop("mel", starts, frames, self.frames)
        rows.crop("audio", begins, samples, self.frames * hop)
        mel = rows.pad("mel", np.float32, normalize=self.normalize, length=self.frames)
        for k in np.flatnonzero(frames < self.frames).tolist() if short else ():
            mel[k, frames[k] :] = self._silence(rows, mel[k, : max(frames[k], 1)])
        audio = rows.pad("audio", np.float32, length=self.frames * hop).reshape(len(rows), -1)
        return {"mel": mel, "mel_lengths": frames, "audio": audio, "audio_lengths": samples}

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        self._grid(rows, rows.planned("mel"), rows.planned("audio"))
        return np.full(len(rows), self.frames, np.int64), np.zeros(len(rows), np.int64)

    def _grid(self, rows: Rows, frames: Integers, samples: Integers) -> tuple[int, int]:
        """The hop and the first sample of frame 0, once every row is found to fit them.

        A frame gets the hop of samples that holds its centre. For padded presets that starts at sample 0, as in
        the training of HiFi-GAN, whose frames are centred on their hops, and of Parallel WaveGAN, WaveGlow and
        Vocos, whose frames are centred on their hops' first samples.
        """
        grid = rows.table.frontend.preset
        if grid is not None and rows.context.planned:
            return grid.hop_length, _origin(grid)
        if grid is not None:
            self._require_preset(rows, grid)
            hop, remedy = grid.hop_length, f"The {grid.name} preset gives another number: compute the mel again"
            wrong = (grid.frame_count(samples) != frames) & (samples != frames * hop)
        elif self.hop_length:
            hop, remedy = self.hop_length, f"That does not fit hop_length={self.hop_length}: correct one of them"
            wrong = abs(samples - frames * hop) > hop
        else:
            hop, remedy = max(1, int(np.median(samples // frames.clip(1)))), "Give the recipe its hop_length"
            wrong = samples != frames * hop
        for k in np.flatnonzero(wrong)[:1]:
            raise rows.error(k, f"its audio has {samples[k]:,} samples, and its mel {frames[k]:,} frames. {remedy}.")
        return hop, _origin(grid) if grid else 0

    def _require_preset(self, rows: Rows, grid: Preset) -> None:
        if self.hop_length not in (None, grid.hop_length):
            raise OptionError(
                f"hop_length={self.hop_length}, but the {grid.name} preset has {grid.hop_length}. Leave it out."
            )
        if isinstance(column := rows.table.columns.get("rate"), Numbers):
            rates = column.take(rows.rows)
            for k in np.flatnonzero(rates != grid.rate)[:1]:
                raise rows.error(
                    k,
                    f"its audio has rate={rates[k]}, but the {grid.name} preset has {grid.rate}. "
                    "`prepare` the recordings for this recipe, or pass features= to the Loader.",
                )

    def _silence(self, rows: Rows, own: Array) -> Array:
        """A frame of silence on the scale of `own`. Where that scale is unknown, each band's least value."""
        frontend, context = rows.table.frontend, rows.context
        grid = frontend.preset
        if grid is None or rows.table.fields["mel"].normalized or "mel" in context.edited:
            return np.asarray(own.min(axis=0))
        silence = _silent_frame(grid)
        if grid.dynamic_range is not None:
            loudest = (frontend.denormalize(own) if self.normalize else own).max()
            silence = np.maximum(silence, loudest - grid.dynamic_range * grid.gain)
        return frontend.normalize(silence) if self.normalize else silence


def _origin(grid: Preset) -> int:
    return math.ceil(grid.first_centre) // grid.hop_length * grid.hop_length


@lru_cache(maxsize=16)
def _silent_frame(grid: Preset) -> Array:
    return np.asarray(grid(np.zeros(grid.min_samples, np.float32), grid.rate)[0])
