"""CTM files: an utterance, a channel, a start, a duration and a label on each line."""

import math

import numpy as np

from melfeed.errors import DataError
from melfeed.io.files import StrPath
from melfeed.io.labels import Labels, check_order
from melfeed.io.lines import read_lines

_ROUNDING = 0.0101  # seconds: Kaldi rounds each start and each duration to two decimals


def read_ctm(path: StrPath) -> dict[str, Labels]:
    r"""Each utterance's labels, as written and in order of time. Columns after the label are passed over.

    >>> path = getfixture("tmp_path") / "phones.ctm"
    >>> _ = path.write_text(";; two phones\nhi 1 0.10 0.20 AY_E 0.9\nhi 1 0.00 0.10 HH_B 0.8\n")
    >>> read_ctm(path)["hi"][:3]
    (['HH_B', 'AY_E'], array([0. , 0.1]), array([0.1, 0.3]))
    """
    found: dict[str, tuple[str, list[tuple[float, float, int, str]]]] = {}
    for number, line in read_lines(path):
        if line.startswith((";;", "#")):
            continue
        try:
            utterance, channel, first, length, label = line.split(None, 5)[:5]
            start, duration = float(first), float(length)
        except ValueError:
            start = duration = math.nan
        if not (0 <= start < 1e9 and 0 <= duration < 1e9):
            raise DataError(f"{path}, line {number}: {line[:60]!r} {_fault(line)}")
        if utterance not in found:
            found[utterance] = channel, []
        usual, entries = found[utterance]
        if channel != usual:
            raise DataError(
                f"{path}, line {number}: {utterance} is on channel {channel} here, and on {usual} on line "
                f"{entries[0][2]}. Give each channel an id of its own."
            )
        entries.append((start, start + duration, number, label))
    if not found:
        raise DataError(f"{path} holds no labels. Align the corpus again.")
    return {utterance: _labels(path, entries) for utterance, (_, entries) in found.items()}


def _labels(path: StrPath, entries: list[tuple[float, float, int, str]]) -> Labels:
    starts, ends, lines, labels = zip(*sorted(entries), strict=True)
    times = np.array([starts, ends]).round(9)  # so that 0.1 + 0.2 meets 0.3
    check_order(path, lines, times.T, _ROUNDING)
    return Labels(list(labels), times[0], times[1])


def _fault(line: str) -> str:
    if "<ALT" in line:
        return "marks alternative transcripts, which an alignment cannot have. Keep one of them."
    return "is not 'utterance channel start duration label', with times in seconds from 0 up. Correct it."
