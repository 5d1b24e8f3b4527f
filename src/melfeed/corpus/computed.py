"""A field that the user's own function makes from each utterance."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from melfeed.corpus.arrays import Arrays, LazyArrays
from melfeed.corpus.columns import Column, LazyNumbers, digest
from melfeed.corpus.fields import array_field
from melfeed.corpus.padding import Array, Integers
from melfeed.corpus.table import Table
from melfeed.errors import DataError, MelfeedError, OptionError
from melfeed.options import between


class ComputedArrays(LazyArrays):
    """Calls `function` on an utterance of `base` each time its array is needed."""

    def __init__(self, name: str, base: Table, function: Callable[[dict[str, Any]], Any], version: str) -> None:
        super().__init__(name, base.ids, self._compute, self._length)
        self._base, self._function, self._version = base, function, version

    @property
    def remote(self) -> bool:  # type: ignore[override]
        return any(column.remote for column in self._inputs)

    @property
    def row_bytes(self) -> float:  # type: ignore[override]
        return sum(column.row_bytes for column in self._inputs)

    def expect(self, rows: Integers) -> object:
        return [column.expect(rows) for column in self._inputs]

    @cached_property
    def _inputs(self) -> list[Arrays]:
        """The arrays that the function is given, or that those are computed from."""
        arrays = (column for column in self._base.columns.values() if isinstance(column, Arrays))
        return list({c: None for a in arrays for c in (a._inputs if isinstance(a, ComputedArrays) else [a])})

    def _compute(self, row: int, made: dict[Column, Array] | None = None) -> Array:
        """`made` holds the fields that were computed on the way, so that each of a chain runs once."""
        made = {} if made is None else made
        for column in self._base.columns.values():
            if isinstance(column, ComputedArrays) and column not in made:
                made[column] = column._compute(row, made)
        item = self._base.item(row, made)
        try:
            array = np.asarray(self._function(item))
        except MelfeedError:
            raise
        except Exception as error:
            error.add_note(f"while making the {self._name} of utterance {self._base.ids.get(row)}")
            raise
        if array.dtype.kind not in "biuf":
            raise DataError(
                f"its {self._name} came out as {array!r:.60}. The function must return an array of numbers."
            )
        return np.atleast_1d(array)

    def _length(self, row: int) -> int:
        return len(self.get(row))

    def _checked(self, row: int, array: Array) -> Array:
        planned = self._lengths[row]
        if 0 <= planned != len(array):
            reason = f"its {self._name} came out with length {planned} and then {len(array)}, so no plan can hold."
            raise self._failure(row, f"{reason} Use `prepare` or `save` to make it once.")
        return super()._checked(row, array)

    def part(self, rows: Integers) -> Arrays:
        return cast(Arrays, self.part_among(rows, {}))

    def part_among(self, rows: Integers, made: dict[Column, Column]) -> Column:
        if self not in made:
            base = self._base.part(rows, self._base.columns, made)
            made[self] = part = ComputedArrays(self._name, base, self._function, self._version)
            part._lengths[:] = self._lengths[rows]
        return made[self]

    def stamp(self, row: int) -> int:
        """The function is known by its version, and it may read any field. A rate in a header is part of its file."""
        inputs = [
            (name, column.stamp(row))
            for name, column in self._base.columns.items()
            if not isinstance(column, LazyNumbers)
        ]
        return digest(repr((self._version, self._base.ids.get(row), inputs)).encode())


def with_field(
    table: Table, name: str, function: Callable[[dict[str, Any]], Any], version: str, pad: float, axis: str | None
) -> Table:
    """The table with one more field, or with an array field replaced."""
    if (
        not isinstance(name, str)
        or name in ("", "id", "ids", "audio")
        or not isinstance(table.columns.get(name), Arrays | None)
    ):
        raise OptionError(f"name={name!r} is taken, or is no name. Choose another for the new field.")
    if not callable(function):
        raise OptionError(f"function={function!r:.60} must take an utterance's dict and return an array.")
    if not isinstance(version, str | int) or version == "":
        raise OptionError(f"version={version!r} must be a string, which you change whenever the function does.")
    value = between("pad", pad, -np.finfo(float).max)
    field = replace(array_field(name), pad=int(value) if value.is_integer() else value)
    field = replace(field, axis=axis or field.axis)
    column = ComputedArrays(name, table, function, str(version))
    statistics = {other: entry for other, entry in table.frontend.statistics.items() if other != name}
    table = replace(table, frontend=replace(table.frontend, statistics=statistics))
    return replace(table, columns={**table.columns, name: column}, fields={**table.fields, name: field})
