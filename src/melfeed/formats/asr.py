"""Manifests for speech recognition: ESPnet's `data.json`, and PaddleSpeech's JSON lines, new and old."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.columns import Column, LazyNumbers, Numbers, Texts
from melfeed.corpus.fields import FRAME, SAMPLE, TOKEN, Field, rate_field
from melfeed.corpus.padding import Integers
from melfeed.corpus.parts import ByRow
from melfeed.corpus.table import Table
from melfeed.errors import DataError, listing
from melfeed.formats.asr_entries import Entry, Row, parse_row
from melfeed.formats.problems import Problems
from melfeed.formats.records import TOO_DEEP, commonest, is_too_deep, json_fault, json_lines, packed, string
from melfeed.formats.references import FileArrays, References, Source, reader_near
from melfeed.formats.sniffing import head, only_manifest
from melfeed.io.arrays import ArrayReader
from melfeed.io.lines import read_text
from melfeed.io.locations import FILETYPES

LOOKS_LIKE = "ESPnet's data.json, or a manifest with an utt and its input or feat on each line"

_ESPNET = re.compile(r'\{.*?"utts"\s*:\s*\{', re.DOTALL)
_ROW = re.compile(r'\s*\{(?=.*"utt"\s*:)(?=.*"(?:input|output|feat)"\s*:)')


def recognise(path: Path) -> bool:
    if path.is_dir():
        return bool(_manifests(path))
    start = head(path)
    return bool(_ESPNET.match(start)) or any(map(_ROW.match, start.split("\n", 5)[:5]))


def read(
    path: Path,
    root: Path | None,
    problems: Problems,
    *,
    trust_lengths: bool = False,
    encoding: str = "utf-8",
    keep_all_data_on_mem: bool = False,
) -> Table:
    """Lengths come from the arrays' headers when first needed. With `trust_lengths`, the stated ones must be right."""
    file = only_manifest(path, _manifests(path), "data.json or manifest")
    utterances, rows = _rows(file, problems, encoding)
    if not rows and not problems.findings:
        raise DataError(f"{file} lists no utterances. It needs an utt, with its input and output, on each line.")
    ids, reader = Texts.of(utterances), reader_near(file.parent, root, keep_all_data_on_mem)
    columns: dict[str, Column] = {}
    fields = {}
    for entries in zip(*(row.entries for row in rows), strict=True):
        name = entries[0].name
        columns |= _columns(name, entries, ids, reader, trust_lengths)
        fields[name] = Field(_axis(entries[0]))
    if any(row.text is not None for row in rows):
        columns["text"] = Texts.of(row.text or "" for row in rows)
    if any(row.speaker for row in rows):  # as in Kaldi, an utterance of no known speaker is a speaker of its own
        columns["speaker"] = Texts.of(row.speaker or name for name, row in zip(utterances, rows, strict=True))
    if any(row.category for row in rows):
        columns["category"] = Texts.of(row.category or "" for row in rows)
    if rows and all(row.target_size for row in rows):
        columns["target_size"] = Numbers(np.array([row.target_size for row in rows], np.int64))
    return Table.of(ids, columns, fields, source=path if path.is_dir() else None)


def _manifests(folder: Path) -> list[Path]:
    files = {file for pattern in ("data*.json", "*manifest*", "*.jsonl") for file in folder.glob(pattern)}
    return [file for file in sorted(files) if file.is_file() and recognise(file)]


class _Object(dict[str, Any]):
    """A JSON object that has a key twice, with all its pairs."""

    pairs: list[tuple[str, Any]]


def _keeping_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(plain := dict(pairs)) == len(pairs):
        return plain
    repeating = _Object(plain)
    repeating.pairs = pairs
    return repeating


def _records(file: Path, problems: Problems, encoding: str) -> Iterator[tuple[int | None, object, object]]:
    """Each utterance's line, where it has one, its id and its record."""
    if not _ESPNET.match(head(file)):
        yield from ((line, record.get("utt"), record) for line, record in json_lines(file, problems, encoding))
        return
    text = read_text(file, encoding=encoding)
    try:
        document = json.loads(text, object_pairs_hook=_keeping_repeats)
    except (RecursionError, ValueError) as error:
        problems.add(file, getattr(error, "lineno", None), f"it is not JSON ({json_fault(error)}). Write it again.")
        return
    if is_too_deep(document):
        problems.add(file, None, TOO_DEEP)
    elif isinstance(utterances := document.get("utts"), dict):
        yield from ((None, name, record) for name, record in getattr(utterances, "pairs", utterances.items()))


def _rows(file: Path, problems: Problems, encoding: str) -> tuple[list[str], list[Row]]:
    """The ids and rows of the utterances that have the same entries as most."""
    found = []
    for line, name, record in _records(file, problems, encoding):
        utterance = ""
        try:
            if problems.is_new(file, line, utterance := string("utt", name)):
                found.append((line, utterance, row := parse_row(record), row.outline))
        except DataError as error:
            problems.add(file, line, error.reason, utterance)
    usual = commonest((outline for *_, outline in found), ())
    for line, utterance, _, outline in found:
        if outline != usual:
            own, others = (listing([f"{name} ({kind})" for name, kind in pairs]) for pairs in (outline, usual))
            problems.add(file, line, f"it has {own}, but others have {others}. Give all the same entries.", utterance)
    kept = [(utterance, row) for _, utterance, row, outline in found if outline == usual]
    return [utterance for utterance, _ in kept], [row for _, row in kept]


def _axis(entry: Entry) -> str:
    if entry.name == "target1":
        return TOKEN
    if entry.name == "input1" and (entry.kind == "sound" or entry.is_matrix):
        return SAMPLE if entry.kind == "sound" else FRAME
    return entry.name


def _columns(name: str, entries: Sequence[Entry], ids: Texts, reader: ArrayReader, trust: bool) -> dict[str, Column]:
    """An entry's column and, for sound, that of its rates."""
    if entries[0].kind == "tokenid":
        return {name: packed([entry.tokens for entry in entries if entry.tokens is not None])}
    sources = {filetype: Source(reader, filetype) for filetype in FILETYPES}
    references = References([entry.location for entry in entries], [sources[entry.filetype] for entry in entries])
    if entries[0].kind == "sound":
        return {name: FileArrays(name, ids, references), rate_field(name): LazyNumbers(_Rates(references, ids))}
    stated = np.array([entry.length for entry in entries], np.int64)
    trusted = trust and stated.min() >= 0
    return {name: FileArrays(name, ids, references, stated if trusted else _Lengths(references, stated))}


@dataclass(frozen=True)
class _Lengths(ByRow):
    """A header's length. The stated one, if any, stands in for a file that cannot be read until it is read."""

    references: References
    stated: Integers

    def __call__(self, row: int) -> int:
        if self.stated[row] < 0:
            return self.references.length(row)
        with suppress(DataError):
            return self.references.length(row)
        return int(self.stated[row])


@dataclass(frozen=True)
class _Rates(ByRow):
    references: References
    ids: Texts

    def __call__(self, row: int) -> int:
        try:
            return self.references.rate(row)
        except DataError as error:
            raise DataError(error, self.ids.get(row)) from None
