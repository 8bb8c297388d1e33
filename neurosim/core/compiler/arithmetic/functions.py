"""Kernels of the functions of numbers that are neither operators nor ufuncs."""

import builtins
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.core.registry import cpu_target

from neurosim.core.compiler.arithmetic import scalar_types
from neurosim.core.compiler.arithmetic.conversion import Code, Number, check_range, convert_number, round_to_float16
from neurosim.core.compiler.arithmetic.kernels import (
    Kernel,
    Operation,
    check_float_result,
    convert_operand,
    emit_operation,
    get_common_dtype,
    make_arithmetic_kernel,
    resolve_loop,
)
from neurosim.core.compiler.arithmetic.scalar_types import (
    BOOL,
    FLOAT,
    INT,
    LARGE_INT,
    Variant,
    get_variants,
    make_type,
)
from neurosim.core.compiler.declarations import Arithmetic, get_arithmetic
from neurosim.core.compiler.dispatchers import emit_dispatcher_call

KernelFactory = Callable[[Operation, Sequence[Variant]], Kernel]
_ROUNDING_INTRINSICS = {int: "trunc", math.trunc: "trunc", math.floor: "floor", math.ceil: "ceil", round: "rint"}
#: These are infinite only at a pole, which Python reports as a domain error.
_MATH_WITH_POLES = (math.log, math.log2, math.log10, math.log1p, math.atanh)
_MATH_FUNCTIONS = (
    *_MATH_WITH_POLES,
    *(math.sqrt, math.exp, math.expm1, math.pow, math.gamma, math.lgamma, math.erf, math.erfc, math.fabs),
    *(math.sin, math.cos, math.tan, math.asin, math.acos, math.atan, math.atan2, math.hypot, math.copysign),
    *(math.sinh, math.cosh, math.asinh, math.acosh, math.degrees, math.radians),
)


def _reject_complex(operation: Operation, variants: Sequence[Variant]) -> None:
    if any(variant.dtype.kind == "c" for variant in variants):
        raise errors.TypingError(f"{operation.function.__name__} takes real numbers, but received a complex number")


def _make_truth_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        truth = convert_number(code, numbers[0], BOOL.dtype)
        return code.builder.not_(truth) if operation.function is operator.not_ else truth

    return Kernel(types.boolean, emit_code)


def _make_float_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    _reject_complex(operation, variants)
    return Kernel(types.float64, lambda code, numbers: convert_number(code, numbers[0], FLOAT.dtype))


def _make_rounding_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """``int`` and the other functions that give a Python integer."""
    _reject_complex(operation, variants)
    if variants[0].name == "uint64":
        result_type = make_type([INT, LARGE_INT])

        def emit_by_size(code: Code, numbers: Sequence[Number]) -> Any:
            return code.context.cast(code.builder, numbers[0].value, types.uint64, result_type)

        return Kernel(result_type, emit_by_size)

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        variant, value = numbers[0]
        if variant.dtype.kind == "f":
            value = code.apply_float_intrinsic(_ROUNDING_INTRINSICS[operation.function], value)
        if operation.checked:
            check_range(code, Number(variant, value), INT.dtype)
        return convert_number(code, Number(variant, value), INT.dtype)

    return Kernel(types.int64, emit_code)


def _make_round_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """``round(x)`` and ``round(x, digits)``. Python rounds a float's exact value, and NumPy the scaled float."""
    if len(variants) == 1:
        return _make_rounding_kernel(operation, variants)
    _reject_complex(operation, variants)
    variant = variants[0]

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        builder, (value, digits) = code.builder, (convert_number(code, number, FLOAT.dtype) for number in numbers)
        zero, is_fraction = value.type(0), builder.fcmp_ordered(">=", digits, value.type(0))
        scale = code.apply_float_intrinsic("pow", value.type(10), code.apply_float_intrinsic("fabs", digits))
        scaled = builder.select(is_fraction, builder.fmul(value, scale), builder.fdiv(value, scale))
        if variant.name == "float32":
            scaled = builder.fpext(builder.fptrunc(scaled, numbers[0].value.type), value.type)
        rounded = code.apply_float_intrinsic("rint", scaled)
        if variant == FLOAT:  # Scaling may have made a tie, which its rounding error breaks.
            error = code.apply_float_intrinsic("fma", value, scale, builder.fneg(scaled))
            distance = code.apply_float_intrinsic("fabs", builder.fsub(scaled, rounded))
            is_tie = builder.and_(is_fraction, builder.fcmp_ordered("==", distance, value.type(0.5)))
            nearer = builder.fadd(scaled, code.apply_float_intrinsic("copysign", distance, error))
            rounded = builder.select(builder.and_(is_tie, builder.fcmp_ordered("!=", error, zero)), nearer, rounded)
        result = builder.select(is_fraction, builder.fdiv(rounded, scale), builder.fmul(rounded, scale))
        is_exact = builder.fcmp_unordered(">=", code.apply_float_intrinsic("fabs", scaled), value.type(2.0**53))
        if variant.dtype.kind != "f":
            is_exact = is_fraction
        return builder.select(is_exact, numbers[0].value, convert_number(code, Number(FLOAT, result), variant.dtype))

    return Kernel(make_type([variant]), emit_code)


def _make_math_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    _reject_complex(operation, variants)
    signature = types.float64(*[types.float64] * len(variants))

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        values = [convert_number(code, number, FLOAT.dtype) for number in numbers]
        function_type = code.context.typing_context.resolve_value_type(operation.function)
        function_type.get_call_type(code.context.typing_context, signature.args, {})
        result = code.context.get_function(function_type, signature)(code.builder, values)
        if operation.checked:
            error = ValueError if operation.function in _MATH_WITH_POLES else OverflowError
            check_float_result(code, values, result, error)
        return result

    return Kernel(types.float64, emit_code)


def _make_extremum_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """``min`` and ``max`` return one of their arguments unconverted, and the first on a tie or a NaN."""
    result_type = make_type(variants)
    comparison = operator.lt if operation.function is builtins.min else operator.gt

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        best = scalar_types.pack_variant(*code, result_type, numbers[0].value, numbers[0].variant)
        for variant, value in numbers[1:]:
            candidate_type = scalar_types.Scalar((variant,))
            operands = [(candidate_type, value), (result_type, best)]
            test_type, test = emit_operation(code, Operation(make_arithmetic_kernel, comparison), operands)
            is_better = code.context.cast(code.builder, test, test_type, types.boolean)
            best = code.builder.select(is_better, scalar_types.pack_variant(*code, result_type, value, variant), best)
        return best

    return Kernel(result_type, emit_code)


def make_cast_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """A call of a NumPy scalar type, as in ``np.uint8(x)``. It checks the range of Python numbers only."""
    dtype = np.dtype(operation.function)
    return Kernel(
        make_type([Variant(dtype.name)]), lambda code, numbers: convert_operand(code, operation, numbers[0], dtype)
    )


def make_store_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """``array[i] = x``. Unlike a cast, it also checks that a NumPy scalar fits a signed dtype."""
    dtype = np.dtype(operation.function)

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        if operation.checked and (dtype.kind == "i" or variants[0].is_python):
            check_range(code, numbers[0], dtype)
        return convert_number(code, numbers[0], dtype)

    return Kernel(make_type([Variant(dtype.name)]), emit_code)


def _make_where_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    dtype = get_common_dtype(variants[1:])

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        choices = [convert_number(code, number, dtype) for number in numbers[1:]]
        return code.builder.select(convert_number(code, numbers[0], BOOL.dtype), *choices)

    return Kernel(make_type([Variant(dtype.name)]), emit_code)


def _make_clip_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    dtype = get_common_dtype([Variant(variants[0].name), *variants[1:]])
    result_type = make_type([Variant(dtype.name)])

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        builder, result = code.builder, convert_number(code, numbers[0], dtype)
        for ufunc, bound, symbol in (np.maximum, numbers[1], "<"), (np.minimum, numbers[2], ">"):
            if bound.variant == INT and dtype.kind in "iu":  # NumPy ignores a Python bound that the dtype can't reach.
                limits = np.iinfo(dtype)
                limit = bound.value.type(limits.min if ufunc is np.maximum else min(limits.max, 2**63 - 1))
                bound = Number(INT, builder.select(builder.icmp_signed(symbol, bound.value, limit), limit, bound.value))
            operands = [(result_type, result), (result_type, convert_operand(code, operation, bound, dtype))]
            _, result = emit_operation(code, Operation(make_arithmetic_kernel, ufunc), operands)
        return result

    return Kernel(result_type, emit_code)


def make_elementwise_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """An elementwise function that implements a ufunc has that ufunc's dtypes; one for `math` has Python floats."""
    dispatcher, original = operation.function.dispatcher, operation.function.original
    is_ufunc = isinstance(original, np.ufunc)
    loop = resolve_loop(original, variants) if is_ufunc else original and [FLOAT.dtype] * (len(variants) + 1)
    inputs = [Variant(dtype.name) for dtype in loop[:-1]] if loop else variants
    argument_types = [make_type([variant]) for variant in inputs]
    if loop or get_arithmetic(dispatcher) is not Arithmetic.PYTHON:
        argument_types = [variant.machine_type for variant in inputs]
    signature = types.Dispatcher(dispatcher).get_call_type(cpu_target.typing_context, argument_types, {})
    if not get_variants(signature.return_type):
        raise errors.TypingError(f"an elementwise function must return a number, not {signature.return_type}")
    result_type = make_type([Variant(loop[-1].name, not is_ufunc)]) if loop else signature.return_type
    if not loop and not any(variant.is_python for variant in variants):
        result_type = scalar_types.to_numpy_type(result_type)

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        values = [convert_number(code, number, v.dtype) for number, v in zip(numbers, inputs, strict=True)]
        result = emit_dispatcher_call(*code, dispatcher, signature.args, values)
        if not loop:
            return code.context.cast(code.builder, result, signature.return_type, result_type)
        result = code.context.cast(code.builder, result, signature.return_type, Variant(loop[-1].name).machine_type)
        return round_to_float16(code, result) if loop[-1] == np.float16 else result

    return Kernel(result_type, emit_code)


#: The functions that take only numbers, each with its kernel and its counts of arguments.
SCALAR_FUNCTIONS: dict[Any, tuple[KernelFactory, Sequence[int]]] = {
    **dict.fromkeys((bool, operator.not_, operator.truth), (_make_truth_kernel, [1])),
    float: (_make_float_kernel, [1]),
    **dict.fromkeys(_ROUNDING_INTRINSICS, (_make_rounding_kernel, [1])),
    round: (_make_round_kernel, [1, 2]),
    **dict.fromkeys(_MATH_FUNCTIONS, (_make_math_kernel, [1])),
    **dict.fromkeys((math.pow, math.atan2, math.hypot, math.copysign), (_make_math_kernel, [2])),
    **dict.fromkeys((builtins.min, builtins.max), (_make_extremum_kernel, range(2, 256))),
}
#: The functions of three numbers or arrays that act on each element.
TERNARY_FUNCTIONS: dict[Any, KernelFactory] = {np.where: _make_where_kernel, np.clip: _make_clip_kernel}
