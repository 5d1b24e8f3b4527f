"""A rule, and the ways in which rules look at rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from melfeed.corpus.padding import Array
from melfeed.recipes.rows import Rows

Verdict = tuple[Any, Any]  # for each row: whether the rule fires, and the value found


@dataclass(frozen=True)
class Rule:
    """A test of many rows at once. In `message`, {value} is what was found and {recipe} is the recipe."""

    code: str
    test: Callable[[Rows, Any], Verdict]
    message: str

    @property
    def severity(self) -> Literal["error", "warning"]:
        return "error" if self.code.startswith("E") else "warning"


def measured(values: Array, fires: Callable[[Array], Array]) -> Verdict:
    """A verdict on one number for each row."""
    return fires(values), values


def anywhere(rows: Rows, name: str, fires: Callable[[Array], Array], block: Array | None = None) -> Verdict:
    """A verdict on every value of a field, or of a `block` laid out like it. It gives the first value at fault."""
    block = rows.pad(name) if block is None else block
    if not block.size:
        return np.zeros(len(rows), bool), None
    hits = fires(block)
    if hits.any():
        hits[~rows.mask(name)] = False
    hits = hits.reshape(len(rows), -1)
    first = hits.argmax(axis=1)
    everyone = np.arange(len(rows))
    return hits[everyone, first], block.reshape(len(rows), -1)[everyone, first]


def first_of(count: int, verdicts: Iterable[tuple[NDArray[np.bool_], Callable[[int], str]]]) -> Verdict:
    """Join several tests, each with a function that describes a row at fault. The first to fire describes it."""
    fired, found = np.zeros(count, bool), dict[int, str]()
    for fires, describe in verdicts:
        found |= {k: describe(k) for k in np.flatnonzero(fires & ~fired).tolist()}
        fired |= fires
    return fired, found
