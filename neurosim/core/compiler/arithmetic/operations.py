"""Recognises the statements that apply an `Operation` to numbers, or to the elements of arrays."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import errors, ir

from neurosim.core.compiler.arithmetic import functions
from neurosim.core.compiler.arithmetic.kernels import UFUNCS, Operation, get_result_type, make_arithmetic_kernel
from neurosim.core.compiler.arithmetic.scalar_types import (
    Variant,
    get_kind_rank,
    get_variants,
    make_type,
    to_numpy_type,
)
from neurosim.core.compiler.declarations import Arithmetic, CompileFlags
from neurosim.core.compiler.types.elementwise_type import ElementwiseType

TypeLookup = Callable[[ir.Var], types.Type | None]
#: None compares and tests like any other value, so an optional operand of these is left to numba.
_ACCEPT_NONE = (operator.eq, operator.ne, operator.not_, operator.truth, bool)


class Application(NamedTuple):
    """An operation and its operands. `output` is the array that it writes into, if any."""

    operation: Operation
    inputs: list[ir.Var]
    input_types: list[types.Type]
    output: ir.Var | None
    result_type: types.Type


def is_array(value_type: types.Type) -> bool:
    """Whether fused loops can take the type as an array."""
    return type(value_type) is types.Array and value_type.ndim > 0 and value_type.aligned and _has_numbers(value_type)


def is_zero_dimensional(value_type: types.Type) -> bool:
    """Whether the type is an array of one number, which operators treat as a NumPy scalar."""
    return type(value_type) is types.Array and value_type.ndim == 0 and _has_numbers(value_type)


def _has_numbers(array_type: types.Array) -> bool:
    return isinstance(array_type.dtype, types.Number | types.Boolean)


def get_element_type(value_type: types.Type) -> types.Type:
    return to_numpy_type(value_type.dtype) if isinstance(value_type, types.Array) else value_type


def get_array_dtype(element_type: types.Type) -> types.Type:
    """The dtype of an array of such elements. It is fixed at compile time, so it holds each of their variants."""
    return Variant(np.result_type(*(variant.dtype for variant in get_variants(element_type))).name).machine_type


def get_callee(callee_type: types.Type | None) -> Any:
    """The Python function or NumPy scalar type that a callee's type represents."""
    if isinstance(callee_type, types.NumberClass):
        return np.dtype(callee_type.instance_type.name).type
    return callee_type.typing_key if isinstance(callee_type, types.Function) else None


def _parse_expression(expression: ir.Expr, get_type: TypeLookup) -> tuple[Any, list[ir.Var], ir.Var | None]:
    """The function, the inputs and the output."""
    if expression.op == "binop":
        return expression.fn, [expression.lhs, expression.rhs], None
    if expression.op == "inplace_binop":
        output = expression.lhs if isinstance(get_type(expression.lhs), types.Array) else None
        return expression.immutable_fn, [expression.lhs, expression.rhs], output
    if expression.op == "unary":
        return expression.fn, [expression.value], None
    if expression.op != "call" or expression.vararg or set(dict(expression.kws)) - {"out"}:
        return None, [], None
    function, arguments = get_callee(get_type(expression.func)), [*expression.args, *dict(expression.kws).values()]
    input_count = 3 if function in functions.TERNARY_FUNCTIONS else getattr(function, "nin", None)
    if len(arguments) - 1 == input_count:
        return function, arguments[:-1], arguments[-1]
    return (None if expression.kws else function), arguments, None


def _find_kernel_factory(function: Any, input_count: int, *, has_arrays: bool) -> functions.KernelFactory | None:
    ufunc = UFUNCS.get(function, function)
    if isinstance(ufunc, np.ufunc):
        is_elementwise = ufunc.nout == 1 and ufunc.signature is None
        return make_arithmetic_kernel if is_elementwise and input_count == ufunc.nin else None
    if isinstance(function, ElementwiseType):
        return functions.make_elementwise_kernel if input_count == function.nin else None
    if function in functions.TERNARY_FUNCTIONS:
        return functions.TERNARY_FUNCTIONS[function] if input_count == 3 else None
    if has_arrays:
        return None
    if isinstance(function, type) and issubclass(function, np.number | np.bool_):
        return functions.make_cast_kernel if input_count == 1 else None
    factory, input_counts = functions.SCALAR_FUNCTIONS.get(function, (None, ()))
    return factory if input_count in input_counts else None


def _get_input_types(function: Any, operand_types: list[Any], arithmetic: Arithmetic) -> list[Any]:
    """The types to which the operands are converted first."""
    if function not in _ACCEPT_NONE:
        operand_types = [t.type if isinstance(t, types.Optional) else t for t in operand_types]
    operand_types = [get_element_type(t) if is_zero_dimensional(t) else t for t in operand_types]
    # NumPy treats only exact ints as weak, and no subclass such as an IntEnum.
    has_numpy = any(is_array(t) or not all(v.is_python for v in get_variants(t)) for t in operand_types)
    enum_type = make_type([Variant("int64", not has_numpy)])
    operand_types = [enum_type if isinstance(t, types.IntEnumMember) else t for t in operand_types]
    return [to_numpy_type(t) for t in operand_types] if arithmetic is Arithmetic.NUMBA else operand_types


def _check_output(output_type: types.Array, element_type: types.Type) -> None:
    if not output_type.mutable:
        raise errors.TypingError("this array is read-only; a Constant field can't change while stepping")
    if get_kind_rank(dtype := get_array_dtype(element_type)) > get_kind_rank(output_type.dtype):
        raise errors.TypingError(
            f"an array of {output_type.dtype} can't take {dtype} in place; make it {dtype} in __init__"
        )


def find_application(expression: ir.Expr, get_type: TypeLookup, flags: CompileFlags) -> Application | None:
    """What `expression` applies to operands of their current types; None if numba is to type it."""
    function, inputs, output = _parse_expression(expression, get_type)
    operand_types = [get_type(variable) for variable in inputs]
    output_type = output and get_type(output)
    if function is None or None in operand_types or (output is not None and not is_array(output_type)):
        return None
    input_types = _get_input_types(function, operand_types, flags.arithmetic)
    if not all(is_array(input_type) or get_variants(input_type) for input_type in input_types):
        return None
    ndim = max((t.ndim for t in (*input_types, output_type) if isinstance(t, types.Array)), default=0)
    if not ndim and flags.arithmetic is not Arithmetic.PYTHON:
        return None
    if (factory := _find_kernel_factory(function, len(inputs), has_arrays=ndim > 0)) is None:
        return None
    is_power = UFUNCS.get(function, function) is np.power and isinstance(input_types[1], types.IntegerLiteral)
    operation = Operation(factory, function, flags.checked, exponent=input_types[1].literal_value if is_power else None)
    if output_type and factory is make_arithmetic_kernel:
        operation = dataclasses.replace(operation, is_unsigned=output_type.dtype == types.uint64)
    element_type = get_result_type(operation, [get_element_type(input_type) for input_type in input_types])
    if output_type:
        _check_output(output_type, element_type)
    layouts = {input_type.layout for input_type in input_types if is_array(input_type)}
    layout = "F" if "F" in layouts and "C" not in layouts else "C"  # It decides which later reshapes are views.
    result_type = output_type or (types.Array(get_array_dtype(element_type), ndim, layout) if ndim else element_type)
    return Application(operation, inputs, input_types, output, result_type)
