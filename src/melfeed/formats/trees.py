"""Corpora that have no manifest: recordings in folders, with their transcripts in files nearby."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, cast

import numpy as np
import pyarrow as pa

from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, OptionError, listing
from melfeed.formats.gathering import ROWS_AT_ONCE, TEXT, Block
from melfeed.formats.problems import Problems
from melfeed.formats.sheet import Sheet
from melfeed.io.lines import read_lines
from melfeed.io.paths import PathResolver
from melfeed.io.remote_files import fetch_ahead
from melfeed.io.urls import Url

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".aiff", ".aif", ".au", ".m4a")

Record = Mapping[str, str | None]


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def stem(name: str) -> str:
    return name.rpartition(".")[0]


def folders(top: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each folder of a tree, once even if links lead to it again, with its files that are not hidden, in order."""

    def fail(error: OSError) -> None:
        raise error

    if not top.is_dir():
        raise OptionError(f"{top} is a file, and this layout is a folder. Open the folder.")
    seen = set()
    tree: Any = top.walk() if isinstance(top, Url) else os.walk(top, onerror=fail, followlinks=True)
    for here, inner, files in tree:
        if (real := here if isinstance(here, Url) else os.path.realpath(here)) in seen:
            inner.clear()
            continue
        seen.add(real)
        inner[:] = sorted(name for name in inner if name[0] != "." and name != "__MACOSX")
        yield (
            cast(Path, here) if isinstance(here, Url) else Path(here),
            sorted(name for name in files if name[0] != "."),
        )


def transcript(file: Path, problems: Problems, encoding: str) -> str | None:
    """A file's lines as one. None, with a problem noted, if it is not text."""
    try:
        return " ".join(line for _, line in read_lines(file, encoding=encoding))
    except DataError as error:
        problems.add(file, None, error.reason.removeprefix(str(file)).lstrip(",: "))
        return None


def warn_left_out(place: Path, names: list[str], what: str) -> None:
    if names:
        message = f"{place}: {what} are left out: {listing(names)}."
        warnings.warn(message, MelfeedWarning, stacklevel=2)


def record_sheet(place: Path, problems: Problems, records: Iterable[Record]) -> Sheet:
    """A sheet of records. If some have a `text`, those that have none are left out, with a warning."""
    if isinstance(place, Url):
        fetch_ahead(place, (".txt", ".lab"))
    sheet = Sheet(place, problems, _blocks(iter(records)))
    if "id" in sheet.columns:
        sheet.identify(sheet.texts("id"))
    if (texts := sheet.columns.get("text")) is not None and texts.null_count:
        lacking = texts.is_null()
        names = sheet.columns["audio"] if sheet.ids is None else sheet.ids
        warn_left_out(place, names.filter(lacking).to_pylist(), "recordings with no transcript")
        sheet.sound &= ~lacking.to_numpy(zero_copy_only=False)
    return sheet


def tree_table(top: Path, root: Path | None, sheet: Sheet) -> Table:
    """The corpus of a sheet whose `audio` holds paths."""
    if root is not None:
        raise OptionError(f"root={str(root)!r} has no use: the recordings are found in {top}. Leave it out.")
    paths = sheet.texts("audio")
    if sheet.ids is None:
        sheet.identify_by(paths)
    return sheet.table(paths, PathResolver(top), source=top)


def _blocks(records: Iterator[Record]) -> Iterator[Block]:
    while block := list(islice(records, ROWS_AT_ONCE)):
        names = dict.fromkeys(name for record in block for name, value in record.items() if value is not None)
        try:
            columns = {name: pa.array([record.get(name) for record in block], TEXT) for name in names}
        except UnicodeEncodeError as error:
            raise DataError(f"{error.object!r:.200} is not Unicode text. Rename its file.") from None
        yield np.zeros(len(block), np.int64), columns
