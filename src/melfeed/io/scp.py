"""Kaldi's scp files: lines of a key and the place of its array."""

from melfeed.errors import DataError, listing
from melfeed.io.lines import read_lines


class ScpFile:
    """An scp file. A key that it lists twice is an error only for that key."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._locations: dict[str, str | None] = {}
        for _, line in read_lines(path):
            key, *rest = line.split(None, 1)
            self._locations[key] = rest[0] if rest and key not in self._locations else None

    def location(self, key: str) -> str:
        """What the line of `key` names."""
        if location := self._locations.get(key):
            return location
        if key not in self._locations:
            raise DataError(f"{self._path}: has no key {key!r}. Check the key in file:key.")
        lines = [number for number, line in read_lines(self._path) if line.split(None, 1)[0] == key]
        raise DataError(f"{self._path}, line {listing(lines)}: key {key!r} must have exactly one location.")
