"""The table of overridden library functions, and the selection of an implementation for one call.

An override is a *selector*: a function with the library function's parameters, called at compile time with the numba
type of each argument. It returns the implementation, or None to leave the call to numba. The implementation is a
Python function, a `Composite` or an intrinsic, and receives only the arguments that its own parameters name; a
parameter that names none receives None. A selector may also return the implementation and a dict that maps its
parameters to other names.
"""

import dataclasses
import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, TypeVar

import numba
from numba import types
from numba.core import compiler
from numba.core.dispatcher import Dispatcher
from numba.extending import _Intrinsic

from neurosim.core.compiler.arithmetic.scalar_types import to_numba_type
from neurosim.core.compiler.declarations import CompileFlags, Composite
from neurosim.core.compiler.dispatchers import DispatcherFactory
from neurosim.core.util.introspection import get_closure_variables

Selector = TypeVar("Selector", bound=Callable[..., Any])

#: For each prefix of a qualified name, the module. One that is not imported can't be in use.
_MODULES = {
    "np": "numpy",
    "np.linalg": "numpy.linalg",
    "np.fft": "numpy.fft",
    "scipy.special": "scipy.special",
    "scipy.linalg": "scipy.linalg",
    "scipy.signal": "scipy.signal",
    "scipy.ndimage": "scipy.ndimage",
    "math": "math",
    "operator": "operator",
}
SELECTORS: dict[str, Callable[..., Any]] = {}
#: For each name, the selector's parameters whose types tell a Python number from a NumPy scalar.
VARIANT_PARAMETERS: dict[str, Sequence[str]] = {}
#: Uses numba's own pipeline, without this package's passes.
_NUMBA_DISPATCHER_FACTORY = DispatcherFactory(compiler.Compiler)


def register_override(*names: str, variant_parameters: Sequence[str] = ()) -> Callable[[Selector], Selector]:
    """Register a selector under qualified `names`, such as ``np.sum``, ``ndarray.sum`` or ``ufunc.at``.

    A method's receiver is the first argument. A keyword-only parameter `flags` receives the caller's `CompileFlags`.
    If the implementation doesn't take a given ``out`` argument, its result is copied there. Numbers have numba's
    types, except in the `variant_parameters`, which have those of `arithmetic.scalar_types`.
    """

    def register_selector(selector: Selector) -> Selector:
        SELECTORS.update(dict.fromkeys(names, selector))
        if variant_parameters:
            VARIANT_PARAMETERS.update(dict.fromkeys(names, variant_parameters))
        return selector

    return register_selector


def get_qualified_name(function: Any) -> str | None:
    """The name under which a library exports `function`."""
    name = getattr(function, "__name__", None)
    if callable(function) and isinstance(name, str):
        for prefix, module in _MODULES.items():
            if getattr(sys.modules.get(module), "__dict__", {}).get(name) is function:
                return f"{prefix}.{name}"
    return None


def _describe_closure(value: Any) -> Any:
    """Data that distinguishes the closures of one function. The cache key covers this package's source already."""
    if isinstance(value, Dispatcher):
        return value.py_func.__qualname__
    if isinstance(value, _Intrinsic):
        return _describe_closure(value._defn)
    if dataclasses.is_dataclass(value):
        return type(value).__name__, [*map(_describe_closure, vars(value).values())]
    if not isinstance(value, FunctionType):
        return get_qualified_name(value) or repr(value)  # The repr of a library function has its address.
    code, variables = value.__code__, get_closure_variables(value)
    return (
        value.__module__,
        code.co_firstlineno,
        code.co_code,
        code.co_names,
        [constant for constant in code.co_consts if not isinstance(constant, CodeType)],
        [_describe_closure(v) for v in variables.values()],
    )


def compile_function(function: Callable[..., Any], *, fastmath: bool = False, inline: bool = False) -> Any:
    """A dispatcher with numba's own semantics and no bounds checks, cached on disk so that all steps share its code."""
    flags, description = CompileFlags(checked=False, fastmath=fastmath, inline=inline), _describe_closure(function)
    return _NUMBA_DISPATCHER_FACTORY.get_dispatcher(function, flags, lambda: description)


def compile_composite(composite: Composite, dispatcher_factory: DispatcherFactory) -> Any:
    flags, description = CompileFlags(arithmetic=composite.arithmetic), _describe_closure(composite.function)
    return dispatcher_factory.get_dispatcher(composite.function, flags, lambda: description)


def _remove_literals(value_type: types.Type) -> types.Type:
    if isinstance(value_type, types.BaseAnonymousTuple):
        return types.BaseTuple.from_types([_remove_literals(member) for member in value_type])
    return value_type if isinstance(value_type, types.LiteralList) else types.unliteral(value_type)


class Selection(NamedTuple):
    """An implementation, with the types of all the selector's arguments."""

    selector: Callable[..., Any]
    function: Any
    #: For each parameter of `function`, the name of its argument, or a tuple of the names to pack.
    parameters: tuple[Any, ...]
    argument_types: dict[str, types.Type]

    def get_argument_type(self, name: Any) -> types.Type:
        """Without literals, so that one compiled implementation serves all values."""
        if isinstance(name, tuple):
            return types.BaseTuple.from_types([*map(self.get_argument_type, name)])
        return _remove_literals(self.argument_types.get(name, types.none))

    @property
    def copies_to_output(self) -> bool:
        return isinstance(self.argument_types.get("out"), types.Array) and "out" not in self.parameters


def bind_arguments(selector: Callable[..., Any], args: Sequence[Any], keywords: Any) -> dict[str, Any]:
    """The given arguments, by parameter name."""
    return dict(inspect.signature(selector).bind(*args, **dict(keywords)).arguments)


def get_default(selector: Callable[..., Any], name: str) -> Any:
    return getattr(inspect.signature(selector).parameters.get(name), "default", None)


@functools.cache
def select_implementation(
    name: str,
    args: tuple[types.Type, ...],
    keywords: tuple[tuple[str, types.Type], ...],
    flags: CompileFlags,
    dispatcher_factory: DispatcherFactory,
) -> Selection | None:
    selector = SELECTORS[name]
    try:
        supplied = bind_arguments(selector, args, keywords)
    except TypeError:
        return None
    argument_types: dict[str, Any] = {}
    for key, parameter in inspect.signature(selector).parameters.items():
        if parameter.kind is parameter.VAR_POSITIONAL:
            argument_types[key] = types.BaseTuple.from_types([types.unliteral(t) for t in supplied.get(key, ())])
        elif key in supplied:
            keeps_variants = key in VARIANT_PARAMETERS.get(name, ())
            argument_types[key] = supplied[key] if keeps_variants else to_numba_type(supplied[key])
        else:
            default = parameter.default
            argument_types[key] = flags if key == "flags" else types.maybe_literal(default) or numba.typeof(default)
    output_type = argument_types.get("out", types.none)
    if output_type != types.none and not (isinstance(output_type, types.Array) and output_type.mutable):
        return None
    call = inspect.BoundArguments(inspect.signature(selector), argument_types)
    function = selector(*call.args, **call.kwargs)
    if function is None:
        return None
    function, renamings = function if isinstance(function, tuple) else (function, {})
    if isinstance(function, Composite):
        function = compile_composite(function, dispatcher_factory)
    if isinstance(function, _Intrinsic):
        parameters = tuple(inspect.signature(function._defn).parameters)[1:]
    else:
        function = function if isinstance(function, Dispatcher) else compile_function(function)
        parameters = tuple(inspect.signature(function.py_func).parameters)
    return Selection(selector, function, tuple(renamings.get(key, key) for key in parameters), argument_types)
