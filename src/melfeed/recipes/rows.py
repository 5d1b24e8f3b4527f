"""The rows of one batch, and the primitives that recipes are declared on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import DTypeLike, NDArray

from melfeed.chance import key_of, keys_of
from melfeed.corpus.fields import UTTERANCE
from melfeed.corpus.padding import Allocate, Array, Integers, Spans, pad, spans_of
from melfeed.corpus.table import Table
from melfeed.errors import DataError, OptionError


class Transform(Protocol):
    """What makes the fields that are transformed or computed. One call of `arrays` may give several."""

    def arrays(self, rows: Rows, name: str) -> dict[str, list[Array]]: ...
    def lengths(self, rows: Rows, name: str) -> Integers: ...


@dataclass(frozen=True, kw_only=True)
class Context:
    """All that a batch depends on besides its recipe and rows. `transform` makes the `transformed` fields."""

    train: bool = False
    seed: int = 0
    epoch: int = 0
    transform: Transform | None = None
    transformed: tuple[str, ...] = ()
    edited: tuple[str, ...] = ()  # those of them that are more than computed by a preset
    slowest: bool = False  # whether lengths are planned for the slowest speed, rather than this epoch's
    planned: bool = False  # whether the recipe's `lengths` has accepted every row already
    allocate: Allocate = np.empty


def _holds(dtype: np.dtype[Any], value: float) -> bool:
    if dtype.kind in "iu":
        return bool(np.iinfo(dtype).min <= value <= np.iinfo(dtype).max)
    return dtype.kind != "b" or value == 1


class Rows:
    """Some utterances of a table. Each field is read, and transformed, at most once."""

    def __init__(self, table: Table, rows: Integers, context: Context, occurrences: Integers | None = None) -> None:
        self.table, self.rows, self.context, self.occurrences = table, rows, context, occurrences
        self._spans: dict[str, Spans] = {}
        self._first_on_axis: dict[str, str] = {}
        self._ids: list[str] | None = None

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Array) -> Rows:
        """Some of these rows, by position or by mask."""
        occurrences = None if self.occurrences is None else self.occurrences[which]
        return Rows(self.table, self.rows[which], self.context, occurrences)

    @property
    def ids(self) -> list[str]:
        if self._ids is None:
            self._ids = self.table.ids.take(self.rows)
        return self._ids

    def error(self, position: int, reason: object) -> DataError:
        return DataError(reason, self.table.ids.get(self.rows[position]))

    def keys(self, purpose: str) -> Integers:
        """A random key for each row, fixed by the purpose, seed, epoch, id and occurrence."""
        names = self.ids
        if self.occurrences is not None:
            names = [f"{name}\0{k}" if k else name for name, k in zip(names, self.occurrences.tolist(), strict=True)]
        return keys_of(names, key_of(purpose, self.context.seed, self.context.epoch))

    def planned(self, name: str) -> Integers:
        """`lengths`, or an upper bound on them, without reading any values."""
        if self.context.transform is not None and name in self.context.transformed:
            return self.context.transform.lengths(self, name)
        return self.table.arrays(name).lengths(self.rows)

    def spans(self, name: str) -> Spans:
        if name not in self._spans:
            if self.context.transform is not None and name in self.context.transformed:
                for made, arrays in self.context.transform.arrays(self, name).items():
                    self.put(made, arrays)
            else:
                self._keep(name, self.table.arrays(name).fetch(self.rows, self.context.allocate))
        return self._spans[name]

    def put(self, name: str, arrays: Sequence[Array]) -> None:
        """Add arrays that a recipe made, to be padded like a field."""
        for position, array in enumerate(arrays):
            if array.ndim == 0 or array.shape[1:] != arrays[0].shape[1:]:
                raise self.error(position, f"its {name} came out as {array.shape}, and another's as {arrays[0].shape}.")
        self._keep(name, spans_of(arrays))

    def crop(self, name: str, starts: Integers, lengths: Integers, most: int) -> None:
        """From now on, a field's rows are these stretches, which lie within them and hold at most `most` items."""
        spans = self.spans(name)
        addresses = spans.addresses + starts * (math.prod(spans.item_shape) * spans.dtype.itemsize)
        self._spans[name] = Spans(addresses, lengths, most, spans.dtype, spans.item_shape, spans.owner)

    def _keep(self, name: str, spans: Spans) -> None:
        self._spans[name] = spans
        if field := self.table.fields.get(name):
            first = name if field.axis == UTTERANCE else self._first_on_axis.setdefault(field.axis, name)
            if first != name:
                self.require_aligned(name, first)

    def require_aligned(self, name: str, other: str) -> None:
        """Refuse the first row in which two fields differ in length."""
        lengths, others = self.spans(name).lengths, self.spans(other).lengths
        if lengths.tobytes() != others.tobytes():
            self.require_equal(name, lengths, other, others)

    def require_equal(self, name: str, lengths: Integers, other: str, others: Integers) -> None:
        """Likewise, for lengths that are known without reading the fields."""
        for k in np.flatnonzero(lengths != others)[:1]:
            reason = f"its {name} has length {lengths[k]}, but its {other} has {others[k]}. They must agree"
            raise self.error(k, f"{reason}: correct it, or leave it out with `select`.")

    def lengths(self, name: str) -> Integers:
        """Each row's length as delivered."""
        return self.spans(name).lengths.copy()

    def mask(self, name: str) -> NDArray[np.bool_]:
        """(rows, longest): true where a row has a value."""
        spans = self.spans(name)
        return np.arange(spans.longest) < spans.lengths[:, None]

    def positions(self, name: str) -> Integers:
        """(rows, longest): 1, 2, 3 and so on along each row, and 0 past its end."""
        spans = self.spans(name)
        counting = np.arange(1, spans.longest + 1, dtype=np.int64)
        addresses = np.full(len(self), counting.ctypes.data, np.int64)
        return pad(
            Spans(addresses, spans.lengths, spans.longest, counting.dtype, (), counting), allocate=self.context.allocate
        )

    def pad(self, name: str, dtype: DTypeLike | None = None, *, normalize: bool | None = False, **layout: Any) -> Array:
        """One field as a padded block. `layout` is passed to the padding routine.

        With `normalize=None` the field is normalised if the frontend has statistics for it.
        """
        spans, field = self.spans(name), self.table.fields.get(name)
        scaling = None if normalize is False or field is None or field.normalized else self._scaling(name, normalize)
        if scaling is not None and spans.dtype != np.float32:
            spans = spans_of(self._unpadded(spans), np.dtype(np.float32))
        layout.setdefault("value", field.pad if field else 0)
        if layout["value"] and not _holds(spans.dtype, layout["value"]):
            spans = spans_of(self._unpadded(spans), np.dtype(np.int64))
        block = pad(spans, scaling=scaling, allocate=self.context.allocate, **layout)
        return block if dtype is None or block.dtype == dtype else self._converted(name, block, np.dtype(dtype))

    def _converted(self, name: str, block: Array, dtype: np.dtype[Any]) -> Array:
        if block.dtype.kind == "c":
            raise OptionError(
                f"{name} is complex, and this batch holds {dtype}. Take its magnitude, or pass pad=False."
            )
        if dtype.kind == "i" and block.dtype.kind == "f":
            for position, *place in np.argwhere(~np.isfinite(block) | (block != np.floor(block)))[:1]:
                raise self.error(position, f"its {name} holds {block[position, *place]}. It must hold whole numbers.")
        converted = self.context.allocate(block.shape, dtype)
        np.copyto(converted, block, "unsafe")
        return converted

    def _scaling(self, name: str, normalize: bool | None) -> NDArray[np.float32] | None:
        statistics = self.table.frontend.statistics.get(name)
        if statistics is None:
            if normalize:
                raise OptionError(f"normalize=True, but there are no statistics for {name}. `prepare` computes them.")
            return None
        if (shape := self._spans[name].item_shape or (1,)) != statistics.mean.shape:
            raise OptionError(
                f"{name} has features of shape {shape}, but its statistics have {statistics.mean.shape}. "
                "Use the frontend of these features, or pass normalize=False to the recipe."
            )
        return statistics.tiled

    def _unpadded(self, spans: Spans) -> list[Array]:
        block = pad(spans, allocate=self.context.allocate)
        return [row[:length] for row, length in zip(block, spans.lengths.tolist(), strict=True)]

    def arrays(self, name: str) -> list[Array]:
        """One field as a list of unpadded arrays."""
        return self._unpadded(self.spans(name))
