"""A folder of recordings, at any depth, with or without a `.txt` or `.lab` of the same name for each."""

import re
import warnings
from collections.abc import Iterator
from pathlib import Path

from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, listing
from melfeed.formats.problems import Problems
from melfeed.formats.sniffing import first_line, glance, head, manifests
from melfeed.formats.trees import Record, folders, is_audio, record_sheet, stem, transcript, tree_table
from melfeed.io.urls import names_in

LOOKS_LIKE = "a folder of recordings, with or without a .txt or .lab for each"
GENERALITY = 5

_TEXTS = (".txt", ".lab")
_MANIFEST = re.compile(r".*\.(csv|tsv|jsonl?|jsonl\.gz|list|scp|parquet|transcription|done\.data)|text")
_NO_LAYOUT = (".transcription", ".done.data")  # Sphinx's and Festival's
_LISTS = (".csv", ".tsv", ".json", ".jsonl", ".list")
_WORD = re.compile(r"\.\w+")
_NOTES = re.compile(r"(?i)readme|licen[cs]e|copying|notice")
_SURE_MANIFEST = re.compile(
    r"metadata\.(csv|tsv|jsonl)|(.*manifest.*|cuts.*)\.jsonl?(\.gz)?|data\.list|(wav|feats)\.scp|utt2spk|melfeed\.json"
)
# Labels with times are alignments, and a key before bracketed numbers is a Kaldi archive.
_NOT_SPEECH = re.compile(r"[\d.]+\s+[\d.]+\s+\S+.*\s[\d.]+\s+[\d.]+\s+\S|\S+\s+\[(\s+-?\d[\d.e+-]*){2}\s")


def recognise(path: Path) -> bool:
    """This is the last resort, so a manifest that is here was too malformed for its own layout to know it."""
    if not any(is_audio(file.name) for file in glance(path, 6)):
        return False
    names = sorted(names_in(path))
    stems = {stem(name) for name in names if is_audio(name)}  # a JSON file for each recording lists nothing
    lists = manifests(
        path, _LISTS, lambda file: file.stem not in stems and any(map(is_audio, _WORD.findall(head(file))))
    )
    if name := next(filter(_SURE_MANIFEST.fullmatch, names), None) or next((file.name for file in lists), None):
        start = first_line(path / name)
        raise DataError(
            f"{path / name} fits no layout: it {f'starts {start!r:.80}' if start else 'is empty or cannot be read'}. "
            "Mend it, name its layout with format=, or pass format='audiofolder' to read the recordings without it."
        )
    return True


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    """Recordings in several folders get the field `folder`."""
    unread: list[str] = []
    sheet = record_sheet(path, problems, _records(path, unread, problems, encoding))
    if "folder" in sheet.columns and len(sheet.columns["folder"].unique()) == 1:
        del sheet.columns["folder"]
    if unread and "text" not in sheet.columns:
        if known := [name for name in unread if not name.endswith(_NO_LAYOUT)]:
            remedy = f"If one of these lists them, open it instead: {listing(known)}."
        else:
            remedy = f"No layout reads {listing(unread)}: write each text to a .txt of its recording's name."
        warnings.warn(f"{path} is read as bare recordings, with no text. {remedy}", MelfeedWarning, stacklevel=4)
    return tree_table(path, root, sheet)


def _records(top: Path, unread: list[str], problems: Problems, encoding: str) -> Iterator[Record]:
    tree = [(folder.relative_to(top).as_posix(), names) for folder, names in folders(top)]
    texts: dict[str, list[tuple[str, str]]] = {}
    # TIMIT, known by its .PHN files, starts a transcript with its first and last sample.
    timit = {(folder, stem(name)) for folder, names in tree for name in names if name.lower().endswith(".phn")}
    owners: dict[str, set[str]] = {}
    for folder, names in tree:
        unread += [f"{folder}/{name}".removeprefix("./") for name in names if _MANIFEST.fullmatch(name)]
        for name in names:
            if name.lower().endswith(_TEXTS):
                texts.setdefault(stem(name), []).append((folder, name))
            elif is_audio(name):
                owners.setdefault(stem(name), set()).add(folder)
    orphans = (files for name, files in texts.items() if name not in owners and not _NOTES.match(name))
    unread += [
        f"{folder}/{name}".removeprefix("./")
        for files in orphans
        for folder, name in files
        if not name.endswith(".lab")
    ]
    for folder, names in tree:
        for name in filter(is_audio, names):
            found = texts.get(stem(name), [])
            # A transcript in another folder, as with wav/ and txt/, counts only if it can be no other recording's.
            alone = len(owners[stem(name)]) == 1 and len({home for home, _ in found}) == 1
            files = [top / home / file for home, file in reversed(found) if home == folder or alone]
            read = (transcript(file, problems, encoding) for file in files)
            text = next((text for text in read if text is not None and not _NOT_SPEECH.match(text[:1000])), None)
            if text and (folder, stem(name)) in timit:
                text = re.sub(r"^\d+ \d+ ", "", text)
            yield {"audio": f"{folder}/{name}".removeprefix("./"), "text": text, "folder": folder}
