"""Remote objects as files that seek, in as few requests as their size allows."""

import io
import os
import threading
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from melfeed.errors import MelfeedError
from melfeed.io import remote
from melfeed.io.urls import Listings, Url

HEAD = 32 << 10  # bytes that hold nearly any header
SMALL = 4 << 20  # an object up to this size is fetched whole once more than its head is wanted
_KEPT = 4


class Remote:
    """An object, with its size and its first bytes once they are loaded. Threads can share one."""

    __slots__ = ("__weakref__", "_lock", "size", "start", "url")

    def __init__(self, url: str) -> None:
        self.url, self.start, self.size, self._lock = url, b"", -1, threading.Lock()

    def load(self, count: int | None) -> Remote:
        """Have the first `count` bytes at hand, or all, unless the object is known to be large."""
        with self._lock:
            if self.size < 0 or (len(self.start) < min(count or self.size, self.size) and self.size <= SMALL):
                self.start, self.size = remote.peek(self.url, count if self.size < 0 else None)
        return self

    def whole(self) -> bytes:
        start = self.load(None).start
        if len(start) == self.size > SMALL:
            self.start = start[:HEAD]  # too large to keep
        return start + remote.fetch(self.url, len(start), self.size)


class RemoteFile(io.BufferedIOBase):
    """One reader's place in an object. Of a large one it fetches ranges, which grow while it reads straight on."""

    def __init__(self, source: Remote) -> None:
        self._source, self._position, self._failure = source.load(HEAD), 0, list[BaseException]()
        self._offset, self._block = 0, source.start

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._position = max(0, offset + (0, self._position, self._source.size)[whence])
        return self._position

    def read(self, count: int | None = -1) -> bytes:
        source, start = self._source, self._position
        end = source.size if count is None or count < 0 else min(start + count, source.size)
        if start >= end:
            return b""
        if not self._offset <= start < end <= self._offset + len(self._block):
            if end <= len(first := source.load(end).start):
                self._offset, self._block = 0, first
            else:
                straight_on = self._offset <= start <= self._offset + len(self._block)
                ahead = min(4 * len(self._block), SMALL) if straight_on else HEAD
                block = remote.fetch(source.url, start, max(end, min(start + ahead, source.size)))
                self._offset, self._block = start, block
        self._position = end
        return self._block[start - self._offset : end - self._offset]

    read1 = read

    def readinto(self, buffer: Any) -> int:
        """libsndfile reads through this, in a callback that would swallow an error. `__exit__` raises it."""
        try:
            return 0 if self._failure else super().readinto(buffer)
        except BaseException as error:
            self._failure.append(error)
            return 0

    def __exit__(self, *_: object) -> None:
        if self._failure:
            raise self._failure.pop() from None


class Recent:
    """Gives a URL's `Remote`, the same one while it is in use or among the last few. A copy starts empty."""

    def __init__(self) -> None:
        self._alive = weakref.WeakValueDictionary[tuple[int, Listings, str], Remote]()
        self._last = deque[Remote](maxlen=_KEPT)

    def __reduce__(self) -> tuple[Any, ...]:
        return Recent, ()

    def __call__[T](self, source: T) -> T | Remote:
        if not remote.is_url(source):
            return source
        self._last.append(found := self._alive.setdefault((os.getpid(), Listings.current, source), Remote(source)))
        return found


_while_opening: ContextVar[dict[str, Remote]] = ContextVar("while_opening")


@contextmanager
def opening() -> Iterator[None]:
    """While a corpus is opened: listings are made anew, and a file that many formats look at is fetched once."""
    Listings.current = Listings()
    shared: dict[str, Remote] = {}
    token = _while_opening.set(shared)
    try:
        yield
    finally:
        shared.clear()
        _while_opening.reset(token)


def remote_at(url: str) -> Remote:
    return _while_opening.get({}).setdefault(url, Remote(url))


def fetch_ahead(top: Url, suffixes: tuple[str, ...]) -> None:
    """Start on the files of these kinds in a tree, many at once, for as long as the corpus is being opened."""
    shared = _while_opening.get({})
    files = (folder / name for folder, _, names in top.walk() for name in names if name.lower().endswith(suffixes))
    waiting = iter([remote_at(file) for file in files])

    def work() -> None:
        with suppress(MelfeedError):  # whoever needs the file meets the error again
            while shared and (source := next(waiting, None)):
                source.load(HEAD)

    for _ in range(remote.THREADS):
        remote.requests().submit(work)
