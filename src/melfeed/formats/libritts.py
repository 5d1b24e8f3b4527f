"""LibriTTS and LibriTTS-R: LibriSpeech's folders, with a `.normalized.txt` beside each recording."""

from collections.abc import Iterator
from pathlib import Path

from melfeed.corpus.table import Table
from melfeed.formats.librispeech import chapter_of, with_splits
from melfeed.formats.problems import Problems
from melfeed.formats.sniffing import glance
from melfeed.formats.trees import Record, folders, is_audio, record_sheet, stem, transcript, tree_table

LOOKS_LIKE = "folders of recordings, each with a .normalized.txt"
GENERALITY = 2  # LibriSpeech may lie beside it

_TEXTS = {"text": ".normalized.txt", "raw_text": ".original.txt"}


def recognise(path: Path) -> bool:
    return any(file.name.endswith(_TEXTS["text"]) for file in glance(path, 4))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    return tree_table(path, root, with_splits(record_sheet(path, problems, _records(path, problems, encoding))))


def _records(top: Path, problems: Problems, encoding: str) -> Iterator[Record]:
    for folder, names in folders(top):
        present = set(names)
        for name in filter(is_audio, names):
            files = {field: file for field, suffix in _TEXTS.items() if (file := stem(name) + suffix) in present}
            texts = {field: transcript(folder / file, problems, encoding) for field, file in files.items()}
            yield {"id": stem(name), "audio": f"{folder}/{name}", **texts, **chapter_of(folder, stem(name))}
