"""A corpus from the user's own dicts."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.arrays import Arrays, PackedArrays, shape_mismatch
from melfeed.corpus.audio import AudioFiles, Channels, mono
from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.fields import FRAME, TOKEN, Field
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.options import is_url
from melfeed.text.vocabulary import PAD, Vocabulary

_OTHER_NAMES = {"sample_rate": "rate", "sampling_rate": "rate"}
_MOST_CHANNELS = 64


def from_items(items: Iterable[Mapping[str, Any]], *, frontend: Frontend | None = None) -> Corpus:
    """Make a corpus from dicts that each hold an "id" and the same fields.

    A value is a string, a number, a time-major array, or a list of symbols, which become ids. `audio` is the
    path or URL of a sound file, or samples with their `rate`. Arrays are copied. With `frontend`, symbols and speakers
    take its ids, and batches its statistics.

    >>> corpus = from_items([{"id": "a", "tokens": ["HH", "AY1"], "mel": np.zeros((7, 80))}])
    >>> corpus["a"]["tokens"]
    array([2, 1])
    """
    ids, values = _collect(items)
    frontend = frontend or Frontend()
    vocabularies = dict(frontend.vocabularies)
    columns: dict[str, Column] = {}
    texts = Texts.of(ids)
    for name, column in values.items():
        if name == "audio" and isinstance(column[0], str):
            paths = [path if is_url(path) else Path(path).absolute() for path in _all_of(str, name, ids, column)]
            columns |= AudioFiles(texts, paths.__getitem__).columns()
        elif name == "audio" and any(np.ndim(samples) == 2 for samples in column):
            columns[name] = Channels(texts, _all_of(np.ndarray, name, ids, column))
        elif name not in columns:
            columns[name] = column_of(name, ids, column, vocabularies)
    frontend = replace(frontend, vocabularies=vocabularies)
    return Corpus(Table.of(texts, columns, _track_fields(columns, len(ids)), frontend=frontend))


def column_of(name: str, ids: list[str], values: list[Any], vocabularies: dict[str, Vocabulary]) -> Column:
    """The column for strings, numbers or arrays. Arrays of symbols use, or add, the field's vocabulary."""
    if isinstance(values[0], str):
        return Texts.of(_all_of(str, name, ids, values))
    if not isinstance(values[0], np.ndarray):
        return Numbers(np.array(_all_of(int | float, name, ids, values)))
    arrays = _all_of(np.ndarray, name, ids, values)
    if any(array.dtype.kind == "U" for array in arrays):
        _encode(name, ids, arrays, vocabularies)
    longest = max(arrays, key=len)
    for utterance, array in zip(ids, arrays, strict=True):
        if len(array) and array.shape[1:] != longest.shape[1:]:
            raise DataError(shape_mismatch(name, array.shape, longest.shape[1:]), utterance)
    return PackedArrays.of(arrays, np.result_type(*{a.dtype for a in arrays if len(a)} | {longest.dtype}))


def _collect(items: Iterable[Mapping[str, Any]]) -> tuple[list[str], dict[str, list[Any]]]:
    positions: dict[str, int] = {}
    values: dict[str, list[Any]] = {}
    keys: set[str] = set()
    if not isinstance(items, Iterable):
        raise OptionError(f"items={items!r:.60} must be a list, or another iterable, of dicts.")
    for position, item in enumerate(items):
        given = item.get("id") if isinstance(item, Mapping) else None
        if not isinstance(given, str | Integral) or given == "":
            raise DataError(f"item {position} has id={given!r}. Each item must be a dict with a string as its 'id'.")
        utterance = str(given)
        if positions.setdefault(utterance, position) != position:
            raise DataError(f"items {positions[utterance]} and {position} share this id. Rename one.", utterance)
        keys = keys or set(item)
        if odd := sorted(map(repr, keys ^ set(item) or {key for key in keys if not isinstance(key, str)})):
            raise DataError(
                f"it differs from other items in {listing(odd)}. Give all the same named fields.", utterance
            )
        fields = {_OTHER_NAMES.get(name, name): value for name, value in item.items() if name != "id"}
        if len(fields) < len(item) - 1:
            raise DataError("it gives its rate under two names. Keep 'rate'.", utterance)
        for name, value in fields.items():
            values.setdefault(name, []).append(_plain(name, value, utterance))
    return list(positions), values


def _plain(name: str, value: Any, utterance: str) -> Any:
    """A string, a Python number or an array of our own."""
    if isinstance(value, str | PathLike):
        return str(value)
    try:
        array: Array = np.asarray(value).copy()
    except RuntimeError, TypeError, ValueError:
        array = np.array(None)
    if array.dtype.kind not in "biufU":
        raise DataError(f"its {name} is {value!r:.60}. Give a string, a number, or an array of one shape.", utterance)
    if array.ndim == 0:
        return array.item()
    if name == "audio":
        return _samples(array, utterance)
    return array if array.size or hasattr(value, "dtype") else array.astype(np.int64)


def _samples(array: Array, utterance: str) -> Array:
    if array.dtype.kind != "f" and array.dtype != np.int16:
        raise DataError(f"its audio is {array.dtype}. Give floats in [-1, 1], or int16.", utterance)
    if array.ndim > 2 or (array.ndim == 2 and not 0 < array.shape[1] <= _MOST_CHANNELS):
        raise DataError(f"its audio has shape {array.shape}. Give (samples,) or (samples, channels).", utterance)
    return mono(array) if array.ndim == 1 else array


def _all_of(kind: Any, name: str, ids: list[str], values: list[Any]) -> list[Any]:
    for utterance, value in zip(ids, values, strict=True):
        if not isinstance(value, kind):
            raise DataError(
                f"its {name} is {value!r:.40}, but that of {ids[0]} is {values[0]!r:.40}. Give all the same kind.",
                utterance,
            )
    return values


def _encode(name: str, ids: list[str], arrays: list[Array], vocabularies: dict[str, Vocabulary]) -> None:
    for utterance, array in zip(ids, arrays, strict=True):
        if array.ndim > 1 or (len(array) and array.dtype.kind != "U"):
            raise DataError(
                f"its {name} is not a flat list of symbols, as others are. Give all the same kind.", utterance
            )
    if name not in vocabularies:
        vocabularies[name] = Vocabulary([PAD]).extended(symbol for array in arrays for symbol in array.tolist())
    for position, utterance in enumerate(ids):
        try:
            arrays[position] = vocabularies[name].encode(arrays[position].tolist())
        except DataError as error:
            raise DataError(error, utterance) from None


def _track_fields(columns: Mapping[str, Column], count: int) -> dict[str, Field]:
    """Pitch and energy come by token or by frame: take the axis that most utterances fit."""
    rows = np.arange(count)
    lengths = {
        name: column.lengths(rows)
        for name in ("tokens", "mel", "pitch", "energy")
        if isinstance(column := columns.get(name), Arrays)
    }
    fields = {}
    for name in lengths.keys() & {"pitch", "energy"}:
        for axis, other in ((FRAME, "mel"), (TOKEN, "tokens")):
            if other in lengths and np.mean(lengths[name] == lengths[other]) >= 0.5:
                fields[name] = Field(axis)
    return fields
