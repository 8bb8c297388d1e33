"""What the passes need to know of a function that is to be compiled: its flags, and how it has been decorated."""

import dataclasses
import enum
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from neurosim.core.util.introspection import is_built_in_module


class Arithmetic(enum.Enum):
    """The rules for operators on scalars. Arrays have NumPy's rules under each."""

    #: Python's and NumPy's, as when the function is interpreted.
    PYTHON = enum.auto()
    #: numba's, which compute in 64 bits; neurosim's own kernels are written for them. A 64-bit scalar is weakly typed.
    MACHINE = enum.auto()
    #: For a function that the user has decorated with numba: the same, but no scalar is weakly typed.
    NUMBA = enum.auto()


class CompileFlags(NamedTuple):
    checked: bool = True
    fastmath: bool = False
    inline: bool = False
    arithmetic: Arithmetic = Arithmetic.PYTHON


def get_arithmetic(dispatcher: Any) -> Arithmetic:
    flags = getattr(getattr(dispatcher, "py_func", None), "flags", None)  # An objmode block has no function.
    return flags.arithmetic if isinstance(flags, CompileFlags) else Arithmetic.NUMBA


def is_built_in_function(function: Callable[..., Any]) -> bool:
    return is_built_in_module(function.__globals__.get("__name__", ""))


class _DecoratedFunction:
    """It has the name and docstring of its function, and is pickled by that name."""

    def __init__(self, function: Callable[..., Any]) -> None:
        functools.update_wrapper(cast(Any, self), function)
        self.py_func = function

    def __reduce__(self) -> Any:
        return self.py_func.__qualname__


class KernelDeclaration(_DecoratedFunction):
    """A function that is compiled with its own `flags`, whatever those of its caller."""

    def __init__(self, function: Callable[..., Any], flags: CompileFlags) -> None:
        super().__init__(function)
        self.flags = flags._replace(arithmetic=Arithmetic.MACHINE) if is_built_in_function(function) else flags


class Elementwise(_DecoratedFunction):
    """A function of one number that is mapped over arrays."""

    def __call__(self, values: Any) -> Any:
        return self.py_func(values)


@dataclasses.dataclass(frozen=True)
class Composite:
    """An implementation of a library function that calls other library functions, and so needs all the passes.

    It has bounds checks, fused array expressions and the overrides of `overloads`. A selector may return it, and
    another composite may call it.
    """

    function: Callable[..., Any]
    arithmetic: Arithmetic = Arithmetic.MACHINE
