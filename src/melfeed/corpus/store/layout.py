"""How a field's arrays lie in its files: their type, their shape, and any smaller type that stands in for floats."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from melfeed.corpus.padding import Array
from melfeed.errors import DataError, OptionError, listing, unknown_choice

Storage = str | Mapping[str, str] | None

_SMALLER = ("float16", "int16")
_LARGE_FIELDS = ("mel", "linear", "audio")


@dataclass(frozen=True)
class Layout:
    """Arrays of `dtype` and (length, *item_shape). With a `storage` type they are kept as that, and read as float32."""

    dtype: np.dtype[Any]
    item_shape: tuple[int, ...]
    storage: str | None = None

    @property
    def kept_as(self) -> np.dtype[Any]:
        return np.dtype(self.storage or self.dtype)

    @property
    def width(self) -> int:
        """The bytes that an item takes in a file."""
        return math.prod(self.item_shape) * self.kept_as.itemsize

    def to_json(self) -> dict[str, Any]:
        return {"dtype": self.dtype.name, "shape": self.item_shape, "storage": self.storage}

    @classmethod
    def from_json(cls, record: Mapping[str, Any]) -> Layout:
        layout = cls(np.dtype(record["dtype"]), tuple(int(size) for size in record["shape"]), record["storage"])
        known = layout.storage is None or (layout.storage in _SMALLER and layout.dtype == np.float32)
        if layout.dtype.kind not in "biuf" or min(layout.item_shape, default=0) < 0 or not known:
            raise ValueError(f"no field is {layout}")
        return layout


def chosen_storage(storage: Storage, fields: Collection[str]) -> dict[str, str | None]:
    """The type that the caller asks for, by array field. None stands for a field's own type."""
    if isinstance(storage, str):
        if not (large := [name for name in _LARGE_FIELDS if name in fields]):
            raise OptionError(
                f"storage={storage!r} is for {listing(_LARGE_FIELDS)}, and the store will have none of them. "
                f"Name a field, as in storage={{'codes': {storage!r}}}."
            )
        storage = dict.fromkeys(large, storage)
    if not isinstance(storage, Mapping | None):
        raise OptionError(f"storage={storage!r} must be 'float16', 'int16' or 'float32', or one for each field.")
    for name, kind in (storage or {}).items():
        if name not in fields:
            raise unknown_choice("storage field", name, fields)
        if kind not in (*_SMALLER, "float32"):
            raise unknown_choice("storage", kind, (*_SMALLER, "float32"))
    return {name: kind if kind in _SMALLER else None for name, kind in (storage or {}).items()}


def is_storable(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf" and dtype.itemsize <= 8


def encoded(name: str, values: Array, storage: str | None) -> tuple[Layout, Array, float]:
    """An array as a file holds it, and the factor that brings it back."""
    if not is_storable(values.dtype):
        raise DataError(f"its {name} is {values.dtype}. A store holds real numbers and booleans.")
    if storage is None:
        return Layout(values.dtype.newbyteorder("="), values.shape[1:]), values, 1
    if values.dtype.kind != "f" and values.size:
        raise OptionError(f"storage={storage!r} is for floats, and {name} is {values.dtype}. Leave it out for {name}.")
    low, high = float(values.min(initial=0)), float(values.max(initial=0))
    most = float(np.finfo(np.float16).max) if storage == "float16" else 1e38
    if not -most <= low <= high <= most:
        raise DataError(f"its {name} runs from {low:g} to {high:g}, which {storage} cannot hold. Store it as float32.")
    layout = Layout(np.dtype(np.float32), values.shape[1:], storage)
    if storage == "float16":
        return layout, values.astype(np.float16), 1
    # A power of two scales without rounding, so 16-bit audio comes back exactly, as does what was stored before.
    step = 2.0 ** math.ceil(math.log2(max(high / 32767, -low / 32768, 2.0**-100)))
    return layout, np.rint(values / np.float32(step)).astype(np.int16), step
