"""Work on a string for each utterance, with no Python object for each."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.columns import Texts
from melfeed.corpus.padding import Integers
from melfeed.errors import listing

Labels = NDArray[Any]  # of objects: many references to a few strings

_AT_ONCE = 2048


def blocks(rows: Integers) -> list[Integers]:
    """Runs of rows, few enough to have objects of their own. There is always one."""
    return np.split(rows, range(_AT_ONCE, len(rows), _AT_ONCE))


def strings(texts: Texts, rows: Integers) -> Iterator[str]:
    for block in blocks(rows):
        yield from texts.take(block)


def labels_of(texts: Texts) -> Labels:
    codes, names = texts.labels
    return np.array(names, object)[codes]


def texts_of(labels: Labels) -> Texts:
    codes = {label: code for code, label in enumerate(set(labels))}
    return Texts.of(codes).subset(np.fromiter(map(codes.__getitem__, labels), np.int64, len(labels)))


def rows_in(texts: Texts, known: Texts) -> Integers:
    """Each string's first row in `known`, or -1."""
    import pyarrow.compute as pc

    found = pc.index_in(texts.to_arrow(), known.to_arrow())
    rows = np.frombuffer(found.buffers()[1] or b"", np.int32, len(texts)).astype(np.int64)
    rows[np.frombuffer(found.is_null().cast("uint8").buffers()[1] or b"", np.bool_, len(texts))] = -1
    return rows


def listed(texts: Texts, rows: Integers, most: int = 8) -> str:
    """The `listing` of these rows."""
    return listing(texts.take(rows[:most]) + [""] * (len(rows) - most), most)
