"""Recordings kept in one HDF5 file, each as a whole audio file in an opaque dataset."""

import io
from collections.abc import Iterator, MutableMapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np
import soundfile
from numpy.typing import NDArray

from melfeed.errors import DataError, UnknownKeyError, unknown_choice
from melfeed.io.audio import Sound, read_audio
from melfeed.io.files import StrPath
from melfeed.io.hdf5 import Hdf5File

_MODES = ("r", "r+", "w", "x", "a")


class SoundHDF5(MutableMapping[str, tuple[NDArray[Any], int]]):
    """A mapping from a key to int16 samples and their rate. It takes int16 samples, or floats in [-1, 1].

    `mode` is as in h5py. Recordings are written in `format`, else in that of the inner suffix (`a.wav.h5`),
    else as FLAC.

    >>> path = getfixture("tmp_path") / "clips.h5"
    >>> with SoundHDF5(path, "w") as clips:
    ...     clips["a"] = np.array([1, -2], np.int16), 8000
    >>> with SoundHDF5(path) as clips:
    ...     len(clips), clips["a"]
    (1, Sound(samples=array([ 1, -2], dtype=int16), rate=8000))
    """

    def __init__(self, path: StrPath, mode: str = "r", format: str | None = None) -> None:
        if mode not in _MODES:
            raise unknown_choice("mode", mode, _MODES)
        formats = [name.lower() for name in soundfile.available_formats() if name != "RAW"]
        inner = Path(Path(path).stem).suffix[1:].lower()
        self.format = (inner if inner in formats else "flac") if format is None else format.lower()
        if self.format not in formats:
            raise unknown_choice("format", format, formats)
        self.path = path
        self._file = Hdf5File(path, mode)

    def __getitem__(self, key: str) -> Sound:
        self._require(key)
        return read_audio(self._file.read_opaque(key), dtype="int16", name=f"{self.path}:{key}")

    def __setitem__(self, key: str, sound: tuple[NDArray[Any], int]) -> None:
        samples, rate = np.asarray(sound[0]), sound[1]
        scaled = samples.dtype == np.int16 or (samples.dtype.kind == "f" and (np.abs(samples) <= 1).all())
        if not scaled or not samples.size or samples.ndim not in (1, 2):
            raise DataError(
                f"{self.path}:{key}: cannot store {samples.dtype} samples of shape {samples.shape}. "
                "Give (N,) or (N, channels), as int16 or as floats in [-1, 1]."
            )
        encoded = io.BytesIO()
        with self._file.naming_errors(key):
            soundfile.write(encoded, samples, rate, format=self.format)
            with suppress(UnknownKeyError):
                del self[key]
            self._file.h5[key] = np.void(encoded.getvalue())

    def __delitem__(self, key: str) -> None:
        self._require(key)
        with self._file.naming_errors(key):
            del self._file.h5[key]

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._file.has(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._file.names())

    def __len__(self) -> int:
        return len(self._file.names())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Finish writing and let the file go."""
        self._file.close()

    def _require(self, key: str) -> None:
        if key not in self:
            raise UnknownKeyError(f"{self.path}: has no recording {key!r}.")
