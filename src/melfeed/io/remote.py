"""Object storage, through fsspec.

A missing or cut object is a DataError, as a local file would be. Any other failure is a StorageError, for which no
utterance is to blame. Credentials and endpoints come only from the provider's and fsspec's own configuration.
"""

import os
import random
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from typing import Any

from melfeed.errors import DataError, MelfeedError, StorageError
from melfeed.io import filesystems
from melfeed.io.daemons import Daemons
from melfeed.io.filesystems import Entry
from melfeed.options import is_url as is_url
from melfeed.options import shown as shown

PATIENCE = 30.0  # seconds for which a failing request is tried again
THREADS = filesystems.CONNECTIONS

_JITTER = random.SystemRandom()  # seeded or forked workers must not retry in step, nor disturb the caller's draws
_pools: dict[int, ThreadPoolExecutor] = {}  # by process id, since a fork leaves the threads behind


class Missing(DataError):
    """There is no such object."""


class Refused(StorageError):
    """The credentials do not allow this request, though they may allow others."""


def fetch(url: str, start: int = 0, end: int | None = None) -> bytes:
    """An object's bytes from `start` on. With `end`, exactly `end - start` of them."""
    if start == end:
        return b""
    content, size = _range(url, int(start), None if end is None else int(end), sized=False)
    if 0 <= size < (needed := start if end is None else end):
        raise DataError(
            f"{shown(url)}: the file is cut short: {needed:,} bytes are needed and it holds {size:,}. Copy it again."
        )
    return content


def peek(url: str, count: int | None) -> tuple[bytes, int]:
    """Up to `count` bytes from the start of an object, and its size."""
    return _range(url, 0, count, sized=True)


def put(url: str, content: bytes | memoryview) -> None:
    """Write an object, which appears whole or not at all."""
    data = bytes(content)
    _patiently(url, "written", lambda system, path: system.pipe_file(path, data))


def swap(url: str, old: bytes | None, new: bytes) -> bool:
    """Write an object unless it holds something other than `old`, which is None for a new one. Say whether it did."""
    return _patiently(url, "written", partial(filesystems.swap, old=old, new=new))


def remove(urls: Sequence[str]) -> None:
    """Delete objects, if they exist."""

    def delete(url: str) -> None:  # one by one, since s3fs hides the failures of a bulk delete
        with suppress(Missing):
            _patiently(url, "removed", lambda system, path: system.rm_file(path))

    list(requests().map(delete, urls))


def sizes(url: str) -> dict[str, int]:
    """The size of each object directly under a prefix, as it is now. A sub-prefix has -1."""
    return {name: entry.st_size for name, entry in entries(url)}


def entries(url: str, *, deep: bool = False) -> Iterator[tuple[str, Entry]]:
    """Each name directly under a prefix or, with `deep`, each object below it."""
    token = None
    with suppress(Missing):
        while True:
            found, token = _patiently(url, "listed", partial(filesystems.page, deep=deep, token=token))
            yield from found.items()
            if token is None:
                return


def entry(url: str) -> Entry | None:
    """One object's entry, for where there are no listings. None if it is missing."""
    with suppress(Missing):
        if url.startswith("http"):  # fsspec's `info` takes any failure of a web server for a missing file
            peek(url, 1)
        return Entry.of(_patiently(url, "read", lambda system, path: system.info(path)))
    return None


def requests() -> ThreadPoolExecutor:
    """This process's pool for fetching ahead. Work on it must not wait for other work on it."""
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), Daemons(THREADS))


def _range(url: str, start: int, end: int | None, *, sized: bool) -> tuple[bytes, int]:
    """What an object holds of a range, and its size: -1 if the range is whole, the reply silent and `sized` false."""

    def request(system: Any, path: str) -> tuple[bytes, int]:
        content, size = filesystems.get(system, path, start, end)
        if size is None and not sized and start + len(content) == end:
            return content, -1
        if size is None:  # only the true size tells a cut file from a cut reply
            size = _size(system, path)
        if len(content) == size:  # a web server may ignore the range
            return content[start:end], size
        if len(content) != (expected := len(range(size)[start:end])):
            raise OSError(f"the reply has {len(content):,} bytes, not {expected:,}")
        return content, size

    return _patiently(url, "read", request)


def _size(system: Any, path: str) -> int:
    try:
        size: int | None = system.size(path)
    except FileNotFoundError:  # it was there a moment ago: see `entry`
        size = None
    return len(system.cat_file(path)) if size is None else size


def _patiently[T](url: str, done: str, request: Callable[[Any, str], T]) -> T:
    """`request(filesystem, path)`, tried again while its failures may pass."""
    tries, deadline = 0, 0.0
    while True:
        try:
            system = filesystems.filesystem(url)
            return request(system, system._strip_protocol(str.__str__(url)))
        except MelfeedError:
            raise
        except Exception as error:
            tries, deadline = tries + 1, deadline or time.monotonic() + PATIENCE
            cause = shown(f"{type(error).__name__}: {error}").rstrip(".")
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error.__cause__):
                problem = "no such file. Check the path; if the corpus has moved, pass root=."
                raise Missing(f"{shown(url)}: {problem}") from None
            if not filesystems.may_pass(error):
                kind = Refused if filesystems.status(error) in (401, 403) else StorageError
                remedy = "Check the bucket's name, the endpoint, and that your credentials are set and allow this."
                if url.startswith("http"):
                    remedy = "Check the address and any password, and that the server answers requests for ranges."
                raise kind(f"{shown(url)}: cannot be {done} ({cause}). {remedy}") from None
            if time.monotonic() > deadline:
                remedy = "Check the network and the endpoint, then run it again."
                raise StorageError(f"{shown(url)}: cannot be {done} in {tries} tries ({cause}). {remedy}") from None
        time.sleep(PATIENCE * min(2**tries / 500, 0.1) * _JITTER.uniform(0.5, 1))
