"""melfeed's own store."""

from contextlib import suppress
from os import PathLike
from pathlib import Path

from melfeed.corpus.documents import MANIFEST
from melfeed.corpus.store.cache import Cache
from melfeed.corpus.store.folder import folder_at
from melfeed.corpus.store.opening import open_store
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError
from melfeed.formats.problems import Problems
from melfeed.io import remote
from melfeed.io.urls import Url

LOOKS_LIKE = f"a folder with {MANIFEST}"

_CACHE_GB = 20


def recognise(path: Path | str) -> bool:
    if isinstance(path, str):
        return path.endswith(f"/{MANIFEST}") or _exists(f"{path.rstrip('/')}/{MANIFEST}")
    return path.name == MANIFEST or (path / MANIFEST).is_file()


def _exists(url: str) -> bool:
    """One request, where listing a large store would take hundreds."""
    with suppress(DataError):
        return bool(remote.fetch(url, 0, 1))
    return False


def read(
    path: Path | Url,
    root: Path | str | None,
    problems: Problems,
    *,
    cache: str | PathLike[str] | None = None,
    cache_gb: float | None = None,
) -> Table:
    """`cache` is a local folder that keeps up to `cache_gb` of a store on object storage."""
    if root is not None:
        raise OptionError(f"root={str(root)!r} has no use: a store holds its own arrays. Leave it out.")
    if cache is None and cache_gb is not None:
        raise OptionError(f"cache_gb={cache_gb!r} is the size of a cache. Give its folder as cache=.")
    # A local store needs no cache, so one script serves both.
    kept = Cache.at(cache, _CACHE_GB if cache_gb is None else cache_gb) if cache and remote.is_url(path) else None
    return open_store(folder_at(path.parent if path.name == MANIFEST else path, kept))
