"""Gives every point the same initial state of all objects that are reachable from the function.

Otherwise a point would see the modifications of the previous point in the same process.

- An object that `references.split_object` supports is restored in place after each point.
- Any other object that can be pickled is replaced, wherever it is referred to, by a new copy for each point.
- An iterator that can't be copied is replaced by one that raises an error, since advancing it can't be undone.
- A function with ``functools.cache`` is replaced by one whose cached values are isolated in the same way.
"""

import contextlib
import functools
import types
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.network import Network
from neurosim.core.model.component import Component
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.component_state import StateCopier, declares_state
from neurosim.core.util.errors import StateError
from neurosim.lab.sweeps.copying import (
    ATOMIC_TYPES,
    SHARED_TYPES,
    SharingPickler,
    SharingUnpickler,
    is_sentinel,
    is_shared_by_copies,
)
from neurosim.lab.sweeps.dependencies import Dependencies
from neurosim.lab.sweeps.dependency_hooks import add_dependencies, record_nested_dependencies
from neurosim.lab.sweeps.pickling import is_user_cached_function, rebuild_cached_function
from neurosim.lab.sweeps.references import (
    INTERNAL_PACKAGES,
    ImmutableReferences,
    MutableReferences,
    RawState,
    split_object,
)


def _get_vars(value: Any) -> Mapping[str, Any]:
    with contextlib.suppress(AttributeError):
        return object.__getattribute__(value, "__dict__")
    return {}


class _ForbiddenIterator:
    def __init__(self, original: Any) -> None:
        self._description = f"{original!r:.100}"

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> NoReturn:
        raise StateError(
            f"the function uses {self._description}, which was created outside it and can be neither copied nor "
            "rewound, so each point would get different items. Create it inside the function, or convert it to a list."
        )

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith("_"):
            raise AttributeError(name)
        self.__next__()


class _IsolatedCache:
    """Replaces a function with ``functools.cache``.

    It starts empty, as it does in a worker, so that the files which a cached value depends on are recorded.
    """

    def __init__(self, original: Any, owner: "ClosureSnapshot") -> None:
        def compute_entry(*arguments: Any, **keywords: Any) -> tuple[Any, Dependencies]:
            with record_nested_dependencies() as dependencies:
                value = original.__wrapped__(*arguments, **keywords)
            return value if type(value) in ATOMIC_TYPES else ClosureSnapshot([value], owner), dependencies

        self._owner = owner
        self.cache_parameters = original.cache_parameters
        self._get_entry = functools.lru_cache(**original.cache_parameters())(compute_entry)
        self.cache_info, self.cache_clear = self._get_entry.cache_info, self._get_entry.cache_clear
        functools.update_wrapper(self, original, updated=())
        self.__wrapped__ = original.__wrapped__

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        value, dependencies = self._get_entry(*arguments, **keywords)
        add_dependencies(dependencies)
        return self._owner.activate_nested(value)[0] if type(value) is ClosureSnapshot else value

    def __get__(self, instance: Any, _: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> tuple[Any, ...]:
        return rebuild_cached_function, (self.__wrapped__, self.cache_parameters())


class ClosureSnapshot:
    """The state of `roots` and of all objects reachable from them, except those that `parent` has visited.

    A snapshot with a parent is nested: it belongs to one value of an `_IsolatedCache`.
    """

    def __init__(self, roots: list[Any], parent: "ClosureSnapshot | None" = None) -> None:
        self.roots = roots
        self._parent = parent
        self._visited: dict[int, Any] = {}
        self._mutable_parts: list[MutableReferences] = []
        self._immutable_parts: dict[int, ImmutableReferences] = {}
        self._raw_parts: list[RawState] = []
        #: These run first, since a scheduler's snapshot can be restored only into the topology that it was taken from.
        self._topology_restorers: list[Callable[[], object]] = []
        self._model_restorers: list[Callable[[], object]] = []
        self._copied_objects: list[Any] = []
        self.substitutes: dict[int, Any] = {}
        self._active_nested: dict[ClosureSnapshot, None] = {}
        self._visit_objects(roots)
        self._references: list[Any] = []
        copied_ids = set(map(id, self._copied_objects))
        self._pickled_copies = SharingPickler(
            self._copied_objects,
            lambda value: id(value) not in copied_ids and (self.is_visited(value) or is_shared_by_copies(value)),
            self._references,
        ).content
        self._replaced_ids = self._find_replaced_ids(copied_ids | self.substitutes.keys())
        self._parts_to_rebind = [
            part for part in self._mutable_parts if not self._replaced_ids.isdisjoint(map(id, part.values))
        ]

    def is_visited(self, value: Any) -> bool:
        return id(value) in self._visited or (self._parent is not None and self._parent.is_visited(value))

    def _visit_objects(self, root: Any) -> None:
        stack = [root]
        while stack:
            if type(value := stack.pop()) in ATOMIC_TYPES or self.is_visited(value):
                continue
            self._visited[id(value)] = value
            if isinstance(value, Scheduler | Network | Component):
                self._capture_model(value)
            if (parts := split_object(value)) is None:
                stack += self._capture_opaque(value)
            for part in parts or ():
                if isinstance(part, RawState):
                    self._raw_parts.append(part)
                    continue
                if isinstance(part, MutableReferences):
                    self._mutable_parts.append(part)
                elif isinstance(part, ImmutableReferences):
                    self._immutable_parts[id(value)] = part
                stack += part.values

    def _capture_model(self, model: Scheduler | Network | Component) -> None:
        """Capture the state that is not in the model's attributes."""
        if isinstance(model, Network):
            state, versions = model.__topology__.get_state(), [model.__topology__.version]

            def restore_topology() -> None:
                if model.__topology__.version != versions[0]:
                    model.__topology__.set_state(state)
                    versions[0] = model.__topology__.version

            self._topology_restorers.append(restore_topology)
        elif isinstance(model, Scheduler):
            try:
                self._model_restorers.append(functools.partial(model.restore, model.snapshot()))
            except StateError as error:
                self._model_restorers.append(_make_tick_guard(model, error))
        elif declares_state(model):
            graph = FlatGraph(Network())
            with contextlib.suppress(StateError):  # Its attributes are restored in any case.
                saved = StateCopier(graph).capture_state(model, type(model).__name__)
                self._model_restorers.append(lambda: StateCopier(graph).restore_state(model, saved))

    def _capture_opaque(self, value: Any) -> list[Any]:
        """Choose the substitute for `value` in a point, and return the objects that are reachable through it."""
        cls = type(value)
        if is_user_cached_function(value):
            self.substitutes[id(value)] = _IsolatedCache(value, self._parent or self)
            return [value.__wrapped__]
        if isinstance(value, Scheduler):
            return [value.network]
        is_immutable = cls.__hash__ not in (None, object.__hash__) or hasattr(cls, "__get__")
        if not (is_immutable or cls.__module__.startswith(INTERNAL_PACKAGES) or is_sentinel(value)):
            references: list[Any] = []
            try:
                content = SharingPickler(
                    value, lambda item: item is not value and is_shared_by_copies(item), references
                ).content
                if SharingUnpickler(content, references).load() is not value:
                    self._copied_objects.append(value)
                return references
            except MemoryError:
                raise
            except Exception:  # Any exception can come from an object's own __reduce__ or __setstate__.
                if isinstance(value, Iterator):
                    self.substitutes[id(value)] = _ForbiddenIterator(value)
        return [item for item in _get_vars(value).values() if isinstance(item, SHARED_TYPES)]

    def _find_replaced_ids(self, replaced_ids: set[int]) -> set[int]:
        """Add the immutable objects that refer to a replaced one, and so must be rebuilt."""
        new_ids = replaced_ids
        while new_ids:
            parts = self._immutable_parts.items()
            new_ids = {key for key, part in parts if not new_ids.isdisjoint(map(id, part.values))} - replaced_ids
            replaced_ids = replaced_ids | new_ids
        return replaced_ids

    def install_substitutes(self) -> list[Any]:
        """Assign the copies and substitutes to the references that held the originals, and return the roots."""
        if not self._parts_to_rebind:
            return self.roots
        substitutes = {**(self._parent.substitutes if self._parent else {}), **self.substitutes}
        references = [substitutes.get(id(item), item) for item in self._references]
        copies = SharingUnpickler(self._pickled_copies, references).load()
        substitutes.update(zip(map(id, self._copied_objects), copies, strict=True))

        def get_substitute(value: Any) -> Any:
            if id(value) in self._replaced_ids and id(value) not in substitutes:
                immutable = self._immutable_parts[id(value)]
                substitutes[id(value)] = immutable.rebuild(list(map(get_substitute, immutable.values)))
            return substitutes.get(id(value), value)

        for part in self._parts_to_rebind:
            part.assign(list(map(get_substitute, part.values)))
        return self.roots

    def activate_nested(self, nested: "ClosureSnapshot") -> list[Any]:
        """Activate a cached value's state, unless this point has done so, and have `restore_state` restore it."""
        if nested not in self._active_nested:
            self._active_nested[nested] = None
            nested.install_substitutes()
        return nested.roots

    def restore_state(self) -> None:
        """Undo `install_substitutes` and every modification that a point has made since."""
        try:
            self.restore_objects()
        except KeyboardInterrupt:  # With jobs=1, these are the caller's own objects.
            self.restore_objects()
            raise

    def restore_objects(self) -> None:
        """One attempt of `restore_state`, which a KeyboardInterrupt can leave incomplete."""
        for nested in reversed(self._active_nested):
            nested.restore_objects()
        self._active_nested.clear()
        try:
            for restore_model in (*self._topology_restorers, *self._model_restorers):
                restore_model()
        finally:
            for mutable_part in self._mutable_parts:
                mutable_part.assign(mutable_part.values)
            for raw_part in self._raw_parts:
                raw_part.restore()


def _make_tick_guard(scheduler: Scheduler, cause: StateError) -> Callable[[], None]:
    """Return a function that raises if `scheduler`, which can't take a snapshot, has advanced."""
    position = scheduler.tick, set(scheduler.engine.completed_stages)

    def check_position() -> None:
        if (scheduler.tick, scheduler.engine.completed_stages) != position:
            raise StateError(f"a point has advanced a scheduler that can't be restored for the next point: {cause}")

    return check_position
