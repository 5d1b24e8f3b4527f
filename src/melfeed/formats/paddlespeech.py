"""PaddleSpeech's text-to-speech dumps, raw or normalised, and manifests of waveforms in the same form."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.fields import TOKEN, Field, array_field
from melfeed.corpus.findings import MALFORMED, UNKNOWN_SYMBOL
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, listing
from melfeed.formats.paddlespeech_dump import MAPS, Dump, metadata_under, subsets
from melfeed.formats.problems import Problems
from melfeed.formats.records import commonest, count, counts, json_lines, packed, string
from melfeed.formats.references import FileArrays, References, Source, reader_near
from melfeed.formats.sniffing import head
from melfeed.text.vocabulary import Vocabulary

LOOKS_LIKE = "a dump, or its metadata.jsonl, with an utt_id on each line"

_ROW = re.compile(r'^\s*\{(?!.*"(?:audio_filepath|supervisions|wav|audio|file_name)"\s*:).*"utt_id"\s*:', re.MULTILINE)
# The keys of a row. Those of arrays in files go to their usual fields; `_field_of` knows the exceptions.
_FILES = {"speech": "mel", "feats": "mel", "wave": "audio", "pitch": "pitch", "energy": "energy"}
_FILES |= {"spk_emb": "speaker_embedding"}
_LISTS = ("durations", "align_start", "align_end", "span_bdy")
_STATED = {"speech_lengths": "frames", "feats_lengths": "frames", "num_frames": "frames"}
_KEYS = frozenset([*_FILES, *_LISTS, *_STATED, "text", "phones", "tones", "spk_id", "speaker"])
_NORMALIZED = ("mel", "linear", "pitch", "energy")


class _Row(NamedTuple):
    """One line: where it stands, the known keys that it has, whether it holds symbols, and its values."""

    id: str
    subset: str
    line: int
    keys: frozenset[str]
    raw: bool
    values: dict[str, Any]


class _UnknownSymbolError(DataError):
    pass


def recognise(path: Path) -> bool:
    if path.is_dir():
        return any(recognise(file) for file in metadata_under(path) if file.is_file())
    return any(map(_ROW.match, head(path).split("\n", 5)[:5]))


def read(
    path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8", keep_all_data_on_mem: bool = False
) -> Table:
    files = subsets(path)
    first = next(iter(files.values()))
    dump = Dump(first, root, problems, encoding)
    vocabularies = dump.vocabularies()
    rows = _alike(_rows(files, vocabularies, problems, encoding), files, problems)
    if not rows:
        if not problems.findings:
            raise DataError(f"{first} lists no utterances. It needs an object with an utt_id on each line.")
        return Table.of(Texts.of([]), {})
    ids, present = Texts.of(row.id for row in rows), list(rows[0].values)
    values = {name: [row.values[name] for row in rows] for name in present}
    columns: dict[str, Column] = {name: packed(values[name]) for name in ("tokens", "tones", *_LISTS) if name in values}
    sources = {
        name: Source(reader_near(file.parent, root, keep_all_data_on_mem), "npy") for name, file in files.items()
    }
    keys = {}
    for key in filter(values.__contains__, _FILES):
        references = References(values[key], [sources[row.subset] for row in rows])
        name = _field_of(key, present, references)
        stated = np.array(values["frames"], np.int64) if key in ("speech", "feats") and "frames" in values else None
        columns[name], keys[name] = FileArrays(name, ids, references, stated), key
    if "speaker" in values:
        columns["speaker"] = Numbers(np.array(values["speaker"], np.int64))
    if "" not in files:
        columns["split"] = Texts.of(row.subset for row in rows)
    normalized = {"norm": True, "raw": False}.get(first.parent.name, not rows[0].raw)
    scaled = {name: key for name, key in keys.items() if name in _NORMALIZED}
    fields = {
        name: replace(Field(TOKEN) if name in ("pitch", "energy") else array_field(name), normalized=normalized)
        for name in scaled
    }
    frontend = Frontend(
        vocabularies={name: vocabulary for name, vocabulary in vocabularies.items() if name in columns},
        statistics=dump.statistics(scaled),
    )
    return Table.of(ids, columns, fields, frontend=frontend, source=path if path.is_dir() else None)


def _field_of(key: str, present: list[str], references: References) -> str:
    if key == "feats" and "wave" in present and "tokens" in present:  # VITS; a vocoder's dump has mels and no text
        return "linear"
    if key == "speech" and "frames" not in present and commonest(map(len, references.some_shapes()), 1) == 1:
        return "audio"
    return _FILES[key]


def _rows(
    files: Mapping[str, Path], vocabularies: Mapping[str, Vocabulary], problems: Problems, encoding: str
) -> list[_Row]:
    rows, homes = [], dict[str, str]()
    maps = {name: _Map(name, vocabularies.get(name)) for name in MAPS}
    for subset, file in files.items():
        for line, record in json_lines(file, problems, encoding):
            utterance = ""
            try:
                utterance = string("utt_id", record.get("utt_id"))
                if not problems.is_new(file, line, utterance):
                    continue
                if homes.setdefault(utterance, subset) != subset:
                    raise DataError(f"this id is also in the subset {homes[utterance]}. Keep it in one of them.")
                given = {key: value for key, value in record.items() if value is not None}
                raw = "speaker" in given or _symbols(given.get("phones"))
                rows.append(_Row(utterance, subset, line, _KEYS.intersection(given), raw, _values(given, maps)))
            except DataError as error:
                rule = UNKNOWN_SYMBOL if isinstance(error, _UnknownSymbolError) else MALFORMED
                problems.add(file, line, error.reason, utterance, rule)
    return rows


def _alike(rows: list[_Row], files: Mapping[str, Path], problems: Problems) -> list[_Row]:
    """The rows that have the same keys as most."""
    usual = commonest((row.keys for row in rows), frozenset())
    for row in rows:
        if row.keys != usual:
            found = [f"lacks {key}" if key in usual else f"has {key}" for key in sorted(row.keys ^ usual)]
            message = f"it {listing(found)}, unlike the other rows. Give all rows the same keys."
            problems.add(files[row.subset], row.line, message, row.id)
    return [row for row in rows if row.keys == usual]


def _values(record: Mapping[str, Any], maps: Mapping[str, _Map]) -> dict[str, Any]:
    values: dict[str, Any] = {key: string(key, record[key]) for key in _FILES if key in record}
    values |= {key: counts(key, record[key]) for key in _LISTS if key in record}
    values |= {name: count(key, record[key]) for key, name in _STATED.items() if key in record}
    for name, key in (("tokens", "phones" if "phones" in record else "text"), ("tones", "tones")):
        if key in record:
            values[name] = maps[name].ids(key, record[key])
    if "spk_id" in record:
        values["speaker"] = maps["speaker"].ids("spk_id", [count("spk_id", record["spk_id"])])[0]
    elif "speaker" in record:
        values["speaker"] = maps["speaker"].ids("speaker", [string("speaker", record["speaker"])])[0]
    for key in ("text_lengths", "num_phones"):
        if key in record and count(key, record[key]) != (length := len(values.get("tokens", ()))):
            raise DataError(f"its {key} is {record[key]}, but it has {length} phones. Write the metadata again.")
    return values


def _symbols(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, str) for item in value)


class _Map:
    """Turns a field's symbols into ids, and holds ids to the map."""

    def __init__(self, field: str, vocabulary: Vocabulary | None) -> None:
        self._file, self._vocabulary = MAPS[field], vocabulary
        self._size = None if vocabulary is None else vocabulary.size

    def ids(self, key: str, value: Any) -> Integers:
        if not _symbols(value):
            ids = counts(key, value)
            if self._size is not None and ids.max(initial=-1) >= self._size:
                raise _UnknownSymbolError(
                    f"its {key} holds {ids.max()}, but the ids of {self._file} end at {self._size - 1}. "
                    "Use the map that this dump was made with."
                )
            return ids
        if self._vocabulary is None:
            raise DataError(f"its {key} needs {self._file}, which the dump lacks. Put it there, or pass root=.")
        try:
            return self._vocabulary.encode(value)
        except DataError as error:
            raise _UnknownSymbolError(f"in its {key}, {error.reason.replace('the vocabulary', self._file)}") from None
