"""Arrays that stay in their own files, named by a filetype and a location."""

import sys
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, listing
from melfeed.io import bulk, kaldi
from melfeed.io.audio import AudioInfo, audio_info, read_audio
from melfeed.io.files import OpenFile, Run, Shape, StrPath
from melfeed.io.hdf5 import Hdf5File
from melfeed.io.locations import FILETYPES, guess_filetype, refuse_command, split_key, split_location
from melfeed.io.npy import NpzFile, npy_shape, parse_npy, read_npy
from melfeed.io.paths import PathResolver
from melfeed.io.scp import ScpFile

__all__ = ["FILETYPES", "ArrayReader", "guess_filetype", "read_all"]

T = TypeVar("T")

MOST_OPEN = 128  # containers for each reader; an HDF5 file takes two descriptors, the others one
_MOST_REMEMBERED = 100_000  # places of arrays, at about 400 bytes each
_MOST_IN_BATCH = 32  # files that a call of `read_many` holds open, beside the MOST_OPEN
_IN_ARCHIVES = ("mat", "vec", "scp", "hdf5")


class ArrayReader:
    """Reads arrays where they lie. Threads and forked processes can share one, and it pickles.

    | filetype | location |
    |---|---|
    | mat, vec | `file.ark:offset` or a file of one value, perhaps with a range such as `[0:5]` |
    | scp, npz, hdf5, sound.hdf5 | `file:key` |
    | npy, sound | a path |

    Paths, also those inside scp files, are found under `root` as `PathResolver` describes; give a resolver to
    try several folders. With `keep_in_memory`, each array is read once.

    >>> root = getfixture("tmp_path")
    >>> np.savez(root / "mels.npz", one=np.zeros((5, 80)))
    >>> ArrayReader(root=root).read("npz", "mels.npz:one").shape
    (5, 80)
    """

    def __init__(self, *, root: StrPath | PathResolver | None = None, keep_in_memory: bool = False) -> None:
        if not isinstance(root, PathResolver):
            root = PathResolver() if root is None else PathResolver(root)
        self.paths = root
        self._kept: dict[tuple[str, str], NDArray[Any]] | None = {} if keep_in_memory else None
        self._runs: dict[str, dict[str, tuple[str, object, Run]]] = {filetype: {} for filetype in _IN_ARCHIVES}
        # lru_cache has no lock for a fork to leave held, and what it drops closes once no thread is using it.
        self._open: Any = lru_cache(MOST_OPEN)(partial(_open, root))
        self._scp = lru_cache(None)(partial(_open, root, ScpFile))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), root=self.paths, keep_in_memory=self._kept is not None), ()

    def read(self, filetype: str, location: str) -> NDArray[Any]:
        """The array, C-contiguous and in native byte order; sound is int16. Copy it before changing it."""
        if self._kept is None:
            return self._read(filetype, location)
        array = self._kept.get((filetype, location))
        if array is None:
            array = self._read(filetype, location)
            array.flags.writeable = False
            self._kept[filetype, location] = array
        return array

    def read_many(self, filetype: str, locations: Sequence[str]) -> list[NDArray[Any]]:
        """What `read` gives for each location, in a way that gains from more threads.

        The arrays may share one buffer, which lives as long as any of them.
        """
        if self._kept is not None or (filetype != "npy" and filetype not in _IN_ARCHIVES):
            return [self.read(filetype, location) for location in locations]
        return self._read_npy_files(locations) if filetype == "npy" else self._read_runs(filetype, locations)

    def shape(self, filetype: str, location: str) -> Shape:
        """The shape that `read` gives, from headers alone."""
        if filetype == "npy":
            return self._from_file(npy_shape, location)
        if filetype in ("mat", "vec", "scp"):
            path, offset, ranges = self._kaldi(filetype, location)
            return kaldi.value_shape(self._open(OpenFile, path), offset, ranges)
        if filetype in ("npz", "hdf5"):
            path, key = split_key(location)
            shape: Shape = self._open(NpzFile if filetype == "npz" else Hdf5File, path).shape(key)
            return shape
        info: AudioInfo = self._sound(audio_info, filetype, location)
        return (info.length,) if info.channels == 1 else (info.length, info.channels)

    def rate(self, filetype: str, location: str) -> int:
        """The sample rate of a sound or sound.hdf5 location."""
        return self._sound(audio_info, filetype, location).rate

    def _read(self, filetype: str, location: str) -> NDArray[Any]:
        if filetype == "npy":
            return self._from_file(read_npy, location)
        if filetype in _IN_ARCHIVES:
            found = self._locate(filetype, location)
            return _run_array(*found) if isinstance(found, tuple) else found
        if filetype == "npz":
            path, key = split_key(location)
            array: NDArray[Any] = self._open(NpzFile, path).read(key)
            return array
        return self._sound(partial(read_audio, dtype="int16"), filetype, location).samples

    def _read_npy_files(self, locations: Sequence[str]) -> list[NDArray[Any]]:
        paths = [self.paths.likeliest(location) for location in locations]
        return [
            parse_npy(data, path) if data else self._read("npy", location)
            for data, path, location in zip(bulk.read_files(paths), paths, locations, strict=True)
        ]

    def _read_runs(self, filetype: str, locations: Sequence[str]) -> list[NDArray[Any]]:
        results: list[Any] = []
        waiting: dict[int, tuple[OpenFile, Run]] = {}
        files: set[OpenFile] = set()
        for index, location in enumerate(locations):
            found = self._locate(filetype, location)
            if isinstance(found, tuple):
                if found[0] in files or len(files) < _MOST_IN_BATCH:
                    files.add(found[0])
                    waiting[index] = found
                else:
                    found = _run_array(*found)
            results.append(found)
        for (index, place), data in zip(waiting.items(), bulk.read_runs(list(waiting.values())), strict=True):
            results[index] = _run_array(*place, data)
        return results

    def _locate(self, filetype: str, location: str) -> tuple[OpenFile, Run] | NDArray[Any]:
        """Where an array lies, which is remembered, or the array itself if it had to be decoded."""
        runs = self._runs[filetype]
        if (known := runs.get(location)) is not None:
            path, version, run = known
            if (file := self._open(OpenFile, path)).version == version:
                return file, run
        if filetype == "hdf5":
            path, key = split_key(location)
            container = self._open(Hdf5File, path)
            file, found = container.file, container.locate(key)
        else:
            path, offset, ranges = self._kaldi(filetype, location)
            file = self._open(OpenFile, path)
            found = kaldi.locate_value(file, offset, ranges)
        if not isinstance(found, Run):
            return found  # type: ignore[no-any-return]
        if len(runs) < _MOST_REMEMBERED:
            runs[location] = sys.intern(path), file.version, found
        return file, found

    def _from_file(self, read: Callable[[str], T], location: str) -> T:
        """Opening the likeliest path is cheaper than first asking whether it exists."""
        likeliest = self.paths.likeliest(location)
        try:
            return read(likeliest)
        except DataError:
            refuse_command(location)
            if (path := self.paths.resolve(location)) == likeliest:
                raise
        return read(path)

    def _kaldi(self, filetype: str, location: str) -> tuple[str, int, str | None]:
        if filetype == "scp":
            path, key = split_key(location)
            location = self._scp(path).location(key)
        return split_location(location)

    def _sound(self, read: Callable[..., T], filetype: str, location: str) -> T:
        if filetype == "sound":
            return self._from_file(read, location)
        if filetype == "sound.hdf5":
            path, key = split_key(location)
            file = self._open(Hdf5File, path)
            return read(file.read_opaque(key), name=f"{file.path}:{key}")
        problem = "holds no sound" if filetype in FILETYPES else f"is not one of {listing(FILETYPES)}"
        raise DataError(f"{location}: filetype={filetype!r} {problem}.")


def read_all(filetype: str, path: StrPath) -> dict[str, NDArray[Any]]:
    """Every array of an "ark" or "hdf5" file by its key, as for statistics kept for each speaker.

    >>> path = getfixture("tmp_path") / "cmvn.ark"
    >>> _ = path.write_text("anna [ 1 2 ]")
    >>> read_all("ark", path)
    {'anna': array([1., 2.], dtype=float32)}
    """
    refuse_command(str(path))
    if filetype == "ark":
        return kaldi.read_archive(path)
    if filetype != "hdf5":
        raise DataError(f"{path}: filetype={filetype!r} does not hold arrays by key. Use 'ark' or 'hdf5'.")
    file = Hdf5File(path)
    try:
        return {name: file.read(name) for name in file.names()}
    finally:
        file.close()


def _run_array(file: OpenFile, run: Run, data: memoryview | None = None) -> NDArray[Any]:
    offset, size, dtype, shape = run
    return np.ndarray(shape, dtype, data or file.read(offset, size))


def _open(paths: PathResolver, container: Callable[[str], T], path: str) -> T:
    return container(paths.resolve(path))
