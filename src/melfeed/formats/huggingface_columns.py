"""Which column of a Hugging Face dataset is which field, and the columns that read its large cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.audio import AudioFiles
from melfeed.corpus.columns import Texts, digest, file_stamp
from melfeed.corpus.padding import Array, Integers
from melfeed.errors import DataError, OptionError, listing, unknown_choice
from melfeed.formats.huggingface_parts import Cells, Key
from melfeed.io.paths import PathResolver

# For each field, its usual names in order of preference. Two of one rank are ambiguous.
_USUAL = {
    "id": ("id", "utterance_id utt_id audio_id segment_id"),
    "text": ("text", "normalized_text text_normalized", "sentence transcription transcript", "raw_text text_original"),
    "speaker": ("speaker", "speaker_id spk_id", "speaker_name", "client_id"),
}

Choices = Mapping[str, str] | Sequence[str] | None


def chosen_columns(columns: Choices, names: Sequence[str]) -> dict[str, str]:
    """The user's column for each field, from a mapping or from a list of FIELD=COLUMN."""
    if isinstance(columns, list | tuple) and all(isinstance(pair, str) and "=" in pair for pair in columns):
        columns = dict(pair.split("=", 1) for pair in columns)
    chosen: Any = {} if columns is None else columns
    if not isinstance(chosen, Mapping) or not all(isinstance(name, str) and name for name in chosen):
        raise OptionError(
            f"columns={columns!r} must map fields to columns, as in {{'text': 'sentence'}} (--columns text=sentence)."
        )
    for field, name in chosen.items():
        if name not in names:
            raise unknown_choice(f"columns[{field!r}]", name, names)
    if len(set(chosen.values())) < len(chosen):
        raise OptionError(f"columns={columns!r} names a column twice. Give each to one field.")
    return dict(chosen)


def usual_columns(chosen: Mapping[str, str], names: Sequence[str]) -> dict[str, str]:
    """Columns for the common fields that the user did not choose."""
    found = {}
    for field, ranks in _USUAL.items():
        free = [name for name in names if name not in chosen.values() and field not in chosen]
        fitting = ([name for name in free if name.lower() in rank.split()] for rank in ranks)
        if best := next(filter(None, fitting), None):
            found[field] = field if field in best else only_column(field, best)
    return found


def only_column(field: str, names: Sequence[str]) -> str:
    if len(names) > 1:
        raise OptionError(
            f"the {field} may be any of the columns {listing(names)}. "
            f"Name one: columns={{{field!r}: {names[0]!r}}} (--columns {field}={names[0]})."
        )
    return names[0]


@dataclass(frozen=True)
class Places:
    """Each row's part, and its row there."""

    parts: Sequence[Cells]
    starts: Integers
    rows: Integers | None

    def __call__(self, row: int) -> tuple[Cells, int]:
        row = row if self.rows is None else int(self.rows[row])
        part = int(self.starts.searchsorted(row, "right")) - 1
        return self.parts[part], row - int(self.starts[part])

    def part(self, rows: Integers, key: Key | None) -> Places:
        """The places of these rows, with only the parts that hold them in the column `key`."""
        rows = rows if self.rows is None else self.rows[rows]
        owners = self.starts.searchsorted(rows, "right") - 1
        used = np.unique(owners)
        inner = {k: rows[owners == k] - self.starts[k] if key else rows[:0] for k in used.tolist()}
        return Places([self.parts[k].to_send(key or (), inner[k]) for k in inner], self.starts[used], rows)


class CellArrays(LazyArrays):
    """A column of lists of numbers."""

    def __init__(self, name: str, ids: Texts, places: Places, key: Key) -> None:
        super().__init__(name, ids, self._array, self._length)
        self._places, self._key = places, key

    def part(self, rows: Integers) -> CellArrays:
        return type(self)(self._name, self._ids.part(rows), self._places.part(rows, self._key), self._key)

    def _array(self, row: int) -> Array:
        part, inner = self._places(row)
        if not isinstance(values := part.cell(self._key, inner), np.ndarray):
            raise DataError(f"{part.path}: its {self._key[0]} is missing. Fill it in, or leave the utterance out.")
        return values

    def _length(self, row: int) -> int:
        return len(self._array(row))


class CellAudio(AudioFiles):
    """Sound files that are embedded in the column `key`, or else lie at `paths`, which are sought `near` their part."""

    _embedded = True

    def __init__(
        self, ids: Texts, places: Places, key: Key | None, paths: Texts, near: Mapping[Path, PathResolver]
    ) -> None:
        super().__init__(ids, self._file)
        self._places, self._key, self._paths, self._near = places, key, paths, near
        if key is not None:  # its paths, if it has any, are only names
            self.remote = False

    def part(self, rows: Integers) -> CellAudio:
        places = self._places.part(rows, self._key)
        near = {part.path.parent: self._near[part.path.parent] for part in places.parts}
        return CellAudio(self._ids.part(rows), places, self._key, self._paths.part(rows), near)

    def _file(self, row: int) -> str:
        if not (path := self._paths.get(row)):
            raise DataError("its audio has neither bytes nor a path. Embed the audio.")
        return self._near[self._places(row)[0].path.parent].resolve(path)

    def _source(self, row: int) -> tuple[str | bytes, str | None]:
        part, inner = self._places(row)
        if self._key is not None and isinstance(data := part.cell(self._key, inner), bytes):
            return data, f"{part.path}, row {inner}"
        return self._file(row), None

    def stamp(self, row: int) -> int:
        """Embedded audio is known by its bytes, so that work on it is kept when its shard is written again."""
        try:
            source = self._source(row)[0]
        except DataError:  # it is reported when the audio is read
            return 0
        return digest(source) if isinstance(source, bytes) else file_stamp(source)
