"""NeMo manifests: on each line, an object with an `audio_filepath` and perhaps an `offset` and a `duration`."""

from pathlib import Path

import numpy as np

from melfeed.corpus.table import Table
from melfeed.formats.json_blocks import json_blocks
from melfeed.formats.problems import Problems
from melfeed.formats.references import paths_near
from melfeed.formats.sheet import Sheet
from melfeed.formats.sniffing import JSON_SUFFIXES, has_keys, manifests, only_manifest

LOOKS_LIKE = "a manifest with an audio_filepath on each line"
GENERALITY = 1


def recognise(path: Path) -> bool:
    return bool(_manifests(path))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    file = only_manifest(path, _manifests(path), "manifest")
    sheet = Sheet(file, problems, json_blocks(file, problems, encoding))
    sheet.rename("audio_filepath", "audio_filename", "audio_file")
    sheet.rename("speaker", "speaker_id")
    if "normalized_text" in sheet.columns:  # NeMo's synthesis models read this one
        sheet.columns["text"], raw = sheet.texts("normalized_text"), sheet.texts("text")
        sheet.columns["text"] = sheet.columns["text"].fill_null(raw)
        if raw.null_count < len(raw):
            sheet.columns["raw_text"] = raw
    paths = sheet.texts("audio_filepath", needed=True)
    starts, ends = sheet.numbers("offset"), sheet.numbers("duration")
    ends = np.where(ends > 0, ends, np.nan)  # to NeMo, 0 means all the rest
    np.add(ends, starts, out=ends, where=starts > 0)
    sheet.identify_by(paths, starts)
    parts = sheet.parts(starts, ends)
    return sheet.table(paths, paths_near(file.parent, root), parts, source=path if path.is_dir() else None)


def _manifests(path: Path) -> list[Path]:
    return manifests(path, JSON_SUFFIXES, lambda file: has_keys(file, "audio_filepath|audio_filename"))
