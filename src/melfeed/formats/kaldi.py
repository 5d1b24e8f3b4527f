"""Kaldi data directories: `wav.scp` or `feats.scp`, with any of `segments`, `text`, `utt2spk` and `utt2NAME`."""

import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melfeed.corpus.clips import Clips, Origin, Parts
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, OptionError
from melfeed.formats.gathering import Arrow
from melfeed.formats.kaldi_tables import joined, keyed, places, taken
from melfeed.formats.problems import Problems
from melfeed.formats.references import FileArrays, References, Source, paths_near, reader_near
from melfeed.formats.sheet import Sheet, blank, kept, matches, texts_of, typed
from melfeed.io.paths import PathResolver
from melfeed.io.sources import Command

LOOKS_LIKE = "a data directory with wav.scp or feats.scp"
GENERALITY = 1

_LISTS = ("wav.scp", "feats.scp")
_MEASURED = ("dur", "num_frames", "num_samples", "fs")  # these come from the recordings and arrays themselves


def recognise(path: Path) -> bool:
    return path.name in (*_LISTS, "segments") or any((path / name).is_file() for name in _LISTS)


def read(
    path: Path, root: Path | None, problems: Problems, *, allow_commands: bool = False, encoding: str = "utf-8"
) -> Table:
    """With `allow_commands`, an entry of wav.scp that ends in a bar is run by the shell when its audio is needed."""
    if not isinstance(allow_commands, bool):
        raise OptionError(f"allow_commands={allow_commands!r} must be True or False.")
    folder = path if path.is_dir() else path.parent
    wavs, feats = (folder / name if (folder / name).is_file() else None for name in _LISTS)
    recordings = _recordings(wavs, problems, encoding, allow_commands, feats is not None) if wavs else None
    sources, parts, features = None, None, None
    if recordings is None:
        if feats is None:
            raise OptionError(f"{folder} has no wav.scp or feats.scp. Open the data directory that does.")
        sheet = keyed(feats, problems, encoding, "location")
        features = sheet.texts("location", needed=True)
    elif (folder / "segments").is_file():
        sheet, sources, parts = _segments(folder / "segments", recordings, encoding)
    else:
        sheet = recordings
    locations = None if recordings is None else recordings.texts("path")
    del recordings  # its ids may be as large as the utterances'
    if features is None and feats is not None:
        features = joined(sheet, feats, encoding)
    _add_fields(sheet, folder, encoding)

    def arrays(ids: Texts, rows: Integers | None) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        if features is not None:
            source = Source(reader_near(folder, root, False), "mat")
            columns["mel"] = FileArrays("mel", ids, References(texts_of(kept(features, rows)), source))
        if locations is not None:
            lines = rows if sources is None else kept(sources, rows)
            shell = str(root or Path.cwd()) if allow_commands else None
            origins = _Origins(texts_of(locations), lines, paths_near(folder, root), shell)
            columns |= Clips(ids, origins, parts if parts is None or rows is None else parts.take(rows)).columns()
        return columns

    return sheet.table(arrays=arrays, source=folder)


def _recordings(file: Path, problems: Problems, encoding: str, allowed: bool, spare: bool) -> Sheet | None:
    """wav.scp. None if it holds commands that may not run, but the corpus has features to go on with."""
    sheet = keyed(file, problems, encoding, "path")
    paths = sheet.columns["path"] = sheet.texts("path", needed=True)
    if not allowed and (commands := matches(paths, r"\|$")).any():
        row = int(commands.argmax())
        message = (
            f"{file}, line {sheet.lines[row]}: {paths[row].as_py()!r:.200} is a shell command, which is not run. "
            "If you trust this corpus, pass allow_commands=True (--allow-commands)."
        )
        if not spare:
            raise DataError(message)
        warnings.warn(f"{message} The corpus has its features, and no audio.", MelfeedWarning, stacklevel=5)
        return None
    return sheet


def _segments(file: Path, recordings: Sheet, encoding: str) -> tuple[Sheet, Integers | None, Parts]:
    """The utterances, each one's row in wav.scp, and its part of that recording."""
    sheet = keyed(file, recordings.problems, encoding, "recording", "start", "end", "channel")
    names = sheet.texts("recording", needed=True)
    if (rows := places(names, recordings)) is not None:
        sheet.refuse(rows < 0, lambda row: f"its recording {names[row].as_py()!r} is not in wav.scp. Add it there.")
    sheet.sound &= recordings.sound if rows is None else recordings.sound[rows]
    starts, ends = sheet.numbers("start"), sheet.numbers("end", least=-1)
    sheet.refuse(np.isnan(starts) != np.isnan(ends), lambda _: "it has a start and no end. Give both, in seconds.")
    channels = sheet.numbers("channel")
    chosen = None if np.isnan(channels).all() else np.nan_to_num(channels, nan=-1).astype(np.int32)
    return sheet, rows, sheet.parts(starts, np.where(ends == -1, np.nan, ends), chosen)


def _add_fields(sheet: Sheet, folder: Path, encoding: str) -> None:
    def filled(pattern: str) -> list[Path]:
        return [file for file in sorted(folder.glob(pattern)) if file.is_file() and file.stat().st_size]

    for file in filled("text"):
        sheet.columns["text"] = joined(sheet, file, encoding)
    for file in filled("utt2spk") or filled("utt2spk.scp"):
        speakers = sheet.columns["speaker"] = joined(sheet, file, encoding)
        sheet.refuse(blank(speakers), lambda _: "its line in utt2spk names no speaker. Give it one.")
    for file in filled("utt2*"):
        if (name := file.name[4:]) not in ("spk", *_MEASURED, *sheet.columns) and name.isidentifier():
            values: Arrow = joined(sheet, file, encoding, complete=False)
            sheet.columns[name] = values if name in ("split", "category") else typed(values)
    for file in filled("spk2gender") if "speaker" in sheet.columns else ():
        table = keyed(file, sheet.problems, encoding, "gender")
        sheet.columns.setdefault("gender", taken(table.texts("gender"), places(sheet.columns["speaker"], table)))


@dataclass(frozen=True)
class _Origins:
    """Each utterance's entry in wav.scp. `shell` is the folder in which commands run, if they may."""

    locations: Texts
    rows: Integers | None
    paths: PathResolver
    shell: str | None

    def __call__(self, row: int) -> Origin:
        location = self.locations.get(row if self.rows is None else int(self.rows[row]))
        if self.shell is not None and location.endswith("|"):
            return Command(location[:-1].strip(), self.shell)
        return self.paths.resolve(location)
