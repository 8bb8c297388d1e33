"""Functions of each element: SciPy's special functions and the others that numba lacks or computes differently."""

import ctypes
import functools
import re
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils

from neurosim.core.compiler.arithmetic.kernels import get_common_dtype
from neurosim.core.compiler.arithmetic.operations import is_array
from neurosim.core.compiler.arithmetic.scalar_types import Variant, get_variants, to_numba_type
from neurosim.core.compiler.declarations import Arithmetic, Composite
from neurosim.core.compiler.overloads.array_types import (
    get_constant,
    get_dtype,
    get_ndim,
    is_array_like,
    is_integer,
    is_none,
    parse_dtype,
)
from neurosim.core.compiler.overloads.emission import Emitter
from neurosim.core.compiler.overloads.joining import make_converter
from neurosim.core.compiler.overloads.primitives import (
    allocate_array,
    define_intrinsic,
    to_contiguous,
    to_vector,
    view_with_shape,
)
from neurosim.core.compiler.overloads.registry import (
    compile_function,
    get_qualified_name,
    register_override,
)
from neurosim.core.compiler.types.elementwise_type import ElementwiseType

# mypy: allow-untyped-defs

_SYMBOL_PREFIX = "neurosim_scipy_special_"


@functools.cache
def _register_special_functions() -> frozenset[tuple[str, int]]:
    """Give each C function of doubles in SciPy's Cython interface a symbol. Returns their names and argument counts.

    Compiled code refers to the symbol and not to the address, so that it can be cached; loading it calls this again.
    """
    from scipy.special import cython_special  # Imported only for code that uses scipy.special.

    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    pointer_type = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    get_pointer, registered = pointer_type(("PyCapsule_GetPointer", ctypes.pythonapi)), set()
    for key, capsule in cython_special.__pyx_capi__.items():
        if match := re.fullmatch(rb"double \(((?:double, )+)int __pyx_skip_dispatch\)", get_name(capsule)):
            name = re.sub(r"^__pyx_fuse_\d+(_\d+)*", "", key)
            llvmlite.binding.add_symbol(_SYMBOL_PREFIX + name, get_pointer(capsule, get_name(capsule)))
            registered.add((name, match[1].count(b"double")))
    return frozenset(registered)


def _make_special_function(name: str, input_count: int) -> Any:
    @define_intrinsic
    def call_symbol(_: Any, arguments: Any) -> Any:
        def emit_code(emitter: Emitter, values: Any) -> Any:
            builder, double = emitter.builder, llvm.DoubleType()
            emitter.context.active_code_library._reload_init.add(_register_special_functions)
            function_type = llvm.FunctionType(double, [double] * len(arguments) + [cgutils.int32_t])
            function = cgutils.get_or_insert_function(builder.module, function_type, _SYMBOL_PREFIX + name)
            doubles = [emitter.cast_value(v, t, types.float64) for t, v in emitter.unpack_members(arguments, values)]
            return builder.call(function, [*doubles, cgutils.int32_t(0)])

        return types.float64, emit_code

    return {
        1: lambda x: call_symbol((x,)),
        2: lambda x, y: call_symbol((x, y)),
        3: lambda x, y, z: call_symbol((x, y, z)),
        4: lambda x, y, z, w: call_symbol((x, y, z, w)),
    }.get(input_count)


def _compute_heaviside(x, value_at_zero):
    return value_at_zero if x == 0 else 1.0 if x > 0 else 0.0 if x < 0 else np.nan


@functools.cache
def _make_ufunc_replacement(ufunc: np.ufunc) -> ElementwiseType | None:
    function = _compute_heaviside if ufunc is np.heaviside else None
    if str(get_qualified_name(ufunc)).startswith("scipy.special.") and ufunc.nout == 1:
        if (ufunc.__name__, ufunc.nin) in _register_special_functions():
            function = _make_special_function(ufunc.__name__, ufunc.nin)
    return function and ElementwiseType(compile_function(function, inline=True), ufunc)


def find_ufunc_replacement(value: Any) -> ElementwiseType | None:
    """The replacement for a ufunc that numba lacks. It can be part of a fused loop."""
    return _make_ufunc_replacement(value) if isinstance(value, np.ufunc) else None


def _make_operand_converter(value_type: types.Type, default: Any = None) -> Any:
    """A function that turns an array-like into an operand of a fused loop, and None into `default`."""
    if is_none(value_type):
        return Composite(lambda value: default, Arithmetic.PYTHON)
    if is_array(value_type) or get_variants(value_type):
        return Composite(lambda value: value, Arithmetic.PYTHON)
    return Composite(lambda value: np.array(value), Arithmetic.PYTHON)


def _make_clip(a: types.Type, low: types.Type, high: types.Type) -> Any:
    """Reduces every form of `clip` to the call with three operands that the arithmetic package compiles."""
    bounds = [bound for bound in (low, high) if not is_none(bound)]
    if not is_array_like(a, *map(to_numba_type, bounds)):
        return None
    variants = [variant for bound in bounds for variant in get_variants(bound) or [Variant(get_dtype(bound).name)]]
    dtype = get_common_dtype([Variant(get_dtype(a).name), *variants])
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-np.inf, np.inf)
    lowest, highest = map(dtype.type, (False, True) if dtype.kind == "b" else limits)
    convert, convert_low, convert_high = map(_make_operand_converter, (a, low, high), (None, lowest, highest))
    return Composite(lambda a, low, high: np.clip(convert(a), convert_low(low), convert_high(high)), Arithmetic.PYTHON)


@register_override("np.clip", variant_parameters=("a_min", "a_max", "min", "max"))
def _select_clip(a, a_min=None, a_max=None, out=None, *, min=None, max=None):
    if not is_none(min, max):
        return _select_clip_method(a, min, max) if is_none(a_min, a_max) else None
    clip_values = _make_clip(a, a_min, a_max)
    return clip_values and (clip_values, {"low": "a_min", "high": "a_max"})


@register_override("ndarray.clip", variant_parameters=("min", "max"))
def _select_clip_method(a, min=None, max=None, out=None):
    clip_values = _make_clip(a, min, max)
    return clip_values and (clip_values, {"low": "min", "high": "max"})


@register_override("np.divmod", variant_parameters=("x", "y"))
def _select_divmod(x, y, /):
    if not all(is_array(operand) or get_variants(operand) for operand in (x, y)):
        return None
    return Composite(lambda x, y: (np.floor_divide(x, y), np.remainder(x, y)), Arithmetic.PYTHON)


@register_override("operator.contains", variant_parameters=("value",))
def _select_contains(a, value):
    if not (is_array(a) and get_variants(value)):
        return None

    def find_value(a, value):
        for element in a.flat:  # noqa: SIM110  Generator expressions don't compile.
            if element == value:
                return True
        return False

    return Composite(find_value, Arithmetic.PYTHON)


def _make_array_function(function: Any, a: types.Type, dtype: types.Type) -> Any:
    """Extend `function`, of a number and of `decimals`, to an array-like `a`."""
    apply, source_dtype = compile_function(function, inline=True), get_dtype(a)

    def apply_to_array(a, decimals):
        source = to_contiguous(a, source_dtype)
        values, result = to_vector(source, source_dtype), allocate_array(source.size, dtype)
        for i in range(len(values)):
            result[i] = apply(values[i], decimals)
        return view_with_shape(result, source.shape)

    return apply_to_array if get_ndim(a) else function


@register_override("np.round", "np.around", "ndarray.round")
def _select_round(a, decimals=0, out=None):
    """NumPy scales, rounds to even and scales back, in the array's own precision."""
    if not is_array_like(a) or not is_integer(decimals) or not isinstance(get_dtype(a), types.Float | types.Integer):
        return None
    dtype = get_dtype(a)
    is_exact, real = is_integer(dtype), types.float64 if is_integer(dtype) else dtype

    def round_number(a, decimals):
        if is_exact and decimals >= 0:
            return dtype(a)
        scale = real(10.0 ** abs(decimals))
        return dtype(np.rint(real(a) * scale) / scale if decimals >= 0 else np.rint(real(a) / scale) * scale)

    return _make_array_function(round_number, a, dtype)


@register_override("ndarray.astype", "np.astype")
def _select_astype(a, dtype, *, copy=True):
    if not is_array_like(a):
        return None
    target = parse_dtype(dtype, get_dtype(a))
    if not isinstance(a, types.Array):
        return lambda a: target(a)
    if not get_constant(copy, "copy") and a.dtype == target:
        return lambda a: a
    return make_converter(a, target), {"object": "a"}
