"""Kaldi data directories: `wav.scp` or `feats.scp`, with any of `segments`, `text`, `utt2spk` and `utt2NAME`."""

import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from melfeed.corpus.clips import Clips, Origin, Parts
from melfeed.corpus.columns import Column, Texts
from melfeed.corpus.padding import Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedWarning, OptionError
from melfeed.formats.declarations import Declarations, declarations_in
from melfeed.formats.gathering import Arrow
from melfeed.formats.kaldi_tables import joined, keyed, places, taken
from melfeed.formats.problems import Problems
from melfeed.formats.references import FileArrays, References, Source, paths_near, reader_near
from melfeed.formats.sheet import NO_ARRAYS, Sheet, blank, kept, matches, texts_of, typed
from melfeed.formats.sniffing import first_line
from melfeed.io.paths import PathResolver
from melfeed.io.sources import Command

LOOKS_LIKE = "a data directory with wav.scp or feats.scp, or one scp of archives"
GENERALITY = 1

_LISTS = ("wav.scp", "feats.scp")
_MEASURED = ("dur", "num_frames", "num_samples", "fs")  # these come from the recordings and arrays themselves
_NO_ARRAYS = ("wav", "feats", "cmvn", "spk_xvector", *NO_ARRAYS)


def recognise(path: Path) -> bool:
    return path.name in (*_LISTS, "segments") or any((path / name).is_file() for name in _LISTS) or _is_lone(path)


def _is_lone(path: Path) -> bool:
    """Whether it is a list of arrays that holds neither a data directory's features nor statistics."""
    named = path.suffix == ".scp" and path.name not in _LISTS and "cmvn" not in path.name
    return named and bool(re.search(r"\s.*\.ark:\d+(\[.*\])?$", first_line(path)[:5000]))


def _present(file: Path) -> bool:
    """A link that leads nowhere counts, so that reading it names the fault."""
    return (os.path.lexists(file) or file.exists()) and not file.is_dir()


def read(
    path: Path, root: Path | None, problems: Problems, *, allow_commands: bool = False, encoding: str = "utf-8"
) -> Table:
    """With `allow_commands`, an entry of wav.scp that ends in a bar is run by the shell when its audio is needed."""
    if not isinstance(allow_commands, bool):
        raise OptionError(f"allow_commands={allow_commands!r} must be True or False.")
    folder = path if path.is_dir() else path.parent
    lone = _is_lone(path)
    wavs, feats = (None, path) if lone else (folder / name if _present(folder / name) else None for name in _LISTS)
    recordings = _recordings(wavs, problems, encoding, allow_commands, feats is not None) if wavs else None
    if recordings is not None:
        recordings.refuse_namesakes(recordings.columns["path"], paths_near(folder, root))
    sources, parts, features = None, None, None
    if recordings is None:
        if feats is None:
            raise OptionError(f"{folder} has no wav.scp or feats.scp. Open the data directory that does.")
        sheet = keyed(feats, problems, encoding, "location")
        features = sheet.texts("location", needed=True)
    elif _present(folder / "segments"):
        sheet, sources, parts = _segments(folder / "segments", recordings, encoding)
    else:
        sheet = recordings
    locations = None if recordings is None else recordings.texts("path")
    del recordings  # its ids may be as large as the utterances'
    if features is None and feats is not None:
        features = joined(sheet, feats, encoding)
    stored, declared = {} if features is None else {"mel": features}, None
    if not lone:
        if features is None or matches(features[:1], r"feats\.ark:\d+$").all():  # else Kaldi has made new features
            declared = declarations_in(folder)
        _add_fields(sheet, folder, encoding, declared)
        stored = _archives(sheet, folder, encoding) | stored

    def arrays(ids: Texts, rows: Integers | None) -> dict[str, Column]:
        columns: dict[str, Column] = {}
        source = Source(reader_near(folder, root, False), "mat")
        for name, entries in stored.items():
            columns[name] = FileArrays(name, ids, References(texts_of(kept(entries, rows)), source))
        if locations is not None:
            lines = rows if sources is None else kept(sources, rows)
            shell = str(root if isinstance(root, Path) else Path.cwd()) if allow_commands else None
            origins = _Origins(texts_of(locations), lines, paths_near(folder, root), shell)
            columns |= Clips(ids, origins, parts if parts is None or rows is None else parts.take(rows)).columns()
        return columns

    table = sheet.table(arrays=arrays, source=path if path.is_dir() else None)
    return declared.apply(table) if declared else table


def _archives(sheet: Sheet, folder: Path, encoding: str) -> dict[str, Arrow]:
    """The locations of further arrays, by field: each NAME.scp that has its NAME.ark beside it."""
    found = {}
    for file in sorted(folder.glob("*.scp")):
        name = "speaker_embedding" if file.stem == "xvector" else file.stem
        if (
            name in (*_NO_ARRAYS, *sheet.columns)
            or not re.fullmatch(r"[\w-]+", name)
            or not file.with_suffix(".ark").is_file()
        ):
            continue
        locations = joined(sheet, file, encoding, complete=False) if file.stat().st_size else None
        if locations is None or blank(locations).any():  # Kaldi's extractors skip utterances that are too short
            message = f"{file} does not list every utterance, so the corpus has no {name}. Add the others to read it."
            warnings.warn(message, MelfeedWarning, stacklevel=5)
        else:
            found[name] = locations
    return found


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


def _add_fields(sheet: Sheet, folder: Path, encoding: str, declared: Declarations | None) -> None:
    def filled(pattern: str) -> list[Path]:
        return [file for file in sorted(folder.glob(pattern)) if file.is_file() and file.stat().st_size]

    texts = {"split", "category", *(declared.texts if declared else ())}
    if _present(folder / "text"):
        sheet.columns["text"] = joined(sheet, folder / "text", encoding)
    if owners := next(filter(_present, (folder / name for name in ("utt2spk", "utt2spk.scp", "spk2utt"))), None):
        speakers = joined(sheet, owners, encoding)
        sheet.refuse(blank(speakers), lambda _: "its line in utt2spk names no speaker. Give it one.")
        if declared and "speaker" in declared.fields:
            sheet.columns["speaker"] = speakers if "speaker" in texts else typed(speakers)
        elif not speakers.equals(sheet.ids):  # each utterance as its own speaker is Kaldi's way to name none
            sheet.columns["speaker"] = speakers
    for file in filled("utt2*"):
        if (name := file.name[4:]) not in ("spk", *_MEASURED, *sheet.columns) and re.fullmatch(r"[\w-]+", name):
            values: Arrow = joined(sheet, file, encoding, complete=False)
            sheet.columns[name] = values if name in texts else typed(values)
    for file in filled("spk2gender") if owners else ():
        table = keyed(file, sheet.problems, encoding, "gender")
        sheet.columns.setdefault("gender", taken(table.texts("gender"), places(speakers, table)))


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
