"""Checks on the arguments that users pass."""

import inspect
import math
import os
import re
from collections.abc import Callable, Iterable
from numbers import Integral, Real
from os import PathLike
from pathlib import Path
from typing import Any, TypeGuard

from melfeed.errors import OptionError, unknown_choice

_URL = re.compile(r"(?:\w+::)*[A-Za-z][A-Za-z0-9+.-]+://")
_SECRETS = re.compile(r"(://[^/:@\s]*:|https?://(?![^/@\s]*:))[^/\s]*(?=@)|(\?)(?=[^\s'\"]*=)[^\s'\"]+")


def whole(name: str, value: object, least: int = 1) -> int:
    """`value` as an int, if it is a whole number of at least `least`."""
    value = int(value) if isinstance(value, float) and value.is_integer() else value
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise OptionError(f"{name}={value!r} must be a whole number, {least} or more.")
    return int(value)


def between(name: str, value: object, low: float, high: float = math.inf) -> float:
    """`value` as a float, if it is a number from `low` to `high`."""
    if isinstance(value, bool) or not isinstance(value, Real) or not low <= float(value) <= high:
        bounds = f"of {low:g} or more" if high == math.inf else f"from {low:g} to {high:g}"
        raise OptionError(f"{name}={value!r} must be a number {bounds}.")
    return float(value)


def check_keywords(owner: str, function: Callable[..., Any], given: Iterable[str]) -> None:
    """Refuse any name that is not a keyword-only parameter of `function`."""
    parameters = inspect.signature(function).parameters.values()
    known = [parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY]
    for name in given:
        if name not in known:
            raise unknown_choice(f"{owner} option", name, known)


def is_url(path: object) -> TypeGuard[str]:
    """Whether `path` is a string that starts with a scheme.

    >>> is_url("s3://corpora/LJSpeech-1.1"), is_url("corpora/LJSpeech-1.1")
    (True, False)
    """
    return isinstance(path, str) and "://" in path and _URL.match(path) is not None


def shown(text: str) -> str:
    """A URL, or a message that holds one, without its password and signed query.

    >>> shown("https://ann:secret@example.org/a.wav?signature=secret")
    'https://ann:***@example.org/a.wav?***'
    """
    text = str.__str__(text)  # a plain string, whatever a subclass would print
    return _SECRETS.sub(lambda found: f"{found[1] or found[2]}***", text) if "://" in text else text


def as_path(name: str, value: object) -> Path:
    """`value` as an absolute path, with ~ expanded."""
    if not isinstance(value, str | PathLike) or "\0" in os.fspath(value):
        raise OptionError(f"{name}={value!r:.80} must be the path of a file or a folder.")
    if is_url(value):
        raise OptionError(f"{name}={shown(value)!r} is a URL, but this must be on a local disk. Give a path.")
    return Path(os.path.expanduser(value)).absolute()  # noqa: PTH111  (Path's own raises for an unknown user)


def is_inside(place: Path | str, folder: Path | str) -> bool:
    """Whether a path, or a URL as a string, is that folder or lies below it."""
    inner, outer = (f"{p.resolve() if isinstance(p, Path) else p}".rstrip("/") + "/" for p in (place, folder))
    return inner.startswith(outer)
