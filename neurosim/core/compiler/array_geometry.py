"""Emits LLVM IR for the shapes, memory ranges and construction of arrays."""

from collections.abc import Sequence
from typing import Any

from numba import types
from numba.core import cgutils
from numba.np.arrayobj import populate_array

ZERO, ONE = cgutils.intp_t(0), cgutils.intp_t(1)


def emit_broadcast_shape(builder: Any, shapes: Sequence[Sequence[Any]], min_ndim: int = 0) -> list[Any]:
    """The common shape. The caller checks that each shape broadcasts to it."""
    result = [ONE] * max([min_ndim, *map(len, shapes)])
    for shape in shapes:
        for axis in range(-len(shape), 0):
            result[axis] = builder.select(builder.icmp_signed("==", result[axis], ONE), shape[axis], result[axis])
    return result


def emit_byte_bounds(builder: Any, array: Any, itemsize: Any) -> tuple[Any, Any]:
    """The addresses of the first byte and of the one after the last. `array` has `data`, `shape` and `strides`."""
    low = builder.ptrtoint(array.data, cgutils.intp_t)
    high = builder.add(low, itemsize)
    for extent, stride in zip(array.shape, array.strides, strict=True):
        span = builder.mul(builder.sub(extent, ONE), stride)
        is_negative = builder.icmp_signed("<", span, ZERO)
        low = builder.add(low, builder.select(is_negative, span, ZERO))
        high = builder.add(high, builder.select(is_negative, ZERO, span))
    return low, high


def emit_typed_pointer(context: Any, builder: Any, address: Any, dtype: types.Type) -> Any:
    return builder.inttoptr(address, context.get_data_type(dtype).as_pointer())


def emit_array_view(context: Any, builder: Any, array_type: types.Array, data: Any, shape: list[Any]) -> Any:
    """A C-contiguous array at the pointer `data`, which it doesn't own."""
    strides = [cgutils.intp_t(context.get_abi_sizeof(context.get_data_type(array_type.dtype)))]
    for extent in reversed(shape[1:]):
        strides.insert(0, builder.mul(strides[0], extent))
    array = context.make_array(array_type)(context, builder)
    populate_array(array, data, shape, strides, strides[-1], meminfo=None)
    return array._getvalue()
