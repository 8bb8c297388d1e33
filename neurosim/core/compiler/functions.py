"""The decorators of free functions, `kernel` and `elementwise`, and calls from Python to compiled code."""

import dataclasses
import enum
import functools
import types
import weakref
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar, cast, overload

import numpy as np
from numba.core import errors
from numba.core.dispatcher import Dispatcher

from neurosim.core.compiler.arithmetic.scalar_types import wrap_argument
from neurosim.core.compiler.cache import OutdatedCodeError
from neurosim.core.compiler.declarations import (
    Arithmetic,
    CompileFlags,
    Elementwise,
    KernelDeclaration,
    get_arithmetic,
    is_built_in_function,
)
from neurosim.core.compiler.diagnostics import make_compile_error
from neurosim.core.compiler.dispatchers import DispatcherFactory

F = TypeVar("F", bound=Callable[..., Any])


def load_dispatcher_factory() -> DispatcherFactory:
    """Import the passes and the overloads on first use, so that ``import neurosim`` doesn't."""
    from neurosim.core.compiler.pipeline import Pipeline

    return Pipeline.dispatcher_factory


def wrap_dispatcher(dispatcher: Any) -> Callable[..., Any]:
    """The function that Python calls. Under Python's arithmetic it distinguishes NumPy scalars from Python numbers."""

    def call_dispatcher(*args: Any, **kwargs: Any) -> Any:
        return dispatcher(*map(wrap_argument, args), **{name: wrap_argument(value) for name, value in kwargs.items()})

    return call_dispatcher if get_arithmetic(dispatcher) is Arithmetic.PYTHON else dispatcher


class Kernel(KernelDeclaration):
    """A function that runs compiled, whether Python or compiled code calls it."""

    _user_kernels: ClassVar[weakref.WeakSet["Kernel"]] = weakref.WeakSet()

    def __init__(self, function: Callable[..., Any], flags: CompileFlags) -> None:
        super().__init__(function, flags)
        if not is_built_in_function(function):
            self._user_kernels.add(self)

    @classmethod
    def invalidate_user_kernels(cls) -> None:
        """Make users' kernels read their globals again, as the steps that call them do."""
        for user_kernel in list(cls._user_kernels) if cls._user_kernels else ():
            vars(user_kernel).pop("dispatcher", None)

    @functools.cached_property
    def dispatcher(self) -> Callable[..., Any]:
        factory = load_dispatcher_factory()
        return wrap_dispatcher(factory.get_function_dispatcher(self.py_func, self.flags, from_python=True))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return self.dispatcher(*args, **kwargs)
        except OutdatedCodeError:
            vars(self).pop("dispatcher", None)
            return self(*args, **kwargs)
        except errors.NumbaError as error:
            raise make_compile_error(error, self.py_func.__name__, "remove its @ns.kernel") from None


@overload
def kernel(function: F, /) -> F: ...
@overload
def kernel(*, checked: bool = True, fastmath: bool = False, inline: bool = False) -> Callable[[F], F]: ...
def kernel(function: Any = None, /, *, checked: bool = True, fastmath: bool = False, inline: bool = False) -> Any:
    """Compile a free function, with the same rules and disk cache as a step.

    Use it as ``@kernel`` or as ``@kernel(checked=False)``. Steps, other kernels and Python can call the result. It is
    compiled at the first call with each combination of argument types, with its own flags and not its caller's.

    Parameters
    ----------
    function
        The function. The globals and closure variables that it reads become constants.
    checked
        Whether to raise errors for an index out of bounds, an unassigned local variable, and an overflow or a division
        by zero of Python numbers, as for `Component`.
    fastmath
        Whether floating-point operations may be reordered and fused, as for `Component`. NaN and infinity propagate
        either way.
    inline
        Whether to force the inlining of the function into its compiled callers.

    Returns
    -------
    Callable
        The compiled function, or a decorator if `function` is omitted. A call raises `CompileError` if the function
        can't be compiled for its arguments.
    """
    flags = CompileFlags(checked, fastmath, inline)
    return Kernel(function, flags) if function else functools.partial(Kernel, flags=flags)


def elementwise(function: F) -> F:
    """Mark a function of one number as applying to each element of an array: ``f(u)[i] = f(u[i])``.

    Compiled code fuses the call with the surrounding array expression, so ``self.x += f(self.u)`` is a single loop
    with no temporary array. It is compiled with its caller's flags.

    Parameters
    ----------
    function
        A function from one number to one number. Python calls it with the entire array, so it must be written with
        NumPy's operations: ``np.where``, for example, instead of ``if``.

    Returns
    -------
    Callable
        A function that takes a number or an array of any shape, and returns a result of the same shape.
    """
    return cast(F, Elementwise(function))


_OPTION_TYPES = (
    *(str, bytes, enum.Enum, np.dtype, type),
    *(types.FunctionType, np.ufunc, type(np.sum), Kernel, Elementwise, Dispatcher),
)


def is_option(value: Any) -> bool:
    """Whether a value is immutable, so that compiled code may treat it as a constant."""
    if isinstance(value, tuple):
        return all(is_option(item) or isinstance(item, int | float | complex | np.number) for item in value)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return value.__dataclass_params__.frozen and is_option(  # type: ignore[attr-defined]
            tuple(getattr(value, field.name) for field in dataclasses.fields(value))
        )
    if isinstance(value, functools.partial):
        return is_option((value.func, *value.args, *value.keywords.values()))
    if isinstance(value, types.BuiltinFunctionType):  # math.sin is immutable, but [].append is bound to a list.
        return value.__self__ is None or isinstance(value.__self__, types.ModuleType)
    return value is None or isinstance(value, _OPTION_TYPES)
