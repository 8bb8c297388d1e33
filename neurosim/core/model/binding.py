"""Binds a component's fields to its frame: the array of pointers and sizes that compiled code receives as self."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from neurosim.core.compiler import (
    ArrayFieldType,
    Compiler,
    GeneratorFieldType,
    Layout,
    ReferenceListFieldType,
    ScalarFieldType,
    get_generator_addresses,
    is_option,
)
from neurosim.core.model import storage
from neurosim.core.model.component import (
    Component,
    finalise_ports,
    get_binding,
    get_raw_fields,
    invalidate_binding,
    iter_subcomponents,
    set_binding,
)
from neurosim.core.model.constraints import can_bypass_assignment, check_fields, iter_constraints
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList, Fields, Targets
from neurosim.core.model.sparse import SparseField
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.introspection import is_built_in_module

F = TypeVar("F", bound=Callable[..., Any])
WORD_BYTES = np.dtype(np.intp).itemsize


class Binding:
    """A component's frame. It keeps alive everything that the frame points to, so even a stale frame is safe to run.

    Attributes
    ----------
    address, layout
        The frame's address, and the types and offsets of its fields.
    values
        By field name, the object that the frame points to.
    children
        By field name, the bindings of the sub-components and of the sparse matrices.
    matrices
        Each sparse matrix, those of sub-components included, with the `SparseField` that represents it.
    is_stale
        Whether the component has discarded this binding.
    is_prepared
        Whether `Component.prepare` has run on the fields as they are in this frame.
    """

    __slots__ = (
        *("address", "children", "is_prepared", "is_stale", "layout", "matrices", "values"),
        *("_ranged_fields", "_references", "_validated_bytes", "_words"),
    )

    def __init__(self, component: Component, ancestor_ids: tuple[int, ...]) -> None:
        self.is_stale = self.is_prepared = False
        self.values: dict[str, Any] = {}
        self.children: dict[str, Binding] = {}
        self.matrices: tuple[tuple[SparseField, Any], ...] = ()
        self._references: tuple[tuple[Fields, Targets, ArrayReferenceList], ...] = ()
        # The fields that can leave their ranges without an assignment that raises, and their bytes when last valid.
        self._ranged_fields: list[tuple[dict[str, Any], str]] | None = None
        self._validated_bytes: list[bytes] | None = None
        schema = type(component).__schema__
        words: list[int] = []
        field_types, options, unsupported = [], [], []
        for name, value in get_raw_fields(component).items():
            if (field_type := self._append_field(name, value, words, ancestor_ids)) is not None:
                # A Neighbours input contains copies of other components' values, which a step may not write.
                is_read_only = name in schema.neighbour_fields and type(field_type) is ArrayFieldType
                field_types.append((name, field_type._replace(writeable=False) if is_read_only else field_type))
            elif not schema.is_compiled:
                continue
            elif is_option(value):
                options.append((name, value, repr(value)))  # (1,) and (1.0,) are equal, but their reprs differ.
            else:
                unsupported.append((name, type(value).__name__))
        self.layout = _get_layout(type(component), tuple(field_types), tuple(options), tuple(unsupported))
        self._words = np.array(words, np.intp)
        self.address: int = self._words.ctypes.data

    def _append_field(self, name: str, value: Any, words: list[int], ancestor_ids: tuple[int, ...]) -> Any:
        """Append a field's words to `words` and return its type, or return None if `value` is not a field."""
        field_type: Any
        if type(value) is np.ndarray and value.dtype in storage.DTYPES:
            words += value.ctypes.data, *value.shape
            if value.ndim:
                field_type = ArrayFieldType(value.dtype, value.ndim, value.flags.writeable)
            else:
                field_type = ScalarFieldType(value.dtype)
        elif isinstance(value, np.random.Generator):
            words += get_generator_addresses(value)
            field_type = GeneratorFieldType()
        elif isinstance(value, ArrayReferenceList | Fields):
            if isinstance(value, Fields):
                fields = value
                value = ArrayReferenceList(
                    get_array_reference(owner, field, ancestor_ids) for owner, field in fields.targets.values()
                )
                self._references += ((fields, fields.targets, value),)
            words.append(value.table.ctypes.data)
            field_type = ReferenceListFieldType(value.dtype)
        elif storage.is_sparse(value):
            sparse_field = SparseField(value)
            self.matrices += ((sparse_field, value),)
            return self._append_field(name, sparse_field, words, ancestor_ids)
        elif isinstance(value, Component) and id(value) not in ancestor_ids:
            self.children[name] = child = bind_component(value, ancestor_ids)
            self.matrices += child.matrices
            words.append(child.address)
            field_type = child.layout
        else:
            return None
        self.values[name] = value
        return field_type

    def rebind_field(self, name: str, old: Any, new: Any) -> bool:
        """Point the frame at a new array of the same shape and dtype. Return False if the change needs a new frame."""
        if name not in self.values:
            is_field = type(new) is np.ndarray or isinstance(new, np.random.Generator | Component | Fields)
            return not (self.layout.cls.__schema__.is_compiled or is_field or storage.is_sparse(new))  # type: ignore[attr-defined]
        if not (type(old) is type(new) is np.ndarray and (old.shape, old.dtype) == (new.shape, new.dtype)):
            return False
        if not (old.ndim and old.flags.writeable and new.flags.writeable):  # A Constant is validated when linked.
            return False
        self.values[name] = new
        self._words[self.layout.offsets[name]] = new.ctypes.data
        return True

    def mark_prepared(self) -> Binding:
        """Set `is_prepared` on this binding and on its descendants, and return this binding."""
        self.is_prepared = True
        for child in self.children.values():
            child.mark_prepared()
        return self

    def is_current(self) -> bool:
        """Whether every pointer in this frame, and in those that it points to, is still that of the current field."""
        if self.is_stale:
            return False
        for fields, targets, arrays in self._references:
            if fields.targets is not targets or any(cast(Binding, item.owner).is_stale for item in arrays.references):
                return False
        for child in self.children.values():  # Faster than all(), and each step outside a scheduler calls this.
            if not child.is_current():
                return False
        return not self.matrices or all(field.is_view_of(matrix) for field, matrix in self.matrices)

    def check_ranges(self, component: Component) -> None:
        """Raise if a field of the bound `component`, or of one of its sub-components, is out of range."""
        if self._ranged_fields is None:
            self._ranged_fields = _list_ranged_fields(component)
        # Comparing bytes is ten times faster than checking, and some callers call this for every step.
        current_bytes = [fields[name].tobytes() for fields, name in self._ranged_fields]
        if current_bytes != self._validated_bytes:
            for _, subcomponent in iter_subcomponents(component):
                check_fields(subcomponent)
            self._validated_bytes = current_bytes


@functools.lru_cache(4096)
def _get_layout(cls: type, field_types: Any, options: Any, unsupported: Any) -> Layout:
    return Layout(cls, dict(field_types), {name: value for name, value, _ in options}, dict(unsupported))


def _list_ranged_fields(component: Component) -> list[tuple[dict[str, Any], str]]:
    """(dict, key) for each array that can leave its range. No built-in step assigns an out-of-range value."""
    owners = [owner for _, owner in iter_subcomponents(component)]
    has_user_code = not all(is_built_in_module(type(owner).__module__) for owner in owners)
    constraints = (c for owner in owners for c in iter_constraints(owner) if has_user_code or can_bypass_assignment(c))
    unique_fields = {(id(c.owner), name): (get_raw_fields(c.owner), name) for c in constraints for name in c.names}
    return [
        (vars(fields[name]), "data") if storage.is_sparse(fields[name]) else (fields, name)
        for fields, name in unique_fields.values()
    ]


def _is_prepared(component: Component) -> bool:
    binding = get_binding(component)
    return binding is not None and bool(binding.is_prepared and binding.is_current())


def prepare_component(component: Component) -> None:
    """Call `Component.prepare` and validate the ports, unless the component has a current, prepared binding."""
    if not _is_prepared(component):
        component.prepare()
        finalise_ports(component)


def prepare_and_bind(component: Component) -> Binding:
    """Prepare a component and its sub-components for use outside a network, check their ranges, and bind them."""
    if not _is_prepared(component):
        for _, subcomponent in list(iter_subcomponents(component)):
            prepare_component(subcomponent)
        refresh_binding(component)
        bind_component(component).mark_prepared()
    binding: Binding = get_binding(component)
    binding.check_ranges(component)
    return binding


def refresh_binding(component: Component) -> None:
    """Invalidate the component's binding if it is not current."""
    binding: Binding | None = get_binding(component)
    if binding and not binding.is_current():
        for name in binding.children:
            if isinstance(subcomponent := get_raw_fields(component).get(name), Component):
                refresh_binding(subcomponent)
        invalidate_binding(component)


def bind_component(component: Component, ancestor_ids: tuple[int, ...] = ()) -> Binding:
    """The component's binding, created on first use. `ancestor_ids` are the components that are being bound."""
    binding: Binding | None = get_binding(component)
    if binding is None:
        if id(component) in ancestor_ids:
            raise BadValueError(
                f"the Fields of a {type(component).__name__} form a reference cycle; refer only to other components"
            )
        binding = Binding(component, (*ancestor_ids, id(component)))
        set_binding(component, binding)
    return binding


def get_array_reference(component: Component, name: str, ancestor_ids: tuple[int, ...] = ()) -> ArrayReference:
    """A reference for compiled code to a numeric field, or to the stored entries of a sparse one."""
    binding = bind_component(component, ancestor_ids)
    if name in binding.children:
        binding, name = binding.children[name], "data"
    array = binding.values[name]
    handle = binding.address + WORD_BYTES * binding.layout.offsets[name]
    return ArrayReference(handle, 0, array.size, array.dtype, binding)


def compiled(method: F) -> F:
    """Return the compiled version of a component's method, to call from Python without a scheduler.

    Each call prepares the component if a field has changed shape, checks the ranges of its fields, and runs the
    method on the component's current fields. The method is compiled on the first call with each set of argument types.

    Parameters
    ----------
    method : bound method of a Component
        For example, ``cell.step``. It need not be one of the methods that a tick calls.

    Returns
    -------
    callable
        It takes the arguments of `method`, and raises `CompileError` if the method can't be compiled.
    """
    component, function = getattr(method, "__self__", None), getattr(method, "__func__", None)
    if not isinstance(component, Component) or function is None:
        raise InvalidTypeError(f"compiled takes a component's method, as in compiled(cell.step), not {method!r}")
    name = _find_method_name(function, type(component))
    compiler = Compiler()

    def call_compiled(*args: Any, **kwargs: Any) -> Any:
        binding = prepare_and_bind(component)
        return compiler.get_callable(binding.layout, name)(binding.address, *args, **kwargs)

    return cast(F, call_compiled)


def _find_method_name(function: Callable[..., Any], cls: type) -> str:
    if getattr(cls, function.__name__, None) is function:
        return function.__name__
    for name in (name for base in cls.__mro__ for name in vars(base)):
        if getattr(cls, name, None) is function:
            return name
    raise InvalidTypeError(f"{function.__qualname__} is overridden in {cls.__name__}; compile the override")
