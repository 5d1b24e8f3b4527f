"""A bounded folder on a local disk for what was fetched from object storage."""

import fcntl
import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from melfeed.corpus.documents import writing
from melfeed.corpus.store.memory import map_file
from melfeed.options import as_path, between

_BLOCK = 4096  # the least that a file takes
_KEPT = 0.9  # of the limit, when room is made: listing the folder is too slow to do for each file


@dataclass(frozen=True)
class Cache:
    """Any number of processes may share one. Its readers verify what they get, so it promises nothing itself."""

    folder: Path
    limit: int

    @classmethod
    def at(cls, path: object, gigabytes: object) -> Cache:
        """A cache in a folder of its own under `path`, so that it never removes another's file."""
        cache = cls(as_path("cache", path) / "melfeed-cache", int(between("cache_gb", gigabytes, 0, 1e9) * 1e9))
        with writing(cache.folder):
            (cache.folder / "files").mkdir(parents=True, exist_ok=True)
            (cache.folder / "used").touch()
        return cache

    def read(self, key: str) -> bytes | None:
        with suppress(OSError):
            return (self.folder / "files" / key).read_bytes()
        return None

    def map(self, key: str) -> Any:
        with suppress(OSError):
            return map_file(self.folder / "files" / key, marked=True)
        return None

    def put(self, key: str, content: bytes) -> bool:
        """Keep `content` if there can be room, and say whether it was. A disk that fails only makes the cache miss."""
        if (size := _on_disk(len(content))) > self.limit * _KEPT:
            return False
        with suppress(OSError), (self.folder / "used").open("r+b", buffering=0) as counter:
            fcntl.flock(counter, fcntl.LOCK_EX)
            try:
                if self.read(key) == content:  # another process was first, and may have mapped its copy
                    return True
                used = int.from_bytes(counter.read(8), "little")
                if used + size > self.limit:
                    used = self._shrink(self.limit * _KEPT - size)
                if used + size > self.limit:
                    return False
                os.pwrite(counter.fileno(), (used + size).to_bytes(8, "little"), 0)
                (self.folder / "files" / "partial").write_bytes(content)
                (self.folder / "files" / "partial").replace(self.folder / "files" / key)
                return True
            finally:
                fcntl.flock(counter, fcntl.LOCK_UN)  # closing would not, if a fork has copied the descriptor
        return False

    def _shrink(self, most: float) -> int:
        """Remove the oldest files that are not in use, and return the bytes that are left."""
        with os.scandir(self.folder / "files") as entries:
            files = sorted((entry.stat().st_mtime_ns, _on_disk(entry.stat().st_size), entry.path) for entry in entries)
        used = sum(size for _, size, _ in files)
        for _, size, path in files:
            if used <= most:
                break
            if not (path.endswith(".arrow") and _is_mapped(path)):  # removing that would free nothing
                Path(path).unlink()
                used -= size
        return used


def _is_mapped(path: str) -> bool:
    with Path(path).open("r+b", buffering=0) as file, suppress(BlockingIOError):
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        fcntl.flock(file, fcntl.LOCK_UN)
        return False
    return True


def _on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK
