"""Functions that map each vector along an axis to another vector: accumulations, differences, sorting and softmax."""

from typing import Any

import numpy as np
from numba import types

from neurosim.core.compiler.overloads.array_types import (
    get_constant,
    get_dtype,
    get_ndim,
    get_result_dtype,
    is_array_like,
    is_integer,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.primitives import (
    allocate_array,
    copy_to_output,
    normalize_axis,
    replace_item,
    to_contiguous,
    to_vector,
    view_around_axis,
    view_with_shape,
)
from neurosim.core.compiler.overloads.registry import compile_function, register_override
from neurosim.core.compiler.overloads.statistics import make_vector_reducer

# mypy: allow-untyped-defs


def _make_transform(
    a: types.Type, axis: types.Type, dtype: types.Type, function: Any, length_reduction: int = 0
) -> Any:
    """The compiled function of ``(a, axis)`` that calls ``function(vector, result)`` for each vector along `axis`.

    Each result is shorter than its vector by `shrinkage`. For an `axis` of None, `a` is flattened.
    """
    if not is_array_like(a) or not (is_none(axis) or (is_integer(axis) and get_ndim(a))):
        return None
    source_dtype, ndim, apply_function = get_dtype(a), get_ndim(a), compile_function(function)

    def transform_vector(a, axis):
        if axis is not None:
            normalize_axis(axis, 1)
        vector = to_vector(a, source_dtype)
        result = allocate_array(max(len(vector) - length_reduction, 0), dtype)
        apply_function(vector, result)
        return result

    def transform_array(a, axis):
        array, index = to_contiguous(a, source_dtype), normalize_axis(axis, ndim)
        result = allocate_array(replace_item(array.shape, index, max(array.shape[index] - length_reduction, 0)), dtype)
        sources, targets = view_around_axis(array, index), view_around_axis(result, index)
        for i in range(sources.shape[0]):
            for j in range(sources.shape[2]):
                apply_function(sources[i, :, j], targets[i, :, j])
        return result

    return compile_function(transform_vector if is_none(axis) or ndim == 1 else transform_array)


def select_accumulation(ufunc: np.ufunc, a: Any, axis: Any, dtype: Any) -> Any:
    if not is_array_like(a):
        return None
    dtype = parse_dtype(dtype, get_result_dtype(ufunc.accumulate, get_dtype(a)))

    def accumulate_vector(vector, result):
        if len(vector):
            result[0] = total = dtype(vector[0])
            for i in range(1, len(vector)):
                result[np.uintp(i)] = total = ufunc(total, dtype(vector[np.uintp(i)]))

    return _make_transform(a, axis, dtype, accumulate_vector)


@register_override("np.cumsum", "ndarray.cumsum")
def _select_cumsum(a, axis=None, dtype=None, out=None):
    return select_accumulation(np.add, a, axis, dtype)


@register_override("np.cumprod", "ndarray.cumprod")
def _select_cumprod(a, axis=None, dtype=None, out=None):
    return select_accumulation(np.multiply, a, axis, dtype)


@register_override("np.diff")
def _select_diff(a, n=1, axis=-1):
    if not is_array_like(a) or not is_integer(n, axis) or not get_ndim(a):
        return None
    dtype = get_dtype(a)
    ufunc = np.not_equal if dtype == types.boolean else np.subtract

    def subtract_neighbours(vector, result):
        for i in range(len(result)):
            result[i] = ufunc(vector[i + 1], vector[i])

    transform = _make_transform(a, axis, dtype, subtract_neighbours, length_reduction=1)

    def compute_differences(a, n, axis):
        if n < 0:
            raise ValueError("n must not be negative")
        result = to_contiguous(a, dtype)
        for _ in range(n):
            result = transform(result, axis)
        return result

    return compute_differences


def _sort_vector(vector, result):
    for i in range(len(vector)):
        result[i] = vector[i]
    result.sort()


@register_override("np.sort")
def _select_sort(a, axis=-1, kind=None, *, stable=None):
    """Equal numbers are indistinguishable, so the kind of sort doesn't matter."""
    return _make_transform(a, axis, get_dtype(a), _sort_vector) if is_array_like(a) else None


@register_override("ndarray.sort")
def _select_sort_method(a, axis=-1, kind=None, *, stable=None):
    is_supported_by_numba = axis == types.literal(-1) and is_none(kind, stable)
    if is_supported_by_numba or not (isinstance(a, types.Array) and a.mutable and is_integer(axis)):
        return None
    sort = _select_sort(a, axis)

    def sort_and_store(a, axis):
        copy_to_output(a, sort(a, axis))

    return sort and sort_and_store


@register_override("np.argsort", "ndarray.argsort")
def _select_argsort(a, axis=-1, kind=None, *, stable=None):
    is_stable = get_constant(kind, "kind") in ("stable", "mergesort") or get_constant(stable, "stable")
    algorithm: Any = "mergesort" if is_stable else "quicksort"

    def sort_indices(vector, result):
        for i, index in enumerate(np.argsort(vector, kind=algorithm)):
            result[i] = index

    return _make_transform(a, axis, types.intp, sort_indices)


def _register_softmax(name: str, is_logarithm: bool) -> None:
    @register_override(f"scipy.special.{name}")
    def select_function(x, axis=None):
        if not is_array_like(x) or not get_ndim(x) or isinstance(get_dtype(x), types.Complex):
            return None
        source_dtype = get_dtype(x)
        dtype = get_result_dtype(np.mean, source_dtype)
        get_maximum, compute_sum = make_vector_reducer(np.maximum, dtype), make_vector_reducer(np.add, dtype)

        def normalize_vector(vector, result):
            maximum = get_maximum(vector, None, None)
            for i in range(len(vector)):
                result[i] = np.exp(dtype(vector[i]) - maximum)
            total = compute_sum(result, None, None)
            logarithm = np.log(total)
            for i in range(len(vector)):
                result[i] = dtype(vector[i]) - maximum - logarithm if is_logarithm else result[i] / total

        transform = _make_transform(x, axis, dtype, normalize_vector)

        def apply_function(x, axis):
            array = to_contiguous(x, source_dtype)
            return view_with_shape(transform(array, axis), array.shape)

        return transform and apply_function


_register_softmax("softmax", is_logarithm=False)
_register_softmax("log_softmax", is_logarithm=True)
