"""The tables of a Hugging Face dataset as one corpus."""

import json
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.audio import mono
from melfeed.corpus.columns import Column, Numbers, Texts, offsets_of
from melfeed.corpus.documents import parsing
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, listing
from melfeed.formats.declarations import Declarations, fields_in
from melfeed.formats.gathering import TEXT, Arrow, Block, as_text, is_text, numpy, repeats
from melfeed.formats.huggingface_columns import (
    CellArrays,
    CellAudio,
    Choices,
    Places,
    chosen_columns,
    only_column,
    usual_columns,
)
from melfeed.formats.huggingface_parts import Key, Part, is_list
from melfeed.formats.problems import Problems
from melfeed.formats.references import paths_near
from melfeed.formats.sheet import Sheet, blank, kept, texts_of

_PATHS = ("audio", "file_name", "audio_filepath", "audio_path", "file", "path")  # where no column is typed as audio
SPLIT = "\0split"  # no column's own name


def table_of(
    place: Path, splits: Sequence[tuple[str, Part]], root: Path | None, problems: Problems, columns: Choices
) -> Table:
    """The corpus of parts that each belong to a split. `place` names them in messages."""
    splits = sorted(((split, part) for split, part in splits if len(part)), key=lambda pair: pair[0] != "train")
    if not splits:
        raise DataError(f"{place} lists no utterances. Check that it was written in full.")
    parts = [part for _, part in splits]
    kinds, metadata = _kinds(parts), parts[0].schema.metadata or {}
    chosen = chosen_columns(columns, list(kinds))
    audio = chosen.pop("audio", None) or _audio_column(kinds, metadata)
    others = {name: kind for name, kind in kinds.items() if name != audio}
    arrays = [name for name, kind in others.items() if _is_array(kind)]
    small = [name for name, kind in others.items() if name not in arrays and _is_small(kind)]
    if unread := [name for name in others if name not in (*arrays, *small)]:
        message = f"{place}: the columns {listing(unread)} hold bytes or other recordings, so they are left out."
        warnings.warn(f"{message} columns={{'audio': NAME}} chooses the audio.", MelfeedWarning, stacklevel=5)
    keys = _audio_keys(audio, kinds[audio]) if audio else {}
    wanted = {name: (name,) for name in small} | {f"\0{role}": keys[role] for role in ("path", "rate") if role in keys}
    sheet = Sheet(place, problems, _blocks(splits, wanted))
    paths = sheet.texts("\0path")
    rates = sheet.columns.pop("\0rate", None)
    ours = b"melfeed" in metadata  # an export, whose columns are fields already
    name_columns(sheet, chosen, guess=not ours)
    _identify(sheet, paths, trusted=ours or "id" in chosen)
    add_splits(sheet, sheet.columns.pop(SPLIT))
    fields = {name: next((field for field in chosen if chosen[field] == name), name) for name in arrays}
    if "samples" in keys and rates is None:
        sheet.rename("rate", "sampling_rate", "sample_rate")
    if "samples" in keys or not keys:  # a sound file states its own rate
        rates = sheet.columns.pop("rate", None) if rates is None else rates
    exact = {
        name: sheet.columns.pop(name)
        for name in small
        if ours and name in sheet.columns and name not in ("split", "weight")
    }

    def large(ids: Texts, rows: Integers | None) -> dict[str, Column]:
        places = Places(parts, offsets_of([len(part) for part in parts]), rows)
        made: dict[str, Column] = {
            name: texts_of(kept(values, rows)) if is_text(values) else Numbers(numpy(kept(values, rows)))
            for name, values in exact.items()
        }
        made |= {field: CellArrays(field, ids, places, (name,)) for name, field in fields.items()}
        if "samples" in keys:
            made["audio"] = (CellArrays if ours else _Samples)("audio", ids, places, keys["samples"])
        elif keys:
            near = {home: paths_near(home.absolute(), root) for home in {part.path.parent for part in parts}}
            made |= CellAudio(ids, places, keys.get("bytes"), texts_of(kept(paths, rows)), near).columns()
        return made if rates is None else made | {"rate": Numbers(numpy(kept(rates, rows)))}

    table = sheet.table(arrays=large, source=place if place.is_absolute() and place.is_dir() else None)
    return _declared(table, parts[0].path, metadata[b"melfeed"]) if ours else table


def holds_speech(schema: Any) -> bool:
    """Whether a table is an export, or has a column that may be audio."""
    audio = (field.name in _PATHS or {"bytes", "array"} & _members(field.type) for field in schema)
    return b"melfeed" in (schema.metadata or {}) or any(audio)


def name_columns(sheet: Sheet, chosen: Mapping[str, str], *, guess: bool = True) -> None:
    """Give columns their fields' names. One that had such a name, and was not chosen, becomes stated_NAME."""
    chosen = {**chosen, **(usual_columns(chosen, list(sheet.columns)) if guess else {})}
    fields = {name: f"stated_{name}" for name in chosen} | {name: field for field, name in chosen.items()}
    sheet.columns = {fields.get(name, name): values for name, values in sheet.columns.items()}


def add_splits(sheet: Sheet, splits: Arrow) -> None:
    """The files' splits. A column of that name stands if it only divides them further, or spells them otherwise."""
    if "split" in sheet.columns:
        pairs = pa.table({"own": as_text(sheet.columns["split"]), "files": splits}).group_by(["own", "files"])
        if len(own := pairs.aggregate([])["own"]) == len(own.unique()):
            return
        sheet.columns["stated_split"] = sheet.columns.pop("split")
    if splits.unique().to_pylist() not in (["train"], [""]):
        sheet.columns["split"] = splits


def _kinds(parts: Sequence[Part]) -> dict[str, Any]:
    """Each column's type. All parts must have the same columns."""
    kinds = {field.name: field.type for field in parts[0].schema}
    for part in parts:
        if odd := sorted(kinds.keys() ^ set(part.schema.names)):
            raise DataError(f"{part.path} and {parts[0].path} differ in the columns {listing(odd)}. Open them apart.")
        if len(part.schema.names) > len(kinds):
            raise DataError(f"{part.path} has two columns of one name: {listing(part.schema.names, 30)}. Rename one.")
        kinds |= {field.name: field.type for field in part.schema if pa.types.is_null(kinds[field.name])}
    return kinds


def _audio_column(kinds: Mapping[str, Any], metadata: Mapping[bytes, bytes]) -> str | None:
    if "audio" in kinds or b"melfeed" in metadata:
        return "audio" if "audio" in kinds else None
    images = re.findall(rb'"([^"]+)": *\{[^{}]*"_type": *"(?:Image|Video|Pdf)"', metadata.get(b"huggingface", b""))
    typed = [
        name for name, kind in kinds.items() if {"bytes", "array"} & _members(kind) and name.encode() not in images
    ]
    named = [name for name in _PATHS if name in kinds and kinds[name] in (TEXT, pa.string())]
    return only_column("audio", typed) if typed else next(iter(named), None)


def _audio_keys(name: str, kind: Any) -> dict[str, Key]:
    """Where a column of audio keeps its bytes, path, samples and rate."""
    roles = {"bytes": "bytes", "path": "path", "array": "samples", "sampling_rate": "rate"}
    if (members := _members(kind)) & {"bytes", "path", "array"}:
        return {
            roles[member]: (name, member)
            for member in members & roles.keys()
            if not pa.types.is_null(kind.field(member).type)
        }
    if kind in (TEXT, pa.string()):
        return {"path": (name,)}
    if kind in (pa.binary(), pa.large_binary()) or _is_array(kind):
        return {"samples" if _is_array(kind) else "bytes": (name,)}
    raise DataError(f"the column {name!r} holds {kind}, not audio. Name the audio with columns={{'audio': NAME}}.")


def _members(kind: Any) -> set[str]:
    return {member.name for member in kind} if pa.types.is_struct(kind) else set()


def _is_array(kind: Any) -> bool:
    if not is_list(kind := getattr(kind, "storage_type", kind)):
        return False
    while is_list(kind):
        kind = kind.value_type
    return _is_number(kind)


def _is_number(kind: Any) -> bool:
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_boolean(kind))


def _is_small(kind: Any) -> bool:
    """Whether a column holds no bytes and no samples."""
    inner = (kind.field(k).type for k in range(kind.num_fields))
    return "binary" not in str(kind) and "array" not in _members(kind) and all(map(_is_small, inner))


def _blocks(splits: Sequence[tuple[str, Part]], wanted: Mapping[str, Key]) -> Iterator[Block]:
    for split, part in splits:
        columns = {
            name: _plain(values) for name, values in zip(wanted, part.columns(list(wanted.values())), strict=True)
        }
        yield np.zeros(len(part), np.int64), columns | {SPLIT: pa.repeat(pa.scalar(split, TEXT), len(part))}


def _plain(column: Any) -> Arrow:
    """A column as numbers or as text. Lists and records become JSON."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if _is_number(column.type) or pa.types.is_null(column.type):
        return column.combine_chunks()
    if pa.types.is_nested(column.type) or isinstance(column.type, pa.BaseExtensionType):
        return pa.array([json.dumps(value, ensure_ascii=False, default=str) for value in column.to_pylist()], TEXT)
    return column.cast(TEXT).combine_chunks()


def _identify(sheet: Sheet, paths: Arrow, *, trusted: bool) -> None:
    """Many datasets repeat their ids, or have none. Then files' names serve, or else each row's split and number."""
    if "id" in sheet.columns:
        ids = as_text(sheet.columns["id"])
        if trusted or not (blank(ids).any() or len(repeats(ids)[0])):
            return sheet.identify(sheet.texts("id"))
        sheet.columns["stated_id"] = sheet.columns.pop("id")
    stems = pc.replace_substring_regex(paths, r"\.\w{1,5}$", "")
    if not (blank(stems).any() or len(repeats(stems)[0])):
        return sheet.identify_by(paths)
    counters: dict[str, Iterator[int]] = defaultdict(count)
    names = (f"{split}-{next(counters[split]):06d}".lstrip("-") for split in sheet.columns[SPLIT].to_pylist())
    return sheet.identify(pa.array(names, TEXT))


def _declared(table: Table, path: Path, text: bytes) -> Table:
    """An export's fields as they were declared, in their order, and its frontend."""
    with parsing(path):
        document = json.loads(text)
        return Declarations(fields_in(document), Frontend.from_json(document["frontend"])).apply(table)


class _Samples(CellArrays):
    """Audio that was decoded before it was saved, where datasets puts channels first."""

    def _array(self, row: int) -> Array:
        samples = super()._array(row)
        if samples.ndim > 2 or (samples.dtype.kind != "f" and samples.dtype != np.int16):
            raise DataError(f"its audio is {samples.dtype} of shape {samples.shape}. Save it as floats in [-1, 1].")
        return mono(samples.T if samples.ndim == 2 and len(samples) < samples.shape[1] else samples)
