"""One utterance of a recognition manifest, in any of its schemas."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from melfeed.corpus.padding import Integers
from melfeed.errors import DataError, listing
from melfeed.formats.records import count, counts, string
from melfeed.io.locations import FILETYPES, guess_filetype, refuse_command

_NAME = re.compile(r"(input|target)\d+")
_SOUNDS = ("sound", "sound.hdf5")
_DEFAULT = "mat"


class Entry(NamedTuple):
    """An input or a target: token ids, a sound or an array. `length` is an array's stated one, or -1."""

    name: str
    kind: str
    tokens: Integers | None = None
    location: str = ""
    filetype: str = _DEFAULT
    length: int = -1
    is_matrix: bool = False


class Row(NamedTuple):
    """An utterance's inputs and then its targets, with whatever else it states."""

    entries: list[Entry]
    text: str | None
    speaker: str | None
    category: str | None
    target_size: int | None

    @property
    def outline(self) -> tuple[tuple[str, str], ...]:
        """What all the rows of a manifest must share."""
        return tuple([entry[:2] for entry in self.entries])


def parse_row(record: object) -> Row:
    """The row of a record, or a `DataError` that says what is wrong with it."""
    if not isinstance(record, dict):
        raise DataError(f"it is {record!r:.60}. It must be an object with an input and an output.")
    if "feat" in record and "input" not in record:
        record = _modernised(record)
    inputs, outputs = _objects(record, "input"), _objects(record, "output")
    targets = [item for item in outputs if any(item.get(key) is not None for key in ("tokenid", "feat", "shape"))]
    entries = [_entry(item, "input", number) for number, item in enumerate(inputs, 1)]
    entries += [_entry(item, "target", number) for number, item in enumerate(targets, 1)]
    if len(names := {entry.name for entry in entries}) < len(entries) or not names:
        found = listing([entry.name for entry in entries]) or "missing"
        raise DataError(f"its entries are {found}. It needs an input or an output, each with a name of its own.")
    shape = _shape(targets[0]) if targets else []
    return Row(
        entries,
        _optional(outputs[0] if outputs and "text" in outputs[0] else record, "text"),
        _optional(record, "utt2spk"),
        _optional(record, "category"),
        count("shape", shape[1]) if len(shape) > 1 else None,
    )


def _modernised(record: Mapping[str, Any]) -> dict[str, Any]:
    """PaddleSpeech's earlier schema, which its raw manifests keep, has one input and one output, both flat."""
    source = {"feat": record["feat"], "shape": record.get("feat_shape"), "filetype": record.get("filetype")}
    target = {"tokenid": record.get("token_id"), "shape": record.get("token_shape")}
    return {**record, "input": [source], "output": [target]}


def _objects(record: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    items = record.get(key) or []
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise DataError(f"its {key} is {items!r:.60}. It must be a list of objects.")
    return items


def _optional(record: Mapping[str, Any], key: str) -> str | None:
    return None if (value := record.get(key)) is None else string(key, value)


def _shape(item: Mapping[str, Any]) -> list[Any]:
    if not isinstance(shape := item.get("shape") or [], list):
        raise DataError(f"a shape is {shape!r:.60}. It must be a list: the length, then the size.")
    return shape


def _entry(item: Mapping[str, Any], role: str, number: int) -> Entry:
    name = f"{role}{number}"
    if (given := _optional(item, "name") or name) != name and not (given.startswith(role) and _NAME.fullmatch(given)):
        raise DataError(f"an entry is named {given!r:.60}. Name them {role}1, {role}2 and so on.")
    if role == "target" and item.get("tokenid") is not None:
        return Entry(given, "tokenid", counts("tokenid", item["tokenid"]))
    location, shape = _optional(item, "feat") or "", _shape(item)
    refuse_command(location)
    filetype = _optional(item, "filetype") or _guessed(location)
    if filetype not in FILETYPES:
        raise DataError(f"its {given} has filetype={filetype!r:.40}. Name one of {listing(FILETYPES)}.")
    if not (location or shape):
        raise DataError(f"its {given} has neither a feat nor a shape. Name its file in feat.")
    if filetype in _SOUNDS:  # its shape is in seconds, which is no count of samples
        return Entry(given, "sound", None, location, filetype)
    length = count(f"{given}'s shape", shape[0]) if shape else -1
    return Entry(given, "array", None, location, filetype, length, len(shape) != 1 and filetype != "vec")


def _guessed(location: str) -> str:
    try:
        return _DEFAULT if ".ark:" in location else guess_filetype(location)
    except DataError:
        return _DEFAULT
