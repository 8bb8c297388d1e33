"""Functions that return a view of an array with another shape or other strides."""

import numpy as np
from numba import types
from numba.core import errors

from neurosim.core.compiler.overloads.array_types import (
    TUPLES,
    is_integer,
    is_integer_like,
)
from neurosim.core.compiler.overloads.primitives import (
    find_view_strides,
    insert_items,
    normalize_axis,
    remove_item,
    replace_item,
    to_contiguous,
    to_shape,
    view_with_shape,
    view_with_strides,
)
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs


@register_override("np.flip")
def _select_flip(m, axis=None):
    if not isinstance(m, types.Array) or not (is_integer(axis) or isinstance(axis, TUPLES)):
        return None

    def flip_axes(m, axis):
        strides, offset = m.strides, 0
        for index in normalize_axis(to_shape(axis), m.ndim):
            offset += max(m.shape[index] - 1, 0) * strides[index]
            strides = replace_item(strides, index, -strides[index])
        return view_with_strides(m, m.shape, strides, offset)

    return flip_axes


@register_override("np.squeeze", "ndarray.squeeze")
def _select_squeeze(a, axis=None):
    if not isinstance(a, types.Array) or not is_integer(axis):
        raise errors.TypingError("squeeze needs an array and an integer axis, since the number of dimensions is fixed")

    def check_axis(a, axis):
        index = normalize_axis(axis, a.ndim)
        if a.shape[index] != 1:
            raise ValueError("cannot squeeze out an axis whose extent is not 1")
        return index

    get_index = compile_function(check_axis, inline=True)

    def squeeze_strided(a, axis):
        index = get_index(a, axis)
        return view_with_strides(a, remove_item(a.shape, index), remove_item(a.strides, index), 0)

    def squeeze_contiguous(a, axis):
        return view_with_shape(a, remove_item(a.shape, get_index(a, axis)))

    return squeeze_contiguous if a.layout == "C" else squeeze_strided


@register_override("np.expand_dims")
def _select_expand_dims(a, axis):
    """numba's version doesn't check the axis."""
    if not isinstance(a, types.Array) or not is_integer(axis):
        return None

    def expand_strided(a, axis):
        index = normalize_axis(axis, a.ndim + 1)
        return view_with_strides(a, insert_items(a.shape, index, (1,)), insert_items(a.strides, index, (0,)), 0)

    def expand_contiguous(a, axis):
        return view_with_shape(a, insert_items(a.shape, normalize_axis(axis, a.ndim + 1), (1,)))

    return expand_contiguous if a.layout == "C" else expand_strided


@register_override("np.reshape")
def _select_reshape(a, shape):
    """numba's version needs a C-contiguous array. As in NumPy, the result is a view if the strides allow one."""
    if not isinstance(a, types.Array) or a.layout == "C" or not is_integer_like(shape, 1):
        return None
    dtype = a.dtype

    def reshape_array(a, shape):
        copy = to_contiguous(a, dtype).reshape(to_shape(shape))
        is_possible, strides = find_view_strides(a, copy.shape)
        return view_with_strides(a, copy.shape, strides, 0) if is_possible else copy

    return reshape_array


@register_override("ndarray.reshape")
def _select_reshape_method(a, *shape):
    if len(shape) == 1 and isinstance(shape[0], TUPLES):
        function = _select_reshape(a, shape[0])
        reshape_array = function and compile_function(function)
        return reshape_array and (lambda a, shape: reshape_array(a, shape[0]))
    return _select_reshape(a, types.BaseTuple.from_types(shape))


@register_override("ndarray.swapaxes")
def _select_swapaxes(a, axis1, axis2):
    return (lambda a, axis1, axis2: np.swapaxes(a, axis1, axis2)) if isinstance(a, types.Array) else None


@register_override("np.diagonal", "ndarray.diagonal")
def _select_diagonal(a, offset=0):
    if not (isinstance(a, types.Array) and a.ndim == 2 and is_integer(offset)):
        return None

    def get_diagonal(a, offset):
        corner = a[-min(offset, 0) :, max(offset, 0) :]
        return view_with_strides(corner, (min(corner.shape),), (a.strides[0] + a.strides[1],), 0)

    return get_diagonal
