"""Recordings as manifests name them: a part or a channel of a file, of an archive's member or of a command's output."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from melfeed.corpus.audio import AudioFiles, Span
from melfeed.corpus.columns import Texts, digest, file_stamp
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import Known
from melfeed.errors import DataError
from melfeed.io.audio import AudioInfo, Sound, audio_info, read_audio
from melfeed.io.remote_files import SMALL, Remote
from melfeed.io.sources import Command, Member
from melfeed.options import shown

Origin = str | Member | Command

OVERSHOOT = 0.5  # seconds that a part may run past its recording's end, as in Kaldi
_ROUNDING = 0.1  # seconds by which manifests misstate a whole recording's length
_EARLY = 10.0  # seconds, which lie within the first `SMALL` bytes of nearly any recording
_KEPT = 4


class Parts(NamedTuple):
    """For each row, the seconds at which it starts and ends, and its channel, or -1 for all.

    A start of NaN means that the row is a whole recording, unless its end, a hint, is clearly earlier than that.
    An end of NaN is the recording's own.
    """

    starts: Array
    ends: Array
    channels: Array | None = None

    def take(self, rows: Array) -> Parts:
        return Parts(self.starts[rows], self.ends[rows], None if self.channels is None else self.channels[rows])


class _Loaded(NamedTuple):
    content: bytes
    info: AudioInfo
    stamp: int


def _load(origin: Member | Command, _stamps: tuple[int, ...]) -> _Loaded:
    data = origin.read()
    return _Loaded(data, audio_info(data, name=str(origin)), digest(data))


class _Recent:
    """The last few recordings that came as bytes, since the parts of one follow each other. A copy starts empty."""

    def __init__(self) -> None:
        self.load = lru_cache(_KEPT)(_load)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Recent, ()


class Clips(AudioFiles):
    """The `audio` field of utterances that may be less than a file. `origin` gives a row's recording."""

    def __init__(self, ids: Texts, origin: Callable[[int], Origin], parts: Parts | None = None) -> None:
        super().__init__(ids, origin)
        self._parts, self._recent = parts, _Recent()

    def misstated(self, row: int) -> tuple[float, float] | None:
        """The seconds that the manifest states of a whole recording and those that it lasts, if they differ."""
        if self._parts is None or not np.isnan(self._parts.starts[row]):
            return None
        stated, (length, rate, _) = float(self._parts.ends[row]), self._info(row)
        return (stated, length / rate) if abs(stated - length / rate) > _ROUNDING else None

    def _whole(self, row: int) -> str | None:
        if not isinstance(origin := self._find(row), str):
            return None
        info = self._info(row)
        whole = self._bounds(row, info) == (0, info.length) and (self._channel(row) < 0 or info.channels == 1)
        return origin if whole else None

    def _sound(self, row: int, span: Span | None) -> Sound:
        source: str | bytes | Remote
        if isinstance(origin := self._find(row), str):
            name, info = shown(origin), audio_info(source := self._objects(origin))
        else:
            name, (source, info, _) = str(origin), self._loaded(origin)
        start, stop = self._bounds(row, info)
        if span is not None:
            start, stop = start + round(span[0] * info.rate), min(start + round(span[1] * info.rate), stop)
        # To the end, rather than to the header's length, which for MP3 is only a hint.
        samples, rate = read_audio(source, name=name, start=start, stop=None if stop == info.length else stop)
        if (channel := self._channel(row)) >= info.channels:
            raise DataError(f"{name}: it has {info.channels} channels, so none is number {channel}. They count from 0.")
        if channel >= 0 and samples.ndim == 2:
            samples = np.ascontiguousarray(samples[:, channel])
        return Sound(samples, rate)

    def stamp(self, row: int) -> int:
        origin = self._find(row)
        content: object
        if isinstance(origin, Command):  # only its output tells what it read
            content = self._loaded(origin).stamp
        else:
            content = file_stamp(origin) if isinstance(origin, str) else (file_stamp(origin.path), origin.offset)
        part = self._parts and (float(self._parts.starts[row]), float(self._parts.ends[row]), self._channel(row))
        return digest(repr((content, part)).encode())

    def part(self, rows: Integers) -> Clips:
        return Clips(self._ids.part(rows), Known(self._find, rows), self._parts and self._parts.take(rows))

    def _object(self, row: int) -> object:
        """An early part is likely of a short recording. A later one may be a sliver of hours, to be read by range."""
        late = self._parts and self._parts.starts[row] > _EARLY
        if isinstance(source := super()._object(row), Remote) and not late:
            source.load(SMALL)
        return source

    def _loaded(self, origin: Member | Command) -> _Loaded:
        return self._recent.load(origin, tuple(map(file_stamp, origin.files())))

    def _channel(self, row: int) -> int:
        return -1 if self._parts is None or self._parts.channels is None else int(self._parts.channels[row])

    def _bounds(self, row: int, info: AudioInfo) -> tuple[int, int]:
        """The row's first sample, and the one after its last."""
        if self._parts is None:
            return 0, info.length
        start, end, seconds = float(self._parts.starts[row]), float(self._parts.ends[row]), info.length / info.rate
        if np.isnan(start):
            start, end = 0, end if end < seconds - _ROUNDING else seconds
        elif np.isnan(end):
            end = seconds
        first, stop = round(start * info.rate), min(round(end * info.rate), info.length)
        if first >= stop or end > seconds + OVERSHOOT:
            raise DataError(
                f"{shown(str(self._find(row)))}: it lasts {seconds:.3f} s, which does not hold a part from "
                f"{start:g} s to {end:g} s. Correct the times, which are in seconds."
            )
        return first, stop

    def _header(self, row: int) -> AudioInfo:
        origin = self._find(row)
        return audio_info(self._objects(origin)) if isinstance(origin, str) else self._loaded(origin).info

    def _length(self, row: int) -> int:
        start, stop = self._bounds(row, self._info(row))
        return stop - start
