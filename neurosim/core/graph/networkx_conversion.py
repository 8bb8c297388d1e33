"""Conversion between a network and a networkx graph. networkx is imported on first use, since that is slow."""

import copy
import functools
from collections.abc import Callable, Hashable
from typing import Any, Protocol

from neurosim.core.graph.topology import RESERVED_CHARACTERS, Topology, check_distinct_components
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_port_names
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.garbage_collection import pause_collector

Edge = tuple[Any, Any, dict[str, Any]]


class NetworkBuilder(Protocol):
    """The methods of `Network` that a conversion calls, which a subclass may override."""

    def add(self, name: str, member: Component, *, every: int, label: Hashable) -> object: ...

    def connect(self, source: str, target: str, weights: Any, delay: Any, name: str | None) -> object: ...


def _assign_names(graph: Any) -> dict[Any, str]:
    """A unique valid name for each node: the node itself if it is one, and otherwise one derived from ``str(node)``."""
    names = {node: node for node in graph if isinstance(node, str) and node and not RESERVED_CHARACTERS.search(node)}
    used_names = set(names)
    for node in graph:
        if node not in names:
            name = RESERVED_CHARACTERS.sub("_", str(node)) or "_"
            while name in used_names:
                name += "'"
            used_names.add(names.setdefault(node, name))
    return names


def _get_single_port(component: Component, role: Role) -> str:
    port_names = get_port_names(component, role)
    if len(port_names) != 1:
        parameter = "source" if role is Role.OUTPUT else "target"
        raise BadValueError(
            f"{type(component).__name__} has the {role.value}s {port_names}; select one with {parameter}="
        )
    return port_names[0]


def _list_directed_edges(graph: Any) -> list[Edge]:
    """The edges grouped by target, so that a node receives its neighbours in the order in which networkx lists them."""
    if graph.is_directed():
        return list(graph.in_edges(data=True))
    return [(u, v, data) for v in graph for _, u, data in graph.edges([v], data=True)]


def _find_nodes_of_cyclic_subgraphs(edges: list[Edge]) -> set[Any]:
    """The nodes of each weakly connected subgraph in which the edges without a delay form a cycle."""
    import networkx as nx

    undelayed = nx.DiGraph((u, v) for u, v, data in edges if not data.get("delay"))
    cycle_nodes = {node for nodes in nx.strongly_connected_components(undelayed) if len(nodes) > 1 for node in nodes}
    cycle_nodes.update(nx.nodes_with_selfloops(undelayed))
    if len(cycle_nodes) in (0, len({node for edge in edges for node in edge[:2]})):
        return cycle_nodes
    subgraphs = nx.connected_components(nx.Graph(edge[:2] for edge in edges))
    return {node for nodes in subgraphs if nodes & cycle_nodes for node in nodes}


def add_networkx_graph(
    network: NetworkBuilder,
    graph: Any,
    factory: Callable[[Any], Component] | None,
    source: str | None,
    target: str | None,
    weight: str | None,
    delay: int | None,
) -> None:
    """Add the nodes and edges of `graph` to `network`. `Network.from_networkx` describes the parameters."""
    import networkx as nx

    if not isinstance(graph, nx.Graph):
        raise InvalidTypeError(f"graph must be a networkx graph, not {type(graph).__name__}")
    if isinstance(factory, Component):
        raise InvalidTypeError(
            "component must be a function that creates a component for each node, as in lambda node: Cell(), "
            f"not an instance of {type(factory).__name__}"
        )
    with pause_collector():
        names, components = _assign_names(graph), {}
        for node, data in graph.nodes(data=True):
            if factory is None and "component" not in data:
                raise BadValueError(f"node {node!r} has no 'component' attribute; pass a function as component=")
            components[node] = factory(node) if factory else copy.deepcopy(data["component"])
            label = node if factory else data.get("label", node)
            network.add(names[node], components[node], every=data.get("every", 1), label=label)
        edges = _list_directed_edges(graph)
        cyclic_nodes = _find_nodes_of_cyclic_subgraphs(edges) if delay is None else set()

        @functools.cache  # All the edges of a port share one string, so later dict look-ups match by identity.
        def get_path(node: Any, port: str | None, role: Role) -> str:
            return f"{names[node]}.{port or _get_single_port(components[node], role)}"

        for u, v, data in edges:
            # Only an edge from `build_networkx_graph` has "ports". In any other, "name" has an unrelated meaning.
            exported = data if "ports" in data else {}
            source_port, target_port = exported.get("ports") or (source, target)
            name = exported.get("name") and RESERVED_CHARACTERS.sub("_", exported["name"])
            default_delay = "auto" if u in cyclic_nodes else 0 if delay is None else delay
            is_automatic = exported.get("automatic") and exported.get("delay") == 1
            network.connect(
                get_path(u, source_port, Role.OUTPUT),
                get_path(v, target_port, Role.INPUT),
                data.get(weight) if weight else None,
                "auto" if is_automatic else data.get("delay", default_delay),
                name,
            )


def build_networkx_graph(topology: Topology) -> Any:
    import networkx as nx

    nodes = dict(topology.iter_graph_nodes())
    check_distinct_components({name: node.component for name, node in nodes.items()})
    graph = nx.MultiDiGraph()
    for name, node in nodes.items():
        graph.add_node(name, component=node.component, every=node.every, label=node.label)
    for connection in topology.list_all_connections():
        u, _, source_port = connection.source.rpartition(".")
        v, _, target_port = connection.target.rpartition(".")
        graph.add_edge(
            u,
            v,
            ports=(source_port, target_port),
            weight=connection.weights,
            name=connection.name,
            delay=connection.delay,
            automatic=connection.automatic,
        )
    return graph
