"""What a model must agree on with its data: vocabularies, the feature preset and statistics."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from melfeed.corpus.documents import (
    MANIFEST,
    STORE,
    STORE_VERSION,
    parsing,
    read_document,
    read_start,
    write_document,
    writing,
)
from melfeed.corpus.statistics import Statistics
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset, preset
from melfeed.io import remote
from melfeed.options import as_path
from melfeed.text.tokenizers import are_ids, streams_of, tokenizer_of
from melfeed.text.vocabulary import Vocabulary, with_blanks

_KIND, _VERSION = "melfeed frontend", 1


@dataclass(frozen=True, kw_only=True)
class Frontend:
    """Turns text into a model's ids and features into its scale, and back. Save it with each checkpoint.

    `vocabularies`, `statistics` and `settings` (how a field was derived) are keyed by field.

    >>> frontend = Frontend(vocabularies={"tokens": Vocabulary(["<pad>", "AH0", "B"])})
    >>> frontend.encode("B AH0")
    array([2, 1])
    """

    preset: Preset | None = None
    vocabularies: Mapping[str, Vocabulary] = field(default_factory=dict)
    statistics: Mapping[str, Statistics] = field(default_factory=dict)
    settings: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def encode(
        self, text: str | Iterable[str], field: str = "tokens", *, tokenizer: Any = None, add_blank: bool | None = None
    ) -> NDArray[np.int64]:
        """The ids that a batch holds for a text, or for a list of symbols.

        Text is cut as `prepare` cut it; where tokens are phones, it is phones between spaces. A `tokenizer` of your
        own is not saved, so pass it again. `add_blank` defaults to that of the recipe that `prepare` was given.
        """
        settings = self.settings.get("tokens", {}) if field in ("tokens", "tones") else {}
        if isinstance(text, str):
            text = tokenizer_of(tokenizer or settings.get("tokenizer") or "phones").split(text)
        if are_ids(tokens := list(text)):
            ids = np.array(tokens, np.int64)
        else:
            streams = streams_of(tokens, self.vocabularies.get("tokens"), settings)
            ids = _entry("vocabulary", self.vocabularies, field).encode(streams.get(field, tokens))
        return with_blanks(ids) if (settings.get("add_blank") if add_blank is None else add_blank) else ids

    def decode(self, ids: ArrayLike, field: str = "tokens") -> list[str]:
        """The symbols of one sequence of ids."""
        return _entry("vocabulary", self.vocabularies, field).decode(ids)

    def normalize(self, values: ArrayLike, field: str = "mel") -> NDArray[np.float32]:
        """Raw values, features last, on the scale of a normalised batch."""
        array, statistics = self._matched(values, field)
        return (array - statistics.mean) / statistics.deviation

    def denormalize(self, values: ArrayLike, field: str = "mel") -> NDArray[np.float32]:
        """Normalised values, features last, back in the field's own units."""
        array, statistics = self._matched(values, field)
        return array * statistics.deviation + statistics.mean

    def _matched(self, values: ArrayLike, field: str) -> tuple[NDArray[np.float32], Statistics]:
        if isinstance(values, str):
            raise OptionError(f"values={values!r} must be an array. Name the field second.")
        array, statistics = np.asarray(values, np.float32), _entry("statistics", self.statistics, field)
        size = len(statistics.mean)
        if size > 1 and array.shape[-1:] != (size,):
            raise OptionError(f"values has shape {array.shape}, but {field} has {size} features. Put them last.")
        return array, statistics

    def differences(self, other: Frontend) -> list[str]:
        """What differs between the two, in words."""
        if self.preset and other.preset:
            found = [f"{name} ({a!r} and {b!r})" for name, (a, b) in self.preset.differences(other.preset).items()]
        else:
            found = ["having a preset"] if self.preset or other.preset else []
        for kind, part in (("vocabulary", "vocabularies"), ("statistics", "statistics"), ("settings", "settings")):
            mine, theirs = getattr(self, part), getattr(other, part)
            found += [f"the {kind} of {name}" for name in {**mine, **theirs} if mine.get(name) != theirs.get(name)]
        return found

    def save(self, path: str | PathLike[str]) -> None:
        """Write one small JSON file. An existing file is replaced only if it is empty or a frontend."""
        file = as_path("path", path)
        with writing(file):
            if file.is_file() and (start := read_start(file)) and _KIND.encode() not in start:
                raise OptionError(f"{file} exists and is not a frontend, so it is left alone. Name a new file.")
        write_document(file, _KIND, _VERSION, self.to_json())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Frontend:
        """Read a file that `save` wrote, or the frontend of a store."""
        file = path.rstrip("/") if remote.is_url(path) else as_path("frontend", path)
        with parsing(file):
            if file.is_dir() if isinstance(file, Path) else remote.entry(f"{file}/{MANIFEST}"):
                return cls.from_json(read_document(f"{file}/{MANIFEST}", STORE, STORE_VERSION, sealed=True)["frontend"])
            return cls.from_json(read_document(file, _KIND, _VERSION))

    def to_json(self) -> dict[str, Any]:
        return {
            "preset": self.preset and asdict(self.preset),
            "vocabularies": {name: dict(vocabulary) for name, vocabulary in self.vocabularies.items()},
            "statistics": {name: statistics.to_json() for name, statistics in self.statistics.items()},
            "settings": self.settings,
        }

    @classmethod
    def from_json(cls, document: Mapping[str, Any]) -> Frontend:
        return cls(
            preset=document["preset"] and preset(Preset(**document["preset"])),
            vocabularies={name: Vocabulary(ids) for name, ids in document["vocabularies"].items()},
            statistics={name: Statistics(**values) for name, values in document["statistics"].items()},
            settings=dict(document["settings"]),
        )


def _entry[T](kind: str, entries: Mapping[str, T], field: str) -> T:
    if field not in entries:
        others = f"It has them for {listing(list(entries))}." if entries else "`prepare` makes them."
        raise OptionError(f"field={field!r}: the frontend has no {kind} for it. {others}")
    return entries[field]
