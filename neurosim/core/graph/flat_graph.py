"""One version of a network, flattened into dotted names: its fields by path, and the order of its steps."""

import functools
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from neurosim.core.compiler import find_used_names, is_option
from neurosim.core.graph.connection import Connection
from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.network import Network
from neurosim.core.graph.topology import Port, check_distinct_components
from neurosim.core.model import storage
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_port_names, get_raw_fields, iter_subcomponents
from neurosim.core.util.errors import CycleError, InvalidTypeError, UnknownNameError, suggest_name

#: Names with which code can access a field whose name does not appear in it.
_REFLECTION = frozenset({"getattr", "vars", "__dict__", "attrgetter", "eval"})


def is_numeric(value: Any) -> bool:
    return (type(value) is np.ndarray and value.dtype in storage.DTYPES) or storage.is_sparse(value)


def iter_numeric_fields(component: Component) -> Iterator[tuple[str, Component, str]]:
    """The path within the component, the owner and the name of each numeric field, sub-components' included."""
    for prefix, owner in iter_subcomponents(component):
        yield from ((prefix + name, owner, name) for name, value in get_raw_fields(owner).items() if is_numeric(value))


class FlatGraph:
    """The components and connections of a network and of all those nested in it.

    Attributes
    ----------
    members
        The components that step, by dotted name, in insertion order.
    owners
        Every component that has state, by name: the members, and the `Weights` of the named connections.
    incoming
        The connections into each input, by path.
    neighbour_ports
        The owner and the name of each `Neighbours` input, by path.
    """

    def __init__(self, network: Network, *, random_order: bool = False) -> None:
        self.network = network
        self.connections = network.connections
        self.members = dict(network.__topology__.iter_graph_nodes())
        self.is_random_order = random_order
        self._versions = [(topology, topology.version) for _, topology in network.__topology__.iter_topologies()]
        if random_order:  # Without its delay, an event would be read twice or missed.
            self.connections = [
                c._replace(delay=0) if c.automatic and not self.is_event(c.source) else c for c in self.connections
            ]
        self.owners = {name: member.component for name, member in self.members.items()}
        self.neighbour_ports = {
            f"{name}.{field}": (owner, field)
            for name, owner in self.owners.items()
            for field in type(owner).__schema__.neighbour_ports
        }
        self.incoming: dict[str, list[Connection]] = defaultdict(list)
        for connection in self.connections:
            self.incoming[connection.target].append(connection)
            if connection.name and isinstance(connection.holder, Component):
                self.owners[connection.name] = connection.holder
        self.incoming = dict(self.incoming)
        self._late_inputs_cache: dict[Any, frozenset[str]] = {}
        check_distinct_components(self.owners)

    def is_current(self) -> bool:
        """Whether the network and those nested in it are unedited since this graph was built."""
        return all(topology.version == version for topology, version in self._versions)

    def iter_components(self) -> Iterator[tuple[str, str, Component]]:
        """Yield (node name, path prefix within that node, component) once for each component and sub-component.

        A shared sub-component belongs to the first node that contains it, unless it is a node itself.
        """
        visited_ids = set(map(id, self.owners.values()))
        for node, component in self.owners.items():
            visited_ids.remove(id(component))
            for prefix, subcomponent in iter_subcomponents(component, "", visited_ids):
                yield node, prefix, subcomponent

    def iter_numeric_fields(self) -> Iterator[tuple[str, str, Component, str]]:
        """Yield (node name, path within that node, owner, field name) once for each numeric field."""
        for node, prefix, owner in self.iter_components():
            yield from (
                (node, prefix + name, owner, name) for name, value in get_raw_fields(owner).items() if is_numeric(value)
            )

    def get_late_inputs(self, component: Component) -> frozenset[str]:
        """The late inputs: those that only `learn` reads. They are summed in the learn phase, so close no cycle."""
        cls = type(component)
        if not hasattr(cls, "learn"):
            return frozenset()
        # A step may pass `self` to a method of a sub-component, or to a function that is stored in a field.
        values = [value for _, owner in iter_subcomponents(component) for value in get_raw_fields(owner).values()]
        callees = tuple(dict.fromkeys(v if callable(v) and is_option(v) else type(v) for v in values))
        if (cls, callees) not in self._late_inputs_cache:
            learn_names = find_used_names(cls, "learn", "__call__", through=callees)
            inputs = frozenset(get_port_names(component, Role.INPUT)) & learn_names
            step_names = find_used_names(cls, "step", "backward", "__call__", through=callees) if inputs else inputs
            self._late_inputs_cache[cls, callees] = frozenset() if step_names & _REFLECTION else inputs - step_names
        return self._late_inputs_cache[cls, callees]

    def is_late(self, path: str) -> bool:
        """Whether only `learn` reads the input at `path`."""
        node, _, field = path.rpartition(".")
        return field in self.get_late_inputs(self.members[node].component)

    def get_input_phase(self, path: str) -> str:
        """The phase of the tick in which the input at `path` is summed."""
        return "reset" if path.endswith(".reset") else "learn" if self.is_late(path) else "step"

    def is_event(self, path: str) -> bool:
        node, _, field = path.rpartition(".")
        return field in type(self.members[node].component).__schema__.events

    def get_window(self, connection: Connection) -> int:
        """The number of ticks over which a connection sums its source: 1, unless its target skips ticks with events."""
        every = self.members[get_node_name(connection.target)].every
        if every == 1 or not self.is_event(connection.source):
            return 1
        return every if self.members[get_node_name(connection.source)].every % every or connection.delay % every else 1

    @functools.cached_property
    def windowed_connections(self) -> list[Connection]:
        if all(member.every == 1 for member in self.members.values()):
            return []
        return [connection for connection in self.connections if self.get_window(connection) > 1]

    def sort_topologically(self) -> list[str]:
        """The names in topological order of the undelayed connections, with ties in insertion order."""
        names = list(self.members)
        indices = {name: i for i, name in enumerate(names)}
        edges = {
            (indices[get_node_name(c.source)], indices[get_node_name(c.target)]): c
            for c in self.connections
            if not c.delay and not self.is_late(c.target)
        }
        if all(source < target for source, target in edges):  # The common case, which avoids a slow import.
            return names
        import networkx as nx

        graph = nx.DiGraph()
        graph.add_nodes_from(range(len(names)))
        graph.add_edges_from(edges)
        try:
            return [names[i] for i in nx.lexicographical_topological_sort(graph)]
        except nx.NetworkXUnfeasible:
            cycle = nx.find_cycle(graph)
        path = " -> ".join(names[i] for i in [cycle[0][0], *(target for _, target in cycle)])
        last_connection = edges[cycle[-1]]
        raise CycleError(
            f"the cycle {path} has no delay, so none of its components can step first. "
            f"Add a delay, as in connect({last_connection.source!r}, {last_connection.target!r}, delay=1)."
        )

    def find_owner_name(self, path: str) -> str:
        """The longest prefix of `path` that is a key of `owners`, or "" if there is none."""
        while path and path not in self.owners:
            path = get_node_name(path)
        return path

    def get_field(self, path: str) -> Port:
        """The numeric field at a path such as ``"a.x"`` or ``"net.a.inner.x"``."""
        if not isinstance(path, str):
            raise InvalidTypeError(f"a field is named by a path such as 'a.x', not by {type(path).__name__}")
        if not (node := self.find_owner_name(path)):
            name = get_node_name(path) or path
            raise UnknownNameError(f"the network has no component {name!r}. {suggest_name(name, self.owners)}")
        fields = {f"{node}.{field}": (owner, name) for field, owner, name in iter_numeric_fields(self.owners[node])}
        if path not in fields:
            outputs = [f"{node}.{name}" for name in get_port_names(self.owners[node], Role.OUTPUT)]
            raise UnknownNameError(
                f"{path!r} is not a numeric field. {suggest_name(path, dict.fromkeys([*outputs, *fields]))}"
            )
        return Port(node, *fields[path])

    def match_fields(self, pattern: str) -> dict[str, Port]:
        """The fields that a path matches, by their full paths. In a component's name, ``*`` matches any text."""
        if not isinstance(pattern, str) or "*" not in pattern:
            return {pattern: self.get_field(pattern)}
        ports, segments = {}, pattern.split(".")
        # The wildcard matches only within a node's name, so that "*.x" doesn't also match the x of a sub-component.
        for split in range(len(segments) - 1, 0, -1):
            node_pattern = re.compile(".*".join(map(re.escape, ".".join(segments[:split]).split("*"))), re.DOTALL)
            *subcomponent_names, field = segments[split:]
            for node in filter(node_pattern.fullmatch, self.owners):
                owner: Any = self.owners[node]
                for name in subcomponent_names:
                    owner = get_raw_fields(owner).get(name) if isinstance(owner, Component) else None
                if isinstance(owner, Component) and is_numeric(get_raw_fields(owner).get(field)):
                    ports[".".join([node, *segments[split:]])] = Port(node, owner, field)
        if not ports:
            raise UnknownNameError(f"{pattern!r} matches no numeric field; * matches only part of a component's name")
        return ports
