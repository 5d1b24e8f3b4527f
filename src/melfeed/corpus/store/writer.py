"""Writing a store. Nothing that a reader can see changes until the manifest is replaced."""

import json
import re
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from melfeed.corpus.columns import Texts
from melfeed.corpus.documents import MANIFEST, PARTIAL, STORE, STORE_VERSION, document, parsing
from melfeed.corpus.fields import Field
from melfeed.corpus.findings import Finding
from melfeed.corpus.frontend import Frontend
from melfeed.corpus.padding import Array
from melfeed.corpus.store.arrow_files import read_index, write_index
from melfeed.corpus.store.folder import LOCK, Entry, Folder
from melfeed.corpus.store.opening import Manifest, open_store, read_manifest
from melfeed.corpus.store.shards import Shards
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedError, OptionError, StorageError, listing
from melfeed.io.files import read_bytes

RECEIPT = "done-{}.json"  # names the files of a finished task until they are committed

_CLAIM = "melfeed.writer"
_PARTIAL = rf"\.[0-9a-f]+\{PARTIAL}"
_WORKING = re.compile(rf"(\w*-[0-9a-f]{{16}}\.arrow|done-[0-9a-f]{{32}}\.json)({_PARTIAL})?|melfeed\.\w+{_PARTIAL}")
_WORTH_KEEPING = 64 * 2**20


@dataclass(frozen=True)
class Claim:
    """The right to write a store, which the latest writer has. It holds where locks do not, and on every machine."""

    folder: Folder
    token: bytes

    def holds(self) -> bool:
        with suppress(DataError):
            return read_bytes(self.folder.path(_CLAIM)) == self.token
        return False

    def require(self) -> None:
        if not self.holds():
            raise self.lost()

    def lost(self) -> StorageError:
        return StorageError(
            f"{self.folder} has been taken over by another writer, or is not the same folder on every machine. "
            "Let that writer end; on a cluster, put the store where all workers see it."
        )


class StoreWriter:
    """Commits files that others have written. Get one from `write_store`.

    `manifest` and `previous` are the store as it was, and `files` the sizes of all that its folder held.
    """

    def __init__(self, claim: Claim, is_new: bool, afresh: bool, prune: bool) -> None:
        self.claim, self.folder, self._prune = claim, claim.folder, prune
        self._marked = self.folder.mark(MANIFEST)  # from here on no earlier writer can commit, however late it is
        self.files = self.folder.sizes()
        self.manifest = read_manifest(self.folder)
        self._is_alone, self._is_committing = is_new and not self.manifest, False
        self.previous: Table | None = None
        self._sound: set[str] = set()  # files that have matched their checksums
        self.superseded_bytes = 0
        if self.manifest:
            with suppress(*[DataError] * afresh):
                self.previous = open_store(self.folder, self.manifest)
                self._sound.add(self.manifest["index"]["name"])

    def previous_work(self) -> dict[str, Any]:
        """The `work` of the last commit. If that is damaged there is none, and everything is simply made again."""
        if self.previous and self.manifest and (entry := self.manifest["work"]):
            with suppress(DataError):
                work = read_index(self.folder, entry, {})
                self._sound.add(entry["name"])
                return work
        return {}

    def share(self) -> None:
        """Note that other processes write files too, and may go on for a while after this one has failed."""
        self._is_alone = False

    def has(self, entry: Entry) -> bool:
        """Whether a file was there, with its recorded size."""
        return bool(self.files.get(entry["name"]) == entry["bytes"])

    def commit(
        self,
        ids: Texts,
        columns: Mapping[str, Shards | Texts | Array],
        fields: Mapping[str, Field],
        frontend: Frontend,
        left_out: Sequence[Finding],
        notes: Sequence[str],
        work: Mapping[str, Texts | Array] | None = None,
        memory: Mapping[str, Any] | None = None,
    ) -> Manifest:
        """Make these utterances the store.

        `work` holds the columns by which a later `prepare` knows what it need not do again, and `memory`
        what else it must know.
        """
        records: dict[str, Any] = {}
        index: dict[str, Texts | Array] = {"id": ids}
        for name, field in fields.items():
            if isinstance(column := columns[name], Shards):
                if taken := column.columns(name).keys() & fields.keys():
                    raise OptionError(f"a store uses the name {taken.pop()!r} itself. Rename that field.")
                records[name] = asdict(field) | column.record()
                index |= column.columns(name)
            else:
                records[name] = asdict(field) | {"dtype": "text" if isinstance(column, Texts) else column.dtype.name}
                index[name] = column
        manifest = {
            "index": write_index(self.folder, "index", index, self._sound),
            "work": work and write_index(self.folder, "work", work, self._sound),
            "left_out": [asdict(finding) for finding in left_out],
            "memory": memory or {},
            "notes": notes,
            "fields": records,
            "frontend": frontend.to_json(),
        }
        files, entries = self.folder.sizes(), _entries(manifest)
        for name in (name for name, entry in entries.items() if files.get(name) != entry["bytes"]):
            raise StorageError(
                f"{self.folder.path(name)} was removed or cut while the store was written. Run it again."
            )
        # A running Loader may still need any file that a manifest has ever named.
        superseded = set() if self._prune else (_named(self.folder) & files.keys()) - entries.keys()
        manifest["superseded"], self.superseded_bytes = sorted(superseded), sum(files[name] for name in superseded)
        self.claim.require()
        self._is_committing = True
        content = document(STORE, STORE_VERSION, manifest, sealed=True)
        if not self.folder.swap(MANIFEST, self._marked, content):
            raise self.claim.lost()
        kept = superseded | entries.keys()
        if self.claim.holds():
            self.folder.remove([*(name for name in files if _WORKING.fullmatch(name) and name not in kept), _CLAIM])
        return dict(json.loads(content))

    def abandon(self, error: BaseException) -> None:
        """Remove what this writer added, but keep finished tasks unless bad input stopped it when little was done.

        A write that was given up may yet arrive. So a manifest's files stay once it is sent, and a new store stays
        marked as one while any file may be on its way.
        """
        if not self.claim.holds():
            return
        files = self.folder.sizes()
        added = {name for name in files.keys() - self.files.keys() if _WORKING.fullmatch(name)} - _named(self.folder)
        interrupted = isinstance(error, StorageError | MemoryError) or not isinstance(error, Exception)
        has_receipts = any(re.fullmatch(RECEIPT.format(r"\w+"), name) for name in added)
        if self._is_committing or (
            has_receipts and (interrupted or sum(map(files.__getitem__, added)) >= _WORTH_KEEPING)
        ):
            self.folder.remove([_CLAIM])
            return
        self.folder.remove([*added, _CLAIM])
        if self._is_alone and not interrupted:  # last, since files without it are no store
            self.folder.remove([MANIFEST])


@contextmanager
def write_store(folder: Folder, *, afresh: bool = True, prune: bool = False) -> Iterator[StoreWriter]:
    """Take a new or existing store for writing.

    A store that is written `afresh` may be damaged. With `prune`, a commit also removes what earlier ones superseded.
    """
    _require_store_or_nothing(folder)
    with folder.locked():
        if is_new := MANIFEST not in folder.sizes():
            is_new = folder.swap(MANIFEST, None, document(STORE, STORE_VERSION, {"unfinished": True}, sealed=True))
        claim, writer = Claim(folder, secrets.token_hex().encode()), None
        folder.write(_CLAIM, claim.token)
        try:
            yield (writer := StoreWriter(claim, is_new, afresh, prune))
        except BaseException as error:
            if isinstance(error, DataError):  # a file may be missing because another writer has removed it
                claim.require()
            with suppress(MelfeedError):  # the first failure is the one to report
                writer.abandon(error) if writer else folder.remove([_CLAIM])
            raise


def _require_store_or_nothing(folder: Folder) -> None:
    is_file = isinstance(folder.place, Path) and folder.place.is_file()
    names = {} if is_file else folder.sizes()
    if MANIFEST in names:
        read_manifest(folder)
    elif (others := sorted(n for n in names if n != LOCK and not re.fullmatch(MANIFEST + _PARTIAL, n))) or is_file:
        holds = f" It holds {listing(others, 3)}." if others else ""
        raise OptionError(f"{folder} exists and is not a store, so it is left alone.{holds} Name a new path.")


def _entries(manifest: Manifest) -> dict[str, Entry]:
    shards = (entry for record in manifest["fields"].values() for entry in record.get("files", ()))
    return {entry["name"]: entry for entry in (manifest["index"], manifest["work"], *shards) if entry}


def _named(folder: Folder) -> set[str]:
    """The files that the store uses now, and those that it once did."""
    with parsing(folder.path(MANIFEST)):
        return {*_entries(manifest), *manifest["superseded"]} if (manifest := read_manifest(folder)) else set()
