"""Lhotse's cut manifests. A cut is an utterance: the part of its recording that its one supervision covers."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import MelfeedWarning, OptionError, listing
from melfeed.formats import table
from melfeed.formats.declarations import declarations_in
from melfeed.formats.gathering import TEXT, Arrow, Block, as_text, numpy
from melfeed.formats.json_blocks import json_blocks
from melfeed.formats.lhotse_features import features_of
from melfeed.formats.problems import Problems
from melfeed.formats.references import FileArrays, References, Source, paths_near, reader_near
from melfeed.formats.sheet import NO_ARRAYS, Sheet, blank, kept, matches, parsed_numbers, texts_of
from melfeed.formats.sniffing import JSON_SUFFIXES, has_keys, manifests, only_manifest

LOOKS_LIKE = "a manifest of cuts, such as cuts.jsonl.gz"
GENERALITY = 1

_SPREAD = r"supervisions|channel|recording\.sources(\.\d+\.channels)?"
_KEPT = re.compile(
    r"id|start|duration|supervisions#|supervisions\.0\.(?!(id|recording_id|channel)$).*|custom\..*"
    r"|features\.(storage_.*|start|frame_shift|sampling_rate|num_features)"
)
_OWN = re.compile(r"^(supervisions\.0\.)?(custom\.)?")
_ARRAY = re.compile(r"((?:supervisions\.0\.)?custom\.([^.]+)\.)(array\.)?storage_type")
_TOLERANCE = 2e-3  # seconds; Lhotse allows half as much at each end


def recognise(path: Path) -> bool:
    return bool(_manifests(path)) or _is_part(path)


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    if _is_part(path) and not _manifests(path):
        raise OptionError(
            f"{path} lists recordings or supervisions, not cuts. Join the two with CutSet.from_manifests, then "
            "trim_to_supervisions, and open that."
        )
    file = only_manifest(path, _manifests(path), "manifest of cuts")
    sheet = Sheet(file, problems, _narrowed(json_blocks(file, problems, encoding, _SPREAD)))
    sheet.identify(sheet.texts("id"))
    kinds = sheet.texts("other type")
    remedy = "Only cuts of one recording are read: write these out with CutSet.save_audios first."
    sheet.refuse(~blank(kinds), lambda row: f"its type is {kinds[row].as_py():.60}. {remedy}")
    starts, durations = _supervised(sheet)
    paths, channels, obstacles = sheet.texts("source"), sheet.columns.pop("channel", None), sheet.texts("obstacle")
    resolver = paths_near(file.parent, root)
    features = features_of(sheet, starts, durations, resolver)
    if features is None or not (unusable := ~blank(obstacles) & sheet.sound).any():
        sheet.refuse(~blank(obstacles), lambda row: f"{obstacles[row].as_py()}. {remedy}")
    else:
        row = int(unusable.argmax())
        if not blank(paths).all():
            message = f"{file}, line {sheet.lines[row]}: {obstacles[row].as_py()}. Only features are read."
            warnings.warn(message, MelfeedWarning, stacklevel=4)
        paths = None
    stored = _custom_arrays(sheet)
    declared = declarations_in(file.parent) if file.name == "cuts.jsonl.gz" else None
    if features and not declared:  # an export keeps its mel uncut in `custom`, which fits only the cuts that it wrote
        stored.pop("mel", None)
    if "supervisions.0.text" in sheet.columns:  # a cut with no supervision has nothing said in it
        texts = sheet.texts("supervisions.0.text")
        sheet.columns = {"supervisions.0.text": texts.fill_null("") if texts.null_count else texts} | sheet.columns
    for name in sorted(sheet.columns, key=lambda name: "custom." in name):
        sheet.rename(_OWN.sub("", name), name)

    def arrays(ids: Texts, rows: Integers | None) -> dict[str, Column]:
        columns: dict[str, Column] = {"mel": features(ids, rows)} if features else {}
        source = Source(reader_near(file.parent, root, False), "npy")
        for name, files in stored.items():
            columns[name] = FileArrays(name, ids, References(texts_of(kept(files, rows)), source))
        return columns

    parts = sheet.parts(starts, starts + durations, None if channels is None else numpy(channels))
    found = sheet.table(paths, resolver, parts, arrays=arrays, source=path if path.is_dir() else None)
    return declared.apply(found) if declared else found


def _custom_arrays(sheet: Sheet) -> dict[str, Arrow]:
    """Take the custom arrays from the sheet, and return the paths of those that can be read."""
    found, unread = {}, []
    for match in list(filter(None, map(_ARRAY.fullmatch, sheet.columns))):
        prefix, name, timed = match.groups()
        if not timed and name not in NO_ARRAYS and matches(sheet.texts(match[0]), "^numpy_files$").all():
            home, key = (sheet.texts(f"{prefix}storage_{part}", needed=True) for part in ("path", "key"))
            found[name] = pc.binary_join_element_wise(home, key, pa.scalar("/", TEXT))
        else:
            unread.append(name)
        sheet.columns = {key: cells for key, cells in sheet.columns.items() if not key.startswith(prefix)}
    if unread:
        message = "Only custom arrays that every cut has, in numpy_files and with no frame_shift, are read."
        warnings.warn(f"{sheet.file}: {listing(unread)} is left out. {message}", MelfeedWarning, stacklevel=5)
    return found


def _manifests(path: Path) -> list[Path]:
    return manifests(path, JSON_SUFFIXES, lambda file: has_keys(file, "id", "supervisions|tracks|feat_value"))


def _is_part(file: Path) -> bool:
    """Whether it is one of the manifests from which cuts are made."""
    supervisions = has_keys(file, "id", "recording_id", "start", "channel") and not table.lists_audio(file)
    return supervisions or has_keys(file, "id", "sources", "num_samples")


def _supervised(sheet: Sheet) -> tuple[Array, Array]:
    """Where each cut's supervision starts in the recording, and its duration. With none, the cut's own."""
    starts, durations = sheet.numbers("start", needed=True), sheet.numbers("duration", needed=True)
    counts = sheet.numbers("supervisions#")
    remedy = "Make a cut of each with CutSet.trim_to_supervisions(keep_overlapping=False)."
    sheet.refuse(counts > 1, lambda row: f"it has {counts[row]:.0f} supervisions, so no one text. {remedy}")
    if (texts := sheet.columns.get("supervisions.0.text")) is not None:
        lacking = (counts == 1) & numpy(texts.is_null())
        sheet.refuse(lacking, lambda _: "its supervision has no text, though others have. Give it one.")
    inner = np.nan_to_num(sheet.numbers("supervisions.0.start", least=-1e9))
    spoken = sheet.numbers("supervisions.0.duration")
    sheet.refuse(
        (inner < -_TOLERANCE) | (inner + spoken > durations + _TOLERANCE),
        lambda row: (
            f"its supervision runs from {inner[row]:g} s to {inner[row] + spoken[row]:g} s of a cut of "
            f"{durations[row]:g} s, so its text says more than its audio. {remedy}"
        ),
    )
    shorter = spoken < durations - _TOLERANCE
    return np.where(shorter, starts + inner.clip(0), starts), np.where(shorter, spoken, durations)


def _narrowed(blocks: Iterable[Block]) -> Iterator[Block]:
    """Only what is used of each block, since a cut repeats much."""
    for lines, columns in blocks:
        kinds = as_text(columns.get("type", pa.nulls(len(lines)))).fill_null("missing")
        narrow = {name: values for name, values in columns.items() if _KEPT.fullmatch(name)}
        if (other := ~matches(kinds, "^(Mono|Multi)?Cut$")).any():
            narrow["other type"] = pc.if_else(other, kinds, pa.scalar(None, TEXT))
        yield lines, narrow | _recordings(lines, columns)


def _recordings(lines: Integers, columns: Mapping[str, Arrow]) -> dict[str, Arrow]:
    """Each cut's file, its channel in that file or -1 for all, and what keeps its audio from being read."""
    absent = pa.nulls(len(lines), TEXT)

    def numbers(name: str) -> Array:
        values = columns.get(name, absent)
        return numpy(values if pa.types.is_integer(values.type) else parsed_numbers(values))  # type: ignore[no-any-return]

    wanted = np.fmax(numbers("channel"), numbers("channel.0"))
    several = numbers("channel#") > 1
    count = sum(name.startswith("channel.") for name in columns)
    paths, kinds, channels = absent, absent, np.full(len(lines), -1, np.int16)
    for name in columns:
        if match := re.fullmatch(r"(recording\.sources\.\d+)\.channels\.(\d+)", name):
            source, place = match[1], int(match[2])
            here = (numbers(name) == wanted) & (~several | (numbers(f"{source}.channels#") == numbers("channel#")))
            for other in range(1, count):
                same = numbers(f"channel.{other}") == numbers(f"{source}.channels.{other}")
                here &= same | ~(numbers("channel#") > other)
            paths = pc.if_else(here, as_text(columns.get(f"{source}.source", absent)), paths)
            kinds = pc.if_else(here, as_text(columns.get(f"{source}.type", absent)), kinds)
            channels[here & ~several] = place
    found = {"source": paths, "channel": pa.array(channels)}
    changed = matches(as_text(columns.get("recording.transforms", absent)), r"\w")
    if (unusable := np.flatnonzero(changed | blank(paths) | ~matches(kinds, "^(file|url)$"))).size:
        obstacles: list[str | None] = [None] * len(lines)
        for row in unusable.tolist():
            if changed[row]:
                obstacles[row] = f"its recording has the transforms {columns['recording.transforms'][row].as_py():.80}"
            elif paths[row].as_py():
                obstacles[row] = f"its recording's source is of type {kinds[row].as_py()!r:.40}, not a file or a URL"
            else:
                obstacles[row] = "it has no recording with just its channels in one file"
        found["obstacle"] = pa.array(obstacles, TEXT)
    return found
