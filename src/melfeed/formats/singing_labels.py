"""A singing utterance's CSV of labels, with a row for each phone, also as a spreadsheet saves it."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.errors import DataError, listing
from melfeed.io.lines import read_text

WHOLE = ("PHONEME", "PITCH", "DURATION_FRAMES", "SYLLABLE_DURATION_FRAMES", "SYLLABLE_POS")
REAL = ("F0", "INTENSITY", "HNR", "VOICED_FRAC")

_WEIGHT = "SAMPLE_PROPABILITY"  # so the system spells it
_HEADER = re.compile(r'^(?:.*[,;\t])?[ "]*PHONEME[ "]*(?:[,;\t].*)?$', re.IGNORECASE | re.MULTILINE)
_GROUPED = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")

Line = tuple[int, list[str]]


def read_labels(file: Path, encoding: str) -> tuple[dict[str, Array], float]:
    """Each column's values, and the utterance's weight. A blank measurement is NaN, for the rules to find."""
    text = read_text(file, encoding=encoding)
    if (header := _HEADER.search(text)) is None:
        raise DataError(f"{file}, line 1: no line names the columns {listing(WHOLE + REAL, 9)}. Add that header.")
    delimiter, above = max(",;\t", key=header[0].count), text.count("\n", 0, header.start())
    (number, cells), *lines = _lines(file, text[header.start() :], delimiter, above)
    names = [re.sub(r"[\s-]+", "_", cell.upper()).replace("PROBABILITY", "PROPABILITY") for cell in cells]
    for name in (*WHOLE, *REAL, _WEIGHT):
        if names.count(name) > 1 or (name not in names and name != _WEIGHT):
            raise DataError(f"{file}, line {number}: {names.count(name)} columns are named {name}. It needs one.")
    places = {name: names.index(name) for name in (*WHOLE, *REAL, _WEIGHT) if name in names}
    values: dict[str, list[float]] = {name: [] for name in places}
    for number, cells in lines:
        try:
            if len(cells) <= max(places.values()) or any(cells[len(names) :]):
                raise DataError(
                    f"it has {len(cells)} cells, and the header {len(names)}. Quote any {delimiter!r} in one."
                )
            for name, place in places.items():
                if name != _WEIGHT or not values[name]:
                    values[name].append(_number(name, cells[place], delimiter))
        except DataError as error:
            raise DataError(f"{file}, line {number}: {error}") from None
    weight = values.pop(_WEIGHT, None) or [1.0]
    return {name: np.array(v, np.int64 if name in WHOLE else np.float64) for name, v in values.items()}, weight[0]


def _lines(file: Path, text: str, delimiter: str, above: int) -> Iterator[Line]:
    """The rows that are not empty, with their lines' numbers."""
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                yield above + reader.line_num, cells
    except csv.Error as error:
        raise DataError(f"{file}, line {above + reader.line_num}: it is not CSV ({error}). Check its quotes.") from None


def _number(name: str, cell: str, delimiter: str) -> float:
    whole = name in WHOLE
    if not cell:
        if whole:
            raise DataError(f"its {name} is blank: a value is missing. Fill it in.")
        return math.nan
    if (whole or ("," in cell and delimiter != ";")) and _GROUPED.fullmatch(cell):
        raise DataError(f"its {name} is {cell!r}, which may be thousands or decimals. Write it without separators.")
    try:
        number = float(cell.replace(",", "."))
    except ValueError:
        raise DataError(f"its {name} is {cell!r:.40}, which is not a number. Correct it.") from None
    if whole and not (number.is_integer() and abs(number) < 2**31):
        raise DataError(f"its {name} is {cell!r:.40}, where a whole number belongs. Correct it.")
    return number
