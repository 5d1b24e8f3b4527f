"""Finding and reading each utterance's alignment."""

import copy
import os
from array import array
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from melfeed.corpus.columns import digest, file_stamp
from melfeed.corpus.padding import Integers
from melfeed.errors import DataError, OptionError, listing
from melfeed.features.segments import SILENCES
from melfeed.io.ctm import read_ctm
from melfeed.io.labels import Labels, read_labels
from melfeed.io.textgrid import read_intervals
from melfeed.io.urls import Listings, Url

# A folder is read for the first of these that it has: aligners leave plain-text .lab files beside their TextGrids.
_SUFFIXES = (".textgrid", ".ctm", ".lab")
_ANY = "surrogatepass"  # a file's name need not be Unicode


class Alignment(NamedTuple):
    """Intervals in seconds, on a tier that stops at `end`. Singing labels also give each a note and a syllable."""

    labels: list[str]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    notes: Integers | None
    syllables: Integers | None
    end: float

    def cropped(self, start: float, end: float) -> Alignment:
        """The part within a span, with times from its start. Slivers that rounding leaves at the edges go."""
        inside = np.flatnonzero((self.ends > start + 1e-6) & (self.starts < end - 1e-6))
        starts, ends = ((times[inside] - start).clip(0, end - start) for times in (self.starts, self.ends))
        notes, syllables = (None if values is None else values[inside] for values in (self.notes, self.syllables))
        return Alignment([self.labels[k] for k in inside], starts, ends, notes, syllables, end - start)

    def speech(self) -> tuple[float, float]:
        """The span from the first phone that is no silence to the last."""
        spoken = [k for k, label in enumerate(self.labels) if label not in SILENCES]
        if not spoken:
            raise DataError("its alignment holds only silence. Align this utterance again.")
        return max(0, self.starts[spoken[0]]), self.ends[spoken[-1]]


class Alignments:
    """The alignments in a file, or anywhere under a folder. An utterance's file has its id, or its path, as name.

    An alignment may miss the end of its recording by `tolerance` frames.
    """

    def __init__(self, path: Path, tier: str | None, tolerance: float) -> None:
        self.path, self._tolerance = path, tolerance
        if isinstance(path, Url):  # as it is now, with the stamps of all its files
            Listings.current.add_tree(path)
        self._is_folder = path.is_dir()
        self._folder = str.__str__(os.fspath(path if self._is_folder else path.parent))  # a Url prints without secrets
        found = _files_under(path) if self._is_folder else [path.name] * path.exists()
        suffixes = {name[name.rfind(".") :].lower() for name in found}
        self._suffix = next((suffix for suffix in _SUFFIXES if suffix in suffixes), "")
        if not self._suffix:
            reason = "is or holds no .TextGrid, .ctm or .lab file" if path.exists() else "does not exist"
            raise OptionError(f"alignments={str(path)!r} {reason}. Name the folder that the aligner wrote.")
        self._tier = tier if self._suffix == ".textgrid" else None
        names = sorted(name for name in found if name.lower().endswith(self._suffix))
        self._index = None if self._suffix == ".ctm" else _Index(names, self._suffix)
        self._files: dict[str, list[str]] = defaultdict(list)  # by id, where there is no index
        self._listed: dict[str, Labels] = {}
        for name in () if self._index else names:
            self._listed |= (listed := read_ctm(f"{self._folder}/{name}"))
            for utterance in listed:
                self._files[utterance].append(name)

    @property
    def settings(self) -> tuple[str | None, float]:
        return self._tier, self._tolerance

    def part(self, utterances: list[str]) -> Alignments:
        """Those of these utterances alone."""
        part = copy.copy(self)
        part._index, part._files = None, {name: self._files_of(name) for name in utterances}
        part._listed = {name: self._listed[name] for name in utterances if name in self._listed}
        return part

    def _files_of(self, utterance: str) -> list[str]:
        return self._index.files_of(utterance) if self._index else self._files.get(utterance, [])

    def _find(self, utterance: str) -> str:
        files = self._files_of(utterance)
        if not files:
            name = {".ctm": "lines for it", ".lab": f"{utterance}.lab"}.get(self._suffix, f"{utterance}.TextGrid")
            found = "has no" if self._suffix == ".ctm" or self._is_folder else "is not"
            raise DataError(f"{self.path} {found} {name}. Give each utterance an alignment under its id.")
        if len(files) > 1:
            raise DataError(f"{self.path} has several alignments for it: {listing(files)}. Keep one.")
        return f"{self._folder}/{files[0]}"

    def stamp(self, utterance: str) -> int:
        """A number that changes when the utterance's alignment does."""
        try:
            path = self._find(utterance)
        except DataError:
            return 0
        if listed := self._listed.get(utterance):
            return digest(repr(listed.labels).encode() + listed.starts.tobytes() + listed.ends.tobytes())
        return file_stamp(path)

    def read(self, utterance: str, seconds: float, frame: float) -> Alignment:
        """The alignment of a recording of so many seconds, whose frames last `frame` seconds."""
        path = self._find(utterance)
        if self._suffix == ".textgrid":
            labels, starts, ends, _, end = read_intervals(path, tier=self._tier)
            found = Labels(labels, starts, ends, None, None)
        else:  # a CTM leaves silence out, so it does not say where the recording ends
            found, end = (self._listed[utterance], seconds) if self._suffix == ".ctm" else (read_labels(path), 0)
        if not any(found.labels):
            raise DataError(f"{path} has no labelled interval. Align this utterance again.")
        start, end, allowed = min(found.starts[0], 0), max(end, found.ends[-1]), (self._tolerance + 0.01) * frame
        if abs(end - seconds) > allowed or start < -allowed:
            raise DataError(
                f"{path} runs from {start:.3f} to {end:.3f} s, but the recording lasts {seconds:.3f} s: "
                f"over max_mismatch={self._tolerance:g} frames apart. Align this very recording, untrimmed."
            )
        return Alignment(*found, end)


class _Index:
    """Files by the tails of their paths. It holds sorted hashes, since a dict would take five times the memory."""

    def __init__(self, names: list[str], suffix: str) -> None:
        self._cut = -len(suffix)
        self._names = bytearray()  # each ends in a zero
        keys, starts = array("Q"), array("Q")
        for name in names:
            for tail in _tails(name[: self._cut]):
                keys.append(xxh3_64_intdigest(tail.encode(errors=_ANY)))
                starts.append(len(self._names))
            self._names += name.encode(errors=_ANY) + b"\0"
        order = np.argsort(keys, kind="stable")
        self._keys, self._starts = (array("Q", np.asarray(values)[order].tobytes()) for values in (keys, starts))

    def files_of(self, utterance: str) -> list[str]:
        """Those whose path ends in the id or, failing that, the one with which the id ends."""
        wholes = (name for tail in _tails(utterance) for name in self._ending(tail) if name[: self._cut] == tail)
        return list(self._ending(utterance)) or list(islice(wholes, 1))

    def _ending(self, tail: str) -> Iterator[str]:
        place = bisect_left(self._keys, key := xxh3_64_intdigest(tail.encode()))
        while place < len(self._keys) and self._keys[place] == key:
            start, place = self._starts[place], place + 1
            name = self._names[start : self._names.index(0, start)].decode(errors=_ANY)
            if f"/{name[: self._cut]}".endswith(f"/{tail}"):
                yield name


def _tails(path: str) -> list[str]:
    """a/b/c, b/c and c."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _files_under(folder: Path) -> list[str]:
    """Paths from the folder, without hidden files. Links are followed, but never in a circle."""
    files, seen = [], {os.path.realpath(folder)}
    for parent, folders, names in folder.walk() if isinstance(folder, Url) else os.walk(folder, followlinks=True):
        for name in sorted(folders):
            if name.startswith(".") or (real := os.path.realpath(Path(parent, name))) in seen:
                folders.remove(name)
            else:
                seen.add(real)
        prefix = "".join(f"{part}/" for part in Path(parent).relative_to(folder).parts)
        files += [prefix + name for name in names if not name.startswith("._")]
    return files
