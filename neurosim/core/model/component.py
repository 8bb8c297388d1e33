"""The base class of everything that a scheduler steps."""

from __future__ import annotations

import abc
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

import numpy as np

from neurosim.core.compiler import ArrayFieldType, CompileFlags, Layout
from neurosim.core.model import storage
from neurosim.core.model.annotations import Role, get_gradient_name, get_weights_name
from neurosim.core.model.assignment import (
    convert_assignment,
    convert_new_attribute,
    interpreted_step,
    is_assigned_by_step,
    reject_misspelling,
    reject_view,
    to_field_storage,
)
from neurosim.core.model.constraints import check_fields
from neurosim.core.model.schema import Schema, build_schema
from neurosim.core.util.errors import InvalidTypeError, StateError
from neurosim.core.util.type_aliases import Array

_get_raw_attribute = object.__getattribute__


class StructureVersion:
    """Counts the edits that invalidate linked programs, so that a scheduler can rule them out with one comparison.

    The count is global, because a component or a network has no reference to the schedulers that use it.
    """

    count = 0


class FieldObserver(Protocol):
    """What a component notifies when a field is replaced: its `Binding`."""

    is_stale: bool

    def rebind_field(self, name: str, old: Any, new: Any) -> bool: ...


class _ComponentMeta(abc.ABCMeta):
    __instancecheck__ = type.__instancecheck__  # ABCMeta's own is ten times slower, which matters in large graphs.

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        try:
            component = super().__call__(*args, **kwargs)
        except TypeError as error:
            if error.__traceback__ and error.__traceback__.tb_next is None:  # The arguments don't match __init__.
                raise InvalidTypeError(str(error)) from None
            raise
        finalise_ports(component)
        if type(component).__schema__.has_named_bounds:  # Each assignment was checked against the constant bounds.
            check_fields(component)
        return component

    @property
    def __signature__(cls) -> inspect.Signature:
        """The constructor's signature, for ``help`` and editors, which would otherwise show that of `__call__`."""
        signature = inspect.signature(cls.__init__)  # type: ignore[misc]
        return signature.replace(parameters=list(signature.parameters.values())[1:], return_annotation=signature.empty)


class Component(metaclass=_ComponentMeta):
    """The base class of a network's nodes: a set of fields, and methods that update them in each tick.

    Every number, array, sparse matrix, random generator and sub-component that is assigned to ``self`` is a field,
    shared with compiled code. Arrays are copied on assignment, so a step updates them in place. A string, enum, None,
    function, tuple or frozen dataclass is an option: a constant in the compiled code. Annotate the ports as `Input`
    and `Output`, and assign them in ``__init__``, which need not call the base class's.

    A tick calls the methods ``step``, ``backward`` and ``learn``, in three phases in that order. All are optional and
    take no arguments. A class that defines ``backward`` gets a field ``grad_<port>`` for each floating-point port.

    The parameters below are keywords of the class statement, as in ``class Cell(Component, checked=False)``.

    Parameters
    ----------
    compiled : bool
        If False, the methods run as ordinary Python and may contain any code. It is inherited, and initially True.
    checked : bool
        If False, the methods that this class defines, and the functions that they call, have no checks for bounds or
        arithmetic errors, and ``prange`` uses threads. The default is True.
    fastmath : bool
        If True, the compiler may reorder floating-point sums in the same code. The default is False.

    Attributes
    ----------
    learning : bool
        While it is False, ``learn`` is skipped. ``step`` may read it too. It is initially True.
    """

    __slots__ = ("__binding__", "__dict__", "__is_constructed__", "__weakref__")

    __schema__: ClassVar[Schema] = Schema()
    learning: bool

    def __init_subclass__(cls, compiled: bool | None = None, checked: bool = True, fastmath: bool = False) -> None:
        super().__init_subclass__()
        is_compiled = cls.__schema__.is_compiled if compiled is None else compiled
        cls.__schema__ = build_schema(cls, is_compiled, CompileFlags(checked, fastmath))

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        if cls.__init__ is object.__init__ and (args or kwargs):
            raise InvalidTypeError(f"{cls.__name__} takes no arguments")
        self = super().__new__(cls)
        set_binding(self, None)
        object.__setattr__(self, "__is_constructed__", False)
        get_raw_fields(self)["learning"] = np.array(True)
        return self

    def reset(self) -> None:
        """Clear the activity and keep the learned parameters. Unless overridden, this zeroes the outputs.

        The scheduler calls it just before `step` in each tick in which the input ``<name>.reset`` is nonzero.
        """
        for name in get_port_names(self, Role.OUTPUT):
            get_raw_fields(self)[name][...] = 0

    def prepare(self) -> None:
        """Validate or allocate fields. It runs as Python, before the first step and after any field changes shape.

        It is also called for a copy, a restored snapshot and a loaded checkpoint, so it must not reinitialise a field
        that is already valid. A class with ``checked=False`` must raise here for every shape that would make its
        methods index out of bounds. The default does nothing.
        """

    def grow(self) -> None:
        """Enlarge the arrays after a step has raised `NeedsRoom`.

        It runs as Python, and must allocate enough capacity for the entire step, which is then restarted. A class
        that raises `NeedsRoom` must override it.
        """
        raise StateError(f"{type(self).__name__} raised NeedsRoom, so it must define grow()")

    if not TYPE_CHECKING:  # Hidden so that a type checker still reports unknown attributes.

        def __getattribute__(self, name):
            value = _get_raw_attribute(self, name)
            if type(value) is np.ndarray and not value.ndim:  # A scalar is a 0-d array, shared with compiled code.
                return value.item() if value.dtype in storage.PYTHON_DTYPES else value[()]
            return value

        def __setattr__(self, name, value):
            cls, fields = type(self), get_raw_fields(self)
            # As in compiled code, a value that a step assigns is checked at the start of the next tick.
            if name in cls.__schema__.ranges and not interpreted_step.is_active:
                value = cls.__schema__.ranges[name].convert_value(f"{cls.__name__}.{name}", value)
            if (
                name == "dt"
                and get_binding(self)
                and not (interpreted_step.is_active or is_assigned_by_step(cls, name))
            ):
                if not np.array_equal(value, fields.get(name)) or value is fields.get(name):
                    invalidate_binding(self)  # The scheduler determines the length of a tick when it links.
            if name not in fields and hasattr(getattr(cls, name, None), "__set__"):
                object.__setattr__(self, name, value)
            elif not _get_raw_attribute(self, "__is_constructed__"):
                reject_view(cls, fields, name, value)
                fields[name] = convert_new_attribute(cls, name, value)
            elif type(old := fields.get(name)) is np.ndarray and old.dtype in storage.DTYPES:
                # `self.x += ...` ends by assigning self.x to itself.
                if value is not old and (new := convert_assignment(cls, name, old, value)) is not old:
                    replace_field(self, name, new)
            elif name not in fields or value is not old:
                reject_misspelling(cls, fields, name)
                replace_field(self, name, convert_new_attribute(cls, name, value))

        def __delattr__(self, name):
            object.__delattr__(self, name)
            invalidate_binding(self)

    def __getstate__(self) -> dict[str, Any]:
        return dict(get_raw_fields(self))

    def __setstate__(self, state: dict[str, Any]) -> None:
        for name, value in state.items():
            get_raw_fields(self)[name] = to_field_storage(type(self), name, value)
        object.__setattr__(self, "__is_constructed__", True)

    def __repr__(self) -> str:
        def format_ports(role: Role) -> str:
            names = [name for name in get_port_names(self, role) if name in get_raw_fields(self)]
            return ", ".join(f"{name}{list(np.shape(get_raw_fields(self)[name])) or ''}" for name in names)

        inputs, outputs = format_ports(Role.INPUT), format_ports(Role.OUTPUT)
        return f"{type(self).__name__}({f'{inputs} -> {outputs}'.strip() if inputs or outputs else ''})"


#: A component's `Binding`, or None. These are the slot's own accessors, which are faster than a Python function.
get_binding: Callable[[Component], Any] = vars(Component)["__binding__"].__get__
set_binding: Callable[[Component, FieldObserver | None], None] = vars(Component)["__binding__"].__set__


def _generate_reset(layout: Layout) -> Any:
    """Generate `Component.reset` for one layout, with the loop over names unrolled, since numba can't compile it."""
    outputs = [name for name, role in layout.cls.__schema__.roles.items() if role is Role.OUTPUT]  # type: ignore[attr-defined]
    lines = [
        f"self.{name}[:] = 0" if type(layout.field_types[name]) is ArrayFieldType else f"self.{name} = False"
        for name in outputs
    ]
    namespace: dict[str, Any] = {}
    exec(f"def reset(self): {'; '.join(lines) or 'pass'}", namespace)
    return namespace["reset"]


Component.reset.generate_for_layout = _generate_reset  # type: ignore[attr-defined]


def get_raw_fields(component: Component) -> dict[str, Any]:
    """The component's attribute dict, in which each scalar is a 0-d array."""
    return _get_raw_attribute(component, "__dict__")


def get_port_names(component: Component, role: Role) -> list[str]:
    return [name for name, field_role in type(component).__schema__.roles.items() if field_role is role]


def get_row_shape(output: Array) -> tuple[int, ...]:
    """The shape of an output's row in a `Neighbours` input. An output of size 1 gives a scalar row."""
    return () if output.size == 1 else output.shape


def iter_subcomponents(
    component: Component, prefix: str = "", visited_ids: set[int] | None = None
) -> Iterator[tuple[str, Component]]:
    """The component and all its sub-components, each once, with the prefix of its fields' paths."""
    visited_ids = set() if visited_ids is None else visited_ids
    if id(component) not in visited_ids:
        visited_ids.add(id(component))
        yield prefix, component
        for name, value in list(get_raw_fields(component).items()):
            if isinstance(value, Component):
                yield from iter_subcomponents(value, f"{prefix}{name}.", visited_ids)


def finalise_ports(component: Component) -> None:
    """Validate the ports after construction. If the class defines `backward`, allocate a gradient per float port."""
    cls, fields = type(component), get_raw_fields(component)
    for name in cls.__schema__.neighbour_ports:
        if name not in fields:  # Until it is connected, assume that its sources are like this component's first output.
            output = np.asarray(fields.get(next(iter(get_port_names(component, Role.OUTPUT)), ""), 0.0))
            fields[name] = np.zeros((0, *get_row_shape(output)), output.dtype)
        if get_weights_name(name) not in fields:
            fields[get_weights_name(name)] = storage.make_read_only_view(np.zeros(0))
    for name, role in cls.__schema__.roles.items():
        if role is not Role.INPUT and role is not Role.OUTPUT:
            continue
        if name not in fields and hasattr(cls, name):
            fields[name] = to_field_storage(cls, name, getattr(cls, name))
        port = fields.get(name)
        if type(port) is not np.ndarray or port.dtype not in storage.DTYPES:
            raise InvalidTypeError(
                f"{cls.__name__}.{name} is an {role.value}, so __init__ must set it to numbers, "
                f"as in self.{name} = np.zeros(size)"
            )
        if hasattr(cls, "backward") and port.dtype.kind == "f":
            gradient = fields.get(get_gradient_name(name))
            if type(gradient) is not np.ndarray or (gradient.shape, gradient.dtype) != (port.shape, port.dtype):
                replace_field(component, get_gradient_name(name), storage.copy_array(np.zeros_like(port), port.dtype))
    object.__setattr__(component, "__is_constructed__", True)


def invalidate_binding(component: Component) -> None:
    """Discard the component's binding, so that each program that points to its frame is linked again."""
    if binding := get_binding(component):
        binding.is_stale = True
        set_binding(component, None)
        StructureVersion.count += 1


def replace_field(component: Component, name: str, value: Any) -> None:
    """Store `value` without copying, converting or validating it, and update the binding."""
    fields = get_raw_fields(component)
    binding: FieldObserver | None = get_binding(component)
    old, fields[name] = fields.get(name), value
    if binding and not binding.rebind_field(name, old, value):
        invalidate_binding(component)
