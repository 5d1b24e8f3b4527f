"""`info`: what a corpus holds, from its index and its files' headers."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from typing import Any

import numpy as np

from melfeed.checks.comparing import groups_of
from melfeed.checks.examining import implied
from melfeed.checks.figures import statistics
from melfeed.checks.rule import Roles
from melfeed.corpus.arrays import Arrays, PackedArrays
from melfeed.corpus.columns import LazyNumbers, Numbers, Texts
from melfeed.corpus.corpus import Corpus, as_corpus
from melfeed.corpus.fields import rate_field
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.store.stored import StoredArrays
from melfeed.errors import DataError
from melfeed.recipes import Recipe
from melfeed.recipes import recipe as find_recipe

_ROWS_AT_ONCE = 1024
_TRIES = 9  # files in which to look for a field's type


def info(corpus: Corpus, recipe: str | Recipe | None = None, *, batch_size: int = 28) -> dict[str, Any]:
    """A corpus in numbers, as a dict that JSON can hold. No array of a store is read, except for singing.

    With a recipe, and for a singing corpus, "statistics" holds figures over the utterances that a Loader keeps.

    >>> import melfeed as mf
    >>> corpus = mf.from_items([{"id": "a", "tokens": [1, 2], "mel": np.zeros((9, 80), np.float32)}])
    >>> info(corpus)["fields"]["mel"]["shape"], info(corpus, "tacotron2")["statistics"]["total_frames"]
    ([None, 80], 9)
    """
    table, frontend = as_corpus(corpus).table, corpus.frontend
    chosen = implied(table, None if recipe is None else find_recipe(recipe))
    seconds = seconds_of(corpus)
    known = seconds[seconds >= 0]
    speakers, names = groups_of(corpus, "speaker")
    counts = np.bincount(speakers, minlength=len(names)).tolist()
    summary = {
        "source": table.source and str(table.source),
        "utterances": len(corpus),
        "hours": float(known.sum()) / 3600 if len(known) else None,
        "seconds": _range(known),
        "speakers": {name: count for name, count in zip(names, counts, strict=False) if count},
        "splits": corpus.splits,
        "fields": {name: _field(corpus, name) for name in corpus.fields},
        "preset": frontend.preset and asdict(frontend.preset),
        "vocabularies": {name: vocabulary.size for name, vocabulary in frontend.vocabularies.items()},
        "left_out": [asdict(finding) for finding in corpus.left_out],
        "notes": list(table.notes),
    }
    if chosen is not None:
        summary["statistics"] = statistics(corpus, chosen, batch_size)
    return summary


def readable(measure: Callable[[Integers], Array], rows: Integers) -> Array:
    """A number for each row, and -1 where its file cannot be read."""
    values = np.full(len(rows), -1, np.int64)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        some = rows[start : start + _ROWS_AT_ONCE]
        try:
            values[start : start + len(some)] = measure(some)
        except DataError:
            for place in range(start, start + len(some)):
                with suppress(DataError):
                    values[place] = measure(rows[place : place + 1])[0]
    return values


def seconds_of(corpus: Corpus) -> Array:
    """Each utterance's length, from its recording or else its frames. It is negative where that is unknown."""
    table, roles, grid = corpus.table, Roles.of(corpus.table), corpus.frontend.preset
    if roles.sound and (isinstance(rates := table.columns.get(rate_field(roles.sound)), Numbers) or grid):
        lengths = readable(table.arrays(roles.sound).lengths, corpus.rows)
        hertz = readable(rates.take, corpus.rows) if isinstance(rates, Numbers) else getattr(grid, "rate", 0)
        return np.where(hertz > 0, lengths / np.maximum(hertz, 1), -1)
    if roles.frames and grid:
        return readable(table.arrays(roles.frames).lengths, corpus.rows) * (grid.hop_length / grid.rate)
    return np.full(len(corpus), -1.0)


def _range(values: Array) -> dict[str, float] | None:
    if not len(values):
        return None
    return {"min": values.min().item(), "median": float(np.median(values)), "max": values.max().item()}


def _field(corpus: Corpus, name: str) -> dict[str, Any]:
    column, rows = corpus.table.columns[name], corpus.rows
    entry: dict[str, Any] = {"axis": corpus.fields[name].axis, "dtype": None, "shape": [], "bytes": None}
    if isinstance(column, Texts):
        entry |= {"dtype": "str", "bytes": int((column.offsets[rows + 1] - column.offsets[rows]).sum())}
    elif isinstance(column, LazyNumbers):
        entry["dtype"] = "int64"
    elif isinstance(column, Numbers):
        entry |= {"dtype": (values := column.take(rows)).dtype.name, "bytes": values.nbytes}
    elif isinstance(column, Arrays):
        lengths = readable(column.lengths, rows)
        known = lengths[lengths >= 0]
        entry |= {"shape": [None], "lengths": _range(known), "unreadable": len(rows) - len(known)}
        if layout := _layout(column, rows[lengths >= 0]):
            dtype, shape = layout
            size = int(known.sum()) * math.prod(shape) * dtype.itemsize
            entry |= {"dtype": dtype.name, "shape": [None, *shape], "bytes": size}
        if isinstance(column, StoredArrays) and column.storage:
            entry |= {"storage": column.storage, "bytes": int(known.sum()) * column.shards.layout.width}
    return entry


def _layout(column: Arrays, rows: Integers) -> tuple[np.dtype[Any], tuple[int, ...]] | None:
    if isinstance(column, PackedArrays | StoredArrays):
        return column.dtype, column.item_shape
    for row in rows[:_TRIES].tolist():
        with suppress(DataError):
            return (array := column.get(row)).dtype, array.shape[1:]
    return None
