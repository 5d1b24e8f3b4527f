"""A corpus as a notebook shows it."""

from html import escape

import numpy as np

from melfeed.corpus.arrays import PackedArrays
from melfeed.corpus.columns import LazyNumbers, Numbers, Texts
from melfeed.corpus.corpus import Corpus
from melfeed.corpus.store.stored import StoredArrays
from melfeed.errors import listing

_ROWS, _CHARACTERS = 5, 80


def corpus_html(corpus: Corpus) -> str:
    """Its size, splits and preset, and its first rows. No file is read and no field computed."""
    splits = listing([f"{name} {size:,}" for name, size in corpus.splits.items()])
    grid = corpus.frontend.preset
    about = (
        splits
        + (f"; preset {grid.name}" if grid else "")
        + f"; {len(corpus.left_out):,} left out" * bool(corpus.left_out)
    )
    header = "".join(f"<th>{escape(name)}</th>" for name in ("id", *corpus.fields))
    lines = []
    for row in corpus.rows[:_ROWS].tolist():
        cells = [corpus.table.ids.get(row), *(_cell(corpus, name, row) for name in corpus.fields)]
        lines.append(f"<tr>{''.join(f'<td>{escape(cell)}</td>' for cell in cells)}</tr>")
    return (
        f"<p><b>Corpus of {len(corpus):,} utterances</b>: {escape(about)}</p>"
        f"<table><thead><tr>{header}</tr></thead><tbody>{''.join(lines)}</tbody></table>"
    )


def _cell(corpus: Corpus, name: str, row: int) -> str:
    column = corpus.table.columns[name]
    if isinstance(column, PackedArrays | StoredArrays):
        return f"{column.dtype} {(column.lengths(np.array([row])).item(), *column.item_shape)}"
    if isinstance(column, Texts | Numbers) and not isinstance(column, LazyNumbers):
        text = str(column.get(row))
        return text if len(text) <= _CHARACTERS else f"{text[:_CHARACTERS]}…"
    return "(read on use)"
