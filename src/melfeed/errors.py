"""The errors and the warning that input can cause."""

import difflib
from collections.abc import Iterable, Sequence


class MelfeedError(Exception):
    """The base of every error that input can cause. Its message gives the place, the value and the remedy.

    >>> import melfeed as mf
    >>> try:
    ...     mf.recipe("vocoder", frames=0)
    ... except mf.MelfeedError as error:
    ...     print(error)
    frames=0 must be a whole number, 1 or more.
    """


class DataError(MelfeedError):
    """A file or an utterance is missing, damaged or inconsistent. `reason` is the message without the id."""

    def __init__(self, reason: object, utterance: str | None = None) -> None:
        self.reason: str = reason.reason if isinstance(reason, DataError) else str(reason)
        self.utterance = utterance
        super().__init__(self.reason if utterance is None else f"utterance {utterance}: {self.reason}")


class StorageError(MelfeedError):
    """A disk, an object store or a cluster failed. No utterance is to blame, so none is left out for it."""


class OptionError(MelfeedError, ValueError):
    """An argument or a setting is not one that the call accepts."""


class UnknownKeyError(MelfeedError, KeyError):
    """An id or a field is not in the corpus."""

    __str__ = Exception.__str__  # KeyError would put the message in quotes


class MelfeedWarning(UserWarning):
    """Something was left out, and the call went on. To make that an error:

    >>> import warnings, melfeed as mf
    >>> with warnings.catch_warnings(action="error", category=mf.MelfeedWarning):
    ...     items = [{"id": name, "tokens": tokens, "mel": [[0.5]]} for name, tokens in [("a", [1]), ("b", [])]]
    ...     mf.collate(mf.from_items(items), "asr", ["a", "b"])
    Traceback (most recent call last):
    melfeed.errors.MelfeedWarning: left out of the batch for an empty target: b
    """


def listing(names: Sequence[object], most: int = 8) -> str:
    """Join the first few names for a message.

    >>> listing(["a", "b", "c"], most=2)
    'a, b and 1 more'
    """
    shown = ", ".join(str(name) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


def printable(text: object) -> str:
    """Text from a corpus, with the characters that would steer a terminal spelt out."""
    return "".join(symbol if symbol.isprintable() else ascii(symbol)[1:-1] for symbol in str(text))


def unknown_choice(option: str, value: object, choices: Iterable[str]) -> OptionError:
    """The error for a name that is not among `choices`, with the nearest one."""
    names = list(choices)
    near = difflib.get_close_matches(str(value), names, n=1)
    guess = f" Did you mean {near[0]!r}?" if near else ""
    return OptionError(f"{option}={value!r} is not known.{guess} Choose from: {listing(names, 30) or 'none'}.")
