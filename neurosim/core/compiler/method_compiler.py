"""Compiles a method for a layout."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from numba import types
from numba.core import errors

from neurosim.core.compiler.cache import OutdatedCodeError
from neurosim.core.compiler.cache_key import DependencyWalker, compute_key, compute_variable_key, is_library
from neurosim.core.compiler.diagnostics import make_compile_error
from neurosim.core.compiler.functions import Kernel, load_dispatcher_factory, wrap_dispatcher
from neurosim.core.compiler.types.attributes import get_method_dispatcher, is_method
from neurosim.core.compiler.types.frames import Frame, Layout, make_numba_type
from neurosim.core.util.errors import CompileError
from neurosim.core.util.introspection import get_defining_module

#: The methods that ``@`` calls implicitly.
_OPERATOR_METHODS = ("__matmul__", "__rmatmul__")


class _FrameArgument:
    """A frame as an argument from Python."""

    def __init__(self, frame: Frame, address: int) -> None:
        self._numba_type_, self.address = frame, address


def _iter_layouts(layout: Layout) -> Iterator[Layout]:
    yield layout
    for field_type in layout.field_types.values():
        if isinstance(field_type, Layout):
            yield from _iter_layouts(field_type)


def _make_frame(layout: Layout, names: tuple[str, ...]) -> Frame:
    """The type whose name identifies the layout, and the options and code that are reachable by `names`."""
    fields = {
        name: _make_frame(field_type, names) if isinstance(field_type, Layout) else make_numba_type(field_type)
        for name, field_type in layout.field_types.items()
    }
    options = [item for item in layout.options.items() if item[0] in names]
    unsupported = [item for item in layout.unsupported_types.items() if item[0] in names]
    roles = list(layout.cls.__schema__.roles.items())  # type: ignore[attr-defined]
    dependencies = layout.cls, roles, options, unsupported, list(fields.items())
    key = compute_key(DependencyWalker().describe_completely(dependencies, names))
    return Frame.define_type(f"{layout.cls.__name__}_{key}", layout, fields, load_dispatcher_factory())


@functools.cache  # A frame's name identifies all of its code, so the address can't become stale.
def _compile_method(frame: Frame, method: str, has_argument: bool) -> int:
    layout, label = frame.layout, f"{frame.layout.cls.__name__}.{method}"
    code = getattr(getattr(layout.cls, method), "__code__", None)
    if code is None or not is_method(frame, method) or code.co_argcount != 1 + has_argument:
        raise CompileError(f"{label} must be a plain method that takes only self; inputs arrive through ports")
    dispatcher, signature = get_method_dispatcher(frame, method), (frame, types.intp)[: 1 + has_argument]
    try:
        dispatcher.compile(signature)
    except errors.NumbaError as error:
        hint = f"run the class as plain Python: class {layout.cls.__name__}(ns.Component, compiled=False)"
        raise make_compile_error(error, label, hint) from None
    result = dispatcher.overloads[signature]
    if result.signature.return_type != types.none:
        raise CompileError(f"{label} must not return a value; store it in an Output instead")
    return int(result.library.get_pointer_to_function(result.fndesc.llvm_func_name))


def _analyse_method(layout: Layout, method: str) -> tuple[Frame, dict[tuple[int, str], Any]]:
    """The frame for the current values of the variables that the method reads, and those variables."""
    layouts, walker = list(_iter_layouts(layout)), DependencyWalker([method, *_OPERATOR_METHODS])
    # A string may be the argument of getattr.
    options = [v for nested in layouts for v in nested.options.values() if callable(v) or isinstance(v, str | tuple)]
    names = walker.find_reachable_names([*(nested.cls for nested in layouts), *options])
    return _make_frame(layout, names), walker.variables


def _has_static_code(layout: Layout) -> bool:
    """Whether all its classes and functions are installed code, which doesn't change during the process.

    Unlike `is_built_in_module`, which selects semantics, this includes the libraries and the scenarios.
    """
    values = (value for nested in _iter_layouts(layout) for value in (nested.cls, *nested.options.values()))
    return all(
        is_library(value) or get_defining_module(value).startswith("neurosim.") for value in values if callable(value)
    )


class _CompiledMethod:
    """A method as a function of the frame's address and the method's other arguments."""

    def __init__(self, layout: Layout, method: str, frame: Frame) -> None:
        self._layout, self._method = layout, method
        self._bind_frame(frame)

    def _bind_frame(self, frame: Frame) -> None:
        self._frame = frame
        dispatcher = get_method_dispatcher(frame, self._method, get_current_frame=self._get_current_frame)
        self._dispatcher = wrap_dispatcher(dispatcher)

    def _get_current_frame(self) -> Frame:
        return self._frame if _has_static_code(self._layout) else _analyse_method(self._layout, self._method)[0]

    def __call__(self, address: int, /, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._dispatcher(_FrameArgument(self._frame, address), *args, **kwargs)
        except OutdatedCodeError:
            self._bind_frame(self._get_current_frame())
            return self(address, *args, **kwargs)
        except errors.NumbaError as error:
            label = f"{self._layout.cls.__name__}.{self._method}"
            raise make_compile_error(error, label, "call it without ns.compiled") from None


class Compiler:
    """Compiles each method with the values that its globals have at the first request. A new Compiler reads them again.

    All of its code has one value for each variable. So if a further method or layout reads a variable that has changed
    since earlier code read it, the earlier code is discarded.

    Attributes
    ----------
    revision
        How many times code has been discarded. Addresses from an earlier revision must be requested again.
    """

    #: Shared by all compilers, for the layouts with static code.
    _static_frames: ClassVar[dict[tuple[Layout, str], Frame]] = {}
    _static_callables: ClassVar[dict[tuple[Layout, str], Callable[..., Any]]] = {}

    def __init__(self) -> None:
        self.revision = 0
        self._discard_code()

    def _discard_code(self) -> None:
        Kernel.invalidate_user_kernels()
        self._variable_keys: dict[tuple[int, str], str] = {}
        self._addresses: dict[tuple[Layout, str], int] = {}
        self._callables: dict[tuple[Layout, str], Callable[..., Any]] = {}

    def _get_frame(self, layout: Layout, method: str) -> Frame:
        if frame := self._static_frames.get((layout, method)):
            return frame
        frame, variables = _analyse_method(layout, method)
        if _has_static_code(layout):
            return self._static_frames.setdefault((layout, method), frame)
        keys = {variable: compute_variable_key(value) for variable, value in variables.items()}
        if any(self._variable_keys.get(variable, key) != key for variable, key in keys.items()):
            self._discard_code()
            self.revision += 1
        self._variable_keys |= keys
        return frame

    def get_address(self, layout: Layout, method: str, *, argument: bool = False) -> int:
        """The entry address of ``method(self)``, or with `argument` of ``method(self, integer)``."""
        if (layout, method) not in self._addresses:
            self._addresses[layout, method] = _compile_method(self._get_frame(layout, method), method, argument)
        return self._addresses[layout, method]

    def get_callable(self, layout: Layout, method: str) -> Callable[..., Any]:
        """The method as a function of the frame's address and the method's other arguments."""
        key = layout, method
        if not (function := self._static_callables.get(key) or self._callables.get(key)):
            function = _CompiledMethod(layout, method, self._get_frame(layout, method))
            (self._static_callables if key in self._static_frames else self._callables)[key] = function
        return function
