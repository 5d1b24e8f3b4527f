"""mandarin-tts: a YAML config that names scp files of mels, durations and streams of tokens."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from melfeed.corpus.arrays import LazyArrays
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.fields import TOKEN, Field
from melfeed.corpus.findings import MALFORMED, UNKNOWN_SYMBOL
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.parts import ByRow
from melfeed.corpus.table import Table
from melfeed.errors import DataError, unknown_choice
from melfeed.formats.problems import Problems
from melfeed.formats.records import commonest, counts, packed, vocabulary_of
from melfeed.formats.references import References, Source, reader_near
from melfeed.formats.sniffing import head, only_manifest
from melfeed.io.files import Shape
from melfeed.io.lines import read_lines, read_text
from melfeed.text.vocabulary import Vocabulary

LOOKS_LIKE = "config.yaml, whose dataset names mel_scp, dur_scp and emb_type1"


@dataclass(frozen=True)
class _Scp:
    """A file of `id value value ...` lines: for each id, its line's number and its values."""

    file: Path
    lines: dict[str, tuple[int, str]]


def recognise(path: Path) -> bool:
    if path.is_dir():
        return bool(_configs(path))
    return path.suffix.lower() in (".yaml", ".yml") and "mel_scp" in head(path)


def read(
    path: Path,
    root: Path | None,
    problems: Problems,
    *,
    split: str = "train",
    encoding: str = "utf-8",
    keep_all_data_on_mem: bool = False,
) -> Table:
    """`split` names an entry of the config's `dataset`."""
    file = only_manifest(path, _configs(path), "config that names a mel_scp")
    config, reader = _Config(file, encoding), reader_near(file.parent, root, keep_all_data_on_mem)
    splits = {name: entry for name, entry in config.get(dict, "dataset").items() if isinstance(entry, dict)}
    if not isinstance(split, str) or split not in splits:
        raise unknown_choice("split", split, map(str, splits))

    def named(*keys: str) -> Path:
        return Path(reader.paths.resolve(config.get(str, "dataset", split, *keys)))

    keys = [key for key in splits[split] if str(key).startswith("emb_type")]
    if not keys:
        raise DataError(f"{file}: dataset.{split} has no stream of tokens. Add an emb_type1 with its scp and vocab.")
    streams = {f"tokens{number if number > 1 else ''}": key for number, key in enumerate(keys, 1)}
    files = {name: named(key, "scp") for name, key in streams.items()} | {"durations": named("dur_scp")}
    scps = {name: _read_scp(scp, problems, encoding) for name, scp in files.items()}
    mels = _read_scp(named("mel_scp"), problems, encoding)
    wavs = [_read_scp(named("wav_scp"), problems, encoding)] if splits[split].get("wav_scp") else []
    vocabularies = {
        name: _read_vocab(named(key, "vocab"), problems, encoding)
        for name, key in streams.items()
        if splits[split][key].get("vocab") is not None
    }
    shared = _shared_ids([mels, *scps.values(), *wavs], problems)
    rows = {name: row for name in shared if (row := _row(name, scps, vocabularies, problems))}
    order = sorted(rows, key=lambda name: _size(reader.paths.resolve(mels.lines[name][1])))
    ids, references = Texts.of(order), References([mels.lines[name][1] for name in order], Source(reader, "npy"))
    oriented = _Mels.of(references, config.get(int, "fbank", "n_mels"))
    columns: dict[str, Column] = {name: packed([rows[utterance][name] for utterance in order]) for name in scps}
    columns["mel"] = LazyArrays("mel", ids, oriented.read, oriented.length)
    fields, frontend = dict.fromkeys(streams, Field(TOKEN)), Frontend(vocabularies=vocabularies)
    return Table.of(ids, columns, fields, frontend=frontend, source=path if path.is_dir() else None)


def _configs(folder: Path) -> list[Path]:
    return [file for file in sorted(folder.glob("*.y*ml")) if file.is_file() and recognise(file)]


class _Config:
    def __init__(self, file: Path, encoding: str) -> None:
        self._file = file
        try:
            self._content = yaml.safe_load(read_text(file, encoding=encoding))
        except (RecursionError, ValueError, yaml.YAMLError) as error:
            raise DataError(f"{file} is not plain YAML. Correct it: {error}") from None

    def get(self, kind: type, *keys: str) -> Any:
        """The setting under these keys, which must be of this kind."""
        value = self._content
        for key in keys:
            value = value.get(key) if isinstance(value, dict) else None
        if type(value) is not kind:
            found = "missing" if value is None else "a list" if isinstance(value, list) else f"{value!r:.60}"
            wanted = {dict: "a table of splits", str: "a path", int: "a whole number"}[kind]
            raise DataError(f"{self._file}: {'.'.join(keys)} is {found}. Give it {wanted}.")
        return value


def _read_vocab(file: Path, problems: Problems, encoding: str) -> Vocabulary:
    """A token's id is its line from 0, so a blank line uses one up."""
    entries = ((line, symbol, line - 1) for line, symbol in read_lines(file, encoding=encoding))
    return vocabulary_of(file, entries, problems)


def _read_scp(file: Path, problems: Problems, encoding: str) -> _Scp:
    lines: dict[str, tuple[int, str]] = {}
    for number, line in read_lines(file, encoding=encoding):
        utterance, *values = line.split(None, 1)
        if not values:
            problems.add(file, number, "nothing follows the id. Write its values after a space.", utterance[:60])
        if (first := lines.setdefault(utterance, (number, "".join(values)))[0]) != number:
            problems.add(file, number, f"this id is also on line {first}. Keep one of them.", utterance)
    if not lines:
        raise DataError(f"{file} lists no utterances. It needs lines of an id and its values.")
    return _Scp(file, lines)


def _shared_ids(scps: list[_Scp], problems: Problems) -> list[str]:
    """The ids that have values in every file, in the order of the first."""
    homes = {name: scp.file for scp in reversed(scps) for name in scp.lines}
    for scp in scps:
        for name in sorted(homes.keys() - scp.lines.keys()):
            message = f"this file lacks the id, which {homes[name].name} lists. Add its line, or remove it everywhere."
            problems.add(scp.file, None, message, name)
    return [name for name in scps[0].lines if all(name in scp.lines and scp.lines[name][1] for scp in scps)]


def _row(
    utterance: str, scps: Mapping[str, _Scp], vocabularies: Mapping[str, Vocabulary], problems: Problems
) -> dict[str, Integers] | None:
    """An utterance's durations and streams, or None if they are at fault."""
    row, phones = {}, len(scps["durations"].lines[utterance][1].split())
    for name, scp in scps.items():
        line, values = scp.lines[utterance]
        try:
            row[name] = vocabularies[name].encode(values.split()) if name in vocabularies else counts(name, values)
        except DataError as error:
            problems.add(scp.file, line, error.reason, utterance, UNKNOWN_SYMBOL if name in vocabularies else MALFORMED)
            return None
        if len(row[name]) != phones:
            message = f"it has {len(row[name])} tokens, but {phones} durations in {scps['durations'].file.name}."
            problems.add(scp.file, line, f"{message} Give it one token for each duration.", utterance)
            return None
    return row


def _size(path: str) -> int:
    """A file's size. One that is missing sorts last, and is reported when it is read."""
    try:
        return os.stat(path).st_size  # noqa: PTH116 (making a Path costs more than the call)
    except OSError, ValueError:
        return sys.maxsize


@dataclass(frozen=True)
class _Mels(ByRow):
    """Mels that all have their bands on the same axis, given time-major."""

    references: References
    bands: int
    band_axis: int

    @classmethod
    def of(cls, references: References, bands: int) -> _Mels:
        """A square mel cannot tell its orientation, so the others tell it."""
        telling = references.some_shapes(lambda shape: len(shape) == 2 and shape.count(bands) == 1)
        return cls(references, bands, commonest((shape.index(bands) for shape in telling), 0))

    def read(self, row: int) -> Array:
        mel = self.references.read(row)
        self._frames(mel.shape)
        return mel if self.band_axis else mel.T

    def length(self, row: int) -> int:
        return self._frames(self.references.shape(row))

    def _frames(self, shape: Shape) -> int:
        if len(shape) != 2 or shape[self.band_axis] != self.bands:
            usual = f"(frames, {self.bands})" if self.band_axis else f"({self.bands}, frames)"
            raise DataError(f"its mel has shape {shape}, not {usual}. Save all mels one way round, with fbank.n_mels.")
        return shape[1 - self.band_axis]
