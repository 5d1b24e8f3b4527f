"""Hugging Face datasets: Parquet files, audio folders, folders that `save_to_disk` wrote, and `Dataset` objects."""

import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.columns import Texts
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.delimited import delimited_blocks
from melfeed.formats.gathering import TEXT, Block
from melfeed.formats.huggingface_columns import Choices, chosen_columns
from melfeed.formats.huggingface_parquet import ParquetPart
from melfeed.formats.huggingface_parts import ArrowPart, Part
from melfeed.formats.huggingface_tables import SPLIT, add_splits, holds_speech, name_columns, table_of
from melfeed.formats.json_blocks import json_blocks
from melfeed.formats.problems import Problems
from melfeed.formats.references import paths_near
from melfeed.formats.sheet import Sheet, kept, matches, typed
from melfeed.formats.sniffing import first_line, glance
from melfeed.formats.table import is_header

LOOKS_LIKE = "Parquet files, a saved Dataset, or audio with a metadata.csv or metadata.jsonl that has a file_name"
GENERALITY = 1

_METADATA = ("metadata.csv", "metadata.jsonl")
_SHARD = re.compile(r"(?!data-)(.+)-\d{5}-of-\d{5}.*")
_SPLITS = {"train": "train|training", "validation": "validation|valid|dev|val", "test": "test|testing|eval|evaluation"}


def recognise(path: Path) -> bool:
    if not path.is_dir():
        return _kind(path) is not None
    found = {_kind(file): file for file in (*glance(path, 3), *(path / name for name in _METADATA)) if _kind(file)}
    try:  # other corpora keep tables of their own in Parquet
        return bool(found) and (list(found) != ["parquet"] or holds_speech(ParquetPart(found["parquet"]).schema))
    except DataError:  # reading it gives the reason
        return True


def _kind(file: Path) -> str | None:
    if file.name in _METADATA:
        return "metadata" if re.search(r'(^|[,;\t{])\s*"?file_name"?\s*([,;\t:]|$)', first_line(file)) else None
    if file.suffix == ".arrow":
        return "arrow" if file.name.startswith("data-") and file.with_name("state.json").exists() else None
    return "parquet" if file.suffix == ".parquet" else None


def read(
    path: Path, root: Path | None, problems: Problems, *, columns: Choices = None, encoding: str = "utf-8"
) -> Table:
    """`columns` gives fields their columns where the usual names do not: {"text": "sentence"}."""
    if path.is_dir():
        kind, files = _files(path)
        splits = _splits(path, files, saved=kind == "arrow")
    else:
        kind = {".csv": "metadata", ".jsonl": "metadata", ".arrow": "arrow"}.get(path.suffix, "parquet")
        files, splits = [path], [""]
    if kind == "metadata":
        return _audio_folder(path, dict(zip(files, splits, strict=True)), root, problems, columns, encoding)
    parts: list[Part] = [ParquetPart(file) if kind == "parquet" else ArrowPart.of_file(file) for file in files]
    return table_of(path, list(zip(splits, parts, strict=True)), root, problems, columns)


def is_dataset(value: object) -> bool:
    """Whether this is an object of the datasets library, which is never imported here."""
    library: Any = sys.modules.get("datasets")
    kinds = ("Dataset", "DatasetDict", "IterableDataset", "IterableDatasetDict")
    return isinstance(value, tuple(getattr(library, kind) for kind in kinds if hasattr(library, kind)))


def read_dataset(dataset: Any, root: Path | None, problems: Problems, *, columns: Choices = None) -> Table:
    """A `Dataset` or a `DatasetDict`, from its Arrow data: its format and transforms are not applied."""
    place, splits = Path(type(dataset).__name__), []
    for split, one in dataset.items() if isinstance(dataset, dict) else [("", dataset)]:
        if not hasattr(one, "data"):
            raise OptionError(
                f"a {place} is a stream, which has no lengths to plan with. Load it with streaming=False."
            )
        # What select, filter and shuffle chose is kept only here.
        rows = None if one._indices is None else one._indices.table[0].to_numpy().astype(np.int64)
        splits.append((str(split), ArrowPart(place, one.data, rows)))
    return table_of(place, splits, root, problems, columns)


def _files(folder: Path) -> tuple[str, list[Path]]:
    """The files of the dataset, by kind. Shards sort by their numbers."""
    for kind, pattern in (("arrow", "data-*.arrow"), ("parquet", "*.parquet"), ("metadata", "metadata.*")):
        found = [file for file in folder.rglob(pattern) if "/." not in f"/{file.relative_to(folder)}"]
        if files := [file for file in found if not file.is_dir() and _kind(file) == kind]:
            return kind, sorted(files, key=lambda file: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(file)))
    raise OptionError(f"{folder} holds none of these: {LOOKS_LIKE}. Check the path.")


def _splits(folder: Path, files: Sequence[Path], *, saved: bool) -> list[str]:
    """Each file's split. A saved DatasetDict has a folder for each."""
    names = [file.relative_to(folder).parts for file in files]
    if saved and (folder / "dataset_dict.json").exists():
        return [parts[0] for parts in names]
    found = list(map(_split_in, names))
    if not any(found):
        return [""] * len(files)
    if None in found:
        stray = files[found.index(None)]
        raise OptionError(f"{stray} names no split, though other files do. Rename it, or open a folder without it.")
    for split in {place[0] for place in found if place}:
        if len(homes := sorted({place[1] or "." for place in found if place and place[0] == split})) > 1:
            raise OptionError(f"{folder} holds several datasets, in {listing(homes)}. Open one of them.")
    return [place[0] for place in found if place]


def _split_in(parts: Sequence[str]) -> tuple[str, str] | None:
    """The split that a path names, by the rules of datasets, and the folder above that name."""
    shard = _SHARD.fullmatch(parts[-1])
    if shard and parts[-2:-1] == ("data",):
        return shard[1], "/".join(parts[:-2])
    for depth, part in enumerate(parts):
        for split, words in _SPLITS.items():
            if re.search(rf"(^|[-._ 0-9])({words})($|[-._ 0-9])", part):
                return shard[1] if shard and depth == len(parts) - 1 else split, "/".join(parts[:depth])
    return (shard[1], "/".join(parts[:-1])) if shard and shard[1] not in ("shard", "part") else None


def _audio_folder(
    path: Path, files: dict[Path, str], root: Path | None, problems: Problems, columns: Choices, encoding: str
) -> Table:
    folder = path if path.is_dir() else path.parent
    if len({file.parent for file in files}) < len(files):
        raise OptionError(f"{folder} has both a metadata.csv and a metadata.jsonl. Open one of them.")
    sheet = Sheet(
        next(iter(files)) if len(files) == 1 else folder, problems, _listed(folder, files, problems, encoding)
    )
    if not len(sheet):
        return Table.of(Texts.of([]), {})
    splits = sheet.columns.pop(SPLIT)
    paths = sheet.texts("file_name")
    if len(files) == 1:  # one list for several splits' folders
        homes = pc.replace_substring_regex(paths, r"[^/\\]*$", "").dictionary_encode()
        found = [
            None if re.match(r"/|\w:", home) else _split_in(re.split(r"[/\\]", home))
            for home in homes.dictionary.to_pylist()
        ]
        if all(found):
            splits = pa.array([place[0] for place in found if place], TEXT).take(homes.indices)
    name_columns(sheet, chosen_columns(columns, list(sheet.columns)))
    if all(file.suffix == ".csv" for file in files):
        words = ("id", "text", "split")
        sheet.columns = {name: cells if name in words else typed(cells) for name, cells in sheet.columns.items()}
    sheet.identify_by(paths)
    add_splits(sheet, splits)
    return sheet.table(paths, paths_near(root or folder, None), source=folder if path.is_dir() else None)


def _listed(folder: Path, files: dict[Path, str], problems: Problems, encoding: str) -> Iterator[Block]:
    """The sound rows of each list, with paths that start at `folder`."""
    for file, split in files.items():
        if file.suffix == ".csv":
            sheet = Sheet(file, problems, delimited_blocks(file, problems, encoding, is_header))
        else:
            sheet = Sheet(file, problems, json_blocks(file, problems, encoding))
        paths = sheet.texts("file_name", needed=True)
        if file.parent != folder:
            home, slash = pa.scalar(str(file.parent.relative_to(folder)), TEXT), pa.scalar("/", TEXT)
            paths = pc.if_else(matches(paths, r"^(/|\w:)"), paths, pc.binary_join_element_wise(home, paths, slash))
        rows = sheet.settle()
        columns = sheet.columns | {"file_name": paths, SPLIT: pa.repeat(pa.scalar(split, TEXT), len(sheet))}
        lines = sheet.lines * (len(files) == 1)  # a line's number says nothing without its file
        yield kept(lines, rows), {name: kept(values, rows) for name, values in columns.items()}
