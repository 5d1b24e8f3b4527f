"""A Numba type for sixteen float32 values that are worked on at once.

The spectrum kernels keep one frame in each lane, so all their arithmetic is plain vector arithmetic. Left to
itself, LLVM does not vectorise such short, in-place loops. Given the vector type, it maps it to whatever the
processor has: one AVX-512 register, two of AVX2 or four of NEON.

Arrays are C-contiguous float32 of any shape, and offsets count floats from their start, unchecked.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16

_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INDICES = ir.VectorType(ir.IntType(32), LANES)


class _LanesType(types.Type):  # type: ignore[misc]
    pass


_lanes = _LanesType("melfeed.lanes")
register_model(_LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(typer: Callable[..., Any]) -> Callable[..., Any]:
    compiled: Callable[..., Any] = intrinsic(typer)
    return compiled


def _arithmetic(symbol: Callable[..., Any], instruction: str) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _lanes if a == b == _lanes else None)
    lower_builtin(symbol, _lanes, _lanes)(
        lambda _, builder, __, args: getattr(builder, instruction)(*args, flags=["contract"])
    )


_arithmetic(operator.add, "fadd")
_arithmetic(operator.sub, "fsub")
_arithmetic(operator.mul, "fmul")


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), _VECTOR.as_pointer())


@_operation
def load(_: Any, array: Any, offset: Any) -> Any:
    """The sixteen values from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, array, *args), align=4)

    return _lanes(array, types.intp), emit


@_operation
def store(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write sixteen values from `offset` on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        builder.store(args[2], _address(context, builder, array, *args[:2]), align=4)
        return context.get_dummy_value()

    return types.none(array, types.intp, _lanes), emit


@_operation
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), args[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, _INDICES(None))

    return _lanes(types.float32), emit


@_operation
def sqrt(_: Any, value: Any) -> Any:
    """The square root of each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.sqrt.v{LANES}f32"), args)

    return _lanes(_lanes), emit


@_operation
def maximum(_: Any, a: Any, b: Any) -> Any:
    """The larger of the two in each lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *args), *args)

    return _lanes(_lanes, _lanes), emit


@_operation
def transpose(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any, target_stride: Any) -> Any:
    """Copy a square of sixteen rows, `stride` apart, turning its columns into rows `target_stride` apart."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def row(kind: Any, array: Any, first: Any, step: Any, index: int) -> Any:
            return _address(context, builder, kind, array, builder.add(first, builder.mul(step, step.type(index))))

        rows = [builder.load(row(source, args[0], args[1], args[2], i), align=4) for i in range(LANES)]
        # Each round swaps one bit of the row with that of the column. Few such shuffles cross the halves of a register.
        for bit in (8, 4, 2, 1):
            masks = [_INDICES([k & ~bit | side | LANES * bool(k & bit) for k in range(LANES)]) for side in (0, bit)]
            rows = [builder.shuffle_vector(rows[i & ~bit], rows[i | bit], masks[bool(i & bit)]) for i in range(LANES)]
        for i, values in enumerate(rows):
            builder.store(values, row(target, args[3], args[4], args[5], i), align=4)
        return context.get_dummy_value()

    return types.none(source, types.intp, types.intp, target, types.intp, types.intp), emit
