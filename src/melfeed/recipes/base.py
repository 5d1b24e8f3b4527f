"""What every recipe declares."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import Any, ClassVar, get_args, get_type_hints

import numpy as np

from melfeed.corpus.fields import FRAME, TOKEN, Field
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.features.presets import Preset, preset
from melfeed.options import between, whole
from melfeed.recipes.rows import Rows

Batch = dict[str, Any]

_type_hints = cache(get_type_hints)  # finding them takes longer than collating a small batch
_FROM_ALIGNMENTS = "`prepare` derives it from audio and alignments= (--alignments)"
_REMEDIES = {
    **dict.fromkeys(["mel", "linear"], "`prepare` derives it from audio, as does a Loader with features="),
    **dict.fromkeys(["durations", "pitch", "energy", "tones"], _FROM_ALIGNMENTS),
    **dict.fromkeys(["note", "syllable_duration_raw", "syllable_pos", "f0_target", "voiced_target"], _FROM_ALIGNMENTS),
    "tokens": "`prepare` derives it from text, or from `alignments`",
    "audio": "open the recordings themselves, or `prepare` them for this recipe",
}


def field_names(option: str, value: object) -> tuple[str, ...]:
    """An option that lists fields, as a tuple."""
    names = tuple(value) if isinstance(value, Sequence) and not isinstance(value, str) else ()
    if not names or not all(isinstance(name, str) for name in names):
        raise OptionError(f"{option}={value!r} must be a list of field names, such as ['tokens', 'mel'].")
    return names


@dataclass(frozen=True, kw_only=True)
class Recipe(ABC):
    """What one model's batch holds. A subclass's dataclass fields are its options."""

    name: ClassVar[str]
    features: ClassVar[str] = "hifigan"
    main_field: ClassVar[str] = "mel"  # the field that `max_frames` counts and that transforms act on
    order: ClassVar[str] = "buckets"  # the planner's, in training
    minimums: ClassVar[dict[str, int]] = {}  # for whole-number options that may be below 1

    def __post_init__(self) -> None:
        hints = _type_hints(type(self))
        for option in fields(self):
            name, value = option.name, getattr(self, option.name)
            kinds = get_args(hints[name]) or (hints[name],)
            if value is None and type(None) in kinds:
                continue
            if bool in kinds and not isinstance(value, bool | np.bool_):
                raise OptionError(f"{name}={value!r} must be True or False.")
            if bool in kinds:
                self.__dict__[name] = bool(value)
            elif int in kinds:
                self.__dict__[name] = whole(name, value, self.minimums.get(name, 1))
            elif float in kinds:
                self.__dict__[name] = between(name, value, 0, 1 if name.endswith("_prob") else np.inf)

    @property
    @abstractmethod
    def needs(self) -> tuple[str, ...]:
        """The fields that `prepare` derives for it."""

    @property
    def default_preset(self) -> Preset:
        """The preset that `prepare` uses unless told otherwise: that of the recipe's own system."""
        return preset(self.features)

    @abstractmethod
    def build(self, rows: Rows) -> Batch:
        """The model's keys, in order."""

    def fields(self, table: Table) -> tuple[str, ...]:
        """The fields that `build` reads from this table."""
        return self.needs

    def transformed(self, table: Table) -> tuple[str, ...]:
        """The fields that transforms act on."""
        return (self.main_field,)

    def lengths(self, rows: Rows) -> tuple[Integers, Integers]:
        """Each row's frames and tokens as delivered, or upper bounds on them, without reading its values."""
        return rows.planned(self.main_field), rows.planned("tokens")

    def sizes(self, rows: Rows) -> tuple[int, int]:
        """What one frame and one token count for in `batch_bins`: the features, and the vocabulary's size."""
        features = [math.prod(rows.spans(name).item_shape) for name in self.transformed(rows.table)[:1]]
        stated = rows.table.columns.get("target_size")
        vocabulary = rows.table.frontend.vocabularies.get("tokens")
        return sum(features), int(stated.get(rows.rows[0])) if stated else vocabulary.size if vocabulary else 1

    def verify(self, rows: Rows) -> None:  # noqa: B027  (most recipes have nothing to verify)
        """Raise now what `build` would raise for these rows, if that can be known without reading large fields."""

    def arrange(self, rows: Rows) -> Rows:
        """The rows in the order that the batch has them."""
        return rows

    def view(self, table: Table) -> Table:
        """The table as `build` reads it: a recognition manifest's first fields also go by their common names."""
        for common, own, axis in (("tokens", "target1", TOKEN), ("mel", "input1", FRAME)):
            if common not in table.columns and own in table.columns and table.fields[own].axis == axis:
                columns = {**table.columns, common: table.columns[own]}
                table = replace(table, columns=columns, fields={**table.fields, common: Field(axis)})
        return table

    def require(self, table: Table) -> None:
        """Refuse a table that lacks a field, and say how to derive it."""
        if missing := [name for name in self.fields(table) if name not in table.columns]:
            grouped: dict[str, list[str]] = {}
            for name in missing:
                grouped.setdefault(_REMEDIES.get(name, "give it to `from_items` or `with_field`"), []).append(name)
            remedies = " ".join(f"For {listing(names)}: {remedy}." for remedy, names in grouped.items())
            raise OptionError(f"the {self.name} recipe needs {listing(missing)}, which the corpus lacks. {remedies}")
