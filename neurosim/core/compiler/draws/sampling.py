# mypy: allow-untyped-defs
"""Sampling from a given population: ``choice``, ``shuffle``, ``permutation`` and ``permuted``."""

from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.np.unsafe.ndarray import to_fixed_tuple

from neurosim.core.compiler.draws.arguments import convert_parameter, convert_size, count_elements, is_none, is_scalar
from neurosim.core.compiler.draws.generator import (
    define_function,
    define_generic,
    define_inline_function,
    define_method,
)
from neurosim.core.compiler.draws.indices import draw_index, draw_indices, draw_permutation, shuffle_sequence


@define_inline_function
def _normalise_axis(axis: int, ndim: int) -> np.intp:
    if not -ndim <= axis < ndim:
        raise np.exceptions.AxisError("the axis of a random draw is out of bounds for the array")
    return np.intp(axis) % ndim


@define_function
def _split_shape(shape: Any, axis: int) -> tuple[int, int, int]:
    """The number of elements before `axis`, along it, and after it."""
    outer, inner = 1, 1
    for other in range(len(shape)):
        outer *= shape[other] if other < axis else 1
        inner *= shape[other] if other > axis else 1
    return outer, shape[axis], inner


@define_generic
def _take_indices(array, indices, shape, axis):
    """``np.take(array, indices.reshape(shape), axis)``."""

    def take_elements(array, indices, shape, axis):
        result = np.empty(len(indices), array.dtype)
        for i in range(len(indices)):
            result[i] = array[indices[i]]
        return result.reshape(shape)

    def take_slices(array, indices, shape, axis):
        outer, length, inner = _split_shape(array.shape, axis)
        source, result = array.ravel(), np.empty(outer * len(indices) * inner, array.dtype)
        for i in range(outer):
            for j in range(len(indices)):
                for k in range(inner):
                    result[(i * len(indices) + j) * inner + k] = source[(i * length + indices[j]) * inner + k]
        lengths, result_shape = array.shape + shape, np.empty(result_ndim, np.intp)
        for i in range(result_ndim):
            is_new = axis <= i < axis + len(shape)
            result_shape[i] = lengths[i if i < axis else array.ndim + i - axis if is_new else i - len(shape) + 1]
        return result.reshape(to_fixed_tuple(result_shape, result_ndim))

    result_ndim = array.ndim - 1 + len(shape)
    return take_elements if array.ndim == 1 else take_slices


@define_generic
def _convert_population(population):
    if isinstance(population, types.RangeType):
        return lambda population: np.arange(population.start, population.stop, population.step)
    return lambda population: convert_parameter(population)


@define_method("choice")
def _select_choice(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
    def choose_index(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
        return draw_index(rng.bit_generator, np.int64(convert_parameter(a)), p)

    def choose_indices(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
        shape, population_size = convert_size(size), np.int64(convert_parameter(a))
        indices = draw_indices(rng.bit_generator, population_size, count_elements(shape), replace, p, shuffle)
        return indices.reshape(shape)

    def choose_item(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
        _normalise_axis(axis, 1)
        return a[draw_index(rng.bit_generator, len(a), p)]

    def choose_slices(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
        shape, index = convert_size(size), _normalise_axis(axis, a.ndim)
        indices = draw_indices(rng.bit_generator, a.shape[index], count_elements(shape), replace, p, shuffle)
        return _take_indices(a, indices, shape, index)

    def choose_from_sequence(rng, a, size=None, replace=True, p=None, axis=0, shuffle=True):
        return rng.choice(_convert_population(a), size, replace, p, axis, shuffle)

    if is_scalar(a):
        if isinstance(getattr(a, "dtype", a), types.Float):
            raise errors.TypingError(f"rng.choice: a must be a sequence or an integer, not {a}")
        return choose_index if is_none(size) else choose_indices
    if isinstance(a, types.Array):
        return choose_item if is_none(size) and a.ndim == 1 else choose_slices
    is_flat = isinstance(a, types.UniTuple | types.List | types.ListType) and not _is_numeric_sequence(a.dtype)
    return choose_item if is_none(size) and is_flat else choose_from_sequence


def _is_numeric_sequence(item_type: types.Type) -> bool:
    """Whether NumPy would make a further axis of such items."""
    if isinstance(item_type, types.BaseTuple | types.List):
        member_types = item_type if isinstance(item_type, types.BaseTuple) else [item_type.dtype]
        return all(is_scalar(member) or _is_numeric_sequence(member) for member in member_types)
    return False


@define_method("permutation")
def _select_permutation(rng, x, axis=0):
    def permute_array(rng, x, axis=0):
        array = _convert_population(x)
        index = _normalise_axis(axis, array.ndim)
        length = array.shape[index]
        return _take_indices(array, draw_permutation(rng.bit_generator, length), (length,), index)

    if isinstance(x, types.Integer):
        return lambda rng, x, axis=0: draw_permutation(rng.bit_generator, max(np.int64(x), 0))
    return permute_array


@define_function
def _copy_elements(source: Any, target: Any) -> None:
    """Assignment between arrays of one shape. numba's ``target[...] = source`` takes seconds to compile."""
    for index in np.ndindex(target.shape):
        target[index] = source[index]


@define_method("shuffle")
def _select_shuffle(rng, x, axis=0):
    def shuffle_items(rng, x, axis=0):
        _normalise_axis(axis, 1)
        shuffle_sequence(rng.bit_generator, x)

    def shuffle_slices(rng, x, axis=0):
        _normalise_axis(axis, x.ndim)
        if x.size:
            _copy_elements(rng.permutation(x, axis), x)

    if not (isinstance(x, types.List | types.ListType) or (isinstance(x, types.Array) and x.mutable and x.ndim)):
        raise errors.TypingError(f"rng.shuffle: x must be a list or a writeable array, not {x}")
    # An element of a structured array is a view, which a swap would overwrite.
    has_views = isinstance(x, types.Array) and (x.ndim > 1 or isinstance(x.dtype, types.Record))
    return shuffle_slices if has_views else shuffle_items


@define_function
def _shuffle_lanes(bit_generator: Any, array: Any, axis: int) -> Any:
    """A copy of `array` in which each one-dimensional slice along `axis` is shuffled by itself."""
    result = array.copy()
    lanes = result.reshape(_split_shape(result.shape, axis))
    for i in range(lanes.shape[0]):
        for k in range(lanes.shape[2]):
            shuffle_sequence(bit_generator, lanes[i, :, k])
    return result


@define_function
def _shuffle_elements(bit_generator: Any, array: Any, is_fortran_order: bool) -> Any:
    """A copy of `array` with all elements shuffled. NumPy shuffles them in the order of the result's memory."""
    result = np.empty(array.size, array.dtype)
    view = result.reshape(array.shape[::-1]).T if is_fortran_order else result.reshape(array.shape)
    _copy_elements(array, view)
    shuffle_sequence(bit_generator, result)
    return view


@define_function
def _has_fortran_order(array: Any) -> bool:
    """Whether a copy that keeps the order of the strides is in Fortran order."""
    previous = 0
    for axis in range(array.ndim):
        if array.shape[axis] > 1:
            if abs(array.strides[axis]) <= previous:
                return False
            previous = abs(array.strides[axis])
    return True


@define_method("permuted")
def _select_permuted(rng, x, axis=None, out=None):
    def permute_elements(rng, x, axis=None, out=None):
        array = _convert_population(x)
        is_fortran_order = _has_fortran_order(array) if out is None else out.flags.f_contiguous
        return _store_result(_shuffle_elements(rng.bit_generator, array, is_fortran_order), out)

    def permute_lanes(rng, x, axis=None, out=None):
        array = _convert_population(x)
        return _store_result(_shuffle_lanes(rng.bit_generator, array, _normalise_axis(axis, array.ndim)), out)

    return permute_elements if is_none(axis) else permute_lanes


@define_generic
def _store_result(result, out):
    def store_in_out(result, out):
        if out.shape != result.shape:
            raise ValueError("rng.permuted: out must have the shape of x")
        _copy_elements(result, out)
        return out

    if is_none(out):
        return lambda result, out: result
    if not (isinstance(out, types.Array) and out.mutable and np.can_cast(str(result.dtype), str(out.dtype))):
        raise errors.TypingError(f"rng.permuted: out must be a writeable array that can hold {result.dtype}, not {out}")
    return store_in_out
