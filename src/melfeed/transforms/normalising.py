"""Mean and variance normalisation, by a corpus's, a speaker's or the utterance's own statistics."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np

from melfeed.errors import DataError
from melfeed.features.settings import check_choice, check_range
from melfeed.features.spectrum import Floats
from melfeed.io.arrays import ArrayReader, read_all
from melfeed.io.lines import read_pairs, read_text
from melfeed.transforms.frames import Editor, matrix
from melfeed.transforms.step import Array, Clip, Setup, wrong_input

Affine = tuple[Floats, Floats]


@dataclass(kw_only=True, eq=False)
class _Normaliser(Editor):
    norm_means: bool = True
    norm_vars: bool = False
    std_floor: float = 1e-20

    def set_up(self, setup: Setup) -> None:
        check_range(self, "std_floor", 1e-30, 1e30)

    def _from_moments(self, mean: Array, variance: Array, reverse: bool = False) -> Affine:
        shift = mean if self.norm_means else np.zeros(len(mean))
        spread = np.sqrt(np.maximum(variance, self.std_floor**2)) if self.norm_vars else np.ones(len(mean))
        shift, scale = (-shift / spread, spread) if reverse else (shift, 1 / spread)
        return shift.astype(np.float32), scale.astype(np.float32)

    def _from_sums(self, sums: Any, source: str, reverse: bool = False) -> Affine:
        """From Kaldi's layout: each band's sum and then the count, above each band's sum of squares."""
        try:
            stats = np.array(sums, np.float64)
        except TypeError, ValueError:
            raise DataError(f"{source}: the sums and squared sums are not equally long rows of numbers.") from None
        if stats.ndim != 2 or len(stats) != 2 or stats.shape[1] < 2:
            raise DataError(f"{source}: statistics have shape {stats.shape}, but must be (2, bands + 1).")
        if not (np.isfinite(stats).all() and stats[0, -1] > 0):
            raise DataError(
                f"{source}: statistics must be finite and count at least one frame; count={stats[0, -1]:g}. "
                "Compute them again."
            )
        mean, square = stats[:, :-1] / stats[0, -1]
        return self._from_moments(mean, square - mean**2, reverse)


def _fitted(affine: Affine, x: Array) -> Affine:
    """The statistics of the last axis, for every channel."""
    shift, scale = affine
    if x.ndim < 2:
        raise wrong_input(x, "(frames, bands)")
    if x.shape[-1] != len(shift):
        raise DataError(
            f"the frames have {x.shape[-1]} bands, but the statistics {len(shift)}. "
            "Use statistics that were computed on these features."
        )
    if x.ndim == 2:
        return affine
    channels = x[0].size // len(shift)
    return np.tile(shift, channels), np.tile(scale, channels)


@dataclass(kw_only=True, eq=False)
class UtteranceCmvn(_Normaliser):
    """Normalise by the utterance's own statistics."""

    def affine(self, x: Array, clip: Clip) -> Affine:
        from melfeed.transforms.frame_kernels import moments

        rows = matrix(x)
        mean, variance = np.zeros((2, rows.shape[1]))
        moments(rows, mean, variance)
        return self._from_moments(mean, variance)


@dataclass(kw_only=True, eq=False)
class CmvnJson(_Normaliser):
    """Normalise by the sums in a PaddleSpeech or WeNet JSON file, or in a dict like it."""

    cmvn_path: str | dict[str, Any]
    norm_vars: bool = True

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        source = setup.find(self.cmvn_path) if isinstance(self.cmvn_path, str) else "cmvn_path"
        try:
            stats = json.loads(read_text(source)) if isinstance(self.cmvn_path, str) else self.cmvn_path
            sums = [[*stats["mean_stat"], stats["frame_num"]], [*stats["var_stat"], 0]]
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DataError(
                f"{source}: expected JSON with the lists mean_stat and var_stat, and frame_num ({error!r})."
            ) from None
        self.shared = self._from_sums(sums, source)

    def affine(self, x: Array, clip: Clip) -> Affine:
        return _fitted(self.shared, x)


@dataclass(kw_only=True, eq=False)
class Cmvn(_Normaliser):
    """Normalise, or undo it, by Kaldi's statistics: one matrix, or one for each speaker or utterance."""

    stats: str | dict[str | None, Any]
    filetype: str = "mat"
    utt2spk: str | None = None
    spk2utt: str | None = None
    reverse: bool = False

    def set_up(self, setup: Setup) -> None:
        super().set_up(setup)
        check_choice(self, "filetype", ("mat", "npy", "ark", "hdf5"))
        self.source = setup.find(self.stats) if isinstance(self.stats, str) else "stats"
        self.affines = {
            key: self._from_sums(sums, self.source if key is None else f"{self.source}, {key!r}", self.reverse)
            for key, sums in self._read_sums().items()
        }
        self.speakers = self._read_speakers(setup)

    def _read_sums(self) -> dict[Any, Any]:
        if isinstance(self.stats, dict):
            return self.stats
        if self.filetype in ("mat", "npy"):
            return {None: ArrayReader().read(self.filetype, self.source)}
        return read_all(self.filetype, self.source)

    def _read_speakers(self, setup: Setup) -> dict[str, str] | None:
        if self.utt2spk is not None:
            return read_pairs(setup.find(self.utt2spk))
        if self.spk2utt is not None:
            lists = read_pairs(setup.find(self.spk2utt))
            return {utterance: speaker for speaker, ids in lists.items() for utterance in ids.split()}
        return None

    def affine(self, x: Array, clip: Clip) -> Affine:
        if None in self.affines:
            return _fitted(self.affines[None], x)
        if self.speakers is None:
            return _fitted(clip.look_up(self.affines, f"{self.source} (read without utt2spk)"), x)
        speaker = clip.look_up(self.speakers, self.utt2spk or self.spk2utt)
        if speaker not in self.affines:
            raise DataError(f"{self.source} has no statistics for speaker {speaker!r}. Compute them again.")
        return _fitted(self.affines[speaker], x)
