"""Formats and recipes that other packages add by entry point."""

import sys
from collections.abc import Mapping
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from melfeed.errors import OptionError


def names(group: str) -> list[str]:
    """The names that installed packages give in a group of entry points."""
    return list(_names(group, *sys.path))


@cache
def _names(group: str, *path: str) -> list[str]:
    """A scan reads a file of every package, so it is made once for each `sys.path`."""
    return sorted(entry_points(group=group).names)


def load(group: str, name: str) -> Any:
    """What an entry point names."""
    point = entry_points(group=group)[name]
    try:
        return point.load()
    except Exception as error:  # another package's code may raise anything
        raise OptionError(
            f"the entry point {name} = {point.value} of {group} does not load ({error!r}). Mend or uninstall it."
        ) from error


def chosen(group: str, name: object, own: Mapping[str, Any]) -> Any:
    """One of melfeed's `own` or, failing that, another package's. None if the name is neither."""
    if not isinstance(name, str):
        return None
    return own[name] if name in own else load(group, name) if name in names(group) else None
