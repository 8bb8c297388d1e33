"""The nodes and connections of a network: the data structure behind `Network`, and the engine's interface to it."""

from __future__ import annotations

import math
import re
import weakref
from collections.abc import Callable, Container, Hashable, Iterator, Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np

from neurosim.core.graph.connection import Connection, Weights
from neurosim.core.graph.connection_index import ConnectionIndex, get_node_name
from neurosim.core.model.annotations import RESET_FIELD, Role, get_gradient_name
from neurosim.core.model.component import Component, StructureVersion, get_port_names, get_raw_fields, replace_field
from neurosim.core.util.errors import BadValueError, InvalidTypeError, UnknownNameError, suggest_name
from neurosim.core.util.type_aliases import Array

#: A dot separates the names in a path, an asterisk is a wildcard, and a slash would be a directory in a Zarr trace.
RESERVED_CHARACTERS = re.compile(r"[.*/\\]")


class HasTopology(Protocol):
    """A `Network`. The attribute has a name that no attribute of a user's subclass can have."""

    __topology__: Topology


class Node(NamedTuple):
    """A direct member of a network, with the arguments of `Network.add`."""

    member: Component | HasTopology
    every: int
    label: Hashable


class GraphNode(NamedTuple):
    """A component at any depth of nesting. `scope` is the path prefix of the network that directly contains it."""

    component: Component
    every: int
    label: Hashable
    scope: str


class Port(NamedTuple):
    """The field `field` of `component`, which is the node named `node` or one of its sub-components."""

    node: str
    component: Component
    field: str

    @property
    def array(self) -> Array:
        return get_raw_fields(self.component)[self.field]


class TopologyState(NamedTuple):
    """A shallow copy of the nodes and connections of one network. Each nested network has its own."""

    nodes: dict[str, Node]
    connections: list[Connection]


class Topology:
    """Stores the structure of one network, and resolves paths into it and into the networks nested in it.

    Attributes
    ----------
    nodes
        The direct members by name, in insertion order.
    connections
        The connections that were made on this network, with paths relative to it.
    version
        Incremented by each edit of `nodes` or `connections`, but not by an edit of a nested network.
    children
        The topologies of the directly nested networks, by name.
    parents
        For the topology of each network that directly contains this one, the name that this one has in it.
    """

    def __init__(self) -> None:
        self.nodes: dict[str, Node] = {}
        self.connections = ConnectionIndex()
        self.version = 0
        self.children: dict[str, Topology] = {}
        self.parents: weakref.WeakKeyDictionary[Topology, str] = weakref.WeakKeyDictionary()
        self._names_by_id: dict[int, str] = {}

    def find_member(self, name: str) -> Any:
        """The component, nested network or `Weights` with a dotted name, or None."""
        if node := self.nodes.get(name):
            return node.member
        if name in self.connections.named:
            return self.connections.named[name].holder
        child_name, _, inner_name = str(name).partition(".")
        return self.children[child_name].find_member(inner_name) if child_name in self.children else None

    def get_member(self, name: str) -> Any:
        if (member := self.find_member(name)) is None:
            raise self._make_unknown_component_error(name)
        return member

    def _make_unknown_component_error(self, name: str) -> UnknownNameError:
        return UnknownNameError(f"the network has no component {name!r}. {suggest_name(name, self.iter_names())}")

    def iter_names(self) -> Iterator[str]:
        """The dotted name of every component."""
        for name in self.nodes:
            if name in self.children:
                yield from (f"{name}.{inner_name}" for inner_name in self.children[name].iter_names())
            else:
                yield name

    def iter_graph_nodes(self, scope: str = "", every: int = 1) -> Iterator[tuple[str, GraphNode]]:
        """Every component with its dotted name. Its period is the least common multiple of those of all levels."""
        for name, node in self.nodes.items():
            period, path = math.lcm(every, node.every), scope + name
            if isinstance(node.member, Component):
                yield path, GraphNode(node.member, period, path if node.label is None else node.label, scope)
            else:
                yield from self.children[name].iter_graph_nodes(f"{path}.", period)

    def iter_topologies(self, prefix: str = "") -> Iterator[tuple[str, Topology]]:
        """This topology and all those nested in it, each with the prefix of its paths."""
        yield prefix, self
        for name, child in self.children.items():
            yield from child.iter_topologies(f"{prefix}{name}.")

    def list_all_connections(self) -> list[Connection]:
        """The connections of all levels, with paths relative to this network."""
        return [_add_prefix(prefix, c) for prefix, topology in self.iter_topologies() for c in topology.connections]

    def expand_port_path(self, path: str, role: Role) -> str:
        """If `path` names a component, the path of its first input or output. Otherwise `path` itself."""
        if not isinstance(path, str) or ("." in path and not self.children):
            return path
        if not isinstance(component := self.find_member(path), Component):
            return path
        if not (port_names := get_port_names(component, role)):
            raise UnknownNameError(f"{path} is a {type(component).__name__}, which has no {role.value}")
        return f"{path}.{port_names[0]}"

    def get_port(self, path: str, role: Role) -> Port:
        """The port at a path such as ``"a.x"``. The field of the ``reset`` input is created on first use."""
        if not isinstance(path, str):
            raise InvalidTypeError(f"a port is named by a path such as 'a.x', not by {type(path).__name__}")
        name, _, field = path.rpartition(".")
        component = self.find_member(name)
        if not isinstance(component, Component):
            if isinstance(member := self.find_member(path), Component):
                choices = [f"{path}.{port}" for port in get_port_names(member, role)]
                raise UnknownNameError(f"{path!r} is a component; name one of its ports. {suggest_name(path, choices)}")
            raise self._make_unknown_component_error(name if name and component is None else path)
        if field == "reset" and role is Role.INPUT:
            if RESET_FIELD not in get_raw_fields(component):
                replace_field(component, RESET_FIELD, np.array(False))
            return Port(name, component, RESET_FIELD)
        if (actual_role := type(component).__schema__.roles.get(field)) is not role:
            if actual_role:
                hint = f"it is annotated as {actual_role.value}"
            else:
                hint = suggest_name(field, get_port_names(component, role))
            raise UnknownNameError(f"{path} is not an {role.value} of {type(component).__name__}: {hint}")
        return Port(name, component, field)

    def check_new_name(self, name: str) -> None:
        """Raise unless `name` is valid and unused, for a new member or a new named connection."""
        if not isinstance(name, str):
            raise InvalidTypeError(f"name must be a string, not {name!r}")
        if not name or RESERVED_CHARACTERS.search(name):
            raise BadValueError(f"name must be non-empty and contain none of . * / \\, not {name!r}")
        if name in self.nodes or name in self.connections.named:
            raise BadValueError(f"the name {name!r} is already in use")

    def check_new_member(self, name: str, member: Component | HasTopology) -> None:
        """Raise if `member` is already a node, or is a network that contains this one."""
        if (existing_name := self._names_by_id.get(id(member))) is not None:
            raise BadValueError(f"can't add {name!r}: the same object is already in the network, as {existing_name!r}")
        if not isinstance(member, Component) and any(t is self for _, t in member.__topology__.iter_topologies()):
            raise BadValueError(f"adding {name!r} would put the network inside itself")

    def add_node(self, name: str, node: Node) -> None:
        """The caller has validated the name and the member."""
        self.nodes[name] = node
        self._names_by_id[id(node.member)] = name
        if not isinstance(node.member, Component):
            self.children[name] = node.member.__topology__
            self.children[name].parents[self] = name
        self.increment_version()

    def add_connection(self, connection: Connection) -> None:
        """The caller has validated the connection."""
        self.connections.add(connection)
        self.increment_version()

    def increment_version(self) -> None:
        self.version += 1
        StructureVersion.count += 1

    def remove_member(self, name: str) -> None:
        """Remove a named connection, or a node with its connections in every network that contains it."""
        member = self.get_member(name)
        child_name, separator, inner_name = name.partition(".")
        if separator:
            self.children[child_name].remove_member(inner_name)
        elif isinstance(member, Weights):
            self.remove_connections(get_node_name(self.connections.named[name].target), lambda c: c.name == name)
        else:
            child = self.children.get(name)
            # A network that is removed keeps its internal connections.
            excluded = [topology for _, topology in child.iter_topologies()] if child else []
            for node in [f"{name}.{inner_name}" for inner_name in child.iter_names()] if child else [name]:
                for prefix, root in self.find_roots():
                    root.remove_connections(prefix + node, lambda _: True, excluded)
            del self.nodes[name], self._names_by_id[id(member)]
            if child:
                del self.children[name], child.parents[self]
            self.increment_version()

    def find_roots(self, prefix: str = "") -> list[tuple[str, Topology]]:
        """The outermost topologies that contain this one, each with the prefix of this one's paths in it."""
        roots = [root for parent, name in self.parents.items() for root in parent.find_roots(f"{name}.{prefix}")]
        return roots or [(prefix, self)]

    def iter_incident_connections(self, node: str) -> Iterator[tuple[Topology, int, Connection]]:
        """A component's connections at every level, each with the topology that stores it and its key there."""
        yield from ((self, key, connection) for key, connection in self.connections.find_incident(node))
        child_name, _, inner_name = node.partition(".")
        if child_name in self.children:
            for topology, key, connection in self.children[child_name].iter_incident_connections(inner_name):
                yield topology, key, _add_prefix(f"{child_name}.", connection)

    def remove_connections(
        self, node: str, predicate: Callable[[Connection], bool], excluded: Container[Topology] = ()
    ) -> bool:
        """Remove the connections of `node` that satisfy `predicate`, except in `excluded`. Return whether any did."""
        removed = [
            (topology, key, connection)
            for topology, key, connection in self.iter_incident_connections(node)
            if topology not in excluded and predicate(connection)
        ]
        for topology, key, _ in removed:
            topology.connections.remove(key)
            topology.increment_version()
        for _, _, connection in removed:
            remaining = self.iter_incident_connections(get_node_name(connection.target))
            is_target_connected = any(other.target == connection.target for _, _, other in remaining)
            self.clear_delivered_values(connection, is_target_connected=is_target_connected)
        return bool(removed)

    def clear_delivered_values(self, connection: Connection, *, is_target_connected: bool) -> None:
        """Zero the input and the gradient that a removed connection last wrote, which would otherwise persist."""
        source = self.get_port(connection.source, Role.OUTPUT)
        if not connection.delay and hasattr(source.component, "backward"):
            get_raw_fields(source.component).get(get_gradient_name(source.field), np.zeros(0))[...] = 0
        if not is_target_connected:
            self.get_port(connection.target, Role.INPUT).array[...] = 0

    def get_state(self) -> TopologyState:
        return TopologyState(dict(self.nodes), list(self.connections))

    def set_state(self, state: TopologyState) -> None:
        """Replace the nodes and connections. This is an edit, so `version` increases."""
        for child in self.children.values():
            del child.parents[self]
        self.nodes, self.children, self._names_by_id = {}, {}, {}
        self.connections = ConnectionIndex()
        for name, node in state.nodes.items():
            self.add_node(name, node)
        for connection in state.connections:
            self.connections.add(connection)
        self.increment_version()


def get_user_attributes(network: HasTopology) -> dict[str, Any]:
    """The instance attributes that a subclass or a user has added to a network."""
    return {name: value for name, value in vars(network).items() if name != "__topology__"}


def check_distinct_components(components: Mapping[str, Component]) -> None:
    """Raise if one object has two names, which `Network.add` can't detect across nested networks."""
    names_by_id: dict[int, str] = {}
    for name, component in components.items():
        if (first_name := names_by_id.setdefault(id(component), name)) != name:
            raise BadValueError(f"{first_name!r} and {name!r} are the same object; each node needs its own instance")


def _add_prefix(prefix: str, connection: Connection) -> Connection:
    if not prefix:
        return connection
    name = connection.name and prefix + connection.name
    return connection._replace(source=prefix + connection.source, target=prefix + connection.target, name=name)
