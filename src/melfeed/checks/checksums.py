"""Verifying a store's files, each once, just before its arrays are read."""

import hashlib
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from threading import Lock

import xxhash

from melfeed.checks.rules import RULES
from melfeed.corpus.arrays import PackedArrays
from melfeed.corpus.arrow_files import Entry, Shard, is_whole
from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.findings import Finding
from melfeed.corpus.store import read_manifest
from melfeed.corpus.table import Table


def _matches(folder: Path, entry: Entry) -> bool:
    try:
        with (folder / Path(entry["name"]).name).open("rb") as file:
            return bool(hashlib.file_digest(file, xxhash.xxh3_64).hexdigest() == entry["xxh3"])
    except OSError:
        return False


class Checksums:
    """The files of one column. One that is missing or cut is left for its reader to name."""

    def __init__(self, column: PackedArrays) -> None:
        self._shards = [shard for _, shard in column.segments]
        self._ends = list(accumulate(count for count, _ in column.segments))
        self._locks = [Lock() for _ in self._shards]
        self._damaged: dict[int, str | None] = {}

    def damaged(self, row: int) -> str | None:
        """The file that holds the row, if it fails its checksum."""
        place = bisect_right(self._ends, row)
        if place not in self._damaged:
            with self._locks[place]:
                if place not in self._damaged:
                    self._damaged[place] = self._verify(self._shards[place])
        return self._damaged[place]

    @staticmethod
    def _verify(shard: object) -> str | None:
        if isinstance(shard, Shard) and is_whole(shard.folder, shard.entry) and not _matches(shard.folder, shard.entry):
            return str(shard.folder / shard.entry["name"])
        return None


def work_file_findings(table: Table) -> list[Finding]:
    """The verdict on the one file of a store that neither `open` nor any field reads."""
    if table.source is None or not (table.source / MANIFEST).is_file():
        return []
    entry = (read_manifest(table.source) or {}).get("work")
    if not entry or _matches(table.source, entry):
        return []
    return [RULES["E31"].finding("", file := str(table.source / entry["name"]), file)]
