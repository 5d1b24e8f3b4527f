"""Verifying a store's files whole, each once, just before its arrays are read."""

from bisect import bisect_right
from pathlib import Path
from threading import Lock

from melfeed.checks.rules import RULES
from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.findings import Finding
from melfeed.corpus.store.folder import Entry, LocalFolder
from melfeed.corpus.store.opening import read_manifest
from melfeed.corpus.store.stored import StoredArrays
from melfeed.corpus.table import Table
from melfeed.errors import DataError


def _matches(folder: LocalFolder, entry: Entry) -> bool:
    try:
        folder.load(entry)
    except DataError:
        return False
    return True


class Checksums:
    """The files of one column on a disk. One that is missing or cut is left for its reader to name."""

    def __init__(self, folder: LocalFolder, column: StoredArrays) -> None:
        self._folder, self._shards, self._starts = folder, column.shards, column.shards.starts.tolist()
        self._locks = [Lock() for _ in column.shards.files]
        self._damaged: dict[int, str | None] = {}

    def damaged(self, row: int) -> str | None:
        """The file that holds the row, if it fails its checksum."""
        file = bisect_right(self._starts, row) - 1
        if file not in self._damaged:
            with self._locks[file]:
                if file not in self._damaged:
                    self._damaged[file] = self._verify(self._shards.files[file])
        return self._damaged[file]

    def _verify(self, entry: Entry) -> str | None:
        try:
            self._folder.map(entry)
        except DataError:
            return None
        return None if _matches(self._folder, entry) else self._folder.path(entry["name"])


def checksums_of(table: Table) -> dict[str, Checksums]:
    """By field. On object storage each row is verified instead, as it is fetched, so that nothing comes twice."""
    stored = {name: column for name, column in table.columns.items() if isinstance(column, StoredArrays)}
    return {name: Checksums(c.folder, c) for name, c in stored.items() if isinstance(c.folder, LocalFolder)}


def work_file_findings(table: Table) -> list[Finding]:
    """The verdict on the one file of a store that neither `open` nor any field reads."""
    if not isinstance(table.source, Path) or not (table.source / MANIFEST).is_file():
        return []
    entry = (read_manifest(folder := LocalFolder(table.source)) or {}).get("work")
    if not entry or _matches(folder, entry):
        return []
    return [RULES["E31"].finding("", file := folder.path(entry["name"]), file)]
