"""LJSpeech and the many lists modelled on it: lines of `id|text|normalised text`, with audio in `wavs`."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melfeed.corpus.audio import AudioFiles
from melfeed.corpus.columns import Column, Numbers, Texts
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats import table
from melfeed.formats.ljspeech_columns import guessed, header_of, unquoted
from melfeed.formats.namesakes import SAME_FILE
from melfeed.formats.problems import Problems
from melfeed.formats.sniffing import first_line
from melfeed.formats.trees import AUDIO_SUFFIXES, is_audio
from melfeed.io.lines import read_lines
from melfeed.io.paths import PathResolver
from melfeed.io.urls import SECRETS, exists

LOOKS_LIKE = "metadata.csv, or another list with lines of id|text"

_SUFFIXES = (*AUDIO_SUFFIXES, ".WAV")
_OTHERS = (".scp", ".tar", ".parquet", ".arrow")
_RESERVED = ("audio", "rate")
_NUMBER = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?")
_KINDS = {"speaker": "a name or a number", "split": "one, such as train", "weight": "a number, with a decimal point"}

Line = tuple[int, list[str]]


def recognise(path: Path) -> bool:
    if path.is_dir():
        return any(recognise(file) for file in _lists(path) if file.is_file())
    first, bar, _ = first_line(path).partition("|")
    if not bar:
        return path.name == "metadata.csv" and not table.lists_audio(path)
    foreign = path.suffix in _OTHERS or re.search(r"^[{\[]|[\x01-\x08\x0e-\x1f]", first)
    return (path.match("metadata*.csv") or not foreign) and not first.strip().endswith(".npy")


def read(
    path: Path, root: Path | None, problems: Problems, *, columns: Sequence[str] | None = None, encoding: str = "utf-8"
) -> Table:
    """`columns` names each column: "id", "text", "normalized", "speaker", "" to skip it, or a field of your own."""
    file = _the_list(path)
    names, lines = _named_lines(file, problems, columns, encoding)
    folder = root or file.parent
    paths, files = PathResolver(folder / "wavs", folder), [cells[names.index("id")] for _, cells in lines]
    ids = _ids(files, lambda first, k: problems.add(file, lines[k][0], SAME_FILE.format(files[k], files[first])), paths)
    kept = [k for k, (number, _) in enumerate(lines) if problems.is_new(file, number, ids[k])]
    values = {name: [lines[k][1][place] for k in kept] for place, name in enumerate(names) if name}
    for name in values.keys() & _KINDS:
        for k, cell in zip(kept, values[name], strict=True):
            if not cell or (name == "weight" and not _NUMBER.fullmatch(cell)):
                problems.add(file, lines[k][0], f"its {name} is {cell!r}. Give it {_KINDS[name]}.", ids[k])
    audio = AudioFiles(texts := Texts.of(ids[k] for k in kept), _Finder(Texts.of(values.pop("id")), paths))
    if normalized := values.pop("normalized", None):
        values["text"] = [text or raw for text, raw in zip(normalized, values.get("text", normalized), strict=True)]
    fields = {name: _column(name, cells) for name, cells in values.items()}
    return Table.of(texts, fields | audio.columns(), source=path if path.is_dir() else folder / "wavs")


def _named_lines(
    file: Path, problems: Problems, columns: Sequence[str] | None, encoding: str
) -> tuple[list[str], list[Line]]:
    """The columns' names, and the lines that have so many cells."""
    numbered = [(number, line) for number, line in read_lines(file, encoding=encoding) if line.strip("| ")]
    rows = unquoted([[cell.strip() for cell in line.split("|")] for _, line in numbered])
    lines = [(number, cells) for (number, _), cells in zip(numbered, rows, strict=True)]
    header = header_of(rows[0]) if rows else None
    if not (lines := lines[1:] if header else lines):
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
    return names, lines


def _column(name: str, cells: list[str]) -> Column:
    """Weights are numbers, and so are speakers that are all numbered."""
    if name == "weight":
        return Numbers(np.array([float(cell) if _NUMBER.fullmatch(cell) else 1 for cell in cells]))
    if name == "speaker" and cells and all(re.fullmatch(r"0|[1-9][0-9]{0,5}", cell) for cell in cells):
        return Numbers(np.array([int(cell) for cell in cells]))
    return Texts.of(cells)


def _lists(folder: Path) -> list[Path]:
    return [folder / "metadata.csv"] if (folder / "metadata.csv").exists() else sorted(folder.glob("metadata*.csv"))


def _the_list(path: Path) -> Path:
    if not path.is_dir():
        return path
    if len(lists := _lists(path)) != 1:
        raise OptionError(f"{path} has no metadata.csv. Open the list itself{(lists and ': ' + listing(lists)) or ''}.")
    return lists[0]


def _guessed(file: Path, lines: list[Line], width: int) -> list[str]:
    others, certain = guessed([[cells[place] for _, cells in lines] for place in range(1, width)])
    names = ["id", *others]
    if not certain:
        raise OptionError(
            f"{file}, line {lines[0][0]}: cannot tell what the columns of {'|'.join(lines[0][1])!r:.120} hold. Add a "
            f"header line, or name them: perhaps columns={names} (--columns {','.join(names)}), where '' skips one."
        )
    return names


def _ids(names: list[str], same_file: Callable[[int, int], None], paths: PathResolver) -> list[str]:
    """A file's stem is its id, unless that would not tell two folders' files apart."""
    bare = [re.sub(SECRETS, r"\1\2", name) if "://" in name else name for name in names]
    files = list(map(is_audio, bare))
    whole = [
        name.rpartition(".")[0].replace("\\", "/") if file else name for name, file in zip(bare, files, strict=True)
    ]
    stems = [path.rpartition("/")[2] if file else path for path, file in zip(whole, files, strict=True)]
    if len(set(stems)) == len(set(whole)):
        return stems
    first_rows: dict[str, int] = {}
    for row, name in enumerate(names):  # paths from another machine may have lost the folders that told them apart
        if whole[first := first_rows.setdefault(paths.resolve(name), row)] != whole[row]:
            same_file(first, row)
    return whole


@dataclass(frozen=True)
class _Finder:
    """Finds a row's recording: the file that it names or, for a bare id, the first with a known suffix."""

    names: Texts
    paths: PathResolver

    def __call__(self, row: int) -> str:
        name = self.names.get(row)
        if is_audio(name) or "://" in name:
            return self.paths.resolve(name)
        if exists(usual := self.paths.likeliest(name + _SUFFIXES[0])):
            return usual
        candidates = (self.paths.resolve(name + suffix) for suffix in _SUFFIXES)
        return next(filter(exists, candidates), None) or usual
