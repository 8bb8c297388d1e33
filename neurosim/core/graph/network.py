"""The graph that a user builds: named components, and connections between their ports."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from neurosim.core.graph.connection import Connection, build_concatenation_matrices, create_connection
from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.graph_plot import check_drawable, draw_graph
from neurosim.core.graph.networkx_conversion import add_networkx_graph, build_networkx_graph
from neurosim.core.graph.topology import Node, Port, Topology, TopologyState, get_user_attributes
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component
from neurosim.core.util.errors import InvalidTypeError, UnknownNameError, format_count
from neurosim.core.util.validation import validate_int

if TYPE_CHECKING:
    import networkx
    from matplotlib.axes import Axes

M = TypeVar("M", bound="Component | Network")
_MAX_REPR_ITEMS = 12


class Network:
    """A directed graph of named components, with connections from their outputs to their inputs.

    A `Scheduler` runs it. It can be edited at any time, also between the steps of a run.

    ``network["a"]`` is the component, nested network or named connection called ``a``, and ``"a" in network`` tests
    for one. Iteration yields the dotted names of all the components, nested ones included, and ``len`` counts them.

    A subclass must call ``Network.__init__``. Its own attributes are included in copies, pickles and checkpoints.
    """

    def __init__(self) -> None:
        self.__topology__ = Topology()

    def add(self, name: str, member: M, *, every: int = 1, label: Hashable = None) -> M:
        r"""Add a component or a nested network, and return it.

        Parameters
        ----------
        name : str
            Unique in this network, non-empty, and without the characters ``. * / \``.
        member : Component or Network
            It is not copied. The components of a network get dotted names, such as ``"name.a"``.
        every : int
            The period in ticks: the member steps when ``tick % every == 0``. Nested periods must all divide the tick.
        label : hashable, optional
            The component's coordinate on the node axis of a trace. The default is its dotted name.
        """
        topology = self.__topology__
        topology.check_new_name(name)
        if not isinstance(member, Component | Network):
            hint = "; call the class to make an instance" if isinstance(member, type) else ""
            raise InvalidTypeError(f"{name!r} must be a Component or a Network, not {member!r}{hint}")
        topology.check_new_member(name, member)
        topology.add_node(name, Node(member, validate_int("every", every, 1), label))
        return member

    def connect(
        self, source: str, target: str, weights: Any = None, delay: int | Literal["auto"] = 0, name: str | None = None
    ) -> Connection:
        """Add a term to an input, target(t) += weights · source(t − delay), and return the connection.

        A `Neighbours` input gains a row instead of a term, and the weight must then be one real number.

        Parameters
        ----------
        source, target : str
            The paths of an output of shape (..., n) and of an input of shape (..., m), such as ``"a.x"`` and
            ``"b.u"``. A component's name alone selects its first output or input.
        weights : number, or dense or sparse matrix of shape (m, n), optional
            It acts on the last axis, and is copied. The default is 1.
        delay : int or "auto"
            In ticks. "auto" is 1, except that it is 0 under a random order if the source is not an `Event`.
        name : str, optional
            With a name, ``network[name].weights`` can be recorded and edited.
        """
        topology = self.__topology__
        source = topology.expand_port_path(source, Role.OUTPUT)
        target = topology.expand_port_path(target, Role.INPUT)
        source_array = topology.get_port(source, Role.OUTPUT).array
        _, component, field = topology.get_port(target, Role.INPUT)
        connection = create_connection(source, target, source_array, component, field, weights, delay, name)
        if name is not None:
            topology.check_new_name(name)
        topology.add_connection(connection)
        return connection

    def concatenate(
        self, sources: Sequence[str], target: str, weights: Mapping[str, Any] | None = None, delay: int = 0
    ) -> None:
        """Connect several outputs so that an input receives their concatenation along the last axis.

        Parameters
        ----------
        sources : sequence of str
            The paths of the outputs, in order. Their sizes, after `weights`, must sum to that of `target`.
        target : str
            The path of the input.
        weights : mapping, optional
            For any of `sources`: a number, or a matrix of shape (size in the target, size of the source).
        delay : int
            In ticks, for all the sources.
        """
        if isinstance(sources, str):
            raise InvalidTypeError(f"sources must be a list of outputs, such as [{sources!r}]")
        topology, weights = self.__topology__, weights or {}
        target = topology.expand_port_path(target, Role.INPUT)
        if unknown_paths := [path for path in weights if path not in sources]:
            raise UnknownNameError(f"weights has the key {unknown_paths[0]!r}, which is not in sources")
        terms = [
            (source, self.port(topology.expand_port_path(source, Role.OUTPUT), Role.OUTPUT).array, weights.get(source))
            for source in sources
        ]
        matrices = build_concatenation_matrices(terms, target, self.port(target, Role.INPUT).array)
        for source, matrix in zip(sources, matrices, strict=True):
            self.connect(source, target, matrix, delay)

    def disconnect(self, source: str, target: str) -> None:
        """Remove every connection from the output `source` to the input `target`, which are paths as in `connect`.

        An input that has no connection left is zeroed, and so is the gradient that an undelayed connection returned.
        """
        topology = self.__topology__
        source = topology.expand_port_path(source, Role.OUTPUT)
        target = topology.expand_port_path(target, Role.INPUT)
        if not topology.remove_connections(get_node_name(target), lambda c: (c.source, c.target) == (source, target)):
            raise UnknownNameError(f"there is no connection from {source!r} to {target!r}")

    def remove(self, name: str) -> None:
        """Remove the component, nested network or named connection with the dotted name `name`.

        A member's connections are removed as by `disconnect`, also in the networks that contain this one. A nested
        network keeps its internal connections.
        """
        self.__topology__.remove_member(name)

    def __getitem__(self, name: str) -> Any:
        return self.__topology__.get_member(name)

    def __contains__(self, name: str) -> bool:
        return self.__topology__.find_member(name) is not None

    def __iter__(self) -> Iterator[str]:
        return self.__topology__.iter_names()

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (type(self),), (*self.__getstate__(), get_user_attributes(self))

    def __getstate__(self) -> TopologyState:
        return self.__topology__.get_state()

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        nodes, connections, *user_attributes = state  # Only `__reduce__` includes the attributes.
        Network.__init__(self)
        vars(self).update(*user_attributes)
        self.__topology__.set_state(TopologyState(nodes, connections))

    @property
    def nodes(self) -> dict[str, Node]:
        """A new dict of the direct members by name, in insertion order. Each value is (member, every, label)."""
        return dict(self.__topology__.nodes)

    @property
    def connections(self) -> list[Connection]:
        """A new list of all the connections, those of nested networks included.

        Each has the paths ``source`` and ``target``, relative to this network, and ``weights``, ``delay`` and ``name``.
        """
        return self.__topology__.list_all_connections()

    def networks(self, prefix: str = "") -> Iterator[tuple[str, Network]]:
        """Yield (path prefix, network) for this network, whose prefix is `prefix`, and for each one nested in it."""
        yield prefix, self
        for name in self.__topology__.children:
            yield from cast(Network, self.__topology__.nodes[name].member).networks(f"{prefix}{name}.")

    def port(self, path: str, role: Role) -> Port:
        """Return (node, component, field) for a path such as ``"a.x"``. `role` is ``Role.INPUT`` or ``Role.OUTPUT``."""
        return self.__topology__.get_port(path, role)

    @classmethod
    def from_networkx(
        cls,
        graph: networkx.Graph[Any],
        component: Callable[[Any], Component] | None = None,
        *,
        source: str | None = None,
        target: str | None = None,
        weight: str | None = "weight",
        delay: int | None = None,
    ) -> Network:
        """Build a network with a component per node and a connection per edge.

        Parameters
        ----------
        graph : networkx.Graph
            Of any graph class. An undirected edge gives a connection in each direction.
        component : callable, optional
            Called with each node to create its component. Without it, each node's ``component`` attribute is copied.
        source, target : str, optional
            The output and the input that an edge connects, unless it has a ``ports`` attribute. Each can be omitted if
            the components have a single output or input.
        weight : str or None
            The edge attribute that contains the weights. None ignores the weights.
        delay : int, optional
            In ticks, for the edges without a ``delay`` attribute. The default depends on the connected subgraph: 0 if
            its undelayed edges form no cycle, and otherwise "auto" (see `connect`).
        """
        network = cls()
        add_networkx_graph(network, graph, component, source, target, weight, delay)
        return network

    def to_networkx(self) -> networkx.MultiDiGraph[str]:
        """Return a flat ``MultiDiGraph`` from which `from_networkx` can rebuild the network.

        Nodes have the attributes ``component`` (not a copy), ``every`` and ``label``. Edges have ``ports``, ``weight``,
        ``delay``, ``automatic`` and ``name``.
        """
        return build_networkx_graph(self.__topology__)

    def draw(self, ax: Axes | None = None) -> Axes:
        """Draw the graph on the matplotlib axes `ax`, by default those of a new figure, and return the axes.

        Delayed connections are orange. Up to 30 components are drawn with their names, with arrows, and with the
        delayed connections dashed. The limit is 3,000 components.
        """
        check_drawable(len(self))
        return draw_graph(self.to_networkx(), ax)

    def __repr__(self) -> str:
        names, connections = list(self), self.connections
        lines = [
            f"Network of {format_count(len(names), 'component')} and {format_count(len(connections), 'connection')}"
        ]
        lines += [f"  {name}: {self[name]!r}" for name in names[:_MAX_REPR_ITEMS]]
        lines += ["  ..."] * (len(names) > _MAX_REPR_ITEMS)
        lines += [f"  {connection!r}" for connection in connections[:_MAX_REPR_ITEMS]]
        lines += ["  ..."] * (len(connections) > _MAX_REPR_ITEMS)
        return "\n".join(lines)
