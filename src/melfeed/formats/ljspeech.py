"""LJSpeech and the many lists modelled on it: lines of `id|text|normalised text`, with audio in `wavs`."""

import os
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from melfeed.corpus.audio import AudioFiles
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.problems import Problems
from melfeed.formats.sniffing import first_line
from melfeed.io.lines import read_lines
from melfeed.io.paths import PathResolver

LOOKS_LIKE = "metadata.csv, or another list with lines of id|text"

_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus", ".sph", ".WAV")
_HEADINGS = {
    "id": "id utt utt_id utterance name file filename file_name file_path path "
    "audio audio_file audio_path wav wav_filename",
    "text": "text sentence transcript transcription raw_text",
    "normalized": "normalized normalised normalized_text normalised_text text_normalized normalized_transcription",
    "speaker": "speaker speaker_name speaker_id spk spk_id",
}
_ROLES = {heading: role for role, headings in _HEADINGS.items() for heading in headings.split()}
_RESERVED = ("audio", "rate")

Line = tuple[int, list[str]]


def recognise(path: Path) -> bool:
    if path.is_dir():
        return any(recognise(file) for file in _lists(path) if file.is_file())
    first, bar, _ = first_line(path).partition("|")
    return path.name == "metadata.csv" or (
        bool(bar) and not first.startswith("{") and not first.strip().endswith(".npy")
    )


def read(
    path: Path, root: Path | None, problems: Problems, *, columns: Sequence[str] | None = None, encoding: str = "utf-8"
) -> Table:
    """`columns` names each column: "id", "text", "normalized", "speaker", "" to skip it, or a field of your own."""
    file = _the_list(path)
    lines = [
        (number, [cell.strip() for cell in line.split("|")]) for number, line in read_lines(file, encoding=encoding)
    ]
    header = _header(lines[0][1]) if lines else None
    lines = lines[1:] if header else lines
    if not lines:
        raise DataError(f"{file} lists no utterances. It needs lines of id|text.")
    names = header if columns is None else list(columns)
    width = len(names) if names else Counter(len(cells) for _, cells in lines).most_common(1)[0][0]
    if width < 2 and columns is None:
        raise DataError(f"{file}, line {lines[0][0]}: {lines[0][1][0]!r:.60} has no |. Separate id and text with one.")
    for number, cells in lines:
        if len(cells) != width:
            message = f"it has {len(cells)} columns, not {width}. Separate columns with |, and keep | out of the text."
            problems.add(file, number, message, cells[0][:60])
    lines = [line for line in lines if len(line[1]) == width]
    names = names or _guessed(file, lines, width)
    given = [name for name in names if name]
    if "id" not in names or len(set(given)) < len(given) or set(given) & set(_RESERVED):
        raise OptionError(f"{file}: columns={names} must hold 'id', no name twice, and none of {listing(_RESERVED)}.")
    ids = _ids([cells[names.index("id")] for _, cells in lines])
    kept = [k for k, (number, _) in enumerate(lines) if problems.is_new(file, number, ids[k])]
    values = {name: [lines[k][1][place] for k in kept] for place, name in enumerate(names) if name}
    folder = root or file.parent
    audio = AudioFiles(
        texts := Texts.of(ids[k] for k in kept),
        _Finder(Texts.of(values.pop("id")), PathResolver(folder / "wavs", folder)),
    )
    if normalized := values.pop("normalized", None):
        values["text"] = [text or raw for text, raw in zip(normalized, values.get("text", normalized), strict=True)]
    fields: dict[str, Column] = {name: Texts.of(column) for name, column in values.items()}
    return Table.of(texts, fields | audio.columns(), source=path if path.is_dir() else folder / "wavs")


def _lists(folder: Path) -> list[Path]:
    return [folder / "metadata.csv"] if (folder / "metadata.csv").exists() else sorted(folder.glob("metadata*.csv"))


def _the_list(path: Path) -> Path:
    if not path.is_dir():
        return path
    if len(lists := _lists(path)) != 1:
        raise OptionError(f"{path} has no metadata.csv. Open the list itself{(lists and ': ' + listing(lists)) or ''}.")
    return lists[0]


def _header(cells: list[str]) -> list[str] | None:
    """The columns' names, if this line gives them."""
    names = [_ROLES.get(name := re.sub(r"[\s-]+", "_", cell.lower()), name) for cell in cells]
    if "id" not in names or not {"text", "normalized"} & set(names):
        return None
    if names.count("text") == 2 and "normalized" not in names:
        names[names.index("text", names.index("text") + 1)] = "normalized"
    return names


def _guessed(file: Path, lines: list[Line], width: int) -> list[str]:
    """The names of columns that have no header: a speaker is the one whose few values repeat."""
    others = [[cells[place] for _, cells in lines] for place in range(1, width)]
    repeating = [place for place, column in enumerate(others) if 2 * len(set(column)) <= len(column) and any(column)]
    speaker = repeating if len(repeating) == 1 and width > 2 else []
    texts = [column for place, column in enumerate(others) if place not in speaker]
    if len(texts) == 1 or (len(texts) == 2 and _same_words(*texts)):
        names = ["text", "normalized"][: len(texts)]
        for place in speaker:
            names.insert(place, "speaker")
        return ["id", *names]
    example = ["id", "speaker", "text", *[""] * (width - 3)]
    raise OptionError(
        f"{file}, line {lines[0][0]}: cannot tell what the columns of {'|'.join(lines[0][1])!r:.120} hold. "
        f"Name them, as in columns={example} (--columns {','.join(example)}), or add a header line."
    )


def _same_words(raw: list[str], normalized: list[str]) -> bool:
    """Whether the second column can be the first, normalised, rather than one of them a label such as a speaker."""

    def labels(column: list[str]) -> bool:
        return any(column) and all(text.isascii() and " " not in text for text in column)

    pairs = zip(raw, normalized, strict=True)
    return labels(raw) == labels(normalized) == False or any(a.lower() == b.lower() or not b for a, b in pairs)  # noqa: E712


def _ids(names: list[str]) -> list[str]:
    """A file's stem is its id, unless that would not tell two folders' files apart."""
    files = [name.lower().endswith(_SUFFIXES) for name in names]
    paths = [
        name.rpartition(".")[0].replace("\\", "/") if file else name for name, file in zip(names, files, strict=True)
    ]
    stems = [path.rpartition("/")[2] if file else path for path, file in zip(paths, files, strict=True)]
    return stems if len(set(stems)) == len(set(paths)) else paths


@dataclass(frozen=True)
class _Finder:
    """Finds a row's recording: the file that it names or, for a bare id, the first with a known suffix."""

    names: Texts
    paths: PathResolver

    def __call__(self, row: int) -> str:
        name = self.names.get(row)
        if name.lower().endswith(_SUFFIXES):
            return self.paths.resolve(name)
        candidates = (self.paths.resolve(name + suffix) for suffix in _SUFFIXES)
        return next(filter(os.path.exists, candidates), None) or self.paths.likeliest(name + _SUFFIXES[0])
