"""SIMD operations on four float32 values, for Numba kernels.

Numba vectorizes loops, but not the channels of one pixel or vertex.
"""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from llvmlite import ir  # type: ignore[import-untyped]
from numba import types
from numba.extending import intrinsic

type Float4 = tuple[Any, Any, Any, Any]

_LANE_COUNT = 4
_TUPLE_TYPE = types.UniTuple(types.float32, _LANE_COUNT)
_VECTOR_TYPE = ir.VectorType(ir.FloatType(), _LANE_COUNT)
_LANE_INDICES = [ir.Constant(ir.IntType(32), lane) for lane in range(_LANE_COUNT)]
_ALIGNMENT_BYTES = 4
"""A load may start at any float32 element, so it cannot assume the alignment of a vector."""

ZEROS: Float4 = (np.float32(0),) * 4


def _build_vector(builder: Any, scalars: list[Any]) -> Any:
    vector = ir.Constant(_VECTOR_TYPE, None)
    for scalar, lane_index in zip(scalars, _LANE_INDICES, strict=True):
        vector = builder.insert_element(vector, scalar, lane_index)
    return vector


def _convert_to_vector(builder: Any, values: Any) -> Any:
    return _build_vector(builder, [builder.extract_value(values, lane) for lane in range(_LANE_COUNT)])


def _convert_to_tuple(context: Any, builder: Any, vector: Any) -> Any:
    scalars = [builder.extract_element(vector, lane_index) for lane_index in _LANE_INDICES]
    return context.make_tuple(builder, _TUPLE_TYPE, scalars)


@intrinsic
def _load_float4(typing_context: Any, array: Any, index: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.gep(context.make_array(array)(context, builder, arguments[0]).data, [arguments[1]])
        vector = builder.load(builder.bitcast(pointer, _VECTOR_TYPE.as_pointer()), align=_ALIGNMENT_BYTES)
        return _convert_to_tuple(context, builder, vector)

    if array.dtype != types.float32 or array.layout != "C":
        return None  # Numba reports this as a typing error.
    return _TUPLE_TYPE(array, types.int64), generate_code


@intrinsic
def _add_scaled(typing_context: Any, total: Any, values: Any, weight: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        total_vector = _convert_to_vector(builder, arguments[0])
        value_vector = _convert_to_vector(builder, arguments[1])
        weight_vector = _build_vector(builder, [arguments[2]] * _LANE_COUNT)
        product = builder.fmul(value_vector, weight_vector, flags=["contract"])
        return _convert_to_tuple(context, builder, builder.fadd(total_vector, product, flags=["contract"]))

    return _TUPLE_TYPE(_TUPLE_TYPE, _TUPLE_TYPE, types.float32), generate_code


load_float4: Callable[[np.ndarray, Any], Float4] = cast(Any, _load_float4)
"""Return `array.flat[index : index + 4]` of a C-contiguous float32 array, without a bounds check."""

add_scaled: Callable[[Float4, Float4, Any], Float4] = cast(Any, _add_scaled)
"""Return `total + values * weight`, element by element."""
