"""HTS and HTK `.lab` files: a start, an end and a label on each line."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.files import StrPath
from melfeed.io.lines import read_lines

REST_NOTE = 1

_UNITS_PER_SECOND = 10_000_000
_LEAST_UNITS = 100_000  # 10 ms in HTK's units, and over a day in seconds: so a file's last time tells which it uses
_ROUNDING = 0.0011  # seconds, as for TextGrids
_STATE = re.compile(r"(.+)\[(\d{1,9})\]")
_HVITE_STATE = re.compile(r"s(\d{1,9})(?:\s+-?\d+\.\d+)?(?:\s+([^\s\d-]\S*).*)?")  # s2 [score] [phone ...]
_CENTRE = re.compile(r"[^-]*-([^+]+)\+")
# Sinsy's p12, the phone's place in its syllable, and e1, the pitch of its note.
_SUNG = re.compile(r"[^/~]*~[^/-]*-(\w+)![^/]*/A:.*?/E:([^]/]*)\]")
_NOTE = re.compile(r"([A-G])([#b]?)(\d)")


class Labels(NamedTuple):
    """Labels with their times in seconds, in order and perhaps with gaps.

    Only the labels of a song have `notes` (MIDI numbers, 1 for a rest) and `syllables` (numbered from 1).
    """

    labels: list[str]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    notes: NDArray[np.int64] | None = None
    syllables: NDArray[np.int64] | None = None


class _Entry(NamedTuple):
    line: int
    start: float
    end: float
    text: str


def read_labels(path: StrPath) -> Labels:
    r"""The phones of a mono, full-context or state-level label file.

    Times are in units of 100 ns, or in seconds with a decimal point, as Audacity and Festival write them.

    >>> path = getfixture("tmp_path") / "a.lab"
    >>> _ = path.write_text("0 2000000 x^x-sil+a=x\n2000000 5000000 x^sil-a+x=x\n")
    >>> read_labels(path)
    Labels(labels=['sil', 'a'], starts=array([0. , 0.2]), ends=array([0.2, 0.5]), notes=None, syllables=None)
    """
    lines = read_lines(path)
    entries = _entries(path, lines)
    times = np.array([(entry.start, entry.end) for entry in entries])
    if times.max() >= _LEAST_UNITS:
        times /= _UNITS_PER_SECOND
    elif (times % 1 == 0).all() and "." not in "".join(lines[-1][1].split()[:2]):
        problem = f"its last time is {times.max():g}, too small for units of 100 ns"
        raise DataError(f"{path}: {problem}. Write times in those units, or in seconds with a decimal point.")
    check_order(path, [entry.line for entry in entries], times, _ROUNDING)
    firsts, names = _phones(entries)
    lasts = [first - 1 for first in firsts[1:]] + [-1]
    phones = [centre[1] if (centre := _CENTRE.match(name)) else name for name in names]
    score = _score(path, [entries[first].line for first in firsts], names, phones) if _SUNG.match(names[0]) else ()
    return Labels(phones, times[firsts, 0], times[lasts, 1], *score)


def check_order(path: StrPath, lines: Sequence[int], times: NDArray[np.float64], rounding: float) -> None:
    """Refuse (start, end) rows, in seconds, that go back in time by more than `rounding`."""
    flat = times.ravel()
    backward = flat[1:] < np.maximum.accumulate(flat[:-1]) - rounding
    if backward.any():
        later = int(backward.argmax()) + 1
        earlier = int(flat[:later].argmax())
        raise DataError(
            f"{path}, line {lines[later // 2]}: time {flat[later]:g} s follows {flat[earlier]:g} s of line "
            f"{lines[earlier // 2]}: entries overlap or are out of order. Correct the times or align again."
        )


def _entries(path: StrPath, lines: list[tuple[int, str]]) -> list[_Entry]:
    texts = [text for _, text in lines]
    if texts[:1] == ["#!MLF!#"]:
        raise DataError(f"{path}: this is a master label file. Split it into one .lab for each utterance.")
    festival = "#" in texts[:20]  # a header up to "#", then an end, a colour and a label on each line
    entries: list[_Entry] = []
    for number, text in lines[texts.index("#") + 1 if festival else 0 :]:
        cells = text.split(None, 2)
        try:
            start, end = map(float, cells[:2])
        except ValueError:
            start = end = math.nan
        if not math.isfinite(start + end):
            raise DataError(f"{path}, line {number}: {text[:40]!r} {_untimed(text, first=not entries)}")
        if festival:
            start, end = entries[-1].end if entries else 0.0, start
        entries.append(_Entry(number, start, end, cells[2] if len(cells) > 2 else ""))
    if not entries:
        raise DataError(f"{path} holds no labels. Align this utterance again.")
    return entries


def _untimed(text: str, *, first: bool) -> str:
    if not first or re.match(r"[\d.,]+\s+[\d.,]+(\s|$)", text):
        return "does not start with two finite times. Write 'start end label', with a point for any decimals."
    kind = "labels without times" if "/A:" in text or len(text.split()) == 1 else "a plain transcript"
    return f"has no times: the file holds {kind}, not an alignment. Run an aligner, and use the files that it writes."


def _phones(entries: Sequence[_Entry]) -> tuple[list[int], list[str]]:
    """Each phone's first entry and its whole label. Scores and HTK's higher levels are passed over."""
    firsts: list[int] = []
    names: list[str] = []
    hvite = (opening := _HVITE_STATE.fullmatch(entries[0].text)) and opening[2]
    last_state = math.inf
    for k, entry in enumerate(entries):
        name, state = (entry.text.split(None, 1) or [""])[0], math.inf
        if hvite and (found := _HVITE_STATE.fullmatch(entry.text)):
            name, state = found[2] or names[-1], int(found[1])
        elif found := _STATE.fullmatch(name):
            name, state = found[1], int(found[2])
        if not (last_state < state < math.inf and name == names[-1]):
            firsts.append(k)
            names.append(name)
        last_state = state
    return firsts, names


def _score(
    path: StrPath, lines: Sequence[int], names: Sequence[str], phones: Sequence[str]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    notes, begins, after_rest = [], [], True
    for line, name, phone in zip(lines, names, phones, strict=True):
        if not (sung := _SUNG.match(name)):
            raise DataError(f"{path}, line {line}: {name[:40]!r} has no note, unlike the first label. Copy it again.")
        rest = phone in ("sil", "pau")
        if rest or sung[2] == "xx":
            notes.append(REST_NOTE)
        elif note := _NOTE.fullmatch(sung[2]):
            notes.append(12 * (int(note[3]) + 1) + "C D EF G A B".index(note[1]) + {"#": 1, "b": -1, "": 0}[note[2]])
        else:
            raise DataError(f"{path}, line {line}: its note is {sung[2][:40]!r}. Write one such as C4, Db4 or xx.")
        begins.append(rest or after_rest or sung[1] == "1")
        after_rest = rest
    return np.array(notes, np.int64), np.cumsum(begins, dtype=np.int64)
