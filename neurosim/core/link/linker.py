"""Validates a network, binds its components to frames and allocates its delay lines."""

from typing import Any

from neurosim.core.compiler import Compiler
from neurosim.core.graph.connection import check_ports, get_product_shape
from neurosim.core.graph.flat_graph import FlatGraph, is_numeric
from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import Port
from neurosim.core.link import hooks
from neurosim.core.link.neighbours import resize_neighbour_inputs
from neurosim.core.link.range_checks import RangeChecks
from neurosim.core.link.time_step import TimeStep
from neurosim.core.model.annotations import Role
from neurosim.core.model.binding import Binding, bind_component, prepare_component, refresh_binding
from neurosim.core.model.component import Component, StructureVersion, get_raw_fields, iter_subcomponents
from neurosim.core.model.effects import find_effects
from neurosim.core.model.field_references import Fields
from neurosim.core.model.schema import PHASES
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.delay import DelayLines
from neurosim.core.ops.finite_check import OverflowFlag
from neurosim.core.ops.learning_gate import PeriodicLearningGate
from neurosim.core.ops.shuffle import RandomOrderState
from neurosim.core.util.errors import BadValueError, NeurosimError, UnknownNameError
from neurosim.core.util.type_aliases import Array


class LinkedNetwork:
    """A network that is ready to run. A structural edit of the network invalidates it; see `is_current`.

    Attributes
    ----------
    ports
        Every connected port, by path.
    resized_inputs
        The inputs of Python components whose sources have changed size. Each is resized just before it is computed.
    learning_gates
        By node and path, the ops that replace the ``learning`` flags that the node's `Fields` reference in
        components with a longer period.
    """

    def __init__(
        self,
        network: Network,
        clock: Clock,
        random_order_state: RandomOrderState | None,
        compiler: Compiler,
        history: dict[str, Array],
        *,
        is_mid_tick: bool,
        previous_time_step: TimeStep | None,
    ) -> None:
        self.graph = FlatGraph(network, random_order=random_order_state is not None)
        self.clock, self.random_order_state, self.compiler = clock, random_order_state, compiler
        self.ports: dict[str, Port] = {}
        self.resized_inputs: set[str] = set()
        self.learning_gates: dict[str, dict[str, PeriodicLearningGate]] = {}
        self.time_step = TimeStep(self.graph, clock.timing, clock.tick, is_mid_tick, previous_time_step)
        self._resize_neighbour_inputs()
        self._prepare_components()
        if self._resize_neighbour_inputs():  # Preparing has resized an output.
            self._prepare_components()
            if self._resize_neighbour_inputs():
                raise BadValueError("prepare() keeps resizing a Neighbours input, or an output that feeds one")
        self._check_connections()
        for name, member in self.graph.members.items():
            hooks.validate_connections(member.component, name, self.graph)
        self.order = list(self.graph.members) if random_order_state else self.graph.sort_topologically()
        self.bindings = self._bind_components()
        self.range_checks = RangeChecks(self.graph, clock, self.time_step.constraints)
        self._matrices = list({id(pair[0]): pair for binding in self.bindings for pair in binding.matrices}.values())
        self.overflow = OverflowFlag()
        # Changes of these don't increment StructureVersion.
        self._needs_polling = bool(self._matrices or self.time_step.properties)
        self.delays = DelayLines(self.graph, clock)
        self.delays.restore_history(history)
        self._structure_version = StructureVersion.count

    def _resize_neighbour_inputs(self) -> bool:
        return resize_neighbour_inputs(self.graph, lambda path: self._get_port(path, Role.OUTPUT).array)

    def _prepare_components(self) -> None:
        """Prepare the components that are new or have changed shape, and no others."""
        # A shared sub-component is prepared once.
        seen = {id(member.component) for member in self.graph.members.values()}
        for name, member in self.graph.members.items():
            seen.remove(id(member.component))
            try:
                for _, subcomponent in list(iter_subcomponents(member.component, "", seen)):
                    for value in get_raw_fields(subcomponent).values():
                        if isinstance(value, Fields):
                            is_distinct = hooks.has_distinct_targets(subcomponent)
                            value.resolve(self._find_targets(name, value, is_distinct), member.scope)
                    prepare_component(subcomponent)
            except NeurosimError as error:
                error.args = (f"{name}: {error}",)
                raise

    def _find_targets(self, node: str, fields: Fields, is_distinct: bool) -> dict[str, tuple[Component, str]]:
        """Return the fields that `fields` matches. With `is_distinct`, only the first path to each field is kept."""
        targets, members, first_paths = {}, self.graph.members, dict[tuple[int, str], str]()
        for pattern, separator, sibling_name in (path.partition("/") for path in fields.paths):
            for path, port in self.graph.match_fields(members[node].scope + pattern).items():
                if is_distinct and first_paths.setdefault((id(port.component), port.field), path) != path:
                    continue
                if sibling_name and not is_numeric(get_raw_fields(port.component).get(sibling_name)):
                    raise UnknownNameError(f"{path} has no sibling field {sibling_name!r}")
                owner, every = port.component, members[port.node].every if port.node in members else 1
                if sibling_name == "learning" and members[node].every % every:
                    owner = self.learning_gates.setdefault(node, {}).setdefault(
                        path, PeriodicLearningGate(self.clock, path, owner, every)
                    )
                targets[path + separator + sibling_name] = owner, sibling_name or port.field
        return targets

    def _check_connections(self) -> None:
        connections = self.graph.connections
        ports = [self._get_port(path, Role.OUTPUT) for path in dict.fromkeys(c.source for c in connections)]
        ports += [self._get_port(path, Role.INPUT) for path in self.graph.incoming]
        # If all ports have one shape, every scalar weight is valid. There may be millions, so they are skipped.
        is_homogeneous = len({(port.array.shape, port.array.dtype.kind == "c") for port in ports}) == 1
        for connection in (c for c in connections if not (is_homogeneous and type(c.holder) is float)):
            source, target = self.ports[connection.source], self.ports[connection.target]
            if connection.target in self.graph.neighbour_ports:
                continue
            weights: Any = connection.weights
            shape = get_product_shape(weights, source.array)
            is_resizable = (
                not type(target.component).__schema__.is_compiled and not connection.delay and shape is not None
            )
            if is_resizable and shape != (target.array.shape or (1,)):
                self.resized_inputs.add(connection.target)
            else:
                check_ports(connection.source, connection.target, weights, source.array, target.array)

    def _get_port(self, path: str, role: Role) -> Port:
        if path not in self.ports:
            self.ports[path] = self.graph.network.port(path, role)
        return self.ports[path]

    def _bind_components(self) -> list[Binding]:
        version = None
        while version != StructureVersion.count:  # Releasing a frame invalidates those whose Fields point into it.
            version = StructureVersion.count
            for component in self.graph.owners.values():
                refresh_binding(component)
        return [bind_component(component).mark_prepared() for component in self.graph.owners.values()]

    def is_parameter(self, path: str) -> bool:
        """Whether no method of a tick writes the output at `path`, which is then a parameter and not state."""
        _, component, field = self.graph.network.port(path, Role.OUTPUT)
        return field not in find_effects(bind_component(component).layout, PHASES, self.compiler)

    def is_current(self) -> bool:
        if self._structure_version != StructureVersion.count:
            if not (self.graph.is_current() and all(binding.is_current() for binding in self.bindings)):
                return False
            self._structure_version = StructureVersion.count
        return not self._needs_polling or (
            not self.time_step.has_changed_property() and all(field.is_view_of(m) for field, m in self._matrices)
        )
