# mypy: allow-untyped-defs
"""Conversion and broadcasting of the arguments that the generator's methods share.

numba requires an overload and its implementation to have identical signatures, so overloads have no annotations.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from numba import types
from numba.core import errors
from numba.core.typing.npydecl import parse_dtype
from numba.cpython.unsafe.tuple import tuple_setitem
from numba.np.numpy_support import from_dtype

from neurosim.core.compiler.draws.generator import define_function, define_generic

_SCALARS = (types.Integer, types.Float, types.Boolean, int, float)


def get_default(argument: Any) -> Any:
    """The default value of an omitted argument, which numba passes in two forms, or else the argument's type."""
    return argument.value if isinstance(argument, types.Omitted) else argument


def is_none(argument: Any) -> bool:
    return get_default(argument) is None or isinstance(argument, types.NoneType)


def is_scalar(argument: Any) -> bool:
    """Whether a parameter is a real number or an array of no dimensions."""
    return isinstance(get_default(argument), _SCALARS) or getattr(argument, "ndim", None) == 0


def get_element_type(name: str, argument: Any) -> types.Type:
    """The type of the elements of the parameter `name`, which must be real numbers."""
    element = get_default(argument)
    while isinstance(element, types.Array | types.List | types.BaseTuple):
        is_tuple = isinstance(element, types.BaseTuple)
        element = max(element, key=lambda t: isinstance(t, types.Float), default=None) if is_tuple else element.dtype
    if not isinstance(element, _SCALARS):
        raise errors.TypingError(f"{name} must be a real number or an array of real numbers, not {argument}")
    return element


def get_option(name: str, argument: Any, choices: Collection[str]) -> str:
    """The value of the string argument `name`, which must be a constant."""
    value = getattr(argument, "literal_value", get_default(argument))
    if value not in choices:
        raise errors.TypingError(f"{name} must be one of the constants {', '.join(map(repr, choices))}")
    return str(value)


def resolve_dtype(argument: Any) -> types.Type:
    """The element type that a ``dtype`` argument denotes."""
    argument = get_default(argument)
    if isinstance(argument, types.Function):  # One of the built-ins float, int and bool.
        argument = argument.typing_key
    dtype = from_dtype(np.dtype(argument)) if isinstance(argument, type) else parse_dtype(argument)
    if dtype is None:
        raise errors.TypingError(f"dtype must be a constant, such as np.float32, not {argument}")
    return dtype


@define_generic
def convert_parameter(value):
    """A number for a scalar parameter, and an array for any other."""
    if not is_scalar(value):
        return (lambda value: value) if isinstance(value, types.Array) else (lambda value: np.array(value))
    return (lambda value: value[()]) if isinstance(value, types.Array) else (lambda value: value)


@define_generic
def convert_size(size):
    """`size` as a tuple of np.intp. It is empty for None."""
    if is_none(size):
        return lambda size: ()
    if isinstance(size, types.Integer):
        return lambda size: (np.intp(size),)
    if not (isinstance(size, types.BaseTuple) and all(isinstance(length, types.Integer) for length in size)):
        raise errors.TypingError(f"size must be None, an integer or a tuple of integers, not {size}")
    return (lambda size: (np.intp(size[0]), *convert_size(size[1:]))) if len(size) else (lambda size: ())


@define_function
def _merge_shapes(longer: Any, shorter: Any) -> Any:
    for axis in range(-len(shorter), 0):
        if longer[axis] == 1:
            longer = tuple_setitem(longer, len(longer) + axis, shorter[axis])
        elif shorter[axis] != 1 and shorter[axis] != longer[axis]:
            raise ValueError("shape mismatch: the parameters and size of a random draw do not broadcast to one shape")
    return longer


@define_generic
def broadcast_shapes(first, second):
    """As NumPy's function, for two shapes. numba's version takes about a second to compile."""
    if len(first) < len(second):
        return lambda first, second: broadcast_shapes(second, first)
    return (lambda first, second: _merge_shapes(first, second)) if len(second) else (lambda first, second: first)


@define_generic
def get_result_shape(parameter_shape, size):
    """The shape of a draw whose parameters have been broadcast to `parameter_shape`."""

    def use_size(parameter_shape, size):
        shape = convert_size(size)
        if broadcast_shapes(shape, parameter_shape) != shape:
            raise ValueError("shape mismatch: the parameters of a random draw do not broadcast to its size")
        return shape

    if is_none(size):
        return lambda parameter_shape, size: parameter_shape
    return use_size if len(parameter_shape) else lambda parameter_shape, size: convert_size(size)


@define_function
def count_elements(shape: Any) -> int:
    count = 1
    for length in (1,) + shape:  # noqa: RUF005  (Python 3.14 would iterate over (1, *shape) as a list)
        if length < 0:
            raise ValueError("size must not be negative")
        count *= length
    return count


@define_function
def _repeat_elements(elements: Any, source_shape: Any, shape: Any) -> Any:
    result = np.empty(shape, elements.dtype).ravel()
    for i in range(len(result)):
        remainder, source, stride = i, 0, 1
        for axis in range(-1, -1 - len(source_shape), -1):
            if source_shape[axis] != 1:
                source += remainder % shape[axis] * stride
            remainder //= shape[axis]
            stride *= source_shape[axis]
        result[i] = elements[source]
    return result


@define_generic
def broadcast_flat(parameter, shape):
    """An array's elements, broadcast to `shape` and flattened. A number is returned unchanged."""

    def broadcast_array(parameter, shape):
        elements = parameter.ravel()
        return (
            elements if len(elements) == count_elements(shape) else _repeat_elements(elements, parameter.shape, shape)
        )

    return broadcast_array if isinstance(parameter, types.Array) else lambda parameter, shape: parameter


@define_generic
def get_element(parameter, index):
    """One element of a result of `broadcast_flat`."""
    if isinstance(parameter, types.Array):
        return lambda parameter, index: parameter[index]
    return lambda parameter, index: parameter


@define_generic
def get_shape(parameter):
    return (lambda parameter: parameter.shape) if isinstance(parameter, types.Array) else (lambda parameter: ())


@define_generic
def convert_count(value):
    """A real number truncated to an int64. One that has no such value becomes negative, which no count may be."""
    if isinstance(value, types.Float):
        return lambda value: np.int64(value) if abs(value) < 2.0**63 else np.int64(-1)
    return lambda value: np.int64(value)
