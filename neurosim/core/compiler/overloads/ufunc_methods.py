"""The methods of ufuncs: ``at``, ``outer``, ``reduce``, ``accumulate`` and ``reduceat``."""

from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import errors
from numba.np.numpy_support import as_dtype

from neurosim.core.compiler.overloads.along_axis import select_accumulation
from neurosim.core.compiler.overloads.array_types import (
    get_dtype,
    get_ndim,
    get_result_dtype,
    is_array_like,
    is_integer_like,
    is_none,
)
from neurosim.core.compiler.overloads.indexing import check_assignment, is_valid_index, make_scatter
from neurosim.core.compiler.overloads.primitives import allocate_array, to_contiguous, to_vector, view_with_shape
from neurosim.core.compiler.overloads.registry import compile_function, register_override
from neurosim.core.compiler.overloads.statistics import make_vector_reducer, select_fold

# mypy: allow-untyped-defs

_INTP = types.intp


def _resolve_loop(ufunc: np.ufunc, *operands: types.Type) -> list[types.Type]:
    """The dtypes of the inputs and of the result."""
    dtypes = [as_dtype(get_dtype(operand)) for operand in operands]
    try:
        return [numba.from_dtype(dtype) for dtype in ufunc.resolve_dtypes((*dtypes, None))]
    except TypeError:
        raise errors.TypingError(f"np.{ufunc.__name__} is not defined for {' and '.join(map(str, dtypes))}") from None


def _is_binary(ufunc: types.Function) -> bool:
    return (ufunc.typing_key.nin, ufunc.typing_key.nout, ufunc.typing_key.signature) == (2, 1, None)


@register_override("ufunc.at")
def _select_at(ufunc, a, indices, b=None, *, flags=None):
    function, operands = ufunc.typing_key, [a] if is_none(b) else [a, b]
    if not is_array_like(*operands) or function.nin != len(operands) or not is_valid_index(a, indices):
        return None
    *inputs, result = _resolve_loop(function, *operands)
    check_assignment(a, result)
    left, right = inputs[0], inputs[-1]
    if is_none(b):
        scatter = make_scatter(flags.checked, compile_function(lambda x, _: function(left(x)), inline=True))
        return lambda a, indices: scatter(a, indices, 0)
    return make_scatter(flags.checked, compile_function(lambda x, y: function(left(x), right(y)), inline=True))


def make_outer(function: np.ufunc, a: types.Type, b: types.Type) -> Any:
    """The compiled function of two array-likes that flattens them, and applies `function` to every pair."""
    left, right, dtype = _resolve_loop(function, a, b)

    def apply_to_pairs(a, b):
        column, row = to_vector(a, left), to_vector(b, right)
        result = allocate_array((len(column), len(row)), dtype)
        for i in range(len(column)):
            value = column[i]
            for j in range(len(row)):
                result[i, j] = function(value, row[j])
        return result

    return compile_function(apply_to_pairs)


@register_override("np.outer")
def _select_outer_product(a, b, out=None):
    return make_outer(np.multiply, a, b) if is_array_like(a, b) else None


@register_override("ufunc.outer")
def _select_outer(ufunc, a, b, /, *, out=None):
    if not (_is_binary(ufunc) and is_array_like(a, b) and get_ndim(a) + get_ndim(b)):
        return None
    apply_to_pairs, a_dtype, b_dtype = make_outer(ufunc.typing_key, a, b), get_dtype(a), get_dtype(b)

    def apply_outer(a, b):
        left, right = to_contiguous(a, a_dtype), to_contiguous(b, b_dtype)
        return view_with_shape(apply_to_pairs(left, right), left.shape + right.shape)

    return apply_outer


@register_override("ufunc.reduce")
def _select_reduce(ufunc, a, axis=0, dtype=None, out=None, keepdims=False, initial=None, *, flags=None):
    return select_fold(ufunc.typing_key, a, dtype, keepdims, initial, flags) if _is_binary(ufunc) else None


@register_override("ufunc.accumulate")
def _select_accumulate(ufunc, a, axis=0, dtype=None, out=None):
    return select_accumulation(ufunc.typing_key, a, axis, dtype) if _is_binary(ufunc) and not is_none(axis) else None


@register_override("ufunc.reduceat")
def _select_reduceat(ufunc, a, indices):
    if not (_is_binary(ufunc) and is_array_like(a) and get_ndim(a) == 1 and is_integer_like(indices, 1)):
        return None
    source_dtype = get_dtype(a)
    dtype = get_result_dtype(ufunc.typing_key.reduce, source_dtype)
    reduce_vector = make_vector_reducer(ufunc.typing_key, dtype)

    def reduce_segments(a, indices):
        vector, starts = to_vector(a, source_dtype), to_vector(indices, _INTP)
        result = allocate_array(len(starts), dtype)
        for i, start in enumerate(starts):
            if not 0 <= start < len(vector):
                raise IndexError("an index of reduceat is out of bounds")
            stop = max(starts[i + 1], start + 1) if i + 1 < len(starts) else len(vector)
            result[i] = reduce_vector(vector[start:stop], None, None)
        return result

    return reduce_segments
