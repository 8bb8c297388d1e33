"""Decodes what `Writer` encoded, and validates the values that compiled code would use unchecked."""

import collections
import enum
import functools
import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from neurosim.core.graph.connection import Connection, FixedWeights, Weights
from neurosim.core.graph.network import Network
from neurosim.core.io import symbols
from neurosim.core.io.archive import ArchiveReader, IncompatibleCheckpointError
from neurosim.core.io.class_fields import check_stored_fields
from neurosim.core.io.codecs import BIT_GENERATORS, CODECS, CONTAINERS, FACTORIES, validate_generator_state
from neurosim.core.io.migrations import FieldValues, Migration
from neurosim.core.link.plan import Stage
from neurosim.core.model import storage
from neurosim.core.model.annotations import RESET_FIELD, Role
from neurosim.core.model.component import Component, finalise_ports, get_raw_fields
from neurosim.core.model.field_references import Fields
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.ops.timing import Timing
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.snapshots import restore_engine_state
from neurosim.core.runtime.state.component_state import ComponentState, GeneratorState, InitialState, declares_state
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import StateError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import spawn_generator, validate_finite_array, validate_float, validate_int


class Phase(enum.IntEnum):
    """An object is created empty at its first reference, and initialised in one of these phases."""

    FIELDS = 0
    NETWORKS = 1
    STATES = 2
    SET_STATE = 3
    SCHEDULERS = 4


def _check_format(condition: Any, description: str) -> None:
    if not condition:
        raise ValueError(f"{description} is malformed")


def _to_field(cls: type[Component], name: str, value: Any) -> Any:
    """Return `value` as a component stores it. Nothing else references the file's arrays, so they aren't copied."""
    _check_format(not isinstance(value, storage.NUMBERS) or isinstance(value, enum.Enum), name)
    if name in ("learning", RESET_FIELD):
        _check_format(value.shape == () and value.dtype == bool, name)
    if type(value) is np.ndarray and not value.flags.c_contiguous:
        value = storage.copy_array(value, value.dtype)
    return _to_constant(name, value) if cls.__schema__.roles.get(name) is Role.CONSTANT else value


def _to_constant(name: str, value: Any) -> Any:
    arrays = (value.data, value.indices, value.indptr) if storage.is_sparse(value) else (value,)
    for array in arrays:
        if type(array) is np.ndarray and array.ndim and array.dtype in storage.DTYPES and array.flags.writeable:
            validate_finite_array(name, array).flags.writeable = False
    return value


def _decode_timing(entry: dict[str, Any] | None) -> Timing:
    if entry is None:  # Written by version 0.1.0.
        return Timing(is_strict=False)
    requested_dt = None if entry["dt"] is None else validate_float("dt", entry["dt"], 0, exclude_low=True)
    grid = TimeGrid.from_rows(entry["segments"]) if entry["segments"] else None
    return Timing(requested_dt, grid, bool(entry["strict"]))


class Reader:
    """Decodes one archive. An `index` refers to the manifest's ``objects``, and a `name_index` to its ``names``."""

    def __init__(self, archive: ArchiveReader, using: symbols.Using) -> None:
        self._archive = archive
        self._migration = Migration(archive.manifest.get("revision", 0))
        self._resolver = symbols.Resolver(using, self._migration)
        self._entries, self._names = archive.manifest["objects"], archive.manifest["names"]
        self._name_counts = collections.Counter(entry["name"] for entry in self._names)
        self._cache: dict[Any, Any] = {}
        #: By the id of a component: its fields before migration, to which the code "same" of an initial state refers.
        self._stored_fields: dict[int, FieldValues] = {}
        self._tasks: list[collections.deque[Callable[[], None]]] = [collections.deque() for _ in Phase]

    def run_phases(self, last_phase: Phase) -> None:
        """Run the tasks up to `last_phase`. A task may add tasks for an earlier phase, which then run first."""
        queues = self._tasks[: last_phase + 1]
        while tasks := next(filter(None, queues), None):
            tasks.popleft()()

    def decode_value(self, code: Any) -> Any:
        if type(code) is not list:
            _check_format(type(code) is not dict, "a value")
            return code
        tag, *arguments = code
        if tag == "array":
            return self._decode_array(*arguments)
        if tag == "object":
            if (index := arguments[0]) not in self._cache:
                object_tag, *details = self._entries[index]
                self._cache[index] = self._OBJECT_DECODERS[object_tag](self, index, *details)
            return self._cache[index]
        if tag in CODECS:
            return CODECS[tag].decode(*map(self.decode_value, arguments))
        if tag == "name":
            return self._resolve_symbol(arguments[0], as_callable=True)
        if tag == "scalar":
            return self.decode_value(*arguments)[()]
        if tag == "dtype":
            return np.dtype(*arguments)
        if tag == "enum":
            return self._decode_enum(*arguments)
        _check_format(tag == "named tuple", f"the value {tag!r}")
        cls = self._resolve_class(arguments[0], tuple, arguments[1])
        fields = self._migrate_fields(cls, self._decode_items(arguments[1]))
        return tuple.__new__(cls, [fields[name] for name in cls._fields])

    def _decode_items(self, codes: dict[str, Any]) -> dict[str, Any]:
        return {name: self.decode_value(code) for name, code in codes.items()}

    def _migrate_fields(self, cls: type, stored_fields: FieldValues) -> FieldValues:
        return self._migration.get_field_migration(cls).migrate_fields(stored_fields)

    def _decode_array(self, member: str, offset: int | None, shape: list[int]) -> Array:
        # An empty array has the offset of the next one, and sharing it would share a constant's read-only flag.
        if (key := (member, offset, *shape)) not in self._cache or 0 in shape:
            self._cache[key] = self._archive.read_array(member, offset, shape)
        return self._cache[key]

    def _decode_enum(self, name_index: int, member: int | str) -> Any:
        cls = self._resolve_class(name_index, enum.Enum)
        if isinstance(member, int):
            return cls(member)
        if unknown_names := set(member.split("|")) - set(cls.__members__):
            raise IncompatibleCheckpointError(f"{cls.__name__} no longer has the member {unknown_names.pop()}")
        return functools.reduce(operator.or_, (cls[name] for name in member.split("|")))

    def _resolve_symbol(self, name_index: int, *, as_callable: bool) -> Any:
        if (key := ("name", name_index, as_callable)) not in self._cache:
            entry = self._names[name_index]
            is_unique = self._name_counts[entry["name"]] == 1
            self._cache[key] = self._resolver.resolve_symbol(entry, is_name_unique=is_unique, as_callable=as_callable)
        return self._cache[key]

    def _resolve_class(self, name_index: int, base: type, field_names: Any = None) -> Any:
        cls, entry = self._resolve_symbol(name_index, as_callable=False), self._names[name_index]
        if not (isinstance(cls, type) and issubclass(cls, base)):
            raise IncompatibleCheckpointError(f"{entry['name']} must be a subclass of {base.__name__}, but is {cls!r}")
        if field_names is not None and (key := ("checked", name_index, *field_names)) not in self._cache:
            check_stored_fields(cls, entry, field_names, self._migration.get_field_migration(cls))
            self._cache[key] = True
        return cls

    def _decode_container(self, index: int, items: list[Any], extra: Any) -> Any:
        cls = CONTAINERS[self._entries[index][0]]
        container: Any
        if cls is collections.defaultdict:
            container = cls(FACTORIES[extra] if isinstance(extra, str) else self.decode_value(extra))
        else:
            container = cls(maxlen=extra) if cls is collections.deque else cls()
        self._cache[index] = container
        if isinstance(container, dict):
            for key, item in items:
                container[self.decode_value(key)] = self.decode_value(item)
        else:
            (container.update if cls is set else container.extend)([self.decode_value(item) for item in items])
        return container

    def _decode_sparse(self, _: int, class_name: str, shape: list[int], arrays: list[Any]) -> Any:
        import scipy.sparse

        sparse_format, interface = class_name.split("_")
        matrix = {"array": scipy.sparse.csr_array, "matrix": scipy.sparse.csr_matrix}[interface](tuple(shape))
        # Assigned directly, since the constructor may change their dtypes.
        matrix.data, matrix.indices, matrix.indptr = map(self.decode_value, arrays)
        storage.seal_matrix(matrix)
        return matrix.asformat(sparse_format)

    def _decode_generator(self, _: int, state: Any, seed: Any) -> np.random.Generator:
        state, seed = validate_generator_state(self.decode_value(state)), self.decode_value(seed)
        bit_generator = BIT_GENERATORS[state["bit_generator"]](np.random.SeedSequence(**seed) if seed else 0)
        bit_generator.state = state
        return np.random.Generator(bit_generator)

    def _decode_instance(self, index: int, name_index: int, codes: dict[str, Any]) -> Any:
        cls = self._resolve_class(name_index, object, codes)
        _check_format(not issubclass(cls, Component | Network), "an instance")
        self._cache[index] = instance = object.__new__(cls)
        for name, value in self._migrate_fields(cls, self._decode_items(codes)).items():
            object.__setattr__(instance, name, value)
        return instance

    def _decode_component(self, _: int, name_index: int, path: str, codes: dict[str, Any], *state: Any) -> Component:
        """`state` is the code of what ``get_state`` returned, if the class had that method."""
        cls = self._resolve_class(name_index, Component, codes)
        component: Component = Component.__new__(cls)
        if bool(state) != declares_state(component):
            raise IncompatibleCheckpointError(
                f"{cls.__name__} has {'lost' if state else 'gained'} get_state since the file was saved"
            )
        fields, migration = get_raw_fields(component), self._migration.get_field_migration(cls)
        absent_names = [name for name, code in codes.items() if type(code) is list and code[0] == "absent"]
        absent_paths = {
            name: f"{path}.{name}".lstrip(".") for name in migration.get_current_names(absent_names).values()
        }

        def assign_fields() -> None:
            stored_fields = {name: self.decode_value(code) for name, code in codes.items() if name not in absent_names}
            self._stored_fields[id(component)] = stored_fields
            for name, value in migration.migrate_fields(stored_fields).items():
                fields[name] = _to_field(cls, name, value)
            for name, absent_path in absent_paths.items():
                if absent_path in self._resolver.overrides:
                    fields[name] = self._resolver.overrides[absent_path]
            finalise_ports(component)
            if state:
                self._tasks[Phase.SET_STATE].append(functools.partial(set_state, self.decode_value(*state)))

        def set_state(value: Any) -> None:
            component.set_state(value)  # type: ignore[attr-defined]
            for name, absent_path in absent_paths.items():
                if name not in fields:
                    raise IncompatibleCheckpointError(
                        f"{absent_path} could not be saved, and set_state did not create it; "
                        + symbols.format_using_hint(absent_path)
                    )

        self._tasks[Phase.FIELDS].append(assign_fields)
        return component

    def _decode_network(
        self, _: int, name_index: int, nodes: list[Any], connections: list[Any], codes: dict[str, Any]
    ) -> Network:
        network: Network = object.__new__(self._resolve_class(name_index, Network))
        Network.__init__(network)
        topology = network.__topology__

        def add_contents() -> None:
            for name, member, every, label in nodes:
                Network.add(network, name, self.decode_value(member), every=every, label=self.decode_value(label))
            # Not through `connect`: ports may have changed size since, and the scheduler checks them when it links.
            for source, target, code, delay, name in connections:
                holder = self.decode_value(code)
                if name is not None:
                    topology.check_new_name(name)
                    _check_format(type(holder) is Weights, name)
                elif type(holder) not in (float, complex):
                    is_matrix = holder.ndim == 2 and (type(holder) is np.ndarray or holder.format == "csr")
                    _check_format(is_matrix, "a connection")
                    holder = FixedWeights(_to_constant("weights", holder))
                ticks = 1 if delay == "auto" else validate_int("delay", delay)
                topology.add_connection(Connection(str(source), str(target), holder, ticks, name, delay == "auto"))
            attributes = self._migrate_fields(type(network), self._decode_items(codes))
            vars(network).update({name: value for name, value in attributes.items() if name not in vars(network)})

        self._tasks[Phase.NETWORKS].append(add_contents)
        return network

    def _decode_state(self, _: int, owner: Any, codes: dict[str, Any], declared_state: Any) -> ComponentState:
        state = ComponentState(self.decode_value(owner), from_file=True)
        _check_format(isinstance(state.component, Component), "a state")

        def assign_fields() -> None:
            cls, stored_fields = type(state.component), {}
            for name, code in codes.items():
                if code == ["same"]:
                    stored_fields[name] = self._stored_fields[id(state.component)][name].copy()
                elif type(code) is list and code[0] == "generator state":
                    generator, generator_state = map(self.decode_value, code[1:])
                    stored_fields[name] = GeneratorState(generator, validate_generator_state(generator_state))
                else:
                    stored_fields[name] = self.decode_value(code)
            for name, value in self._migrate_fields(cls, stored_fields).items():
                state.fields[name] = _to_field(cls, name, value)
            state.declared = self.decode_value(declared_state)

        self._tasks[Phase.STATES].append(assign_fields)
        return state

    def _decode_initial_state(self, _: int, codes: dict[str, Any], order: Any) -> InitialState:
        states = {
            name: StateError(code[1]) if code[0] == "absent" else self.decode_value(code)
            for name, code in codes.items()
        }
        return InitialState(states, order and validate_generator_state(self.decode_value(order)))

    def _decode_scheduler(self, _: int, entry: dict[str, Any]) -> Scheduler:
        scheduler, network = object.__new__(Scheduler), self.decode_value(entry["network"])
        tick = validate_int("tick", entry["tick"])
        completed_stages = frozenset(Stage(*stage) for stage in entry["done"])
        history = self._decode_items(entry["history"])
        _check_format(all(rows.dtype in storage.DTYPES and len(rows) for rows in history.values()), "a delay line")
        initial_state, timing, order = self.decode_value(entry["beginning"]), _decode_timing(entry.get("timing")), None
        if entry["order"]:
            rng, indices = map(self.decode_value, entry["order"])
            _check_format(indices.ndim == 1 and np.array_equal(np.sort(indices), np.arange(len(indices))), "the order")
            order = rng.bit_generator.state, indices.astype(np.intp)

        def create_engine() -> None:
            _check_format(order is None or len(order[1]) == len(network), "the order")
            scheduler.engine = Engine(
                network, not entry["compiled"], spawn_generator(None) if order else None, timing, tick
            )
            snapshot = Snapshot(tick, {}, history, completed_stages, order, initial_state, grid=timing.grid)
            restore_engine_state(scheduler.engine, snapshot)

        self._tasks[Phase.SCHEDULERS].append(create_engine)
        return scheduler

    #: By the tag of an entry of ``objects``: a function of the reader, the entry's index and its other items.
    _OBJECT_DECODERS: ClassVar[dict[str, Callable[..., Any]]] = {
        **dict.fromkeys(CONTAINERS, _decode_container),
        "sparse": _decode_sparse,
        "generator": _decode_generator,
        "fields": lambda _reader, _index, paths: Fields(*paths),
        "instance": _decode_instance,
        "component": _decode_component,
        "network": _decode_network,
        "state": _decode_state,
        "beginning": _decode_initial_state,
        "scheduler": _decode_scheduler,
    }
