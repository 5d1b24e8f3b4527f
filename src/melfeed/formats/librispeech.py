"""LibriSpeech: `SUBSET/SPEAKER/CHAPTER` folders of recordings, each with a `.trans.txt`."""

import re
from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.table import Table
from melfeed.formats.gathering import TEXT
from melfeed.formats.problems import Problems
from melfeed.formats.sheet import Sheet, matches
from melfeed.formats.sniffing import glance
from melfeed.formats.trees import Record, folders, is_audio, record_sheet, stem, tree_table
from melfeed.io.lines import read_lines

LOOKS_LIKE = "folders of recordings, each with a .trans.txt"
GENERALITY = 3

_SUBSET = re.compile(r"(train|dev|test)-.*")


def recognise(path: Path) -> bool:
    return any(file.name.endswith(".trans.txt") for file in glance(path, 4))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    return tree_table(path, root, with_splits(record_sheet(path, problems, _records(path, problems, encoding))))


def chapter_of(folder: Path, utterance: str) -> Record:
    """What an utterance's name and its chapter's folder say."""
    speaker, chapter, *_ = *re.split("[-_]", utterance), None
    subset = folder.parent.parent.name
    return {"speaker": speaker, "chapter": chapter, "subset": subset if _SUBSET.fullmatch(subset) else None}


def with_splits(sheet: Sheet) -> Sheet:
    """Where there are subsets to train on and others, the first are the split `train`, and the others their own."""
    if (subsets := sheet.columns.get("subset")) is not None:
        training = matches(subsets, "^train") | ~matches(subsets, ".")
        if training.any() and not training.all():
            sheet.columns["split"] = pc.if_else(training, pa.scalar("train", TEXT), subsets)
    return sheet


def _records(top: Path, problems: Problems, encoding: str) -> Iterator[Record]:
    for folder, names in folders(top):
        # Where a wav has been made beside each FLAC, the original is read.
        sounds = {stem(name): name for name in reversed(names) if is_audio(name)}
        listed = set()
        for file in (folder / name for name in names if name.endswith(".trans.txt")):
            for number, line in read_lines(file, encoding=encoding):
                utterance, text, *_ = *line.split(None, 1), ""
                if problems.is_new(file, number, utterance):
                    listed.add(utterance)
                    audio = f"{folder}/{sounds.get(utterance, utterance + '.flac')}"
                    yield {"id": utterance, "audio": audio, "text": text, **chapter_of(folder, utterance)}
        for utterance in sorted(sounds.keys() - listed):
            yield {"id": utterance, "audio": f"{folder}/{sounds[utterance]}"}
