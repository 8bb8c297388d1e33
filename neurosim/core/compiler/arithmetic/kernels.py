"""The result type and the machine code of an operation on single numbers.

Each combination of the operands' variants has its own `Kernel`. The dtypes come from NumPy itself, through
`ufunc.resolve_dtypes`, so no table of promotion rules is kept here.
"""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, errors
from numba.core.typing.npydecl import NumpyRulesArrayOperator, NumpyRulesUnaryArrayOperator
from numba.np import ufunc_db

from neurosim.core.compiler.arithmetic import scalar_types
from neurosim.core.compiler.arithmetic.conversion import (
    INT64,
    Code,
    Number,
    check_range,
    convert_number,
    extend_integer,
    round_to_float16,
)
from neurosim.core.compiler.arithmetic.floats import emit_floored_division, emit_unrolled_power
from neurosim.core.compiler.arithmetic.integers import OVERFLOW_MESSAGE, IntegerArithmetic, has_integer_method
from neurosim.core.compiler.arithmetic.scalar_types import (
    BOOL,
    COMPLEX,
    FLOAT,
    INT,
    LARGE_INT,
    Variant,
    get_variants,
    make_type,
)

UFUNCS: dict[Any, np.ufunc] = {abs: np.absolute} | {
    function: getattr(np, name)
    for rules in (NumpyRulesArrayOperator, NumpyRulesUnaryArrayOperator)
    for function, name in rules._op_map.items()
}
_COMPARISONS = {
    np.less: "<",
    np.less_equal: "<=",
    np.greater: ">",
    np.greater_equal: ">=",
    np.equal: "==",
    np.not_equal: "!=",
}
_BITWISE = (np.bitwise_and, np.bitwise_or, np.bitwise_xor)
_DIVISIONS = (np.divide, np.floor_divide, np.remainder)
#: Holds the product of any two 64-bit integers. LLVM expands its division inline, but calls a library for 128 bits.
_INT192 = llvm.IntType(192)
_MAX_UNROLLED_EXPONENT = 16


@dataclasses.dataclass(frozen=True)
class Operation:
    """`function`, with what its call site adds to its meaning."""

    make_kernel: Callable[["Operation", Sequence[Variant]], "Kernel"]
    function: Any
    #: Whether Python's errors are raised: division by zero, overflow, and numbers that don't fit a dtype.
    checked: bool = True
    #: Whether Python's integers may wrap, because only the result's low 64 bits are used or it can't overflow.
    wraps: bool = False
    #: The second operand of a power, if it is an integer literal.
    exponent: int | None = None
    #: Whether the output is a uint64 array. With a signed operand NumPy rejects it, and floats would lose bits.
    is_unsigned: bool = False


class Kernel(NamedTuple):
    result_type: types.Type
    emit: Callable[[Code, Sequence[Number]], Any]


def _get_weak_dtype(variant: Variant) -> Any:
    """An operand as `ufunc.resolve_dtypes` takes it. NumPy treats a Python bool as its own bool."""
    weak_types = {"i": int, "u": int, "f": float, "c": complex}
    return weak_types.get(variant.dtype.kind, variant.dtype) if variant.is_python else variant.dtype


def get_common_dtype(variants: Sequence[Variant]) -> np.dtype[Any]:
    return np.result_type(*(weak() if isinstance(weak := _get_weak_dtype(v), type) else weak for v in variants))


def resolve_loop(ufunc: np.ufunc, variants: Sequence[Variant]) -> tuple[np.dtype[Any], ...]:
    """The dtypes of the inputs and of the output in NumPy's loop."""
    are_python = all(variant.is_python for variant in variants)
    dtypes = [variant.dtype if are_python else _get_weak_dtype(variant) for variant in variants]
    try:
        return ufunc.resolve_dtypes((*dtypes, None))
    except TypeError:
        if all(variant.name == "bool" for variant in variants):  # As in (a > 0) - (a < 0).
            return resolve_loop(ufunc, [INT] * len(variants))
        names = " and ".join(variant.name for variant in variants)
        raise errors.TypingError(f"NumPy's {ufunc.__name__} is not defined for {names}") from None


def convert_operand(code: Code, operation: Operation, number: Number, dtype: np.dtype[Any]) -> Any:
    if operation.checked and number.variant.is_python:
        check_range(code, number, dtype)
    return convert_number(code, number, dtype)


def _emit_loop(code: Code, operation: Operation, ufunc: np.ufunc, loop: Sequence[np.dtype[Any]], values: Any) -> Any:
    """One element of a ufunc's loop, for `values` that have its dtypes."""
    kind, exponent = loop[0].kind, operation.exponent
    if kind in "iu" and has_integer_method(ufunc):
        return getattr(IntegerArithmetic(code, is_signed=kind == "i"), f"emit_{ufunc.__name__}")(*values)
    if kind == "f" and exponent is not None and abs(exponent) <= _MAX_UNROLLED_EXPONENT:
        return emit_unrolled_power(code, values[0], exponent)
    if kind == "f" and ufunc in (np.floor_divide, np.remainder):
        return emit_floored_division(code, *values)[ufunc is np.remainder]
    *inputs, output = (Variant(dtype.name).machine_type for dtype in loop)
    *input_codes, output_code = (np.dtype(machine_type.name).char for machine_type in (*inputs, output))
    implementation = ufunc_db.get_ufunc_info(ufunc).get(f"{''.join(input_codes)}->{output_code}")
    if implementation is None:
        raise errors.TypingError(f"np.{ufunc.__name__} can't be compiled for {loop[0]}")
    return implementation(*code, output(*inputs), values)


def _make_ufunc_kernel(operation: Operation, ufunc: np.ufunc, variants: Sequence[Variant]) -> Kernel:
    if ufunc in _COMPARISONS and all(variant.dtype.kind in "biu" for variant in variants):
        return Kernel(make_type([Variant("bool")]), functools.partial(_compare_integers, _COMPARISONS[ufunc]))
    if operation.is_unsigned:
        variants = [Variant("uint64") if variant.dtype.kind == "i" else variant for variant in variants]
    loop = resolve_loop(ufunc, variants)

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        values = [convert_operand(code, operation, *pair) for pair in zip(numbers, loop, strict=False)]
        result = _emit_loop(code, operation, ufunc, loop, values)
        return round_to_float16(code, result) if loop[-1] == np.float16 else result

    return Kernel(make_type([Variant(loop[-1].name)]), emit_code)


def _compare_integers(symbol: str, code: Code, numbers: Sequence[Number]) -> Any:
    """Exactly, whatever their dtypes, as both Python and NumPy do."""
    common = np.promote_types(*(number.variant.dtype for number in numbers))
    integer_type = llvm.IntType(128 if common.kind == "f" else 8 * common.itemsize)
    compare = code.builder.icmp_unsigned if common.kind == "u" else code.builder.icmp_signed
    return compare(symbol, *(extend_integer(code, number, integer_type) for number in numbers))


def _make_python_integer_kernel(operation: Operation, ufunc: np.ufunc, variants: Sequence[Variant]) -> Kernel:
    is_large = LARGE_INT in variants
    checks_overflow = operation.checked and not operation.wraps
    result_type = make_type([INT, LARGE_INT] if is_large else [INT])

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        builder = code.builder
        arithmetic = IntegerArithmetic(code, is_signed=True, checks_overflow=checks_overflow)
        values = [extend_integer(code, number, _INT192 if is_large else INT64) for number in numbers]
        if operation.checked and ufunc in _DIVISIONS:
            code.raise_if(arithmetic.is_zero(values[1]), ZeroDivisionError, "integer division or modulo by zero")
        if operation.checked and ufunc in (np.left_shift, np.right_shift):
            code.raise_if(arithmetic.is_negative(values[1]), ValueError, "negative shift count")
        result = getattr(arithmetic, f"emit_{ufunc.__name__}")(*values)
        if not is_large:
            return result
        low_bits = builder.trunc(result, INT64)
        is_small = builder.icmp_signed("==", builder.sext(low_bits, _INT192), result)
        if checks_overflow:
            fits = builder.or_(is_small, builder.icmp_signed("==", builder.zext(low_bits, _INT192), result))
            code.raise_if(builder.not_(fits), OverflowError, OVERFLOW_MESSAGE)
        small, large = (scalar_types.pack_variant(*code, result_type, low_bits, v) for v in (INT, LARGE_INT))
        return builder.select(is_small, small, large)

    return Kernel(result_type, emit_code)


def check_float_result(code: Code, arguments: Sequence[Any], result: Any, infinity_error: type[Exception]) -> None:
    """Raise Python's error where a function makes NaN from numbers, or infinity from finite numbers."""
    builder = code.builder

    def is_finite(value: Any) -> Any:
        return builder.fcmp_ordered("<", code.apply_float_intrinsic("fabs", value), value.type(math.inf))

    with cgutils.if_unlikely(builder, builder.not_(is_finite(result))):
        are_numbers = functools.reduce(builder.and_, [builder.fcmp_ordered("ord", v, v) for v in arguments])
        is_nan = builder.fcmp_unordered("uno", result, result)
        code.raise_if(builder.and_(are_numbers, is_nan), ValueError, "math domain error")
        message = "math domain error" if infinity_error is ValueError else "math range error"
        code.raise_if(functools.reduce(builder.and_, map(is_finite, arguments)), infinity_error, message)


def _make_python_kernel(operation: Operation, ufunc: np.ufunc, variants: Sequence[Variant]) -> Kernel:
    """An operator on Python numbers."""
    are_integers = not {FLOAT, COMPLEX} & set(variants)
    if (are_integers and ufunc in _COMPARISONS) or (set(variants) == {BOOL} and ufunc in _BITWISE):
        return Kernel(types.boolean, _make_ufunc_kernel(operation, ufunc, variants).emit)
    if are_integers and ufunc is not np.divide:
        return _make_python_integer_kernel(operation, ufunc, variants)
    loop = resolve_loop(ufunc, [COMPLEX if COMPLEX in variants else FLOAT] * len(variants))

    def emit_code(code: Code, numbers: Sequence[Number]) -> Any:
        builder = code.builder
        values = [convert_number(code, number, loop[0]) for number in numbers]
        if operation.checked and ufunc in _DIVISIONS:
            is_nonzero = convert_number(code, numbers[1], BOOL.dtype)
            code.raise_if(builder.not_(is_nonzero), ZeroDivisionError, "division by zero")
        result = _emit_loop(code, operation, ufunc, loop, values)
        if operation.checked and ufunc is np.power and loop[0].kind == "f":
            zero = result.type(0)
            is_pole = builder.and_(
                builder.fcmp_ordered("==", values[0], zero), builder.fcmp_ordered("<", values[1], zero)
            )
            code.raise_if(is_pole, ZeroDivisionError, "zero can't be raised to a negative power")
            check_float_result(code, values, result, OverflowError)
        return result

    return Kernel(make_type([Variant(loop[-1].name, True)]), emit_code)


def make_arithmetic_kernel(operation: Operation, variants: Sequence[Variant]) -> Kernel:
    """An operator or a ufunc."""
    ufunc = UFUNCS.get(operation.function, operation.function)
    if operation.function is not ufunc and all(variant.is_python for variant in variants):
        return _make_python_kernel(operation, ufunc, variants)
    return _make_ufunc_kernel(operation, ufunc, variants)


@functools.lru_cache(4096)
def get_kernel(operation: Operation, variants: tuple[Variant, ...]) -> Kernel:
    return operation.make_kernel(operation, variants)


def get_result_type(operation: Operation, operand_types: Sequence[types.Type]) -> types.Type:
    combinations = itertools.product(*map(get_variants, operand_types))
    return make_type(v for variants in combinations for v in get_variants(get_kernel(operation, variants).result_type))


def emit_operation(code: Code, operation: Operation, operands: Sequence[tuple[types.Type, Any]]) -> tuple[Any, Any]:
    """The type and the value of the result. Operands with several variants get a branch for each combination."""
    context, builder = code
    operand_types = [operand_type for operand_type, _ in operands]
    result_type = get_result_type(operation, operand_types)

    def emit_combination(variants: tuple[Variant, ...]) -> Any:
        kernel = get_kernel(operation, variants)
        pairs = zip(operands, variants, strict=True)
        numbers = [Number(v, scalar_types.unpack_variant(context, builder, *operand, v)) for operand, v in pairs]
        return context.cast(builder, kernel.emit(code, numbers), kernel.result_type, result_type)

    *combinations, last = itertools.product(*map(get_variants, operand_types))
    if not combinations:
        return result_type, emit_combination(last)
    end, results = builder.append_basic_block("variants.end"), []
    for variants in combinations:
        tests = [
            scalar_types.is_variant(builder, value, variant)
            for (operand_type, value), variant in zip(operands, variants, strict=True)
            if len(get_variants(operand_type)) > 1
        ]
        with builder.if_then(functools.reduce(builder.and_, tests)):
            results.append((emit_combination(variants), builder.block))
            builder.branch(end)
    results.append((emit_combination(last), builder.block))
    builder.branch(end)
    builder.position_at_end(end)
    result = builder.phi(results[0][0].type)
    for value, block in results:
        result.add_incoming(value, block)
    return result_type, result
