"""An utterance's audio as a file: its own bytes where the target reads them, or else a wav of the same samples."""

import io
import os
import shutil
import wave
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import soundfile

from melfeed.corpus.audio import AudioFiles, Channels
from melfeed.errors import DataError
from melfeed.formats.writers.job import Job
from melfeed.io.audio import AudioInfo, Sound, audio_info, read_audio
from melfeed.io.files import read_bytes, unreadable
from melfeed.io.wav import wav_layout

PLAIN_WAV = "16-bit wav"
WAVS = (PLAIN_WAV, "wav")
COMMON = (*WAVS, "flac", "ogg", "mp3")  # what any reader that is built on libsndfile or FFmpeg takes
_STARTS = {b"fLaC": "flac", b"OggS": "ogg", b"ID3": "mp3", b"\xff": "mp3"}
_LONGEST_WAV = 2**32 - 2**12  # bytes


class Clip(NamedTuple):
    """A sound file, by its path or its bytes."""

    source: str | bytes
    kind: str
    info: AudioInfo

    @property
    def suffix(self) -> str:
        return ".wav" if self.kind in WAVS else f".{self.kind}"

    @property
    def seconds(self) -> float:
        return self.info.length / self.info.rate

    def content(self) -> bytes:
        return self.source if isinstance(self.source, bytes) else read_bytes(self.source)


def clip_of(job: Job, position: int, kinds: Collection[str]) -> Clip:
    """An utterance's audio, with all its channels, as a file of one of `kinds` or as a wav."""
    column, row = job.table.columns[job.audio[0]], int(job.corpus.rows[position])
    if not isinstance(column, AudioFiles):
        samples = column.sounds[row] if isinstance(column, Channels) else column.get(row)
        return _as_wav(Sound(samples, job.table.rate(row)))
    if (source := column.encoded(row)) is not None and (clip := _from_file(source, kinds)):
        return clip
    return _as_wav(column.sound(row))


def write_clip(job: Job, position: int, kinds: Collection[str], stem: str) -> tuple[str, Clip]:
    """Write an utterance's audio. Return its path within the export, and the clip without its bytes."""
    clip = clip_of(job, position, kinds)
    path = f"{job.folder}/{stem}{clip.suffix}"
    if isinstance(clip.source, bytes):
        job.write_bytes(stem + clip.suffix, clip.source)
    else:
        shutil.copyfile(clip.source, path)
    return stem + clip.suffix, clip._replace(source=path)


def _from_file(source: str | bytes, kinds: Collection[str]) -> Clip | None:
    """The file, if its content, whatever its suffix, is of one of `kinds`. A FLAC of 16 bits needs no floats."""
    try:
        with io.BytesIO(source) if isinstance(source, bytes) else open(source, "rb", 4096) as file:  # noqa: PTH123
            size = len(source) if isinstance(source, bytes) else os.fstat(file.fileno()).st_size
            head = file.read(22)
            file.seek(0)
            wav = wav_layout(file, size, "its audio" if isinstance(source, bytes) else source)
    except (OSError, ValueError) as error:
        raise unreadable(str(source), error) from None
    if wav is not None:
        if not head.startswith(b"RIFF") or not wav.sized:
            return None
        if wav.plain and (length := wav.size // (2 * wav.channels)):
            return Clip(source, PLAIN_WAV, AudioInfo(length, wav.rate, wav.channels))
    kind = "wav" if wav else next((kind for start, kind in _STARTS.items() if head.startswith(start)), None)
    if kind in kinds:  # an MP3's header only hints at its length
        return Clip(source, str(kind), _info_of(read_audio(source)) if kind == "mp3" else audio_info(source))
    if kind == "flac" and (int.from_bytes(head[20:]) >> 4 & 31) + 1 == 16:  # the bits of a sample, in its STREAMINFO
        return _as_wav(read_audio(source, dtype="int16"))
    return None


def _info_of(sound: Sound) -> AudioInfo:
    return AudioInfo(len(sound.samples), sound.rate, sound.samples.shape[1] if sound.samples.ndim > 1 else 1)


def _as_wav(sound: Sound) -> Clip:
    """In 16 bits if that changes no sample, and else in floats."""
    samples, rate = sound
    if not samples.size or samples.ndim > 2 or rate != int(rate) or not 0 < rate < 2**24:
        raise DataError(f"its audio has shape {samples.shape} and rate {rate}, which no wav file has. Leave it out.")
    if samples.dtype != np.int16:
        scaled = samples * np.float32(32768)
        with np.errstate(invalid="ignore"):
            integers = scaled.astype(np.int16)
        samples = integers if (integers == scaled).all() else samples.astype(np.float32, copy=False)
    if samples.nbytes > _LONGEST_WAV:
        raise DataError(f"its audio takes {samples.nbytes:,} bytes, more than a wav file holds. Cut it into parts.")
    info, file = _info_of(Sound(samples, int(rate))), io.BytesIO()
    if samples.dtype != np.int16:
        soundfile.write(file, samples, info.rate, "FLOAT", format="WAV")
        return Clip(file.getvalue(), "wav", info)
    with wave.open(file, "wb") as writer:  # libsndfile would take the GIL back for every few kilobytes
        writer.setparams((info.channels, 2, info.rate, info.length, "NONE", ""))
        writer.writeframes(np.ascontiguousarray(samples).data)
    return Clip(file.getvalue(), PLAIN_WAV, info)
