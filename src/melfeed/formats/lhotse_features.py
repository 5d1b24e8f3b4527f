"""The features of Lhotse's cuts: npy, lilcom, HDF5 or Kaldi matrices, of which a cut may use a part."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import ByRow
from melfeed.errors import DataError, listing
from melfeed.formats.gathering import numpy
from melfeed.formats.sheet import Sheet, blank, kept, matches, texts_of
from melfeed.io.arrays import ArrayReader
from melfeed.io.files import OpenFile, read_bytes
from melfeed.io.lilcom import decompress
from melfeed.io.paths import PathResolver

_STORAGES = ("numpy_files", "lilcom_files", "lilcom_chunky", "numpy_hdf5", "kaldiio")
_CHUNK = 500  # frames in each of lilcom_chunky's


def features_of(
    sheet: Sheet, starts: Array, durations: Array, paths: PathResolver
) -> Callable[[Texts, Integers | None], LazyArrays] | None:
    """Take the features' columns from the sheet. The result makes the field, for the rows that are kept."""
    if "features.storage_type" not in sheet.columns:
        return None
    kinds = sheet.texts("features.storage_type")
    sheet.refuse(blank(kinds), lambda _: "it has no features, though other cuts have. Compute them for all.")
    sheet.refuse(
        ~matches(kinds, f"^({'|'.join(_STORAGES)})$"),
        lambda row: f"its features are stored as {kinds[row].as_py():.40}. Copy them to one of {listing(_STORAGES)}.",
    )
    codes = numpy(pc.index_in(kinds, pa.array(_STORAGES, kinds.type)).fill_null(0).cast(pa.int8()))
    homes, keys = (sheet.texts(f"features.storage_{name}", needed=True) for name in ("path", "key"))
    rates = sheet.numbers("features.sampling_rate", least=1, needed=True)
    hops = np.rint(sheet.numbers("features.frame_shift", needed=True) * rates)
    offsets = starts - sheet.numbers("features.start", needed=True)
    sheet.columns.pop("features.num_features", None)
    sheet.refuse(~(hops >= 1), lambda _: "its features' frame_shift is less than a sample. Give it in seconds.")
    sheet.refuse(offsets < -1e-3, lambda row: f"it starts {-offsets[row]:g} s before its features. Compute them again.")

    def frames(seconds: Array) -> Integers:
        """As Lhotse counts them."""
        with np.errstate(all="ignore"):  # in rows that were refused
            return ((np.rint(seconds.clip(0) * rates) + hops // 2) // hops).astype(np.int64)  # type: ignore[no-any-return]

    def column(ids: Texts, rows: Integers | None) -> LazyArrays:
        firsts, lengths = kept(frames(offsets), rows), kept(frames(durations), rows)
        places = texts_of(kept(homes, rows)), texts_of(kept(keys, rows))
        return LazyArrays(
            "mel", ids, _Frames(ArrayReader(root=paths), kept(codes, rows), *places, firsts, lengths), lengths
        )

    return column


@dataclass(frozen=True)
class _Frames(ByRow):
    reader: ArrayReader
    codes: Array
    homes: Texts
    keys: Texts
    firsts: Integers
    lengths: Integers

    def __call__(self, row: int) -> Array:
        kind, home, key = _STORAGES[self.codes[row]], self.homes.get(row), self.keys.get(row)
        first, length = int(self.firsts[row]), int(self.lengths[row])
        if kind == "lilcom_chunky":
            whole, first = self._chunks(home, key, first, length), first % _CHUNK
        elif kind == "lilcom_files":
            whole = decompress(read_bytes(path := self.reader.paths.resolve(f"{home}/{key}")), path)
        elif kind == "numpy_files":
            whole = self.reader.read("npy", f"{home}/{key}")
        elif kind == "numpy_hdf5" or home.endswith(".scp"):
            whole = self.reader.read("hdf5" if kind == "numpy_hdf5" else "scp", f"{home}:{key}")
        else:
            whole = self.reader.read("mat", home)
        if whole.ndim != 2:
            raise DataError(f"{home}: its features have the shape {whole.shape}. They must be (frames, features).")
        frames = whole[first : first + length]
        # Times in seconds can be one frame off, which Lhotse makes up with the last frame.
        return np.concatenate([frames, frames[-1:]]) if len(frames) == length - 1 else frames

    def _chunks(self, home: str, key: str, first: int, length: int) -> Array:
        """The chunks that hold these frames. The key is the first one's offset, and then the size of each."""
        file, sizes = OpenFile(self.reader.paths.resolve(home)), key.split(",")
        if not all(size.isdecimal() and len(size) < 19 for size in sizes):
            raise DataError(f"its storage_key is {key!r:.60}. It must be numbers of bytes, with commas between.")
        bounds = list(pairwise(accumulate(map(int, sizes))))[first // _CHUNK : (first + length) // _CHUNK + 1]
        chunks = [decompress(file.read(start, end - start), str(file.path)) for start, end in bounds]
        if len({chunk.shape[1:] for chunk in chunks}) != 1:
            raise DataError(f"{file.path}: it holds no matrix from frame {first} at {key!r:.60}. Compute it again.")
        return np.concatenate(chunks)
