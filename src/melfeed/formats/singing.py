"""The mms_singer_am singing corpus: `csv/KEY.csv` of labels, and `mel/csd-mel-KEY.pkl` of frames."""

import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays, LazyArrays, PackedArrays
from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.fields import FRAME, TOKEN, Field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers, Spans
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.features.presets import preset
from melfeed.features.singing import log_pitch, scale_harmonicity, scale_intensity
from melfeed.formats.problems import Problems
from melfeed.formats.references import paths_near
from melfeed.formats.singing_labels import WHOLE, read_labels
from melfeed.formats.sniffing import head
from melfeed.io.pickles import read_arrays

LOOKS_LIKE = "a folder with csv/KEY.csv and mel/csd-mel-KEY.pkl"

_LEAST_KEPT = 32  # pickles that a thread remembers

_Conversions = Mapping[str, tuple[str, Callable[[Array], Array]]]
# Each field's column of the CSV, or key of the pickle, and what is made of that.
_BY_PHONE: _Conversions = {
    "tokens": ("PHONEME", np.asarray),
    "note": ("PITCH", np.asarray),
    "durations": ("DURATION_FRAMES", np.asarray),
    "syllable_duration_raw": ("SYLLABLE_DURATION_FRAMES", np.asarray),
    "syllable_pos": ("SYLLABLE_POS", np.asarray),
    "phone_f0": ("F0", log_pitch),
    "phone_intensity": ("INTENSITY", scale_intensity),
    "phone_hnr": ("HNR", scale_harmonicity),
    "voiced_frac": ("VOICED_FRAC", np.asarray),
}
_BY_FRAME: _Conversions = {
    "mel": ("mel", np.asarray),
    "f0_target": ("f0", log_pitch),
    "frame_intensity": ("intensity", scale_intensity),
    "frame_hnr": ("hnr", scale_harmonicity),
    "voiced_target": ("voiced", partial(np.asarray, dtype=bool)),
}


def recognise(path: Path) -> bool:
    return _holds_labels(path) or _holds_labels(path / "csv")


def read(
    path: Path,
    root: Path | None,
    problems: Problems,
    *,
    label_path: str | PathLike[str] | None = None,
    mel_path: str | PathLike[str] = "mel",
    encoding: str = "utf-8",
    keep_all_data_on_mem: bool = False,
) -> Table:
    """`label_path` and `mel_path` are the two folders. The labels are read here, and the pickles when needed."""
    if not path.is_dir():
        raise OptionError(f"{path} is a file. Open the folder that holds csv and mel.")
    paths = paths_near(path, root)
    if label_path is None:
        labels = path / "csv" if (path / "csv").is_dir() else path
    else:
        labels = Path(paths.resolve(str(label_path)))
    if not (files := _label_files(labels)):
        raise DataError(f"{labels} holds no KEY.csv. Name the folder of labels with label_path=.")
    files = [file for file in files if problems.is_new(labels, None, file.stem)]
    ids = Texts.of(file.stem for file in files)
    pickles = _Pickles(Path(paths.resolve(str(mel_path))), ids, bool(keep_all_data_on_mem))
    by_phone, weights = _label_columns(files, ids, encoding)
    columns = by_phone | {name: _Track(name, ids, pickles) for name in _BY_FRAME} | {"weight": weights}
    fields = dict.fromkeys(_BY_PHONE, Field(TOKEN)) | dict.fromkeys(_BY_FRAME, Field(FRAME))
    return Table.of(ids, columns, fields, frontend=Frontend(preset=preset("singing")), source=path)


def _label_files(folder: Path) -> list[Path]:
    """Hidden files are those that macOS and spreadsheets leave beside the real ones."""
    files = (file for file in folder.glob("*.[cC][sS][vV]") if not file.name.startswith((".", "~$")))
    return sorted(files, key=lambda file: file.stem)


def _holds_labels(folder: Path) -> bool:
    starts = (head(file).upper() for file in _label_files(folder)[:5])
    return any("PHONEME" in start and "SYLLABLE_POS" in start.replace(" ", "_") for start in starts)


def _label_columns(files: Sequence[Path], ids: Texts, encoding: str) -> tuple[dict[str, Column], Column]:
    arrays: dict[str, list[Array]] = {name: [] for name in _BY_PHONE}
    weights, faults = [], {}
    for row, file in enumerate(files):
        try:
            labels, weight = read_labels(file, encoding)
        except DataError as error:
            labels, weight, faults[row] = {}, math.nan, error.reason
        weights.append(weight)
        for name, (heading, convert) in _BY_PHONE.items():
            arrays[name].append(convert(labels[heading]) if labels else np.empty(0))
    dtypes = {name: np.dtype(np.int64 if heading in WHOLE else np.float64) for name, (heading, _) in _BY_PHONE.items()}
    columns: dict[str, Column] = {
        name: _Labels(PackedArrays.of(arrays[name], dtype), ids, faults) for name, dtype in dtypes.items()
    }
    return columns, Numbers(np.array(weights))


class _Labels(Arrays):
    """A column of the CSVs. The row of a CSV that could not be read raises its fault."""

    def __init__(self, arrays: PackedArrays, ids: Texts, faults: Mapping[int, str]) -> None:
        self._arrays, self._ids, self._faults = arrays, ids, faults

    def _require(self, rows: Sequence[int]) -> None:
        for row in filter(self._faults.__contains__, rows):
            raise DataError(self._faults[row], self._ids.get(row))

    def get(self, row: int) -> Array:
        self._require([row])
        return self._arrays.get(row)

    def lengths(self, rows: Integers) -> Integers:
        self._require(rows.tolist())
        return self._arrays.lengths(rows)

    def locate(self, rows: Integers) -> Spans:
        self._require(rows.tolist())
        return self._arrays.locate(rows)


class _Pickles:
    """The pickles' fields. Each thread remembers a batch of them, so that a file is read once for all its fields."""

    def __init__(self, folder: Path, ids: Texts, keep_all: bool) -> None:
        self._folder, self._ids, self._keep_all = folder, ids, keep_all
        self._kept: dict[int, dict[str, Array]] = {}
        self._lengths = {name: np.full(len(ids), -1, np.int64) for name in _BY_FRAME}
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Pickles, (self._folder, self._ids, self._keep_all)

    def part(self, rows: Integers) -> _Pickles:
        return _Pickles(self._folder, self._ids.part(rows), keep_all=False)

    def make_room(self, count: int) -> None:
        """Let this thread remember at least `count` pickles."""
        if count > getattr(self._thread, "room", 0):
            self._thread.room, self._thread.read = count, lru_cache(count)(self._read)

    def field(self, name: str, row: int) -> Array:
        self.make_room(_LEAST_KEPT)
        fields: dict[str, Array] = self._kept.get(row) or self._thread.read(row)
        return fields[name]

    def length(self, name: str, row: int) -> int:
        known = int(self._lengths[name][row])
        return known if known >= 0 else len(self.field(name, row))

    def _read(self, row: int) -> dict[str, Array]:
        file = self._folder / f"csd-mel-{self._ids.get(row)}.pkl"
        arrays, fields = read_arrays(file), {}
        for name, (key, convert) in _BY_FRAME.items():
            if key not in arrays:
                raise DataError(f"{file} has {listing(list(arrays)) or 'nothing'}, but no {key}. Compute it again.")
            if arrays[key].ndim != (2 if name == "mel" else 1) or arrays[key].dtype.kind == "c":
                wanted = "(frames, bands)" if name == "mel" else "(frames,)"
                raise DataError(
                    f"{file}: its {key} is {arrays[key].dtype} {arrays[key].shape}. It must be real {wanted}."
                )
            fields[name] = convert(arrays[key])
            fields[name].flags.writeable = False
        for name, values in fields.items():
            self._lengths[name][row] = len(values)
        if self._keep_all:
            self._kept[row] = fields
        return fields


class _Track(LazyArrays):
    """One field of the pickles."""

    def __init__(self, name: str, ids: Texts, pickles: _Pickles) -> None:
        super().__init__(name, ids, partial(pickles.field, name), partial(pickles.length, name))
        self._pickles = pickles

    def part(self, rows: Integers) -> _Track:
        return _Track(self._name, self._ids.part(rows), self._pickles.part(rows))

    def locate(self, rows: Integers) -> Spans:
        self._pickles.make_room(len(rows))
        return super().locate(rows)
