"""The reductions that are built on sums: means, variances, norms and ``logsumexp``."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils, errors

from neurosim.core.compiler.overloads.array_types import (
    NUMBERS,
    get_dtype,
    get_length,
    get_ndim,
    get_result_dtype,
    is_array_like,
    is_integer,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.emission import Emitter
from neurosim.core.compiler.overloads.primitives import (
    broadcast_array,
    normalize_axis,
    replace_item,
    to_contiguous,
    view_with_shape,
)
from neurosim.core.compiler.overloads.reductions import Fold, Reduction, make_reducer
from neurosim.core.compiler.overloads.registry import compile_function, register_override
from neurosim.core.compiler.overloads.statistics import is_basic_call, is_real, wrap_function

# mypy: allow-untyped-defs


def _divide_total(emitter: Emitter, total: Any, dtype: types.Type, divisor: Any) -> Any:
    """In double precision, since float32 can't hold every count."""
    wide_dtype = get_dtype(dtype, types.float64)
    operands = emitter.cast_value(total, dtype, wide_dtype), emitter.cast_value(divisor, types.float64, wide_dtype)
    return emitter.cast_value(emitter.apply_ufunc(np.divide, wide_dtype, *operands), wide_dtype, dtype)


def _make_mean(dtype: types.Type, fastmath: bool) -> Fold:
    def divide_by_count(emitter, total, count, _):
        return _divide_total(emitter, total, dtype, emitter.cast_value(count, types.intp, types.float64))

    return Fold(dtype, finish=divide_by_count, fastmath=fastmath)


@register_override("np.mean", "ndarray.mean")
def _select_mean(a, axis=None, dtype=None, out=None, keepdims=False, *, flags=None):
    if not is_array_like(a):
        return None
    return make_reducer(
        _make_mean(parse_dtype(dtype, get_result_dtype(np.mean, get_dtype(a))), flags.fastmath), keepdims
    )


@register_override("np.average")
def _select_average(a, axis=None, weights=None, *, keepdims=False, flags=None):
    if is_none(weights):
        return _select_mean(a, axis, types.none, types.none, keepdims, flags=flags)
    if not is_array_like(a, weights):
        return None
    ndim, dtype = get_ndim(a), get_dtype(get_result_dtype(np.mean, get_dtype(a)), weights)
    is_along_axis, ones = get_ndim(weights) != ndim, (1,) * ndim
    if is_along_axis and not (get_ndim(weights) == 1 and is_integer(axis)):
        raise errors.TypingError("weights must have the shape of a, or be a vector along an integer axis")
    compute_sum = make_reducer(Fold(dtype), keepdims)

    def align_vector(weights, shape, axis):
        index = normalize_axis(axis, ndim)
        return view_with_shape(weights, replace_item(ones, index, len(weights))), len(weights) == shape[index]

    align = compile_function(align_vector if is_along_axis else lambda w, shape, axis: (w, w.shape == shape))

    def compute_average(a, axis, weights):
        values = to_contiguous(a, dtype)
        aligned, matches = align(to_contiguous(weights, dtype), values.shape, axis)
        if not matches:
            raise ValueError("the shape of weights doesn't match that of a")
        factors = to_contiguous(broadcast_array(aligned, values.shape), dtype)
        total = compute_sum(factors, axis, None)
        for weight in to_contiguous(total, dtype).flat:
            if weight == 0:
                raise ZeroDivisionError("the weights sum to zero")
        return compute_sum(values * factors, axis, None) / total

    return compute_average


def _square_magnitude(emitter: Emitter, value: Any, dtype: types.Type) -> Any:
    builder = emitter.builder
    if not isinstance(dtype, types.Complex):
        return builder.fmul(value, value)
    return builder.fadd(*(builder.fmul(part, part) for part in cgutils.unpack_tuple(builder, value, 2)))


def _register_dispersion(name: str, is_root: bool) -> None:
    @register_override(f"np.{name}", f"ndarray.{name}")
    def select_function(a, axis=None, dtype=None, out=None, ddof=0, keepdims=False, *, flags=None):
        if not is_array_like(a) or not isinstance(ddof, NUMBERS):
            return None
        dtype = parse_dtype(dtype, get_result_dtype(np.mean, get_dtype(a)))
        real = get_result_dtype(np.var, dtype)

        def square_deviation(emitter, element, element_type, mean):
            deviation = emitter.apply_ufunc(np.subtract, dtype, emitter.cast_value(element, element_type, dtype), mean)
            return _square_magnitude(emitter, deviation, dtype)

        def emit_code(emitter, vector, ddof):
            mean = _make_mean(dtype, flags.fastmath).reduce_vector(emitter, vector, ddof)
            total = Fold(real, term=square_deviation, fastmath=flags.fastmath).reduce_vector(emitter, vector, mean)
            degrees = emitter.builder.fsub(emitter.cast_value(vector.shape[0], types.intp, types.float64), ddof)
            divisor = emitter.apply_ufunc(np.maximum, types.float64, degrees, degrees.type(0))
            variance = _divide_total(emitter, total, real, divisor)
            return emitter.apply_ufunc(np.sqrt, real, variance) if is_root else variance

        return make_reducer(Reduction(real, emit_code), keepdims), {"option": "ddof"}


_register_dispersion("var", is_root=False)
_register_dispersion("std", is_root=True)


@register_override("np.linalg.norm")
def _select_norm(x, ord=None, axis=None, keepdims=False, *, flags=None):
    if not is_array_like(x):
        return None
    axis_count = get_ndim(x) if is_none(axis) else get_length(axis, "axis")
    is_euclidean = is_none(ord) or (axis_count == 2 and ord == types.literal("fro"))
    if not is_euclidean and (axis_count != 1 or not isinstance(ord, NUMBERS)):
        return None  # The other matrix norms are not reductions.
    dtype = get_result_dtype(np.mean, get_dtype(x))
    real = get_result_dtype(np.linalg.norm, dtype)
    if is_none(ord) and is_basic_call(x, axis, types.none, keepdims) and (x.dtype, x.ndim) == (dtype, 1):
        return None  # numba calls BLAS.

    def compute_norm(vector, order):
        total = real(np.inf if order == -np.inf else 0)
        if order == np.inf or order == -np.inf:
            for value in vector:
                total = np.maximum(total, abs(dtype(value))) if order > 0 else np.minimum(total, abs(dtype(value)))
            return np.float64(total)
        wide_total = 0.0
        for value in vector:
            size = np.float64(abs(dtype(value)))
            wide_total += (
                size != 0 if order == 0 else size if order == 1 else size * size if order == 2 else size**order
            )
        return wide_total if order == 0 or order == 1 else wide_total ** (1 / order)

    if not is_euclidean:
        return make_reducer(wrap_function(compute_norm, real), keepdims), {"a": "x", "option": "ord"}
    euclidean = Fold(
        real,
        term=lambda emitter, value, source, _: _square_magnitude(
            emitter, emitter.cast_value(value, source, dtype), dtype
        ),
        finish=lambda emitter, total, count, _: emitter.apply_ufunc(np.sqrt, real, total),
        fastmath=flags.fastmath,
    )
    return make_reducer(euclidean, keepdims), {"a": "x"}


@register_override("scipy.special.logsumexp")
def _select_log_sum_exp(a, axis=None, *, keepdims=False):
    if not is_real(a):
        return None
    dtype = get_result_dtype(np.mean, get_dtype(a))

    def compute_exponential(emitter, element, element_type, maximum):
        return emitter.apply_ufunc(
            np.exp, dtype, emitter.builder.fsub(emitter.cast_value(element, element_type, dtype), maximum)
        )

    def emit_code(emitter, vector, _):
        lowest = emitter.make_constant(dtype, -np.inf)
        maximum = Fold(dtype, ufunc=np.maximum, has_initial=True).reduce_vector(emitter, vector, lowest)
        logarithm = emitter.apply_ufunc(
            np.log, dtype, Fold(dtype, term=compute_exponential).reduce_vector(emitter, vector, maximum)
        )
        is_finite = emitter.apply_ufunc(np.isfinite, dtype, maximum)
        return emitter.builder.select(is_finite, emitter.builder.fadd(maximum, logarithm), maximum)

    return make_reducer(Reduction(dtype, emit_code), keepdims)
