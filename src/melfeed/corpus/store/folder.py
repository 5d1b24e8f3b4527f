"""Where a store's files lie: in a folder, or under a prefix on object storage."""

import os
import secrets
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from filelock import FileLock, Timeout

from melfeed.corpus.documents import replace_file, writing
from melfeed.corpus.store.cache import Cache
from melfeed.corpus.store.memory import map_file
from melfeed.errors import DataError, OptionError
from melfeed.io import remote
from melfeed.io.urls import Url
from melfeed.options import as_path, is_url

Entry = dict[str, Any]  # a file's record in the manifest
LOCK = "melfeed.lock"


def checksum(*chunks: Any) -> str:
    """That of a file with this content."""
    digest = xxhash.xxh3_64()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()


class Folder(ABC):
    """Files by name. Each is replaced in one step, so a reader sees the old one or the new one, whole."""

    place: Path | str

    def __str__(self) -> str:
        return str(self.place)

    def path(self, name: str) -> str:
        return f"{self.place}/{Path(name).name}"  # no name in a manifest leads out of its store

    def damaged(self, entry: Entry, reason: str) -> DataError:
        remake = "delete it and run the `prepare` that made it again. If the store was pruned meanwhile, open it again"
        if "values_at" not in entry:  # without its index, a store cannot be added to
            remake = f"`prepare` the store again with refit=True and, to keep its ids, frontend={str(self)!r}"
        return DataError(f"{self.path(entry['name'])} {reason}. Restore it from a copy, or {remake}.")

    def verified(self, entry: Entry, content: Any) -> Any:
        """A file's content, if that is what its record says."""
        if len(content) != entry["bytes"]:
            raise self.damaged(entry, f"has {len(content):,} bytes, not {entry['bytes']:,}")
        if checksum(content) != entry["xxh3"]:
            raise self.damaged(entry, "does not match its checksum")
        return content

    @abstractmethod
    def load(self, entry: Entry) -> Any:
        """A whole file, verified, as a buffer."""

    @abstractmethod
    def write(self, name: str, *chunks: Any) -> None: ...

    @abstractmethod
    def sizes(self) -> dict[str, int]:
        """Each file's name and size."""

    @abstractmethod
    def remove(self, names: Sequence[str]) -> None: ...

    def swap(self, name: str, old: bytes | None, new: bytes) -> bool:
        """Write a file and say so. Storage that has no lock does it only if the file still holds `old`."""
        self.write(name, new)
        return True

    def mark(self, name: str) -> bytes | None:
        """Where there is no lock, make every `swap` of a JSON file that is under way fail. Gives `old` for the next."""
        return None

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other writers out, where the storage can."""
        yield


@dataclass(frozen=True)
class LocalFolder(Folder):
    place: Path

    def map(self, entry: Entry) -> Any:
        """A file of the recorded size, mapped."""
        try:
            whole = map_file(self.path(entry["name"]))
        except OSError as error:
            raise self.damaged(
                entry, f"cannot be opened ({os.strerror(error.errno) if error.errno else error})"
            ) from None
        if whole.size != entry["bytes"]:
            raise self.damaged(entry, f"has {whole.size:,} bytes, not {entry['bytes']:,}")
        return whole

    def load(self, entry: Entry) -> Any:
        return self.verified(entry, self.map(entry))

    def write(self, name: str, *chunks: Any) -> None:
        with writing(self.place):
            replace_file(self.place / name, *chunks)

    def sizes(self) -> dict[str, int]:
        sizes = {}
        with writing(self.place), suppress(FileNotFoundError), os.scandir(self.place) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):  # a writer has just renamed it
                    sizes[entry.name] = entry.stat().st_size
        return sizes

    def remove(self, names: Sequence[str]) -> None:
        with writing(self.place):
            for name in names:
                (self.place / name).unlink(missing_ok=True)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """A folder that is left with nothing but the lock is put back as it was."""
        existed, lock = self.place.exists(), FileLock(self.place / LOCK, timeout=0)
        with writing(self.place):
            self.place.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise OptionError(f"{self} is being written by another process. Wait for it to end.") from None
        try:
            yield
        finally:
            with suppress(OSError):
                if all(path.name == LOCK for path in self.place.iterdir()):
                    (self.place / LOCK).unlink()
                    if not existed:
                        self.place.rmdir()
            lock.release()


@dataclass(frozen=True)
class RemoteFolder(Folder):
    place: Url
    cache: Cache | None = None

    def path(self, name: str) -> str:
        return self.place / Path(name).name

    def fetch(self, entry: Entry, start: int = 0, end: int | None = None) -> bytes:
        try:
            return remote.fetch(self.path(entry["name"]), start, entry["bytes"] if end is None else end)
        except DataError:
            raise self.damaged(entry, "is missing or cut short") from None

    def load(self, entry: Entry) -> Any:
        key = Path(entry["name"]).name
        if self.cache and (kept := self.cache.map(key)) is not None and checksum(kept) == entry["xxh3"]:
            return kept
        content = self.verified(entry, self.fetch(entry))
        if self.cache and self.cache.put(key, content):  # mapped from there, it is no longer this process's own memory
            return self.cache.map(key) or content
        return content

    def write(self, name: str, *chunks: Any) -> None:
        remote.put(self.path(name), b"".join(chunks))

    def swap(self, name: str, old: bytes | None, new: bytes) -> bool:
        return remote.swap(self.path(name), old, new)

    def mark(self, name: str) -> bytes:
        """An ETag follows from the content, which may recur. So the file ends in white space that it never had."""
        old = remote.fetch(self.path(name))
        marked = old.rstrip() + bytes(secrets.choice(b" \t") for _ in range(64))
        return marked if self.swap(name, old, marked) else self.mark(name)

    def sizes(self) -> dict[str, int]:
        return remote.sizes(self.place)

    def remove(self, names: Sequence[str]) -> None:
        remote.remove([self.path(name) for name in names])


def folder_at(path: object, cache: Cache | None = None) -> Folder:
    """The folder that a caller named, by a path or a URL."""
    return RemoteFolder(Url(path.rstrip("/")), cache) if is_url(path) else LocalFolder(as_path("path", path))
