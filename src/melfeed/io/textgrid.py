"""Praat TextGrids, in the long and the short text form."""

import json
import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError, listing
from melfeed.io.files import StrPath, read_bytes

_ROUNDING = 0.0011  # seconds: aligners print times to three decimals
_PHONE_TIERS = ("phones", "phone", "phonemes")
_ENTRY_KINDS = {"IntervalTier": b"nns", "TextTier": b"ns"}  # n is a number, s a quoted string


class Intervals(NamedTuple):
    """Labels with their times in seconds, in order and perhaps with gaps, and the span of their tier."""

    labels: list[str]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    start: float
    end: float


class _Place(NamedTuple):
    """Where a tier's entries lie among the file's values."""

    name: str
    points: bool
    first: int
    last: int


def read_intervals(path: StrPath, *, tier: str | None = None) -> Intervals:
    """The interval tier named `tier`. By default the phones, or else the only one.

    Labels are stripped, and empty ones are kept.

    >>> path = getfixture("tmp_path") / "a.TextGrid"
    >>> _ = path.write_text('"ooTextFile" "TextGrid" 0 1 <exists> 1 "IntervalTier" "phones" 0 1 1 0.2 1 "AY"')
    >>> read_intervals(path)
    Intervals(labels=['AY'], starts=array([0.2]), ends=array([1.]), start=0.0, end=1.0)
    """
    grid = _Grid(path)
    places = grid.places()
    usable = [place for place in places if not place.points]
    if tier is None:
        found = [place for place in usable if _role(place.name) in _PHONE_TIERS]
        found = found or [place for place in usable if len(usable) > 1 or _role(place.name) not in ("word", "words")]
    else:
        found = [place for place in usable if place.name == tier]
        found = found or [place for place in usable if _role(place.name) == tier.lower()]
    if len(found) == 1:
        return grid.entries(found[0])
    names = listing([repr(place.name) + " (points)" * place.points for place in places], 20) or "none"
    problem = f"{len(found)} interval tiers fit" if found else "no interval tier fits"
    remedy = "Choose one with tier="
    if len({place.name for place in found}) == 1:
        remedy = "Give them different names and choose one with tier="
    raise DataError(f"{path}: {problem} tier={tier!r}. Its tiers are: {names}. {remedy}.")


def _role(name: str) -> str:
    """The Montreal Forced Aligner names tiers "speaker - phones" where a file has several speakers."""
    return name.rpartition(" - ")[2].strip().lower()


class _Grid:
    """A file as its sequence of numbers and strings, which is the same in both forms."""

    def __init__(self, path: StrPath) -> None:
        self.path = path
        data = read_bytes(path)
        if data.startswith(b"ooBinaryFile"):
            raise DataError(f"{path}: this is Praat's binary form. In Praat, choose 'Save as text file'.")
        encoding = json.detect_encoding(data)
        try:
            self.data = data.decode(encoding).encode()
        except UnicodeError as error:
            line = data[: getattr(error, "start", 0)].count(b"\n") + 1
            raise DataError(f"{path}, line {line}: this is not {encoding} text. Save it as UTF-8.") from None
        self.values, self.kinds, _ = self._scan(len(self.data))
        if self.kinds[:2] != b"ss" or not self.values[0].startswith("ooTextFile") or self.values[1] != "TextGrid":
            raise DataError(f'{path}: not a TextGrid, which starts with "ooTextFile" and "TextGrid".')
        if b"\0" in self.data:
            raise DataError(f"{path}: the TextGrid is damaged: it holds zero bytes. Copy it again.")

    def places(self) -> list[_Place]:
        """Check the whole file's structure, without converting any times."""
        if self.kinds == b"ssnn" and b"<absent>" in self.data:
            return []
        at = self._expect(2, b"nnn")
        places = []
        for _ in range(self._count(at - 1)):
            first = self._expect(at, b"ssnnn")
            entry = _ENTRY_KINDS.get(self.values[at])
            if entry is None:
                raise self._error(at, f'found {self.values[at]!r} where "IntervalTier" or "TextTier" belongs')
            name = self.values[at + 1]
            at = self._expect(first, entry * self._count(first - 1))
            places.append(_Place(name, len(entry) == 2, first, at))
        if at < len(self.kinds):
            raise self._error(at, f"found {self.values[at][:40]!r} after the last entry that the sizes allow")
        return places

    def entries(self, place: _Place) -> Intervals:
        """An interval tier's labels and times."""
        name, _, first, last = place
        numbers = self.values[first:last]
        labels = list(map(str.strip, numbers[2::3]))
        del numbers[2::3]
        try:
            times = np.array(numbers, np.float64)
        except ValueError:
            times = np.array([math.nan])
        if not np.isfinite(times).all():
            for at in range(first, last):
                if (at - first + 1) % 3:
                    self._time(at)
        backward = times[1:] < np.maximum.accumulate(times[:-1]) - _ROUNDING
        if backward.any():
            later = int(backward.argmax()) + 1
            problem = f"in tier {name!r}, time {numbers[later]} follows {times[:later].max()}"
            raise self._error(first + later + later // 2, problem + ": entries overlap or are out of order")
        return Intervals(labels, times[::2].copy(), times[1::2].copy(), self._time(first - 3), self._time(first - 2))

    def _scan(self, most: int) -> tuple[list[str], bytes, int]:
        from melfeed.io.textgrid_kernels import scan

        values, kinds = np.empty(len(self.data) + 1, np.uint8), np.empty(most, np.uint8)
        written, count, read = scan(self.data, values, kinds)
        return values[:written].tobytes().decode().split("\0"), kinds[:count].tobytes(), read

    def _expect(self, at: int, kinds: bytes) -> int:
        """Step over values of these kinds."""
        if self.kinds.startswith(kinds, at):
            return at + len(kinds)
        for index, (found, wanted) in enumerate(zip(self.kinds[at:], kinds, strict=False), at):
            if found != wanted and chr(found) in "ns":
                what = "a number" if chr(wanted) == "n" else "a quoted text"
                problem = f"found {self.values[index][:40]!r} where {what} belongs"
                raise self._error(index, problem + "; a size may be wrong, or a quote in a label not doubled")
        raise self._cut()

    def _count(self, at: int) -> int:
        value = self.values[at]
        if not value.isdecimal() or len(value) > 18:
            raise self._error(at, f"the size {value[:40]!r} is not a whole number")
        if int(value) > len(self.kinds):
            raise self._cut()
        return int(value)

    def _time(self, at: int) -> float:
        try:
            if math.isfinite(time := float(self.values[at])):
                return time
        except ValueError:
            pass
        raise self._error(at, f"the time {self.values[at][:40]!r} is not a finite number with a decimal point")

    def _cut(self) -> DataError:
        return DataError(f"{self.path}: the TextGrid is cut short: it ends before its sizes say. Copy it again.")

    def _error(self, at: int, problem: str) -> DataError:
        line = len(self.data[: self._scan(at + 1)[2]].splitlines())
        return DataError(f"{self.path}, line {line}: {problem}. Correct the TextGrid or align again.")
