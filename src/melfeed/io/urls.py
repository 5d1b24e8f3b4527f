"""Places on object storage that answer as paths do, from listings that are kept until the next `open`."""

import os
import posixpath
import threading
from collections.abc import Iterator
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import Any, cast

from melfeed.io import remote
from melfeed.io.filesystems import FOLDER, Entry
from melfeed.io.remote import is_url, shown
from melfeed.options import as_path

Listing = dict[str, Entry]

SECRETS = r"^(\w+://)(?:[^/]*@)?([^?]*).*"  # its two groups are a URL with no password and no signed query, for an id


class Listings:
    """What is known of remote folders. None stands for one that may not, or cannot, be listed."""

    current: Listings

    def __init__(self) -> None:
        self._folders: dict[str, Listing | None] = {}
        self._alone: dict[str, Entry | None] = {}
        self._locks: dict[tuple[int, str], threading.Lock] = {}

    def add_tree(self, top: Url) -> None:
        """List all that is below a folder at once, which takes a request for each thousand objects."""
        if top.startswith("http"):
            return
        folders: dict[str, Listing] = {"": {}}
        try:
            found = list(remote.entries(top, deep=True))
        except remote.Refused:
            self._folders[top] = None
            return
        for path, entry in found:
            while True:
                above, _, name = path.rpartition("/")
                known = above in folders
                folders.setdefault(above, {})[name] = entry
                if known:
                    break
                path, entry = above, FOLDER
        self._folders |= {top + f"/{path}" * bool(path): listing for path, listing in folders.items()}

    def of(self, folder: Url) -> Listing | None:
        if self._alone.get(folder) not in (None, FOLDER):  # it is a file
            return {}
        if folder.startswith("http"):
            return None
        if folder not in self._folders:
            for inner, above in zip((folder, *folder.parents), folder.parents, strict=False):
                if (known := self._folders.get(above)) is not None and known.get(inner.name) != FOLDER:
                    return {}
            with self._locks.setdefault((os.getpid(), folder), threading.Lock()):
                if folder not in self._folders:
                    self._list(folder)
        return self._folders[folder]

    def _list(self, folder: Url) -> None:
        try:
            self._folders[folder] = dict(remote.entries(folder))
        except remote.Refused:
            self._folders[folder] = None

    def entry(self, url: Url) -> Entry | None:
        if (listing := self.of(url.parent)) is not None:
            return listing.get(url.name)
        if url not in self._alone:
            self._alone[url] = remote.entry(url)
        return self._alone[url]


Listings.current = Listings()


class Url(str):
    """A URL with as much of `Path` as the formats use. It prints without its secrets.

    >>> url = Url("s3://corpora/lj/wavs") / "../metadata.csv"
    >>> url, url.suffix, url.parents
    ('s3://corpora/lj/metadata.csv', '.csv', ('s3://corpora/lj', 's3://corpora'))
    """

    __slots__ = ()

    def __str__(self) -> str:
        return shown(self)

    def __repr__(self) -> str:
        return repr(shown(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Url, (str.__str__(self),)

    def _split(self) -> tuple[str, str]:
        """The scheme and bucket, and the rest from its slash on."""
        scheme, _, rest = (self.partition("?")[0] if self.startswith("http") else self).partition("://")
        bucket, _, key = rest.partition("/")
        return f"{scheme}://{bucket}", f"/{key}"

    def __truediv__(self, name: str) -> Url:
        bucket, key = self._split()
        return Url(bucket + posixpath.normpath(posixpath.join(key, name.lstrip("/"))).rstrip("/"))

    @property
    def name(self) -> str:
        return self._split()[1].rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return PurePosixPath(self.name).suffix

    @property
    def stem(self) -> str:
        return PurePosixPath(self.name).stem

    @property
    def parent(self) -> Url:
        bucket, key = self._split()
        return Url(bucket + key.rpartition("/")[0])

    @property
    def parents(self) -> tuple[Url, ...]:
        return () if (parent := self.parent) == self else (parent, *parent.parents)

    def with_name(self, name: str) -> Url:
        return self.parent / name

    def with_suffix(self, suffix: str) -> Url:
        return self.with_name(self.stem + suffix)

    def relative_to(self, top: Url) -> PurePosixPath:
        return PurePosixPath(self._split()[1]).relative_to(top._split()[1])

    def match(self, pattern: str) -> bool:
        return fnmatchcase(self.name, pattern)

    def absolute(self) -> Url:
        return self

    resolve = absolute

    def stat(self) -> Entry:
        if (entry := FOLDER if self.is_dir() else Listings.current.entry(self)) is None:
            raise FileNotFoundError(0, "No such file or directory", str(self))
        return entry

    def can_be_listed(self) -> bool:
        return Listings.current.of(self) is not None

    def is_dir(self) -> bool:
        return bool(Listings.current.of(self))

    def is_file(self) -> bool:
        return Listings.current.entry(self) not in (None, FOLDER)

    def exists(self) -> bool:
        return Listings.current.entry(self) is not None

    def iterdir(self) -> Iterator[Url]:
        return (Url(self + f"/{name}") for name in sorted(Listings.current.of(self) or ()) if name)

    def glob(self, pattern: str) -> Iterator[Url]:
        first, _, rest = pattern.partition("/")
        for name in sorted(name for name in Listings.current.of(self) or () if fnmatchcase(name, first)):
            yield from (self / name).glob(rest) if rest else [self / name]

    def rglob(self, pattern: str) -> Iterator[Url]:
        return (folder / name for folder, _, names in self.walk() for name in names if fnmatchcase(name, pattern))

    def walk(self) -> Iterator[tuple[Url, list[str], list[str]]]:
        """As `os.walk`."""
        listing = Listings.current.of(self) or {}
        inner = [name for name, entry in listing.items() if entry == FOLDER and name.strip(".")]
        yield self, inner, [name for name, entry in listing.items() if entry != FOLDER]
        for name in inner:
            yield from (self / name).walk()


def place_of(name: str, value: object) -> Path:
    """The path that an argument gives, or a Url that stands in for one."""
    return cast(Path, Url(value.rstrip("/"))) if is_url(value) else as_path(name, value)


def exists(path: str) -> bool:
    return Url(path).exists() if is_url(path) else os.access(path, os.F_OK)


def names_in(folder: Any) -> list[str]:
    """`os.listdir`, also of a Url."""
    return list(Listings.current.of(folder) or ()) if isinstance(folder, Url) else os.listdir(folder)  # noqa: PTH208
