"""Object storage, through fsspec.

A missing or cut object is a DataError, as a local file would be. Any other failure is a StorageError, for which no
utterance is to blame. Credentials and endpoints come only from the provider's and fsspec's own configuration.
"""

import os
import random
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, TypeGuard, TypeVar

from melfeed.errors import DataError, MelfeedError, StorageError
from melfeed.io.daemons import Daemons

T = TypeVar("T")

PATIENCE = 30.0  # seconds for which a failing request is tried again
THREADS = 64
# Only plain storage: fsspec's other protocols unpack archives, log in to hosts or import code.
PROTOCOLS = ("s3", "s3a", "gs", "gcs", "az", "abfs", "abfss", "oss", "hf", "http", "https", "memory")

_URL = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")
_SECRETS = re.compile(r"(://[^/:@\s]*:)[^/\s]*(?=@)|(\?)(?=[^\s'\"]*=)[^\s'\"]+")
_HOPELESS = re.compile("Credential|Token|Profile|Config|Validation|Certificate")  # in the names of exceptions
_JITTER = random.SystemRandom()  # seeded or forked workers must not retry in step, nor disturb the caller's draws

# By process id. A forked child makes its own and keeps its parent's, whose finalisers would close shared sockets.
_filesystems: dict[tuple[int, str, str], Any] = {}
_pools: dict[int, ThreadPoolExecutor] = {}


def is_url(path: object) -> TypeGuard[str]:
    """Whether `path` is a string that starts with a scheme.

    >>> is_url("s3://corpora/LJSpeech-1.1"), is_url("corpora/LJSpeech-1.1")
    (True, False)
    """
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def shown(text: object) -> str:
    """A URL, or a message that holds one, without its password and signed query.

    >>> shown("https://ann:secret@example.org/a.wav?signature=secret")
    'https://ann:***@example.org/a.wav?***'
    """
    return _SECRETS.sub(lambda found: f"{found[1] or found[2]}***", str(text))


def fetch(url: str, start: int = 0, end: int | None = None) -> bytes:
    """An object's bytes from `start` on. With `end`, exactly `end - start` of them."""
    start, end = int(start), None if end is None else int(end)

    def get(system: Any, path: str) -> bytes:
        if start == 0 and end is None:  # s3fs would ask for the size first, to split the request
            return bytes(system.cat_file(path, **({"max_concurrency": 1} if url.startswith("s3") else {})))
        try:
            content = bytes(system.cat_file(path, start=start, end=end))
        except Exception as error:
            if _status(error) != 416:  # the range starts past the end
                raise
            content = b""
        if len(content) == end - start if end is not None else content:
            return content
        size = system.size(path)  # only the true size tells a cut file from a cut reply
        if size is not None and size < (start if end is None else end):
            raise DataError(
                f"{shown(url)}: the file is cut short: {end or start:,} bytes are needed and it holds {size:,}. "
                "Copy it again."
            )
        if len(content) == size or start == size:  # a web server may ignore the range
            return content[start:end]
        raise OSError(f"a reply of {len(content):,} bytes came for the range {start:,} to {end or size}")

    return b"" if start == end else _patiently(url, "read", get)


def put(url: str, content: bytes | memoryview) -> None:
    """Write an object, which appears whole or not at all."""
    data = bytes(content)
    _patiently(url, "written", lambda system, path: system.pipe_file(path, data))


def remove(urls: Sequence[str]) -> None:
    """Delete objects, if they exist."""

    def delete(url: str) -> None:  # one by one, since s3fs hides the failures of a bulk delete
        with suppress(_Missing):
            _patiently(url, "removed", lambda system, path: system.rm_file(path))

    list(requests().map(delete, urls))


def sizes(url: str) -> dict[str, int]:
    """The size of each object directly under a prefix, as it is now. A sub-prefix has -1."""
    return {name: -1 if entry["type"] == "directory" else entry["size"] for name, entry in entries(url).items()}


def walk(url: str) -> list[str]:
    """The relative paths of all objects below a prefix, sorted."""
    return sorted(entries(url, deep=True))


def entries(url: str, *, deep: bool = False) -> dict[str, dict[str, Any]]:
    """What fsspec knows of each name directly under a prefix or, with `deep`, of each object below it."""

    def listed(system: Any, path: str) -> dict[str, dict[str, Any]]:
        prefix = path.rstrip("/") + "/"
        found = system.find(path, detail=True).values() if deep else system.ls(path, detail=True)
        # An object whose name ends in a slash only marks a folder.
        kept = (entry for entry in found if entry["type"] == "directory" or not entry["name"].endswith("/"))
        named = {entry["name"][len(prefix) :].rstrip("/"): entry for entry in kept if entry["name"].startswith(prefix)}
        return {name: entry for name, entry in named.items() if name}

    try:
        return _patiently(url, "listed", listed)
    except _Missing:
        return {}


def requests() -> ThreadPoolExecutor:
    """This process's pool for fetching ahead. Work on it must not wait for other work on it."""
    return _pools.get(os.getpid()) or _pools.setdefault(os.getpid(), Daemons(THREADS))


class _Missing(DataError):
    """There is no such object."""


def _patiently(url: str, done: str, request: Callable[[Any, str], T]) -> T:
    """`request(filesystem, path)`, tried again while its failures may pass."""
    tries, deadline = 0, 0.0
    while True:
        try:
            system = _filesystem(url)
            return request(system, system._strip_protocol(url))
        except MelfeedError:
            raise
        except Exception as error:
            tries, deadline = tries + 1, deadline or time.monotonic() + PATIENCE
            cause = shown(f"{type(error).__name__}: {error}").rstrip(".")
            if isinstance(error, FileNotFoundError) and "NoSuchBucket" not in str(error.__cause__):
                problem = "no such file. Check the path; if the corpus has moved, pass root=."
                raise _Missing(f"{shown(url)}: {problem}") from None
            if not _may_pass(error):
                remedy = "Check the bucket's name, the endpoint, and that your credentials are set and allow this."
                raise StorageError(f"{shown(url)}: cannot be {done} ({cause}). {remedy}") from None
            if time.monotonic() > deadline:
                remedy = "Check the network and the endpoint, then run it again."
                raise StorageError(f"{shown(url)}: cannot be {done} in {tries} tries ({cause}). {remedy}") from None
        time.sleep(PATIENCE * min(2**tries / 500, 0.1) * _JITTER.uniform(0.5, 1))


def _status(error: BaseException) -> int | None:
    """The HTTP status behind an error, wherever botocore, aiohttp, gcsfs or Azure keeps it."""
    response = getattr(error.__cause__, "response", None)
    if isinstance(response, dict):
        return response.get("ResponseMetadata", {}).get("HTTPStatusCode")  # type: ignore[no-any-return]
    found = (getattr(error, name, None) for name in ("status", "status_code", "code"))
    return next((status for status in found if isinstance(status, int)), None)


def _may_pass(error: Exception) -> bool:
    if (status := _status(error)) is not None:  # S3 reports a stalled upload as a 400
        return status in (200, 408, 429, 500, 502, 503, 504) or isinstance(error, TimeoutError)
    lasting = PermissionError | FileNotFoundError | ValueError | TypeError | NotImplementedError
    return not isinstance(error, lasting) and not _HOPELESS.search(type(error).__name__)


def _filesystem(url: str) -> Any:
    protocol, _, rest = url.partition("://")
    if protocol not in PROTOCOLS or "::" in url:
        schemes = ", ".join(f"{name}://" for name in PROTOCOLS)
        raise DataError(f"{shown(url)}: this kind of URL is not read. Use a local path, or one of {schemes} with no ::")
    key = (os.getpid(), protocol, rest.partition("/")[0])
    return _filesystems.get(key) or _filesystems.setdefault(key, _connect(url, protocol))


def _connect(url: str, protocol: str) -> Any:
    import fsspec

    is_s3 = protocol.startswith("s3")
    try:
        kind = fsspec.get_filesystem_class(protocol)
    except ImportError as error:
        remedy = "Run: pip install 'melfeed[s3]'" if is_s3 else f"{error}."
        raise StorageError(f"{shown(url)}: the package for {protocol}:// is not installed. {remedy}") from None
    options = {**kind._get_kwargs_from_urls(url), "skip_instance_cache": True, "use_listings_cache": False}
    if not is_s3:
        return kind(**options)
    # The retries of botocore and of s3fs, which nests two rounds, would multiply ours.
    ours = {"max_pool_connections": THREADS, "retries": {"total_max_attempts": 1}}
    system = kind(**options, config_kwargs=ours | fsspec.config.apply_config(kind, {}).get("config_kwargs", {}))
    system.retries = 1
    return system
