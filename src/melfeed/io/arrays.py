"""Arrays that stay in their own files, named by a filetype and a location."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, listing
from melfeed.io import bulk, kaldi
from melfeed.io.audio import AudioInfo, audio_info, read_audio
from melfeed.io.files import OpenFile, Run, Shape, StrPath
from melfeed.io.hdf5 import Hdf5File, read_datasets
from melfeed.io.locations import FILETYPES, refuse_command, split_key, split_location
from melfeed.io.npy import NpzFile, locate_npy, npy_shape, read_npy
from melfeed.io.paths import PathResolver
from melfeed.io.runs import Kind
from melfeed.io.scp import ScpFile

MOST_OPEN = 128  # containers for each reader; an HDF5 file takes two descriptors, the others one
IN_ARCHIVES = ("mat", "vec", "scp", "hdf5")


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
        # lru_cache has no lock for a fork to leave held, and what it drops closes once no thread is using it.
        self._open: Any = lru_cache(MOST_OPEN)(partial(_open, root))
        self._open_file = partial(self._open, OpenFile)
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

    def read_many(
        self, filetype: str, locations: Sequence[str], allocate: bulk.Allocate = np.empty
    ) -> Sequence[NDArray[Any]]:
        """What `read` gives for each location, in a way that gains from more threads.

        Usual npy files that differ only in length come as one `Block`, from `allocate`.
        """
        if self._kept is None and locations:
            if filetype == "npy":
                paths, runs = self._npy_runs(locations)
                if all(runs) and (block := bulk.read_files(paths, list(filter(None, runs)), allocate)):
                    return block
            if filetype == "hdf5":
                return read_datasets((self._open(Hdf5File, path), key) for path, key in map(split_key, locations))
        return [self.read(filetype, location) for location in locations]

    def shape(self, filetype: str, location: str) -> Shape:
        """The shape that `read` gives, from headers alone."""
        if filetype == "npy":
            return self._from_file(npy_shape, location)
        if filetype in IN_ARCHIVES:
            return self.locate(filetype, location)[0]
        if filetype == "npz":
            path, key = split_key(location)
            shape: Shape = self._open(NpzFile, path).shape(key)
            return shape
        info: AudioInfo = self._sound(audio_info, filetype, location)
        return (info.length,) if info.channels == 1 else (info.length, info.channels)

    def locate(self, filetype: str, location: str) -> tuple[Shape, tuple[Kind, Run] | None]:
        """The shape of an array in an archive and, if it can be read from there as it lies, its place."""
        if filetype == "hdf5":
            path, key = split_key(location)
            container = self._open(Hdf5File, path)
            file, found = container.file, container.locate(key)
        else:
            path, offset, ranges = self._kaldi(filetype, location)
            file = self._open_file(path)
            found = kaldi.locate_value(file, offset, ranges)
        if not isinstance(found, Run):
            return found, None
        kind = Kind(self._open_file, path, file.version, found.dtype, found.shape[1:])
        return found.shape, (kind, found) if found.shape and self._kept is None else None

    def npy_lengths(self, locations: Sequence[str]) -> list[int]:
        """The lengths of many npy files, with -1 for each that must be left to `shape`."""
        return [run.shape[0] if run and run.shape else -1 for run in self._npy_runs(locations)[1]]

    def path(self, filetype: str, location: str) -> str:
        """The file that holds the array."""
        if filetype in ("mat", "vec", "scp"):
            location = self._kaldi(filetype, location)[0]
        elif filetype not in ("npy", "sound"):
            location = split_key(location)[0]
        return self.paths.resolve(location)

    def rate(self, filetype: str, location: str) -> int:
        """The sample rate of a sound or sound.hdf5 location."""
        return self._sound(audio_info, filetype, location).rate

    def _read(self, filetype: str, location: str) -> NDArray[Any]:
        if filetype == "npy":
            return self._from_file(read_npy, location)
        if filetype in ("mat", "vec", "scp"):
            path, offset, ranges = self._kaldi(filetype, location)
            return kaldi.read_value(self._open_file(path), offset, ranges)
        if filetype in ("npz", "hdf5"):
            path, key = split_key(location)
            array: NDArray[Any] = self._open(NpzFile if filetype == "npz" else Hdf5File, path).read(key)
            return array
        return self._sound(partial(read_audio, dtype="int16"), filetype, location).samples

    def _npy_runs(self, locations: Sequence[str]) -> tuple[bytes, Sequence[Run | None]]:
        paths = bulk.joined(list(map(self.paths.likeliest, locations)))
        return paths, list(map(locate_npy, *bulk.peek_files(paths, len(locations)), strict=True))

    def _from_file[T](self, read: Callable[[str], T], location: str) -> T:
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

    def _sound[T](self, read: Callable[..., T], filetype: str, location: str) -> T:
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


def _open[T](paths: PathResolver, container: Callable[[str], T], path: str) -> T:
    return container(paths.resolve(path))
