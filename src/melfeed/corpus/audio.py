"""Recordings: in their own files, or in memory with several channels."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Column, LazyNumbers, Texts, digest, file_stamp
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import Known
from melfeed.errors import DataError
from melfeed.io.ahead import Ahead
from melfeed.io.audio import AudioInfo, Sound, audio_info, read_audio
from melfeed.io.remote import requests
from melfeed.io.remote_files import Recent, Remote
from melfeed.options import is_url, shown

Span = tuple[float, float]  # seconds

_HEADERS_AT_ONCE = 4096
_SAMPLE = 256
_UNKNOWN_BYTES = 2**22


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
    """The `audio` field of a corpus of sound files. `find` gives a row's path or URL."""

    _embedded = False  # whether a header costs as much as its whole file

    def __init__(self, ids: Texts, find: Callable[[int], Any]) -> None:
        super().__init__("audio", ids, self._samples, self._length)
        self._find, self._objects = find, Recent()
        self._ahead, self._files_ahead = Ahead[Sound](), Ahead[str | bytes | None]()

    @cached_property
    def remote(self) -> bool:  # type: ignore[override]
        """The first recording stands for all. Any that lie elsewhere are read just the same."""
        with suppress(DataError):
            return len(self._ids) > 0 and is_url(self._find(0))
        return False

    def expect(self, rows: Integers) -> object:
        return self._ahead.expect(self._fetched, rows.tolist()) if self.remote else None

    def sound(self, row: int, span: Span | None = None) -> Sound:
        """All channels of the recording, or of a part of it. The samples must not be changed."""
        if span is None and self.remote:
            return self._ahead.get(self._fetched, row, len(self._ids), self.row_bytes)
        return self._sound(row, span)

    def whole_file(self, row: int) -> str | None:
        """The file that holds this utterance and nothing else, if there is one. A URL comes without its secrets."""
        return shown(source) if isinstance(source := self._whole(row), str) else None

    def encoded(self, row: int) -> str | bytes | None:
        """The path of `whole_file`, or the bytes of such a file that is remote or embedded in another."""
        if self.remote:
            return self._files_ahead.get(self._fetched_file, row, len(self._ids), self.row_bytes)
        return self._encoded(row)

    def stamp(self, row: int) -> int:
        return file_stamp(os.fspath(self._find(row)))

    def columns(self) -> dict[str, Column]:
        """The `audio` and `rate` columns."""
        return {"audio": self, "rate": _Rates(self)}

    def part(self, rows: Integers) -> AudioFiles:
        return AudioFiles(self._ids.part(rows), Known(self._find, rows))

    def lengths(self, rows: Integers) -> Integers:
        self._ask_at_once(rows)
        return super().lengths(rows)

    @property
    def row_bytes(self) -> float:  # type: ignore[override]
        """Of the decoded samples, going by some of the rows that have been measured."""
        if not self.remote:
            return 0
        some = np.append(self._lengths[:_SAMPLE], self._lengths[:: 1 + len(self._ids) // _SAMPLE])
        return 4 * float(some[some > 0].mean()) if (some > 0).any() else _UNKNOWN_BYTES

    def _ask_at_once(self, rows: Integers) -> None:
        """Learn the headers of remote recordings many at a time, since each is a wait."""

        def learn(row: int) -> None:
            with suppress(DataError):  # it is met again by whoever needs the row
                self._info(row)

        unknown = rows[self._headers[rows, 0] == 0] if self.remote else rows[:0]
        for start in range(0, len(unknown), _HEADERS_AT_ONCE):
            list(requests().map(learn, unknown[start : start + _HEADERS_AT_ONCE].tolist()))

    def _object(self, row: int) -> object:
        """While this is held, the row's header and samples come from one request."""
        return self._objects(self._find(row))

    def _fetched(self, row: int) -> Sound:
        _held, sound = self._object(row), self._sound(row, None)
        self._lengths[row] = self._length(row)
        return sound

    def _fetched_file(self, row: int) -> str | bytes | None:
        _held, content = self._object(row), self._encoded(row)
        self._lengths[row] = self._length(row)
        return content

    def _encoded(self, row: int) -> str | bytes | None:
        return source.whole() if isinstance(source := self._objects(self._whole(row)), Remote) else source

    def _source(self, row: int) -> tuple[str | bytes, str | None]:
        """The path, URL or bytes of the row's recording, and a name for bytes."""
        return os.fspath(self._find(row)), None

    def _whole(self, row: int) -> str | bytes | None:
        return self._source(row)[0]

    def _sound(self, row: int, span: Span | None) -> Sound:
        place, name = self._source(row)
        source = self._objects(place)
        if span is None:
            return read_audio(source, name=name)
        length, rate, _ = self._info(row)
        return read_audio(source, name=name, start=round(span[0] * rate), stop=min(round(span[1] * rate), length))

    @cached_property
    def _headers(self) -> Integers:
        return np.zeros((len(self._ids), len(AudioInfo._fields)), np.int64)

    def _info(self, row: int) -> AudioInfo:
        """The header of the row's recording, which is kept if it is dear."""
        if not (self._embedded or self.remote):
            return self._header(row)
        if not (header := self._headers[row]).all():
            header[:] = self._header(row)
        return AudioInfo(*header.tolist())

    def _header(self, row: int) -> AudioInfo:
        place, name = self._source(row)
        return audio_info(self._objects(place), name=name)

    def _samples(self, row: int) -> Array:
        return mono(self.sound(row).samples)

    def _length(self, row: int) -> int:
        return self._info(row).length

    def _rate(self, row: int) -> int:
        try:
            return self._info(row).rate
        except DataError as error:
            raise self._failure(row, error) from None


class _Rates(LazyNumbers):
    """The rates in the headers of a column's recordings."""

    def __init__(self, audio: AudioFiles) -> None:
        super().__init__(audio._rate)
        self._audio = audio

    def take(self, rows: Integers) -> Array:
        self._audio._ask_at_once(rows)
        return super().take(rows)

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

    def part(self, rows: Integers) -> Channels:
        return Channels(self._ids.part(rows), [self.sounds[row] for row in rows.tolist()])
