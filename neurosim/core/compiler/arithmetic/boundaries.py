"""The conversions of the operands and results of the statements that numba types.

numba's functions accept only numba's types. As an operand, a number loses its variant. As a result, it gets the
variant that it would have in Python: an array's element is a NumPy scalar, and its length is a Python integer.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import ir

from neurosim.core.compiler.arithmetic.operations import TypeLookup, get_callee
from neurosim.core.compiler.arithmetic.scalar_types import (
    get_variants,
    make_type,
    to_numba_type,
    to_numpy_type,
    to_python_type,
)
from neurosim.core.compiler.declarations import Arithmetic, get_arithmetic
from neurosim.core.compiler.threads.parallel_for import spread, thread_count
from neurosim.core.compiler.types.frames import Frame

TypeMapping = Callable[[types.Type], types.Type]
_PYTHON_MODULES = ("builtins", "math", "cmath", "_operator")
_PYTHON_RESULTS = (np.size, np.ndim, np.shape, thread_count)
#: These give a NumPy scalar if their first argument is one, or contains them.
_PASS_THROUGH = (min, max, next)
_CONTAINERS = (types.List, types.Set, types.DictType, types.ListType)
_ITERATORS = (types.ListIter, types.SetIter, types.DictIteratorType, types.EnumerateType, types.ZipType)


def _keep_type(value_type: types.Type) -> types.Type:
    return value_type


def _get_dispatcher(callee_type: types.Type | None) -> Any:
    if isinstance(callee_type, types.RecursiveCall):
        callee_type = callee_type.dispatcher_type
    if isinstance(callee_type, types.BoundFunction) and isinstance(callee_type.this, Frame):
        return callee_type.typing_key[0]
    return callee_type.dispatcher if isinstance(callee_type, types.Dispatcher) else None


def _to_homogeneous_type(value_type: types.Type) -> types.Type:
    """A tuple of numbers with one type for all members, as iteration and a variable index need."""
    if isinstance(value_type, types.Tuple) and len(value_type) and all(map(get_variants, value_type)):
        return types.UniTuple(make_type(v for member in value_type for v in get_variants(member)), len(value_type))
    return value_type if isinstance(value_type, types.UniTuple) else to_numba_type(value_type)


def get_operand_mappings(
    expression: ir.Expr, get_type: TypeLookup, takes_variants: Callable[[Any], bool]
) -> dict[str, TypeMapping]:
    """For the operands of `expression` that are not simply converted to numba's type, what they are converted to.

    `takes_variants` says of a callee's type, or of an operator, whether its override needs the operands' variants.
    """
    if expression.op == "binop" and isinstance(get_type(expression.lhs), types.Array) and takes_variants(expression.fn):
        return {expression.rhs.name: _keep_type}
    if expression.op in ("static_getitem", "exhaust_iter", "getattr"):
        return {expression.value.name: _keep_type} if isinstance(get_type(expression.value), types.BaseTuple) else {}
    if expression.op in ("getitem", "getiter") and isinstance(get_type(expression.value), types.BaseTuple):
        has_literal_index = expression.op == "getitem" and isinstance(get_type(expression.index), types.Literal)
        return {expression.value.name: _keep_type if has_literal_index else _to_homogeneous_type}
    if (
        expression.op == "binop"
        and expression.fn is operator.add
        and isinstance(get_type(expression.lhs), types.BaseTuple)
    ):
        return dict.fromkeys((expression.lhs.name, expression.rhs.name), _keep_type)
    if expression.op != "call":
        return {}
    callee_type = get_type(expression.func)
    arguments = [*expression.args, *dict(expression.kws).values(), *filter(None, [expression.vararg])]
    callee = get_callee(callee_type)
    if callee is range:  # It would yield numbers of its arguments' type.
        return {v.name: lambda t: types.int64 if _is_integer(t) else to_numba_type(t) for v in arguments}
    if callee in (zip, enumerate):
        return {variable.name: _to_homogeneous_type for variable in arguments}
    if takes_variants(callee_type):
        return {variable.name: _keep_type for variable in arguments}
    if callee is spread and len(arguments) > 1:
        callee_type, arguments = get_type(arguments[0]), [v for v in arguments[2:] if v.name != arguments[1].name]
    dispatcher = _get_dispatcher(callee_type)
    is_python_function = dispatcher is not None and get_arithmetic(dispatcher) is Arithmetic.PYTHON
    keeps_variants = is_python_function or isinstance(callee_type, types.NamedTupleClass)
    return {variable.name: _keep_type for variable in arguments} if keeps_variants else {}


def _is_integer(value_type: types.Type) -> bool:
    return bool(variants := get_variants(value_type)) and all(variant.dtype.kind in "iu" for variant in variants)


def _is_container(value_type: types.Type | None) -> bool:
    return isinstance(value_type.this if isinstance(value_type, types.BoundFunction) else value_type, _CONTAINERS)


def has_numpy_scalars(value_type: types.Type | None) -> bool:
    """Whether a type is, or is an array or a tuple of, NumPy scalars that numba's types confuse with Python's."""
    return isinstance(value_type, types.Array) or (value_type is not None and to_numba_type(value_type) != value_type)


def can_hold_numbers(value_type: types.Type | None) -> bool:
    """Whether a type is a list, set or dict, or gives access to one."""
    views = (types.DictValuesIterableType, types.DictKeysIterableType, types.DictItemsIterableType)
    return _is_container(value_type) or isinstance(value_type, (*_ITERATORS, *views))


def list_stored_values(statement: ir.Stmt, get_type: TypeLookup) -> list[ir.Var]:
    """The operands that a statement may put into a list, set or dict, other than as keys."""
    if isinstance(statement, ir.SetItem | ir.StaticSetItem):
        return [statement.value]
    operation = getattr(statement.value, "op", None) if isinstance(statement, ir.Assign) else None
    if operation == "build_map":
        return [value for _, value in statement.value.items]
    if operation == "call" and get_callee(get_type(statement.value.func)) not in (zip, enumerate):
        return list(statement.value.args[-1:])
    return list(statement.value.items) if operation in ("build_list", "build_set") else []


def _get_yield_type(iterator: types.Type, yielded: types.Type, from_container: TypeMapping) -> types.Type:
    if isinstance(iterator, types.EnumerateType):
        return types.BaseTuple.from_types(
            [yielded[0], _get_yield_type(iterator.source_type, yielded[1], from_container)]
        )
    if isinstance(iterator, types.ZipType):
        pairs = zip(iterator.source_types, yielded, strict=True)
        return types.BaseTuple.from_types([_get_yield_type(*pair, from_container) for pair in pairs])
    if isinstance(iterator, types.NumpyNdEnumerateType):
        return types.BaseTuple.from_types([yielded[0], to_numpy_type(yielded[1])])
    if isinstance(iterator, types.ArrayIterator | types.NumpyFlatType):
        return to_numpy_type(yielded)
    return from_container(yielded) if can_hold_numbers(iterator) else yielded


def _get_call_mapping(call: ir.Expr, get_type: TypeLookup, from_container: TypeMapping) -> TypeMapping:
    callee_type = get_type(call.func)
    if (dispatcher := _get_dispatcher(callee_type)) is not None:
        is_boxed = (
            not isinstance(callee_type, types.BoundFunction) and get_arithmetic(dispatcher) is not Arithmetic.PYTHON
        )
        return to_python_type if is_boxed else _keep_type
    if isinstance(callee_type, types.BoundFunction):
        name = str(callee_type.typing_key[-1] if isinstance(callee_type.typing_key, tuple) else callee_type.typing_key)
        if _is_container(callee_type):
            return from_container if name.endswith(("pop", "get", "setdefault", "popitem")) else _keep_type
        if isinstance(callee_type.this, types.NumPyRandomGeneratorType):
            options = call.args[0] if call.args else dict(call.kws).get("a")
            is_element = name == "choice" and options is not None and not _is_integer(get_type(options))
            return to_numpy_type if is_element or name == "integers" else to_python_type
        is_numpy = isinstance(callee_type.this, types.Array | types.Number | types.Function)
        return to_numpy_type if is_numpy and not name.endswith("item") else to_python_type
    callee = get_callee(callee_type)
    if callee in _PASS_THROUGH:
        return to_numpy_type if has_numpy_scalars(get_type([*call.args, call.vararg][0])) else from_container
    if callee in _PYTHON_RESULTS or getattr(callee, "__module__", None) in _PYTHON_MODULES:
        return _keep_type
    return _keep_type if isinstance(callee_type, types.NamedTupleClass) else to_numpy_type


def get_result_mapping(expression: ir.Expr, get_type: TypeLookup, *, reads_numpy_scalars: bool) -> TypeMapping:
    """From the type that numba gives `expression` to the type that it has in Python.

    `reads_numpy_scalars` says whether the lists, sets and dicts among its operands contain NumPy scalars.
    """
    from_container = to_numpy_type if reads_numpy_scalars else _keep_type
    if expression.op == "call":
        return _get_call_mapping(expression, get_type, from_container)
    if expression.op in ("binop", "inplace_binop", "unary"):
        has_arrays = any(isinstance(get_type(variable), types.Array) for variable in expression.list_vars())
        is_test = expression.fn in (operator.contains, operator.is_, operator.is_not, operator.not_)
        return to_numpy_type if has_arrays and not is_test else _keep_type
    if expression.op not in ("getitem", "static_getitem", "exhaust_iter", "iternext", "getattr"):
        return _keep_type
    source = get_type(expression.value)
    source = source.type if isinstance(source, types.Optional) else source
    if expression.op == "iternext":
        return lambda pair: types.Pair(_get_yield_type(source, pair.first_type, from_container), pair.second_type)
    if expression.op == "getattr":
        return to_numpy_type if expression.attr in ("real", "imag") and has_numpy_scalars(source) else _keep_type
    return to_numpy_type if isinstance(source, types.Array | types.NumpyFlatType) else from_container


def get_constant_type(value: Any, numba_type: types.Type) -> types.Type:
    """The type of a global or an option."""
    if isinstance(value, tuple) and isinstance(numba_type, types.BaseTuple):
        members = [get_constant_type(*pair) for pair in zip(value, numba_type, strict=True)]
        return numba_type if members == list(numba_type) else types.BaseTuple.from_types(members, type(value))
    return to_numpy_type(numba_type) if isinstance(value, np.generic) else numba_type
