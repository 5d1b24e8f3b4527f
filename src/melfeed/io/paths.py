"""Finding the files that a manifest names, also after the corpus has moved."""

import os
import re
from pathlib import Path

from melfeed.io.files import StrPath

_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")
_MOST_FOLDERS = 100_000


class PathResolver:
    r"""Turns paths as a manifest writes them into paths on this machine.

    A relative path is tried under each of `bases` in order, or under the present working folder if there are
    none. An absolute path is used if it exists; otherwise its longest tail that exists under a base is.
    Backslashes separate folders. Each folder is looked for once, so a path costs about one system call.

    >>> root = getfixture("tmp_path")
    >>> (root / "wavs").mkdir()
    >>> (root / "wavs" / "a.wav").touch()
    >>> PathResolver(root).resolve(r"C:\corpus\wavs\a.wav") == str(root / "wavs" / "a.wav")
    True
    """

    def __init__(self, *bases: StrPath) -> None:
        self.bases = tuple(dict.fromkeys(Path(base).absolute() for base in bases))
        self._starts = self.bases or (Path.cwd(),)
        self._homes: dict[str, list[str]] = {}

    def __getstate__(self) -> dict[str, object]:  # what was looked for grows with the corpus
        return self.__dict__ | {"_homes": {}}

    def resolve(self, path: str) -> str:
        """The absolute path of the file. If it is nowhere, the likeliest place, for an error to name."""
        homes, name = self._split(path)
        if len(homes) > 1 and "\0" not in name:
            for home in homes:
                if os.access(home + name, os.F_OK):
                    return home + name
        return homes[0] + name

    def likeliest(self, path: str) -> str:
        """The first place that `resolve` would try, without looking for the file."""
        homes, name = self._split(path)
        return homes[0] + name

    def _split(self, path: str) -> tuple[list[str], str]:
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
            places = [folder, *(f"{base}/{tail}" for tail in tails for base in self.bases)]
        else:
            places = [f"{start}/{folder}" for start in self._starts]
        # os.path's test, unlike Path's, never raises.
        found = [place for place in dict.fromkeys(places) if os.path.isdir(place)]  # noqa: PTH112
        if found == [f"{base}/" for base in self.bases] and places[0] not in found:
            # A base itself is only a last resort: if the file is not there, name the path as it was written.
            found.insert(0, places[0])
        return found or places[:1]
