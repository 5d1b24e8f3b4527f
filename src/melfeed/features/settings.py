"""Checking the settings of a dataclass against its annotations."""

import dataclasses
import functools
import math
import numbers
import os
import types
import typing
from collections.abc import Iterable
from typing import Any

import numpy as np

from melfeed.errors import OptionError, unknown_choice
from melfeed.options import between

_WORDS = {
    bool: "true or false",
    int: "a whole number",
    float: "a finite number",
    str: "text",
    tuple: "a list",
    dict: "a dict",
    type(None): "null",
}


def _classes(hint: Any) -> tuple[Any, ...]:
    choices = typing.get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
    return tuple(typing.get_origin(choice) or choice for choice in choices)


@functools.cache
def _kinds(owner: type) -> dict[str, tuple[Any, ...]]:
    hints = typing.get_type_hints(owner)
    fields = (field.name for field in dataclasses.fields(owner) if field.init)
    return {name: _classes(hints[name]) for name in fields}


def _plain(name: str, value: object, kinds: tuple[Any, ...]) -> object:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        if float in kinds and math.isfinite(value):
            return float(value)
        if int in kinds and math.isfinite(value) and value % 1 == 0:
            return math.floor(value)
    elif type(value) in kinds:
        return value
    elif isinstance(value, list) and tuple in kinds:
        return tuple(value)
    elif isinstance(value, os.PathLike) and str in kinds:
        return os.fspath(value)
    raise OptionError(f"{name}={value!r} must be {' or '.join(_WORDS[kind] for kind in kinds)}.")


def check_types(settings: Any) -> None:
    """Refuse fields of the wrong type, and turn the others, NumPy's numbers included, into plain values."""
    for name, kinds in _kinds(settings.__class__).items():
        object.__setattr__(settings, name, _plain(name, getattr(settings, name), kinds))


def check_range(settings: object, name: str, low: float, high: float = math.inf, why: str = "") -> None:
    """Refuse a field outside `low` to `high`, both included. None passes."""
    if (value := getattr(settings, name)) is not None:
        try:
            between(name, value, low, high)
        except OptionError as error:
            raise OptionError(f"{str(error).removesuffix('.')} ({why})." if why else str(error)) from None


def check_choice(settings: object, name: str, choices: Iterable[str]) -> None:
    """Refuse a field that is not one of `choices`."""
    if getattr(settings, name) not in choices:
        raise unknown_choice(name, getattr(settings, name), choices)
