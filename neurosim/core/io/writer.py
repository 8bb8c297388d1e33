"""Encodes a scheduler, a network or a component as JSON and arrays. docs/checkpoints.md describes the format."""

import collections
import dataclasses
import enum
import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from neurosim.core.compiler import is_option
from neurosim.core.graph.flat_graph import is_numeric
from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import get_user_attributes
from neurosim.core.io import symbols
from neurosim.core.io.archive import ArchiveWriter
from neurosim.core.io.built_in_names import get_stored_module
from neurosim.core.io.class_fields import describe_fields
from neurosim.core.io.codecs import BIT_GENERATORS, CODECS, CONTAINER_TAGS, FACTORIES, TAGS
from neurosim.core.model import storage
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import Fields
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.comparison import are_equal
from neurosim.core.runtime.state.component_state import (
    ComponentState,
    GeneratorState,
    InitialState,
    declares_state,
    is_field,
    make_undeclared_state_error,
)
from neurosim.core.util.errors import StateError


def _is_unchanged(initial: Any, current: Any) -> bool:
    """Whether a field's initial value can be stored as a reference to its current one."""
    if initial is current or not is_numeric(initial):  # A constant is written once anyway.
        return False
    return getattr(initial, "format", "csr") == "csr" and are_equal(initial, current)


class Writer:
    """Stores each value that has an identity once in `objects`, and refers to it by its index there.

    Components are encoded from a queue, so that a long chain of them needs no deep recursion.

    Attributes
    ----------
    objects, names
        The lists of those names in the manifest.
    aborted_tick
        The tick of a scheduler whose step a second Ctrl-C has aborted, or None.
    """

    def __init__(self) -> None:
        self.archive = ArchiveWriter()
        self.objects: list[Any] = []
        self.names: list[dict[str, Any]] = []
        self.aborted_tick: int | None = None
        #: By id: a value's code, and the value itself, so that its id is not reused.
        self._codes: dict[int, tuple[Any, Any]] = {}
        self._name_indices: dict[int, int] = {}
        self._pending_objects: collections.deque[tuple[int, Callable[..., Any], Any, str]] = collections.deque()
        #: Encoded last, so that a value shared with a live component gets that component's path.
        self._pending_initial_states = self._pending_objects.copy()

    def encode_root(self, value: Any) -> Any:
        code = self._encode_value(value, "")
        while queue := self._pending_objects or self._pending_initial_states:
            index, encode, item, path = queue.popleft()
            self.objects[index] = encode(item, path)
        return code

    def _encode_value(self, value: Any, path: str) -> Any:
        """Return the JSON code for `value`. Its `path` within the model appears in messages and keys ``using``."""
        cls = type(value)
        if value is None or cls in (bool, int, str) or (cls is float and math.isfinite(value)):
            return value
        if cached := self._codes.get(id(value)):
            return cached[0]
        if cls is np.ndarray and not value.dtype.hasobject:
            self._codes[id(value)] = (code := ("array", *self.archive.add_array(value))), value
            return code
        if cls in TAGS:
            return TAGS[cls], *(self._encode_value(item, path) for item in CODECS[TAGS[cls]].encode(value))
        for base, encode in (
            (Component, self._encode_component),
            (Network, self._encode_network),
            (Scheduler, self._encode_scheduler),
        ):
            if isinstance(value, base):
                self._pending_objects.append(((code := self._reserve_object(value))[1], encode, value, path))
                return code
        if (code := self._encode_immutable(value, path)) is None:
            code = self._reserve_object(value)
            self.objects[code[1]] = self._encode_mutable(value, path)
        return code

    def _reserve_object(self, value: Any) -> Any:
        self._codes[id(value)] = (code := ("object", len(self.objects))), value
        self.objects.append(None)
        return code

    def _register_symbol(self, value: Any, path: str) -> int:
        """Add a class or function to `names`, and return its index there."""
        if id(value) not in self._name_indices:
            self._name_indices[id(value)] = len(self.names)
            module, name = symbols.get_qualified_name(value)
            details = describe_fields(value) if isinstance(value, type) else {"findable": symbols.is_findable(value)}
            path = name if isinstance(value, type) and "<" not in name else path or name
            self.names.append({"module": get_stored_module(module, name), "name": name, "place": path, **details})
        return self._name_indices[id(value)]

    def _encode_items(self, items: Mapping[str, Any], path: str) -> dict[str, Any]:
        return {name: self._encode_value(value, f"{path}.{name}" if path else name) for name, value in items.items()}

    def _encode_immutable(self, value: Any, path: str) -> Any:
        if isinstance(value, enum.Enum):
            return "enum", self._register_symbol(type(value), path), value.name or value.value
        if isinstance(value, np.generic):
            return "scalar", self._encode_value(np.array(value), path)
        if isinstance(value, np.dtype) and value.names is None:
            return "dtype", value.str
        if isinstance(value, tuple) and hasattr(value, "_asdict"):
            return "named tuple", self._register_symbol(type(value), path), self._encode_items(value._asdict(), path)
        if callable(value) and is_option(value) and (isinstance(value, type) or not dataclasses.is_dataclass(value)):
            return "name", self._register_symbol(value, path)
        return None

    def _encode_mutable(self, value: Any, path: str) -> Any:
        cls = type(value)
        if cls in CONTAINER_TAGS:
            extra: Any = value.maxlen if cls is collections.deque else getattr(value, "default_factory", None)
            extra = extra.__name__ if extra in FACTORIES.values() else self._encode_value(extra, path)
            if isinstance(value, dict):
                items: Any = [
                    (self._encode_value(k, path), self._encode_value(v, f"{path}[{k!r}]")) for k, v in value.items()
                ]
            else:
                items = [self._encode_value(item, f"{path}[{i}]") for i, item in enumerate(value)]
            return CONTAINER_TAGS[cls], items, extra
        if storage.is_sparse(value):
            interface = "matrix" if cls.__name__.endswith("_matrix") else "array"
            csr = value.tocsr()
            arrays = [self._encode_value(array, path) for array in (csr.data, csr.indices, csr.indptr)]
            return "sparse", f"{value.format}_{interface}", csr.shape, arrays
        if cls is np.random.Generator and type(value.bit_generator) in BIT_GENERATORS.values():
            seed = getattr(value.bit_generator.seed_seq, "state", None)  # `spawn` continues from this state.
            return "generator", self._encode_value(value.bit_generator.state, path), self._encode_value(seed, path)
        if cls is Fields:
            return "fields", value.paths
        if dataclasses.is_dataclass(value):
            attributes = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
            attributes |= getattr(value, "__dict__", {})
            return "instance", self._register_symbol(cls, path), self._encode_items(attributes, path)
        has_no_slots = all("__slots__" not in vars(base) or not base.__slots__ for base in cls.__mro__)  # type: ignore[attr-defined]
        if (
            has_no_slots
            and cls.__new__ is object.__new__
            and hasattr(value, "__dict__")
            and symbols.is_trusted(cls, as_callable=False)
        ):
            return "instance", self._register_symbol(cls, path), self._encode_items(vars(value), path)
        description = "an array of Python objects" if cls is np.ndarray else f"a {cls.__name__}"
        raise StateError(
            f"can't save {path or 'this'}, which is {description}. A checkpoint holds numbers, text, arrays, "
            "containers, generators, components and your own simple classes; get_state() can convert the rest."
        )

    def _try_encode(self, encode: Callable[[], Any]) -> Any:
        """Return ``encode()``. If the value can't be saved, roll back its objects and return an "absent" code."""
        object_count, code_count, pending_count = len(self.objects), len(self._codes), len(self._pending_objects)
        try:
            return encode()
        except StateError as error:
            del self.objects[object_count:]
            while len(self._codes) > code_count:
                self._codes.popitem()
            while len(self._pending_objects) > pending_count:
                self._pending_objects.pop()
            return "absent", str(error)

    def _encode_component(self, component: Component, path: str) -> Any:
        cls, has_get_state, fields = type(component), declares_state(component), {}
        for name, value in get_raw_fields(component).items():
            field_path = f"{path}.{name}" if path else name
            if (cls.__schema__.is_compiled and not has_get_state) or is_field(value):
                fields[name] = self._encode_value(value, field_path)
            elif has_get_state:  # It may be a setting that get_state() omits, or a handle that set_state() creates.
                fields[name] = self._try_encode(lambda: self._encode_value(value, field_path))  # noqa: B023
            else:
                raise make_undeclared_state_error(component, field_path, value)
        declared_state = [self._encode_value(component.get_state(), f"{path}.get_state()")] if has_get_state else []  # type: ignore[attr-defined]
        return "component", self._register_symbol(cls, path), path, fields, *declared_state

    def _encode_network(self, network: Network, path: str) -> Any:
        prefix = f"{path}." if path else ""
        nodes = [
            (
                name,
                self._encode_value(node.member, prefix + name),
                node.every,
                self._encode_value(node.label, f"the label of {prefix}{name}"),
            )
            for name, node in network.__topology__.nodes.items()
        ]
        connections = [
            (
                c.source,
                c.target,
                self._encode_value(c.holder if c.name else c.weights, prefix + (c.name or "")),
                "auto" if c.automatic else c.delay,
                c.name,
            )
            for c in network.__topology__.connections
        ]
        attributes = get_user_attributes(network)
        return (
            "network",
            self._register_symbol(type(network), path),
            nodes,
            connections,
            self._encode_items(attributes, path),
        )

    def _encode_scheduler(self, scheduler: Scheduler, path: str) -> Any:
        engine = scheduler.engine
        initial_state, random_order_state = engine.get_initial_state(), engine.random_order_state
        if engine.aborted_tick == engine.clock.tick:
            self.aborted_tick = engine.aborted_tick
        timing = engine.clock.timing
        initial_state_code = self._reserve_object(object())
        self._pending_initial_states.append((initial_state_code[1], self._encode_initial_state, initial_state, path))
        return "scheduler", {
            "network": self._encode_value(engine.network, path),
            "compiled": not engine.is_interpreted,
            "tick": engine.clock.tick,
            "done": sorted(engine.completed_stages),
            "history": self._encode_items(engine.linked.delays.copy_history(), path),
            "order": random_order_state
            and (self._encode_value(random_order_state.rng, path), self._encode_value(random_order_state.order, path)),
            "beginning": initial_state_code,
            "timing": {
                "dt": timing.requested_dt,
                "segments": timing.grid.segments if timing.grid else None,
                "strict": timing.is_strict,
            },
        }

    def _encode_initial_state(self, initial_state: InitialState, path: str) -> Any:
        states = {
            name: ("absent", str(state))
            if isinstance(state, StateError)
            else self._try_encode(lambda: self._encode_state(state, f"{name} at tick 0"))  # noqa: B023
            for name, state in initial_state.states.items()
        }
        return "beginning", states, self._encode_value(initial_state.order, path)

    def _encode_state(self, state: ComponentState, path: str) -> Any:
        if cached := self._codes.get(id(state)):
            return cached[0]
        code, fields = self._reserve_object(state), dict[str, Any]()
        current_fields = get_raw_fields(state.component)
        for name, value in state.fields.items():
            if isinstance(value, ComponentState):
                fields[name] = self._encode_state(value, f"{path}.{name}")
            elif isinstance(value, GeneratorState):
                fields[name] = (
                    "generator state",
                    self._encode_value(value.generator, path),
                    self._encode_value(value.state, path),
                )
            elif _is_unchanged(value, current_fields.get(name)):
                fields[name] = ("same",)
            else:
                fields[name] = self._encode_value(value, f"{path}.{name}")
        self.objects[code[1]] = (
            "state",
            self._encode_value(state.component, path),
            fields,
            self._encode_value(state.declared, path),
        )
        return code
