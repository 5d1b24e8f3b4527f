"""The folders of a PaddleSpeech dump, and the maps and statistics that lie around its metadata."""

from collections.abc import Mapping
from pathlib import Path

from melfeed.corpus.statistics import Statistics
from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.problems import Problems
from melfeed.formats.records import count, vocabulary_of
from melfeed.io.lines import read_lines
from melfeed.io.npy import read_npy
from melfeed.text.vocabulary import Vocabulary

MAPS = {"tokens": "phone_id_map.txt", "tones": "tone_id_map.txt", "speaker": "speaker_id_map.txt"}

_METADATA = "metadata.jsonl"
_KINDS = ("norm", "raw")


def metadata_under(folder: Path) -> list[Path]:
    """The metadata files that a folder stands for: its own, those of its subset, or those of its dump."""
    patterns = [[""], *([f"{above}{kind}/" for kind in _KINDS] for above in ("", "*/", "dump/*/"))]
    found = ([file for start in starts for file in sorted(folder.glob(start + _METADATA))] for starts in patterns)
    return next(filter(None, found), [])


def subsets(path: Path) -> dict[str, Path]:
    """Each subset's metadata, all normalised or else all raw. Only the subsets of a whole dump have names."""
    files = metadata_under(path) if path.is_dir() else [path]
    if not files:
        raise OptionError(f"{path} holds no {_METADATA}. Open that file, or the dump that holds it.")
    if path in (files[0], files[0].parent, files[0].parent.parent):
        return {"": files[0]}
    names = sorted({file.parent.parent.name for file in files}, key=lambda name: (name != "train", name))
    for kind in _KINDS:
        chosen = {file.parent.parent.name: file for file in files if file.parent.name == kind}
        if len(chosen) == len(names):
            return {name: chosen[name] for name in names}
    found = listing([file.parent.relative_to(path) for file in files])
    raise OptionError(f"{path} has {found}: its subsets are neither all norm nor all raw. Open one of them.")


class Dump:
    """What lies around one metadata file."""

    def __init__(self, metadata: Path, root: Path | None, problems: Problems, encoding: str) -> None:
        self._folders = [
            *metadata.resolve().parents[:3],
            *metadata.parents[:3],
            *([root, root / "dump"] if root else []),
        ]
        self._problems, self._encoding = problems, encoding

    def _find(self, name: str) -> Path | None:
        return next((folder / name for folder in self._folders if (folder / name).exists()), None)

    def vocabularies(self) -> dict[str, Vocabulary]:
        """The maps that exist, by field."""
        return {field: self._map(file) for field, name in MAPS.items() if (file := self._find(name))}

    def _map(self, file: Path) -> Vocabulary:
        entries = []
        for number, line in read_lines(file, encoding=self._encoding):
            *symbol, index = line.rsplit(None, 1)
            try:
                if not symbol:
                    raise DataError(f"it holds only {line!r:.60}. Write a symbol, a space and its id.")
                entries.append((number, symbol[0], count("id", index)))
            except DataError as error:
                self._problems.add(file, number, error.reason)
        return vocabulary_of(file, entries, self._problems)

    def statistics(self, keys: Mapping[str, str]) -> dict[str, Statistics]:
        """The training subset's statistics, for those fields whose key in the metadata has them."""
        statistics = {}
        for field, key in keys.items():
            if file := self._find(f"train/{key}_stats.npy"):
                try:
                    if (values := read_npy(file)).shape[:1] != (2,) or values.dtype.kind == "c":
                        raise DataError(f"its shape is {values.shape}, not (2, features). Compute it again.")
                    statistics[field] = Statistics(*values)
                except DataError as error:
                    self._problems.add(file, None, error.reason.removeprefix(f"{file}: "))
        return statistics
