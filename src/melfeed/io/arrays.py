"""Arrays that stay in their own files, named by a filetype and a location."""

import re
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar

from numpy.typing import NDArray

from melfeed.errors import DataError, listing
from melfeed.io import kaldi
from melfeed.io.audio import AudioInfo, audio_info, read_audio
from melfeed.io.files import OpenFile, Shape, StrPath
from melfeed.io.hdf5 import Hdf5File
from melfeed.io.lines import read_lines
from melfeed.io.npy import NpzFile, npy_shape, read_npy
from melfeed.io.paths import PathResolver

T = TypeVar("T")

FILETYPES = ("mat", "vec", "scp", "npy", "npz", "hdf5", "sound", "sound.hdf5")
MOST_OPEN = 128  # containers for each reader; an HDF5 file takes two descriptors, the others one
_SUFFIXES = {"ark": "mat", "scp": "scp", "npy": "npy", "npz": "npz", "wav": "sound", "flac": "sound"}
_SUFFIXES |= {"h5": "hdf5", "hdf5": "hdf5"}
_CONTAINER_END = re.compile(r"\.(?:scp|npz|h5|hdf5):", re.IGNORECASE)


class ArrayReader:
    """Reads arrays where they lie. Threads and forked processes can share one, and it pickles.

    | filetype | location |
    |---|---|
    | mat, vec | `file.ark:offset` or a file of one value, perhaps with a range such as `[0:5]` |
    | scp, npz, hdf5, sound.hdf5 | `file:key` |
    | npy, sound | a path |

    Paths, also those inside scp files, are found under `root` as `PathResolver` describes; give a resolver to
    try several folders. With `keep_in_memory`, each array is read once.

    >>> import numpy as np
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
        # lru_cache has no lock for a fork to leave held, and what it drops closes once no thread is using it.
        self._open: Any = lru_cache(MOST_OPEN)(partial(_open, root))
        self._scp = lru_cache(None)(partial(_open, root, _Scp))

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

    def shape(self, filetype: str, location: str) -> Shape:
        """The shape that `read` gives, from headers alone."""
        if filetype == "npy":
            return self._from_file(npy_shape, location)
        if filetype in ("mat", "vec", "scp"):
            return kaldi.value_shape(*self._kaldi(filetype, location))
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
        if filetype in ("mat", "vec", "scp"):
            return kaldi.read_value(*self._kaldi(filetype, location))
        if filetype in ("npz", "hdf5"):
            path, key = split_key(location)
            array: NDArray[Any] = self._open(NpzFile if filetype == "npz" else Hdf5File, path).read(key)
            return array
        return self._sound(partial(read_audio, dtype="int16"), filetype, location).samples

    def _from_file(self, read: Callable[[str], T], location: str) -> T:
        """Opening the likeliest path is cheaper than first asking whether it exists."""
        likeliest = self.paths.likeliest(location)
        try:
            return read(likeliest)
        except DataError:
            kaldi.refuse_command(location)
            if (path := self.paths.resolve(location)) == likeliest:
                raise
        return read(path)

    def _kaldi(self, filetype: str, location: str) -> tuple[OpenFile, int, str | None]:
        if filetype == "scp":
            path, key = split_key(location)
            location = self._scp(path).location(key)
        path, offset, ranges = kaldi.split_location(location)
        return self._open(OpenFile, path), offset, ranges

    def _sound(self, read: Callable[..., T], filetype: str, location: str) -> T:
        if filetype == "sound":
            return self._from_file(read, location)
        if filetype == "sound.hdf5":
            path, key = split_key(location)
            file = self._open(Hdf5File, path)
            return read(file.read_opaque(key), name=f"{file.path}:{key}")
        problem = "holds no sound" if filetype in FILETYPES else f"is not one of {listing(FILETYPES)}"
        raise DataError(f"{location}: filetype={filetype!r} {problem}.")


def split_key(location: str) -> tuple[str, str]:
    """Split `file:key` after the file's suffix, so that both may hold colons; failing that, at the last one.

    >>> split_key("12:30/feats.h5:call:7")
    ('12:30/feats.h5', 'call:7')
    """
    kaldi.refuse_command(location)
    colon = match.end() - 1 if (match := _CONTAINER_END.search(location)) else location.rfind(":")
    if not 0 < colon < len(location) - 1:
        raise DataError(f"{location}: the key is missing. Write file:key.")
    return location[:colon], location[colon + 1 :]


def guess_filetype(location: str) -> str:
    """The filetype that a location's suffix stands for.

    >>> guess_filetype("feats.ARK:12"), guess_filetype("a.h5:x.wav"), guess_filetype("a.flac.h5:x")
    ('mat', 'hdf5', 'sound.hdf5')
    """
    keyed = _CONTAINER_END.search(location)
    path = (split_key(location) if keyed else kaldi.split_location(location))[0].lower()
    stem, dot, suffix = path.rpartition(".")
    if not dot or suffix not in _SUFFIXES:
        raise DataError(
            f"{location}: the suffix does not tell its filetype. Name one of {listing(FILETYPES)}."
        )
    filetype = _SUFFIXES[suffix]
    return "sound.hdf5" if filetype == "hdf5" and stem.endswith((".wav", ".flac")) else filetype


def read_all(filetype: str, path: StrPath) -> dict[str, NDArray[Any]]:
    """Every array of an "ark" or "hdf5" file by its key, as for statistics kept for each speaker.

    >>> path = getfixture("tmp_path") / "cmvn.ark"
    >>> _ = path.write_text("anna [ 1 2 ]")
    >>> read_all("ark", path)
    {'anna': array([1., 2.], dtype=float32)}
    """
    kaldi.refuse_command(str(path))
    if filetype == "ark":
        return kaldi.read_archive(path)
    if filetype != "hdf5":
        raise DataError(f"{path}: filetype={filetype!r} does not hold arrays by key. Use 'ark' or 'hdf5'.")
    file = Hdf5File(path)
    try:
        return {name: file.read(name) for name in file.names()}
    finally:
        file.close()


def _open(paths: PathResolver, container: Callable[[str], T], path: str) -> T:
    return container(paths.resolve(path))


class _Scp:
    """An scp file. A key that it lists twice is an error only for that key."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._locations: dict[str, str | None] = {}
        for _, line in read_lines(path):
            key, *rest = line.split(None, 1)
            self._locations[key] = rest[0] if rest and key not in self._locations else None

    def location(self, key: str) -> str:
        if location := self._locations.get(key):
            return location
        if key not in self._locations:
            raise DataError(f"{self._path}: has no key {key!r}. Check the key in file:key.")
        lines = [number for number, line in read_lines(self._path) if line.split(None, 1)[0] == key]
        raise DataError(f"{self._path}, line {listing(lines)}: key {key!r} must have exactly one location.")
