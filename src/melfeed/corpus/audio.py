"""Recordings that stay in their own files."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Column, LazyNumbers, Texts
from melfeed.corpus.padding import Array
from melfeed.errors import DataError
from melfeed.io.audio import audio_info, read_audio


class Recording(NamedTuple):
    """Mono samples in [-1, 1], their rate, and how many channels were mixed into them."""

    samples: NDArray[np.float32]
    rate: int
    channels: int = 1


def mono(samples: Array) -> NDArray[np.float32]:
    """Samples of shape (N,) or (N, channels), floats or int16, as mono float32 in [-1, 1]."""
    scaled = samples / np.float32(32768) if samples.dtype == np.int16 else samples
    mixed = scaled if scaled.ndim == 1 else scaled.mean(axis=1)
    return mixed.astype(np.float32, copy=False)


class AudioFiles(LazyArrays):
    """The `audio` field of a corpus of sound files. `find` gives a row's path."""

    def __init__(self, ids: Texts, find: Callable[[int], Path | str]) -> None:
        super().__init__("audio", ids, self._samples, self._length)
        self._find = find

    def recording(self, row: int) -> Recording:
        samples, rate = read_audio(self._find(row))
        return Recording(mono(samples), rate, 1 if samples.ndim == 1 else samples.shape[1])

    def columns(self) -> dict[str, Column]:
        """The `audio` and `rate` columns."""
        return {"audio": self, "rate": LazyNumbers(self._rate)}

    def _samples(self, row: int) -> Array:
        return self.recording(row).samples

    def _length(self, row: int) -> int:
        return audio_info(self._find(row)).length

    def _rate(self, row: int) -> int:
        try:
            return audio_info(self._find(row)).rate
        except DataError as error:
            raise self._failure(row, error) from None
