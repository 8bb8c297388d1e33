"""Typing and lowering of attribute access on a frame: fields, methods, properties and constants."""

import functools
import inspect
from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import errors, imputils
from numba.core.typing.templates import AbstractTemplate, AttributeTemplate
from numba.extending import infer_getattr

from neurosim.core.compiler.declarations import CompileFlags
from neurosim.core.compiler.dispatchers import emit_dispatcher_call
from neurosim.core.compiler.types.frames import Frame, load_field
from neurosim.core.util.errors import suggest_name
from neurosim.core.util.introspection import find_mro_index

MISSING = object()


def make_super_name(name: str, mro_index: int) -> str:
    """The attribute name that encodes ``super().name`` in the class at `mro_index` of the method resolution order."""
    return f"{name}@{mro_index + 1}"


def find_member(frame: Frame, name: str) -> tuple[Any, int]:
    """An option or a class attribute, or else `MISSING`; and the MRO index of the class that defines it."""
    layout = frame.layout
    if name in layout.options:
        return layout.options[name], 0
    name, _, start = name.partition("@")
    is_shadowed = not start and name in layout.unsupported_types
    if is_shadowed or (mro_index := find_mro_index(layout.cls, name, int(start or 0))) is None:
        return MISSING, 0
    return vars(layout.cls.__mro__[mro_index])[name], mro_index


def is_method(frame: Frame, name: str) -> bool:
    return name not in frame.layout.options and inspect.isfunction(find_member(frame, name)[0])


def get_method_dispatcher(frame: Frame, name: str, *, get_current_frame: Callable[[], Frame] | None = None) -> Any:
    """The dispatcher of a method or of a property's getter, with the flags of the class that defines it.

    One that Python calls may compile at any later time, so it needs `get_current_frame` to detect changed globals.
    """
    value, mro_index = find_member(frame, name)
    function = value.fget if isinstance(value, property) else value
    # A method that inspects its class can't be compiled, and provides a generator of an equivalent for each layout.
    if generate_function := getattr(function, "generate_for_layout", None):
        function = generate_function(frame.layout)
    schema = vars(frame.layout.cls.__mro__[mro_index]).get("__schema__")
    flags = schema.flags if schema else CompileFlags()

    def describe_method() -> object:
        return (get_current_frame() if get_current_frame else frame).name, mro_index, name.partition("@")[0]

    return frame.dispatcher_factory.get_dispatcher(
        function, flags, describe_method, from_python=get_current_frame is not None, mro_index=mro_index
    )


@functools.cache
def _make_bound_method_type(frame: Frame, dispatcher: Any) -> types.BoundFunction:
    class MethodTemplate(AbstractTemplate):
        key = dispatcher, frame

        def generic(self, args: Any, kws: Any) -> Any:
            return types.Dispatcher(dispatcher).get_call_type(self.context, (frame, *args), kws).as_method()

    @imputils.lower_builtin(MethodTemplate.key, Frame, types.VarArg(types.Any))
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_dispatcher_call(context, builder, dispatcher, signature.args, args)

    return types.BoundFunction(MethodTemplate, frame)


@infer_getattr
class _FrameAttributeTemplate(AttributeTemplate):
    key = Frame

    def generic_resolve(self, frame: Frame, name: str) -> types.Type:
        if name in frame.fields:
            return frame.fields[name]
        value, _ = find_member(frame, name)
        if value is MISSING:
            raise errors.TypingError(_format_attribute_error(frame, name.partition("@")[0]))
        if is_method(frame, name):
            return _make_bound_method_type(frame, get_method_dispatcher(frame, name))
        if isinstance(value, property):
            getter = types.Dispatcher(get_method_dispatcher(frame, name))
            return getter.get_call_type(self.context, (frame,), {}).return_type
        return self.context.resolve_value_type(value)


def _format_attribute_error(frame: Frame, name: str) -> str:
    layout = frame.layout
    if name in layout.unsupported_types:
        return (
            f"{layout.cls.__name__}.{name} is of type {layout.unsupported_types[name]}, which compiled code "
            "can't use; make it an array, a number, a tuple, a frozen dataclass or an ns.Component"
        )
    hint = suggest_name(name, [*layout.field_types, *layout.options])
    return f"{layout.cls.__name__} has no field {name!r}; __init__ must set each one. {hint}"


@imputils.lower_getattr_generic(Frame)
def _load_attribute(context: Any, builder: Any, frame: Frame, pointer: Any, name: str) -> Any:
    if name in frame.fields:
        return load_field(context, builder, frame, pointer, name)
    value, _ = find_member(frame, name)
    if isinstance(value, property):
        return emit_dispatcher_call(context, builder, get_method_dispatcher(frame, name), (frame,), (pointer,))
    return context.get_constant_generic(builder, context.typing_context.resolve_value_type(value), value)
