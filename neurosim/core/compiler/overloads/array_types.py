"""Compile-time questions about the arguments of library functions."""

from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np
from numba import types
from numba.core import errors
from numba.np.numpy_support import as_dtype

NUMBERS = (types.Number, types.Boolean)
#: A list display whose members have different types is stored as a tuple is.
TUPLES = (types.BaseAnonymousTuple, types.BaseNamedTuple, types.LiteralList)


def iter_leaves(value_type: types.Type, depth: int = 0) -> Iterator[tuple[types.Type, int]]:
    """The element type and the total number of dimensions at each leaf of nested lists, tuples and arrays."""
    if isinstance(value_type, types.Array):
        yield value_type.dtype, depth + value_type.ndim
    elif isinstance(value_type, types.List):
        yield from iter_leaves(value_type.dtype, depth + 1)
    elif isinstance(value_type, TUPLES):
        for member in value_type.types:
            yield from iter_leaves(member, depth + 1)
    else:
        yield (value_type.dtype if isinstance(value_type, types.IntEnumMember) else types.unliteral(value_type)), depth


def is_array_like(*value_types: types.Type) -> bool:
    """Whether each type is a number, an array of numbers, or lists and tuples of those with one depth."""
    all_leaves = [list(iter_leaves(value_type)) for value_type in value_types]
    are_numbers = all(isinstance(element, NUMBERS) for leaves in all_leaves for element, _ in leaves)
    return are_numbers and all(len({ndim for _, ndim in leaves}) == 1 for leaves in all_leaves)


def get_ndim(value_type: types.Type) -> int:
    return next(iter_leaves(value_type))[1]


def get_dtype(*value_types: types.Type) -> types.Type:
    """The common dtype of array-likes."""
    elements = [element for value_type in value_types for element, _ in iter_leaves(value_type)]
    return numba.from_dtype(np.result_type(*map(as_dtype, elements)))


def get_result_dtype(function: Callable[..., Any], dtype: types.Type) -> types.Type:
    """The dtype that NumPy's `function` returns for a vector of `dtype`."""
    return numba.from_dtype(np.asarray(function(np.ones(2, as_dtype(dtype)))).dtype)


def parse_dtype(dtype: types.Type, default: types.Type) -> types.Type:
    """The element type that a ``dtype=`` argument names."""
    if is_none(dtype):
        return default
    if isinstance(dtype, types.DTypeSpec):
        return dtype.dtype
    if isinstance(dtype, types.StringLiteral):
        return numba.from_dtype(np.dtype(dtype.literal_value))
    raise errors.TypingError("dtype must be a constant, such as np.float32 or x.dtype")


def is_none(*value_types: types.Type) -> bool:
    return all(isinstance(value_type, types.NoneType) for value_type in value_types)


def is_integer(*value_types: types.Type) -> bool:
    return all(isinstance(value_type, types.Integer) for value_type in value_types)


def is_integer_like(value_type: types.Type, max_ndim: int) -> bool:
    """Whether the type is an array-like of integers with at most `max_ndim` dimensions."""
    return is_array_like(value_type) and is_integer(get_dtype(value_type)) and get_ndim(value_type) <= max_ndim


def get_constant(value_type: types.Type, name: str) -> Any:
    """The value of the argument `name`, which decides the result's type or the algorithm."""
    if is_none(value_type):
        return None
    if not isinstance(value_type, types.Literal):
        raise errors.TypingError(f"{name} must be a constant in compiled code: a literal, a global or an option")
    return value_type.literal_value


def get_length(value_type: types.Type, name: str) -> int:
    """The number of integers in the argument `name`: an integer or a tuple of them."""
    if not is_integer_like(value_type, 1) or isinstance(value_type, types.List | types.Array):
        raise errors.TypingError(f"{name} must be an integer or a tuple of integers")
    return len(value_type.types) if isinstance(value_type, TUPLES) else 1
