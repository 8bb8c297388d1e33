"""Library functions that read or write at given indices, all of which they check."""

import numpy as np
from numba import types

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
from neurosim.core.compiler.overloads.indexing import check_assignment, make_gather, make_scatter
from neurosim.core.compiler.overloads.primitives import (
    allocate_array,
    broadcast_array,
    broadcast_shapes,
    copy_array,
    insert_items,
    normalize_axis,
    remove_item,
    replace_item,
    split_rows,
    to_contiguous,
    to_shape,
    to_vector,
    view_around_axis,
    view_with_shape,
)
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs

_INTP, _BOOLEAN = types.intp, types.boolean
_gather, _scatter = make_gather(checked=True), make_scatter(checked=True)
_MAX_NDIM = 64


@register_override("np.take", "ndarray.take")
def _select_take(a, indices, axis=None, out=None, mode="raise"):
    mode = get_constant(mode, "mode")
    if not (is_array_like(a) and is_integer_like(indices, _MAX_NDIM) and mode in ("raise", "wrap", "clip")):
        return None
    if not (is_none(axis) or is_integer(axis)) or not get_ndim(a):
        return None
    dtype, wraps, clips = get_dtype(a), mode == "wrap", mode == "clip"
    if is_none(axis) and mode == "raise":
        if get_ndim(indices):
            return lambda a, indices: _gather(to_vector(a, dtype), (indices,))
        if isinstance(a, types.Array):
            return None  # numba checks a single index.
    convert, ndim = (to_vector, 1) if is_none(axis) else (to_contiguous, get_ndim(a))

    def take_elements(a, indices, axis):
        array, positions = convert(a, dtype), copy_array(indices, _INTP)
        index = 0 if axis is None else normalize_axis(axis, ndim)
        flat, extent = to_vector(positions, _INTP), array.shape[index]
        for i in range(len(flat) if extent and (wraps or clips) else 0):
            flat[i] = flat[i] % extent if wraps else min(max(flat[i], 0), extent - 1)
        result = _gather(view_around_axis(array, index), (slice(None), flat))
        return view_with_shape(result, insert_items(remove_item(array.shape, index), index, positions.shape))

    take_array = compile_function(take_elements)
    if ndim + get_ndim(indices) > 1:
        return take_array
    return lambda a, indices, axis: to_vector(take_array(a, indices, axis), dtype)[0]


def _find_positions(shape, indices, axis):
    """The flat positions, in an array of `shape`, that `indices` selects along `axis`."""
    index = normalize_axis(axis, len(shape))
    starts, extent = allocate_array(replace_item(shape, index, 1), _INTP), shape[index]
    for start_extent, index_extent in zip(starts.shape, indices.shape):  # noqa: B905  numba's zip has no strict.
        if start_extent != index_extent and start_extent != 1 and index_extent != 1:
            raise IndexError("the shape of indices doesn't match that of the array")
    blocks = view_around_axis(starts, index)
    stride = blocks.shape[2]
    for i in range(len(blocks)):
        for j in range(stride):
            blocks[i, 0, j] = i * extent * stride + j
    positions = copy_array(broadcast_array(starts, broadcast_shapes(starts.shape, indices.shape)), _INTP)
    flat = to_vector(positions, _INTP)
    for i, offset in enumerate(to_vector(broadcast_array(indices, positions.shape), _INTP)):
        if not -extent <= offset < extent:
            raise IndexError("index is out of bounds")
        flat[i] += (offset + extent if offset < 0 else offset) * stride
    return positions


def _find_flat_positions(shape, indices, axis):
    return indices


def _is_along_axis(arr: types.Type, indices: types.Type, axis: types.Type) -> bool:
    if not (isinstance(arr, types.Array) and isinstance(indices, types.Array) and is_integer(indices.dtype)):
        return False
    return indices.ndim == 1 if is_none(axis) else is_integer(axis) and indices.ndim == arr.ndim


@register_override("np.take_along_axis")
def _select_take_along_axis(arr, indices, axis=-1):
    if not (_is_along_axis(arr, indices, axis) and is_array_like(arr)):
        return None
    dtype, find_positions = arr.dtype, compile_function(_find_flat_positions if is_none(axis) else _find_positions)
    return lambda arr, indices, axis: _gather(to_vector(arr, dtype), find_positions(arr.shape, indices, axis))


def _put_flat(a, positions, values):
    """``a.flat[positions] = values``, for any layout."""
    if a.flags.c_contiguous:
        _scatter(view_with_shape(a, (a.size,)), positions, values)
    else:
        flat = copy_array(a, a.dtype)
        _scatter(view_with_shape(flat, (a.size,)), positions, values)
        _scatter(a, (Ellipsis,), flat)


@register_override("np.put_along_axis")
def _select_put_along_axis(arr, indices, values, axis):
    if not (_is_along_axis(arr, indices, axis) and is_array_like(arr, values)):
        return None
    check_assignment(arr, values)
    find_positions = compile_function(_find_flat_positions if is_none(axis) else _find_positions)
    put_flat = compile_function(_put_flat)
    return lambda arr, indices, values, axis: put_flat(arr, find_positions(arr.shape, indices, axis), values)


@register_override("np.put", "ndarray.put")
def _select_put(a, ind, v):
    if not (isinstance(a, types.Array) and is_array_like(a, v) and is_integer_like(ind, _MAX_NDIM)):
        return None
    check_assignment(a, v)
    dtype, put_flat = a.dtype, compile_function(_put_flat)

    def put_values(a, ind, v):
        positions, values = to_vector(ind, _INTP), to_vector(v, dtype)
        repeated = allocate_array(len(positions), dtype)
        if len(values):
            for i in range(len(positions)):
                repeated[i] = values[i % len(values)]
            put_flat(a, positions, repeated)

    return put_values


@register_override("np.copyto")
def _select_copyto(dst, src, *, where=None):
    if not (isinstance(dst, types.Array) and is_array_like(dst, src)):
        return None
    check_assignment(dst, src)
    dtype = dst.dtype
    if not np.can_cast(get_dtype(src).name, dtype.name, "same_kind") and not is_integer(src, dtype):
        return None
    if is_none(where):
        return lambda dst, src: _scatter(dst, (Ellipsis,), src)

    def copy_where(dst, src, where):
        mask = broadcast_array(to_contiguous(where, _BOOLEAN), dst.shape)
        _scatter(dst, mask, _gather(broadcast_array(to_contiguous(src, dtype), dst.shape), mask))

    return copy_where if is_array_like(where) and get_dtype(where) == types.boolean else None


@register_override("np.unravel_index")
def _select_unravel_index(indices, shape):
    if not is_integer_like(indices, _MAX_NDIM):
        return None
    ndim = get_length(shape, "shape")

    def unravel_indices(indices, shape):
        source, extents = to_contiguous(indices, _INTP), to_shape(shape)
        flat, result = to_vector(source, _INTP), allocate_array((ndim, source.size), _INTP)
        for i, remainder in enumerate(flat):
            for axis in range(ndim - 1, -1, -1):
                if extents[axis] <= 0:
                    raise ValueError("index is out of bounds for the shape")
                remainder, result[axis, i] = divmod(remainder, extents[axis])
            if remainder:
                raise ValueError("index is out of bounds for the shape")
        return view_with_shape(result, (ndim,) + source.shape)  # noqa: RUF005

    find_coordinates = compile_function(unravel_indices)
    return lambda indices, shape: split_rows(find_coordinates(indices, shape), to_shape(shape))


@register_override("np.ix_")
def _select_open_mesh(rows, columns, /):
    if not all(is_integer_like(index, 1) and get_ndim(index) for index in (rows, columns)):
        return None

    def make_mesh(rows, columns):
        first, second = copy_array(rows, _INTP), copy_array(columns, _INTP)
        return view_with_shape(first, (len(first), 1)), view_with_shape(second, (1, len(second)))

    return make_mesh
