"""A vector of eight float32 values for Numba kernels, with the operators +, - and *.

Numba unrolls a loop of eight iterations instead of vectorizing it. The other operand may be a scalar, which is rounded
to float32 and applies to every lane. Nothing checks bounds.
"""

import operator
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

type Float8 = Any

LANE_COUNT = 8
_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT)
_ALIGNMENT_BYTES = 4
"""A vector may start at any float32 element."""


class _Float8Type(types.Type):
    pass


_FLOAT8 = _Float8Type("float8")


@register_model(_Float8Type)
class _Float8Model(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR_TYPE)


def _convert_to_vector(context: Any, builder: Any, value: Any, value_type: Any) -> Any:
    if value_type == _FLOAT8:
        return value
    scalar = context.cast(builder, value, value_type, types.float32)
    vector = builder.insert_element(ir.Constant(_VECTOR_TYPE, None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(ir.IntType(32), LANE_COUNT), None))


def _register_operator(function: Callable[[Any, Any], Any], instruction: str) -> None:
    @type_callable(function)
    def create_typer(context: Any) -> Any:
        return lambda left, right: _FLOAT8 if _FLOAT8 in (left, right) else None

    @lower_builtin(function, _Float8Type, _Float8Type)
    @lower_builtin(function, _Float8Type, types.Number)
    @lower_builtin(function, types.Number, _Float8Type)
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = (_convert_to_vector(context, builder, *pair) for pair in zip(arguments, signature.args, strict=True))
        return getattr(builder, instruction)(*operands, flags=["contract"])


for _function, _instruction in (
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
):
    _register_operator(_function, _instruction)


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return the address of the element `arguments[1]` of the flattened array `arguments[0]`."""
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR_TYPE.as_pointer())


def _is_flat_float32(array: Any) -> bool:
    return bool(array.dtype == types.float32 and array.layout == "C")


@intrinsic
def _broadcast_float8(typing_context: Any, value: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _convert_to_vector(context, builder, arguments[0], value)

    return _FLOAT8(value), generate_code


@intrinsic
def _load_float8(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_get_vector_pointer(context, builder, signature, arguments), align=_ALIGNMENT_BYTES)

    return (_FLOAT8(array, types.int64), generate_code) if _is_flat_float32(array) else None


@intrinsic
def _store_float8(typing_context: Any, array: Any, index: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[2], _get_vector_pointer(context, builder, signature, arguments), _ALIGNMENT_BYTES)
        return context.get_dummy_value()

    return (types.none(array, types.int64, _FLOAT8), generate_code) if _is_flat_float32(array) else None


@intrinsic
def _sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR_TYPE])
        function = get_or_insert_function(builder.module, function_type, "llvm.vector.reduce.fadd.v8f32")
        return builder.call(function, [ir.FloatType()(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float32(_FLOAT8), generate_code


broadcast_float8: Callable[[Any], Float8] = cast(Any, _broadcast_float8)
"""Return a vector with the scalar `value` in every lane."""

load_float8: Callable[[np.ndarray, Any], Float8] = cast(Any, _load_float8)
"""Return `array.flat[index : index + 8]` of a C-contiguous float32 array."""

store_float8: Callable[[np.ndarray, Any, Float8], None] = cast(Any, _store_float8)
"""Set `array.flat[index : index + 8]` of a C-contiguous float32 array to `vector`."""

sum_lanes: Callable[[Float8], Any] = cast(Any, _sum_lanes)
"""Return the sum of the eight values as float32."""
