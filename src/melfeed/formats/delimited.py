"""CSV and TSV files with a header, also as spreadsheets save them."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from melfeed.errors import DataError, OptionError, listing
from melfeed.formats.gathering import ROWS_AT_ONCE, TEXT, Block, check_width
from melfeed.formats.problems import Problems
from melfeed.formats.trees import is_audio
from melfeed.io.lines import text_blocks

_DELIMITERS = "\t,;|"
_ABOVE = 20  # lines that may come before the header: a title, comments or Excel's sep=
_WRITTEN = re.compile(r'"(?:[^"]|"")*"')

Row = tuple[int, list[str]]


def heading(cell: str) -> str:
    """A column's name, whatever its letter case and spacing."""
    return re.sub(r"\W+", "_", cell.lower()).strip("_")


def header_in(lines: Sequence[str], is_header: Callable[[list[str]], bool]) -> tuple[int, str, list[str]] | None:
    """The index of the line that names the columns, its delimiter, and the names."""
    for index, line in enumerate(lines[:_ABOVE]):
        delimiter = max(_DELIMITERS, key=line.count)
        cells = re.split(f'{re.escape(delimiter)}(?=[^"]*(?:"[^"]*"[^"]*)*$)', line[:20_000])
        if is_header(names := [heading(cell) for cell in cells]):
            return index, delimiter, names
    return None


def delimited_blocks(
    file: Path,
    problems: Problems,
    encoding: str,
    is_header: Callable[[list[str]], bool],
    columns: Sequence[str] | None = None,
) -> Iterator[Block]:
    """The rows under the header. `columns` names them in its place, and "" there skips one."""
    lines = chain.from_iterable(text.removesuffix("\n").split("\n") for _, text in text_blocks(file, encoding=encoding))
    first = list(islice(lines, _ABOVE))
    if header := header_in(first, is_header):
        index, delimiter, names = header
        names = [name or f"column_{place}" for place, name in enumerate(names, 1)]
    elif columns is None:
        raise DataError(
            f"{file}, line 1: no line names a column of audio or of ids. Add a header such as audio,text, or name "
            "the columns with columns= (--columns)."
        )
    else:
        index, delimiter = -1, max(_DELIMITERS, key=next(filter(str.strip, first), "").count)
    names = names if columns is None else list(columns)
    check_width(file, index + 1, len(names))
    if twice := sorted({name for name in names if name and names.count(name) > 1}):
        raise OptionError(f"{file}, line {index + 1}: several columns are named {listing(twice)}. Rename them.")
    body = chain(first[index + 1 :], lines)
    split = partial(_quoted_rows, file, problems) if delimiter in ",;" else _plain_rows
    rows = _fitting(file, problems, split(body, delimiter, index + 1), names, delimiter)
    while block := list(islice(rows, ROWS_AT_ONCE)):
        cells = zip(names, zip(*(cells for _, cells in block), strict=True), strict=True)
        yield np.array([number for number, _ in block]), {name: pa.array(c, TEXT) for name, c in cells if name}


def _quoted_rows(file: Path, problems: Problems, lines: Iterator[str], delimiter: str, above: int) -> Iterator[Row]:
    reader = csv.reader(
        (line.rstrip() + "\n" for line in lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = above + 1
    try:
        for cells in reader:
            last = above + reader.line_num
            if last > number and _swallows_rows(cells, delimiter):
                problems.add(
                    file,
                    number,
                    f"a quote opens here and closes on line {last}, so the rows up to there would be one cell. "
                    'Quote the whole cell, and double each " inside it.',
                )
            else:
                yield number, cells
            number = last + 1
    except csv.Error as error:
        raise DataError(
            f'{file}, line {number}: it is not CSV ({error}). Quote the whole cell, and double each " inside it.'
        ) from None


def _swallows_rows(cells: list[str], delimiter: str) -> bool:
    """Whether two lines of this row are each as wide as it, and have the same kind of file or id in one column."""
    lines = [line.split(delimiter) for line in delimiter.join(cells).split("\n")]
    wide = [line for line in lines if len(line) >= len(cells) > 1]
    kinds = [(place, _kind(line[place])) for line in wide for place in {*range(len(cells) - 1), -1}]
    return any(kind and count > 1 for (_, kind), count in Counter(kinds).items())


def _kind(cell: str) -> str | None:
    """A file's suffix, or an id with its digits made alike."""
    if is_audio(cell):
        return cell.rpartition(".")[2]
    return re.sub(r"\d", "0", cell) if re.fullmatch(r"[\w-]*\d[\w-]*", cell) else None


def _plain_rows(lines: Iterator[str], delimiter: str, above: int) -> Iterator[Row]:
    """Between tabs or bars a quote is text, unless a CSV writer made it: it doubles those inside, or quotes all."""
    for number, line in enumerate(lines, above + 1):
        cells = line.split(delimiter)
        if '"' in line:
            every = cells[0].startswith('"') and all(_WRITTEN.fullmatch(cell) for cell in cells if '"' in cell)
            cells = [
                cell[1:-1].replace('""', '"') if (every or '""' in cell) and _WRITTEN.fullmatch(cell) else cell
                for cell in cells
            ]
        yield number, cells


def _fitting(file: Path, problems: Problems, rows: Iterator[Row], names: list[str], delimiter: str) -> Iterator[Row]:
    """The rows that are not empty and have a cell for each name."""
    width = len(names)
    for number, spaced in rows:
        if not any(cells := [cell.strip() for cell in spaced]):
            continue
        if len(cells) < width and all(name.startswith("column_") for name in names[len(cells) :]):
            cells += [""] * (width - len(cells))
        if len(cells) < width or any(cells[width:]):
            remedy = f"Give it {width}, and keep {delimiter!r} out of a cell{' or quote it' * (delimiter in ',;')}."
            problems.add(file, number, f"it has {len(cells)} cells, and the header {width}. {remedy}")
        elif heading(cells[0]) == names[0] and list(map(heading, cells)) == names:
            continue  # files joined with `cat` repeat their header
        else:
            yield number, cells[:width]
