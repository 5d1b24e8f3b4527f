"""Pickled dicts of NumPy arrays, read without unpickling.

The pickle's instructions are only parsed. A call that it asks for is noted, never made, and arrays are then
built here from the notes that describe plain numbers. So nothing in the file is imported or run.
"""

import math
import pickletools
import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from melfeed.errors import DataError
from melfeed.io.files import StrPath, as_array, read_bytes

_MOST_INSTRUCTIONS = 200_000  # an array takes about 40
_MOST_REUSE = 16  # the arrays' bytes over the file's: a pickle can refer to one array many times
_NAMES = re.compile(
    r"numpy\.(?:dtype|ndarray|_?core\.multiarray\._reconstruct|_?core\.numeric\._frombuffer)"
    r"|_codecs\.encode|(?:__builtin__|builtins)\.bytes"
)
_LITERALS = re.compile(r"BININT[12]?|LONG1|BINFLOAT|BYTEARRAY8|(?:SHORT_)?BIN(?:UNICODE|BYTES|STRING)8?")
_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}


@dataclass(eq=False, repr=False)
class _Call:
    """What a pickle asks for: a name, and perhaps arguments to call it with and a state for the result."""

    name: str
    arguments: object = None
    state: object = None


def read_arrays(path: StrPath) -> dict[str, NDArray[Any]]:
    """A pickled dict of numeric or bool arrays, of protocol 2 to 5. Anything else in the file is a DataError.

    >>> import pickle
    >>> path = getfixture("tmp_path") / "song.pkl"
    >>> _ = path.write_bytes(pickle.dumps({"f0": np.array([220.0])}))
    >>> read_arrays(path)
    {'f0': array([220.])}
    """
    data = read_bytes(path)
    arrays, room, where = {}, _MOST_REUSE * len(data), ""
    try:
        content = _parse(data)
        if not isinstance(content, dict):
            raise ValueError("it does not hold a dict")
        for key, value in content.items():
            where = f" at key {key!r}"
            arrays[key] = _array(value)
            if (room := room - arrays[key].nbytes) < 0:
                raise ValueError("it repeats one array too many times")
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        problem = "it is damaged" if isinstance(error, LookupError) else str(error)[:200]
        raise DataError(
            f"{path}: refused{where}: {problem}. Only a whole pickle of a dict of numeric arrays is read."
        ) from None
    return arrays


def _parse(data: bytes) -> object:
    if not data.startswith(b"\x80"):
        raise ValueError("it is not a pickle of protocol 2 or later")
    stack: list[Any] = []
    marked: list[list[Any]] = []
    memo: dict[Any, Any] = {}
    for count, (opcode, argument, _) in enumerate(pickletools.genops(data)):
        if count > _MOST_INSTRUCTIONS:
            raise ValueError(f"it has over {_MOST_INSTRUCTIONS:,} instructions")
        match name := opcode.name:
            case "MEMOIZE" | "BINPUT" | "LONG_BINPUT":
                memo[len(memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(memo[argument])
            case "MARK":
                marked.append(stack)
                stack = []
            case "TUPLE":
                items, stack = stack, marked.pop()
                stack.append(tuple(items))
            case "TUPLE1" | "TUPLE2" | "TUPLE3":
                stack.append(tuple(reversed([stack.pop() for _ in range(int(name[-1]))])))
            case "EMPTY_DICT":
                stack.append({})
            case "SETITEM":
                value, key = stack.pop(), stack.pop()
                _set_items(stack[-1], [key, value])
            case "SETITEMS":
                items, stack = stack, marked.pop()
                _set_items(stack[-1], items)
            case "GLOBAL":
                stack.append(_named(*str(argument).split(" ", 1)))
            case "STACK_GLOBAL":
                attribute, module = stack.pop(), stack.pop()
                stack.append(_named(module, attribute))
            case "REDUCE" if isinstance(stack[-2], _Call):
                arguments, function = stack.pop(), stack.pop()
                stack.append(_Call(function.name, arguments))
            case "BUILD" if isinstance(stack[-2], _Call):
                state = stack.pop()
                stack[-1].state = state
            case "PROTO" | "FRAME" | "STOP":
                pass
            case _ if name in _CONSTANTS or _LITERALS.fullmatch(name):
                stack.append(_CONSTANTS.get(name, argument))
            case _:
                raise ValueError(f"it holds something other than arrays (instruction {name})")
    return stack.pop()


def _set_items(target: object, items: list[object]) -> None:
    if not isinstance(target, dict) or not all(isinstance(key, str) for key in items[::2]):
        raise ValueError("a key is not a string")
    target.update(zip(items[::2], items[1::2], strict=True))


def _named(module: object, name: object) -> _Call:
    if not isinstance(module, str) or not isinstance(name, str):
        raise ValueError("it is damaged")
    if not _NAMES.fullmatch(f"{module}.{name}"):
        raise ValueError(f"it asks for {module}.{name}, which is not part of an array")
    return _Call(name)


def _array(value: object) -> NDArray[Any]:
    axes: tuple[int, ...] | None = None
    match value:
        case _Call("_reconstruct", (_Call("ndarray"), *_), (1, tuple(shape), dtype, bool(fortran), data)):
            order = "F" if fortran else "C"
        case _Call("_frombuffer", (data, dtype, tuple(shape), "C" | "F" as order), None):
            pass
        case _Call("_frombuffer", (data, dtype, tuple(shape), "K", tuple(axes)), None):
            order = "C"
        case _:
            raise ValueError("the value is not an array")
    dtype, data = _dtype(dtype), _bytes(data)
    if len(shape) > 32 or not all(type(size) is int and size >= 0 for size in shape):
        raise ValueError("the array's shape is damaged")
    if math.prod(shape) * dtype.itemsize != len(data):
        raise ValueError(f"{len(data):,} bytes do not make {dtype} of shape {shape}")
    array = as_array(data, dtype, shape, order=order)
    return array if axes is None else np.ascontiguousarray(array.transpose(axes))


def _dtype(value: object) -> np.dtype[Any]:
    """Only the state of a plain number passes: no fields, no sub-array, and no flag for objects."""
    match value:
        case _Call("dtype", (str(code), *_), (3, "<" | ">" | "|" as order, None, None, None, -1, -1, 0)):
            if re.fullmatch(r"[biufc]\d\d?", code):
                return np.dtype(order + code)
    raise ValueError("the array's type is not a plain number or bool")


def _bytes(value: object) -> bytes:
    match value:
        case bytes() | bytearray():
            return bytes(value)
        case str(text) | _Call("encode", (str(text), "latin1")):  # from Python 2; from protocol 2
            return text.encode("latin-1")
        case _Call("bytes", ()):
            return b""
    raise ValueError("the array's data is not bytes")
