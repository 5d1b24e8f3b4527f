"""Finding the files that a manifest names, also after the corpus has moved."""

import os
import re
from pathlib import Path

from melfeed.io.files import StrPath
from melfeed.io.remote import Refused, is_url
from melfeed.io.urls import Url, exists

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_MOST_FOLDERS = 100_000


class PathResolver:
    r"""Turns paths as a manifest writes them into paths on this machine.

    A relative path is tried under each of `bases` in order, or under the present working folder if there are
    none. An absolute path is used if it exists; otherwise its longest tail that exists under a base is.
    Backslashes separate folders. Each folder is looked for once, so a path costs about one system call.
    A base may be a URL. A path that is one stands as it is.

    >>> root = getfixture("tmp_path")
    >>> (root / "wavs").mkdir()
    >>> (root / "wavs" / "a.wav").touch()
    >>> PathResolver(root).resolve(r"C:\corpus\wavs\a.wav") == str(root / "wavs" / "a.wav")
    True
    """

    def __init__(self, *bases: StrPath) -> None:
        self.bases = tuple(dict.fromkeys(Url(base) if is_url(base) else Path(base).absolute() for base in bases))
        self._starts = self.bases or (Path.cwd(),)
        self._homes: dict[str, list[str]] = {}

    def __getstate__(self) -> dict[str, object]:  # what was looked for grows with the corpus
        return self.__dict__ | {"_homes": {}}

    def resolve(self, path: str) -> str:
        """The absolute path of the file. If it is nowhere, the likeliest place, for an error to name."""
        homes, name = self._split(path)
        if len(homes) > 1 and "\0" not in name:
            refusal = None
            for home in homes:
                try:
                    if exists(home + name):
                        return home + name
                except Refused as error:  # the folders above a corpus may be closed to its reader
                    refusal = refusal or error
            if refusal:
                raise refusal
        return homes[0] + name

    def likeliest(self, path: str) -> str:
        """The first place that `resolve` would try, without looking for the file."""
        homes, name = self._split(path)
        return homes[0] + name

    def _split(self, path: str) -> tuple[list[str], str]:
        if "://" in path and is_url(path):
            return [""], path
        folder, slash, name = path.replace("\\", "/").rpartition("/")
        folder += slash
        homes = self._homes.get(folder)
        if homes is None:
            if len(self._homes) >= _MOST_FOLDERS:
                self._homes.clear()
            homes = self._homes[folder] = self._find(folder)
        return homes, name

    def _find(self, folder: str) -> list[str]:
        """The folders here that `folder` may stand for, best first, each with a closing slash."""
        if _ABSOLUTE.match(folder):
            parts = [part for part in folder.split("/") if part]
            tails = ["".join(f"{part}/" for part in parts[start:]) for start in range(len(parts) + 1)]
            places = [folder, *(_joined(base, tail) for tail in tails for base in self.bases)]
        else:
            places = [_joined(start, folder) for start in self._starts]
        # os.path's test, unlike Path's, never raises. A remote folder is listed only if the file is in none before it.
        found = [place for place in dict.fromkeys(places) if is_url(place) or os.path.isdir(place)]  # noqa: PTH112
        if found == [f"{base}/" for base in self.bases] and places[0] not in found:
            # A base itself is only a last resort: if the file is not there, name the path as it was written.
            found.insert(0, places[0])
        return found or places[:1]


def _joined(base: Path | Url, folder: str) -> str:
    return (base / folder) + "/" if isinstance(base, Url) else f"{base}/{folder}"
