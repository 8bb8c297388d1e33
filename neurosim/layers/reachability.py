"""Finds the parameters that no loss's gradient can reach, and says where each one's gradient stops."""

import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from neurosim.core.compiler import find_used_names
from neurosim.core.graph.connection import Connection
from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.annotations import Role, get_gradient_name
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_port_names, get_raw_fields
from neurosim.core.model.field_references import ArrayReferenceList
from neurosim.core.ops.checks import Check
from neurosim.core.util.errors import BadValueError


def find_closure(nodes: Iterable[str], edges: Mapping[str, list[str]]) -> list[str]:
    """`nodes` and every node that is reachable from them along `edges`, in breadth-first order."""
    closure = list(nodes)
    seen = set(closure)
    for node in closure:
        new_nodes = dict.fromkeys(other for other in edges.get(node, ()) if other not in seen)
        seen.update(new_nodes)
        closure += new_nodes
    return closure


@functools.lru_cache(256)
def _get_backward_names(cls: type) -> frozenset[str]:
    """Cached, because traversing a layer's kernels takes longer than linking a small network."""
    return find_used_names(cls, "backward")


class GradientPaths:
    """Which components of a graph the gradient of a loss reaches."""

    def __init__(self, graph: FlatGraph) -> None:
        self.graph = graph
        self._outgoing: dict[str, list[Connection]] = defaultdict(list)
        #: By node: the nodes at the other end of the connections that carry a gradient, and the sources of all.
        self._targets, sources, all_sources = (defaultdict[str, list[str]](list) for _ in range(3))
        for connection in graph.connections:
            source, target = get_node_name(connection.source), get_node_name(connection.target)
            self._outgoing[source].append(connection)
            all_sources[target].append(source)
            if self._explain_block(connection) is None:
                self._targets[source].append(target)
                sources[target].append(source)
        self._connected = {*self._outgoing, *all_sources}
        self._losses = [node for node in graph.members if self._is_loss(node)]
        self._reached = set(find_closure(self._losses, sources))
        # Without a loss the user sets the gradients, so only a block between two trained components is an error.
        terminal_nodes = self._losses or [
            node for node, member in graph.members.items() if hasattr(member.component, "backward")
        ]
        self._upstream = set(find_closure(terminal_nodes, all_sources))

    def _explain_block(self, connection: Connection) -> str | None:
        """Why no gradient comes back along `connection`, or None if one does."""
        node, _, field = connection.target.rpartition(".")
        source = self.graph.owners[get_node_name(connection.source)]
        target = self.graph.owners[node]
        if not hasattr(source, "backward"):
            return f"{get_node_name(connection.source)} ({type(source).__name__}) has no backward method"
        if not hasattr(target, "backward"):
            return f"{node} ({type(target).__name__}) has no backward method"
        if connection.delay:
            return "a delayed connection carries no gradient"
        ports = (source, connection.source.rpartition(".")[2]), (target, field)
        if any(get_gradient_name(name) not in get_raw_fields(owner) for owner, name in ports):
            return "only floating-point ports have a gradient"
        if self.graph.is_late(connection.target):
            return f"only the learn method of {node} reads {field}"
        if field in getattr(target, "no_gradient", ()):
            return f"{type(target).__name__} gives no gradient for {field}"
        if field == "u" and not getattr(target, "input_gradient", True):
            return f"{node} has input_gradient=False"
        return None

    def _is_loss(self, node: str) -> bool:
        """Whether a gradient starts here: from the weight of an output, or in a `backward` that needs none."""
        component, connections = self.graph.owners[node], self._outgoing[node]
        if not hasattr(component, "backward"):
            return False
        gradients = {
            port: get_raw_fields(component).get(get_gradient_name(port))
            for port in get_port_names(component, Role.OUTPUT)
        }
        for port, gradient in gradients.items():
            readers = [c for c in connections if c.source == f"{node}.{port}"]
            if gradient is not None and all(map(self._explain_block, readers)):
                if gradient.any() or not (gradient.ndim or readers):
                    return True
        reads_gradient = not _get_backward_names(type(component)).isdisjoint(map(get_gradient_name, gradients))
        return not reads_gradient and bool(get_port_names(component, Role.INPUT))

    def is_isolated(self, path: str) -> bool:
        """Whether the component that has the parameter at `path` has no connections."""
        return self.graph.get_field(path)[0] not in self._connected

    def explain_stop(self, path: str, *, allow_unconnected: bool = False) -> str | None:
        """The error message for the parameter at `path`, or None if a gradient may reach it.

        `allow_unconnected` accepts a parameter that no chain of connections joins to a loss.
        """
        node, owner, field = self.graph.get_field(path)
        component = self.graph.owners[node]
        if not hasattr(component, "backward"):
            if owner is not component or get_gradient_name(field) in find_used_names(type(component), "step", "learn"):
                return None  # Its other methods compute the gradient.
            cause = f"{node} ({type(component).__name__}) has no backward method"
            return f"no gradient reaches {path}, because {cause}." if self._losses else None
        if node in self._reached:
            return None
        downstream = find_closure([node], self._targets)
        for connection in (c for source in downstream for c in self._outgoing[source]):
            if get_node_name(connection.target) in self._upstream and (block := self._explain_block(connection)):
                return f"no gradient reaches {path}: it stops at the connection {connection!r}, because {block}."
        if self._losses and not allow_unconnected:
            return f"no gradient reaches {path}, because no output of {downstream[-1]} leads to a loss."
        return None


class GradientCheck(Check):
    """Rejects an update of a parameter that no gradient reaches, unless its owner isn't learning.

    If such a gradient is nonzero, the user or a local rule has set it, and the parameter is not checked again.
    """

    def __init__(self, optimiser: Component, messages: Mapping[int, str]) -> None:
        """`messages` has the error for each unreachable parameter, by its index in the optimiser."""
        gradients, learning_flags = (
            list(get_raw_fields(optimiser)[name].targets.values()) for name in ("gradients", "learning_flags")
        )
        self.gradients = ArrayReferenceList(get_array_reference(*gradients[index]) for index in messages)
        self.learning_flags = ArrayReferenceList(get_array_reference(*learning_flags[index]) for index in messages)
        self.optimiser_learning_flag = ArrayReferenceList([get_array_reference(optimiser, "learning")])
        self.messages = list(messages.values())
        self.is_confirmed = np.zeros(len(messages), bool)
        self.failed_index = 0

    def run(self, _: int) -> None:
        for index in range(len(self.gradients) if self.optimiser_learning_flag[0][0] else 0):
            if self.learning_flags[index][0] and not self.is_confirmed[index]:
                if not self.gradients[index].any():
                    self.failed_index = index
                    raise BadValueError("no gradient reaches a parameter")
                self.is_confirmed[index] = True

    def explain_failure(self, error: BaseException) -> BaseException:
        hint = "Change the connections, remove it from the optimiser's parameters, or set learning=False on its owner."
        return BadValueError(f"{self.messages[self.failed_index]} {hint}")
