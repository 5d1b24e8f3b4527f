"""Any CSV, TSV or JSON Lines table whose columns have names."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from melfeed.corpus.table import Table
from melfeed.errors import OptionError, listing
from melfeed.formats.delimited import delimited_blocks, header_in, heading
from melfeed.formats.json_blocks import json_blocks
from melfeed.formats.problems import Problems
from melfeed.formats.references import paths_near
from melfeed.formats.sheet import Sheet, blank, typed
from melfeed.formats.sniffing import JSON_SUFFIXES, has_keys, head, manifests, only_manifest

LOOKS_LIKE = "a CSV, TSV or JSON Lines table with a column of audio files or of ids"
GENERALITY = 4

_AUDIO = (
    *("audio", "audio_filepath", "audio_path", "audio_file", "audio.path", "wav", "wav_path", "wav_file"),
    *("wav_filename", "path", "file_path", "filepath", "file_name", "filename", "file"),
)
_NAMES = {
    "id": ("utt_id", "utterance_id", "utt", "key"),
    "audio": _AUDIO,
    "text": ("sentence", "transcript", "transcription", "txt", "wrd", "normalized_text"),
    "speaker": ("speaker_id", "speaker_name", "spk_id", "spk", "client_id"),
    "start": ("offset", "start_time"),
    "end": ("end_time",),
}
_KEYS = ("id", *_NAMES["id"], *_AUDIO)
_SUFFIXES = (".csv", ".tsv", ".csv.gz", ".tsv.gz", *JSON_SUFFIXES)


def recognise(path: Path) -> bool:
    return bool(_manifests(path))


def read(
    path: Path, root: Path | None, problems: Problems, *, columns: Sequence[str] | None = None, encoding: str = "utf-8"
) -> Table:
    """`columns` names the columns of a CSV or TSV, in order: "audio", "text", "" to skip one, or a name of your own."""
    file = only_manifest(path, _manifests(path), "table")
    if not head(file).startswith(("{", "[")):
        sheet = Sheet(file, problems, delimited_blocks(file, problems, encoding, is_header, columns))
        return named_table(sheet, path, root, untyped=True)
    if columns is not None:
        raise OptionError(f"columns={columns!r} has no use: the keys of {file} name its columns. Leave it out.")
    return named_table(Sheet(file, problems, json_blocks(file, problems, encoding)), path, root)


def is_header(names: list[str]) -> bool:
    return not set(names).isdisjoint(_KEYS)


def named_table(sheet: Sheet, path: Path, root: Path | None, *, untyped: bool = False) -> Table:
    """The corpus of a sheet whose columns go by any of their usual names. `untyped` cells may spell numbers."""
    for field, names in _NAMES.items():
        sheet.rename(field, *names, *(name for name in sheet.columns if heading(name) in (field, *names)))
    if len(sheet) and not {"id", "audio"} & sheet.columns.keys():
        raise OptionError(
            f"{sheet.file} has the columns {listing(list(sheet.columns), 20) or 'none'}. Name one audio or id."
        )
    paths, starts, parts = None, None, None
    if "audio" not in sheet.columns:
        sheet.identify(sheet.texts("id"))
    else:
        paths = sheet.texts("audio", needed=True)
        if "start" in sheet.columns or "end" in sheet.columns:
            if "stop" in sheet.columns and "end" not in sheet.columns:
                raise OptionError(
                    f"{sheet.file} has a start and a stop, which may count samples. Give a start and an end in seconds."
                )
            starts = sheet.numbers("start")
            ends = sheet.numbers("end") if "end" in sheet.columns else np.nan_to_num(starts) + sheet.numbers("duration")
            parts = sheet.parts(np.nan_to_num(starts), ends)
        sheet.identify_by(paths, starts)
    for name, values in list(sheet.columns.items()) if untyped else ():
        if name not in ("text", "split", "category") and not (name == "speaker" and blank(values).any()):
            sheet.columns[name] = typed(values)
    folder = sheet.file.parent
    return sheet.table(paths, paths_near(folder, root), parts, source=path if path.is_dir() else None)


def lists_audio(file: Path) -> bool:
    return _fits(file, _AUDIO)


def _manifests(path: Path) -> list[Path]:
    """In a folder, a table of ids alone may be about anything, so it is read only when it is named."""
    return manifests(path, _SUFFIXES, lists_audio if path.is_dir() else _fits)


def _fits(file: Path, keys: Sequence[str] = _KEYS) -> bool:
    if (start := head(file)).startswith(("{", "[")):
        if has_keys(file, "utt", "input|output"):  # a manifest for `asr`, whose arrays would pass for text here
            return False
        return has_keys(file, f"(?i:{'|'.join(keys)})") and file.name.endswith(JSON_SUFFIXES)
    header = header_in(start.split("\n"), lambda names: not set(names).isdisjoint(keys))
    return header is not None and (len(header[2]) > 1 or file.name.endswith(_SUFFIXES))
