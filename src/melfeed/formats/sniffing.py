"""A look at the start of a file, to recognise its layout."""

import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from melfeed.errors import DataError, OptionError, listing
from melfeed.io.files import open_text
from melfeed.io.urls import Url, names_in

JSON_SUFFIXES = (".json", ".jsonl", ".json.gz", ".jsonl.gz")

_CHARACTERS = 1 << 16
_MOST_TRIED = 50  # files of the right name, so that a folder with one beside each recording is still quick
_GLANCE = 200  # entries of a folder, and folders in all


def head(path: Path) -> str:
    """The start of a file, read so leniently that ASCII shows through any encoding. Empty if there is no such file."""
    if isinstance(path, Url) and not path.is_file():  # which a listing tells with no request
        return ""
    try:
        with open_text(path, "utf-8-sig", "ignore") as file:
            return file.read(_CHARACTERS).replace("\0", "").lstrip()
    except DataError, EOFError, OSError, zlib.error:
        return ""


def first_line(path: Path) -> str:
    """The first line that is not blank."""
    return head(path).partition("\n")[0].rstrip()


def has_keys(path: Path, *keys: str) -> bool:
    """Whether a file starts as JSON does, with these keys, which are patterns."""
    start = head(path)
    return start.startswith(("{", "[")) and all(re.search(f'"(?:{key})"\\s*:', start) for key in keys)


def manifests(path: Path, suffixes: tuple[str, ...], fits: Callable[[Path], bool]) -> list[Path]:
    """`path` if it is a file that fits, or the files in it that have one of the suffixes and fit."""
    if not path.is_dir():
        return [path] if fits(path) else []
    names = sorted(name for name in names_in(path) if name.endswith(suffixes) and name[0] != ".")
    return [path / name for name in names[:_MOST_TRIED] if fits(path / name)]


def glance(folder: Path, depth: int) -> Iterator[Path]:
    """Some of the files down to `depth` folders below this one: a bounded number, however large the tree."""
    waiting = [(folder, 0)]
    for _ in range(_GLANCE):
        if not waiting:
            return
        here, level = waiting.pop()
        with suppress(OSError), _entries(here) as entries:
            for entry in islice(entries, _GLANCE):
                if entry.name[0] != "." and not entry.is_dir():
                    yield here / entry.name
                elif entry.name[0] != "." and level < depth:
                    waiting.append((here / entry.name, level + 1))


def _entries(folder: Path | Url) -> Any:
    return nullcontext(folder.iterdir()) if isinstance(folder, Url) else os.scandir(folder)


def only_manifest(path: Path, found: Sequence[Path], wanted: str) -> Path:
    """`path` if it is a file, or else the one manifest `found` in that folder."""
    if not path.is_dir():
        return path
    if not found:
        raise OptionError(f"{path} holds no {wanted}. Open the file itself.")
    if len(found) > 1:
        raise OptionError(
            f"{path} holds several manifests: {listing([file.name for file in found])}. Open one of them."
        )
    return found[0]
