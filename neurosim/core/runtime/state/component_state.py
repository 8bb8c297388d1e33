"""Copies of the state of single components, which remain valid when a network is edited or relinked.

These copies don't use a `StateBuffer`, which reads arrays through the frames of one linked network: they are also taken
of unlinked models and of only the newly added components, and are restored into fields of another shape or network.
Unpacking a buffer into this form also takes more than twice as long as copying the fields directly.
"""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import is_option
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model import storage
from neurosim.core.model.annotations import RESET_FIELD
from neurosim.core.model.component import Component, get_raw_fields, invalidate_binding, replace_field
from neurosim.core.model.field_references import Fields
from neurosim.core.runtime.state.field_categories import FieldCategory, categorise_field
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory

#: The name under which the result of ``get_state()`` is listed among a component's fields.
DECLARED_STATE_KEY = "get_state()"
_MISSING = object()
#: The available memory is checked before an array of more bytes than this is copied.
_MAX_UNCHECKED_BYTES = 2**20


class GeneratorState(NamedTuple):
    generator: np.random.Generator
    state: Mapping[str, Any]


@dataclasses.dataclass(eq=False)
class ComponentState:
    """A copy of one component's state. It is never modified once complete, so snapshots may share it.

    Attributes
    ----------
    fields
        Copies of the attributes: a `ComponentState` for a sub-component, and a `GeneratorState` for a generator.
    declared
        A copy of the result of ``get_state()``, if the component has that method.
    from_file
        Whether the values were loaded from a checkpoint, so that ``prepare()`` has not validated them.
    """

    component: Component
    fields: dict[str, Any] = dataclasses.field(default_factory=dict)
    declared: Any = None
    from_file: bool = False


def is_field(value: Any) -> bool:
    """Return whether an attribute's value can be saved without ``get_state()`` or a deep copy."""
    return categorise_field(value) is not FieldCategory.OBJECT


def declares_state(component: Component) -> bool:
    return hasattr(type(component), "get_state") and hasattr(type(component), "set_state")


def make_undeclared_state_error(component: Component, path: str, value: Any) -> StateError:
    return StateError(
        f"{path} is a {type(value).__name__}, which may hold state that a snapshot would miss. "
        f"Give {type(component).__name__} the methods get_state(self) and set_state(self, state)."
    )


def _copy_array(array: Any, path: str) -> Any:
    if (byte_count := array.size * array.dtype.itemsize) > _MAX_UNCHECKED_BYTES:
        hint = "Make it smaller, or annotate it ns.Constant if no step changes it."
        check_available_memory(f"the copy of {path} for a reset or a snapshot", byte_count, hint)
    return array.copy()


class StateCopier:
    """Captures or restores several components. A shared sub-component or generator is processed once.

    A deep copy of an attribute refers to the graph's components and to `shared_objects`, not to copies of them.
    """

    def __init__(self, graph: FlatGraph, shared_objects: Iterable[Any] = ()) -> None:
        self._graph = graph
        self._shared_objects = shared_objects
        self._states: dict[int, ComponentState] = {}
        self._generators: dict[np.random.Generator, GeneratorState] = {}

    @functools.cached_property
    def _deepcopy_memo(self) -> dict[int, Any]:
        return {id(item): item for item in (*self._graph.owners.values(), self._graph.network, *self._shared_objects)}

    def _deep_copy(self, value: Any, label: str) -> Any:
        try:
            return copy.deepcopy(value, self._deepcopy_memo)
        except (TypeError, copy.Error) as error:
            raise StateError(f"{label} can't be copied: {error}") from None

    def _copy_object(self, component: Component, path: str, value: Any) -> Any:
        """Copy an attribute of category OBJECT of a component that has no ``get_state()``."""
        if not type(component).__schema__.is_compiled:
            raise make_undeclared_state_error(component, path, value)
        return self._deep_copy(value, path)

    def _copy_declared_state(self, component: Any, label: str) -> Any:
        return self._deep_copy(component.get_state(), f"the state of {label}")

    def capture_state(self, component: Component, label: str) -> ComponentState:
        """Copy the state of `component` and its sub-components. `label` names it in error messages."""
        if state := self._states.get(id(component)):
            return state
        state = self._states[id(component)] = ComponentState(component)
        has_declared_state = declares_state(component)
        try:
            for name, value in get_raw_fields(component).items():
                if type(value) is np.ndarray and value.nbytes <= _MAX_UNCHECKED_BYTES and value.dtype in storage.DTYPES:
                    # A shortcut for nearly every field, since a debugger may take a snapshot at each step.
                    state.fields[name] = value.copy() if value.flags.writeable else value
                elif (category := categorise_field(value)) is FieldCategory.IMMUTABLE:
                    state.fields[name] = value
                elif category is FieldCategory.ARRAY:
                    state.fields[name] = _copy_array(value, f"{label}.{name}")
                elif category is FieldCategory.GENERATOR:
                    if value not in self._generators:
                        self._generators[value] = GeneratorState(value, value.bit_generator.state)
                    state.fields[name] = self._generators[value]
                elif category is FieldCategory.COMPONENT:
                    state.fields[name] = self.capture_state(value, f"{label}.{name}")
                elif not has_declared_state:
                    state.fields[name] = self._copy_object(component, f"{label}.{name}", value)
            if has_declared_state:
                state.declared = self._copy_declared_state(component, label)
        except StateError:
            del self._states[id(component)]  # Another owner of this component must not receive an incomplete state.
            raise
        return state

    def capture_python_state(self, component: Component, label: str) -> dict[str, Any]:
        """Copy the OBJECT attributes of `component`, or its declared state. The others, except arrays, are shared."""
        has_declared_state = declares_state(component)
        values = {DECLARED_STATE_KEY: self._copy_declared_state(component, label)} if has_declared_state else {}
        for name, value in get_raw_fields(component).items():
            if (category := categorise_field(value)) is FieldCategory.OBJECT:
                if not has_declared_state:
                    values[name] = self._copy_object(component, f"{label}.{name}", value)
            elif category is not FieldCategory.ARRAY:
                values[name] = value
        return values

    def restore_state(self, component: Component, state: ComponentState) -> None:
        """Write `state` into `component`, which need not be the instance that it was captured from."""
        if id(component) in self._states:
            return
        self._states[id(component)] = state
        fields = get_raw_fields(component)
        has_declared_state = declares_state(component)
        for name in [name for name in fields if name not in state.fields and name != RESET_FIELD]:
            if not has_declared_state or is_field(fields[name]):
                delattr(component, name)
        for name, saved in state.fields.items():
            current = fields.get(name, _MISSING)
            if (value := self._restore_value(current, saved, component is state.component)) is not current:
                replace_field(component, name, value)
        if state.from_file:
            invalidate_binding(component)
        if has_declared_state:
            component.set_state(self._deep_copy(state.declared, "the state"))  # type: ignore[attr-defined]

    def _restore_value(self, current: Any, saved: Any, is_same_instance: bool) -> Any:
        """Return the value that a field must have: where possible `current` itself, overwritten in place."""
        if type(saved) is np.ndarray and saved.dtype in storage.DTYPES:
            if not saved.flags.writeable:
                return saved
            is_reusable = type(current) is np.ndarray and (current.shape, current.dtype) == (saved.shape, saved.dtype)
            if is_reusable and current.flags.writeable:
                current[...] = saved
                return current
            return storage.copy_array(saved, saved.dtype)
        if isinstance(saved, ComponentState):
            is_reusable = type(current) is type(saved.component)
            target = saved.component if is_same_instance else current if is_reusable else copy.deepcopy(saved.component)
            self.restore_state(target, saved)
            return target
        if isinstance(saved, GeneratorState):
            is_reusable = type(getattr(current, "bit_generator", None)) is type(saved.generator.bit_generator)
            rng = saved.generator if is_same_instance else current if is_reusable else copy.deepcopy(saved.generator)
            if rng not in self._generators:  # The first saved state of a shared generator is the earliest.
                self._generators[rng] = saved
                rng.bit_generator.state = saved.state
            return rng
        if isinstance(saved, Fields):
            return saved if is_same_instance else Fields(*saved.paths)
        if storage.is_sparse(saved):
            return saved.copy() if saved.data.flags.writeable else saved
        return saved if is_option(saved) else self._deep_copy(saved, "a field")


def restore_states(graph: FlatGraph, states: Mapping[str, ComponentState]) -> None:
    """Restore each state into the component of its name. Nothing is restored unless all classes match."""
    for name, state in states.items():
        current_class, saved_class = type(graph.owners[name]), type(state.component)
        if current_class.__qualname__ != saved_class.__qualname__:
            raise BadValueError(
                f"{name!r} is a {current_class.__name__}, but was a {saved_class.__name__} when the snapshot was taken"
            )
    copier = StateCopier(graph)
    for name, state in states.items():
        copier.restore_state(graph.owners[name], state)


class InitialState:
    """Each component's state just before its first step, which `Scheduler.reset` restores.

    Attributes
    ----------
    states
        By name, in the order of capture. For a component whose state can't be copied, it holds the error, which only
        a reset raises.
    order
        The state of the generator of a random order.
    owners
        The components that the states belong to.
    graph
        The graph for which the states are complete, if there is one.
    """

    def __init__(self, states: Mapping[str, ComponentState | StateError] | None = None, order: Any = None) -> None:
        self.states = dict(states or {})
        self.order = order
        self.owners: Mapping[str, Component] = {}
        self.graph: FlatGraph | None = None

    def get_states(self, graph: FlatGraph) -> dict[str, ComponentState | StateError]:
        """Return the states of those components that are still in `graph`."""
        owners = graph.owners
        return {
            name: state
            for name, state in self.states.items()
            if name in owners and owners[name] is self.owners.get(name)
        }

    def capture_components(self, graph: FlatGraph, random_order_state: Any, *, recapture_all: bool) -> None:
        """Capture the components that are new since the last call or, if `recapture_all`, all components."""
        copier = StateCopier(graph)
        self.states = {} if recapture_all else self.get_states(graph)
        self.owners, self.graph = graph.owners, graph
        for name, component in graph.owners.items():
            try:
                if name not in self.states:
                    self.states[name] = copier.capture_state(component, name)
            except StateError as error:
                self.states[name] = error
        if recapture_all and random_order_state:
            self.order = random_order_state.rng.bit_generator.state
