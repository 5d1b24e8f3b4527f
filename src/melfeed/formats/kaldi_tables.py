"""Kaldi's tables: lines of a key and a value, joined on their keys."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from melfeed.corpus.padding import Integers
from melfeed.formats.gathering import Arrow, Block, element, line_blocks, numpy
from melfeed.formats.problems import Problems
from melfeed.formats.sheet import Sheet


def keyed(file: Path, problems: Problems, encoding: str, *names: str) -> Sheet:
    """A table whose words after the key are the columns `names`. The last of them is the rest of the line."""

    def blocks() -> Iterator[Block]:
        for numbers, lines in line_blocks(file, encoding):
            words = pc.utf8_split_whitespace(lines, max_splits=len(names))
            columns = {name: element(words, place) for place, name in enumerate(("id", *names))}
            yield numbers, {name: cells for name, cells in columns.items() if cells.null_count < len(cells)}

    return _identified(Sheet(file, problems, blocks()))


def places(keys: Arrow, table: Sheet) -> Integers | None:
    """The table's row for each key, or -1. None if it has just these keys in this order, as Kaldi keeps them."""
    if keys.equals(table.ids):
        return None
    return numpy(pc.index_in(keys, table.ids).fill_null(-1))  # type: ignore[no-any-return]


def taken(values: Arrow, rows: Integers | None) -> Arrow:
    return values if rows is None else values.take(pa.array(rows, mask=rows < 0))


def _inverted(file: Path, problems: Problems, encoding: str) -> Sheet:
    """A table such as spk2utt, turned round: each word after a key is an id, and the key its `value`."""

    def blocks() -> Iterator[Block]:
        for numbers, lines in line_blocks(file, encoding):
            words = pc.utf8_split_whitespace(lines)
            rest = pc.list_slice(words, 1)
            owners = numpy(pc.list_parent_indices(rest))
            yield numbers[owners], {"id": rest.flatten(), "value": element(words, 0).take(owners)}

    return _identified(Sheet(file, problems, blocks()))


def _identified(sheet: Sheet) -> Sheet:
    sheet.identify(sheet.texts("id"))
    return sheet


def joined(sheet: Sheet, file: Path, encoding: str, *, complete: bool = True) -> Arrow:
    """Another table's value for each utterance. If it must be `complete`, what either side lacks is a problem."""
    turned = file.name == "spk2utt"
    table = _inverted(file, sheet.problems, encoding) if turned else keyed(file, sheet.problems, encoding, "value")
    rows, values = places(sheet.ids, table), table.texts("value")
    if rows is not None and complete:
        used = np.zeros(len(table), bool)
        used[rows[rows >= 0]] = True
        remedy = "Add it there, or remove this line (as Kaldi's utils/fix_data_dir.sh does)."
        sheet.refuse(rows < 0, lambda _: f"it is not in {file.name}. {remedy}")
        table.refuse(~used, lambda _: f"it is not in {sheet.file.name}. {remedy}")
    return taken(values.fill_null("") if values.null_count else values, rows)
