"""WeNet's `data.list`: on each line, an object with a `key`, a `wav` and a `txt`, and perhaps a `start` and `end`."""

from pathlib import Path

from melfeed.corpus.table import Table
from melfeed.formats.json_blocks import json_blocks
from melfeed.formats.problems import Problems
from melfeed.formats.sheet import Sheet
from melfeed.formats.sniffing import JSON_SUFFIXES, has_keys, manifests, only_manifest
from melfeed.formats.table import named_table

LOOKS_LIKE = "data.list, with a key, a wav and a txt on each line"
GENERALITY = 2  # it is made from a Kaldi directory, in which it often lies


def recognise(path: Path) -> bool:
    return bool(_manifests(path))


def read(path: Path, root: Path | None, problems: Problems, *, encoding: str = "utf-8") -> Table:
    file = only_manifest(path, _manifests(path), "data.list")
    return named_table(Sheet(file, problems, json_blocks(file, problems, encoding)), path, root)


def _manifests(path: Path) -> list[Path]:
    return manifests(path, (".list", *JSON_SUFFIXES), lambda file: has_keys(file, "key", "wav"))
