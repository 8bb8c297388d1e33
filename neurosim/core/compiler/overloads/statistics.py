"""The library functions that are reductions, each defined by what it does to one vector."""

from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.np.numpy_support import as_dtype

from neurosim.core.compiler.arithmetic.scalar_types import get_variants, to_numba_type
from neurosim.core.compiler.array_geometry import ZERO
from neurosim.core.compiler.overloads.array_types import (
    NUMBERS,
    get_dtype,
    get_result_dtype,
    is_array_like,
    is_integer,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.emission import ArrayValue, Emitter
from neurosim.core.compiler.overloads.primitives import to_contiguous
from neurosim.core.compiler.overloads.reductions import Fold, Reduction, make_reducer
from neurosim.core.compiler.overloads.registry import compile_function, register_override

# mypy: allow-untyped-defs

_NO_KEEPDIMS = types.literal(False)


def is_real(a: types.Type) -> bool:
    return is_array_like(a) and not isinstance(get_dtype(a), types.Complex)


def is_basic_call(a: Any, axis: Any, out: Any, keepdims: Any) -> bool:
    """Whether the call has the only form that all of numba's own reductions support."""
    return isinstance(a, types.Array) and is_none(axis, out) and keepdims == _NO_KEEPDIMS


def wrap_function(function: Any, dtype: types.Type) -> Reduction:
    """The reduction for a Python function of ``(vector, option)``."""
    compiled = compile_function(function)

    def emit_code(emitter: Emitter, vector: ArrayValue, option: Any) -> Any:
        vector_type = types.Array(vector.type.dtype, 1, "A")
        view = emitter.make_view(vector, vector_type)
        result_type, result = emitter.call_function(compiled, (vector_type, types.float64), (view, option))
        emitter.context.nrt.decref(emitter.builder, vector_type, view)
        return emitter.cast_value(result, result_type, dtype)

    return Reduction(dtype, emit_code)


def make_vector_reducer(ufunc: np.ufunc, dtype: types.Type) -> Any:
    """The intrinsic for ``ufunc.reduce`` that other implementations call, as ``(a, axis, None)``."""
    return make_reducer(Fold(dtype, needs_element=ufunc.identity is None, ufunc=ufunc), _NO_KEEPDIMS)


def select_fold(ufunc: np.ufunc, a: Any, dtype: Any, keepdims: Any, initial: Any, flags: Any) -> Any:
    if not is_array_like(a) or not isinstance(initial, (types.NoneType, *NUMBERS)):
        return None
    dtype = parse_dtype(dtype, get_result_dtype(ufunc.reduce, get_dtype(a)))
    fold = Fold(
        dtype,
        option_dtype=dtype,
        needs_element=ufunc.identity is None and is_none(initial),
        ufunc=ufunc,
        has_initial=not is_none(initial),
        fastmath=flags.fastmath,
    )
    return make_reducer(fold, keepdims), {"option": "initial"}


def _register_arithmetic(name: str, ufunc: np.ufunc) -> None:
    @register_override(f"np.{name}", f"ndarray.{name}")
    def select_function(a, axis=None, dtype=None, out=None, keepdims=False, initial=None, *, flags=None):
        return select_fold(ufunc, a, dtype, keepdims, initial, flags)

    @register_override(f"np.nan{name}")
    def select_without_nan(a, axis=None, dtype=None, out=None, keepdims=False):
        if not is_array_like(a):
            return None
        dtype = parse_dtype(dtype, get_result_dtype(ufunc.reduce, get_dtype(a)))

        def replace_nan(emitter, element, element_type, _):
            is_nan, identity = emitter.apply_ufunc(np.isnan, element_type, element), ufunc.identity
            kept = emitter.cast_value(element, element_type, dtype)
            return emitter.builder.select(is_nan, emitter.make_constant(dtype, identity), kept)

        return make_reducer(Fold(dtype, ufunc=ufunc, term=replace_nan), keepdims)


def _register_comparison(ufunc: np.ufunc, *names: str) -> None:
    @register_override(*names)
    def select_function(a, axis=None, out=None, keepdims=False, initial=None, *, flags=None):
        if is_basic_call(a, axis, out, keepdims) and is_none(initial) and ufunc not in (np.fmax, np.fmin):
            return None  # numba's versions are correct, and stop at the first element that decides the result.
        return select_fold(ufunc, a, types.none, keepdims, initial, flags)


_register_arithmetic("sum", np.add)
_register_arithmetic("prod", np.multiply)
_register_comparison(np.maximum, "np.max", "np.amax", "ndarray.max")
_register_comparison(np.minimum, "np.min", "np.amin", "ndarray.min")
_register_comparison(np.fmax, "np.nanmax")
_register_comparison(np.fmin, "np.nanmin")
_register_comparison(np.logical_or, "np.any", "ndarray.any")
_register_comparison(np.logical_and, "np.all", "ndarray.all")


def _count_if_nonzero(emitter, element, element_type, _):
    return emitter.cast_value(emitter.cast_value(element, element_type, types.boolean), types.boolean, types.intp)


@register_override("np.count_nonzero")
def _select_count_nonzero(a, axis=None, *, keepdims=False):
    return make_reducer(Fold(types.intp, term=_count_if_nonzero), keepdims) if is_array_like(a) else None


def _register_extremum_index(name: str, is_no_better: np.ufunc) -> None:
    def emit_code(emitter, vector, _):
        """The index of the first extremum, or of the first NaN."""
        builder, dtype = emitter.builder, vector.type.dtype
        best = cgutils.alloca_once_value(builder, emitter.load_element(vector, ZERO, dtype))
        best_index = cgutils.alloca_once_value(builder, ZERO)
        with cgutils.for_range(builder, vector.shape[0]) as loop:
            element = emitter.load_element(vector, emitter.get_offset([loop.index], vector.strides), dtype)
            is_rejected = emitter.apply_ufunc(is_no_better, dtype, element, builder.load(best))
            with cgutils.if_unlikely(builder, builder.not_(is_rejected)):
                builder.store(element, best)
                builder.store(loop.index, best_index)
                with builder.if_then(emitter.apply_ufunc(np.isnan, dtype, element)):
                    loop.do_break()
        return builder.load(best_index)

    @register_override(f"np.{name}", f"ndarray.{name}")
    def select_function(a, axis=None, out=None, *, keepdims=False):
        is_supported = is_real(a) and (is_none(axis) or is_integer(axis))
        return make_reducer(Reduction(types.intp, emit_code, needs_element=True), keepdims) if is_supported else None


_register_extremum_index("argmax", np.less_equal)
_register_extremum_index("argmin", np.greater_equal)


def _register_vector_function(function: Any) -> None:
    """For a function of which numba has a version without ``axis``."""

    @register_override(f"np.{function.__name__}")
    def select_function(a, axis=None, *, out=None, keepdims=False):
        if not is_real(a) or get_dtype(a) == types.boolean:
            return None
        dtype = get_result_dtype(function, get_dtype(a))
        return make_reducer(wrap_function(lambda vector, _: function(vector), dtype), keepdims)


for _function in (np.ptp, np.nanmean, np.nanstd, np.nanvar, np.nanmedian, np.nanargmax, np.nanargmin):
    _register_vector_function(_function)


@register_override("np.median")
def _select_median(a, axis=None, out=None, *, keepdims=False):
    if not is_real(a):
        return None
    dtype = get_result_dtype(np.median, get_dtype(a))

    def find_median(vector, _):
        values = to_contiguous(vector, dtype)
        for value in values:  # numba's version ignores NaN.
            if value != value:
                return value
        return np.median(values) if len(values) else np.nan

    return make_reducer(wrap_function(find_median, dtype), keepdims)


def _register_quantile(function: Any) -> None:
    @register_override(f"np.{function.__name__}", variant_parameters=("q",))
    def select_function(a, q, axis=None, out=None, *, keepdims=False):
        if not is_real(a) or not get_variants(q) or get_dtype(a) == types.boolean:
            return None
        sample = 0.5 if all(v.is_python for v in get_variants(q)) else as_dtype(to_numba_type(q)).type(0)
        dtype = get_result_dtype(lambda vector: function(vector, sample), get_dtype(a))
        return make_reducer(wrap_function(lambda vector, q: function(vector, q), dtype), keepdims), {"option": "q"}


_register_quantile(np.percentile)
_register_quantile(np.quantile)
