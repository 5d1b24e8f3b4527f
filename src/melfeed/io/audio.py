"""Recordings in any format that libsndfile reads, from a path, a URL or bytes."""

import io
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import soundfile
from numpy.typing import NDArray

from melfeed.errors import DataError, unknown_choice
from melfeed.io.files import StrPath, cut_short, unreadable
from melfeed.io.remote_files import Remote, RemoteFile
from melfeed.io.wav import WavLayout, wav_layout
from melfeed.options import is_url, shown, whole

Source = StrPath | bytes | Remote

_SMALL_BYTES = 8 * 2**20
_PASSED_AT_ONCE = 2**18
_FULL_SCALE = 32768
_MOST_OVERSHOOT = 16.0  # lossy codecs and mixes pass 1 a little; beyond this the file is on another scale
_SAMPLES_PER_BYTE = 64  # more than speech codecs reach, so one read is enough, yet a bound on a wrong header
_UNKNOWN_LENGTH = 2**62  # libsndfile gives about 2**63 for a stream that does not state its length
_SEEKS_EXACTLY = ("PCM", "FLOAT", "DOUBLE", "ULAW", "ALAW")  # a lossy codec gives other samples after a seek
_SIZE_NOTE = re.compile(r"(?:SSND|Data Size) *: (\d{1,9}) \(should be (\d+)\)")


class Sound(NamedTuple):
    """Samples, (N,) for mono or (N, channels), and their rate in Hz."""

    samples: NDArray[Any]
    rate: int


class AudioInfo(NamedTuple):
    """What a recording's header says: samples in each channel, rate in Hz and channels."""

    length: int
    rate: int
    channels: int


class _Recording(NamedTuple):
    source: Source
    name: str
    file: BinaryIO
    size: int
    wav: WavLayout | None


def read_audio(
    source: Source, *, dtype: str = "float32", name: str | None = None, start: int = 0, stop: int | None = None
) -> Sound:
    """Decode a recording. A missing, empty, cut or damaged one is a DataError; `name` stands for it there.

    Whatever the file's sample type, full scale is 1 as "float32" and 32,768 as "int16". The few peaks that
    a float or lossy file has beyond full scale are kept as float32 and saturate as int16.

    `start` and `stop` pick a part, in samples, which must lie within the recording. Of a wav or FLAC file, only
    that part is read; a lossy one is decoded up to the part's end.

    >>> path = getfixture("tmp_path") / "clip.wav"
    >>> soundfile.write(path, [0.5, -0.25], 16000, subtype="FLOAT")
    >>> read_audio(path, dtype="int16")
    Sound(samples=array([16384, -8192], dtype=int16), rate=16000)
    """
    if dtype not in ("float32", "int16"):
        raise unknown_choice("dtype", dtype, ("float32", "int16"))
    start = whole("start", start, 0)
    stop = None if stop is None else whole("stop", stop, start + 1)
    with _opened(source, name, at_once=not start and stop is None) as recording:
        if (wav := recording.wav) is None or not wav.plain:
            with _decoder(recording) as decoder:
                return Sound(_decode_part(decoder, recording, dtype, start, stop), decoder.samplerate)
        length = _part_length(recording.name, _plain_length(wav, recording.name), start, stop)
        recording.file.seek(wav.offset + 2 * wav.channels * start)
        size, file = 2 * wav.channels * length, recording.file
        content = memoryview(file.getvalue())[file.tell() :][:size] if isinstance(file, io.BytesIO) else file.read(size)
    if len(content) < size:
        raise cut_short(recording.name, size, len(content), "bytes of samples")
    samples = np.frombuffer(content, "<i2").reshape(length if wav.channels == 1 else (length, wav.channels))
    return Sound(samples.copy() if dtype == "int16" else np.multiply(samples, np.float32(1 / _FULL_SCALE)), wav.rate)


def audio_info(source: Source, *, name: str | None = None) -> AudioInfo:
    """What `read_audio` will give, from the header alone. For MP3 the length is only a hint.

    >>> path = getfixture("tmp_path") / "clip.flac"
    >>> soundfile.write(path, np.zeros((800, 2)), 8000)
    >>> audio_info(path)
    AudioInfo(length=800, rate=8000, channels=2)
    """
    with _opened(source, name) as recording:
        if (wav := recording.wav) is not None and wav.plain:
            return AudioInfo(_plain_length(wav, recording.name), wav.rate, wav.channels)
        with _decoder(recording) as decoder:
            known = decoder.frames < _UNKNOWN_LENGTH
            length = decoder.frames if known else len(_decode(decoder, recording, "int16", decoder.frames))
            return AudioInfo(length, decoder.samplerate, decoder.channels)


@contextmanager
def _opened(source: Source, name: str | None, *, at_once: bool = False) -> Iterator[_Recording]:
    source = Remote(source) if is_url(source) else source
    if isinstance(source, Remote):
        name, source = name or shown(source.url), source.whole() if at_once else source
    else:
        name = name or (f"audio of {len(source):,} bytes" if isinstance(source, bytes) else os.fspath(source))
    try:
        file, size = _file_of(source, at_once)
        with file:
            if not size:
                raise _no_samples(name)
            yield _Recording(source, name, file, size, wav_layout(file, size, name))
    except soundfile.LibsndfileError as error:
        raise DataError(
            f"{name}: the file is cut short, damaged or in an audio format that libsndfile does not read "
            f"({error.error_string.rstrip('.')}). Copy it again, or convert it to wav or FLAC."
        ) from None
    except (OSError, ValueError) as error:
        raise unreadable(name, error) from None


def _file_of(source: Source, at_once: bool) -> tuple[BinaryIO, int]:
    if isinstance(source, Remote):
        return cast(BinaryIO, RemoteFile(source)), source.size
    content = source if isinstance(source, bytes) else _small_wav(source) if at_once else None
    if content is not None:
        return io.BytesIO(content), len(content)
    file = open(source, "rb", 4096)  # noqa: PTH123, SIM115
    return file, os.fstat(file.fileno()).st_size


def _small_wav(path: StrPath) -> bytes | None:
    """A wav's bytes in the fewest system calls, since each hands the GIL over. None for any other file."""
    if not os.fspath(path).endswith(".wav"):
        return None
    descriptor = os.open(path, os.O_RDONLY)
    try:
        size = os.fstat(descriptor).st_size
        return os.pread(descriptor, size, 0) if size <= _SMALL_BYTES else None
    finally:
        os.close(descriptor)


@contextmanager
def _decoder(recording: _Recording) -> Iterator[Any]:
    source, name, file, _, wav = recording
    file.seek(0)
    if wav is not None and not wav.sized:
        source = file.read(wav.offset)[:-4] + b"\xff\xff\xff\xff" + file.read()  # libsndfile's "to the end"
    if not isinstance(source, bytes | Remote) and os.fspath(source).lower().endswith(".raw"):
        source = file.read()  # soundfile would take the suffix to mean that there is no header
    # Given the path, libsndfile reads without calling back into Python for the GIL.
    given: Any = io.BytesIO(source) if isinstance(source, bytes) else source
    with ExitStack() as stack:
        if isinstance(given, Remote):  # with a place of its own, since `file` is read below
            given = stack.enter_context(RemoteFile(given))
        decoder = stack.enter_context(_Decoder(given if isinstance(given, io.IOBase) else os.fsencode(given)))
        # libsndfile takes a SPHERE file's length from its size, whatever the header says.
        stated = decoder.format == "NIST" and re.search(rb"sample_count -i (\d{1,18})", file.read(1024))
        if stated and int(stated[1]) > decoder.frames:
            raise cut_short(name, int(stated[1]), decoder.frames, "samples")
        # For AIFF and AU it only notes the difference in its log. Ten digits are a pipe's placeholder.
        noted = decoder.format in ("AIFF", "AU") and _SIZE_NOTE.search(decoder.extra_info)
        if noted and int(noted[1]) > int(noted[2]):
            raise cut_short(name, int(noted[1]), int(noted[2]))
        if not decoder.frames:
            raise _no_samples(name)
        yield decoder


class _Decoder(soundfile.SoundFile):  # type: ignore[misc]
    def seekable(self) -> bool:
        """soundfile seeks after each read if it can, which fails at the end of a FLAC of unstated length."""
        return False


def _decode_part(decoder: Any, recording: _Recording, dtype: str, start: int, stop: int | None) -> NDArray[Any]:
    if not start and stop is None:
        return _decode(decoder, recording, dtype, decoder.frames)
    length = _part_length(recording.name, decoder.frames, start, stop)
    if decoder.subtype.startswith(_SEEKS_EXACTLY) and decoder.frames < _UNKNOWN_LENGTH:
        decoder.seek(start)
        return _decode(decoder, recording, dtype, length)
    passed = 0  # a block at a time, since hours may come before the part
    while passed < start and (count := len(decoder.read(min(start - passed, _PASSED_AT_ONCE), "float32"))):
        passed += count
    if passed < start:
        raise _too_few(recording.name, passed, start, stop)
    samples = _decode(decoder, recording, dtype, length)
    if stop and len(samples) < length:
        raise _too_few(recording.name, start + len(samples), start, stop)
    return samples


def _decode(decoder: Any, recording: _Recording, dtype: str, wanted: int) -> NDArray[Any]:
    # libsndfile scales between integer types, but casts floats to int16 without scaling them.
    integers = decoder.subtype.startswith("PCM")
    step = max(1, recording.size * _SAMPLES_PER_BYTE // decoder.channels)
    blocks, length = [], 0
    while length < wanted:
        block = decoder.read(min(step, wanted - length), dtype if integers else "float32")
        if not len(block):
            break
        blocks.append(block)
        length += len(block)
    if length < wanted and decoder.frames < _UNKNOWN_LENGTH and decoder.format != "MP3":
        raise cut_short(recording.name, wanted, length, "samples")
    if not length:
        raise _no_samples(recording.name)
    samples: NDArray[Any] = blocks[0] if len(blocks) == 1 else np.concatenate(blocks)
    if integers:
        return samples
    peak = max(samples.max(), -samples.min())
    if not peak <= _MOST_OVERSHOOT:
        raise DataError(
            f"{recording.name}: a sample is {peak:g}, but float audio must be finite with full scale at 1. "
            "Scale it and save it again."
        )
    if dtype == "int16":
        samples = np.rint(samples * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
    return samples


def _part_length(name: str, length: int, start: int, stop: int | None) -> int:
    if start >= length or (stop or 0) > length:
        raise _too_few(name, length, start, stop)
    return (stop or length) - start


def _too_few(name: str, length: int, start: int, stop: int | None) -> DataError:
    return DataError(f"{name}: it has {length:,} samples, too few for start={start}, stop={stop}. Correct the times.")


def _plain_length(wav: WavLayout, name: str) -> int:
    if not (length := wav.size // (2 * wav.channels)):
        raise _no_samples(name)
    return length


def _no_samples(name: str) -> DataError:
    return DataError(f"{name}: the recording is empty. Replace it or leave it out.")
