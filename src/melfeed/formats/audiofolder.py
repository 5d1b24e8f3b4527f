"""A folder of recordings, at any depth, with or without a `.txt` or `.lab` of the same name for each."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from melfeed.corpus.table import Table
from melfeed.errors import MelfeedWarning, listing
from melfeed.formats.problems import Problems
from melfeed.formats.sniffing import glance
from melfeed.formats.trees import Record, folders, is_audio, record_sheet, stem, transcript, tree_table

LOOKS_LIKE = "a folder of recordings, with or without a .txt or .lab for each"
GENERALITY = 5

_TEXTS = (".txt", ".lab")
_MANIFEST = re.compile(r".*\.(csv|tsv|jsonl?|jsonl\.gz|list|scp|parquet|transcription)")
_TIMED = re.compile(r"[\d.]+\s+[\d.]+\s+\S+.*\s[\d.]+\s+[\d.]+\s+\S")  # labels with times, which are alignments


def recognise(path: Path) -> bool:
    return any(is_audio(file.name) for file in glance(path, 6))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    """Recordings in several folders get the field `folder`."""
    unread: list[str] = []
    sheet = record_sheet(path, problems, _records(path, unread, problems, encoding))
    if "folder" in sheet.columns and len(sheet.columns["folder"].unique()) == 1:
        del sheet.columns["folder"]
    if unread and "text" not in sheet.columns:
        message = f"{path} is read as bare recordings, with no text. If one of these lists them, open it instead: "
        warnings.warn(f"{message}{listing(unread)}.", MelfeedWarning, stacklevel=4)
    return tree_table(path, root, sheet)


def _records(top: Path, unread: list[str], problems: Problems, encoding: str) -> Iterator[Record]:
    tree = [(folder.relative_to(top).as_posix(), names) for folder, names in folders(top)]
    texts: dict[str, list[tuple[str, str]]] = {}
    owners: dict[str, set[str]] = {}
    for folder, names in tree:
        unread += [f"{folder}/{name}".removeprefix("./") for name in names if _MANIFEST.fullmatch(name)]
        for name in names:
            if name.lower().endswith(_TEXTS):
                texts.setdefault(stem(name), []).append((folder, name))
            elif is_audio(name):
                owners.setdefault(stem(name), set()).add(folder)
    for folder, names in tree:
        for name in filter(is_audio, names):
            found = texts.get(stem(name), [])
            # A transcript in another folder, as with wav/ and txt/, counts only if it can be no other recording's.
            alone = len(owners[stem(name)]) == 1 and len({home for home, _ in found}) == 1
            files = [top / home / file for home, file in reversed(found) if home == folder or alone]
            read = (transcript(file, problems, encoding) for file in files)
            text = next((text for text in read if text is not None and not _TIMED.match(text[:1000])), None)
            yield {"audio": f"{folder}/{name}".removeprefix("./"), "text": text, "folder": folder}
