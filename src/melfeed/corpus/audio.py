"""Recordings: in their own files, or in memory with several channels."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Column, LazyNumbers, Texts, digest, file_stamp
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import Known
from melfeed.errors import DataError
from melfeed.io.audio import Sound, audio_info, read_audio

Span = tuple[float, float]  # seconds


class Recording(NamedTuple):
    """Mono samples in [-1, 1], their rate, and how many channels were mixed into them."""

    samples: NDArray[np.float32]
    rate: int
    channels: int = 1


def mono(samples: Array) -> NDArray[np.float32]:
    """Samples of shape (N,) or (N, channels), floats or int16, as mono float32 in [-1, 1]."""
    scaled = samples / np.float32(32768) if samples.dtype == np.int16 else samples
    if scaled.ndim == 2:  # adding columns is many times faster than a mean along so short an axis
        scaled = sum(scaled.T[1:], scaled[:, 0]) / scaled.shape[1]
    return scaled.astype(np.float32, copy=False)


def recording_of(samples: Array, rate: int, channel: int | None) -> Recording:
    """One of several channels, or else their mix."""
    if samples.ndim == 2 and samples.shape[1] > 1 and channel is not None:
        if channel >= samples.shape[1]:
            raise DataError(f"channel={channel}, but it has {samples.shape[1]} channels. They count from 0.")
        samples = np.ascontiguousarray(samples[:, channel])
    return Recording(mono(samples), rate, 1 if samples.ndim == 1 else samples.shape[1])


class AudioFiles(LazyArrays):
    """The `audio` field of a corpus of sound files. `find` gives a row's path."""

    def __init__(self, ids: Texts, find: Callable[[int], Path | str]) -> None:
        super().__init__("audio", ids, self._samples, self._length)
        self._find = find

    def sound(self, row: int, span: Span | None = None) -> Sound:
        """All channels of the recording, or of a part of it."""
        if span is None:
            return read_audio(self._find(row))
        length, rate, _ = audio_info(path := self._find(row))
        return read_audio(path, start=round(span[0] * rate), stop=min(round(span[1] * rate), length))

    def whole_file(self, row: int) -> str | None:
        """The file that holds this utterance and nothing else, if there is one."""
        return os.fspath(self._find(row))

    def encoded(self, row: int) -> str | bytes | None:
        """The path of `whole_file`, or the bytes of such a file that is embedded in another."""
        return self.whole_file(row)

    def stamp(self, row: int) -> int:
        return file_stamp(os.fspath(self._find(row)))

    def columns(self) -> dict[str, Column]:
        """The `audio` and `rate` columns."""
        return {"audio": self, "rate": _Rates(self)}

    def part(self, rows: Integers) -> "AudioFiles":
        return AudioFiles(self._ids.part(rows), Known(self._find, rows))

    def _samples(self, row: int) -> Array:
        return mono(self.sound(row).samples)

    def _length(self, row: int) -> int:
        return audio_info(self._find(row)).length

    def _rate(self, row: int) -> int:
        try:
            return audio_info(self._find(row)).rate
        except DataError as error:
            raise self._failure(row, error) from None


class _Rates(LazyNumbers):
    """The rates in the headers of a column's recordings."""

    def __init__(self, audio: AudioFiles) -> None:
        super().__init__(audio._rate)
        self._audio = audio

    def part(self, rows: Integers) -> Column:
        return self.part_among(rows, {})

    def part_among(self, rows: Integers, made: dict[Column, Column]) -> Column:
        return _Rates(cast(AudioFiles, self._audio.part_among(rows, made)))


class Channels(LazyArrays):
    """An `audio` field of arrays that keep their channels, so that `prepare` can still choose one."""

    def __init__(self, ids: Texts, sounds: list[Array]) -> None:
        super().__init__("audio", ids, self._samples, np.array([len(sound) for sound in sounds], np.int64))
        self.sounds = sounds

    def _samples(self, row: int) -> Array:
        return mono(self.sounds[row])

    def stamp(self, row: int) -> int:
        return digest(self.sounds[row])

    def part(self, rows: Integers) -> "Channels":
        return Channels(self._ids.part(rows), [self.sounds[row] for row in rows.tolist()])
