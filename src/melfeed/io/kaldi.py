"""Kaldi's matrices and vectors: binary, compressed or text, in archives or in files of their own."""

import re
import struct
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.files import OpenFile, Run, Shape, StrPath

_ROW_OVERSHOOT = 3  # Kaldi's allowance for segment times that were rounded
_SPAN = re.compile(r" *(?::|(\d{1,18}) *: *(\d{1,18})) *")
_KEY = re.compile(rb"\s*([^\0-\x20]+)(?:[ \t]|(?=[\r\n]))")
_MOST_KEY = 4096
_F4, _F8, _U1, _U2 = map(np.dtype, ("<f4", "<f8", "u1", "<u2"))
_SIZED_INTEGER = np.dtype([("size", "u1"), ("value", "<i4")])
# A tag's stored type and the layout of the sizes after it.
_TAGS: dict[bytes, tuple[np.dtype[Any], struct.Struct]] = {
    b"FM ": (_F4, struct.Struct("<xixi")),
    b"DM ": (_F8, struct.Struct("<xixi")),
    b"FV ": (_F4, struct.Struct("<xi")),
    b"DV ": (_F8, struct.Struct("<xi")),
    b"CM ": (_U1, struct.Struct("<8xii")),
    b"CM2": (_U2, struct.Struct("<9xii")),
    b"CM3": (_U1, struct.Struct("<9xii")),
}


class _Entry(NamedTuple):
    """A value's header. Text has none, so it is parsed whole into `text`."""

    shape: Shape
    start: int
    end: int
    dtype: np.dtype[Any]
    head: bytes = b""
    text: NDArray[Any] | None = None


def read_value(file: OpenFile, offset: int, ranges: str | None = None) -> NDArray[Any]:
    """The matrix or vector at `offset`.

    `ranges` names a part, such as "0:5" or ":,7:13". Compressed and text floats are float32, integers int32.
    """
    return _read(file, _entry(file, offset), ranges)


def locate_value(file: OpenFile, offset: int, ranges: str | None = None) -> Run | Shape:
    """Where a value lies if it needs no decoding, and else its shape. Binary data is not read."""
    shape, start, end, dtype, _, text = _entry(file, offset)
    if ranges is not None:
        return tuple(map(len, _spans(file, shape, ranges)))
    return Run(start, end - start, dtype, shape) if text is None and dtype.kind == "f" else shape


def read_archive(path: StrPath) -> dict[str, NDArray[Any]]:
    r"""Every entry of an archive. A file of one value with no key gives it under the file's stem.

    >>> path = getfixture("tmp_path") / "a.ark"
    >>> _ = path.write_text("one [\n 1 2\n 3 4 ]\ntwo 5 6\n")
    >>> {key: value.tolist() for key, value in read_archive(path).items()}
    {'one': [[1.0, 2.0], [3.0, 4.0]], 'two': [5, 6]}
    """
    file = OpenFile(path)
    offset = 3 if file.peek(0, 3) == b"\xef\xbb\xbf" else 0
    if re.match(rb"\0B|\s*\[\s", file.peek(offset, 64)):
        return {Path(path).stem: _read(file, _entry(file, offset), None)}
    values: dict[str, NDArray[Any]] = {}
    while head := file.peek(offset, _MOST_KEY):
        if head.isspace():
            offset += len(head)
            continue
        if not (match := _KEY.match(head)):
            raise _damaged(file, offset, f"found {head[:24]!r} where a key belongs")
        key = match[1].decode(errors="surrogateescape")
        if key in values:
            raise DataError(f"{path}, byte {offset}: key {key!r} occurs twice. Keep one of them.")
        entry = _entry(file, offset + match.end())
        values[key], offset = _read(file, entry, None), entry.end
    return values


def _entry(file: OpenFile, offset: int) -> _Entry:
    head = file.peek(offset, 22)
    if not head.startswith(b"\0B"):
        return _text_entry(file, offset, head)
    tag = head[2:5]
    if tag in _TAGS:
        (dtype, sizes), start = _TAGS[tag], 5
    elif tag.startswith(b"\4"):
        dtype, sizes, start = _SIZED_INTEGER, _TAGS[b"FV "][1], 2
    else:
        raise _damaged(file, offset, f"found {head[2:12]!r} where a matrix or a vector belongs")
    if len(head) < start + sizes.size:
        raise _damaged(file, offset, "the file ends inside a header")
    shape = sizes.unpack_from(head, start)
    rows, columns = shape if len(shape) == 2 else (shape[0], 1)
    if rows < 0 or columns < 0 or (rows and not columns):
        raise _damaged(file, offset, f"the shape is {shape}")
    start += offset + sizes.size
    end = start + rows * columns * dtype.itemsize
    if tag == b"CM ":
        # Kaldi writes an empty compressed matrix with four more bytes, all zero.
        end += 8 * columns if columns else 4 * (file.peek(end, 4) == bytes(4))
    file.require(end)
    return _Entry(shape, start, end, dtype, head)


def _text_entry(file: OpenFile, offset: int, head: bytes) -> _Entry:
    """Floats stand in brackets, with a line for each row of a matrix; integers fill the rest of a line."""
    if not head:
        raise _damaged(file, offset, f"the file has only {file.size:,} bytes")
    if head.startswith((b"PKL", b"\x80")):
        raise DataError(f"{file.path}, byte {offset}: holds a pickle, which is never loaded. Save a matrix.")
    head = head.removeprefix(b"\xef\xbb\xbf")
    if not re.match(rb"[ \t]*[-+\d\[\r\n]", head):
        raise _damaged(file, offset, f"found {head!r} where a matrix or a vector belongs")
    floats = head.lstrip(b" \t").startswith(b"[")
    size = 1 << 12
    while (end := (text := file.peek(offset, size).replace(b"\r", b"\n")).find(b"]" if floats else b"\n")) < 0:
        if floats and (len(text) < size or b"\0" in text):
            raise _damaged(file, offset, "the closing bracket is missing")
        if len(text) < size or b"\0" in text:
            end = len(text)
            break
        size *= 8
    body = text[:end].removeprefix(b"\xef\xbb\xbf").lstrip(b" \t").removeprefix(b"[")
    rows = [row for line in body.splitlines() if (row := line.split())]
    try:
        with np.errstate(over="raise"):
            values = np.array(rows, np.float32 if floats else np.int32)
    except (ValueError, ArithmeticError) as error:
        problem = "the rows differ in length" if len(set(map(len, rows))) > 1 else str(error)[:100]
        raise _damaged(file, offset, problem) from None
    if not floats or b"\n" not in body:
        values = values.reshape(-1)
    return _Entry(values.shape, offset, offset + end + 1, values.dtype, text=values)


def _read(file: OpenFile, entry: _Entry, ranges: str | None) -> NDArray[Any]:
    if ranges is None:
        return _read_rows(file, entry, range(entry.shape[0]))
    rows, *columns = _spans(file, entry.shape, ranges)
    values = _read_rows(file, entry, rows)
    return np.ascontiguousarray(values[:, columns[0].start : columns[0].stop]) if columns else values


def _read_rows(file: OpenFile, entry: _Entry, rows: range) -> NDArray[Any]:
    shape, start, _, dtype, head, text = entry
    if text is not None:
        return text[rows.start : rows.stop]
    if head.startswith(b"\0BCM "):
        return _read_column_coded(file, entry, rows)
    width = shape[1] if len(shape) == 2 else 1
    values = file.array(start + rows.start * width * dtype.itemsize, dtype, (len(rows), *shape[1:]))
    if dtype is _SIZED_INTEGER:
        if (values["size"] != 4).any():
            raise _damaged(file, start, "this is not a vector of 32-bit integers")
        return values["value"].astype(np.int32)
    if dtype.kind == "f":
        return values
    lowest, span = struct.unpack_from("<ff", head, 6)
    return _scale(values, lowest, np.float32(span * (1 / np.iinfo(dtype).max)))


def _read_column_coded(file: OpenFile, entry: _Entry, rows: range) -> NDArray[np.float32]:
    from melfeed.io.kaldi_kernels import expand_columns

    height, width = entry.shape
    if len(rows) == height:
        data = file.read(entry.start, width * (8 + height))
    else:  # a segment of a long recording must not cost the whole of it
        first = entry.start + 8 * width + rows.start
        parts = [file.read(first + column * height, len(rows)) for column in range(width)]
        data = b"".join([file.read(entry.start, 8 * width), *parts])
    lowest, span = struct.unpack_from("<ff", entry.head, 5)
    knots = _scale(np.ndarray((width, 4), _U2, data), lowest, np.float32(span) * np.float32(1 / 65535))
    out = np.empty((len(rows), width), np.float32)
    expand_columns(np.ndarray((width, len(rows)), _U1, data, 8 * width), knots, out)
    return out


def _scale(codes: NDArray[Any], lowest: float, step: np.float32) -> NDArray[np.float32]:
    values: NDArray[np.float32] = codes * step
    values += lowest
    return values


def _spans(file: OpenFile, shape: Shape, ranges: str) -> list[range]:
    spans = [range(size) for size in shape]
    for axis, part in enumerate(ranges.split(",")):
        match = _SPAN.fullmatch(part) if axis < len(shape) else None
        if match and not match[1]:
            continue
        first, last = (int(match[1]), int(match[2])) if match else (0, -1)
        if first > last or first >= shape[axis] or last >= shape[axis] + (0 if axis else _ROW_OVERSHOOT):
            raise DataError(
                f"{file.path}: the range [{ranges}] does not fit shape {shape}. "
                "Write [first:last] or [first:last,first:last], counted from 0, with both ends included."
            )
        spans[axis] = spans[axis][first : last + 1]
    return spans


def _damaged(file: OpenFile, offset: int, problem: str) -> DataError:
    return DataError(
        f"{file.path}, byte {offset}: no Kaldi value can be read: {problem}. "
        "Check that the file is whole and that the offset in file.ark:offset belongs to it."
    )
