"""Functions that pad, repeat, shift or reorder the elements of one array."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors

from neurosim.core.compiler.overloads.array_types import (
    get_constant,
    get_dtype,
    get_length,
    get_ndim,
    is_array_like,
    is_integer,
    is_integer_like,
    is_none,
)
from neurosim.core.compiler.overloads.primitives import (
    allocate_array,
    broadcast_array,
    insert_items,
    normalize_axis,
    replace_item,
    to_contiguous,
    to_shape,
    to_vector,
    view_around_axis,
    view_with_shape,
)
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs

_INTP = types.intp


def _reflect_index(index, extent):
    index %= max(2 * extent - 2, 1)
    return index if index < extent else 2 * extent - 2 - index


def _mirror_index(index, extent):
    index %= 2 * extent
    return index if index < extent else 2 * extent - 1 - index


#: For each mode of `np.pad`, the source of an index outside ``range(extent)``. The constant mode has no source.
_INDEX_MAPS = {
    "constant": lambda index, extent: index,
    "edge": lambda index, extent: 0 if index < 0 else extent - 1,
    "wrap": lambda index, extent: index % extent,
    "reflect": _reflect_index,
    "symmetric": _mirror_index,
}


def _make_extender(dtype: types.Type, ndim: int, mode: str) -> Any:
    """The compiled function that extends a C-contiguous `array` to `shape`, with its first element at `origin`."""
    map_index = compile_function(_INDEX_MAPS[mode], inline=True)
    is_constant, is_periodic = mode == "constant", mode == "wrap"

    def extend_array(array, shape, origin, constants):
        result = allocate_array(shape, dtype)
        if result.size == 0:
            return result
        if array.size == 0 and not is_constant:
            raise ValueError("an empty axis can be padded only in the constant mode")
        sources, targets = view_with_shape(array, (array.size,)), view_with_shape(result, (result.size,))
        source_width, width = array.shape[-1], shape[-1]
        for row in range(result.size // width):
            remainder, source_start, scale, is_inside, constant = row, 0, source_width, True, dtype(0)
            for axis in range(ndim - 2, -1, -1):
                index, extent = remainder % shape[axis] - origin[axis], array.shape[axis]
                if not 0 <= index < extent:
                    if constants is not None and is_inside:  # The last axis decides the corners.
                        is_inside, constant = False, constants[axis, int(index >= 0)]
                    index = map_index(index, extent)
                remainder, source_start, scale = remainder // shape[axis], source_start + index * scale, scale * extent
            column = 0
            while column < width:
                index, count, start = column - origin[-1], 1, np.uintp(row * width + column)
                if is_periodic or 0 <= index < source_width:
                    index %= source_width
                    count = min(source_width - index, width - column)
                    for j in range(count):
                        value = sources[np.uintp(source_start + index) + np.uintp(j)] if is_inside else constant
                        targets[start + np.uintp(j)] = value
                elif constants is not None:
                    targets[start] = constants[ndim - 1, int(index >= 0)]
                else:
                    targets[start] = sources[source_start + map_index(index, source_width)]
                column += count
        return result

    return compile_function(extend_array)


@register_override("np.pad")
def _select_pad(array, pad_width, mode="constant", *, constant_values=0):
    if not (is_array_like(array, constant_values) and get_ndim(array) and is_integer_like(pad_width, 2)):
        return None
    mode, dtype, ndim = get_constant(mode, "mode"), get_dtype(array), get_ndim(array)
    if mode not in _INDEX_MAPS:
        raise errors.TypingError(f"np.pad supports the modes {', '.join(_INDEX_MAPS)} in compiled code, not {mode!r}")
    extend_array = _make_extender(dtype, ndim, mode)

    def convert_constants(values):
        return broadcast_array(to_contiguous(values, dtype), (ndim, 2))

    get_constants = compile_function(convert_constants if mode == "constant" else lambda values: None, inline=True)

    def pad_array(array, pad_width, constant_values):
        source, widths = to_contiguous(array, dtype), broadcast_array(to_contiguous(pad_width, _INTP), (ndim, 2))
        shape = origin = source.shape
        for axis in range(ndim):
            before, after = widths[axis, 0], widths[axis, 1]
            if before < 0 or after < 0:
                raise ValueError("pad_width can't contain negative values")
            if max(before, after) >= 2**61:  # The sum would overflow.
                raise ValueError("pad_width is too large")
            shape, origin = replace_item(shape, axis, before + shape[axis] + after), replace_item(origin, axis, before)
        return extend_array(source, shape, origin, get_constants(constant_values))

    return pad_array


@register_override("np.tile")
def _select_tile(A, reps):
    if not is_array_like(A):
        return None
    dtype, source_ndim, count = get_dtype(A), get_ndim(A), get_length(reps, "reps")
    ndim = max(source_ndim, count)
    extend_array, ones, zeros = _make_extender(dtype, ndim, "wrap"), (1,) * ndim, (0,) * ndim

    def tile_array(A, reps):
        array, counts = to_contiguous(A, dtype), (ones + to_shape(reps))[count:]
        shape = source_shape = (ones + array.shape)[source_ndim:]
        for axis in range(ndim):
            if counts[axis] < 0 or counts[axis] * float(shape[axis]) >= 2.0**62:
                raise ValueError("reps is negative or too large")
            shape = replace_item(shape, axis, shape[axis] * counts[axis])
        return extend_array(view_with_shape(array, source_shape), shape, zeros, None)

    return tile_array


@register_override("np.roll")
def _select_roll(a, shift, axis=None):
    if not is_array_like(a) or not is_integer_like(shift, 1) or isinstance(shift, types.Array | types.List):
        return None
    dtype, ndim = get_dtype(a), 1 if is_none(axis) else get_ndim(a)
    shift_count, axis_count = get_length(shift, "shift"), 1 if is_none(axis) else get_length(axis, "axis")
    if not ndim or (1 not in (shift_count, axis_count) and shift_count != axis_count):
        return None
    extend_array, zeros = _make_extender(dtype, ndim, "wrap"), (0,) * ndim

    def roll_axes(a, shift, axis):
        array, shifts, axes, origin = to_contiguous(a, dtype), to_shape(shift), to_shape(axis), to_shape(zeros)
        for i in range(max(shift_count, axis_count)):
            index = normalize_axis(axes[i % axis_count], ndim)
            origin = replace_item(origin, index, origin[index] + shifts[i % shift_count] % max(array.shape[index], 1))
        return extend_array(array, array.shape, origin, None)

    def roll_flattened(a, shift):
        array, total_shift = to_contiguous(a, dtype), 0
        source, result = view_with_shape(array, (array.size,)), allocate_array(array.size, dtype)
        for amount in to_shape(shift):
            total_shift += amount
        count = total_shift % max(array.size, 1)
        head, tail = source[array.size - count :], result[count:]
        for i in range(count):
            result[i] = head[i]
        for i in range(len(tail)):
            tail[i] = source[i]
        return view_with_shape(result, array.shape)

    return roll_flattened if is_none(axis) else roll_axes


@register_override("np.repeat", "ndarray.repeat")
def _select_repeat(a, repeats, axis=None):
    if not (is_array_like(a) and is_integer_like(repeats, 1) and (is_none(axis) or (is_integer(axis) and get_ndim(a)))):
        return None
    dtype = get_dtype(a)

    def repeat_along_axis(a, repeats, axis):
        array = to_contiguous(a, dtype)
        index = normalize_axis(axis, array.ndim)
        counts, extent = broadcast_array(to_vector(repeats, _INTP), (array.shape[index],)), 0
        for count in counts:
            extent += count
            if count < 0 or extent < 0:
                raise ValueError("repeats is negative or too large")
        result = allocate_array(replace_item(array.shape, index, extent), dtype)
        sources, targets, position = view_around_axis(array, index), to_vector(result, dtype), np.uintp(0)
        for i in range(sources.shape[0]):
            for k in range(sources.shape[1]):
                for _ in range(counts[k]):
                    for j in range(sources.shape[2]):
                        targets[position] = sources[i, k, j]
                        position += np.uintp(1)
        return result

    repeat = compile_function(repeat_along_axis)
    return (lambda a, repeats: repeat(to_vector(a, dtype), repeats, 0)) if is_none(axis) else repeat


@register_override("np.meshgrid")
def _select_meshgrid(x, y, /, *, indexing="xy"):
    if not is_array_like(x, y) or get_constant(indexing, "indexing") not in ("xy", "ij"):
        return None
    x_dtype, y_dtype, x_axis = get_dtype(x), get_dtype(y), int(indexing.literal_value == "xy")

    def make_grids(x, y):
        first, second = to_vector(x, x_dtype), to_vector(y, y_dtype)
        shape = insert_items(second.shape, x_axis, first.shape)
        xs = broadcast_array(view_with_shape(first, insert_items((1,), x_axis, first.shape)), shape)
        ys = broadcast_array(view_with_shape(second, insert_items(second.shape, x_axis, (1,))), shape)
        return to_contiguous(xs, x_dtype), to_contiguous(ys, y_dtype)

    return make_grids
