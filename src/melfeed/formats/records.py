"""The values in a manifest's rows. A value that is not of its kind is a `DataError` that quotes it."""

import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from melfeed.corpus.arrays import PackedArrays
from melfeed.corpus.padding import Integers
from melfeed.errors import DataError
from melfeed.formats.problems import Problems
from melfeed.io.lines import read_lines
from melfeed.text.vocabulary import Vocabulary

DEEPEST = 32
TOO_DEEP = f"it is nested more than {DEEPEST} deep, which is the limit. Flatten it."


def json_lines(file: Path, problems: Problems, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each line's number and object. A line that holds anything else is noted as a problem."""
    for number, line in read_lines(file, encoding=encoding):
        if (record := json_object(file, number, line, problems)) is not None:
            yield number, record


def json_object(file: Path, number: int, line: str, problems: Problems) -> dict[str, Any] | None:
    try:
        record = json.loads(line)
    except (RecursionError, ValueError) as error:
        problems.add(file, number, f"it is not JSON ({json_fault(error)}). Write one whole object on each line.")
        return None
    if line.count("[") + line.count("{") > DEEPEST and is_too_deep(record):
        problems.add(file, number, TOO_DEEP)
        return None
    if isinstance(record, dict):
        return record
    problems.add(file, number, f"it holds {line:.60}, not an object. Write one object on each line.")
    return None


def is_too_deep(document: object) -> bool:
    level: list[Any] = [[document]]
    for _ in range(DEEPEST + 1):
        members = (outer.values() if isinstance(outer, dict) else outer for outer in level)
        level = [inner for values in members for inner in values if isinstance(inner, (dict, list))]
    return bool(level)


def json_fault(error: Exception) -> str:
    """What the JSON parser met, without its count of lines."""
    if not isinstance(error, json.JSONDecodeError):
        return f"{error!s:.80}"
    return f"{error.msg.removesuffix(' at')} at {error.doc[max(error.pos - 20, 0) : error.pos + 20]!r}"


def string(name: str, value: object) -> str:
    """A name, a path or a sentence. Whole numbers serve as names too."""
    if type(value) is int:
        return str(value)
    if isinstance(value, str):
        with suppress(UnicodeEncodeError):  # JSON can spell half of a character
            return value if value.isascii() else value.encode().decode()
    raise DataError(f"its {name} is {'missing' if value is None else format(ascii(value), '.60')}. Give it a string.")


def count(name: str, value: Any) -> int:
    """A whole number from 0, however it is spelt.

    >>> count("speaker", "3.0")
    3
    """
    with suppress(OverflowError, TypeError, ValueError):
        if 0 <= (number := float(value)) < 2**53 and number.is_integer():
            return int(number)
    raise DataError(f"its {name} holds {value!r:.60}, where a whole number from 0 belongs. Correct it.")


def counts(name: str, values: object) -> Integers:
    """A list of such numbers, or a string of them between spaces."""
    items = values.split() if isinstance(values, str) else values
    if not isinstance(items, list):
        raise DataError(f"its {name} is {values!r:.60}. Give it a list of whole numbers.")
    try:  # plain integers, the usual case, need no look at each
        numbers = np.array(list(map(int, items)) if isinstance(values, str) else items)
        if numbers.dtype == np.int64 and numbers.ndim == 1 and numbers.min() >= 0:
            return numbers
    except ValueError:
        pass
    return np.array([count(name, item) for item in items], np.int64)


def vocabulary_of(file: Path, entries: Iterable[tuple[int, str, int]], problems: Problems) -> Vocabulary:
    """The vocabulary of a file's entries: each a line's number, a symbol and its id."""
    ids: dict[str, int] = {}
    for line, symbol, index in entries:
        if ids.setdefault(symbol, index) != index:
            message = (
                f"{symbol!r:.60} has the ids {ids[symbol]} and {index}. Rename the one that the model does not use."
            )
            problems.add(file, line, message)
    return Vocabulary(ids)


def packed(arrays: list[Integers]) -> PackedArrays:
    """Arrays of whole numbers as one column. The list is emptied."""
    return PackedArrays.of(arrays, np.dtype(np.int64))


def commonest[H: Hashable](values: Iterable[H], default: H) -> H:
    """What most rows have, so that the odd row is the one that is blamed."""
    return next((value for value, _ in Counter(values).most_common(1)), default)
