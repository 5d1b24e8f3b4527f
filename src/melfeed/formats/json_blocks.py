"""JSON manifests as flat columns: Arrow reads a regular block of lines, and Python any other, naming its faults.

An object's values are the columns `key.inner`. A list whose name matches `spread` gives `key.0`, `key.1` and so on,
and its length as `key#`. Any other list is a value.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from melfeed.corpus.padding import Integers
from melfeed.errors import DataError
from melfeed.formats.gathering import (
    MOST_COLUMNS,
    ROWS_AT_ONCE,
    TEXT,
    Arrow,
    Block,
    as_text,
    check_width,
    element,
    line_blocks,
)
from melfeed.formats.problems import Problems
from melfeed.formats.records import DEEPEST, TOO_DEEP, json_fault, json_object
from melfeed.formats.sniffing import head
from melfeed.io.lines import text_blocks

_MOST_SPREAD = 64
_NOTHING = "(?!)"
_SAFE_LENGTH = 1000  # bytes of a line, or brackets in a longer one: Arrow recurses once for each level, unchecked
_ARRAY = re.compile(r"\[\s*[{\]]")


def json_blocks(file: Path, problems: Problems, encoding: str, spread: str = _NOTHING) -> Iterator[Block]:
    """The objects of a file: one on each line, or all in one list."""
    pattern = re.compile(spread)
    if _ARRAY.match(head(file)):
        yield _from_objects(file, problems, _listed(file, encoding), pattern)
        return
    for numbers, lines in line_blocks(file, encoding):
        try:
            yield numbers, dict(_flat_columns("", _parsed(lines), pattern, 0))
        except pa.ArrowException, DataError, UnicodeError:
            found = zip(numbers.tolist(), lines.to_pylist(), strict=True)
            objects = ((number, json_object(file, number, line, problems)) for number, line in found)
            yield _from_objects(file, problems, (pair for pair in objects if pair[1] is not None), pattern)


def object_blocks(file: Path, problems: Problems, objects: Iterator[tuple[int, Any]]) -> Iterator[Block]:
    """Objects that are parsed already, each with its line, or 0."""
    while some := list(islice(objects, ROWS_AT_ONCE)):
        yield _from_objects(file, problems, some, re.compile(_NOTHING))


def _listed(file: Path, encoding: str) -> Iterator[tuple[int, Any]]:
    """The items of a file that is one list, each with the line on which it starts."""
    text = "".join(text for _, text in text_blocks(file, encoding=encoding))
    decoder, gap = json.JSONDecoder(), re.compile(r"\s*[,\[]?\s*")
    start, end, line = 0, 0, 1
    while True:
        before, start = start, gap.match(text, end).end()  # type: ignore[union-attr]
        line += text.count("\n", before, start)
        if text.startswith("]", start) and not text[start + 1 :].strip():
            return
        try:
            item, end = decoder.raw_decode(text, start)
        except (RecursionError, ValueError) as error:
            line = getattr(error, "lineno", line)
            raise DataError(f"{file}, line {line}: it is not JSON ({json_fault(error)}). Write it again.") from None
        yield line, item


def _parsed(lines: Arrow) -> Arrow:
    """The lines as an array of structs, if Arrow can be trusted with them."""
    long = lines.filter(pc.greater(pc.binary_length(lines), _SAFE_LENGTH))
    if any(line.count("[") + line.count("{") > _SAFE_LENGTH for line in long.to_pylist()) or not (
        pc.all(pc.and_(pc.starts_with(lines, "{"), pc.ends_with(lines, "}"))).as_py()
    ):
        raise DataError("not regular")
    joined = pa.LargeListArray.from_arrays([0, len(lines)], lines)
    data = pc.binary_join(joined, pa.scalar("\n", TEXT))[0].as_buffer()
    options = pyarrow.json.ReadOptions(use_threads=False, block_size=data.size + 1)
    table = pyarrow.json.read_json(pa.BufferReader(data), options)
    rows = pa.struct(table.schema)
    if "timestamp" in str(rows):  # Arrow takes text that looks like a date for one
        schema = pyarrow.json.ParseOptions(explicit_schema=pa.schema(_without_dates(rows, 0)))
        table = pyarrow.json.read_json(pa.BufferReader(data), options, schema)
    if table.num_rows != len(lines) or not 0 < table.num_columns <= MOST_COLUMNS:
        raise DataError("not regular")
    table.validate(full=True)
    return table.to_struct_array().combine_chunks()


def _without_dates(kind: Any, depth: int) -> Any:
    _check_depth(depth)
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _without_dates(field.type, depth + 1)) for field in kind])
    if pa.types.is_list(kind):
        return pa.list_(_without_dates(kind.value_type, depth + 1))
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _check_depth(depth: int) -> None:
    if depth > DEEPEST:
        raise DataError(TOO_DEEP)


def _flat_columns(name: str, array: Arrow, spread: re.Pattern[str], depth: int) -> Iterator[tuple[str, Arrow]]:
    _check_depth(depth)
    if pa.types.is_struct(array.type):
        for field, child in zip(array.type, array.flatten(), strict=True):
            yield from _flat_columns(f"{name}.{field.name}" if depth else field.name, child, spread, depth + 1)
    elif pa.types.is_list(array.type) and spread.fullmatch(name):
        yield f"{name}#", (lengths := pc.list_value_length(array))
        for index in range(min(pc.max(lengths).as_py() or 0, _MOST_SPREAD)):
            yield from _flat_columns(f"{name}.{index}", element(array, index), spread, depth + 1)
    elif array.null_count < len(array):
        _without_dates(array.type, depth)  # for its check of the depth
        yield name, _plain(array)


def _plain(array: Arrow) -> Arrow:
    """Lists of numbers stay lists, and other lists become text."""
    kept = not pa.types.is_nested(array.type) or (
        pa.types.is_list(array.type) and array.type.value_type in (pa.int64(), pa.float64(), pa.null())
    )
    return array if kept else as_text(array)


def _flat_values(name: str, value: Any, spread: re.Pattern[str], depth: int) -> Iterator[tuple[str, Any]]:
    _check_depth(depth)
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flat_values(f"{name}.{key}" if depth else key, inner, spread, depth + 1)
    elif isinstance(value, list) and spread.fullmatch(name):
        yield f"{name}#", len(value)
        for index, inner in enumerate(value[:_MOST_SPREAD]):
            yield from _flat_values(f"{name}.{index}", inner, spread, depth + 1)
    elif value is not None:
        for inner in value if isinstance(value, list) else ():
            list(_flat_values(name, inner, spread, depth + 1))  # for its check of the depth
        yield name, value


def _from_objects(file: Path, problems: Problems, objects: Iterable[tuple[int, Any]], spread: re.Pattern[str]) -> Block:
    numbers, rows, names = [], [], dict[str, None]()
    for number, record in objects:
        try:
            if not isinstance(record, dict):
                raise DataError(f"it holds {record!a:.60}, not an object. List one object for each utterance.")
            row = dict(_flat_values("", record, spread, 0))
            json.dumps(row, ensure_ascii=False).encode()
        except DataError as error:
            problems.add(file, number or None, error.reason)
        except UnicodeEncodeError:
            problems.add(
                file, number or None, "it spells half of a character, such as \\ud800. Write it again as UTF-8."
            )
        else:
            numbers.append(number)
            rows.append(row)
            names.update(dict.fromkeys(row))
            check_width(file, number, len(names))
    lines: Integers = np.array(numbers, np.int64)
    return lines, {name: _column([row.get(name) for row in rows]) for name in names}


def _column(values: list[Any]) -> Arrow:
    kinds = {type(value) for value in values} - {type(None)}
    try:
        if len(kinds) == 1 or kinds == {int, float}:
            return _plain(pa.array(values))
    except pa.ArrowException, OverflowError:
        pass
    spelt = (v if v is None or isinstance(v, str) else json.dumps(v, ensure_ascii=False) for v in values)
    return pa.array(spelt, TEXT)
