"""Parakeet's DeepVoice3: `train.txt`, with lines of `linear.npy|mel.npy|frames|text`, then perhaps `|speaker`."""

import re
from pathlib import Path

import numpy as np

from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.problems import Problems
from melfeed.formats.records import commonest, count
from melfeed.formats.references import FileArrays, References, Source, reader_near
from melfeed.formats.sniffing import first_line
from melfeed.io.lines import read_lines
from melfeed.options import whole

LOOKS_LIKE = "train.txt, with lines of linear.npy|mel.npy|frames|text"

_LINE = re.compile(r"[^|]*\.npy\s*\|")
_COLUMNS = {4: "linear|mel|frames|text", 5: "linear|mel|frames|text|speaker"}


def recognise(path: Path) -> bool:
    return bool(_LINE.match(first_line(_the_list(path))))


def read(
    path: Path,
    root: Path | None,
    problems: Problems,
    *,
    speaker_id: int | None = None,
    encoding: str = "utf-8",
    keep_all_data_on_mem: bool = False,
) -> Table:
    """`speaker_id` keeps one speaker's lines, which makes a corpus of a single speaker."""
    file = _the_list(path)
    lines = [(n, [cell.strip() for cell in line.split("|")]) for n, line in read_lines(file, encoding=encoding)]
    if not lines:
        raise DataError(f"{file} lists no utterances. It needs lines of {_COLUMNS[4]}.")
    width = commonest((5 if len(cells) > 4 and cells[-1][:1].isdigit() else 4 for _, cells in lines), 4)
    rows: list[tuple[str, list[str], int]] = []
    for number, cells in lines:
        utterance = cells[1].replace("\\", "/").rpartition("/")[2].removesuffix(".npy") if len(cells) > 1 else ""
        try:
            speaker = _speaker(cells, width)
        except DataError as error:
            problems.add(file, number, error.reason, utterance[:60])
            continue
        if problems.is_new(file, number, utterance):
            rows.append((utterance, cells, speaker))
    if speaker_id is not None:
        speakers = sorted({speaker for _, _, speaker in rows})
        if width == 4 or whole("speaker_id", speaker_id, 0) not in speakers:
            found = "no column of speakers. Leave it out" if width == 4 else f"only the speakers {listing(speakers)}"
            raise OptionError(f"speaker_id={speaker_id!r}, but {file} has {found}.")
        rows = [row for row in rows if row[2] == speaker_id]
    ids = Texts.of(utterance for utterance, _, _ in rows)
    source = Source(reader_near(file.parent, root, keep_all_data_on_mem), "npy")
    columns: dict[str, Column] = {"text": Texts.of(cells[3] for _, cells, _ in rows)}
    for name, place in (("mel", 1), ("linear", 0)):
        columns[name] = FileArrays(name, ids, References([cells[place] for _, cells, _ in rows], source))
    if width == 5:
        columns["speaker"] = Numbers(np.array([speaker for _, _, speaker in rows], np.int64))
    return Table.of(ids, columns, source=path if path.is_dir() else None)


def _the_list(path: Path) -> Path:
    return path / "train.txt" if path.is_dir() else path


def _speaker(cells: list[str], width: int) -> int:
    """Check a line's cells, and return its speaker: 0 where there is no such column."""
    if len(cells) != width:
        raise DataError(f"it has {len(cells)} columns, not {width}. Write {_COLUMNS[width]}, with no | in the text.")
    if not cells[0]:
        raise DataError("its first column is empty. Name the file of its linear spectrogram there.")
    count("third column", cells[2])
    return count("speaker", cells[4]) if width == 5 else 0
