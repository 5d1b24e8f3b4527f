"""Cutting a column's functions of a row down to some rows, so that they can be sent to another process."""

from collections.abc import Callable
from dataclasses import fields, replace
from typing import Any

import numpy as np

from melfeed.corpus.padding import Integers
from melfeed.errors import DataError


class Known[T]:
    """What a function gives now for each of `rows`, by its place among them. A DataError waits until it is asked."""

    def __init__(self, function: Callable[[int], T], rows: Integers) -> None:
        self._results: list[T | DataError] = []
        for row in rows.tolist():
            try:
                self._results.append(function(row))
            except DataError as error:
                self._results.append(DataError(error, error.utterance))

    def __call__(self, row: int) -> T:
        if isinstance(result := self._results[row], DataError):
            raise DataError(result, result.utterance)
        return result


class ByRow:
    """A dataclass whose arrays, and whose fields that have a `part`, hold one entry for each row."""

    def part(self: Any, rows: Integers) -> Any:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        arrays = {name: value[rows] for name, value in values.items() if isinstance(value, np.ndarray)}
        parts = {name: value.part(rows) for name, value in values.items() if hasattr(value, "part")}
        return replace(self, **arrays, **parts)


def part_of[T](function: Callable[[int], T], rows: Integers) -> Callable[[int], T]:
    """A function of these rows alone. It stays lazy if it, or the object whose method it is, has a `part`."""
    owner: Any = getattr(function, "__self__", function)
    if not hasattr(owner, "part"):
        return Known(function, rows)
    return getattr(owner.part(rows), "__call__" if owner is function else function.__name__)  # type: ignore[no-any-return]
