"""Builds the ops that sum the connections into each input, and their gradients into each output."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import find_used_names
from neurosim.core.graph.connection import Connection, Weights
from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.model.annotations import RESET_FIELD, get_gradient_name, get_weights_name
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import ArrayReference
from neurosim.core.ops.scalar_connections import (
    DelayedScalarConnections,
    GatherNeighbours,
    GatherScalarNeighbours,
    ImmediateScalarConnections,
)
from neurosim.core.ops.transfer import Clear, create_sum_ops, create_transfer_ops
from neurosim.core.ops.window import WindowSum


class ScheduledCall(NamedTuple):
    """A call of ``owner.method``, made when ``tick % period == 0`` and the owner's `gate` field, if any, is true.

    An op has an integer `argument`, and a method of a network's component has None. If `owner` is a string, the call
    is a placeholder of that name, and each run supplies its op.
    """

    owner: Component | str
    method: str = "run"
    argument: int | None = 0
    period: int = 1
    gate: str | None = None


def _get_row(array: ArrayReference, index: int, size: int) -> ArrayReference:
    return array._replace(offset=index * size, size=size)


def _create_calls(ops: list[tuple[Component, int]], period: int = 1) -> list[ScheduledCall]:
    return [ScheduledCall(op, argument=int(argument), period=period) for op, argument in ops]


def _create_row_copies(sources: list[ArrayReference], target: ArrayReference) -> list[ScheduledCall]:
    return [
        call
        for i, source in enumerate(sources)
        for call in _create_calls(create_transfer_ops(1.0, source, _get_row(target, i, source.size), False))
    ]


class ConnectionLowering:
    """
    Attributes
    ----------
    start_calls
        The calls for the start of the tick. They compute the scalar inputs that have only delayed connections.
    flagged_inputs
        The inputs whose ops set ``linked.overflow`` before they store a value that isn't finite.
    """

    def __init__(self, linked: LinkedNetwork, fed_paths: frozenset[str]) -> None:
        self.linked, self.graph = linked, linked.graph
        self._references = {
            path: get_array_reference(port.component, port.field) for path, port in linked.ports.items()
        }
        self._cleared_by_reset: dict[type, frozenset[str]] = {}
        self._outgoing: dict[str, list[Connection]] = defaultdict(list)
        for connection in self.graph.connections:
            if not connection.delay:
                self._outgoing[connection.source].append(connection)
        self._windows = {id(c): self._create_window(c) for c in self.graph.windowed_connections}
        windowed_inputs = {connection.target for connection in self.graph.windowed_connections}
        delayed_inputs: dict[Any, list[tuple[str, list[int]]]] = defaultdict(list)
        immediate_inputs: dict[Any, list[str]] = defaultdict(list)
        neighbour_inputs: list[str] = []
        rows = linked.delays.find_common_rows(self.graph.incoming) if linked.delays.lines else {}
        for path, connections in self.graph.incoming.items():
            if path in self.graph.neighbour_ports:
                neighbour_inputs.append(path)
            elif (
                path in linked.resized_inputs
                or path in windowed_inputs
                or not self._has_scalar_connections(path, connections)
            ):
                continue
            elif path not in fed_paths and self._can_compute_at_start(path) and path in rows:
                row_key, offsets = rows[path]
                delayed_inputs[row_key, self._references[path].dtype].append((path, offsets))
            elif len(dtypes := {self._references[c.source].dtype for c in connections}) == 1:
                immediate_inputs[dtypes.pop(), self._references[path].dtype].append(path)
        self.start_calls = [self._create_delayed_call(row, inputs) for (row, _), inputs in delayed_inputs.items()]
        self._calls_by_input: dict[str, list[ScheduledCall]] = {
            path: [] for inputs in delayed_inputs.values() for path, _ in inputs
        }
        for paths in immediate_inputs.values():
            op = self._create_immediate_op(paths)
            self._calls_by_input.update((path, [ScheduledCall(op, argument=row)]) for row, path in enumerate(paths))
        self.flagged_inputs = frozenset(self._calls_by_input)
        self._lower_neighbour_inputs(neighbour_inputs)

    def _lower_neighbour_inputs(self, paths: list[str]) -> None:
        """Inputs with the dtype of their sources, the usual case, share a gather op. Others convert row by row."""
        groups: dict[Any, dict[str, tuple[ArrayReference, list[ArrayReference]]]] = defaultdict(dict)
        for path in paths:
            target, connections = self._references[path], self.graph.incoming[path]
            sources = [self._get_source(connection) for connection in connections]
            self._calls_by_input[path] = []
            if all(source.dtype == target.dtype for source in sources):
                are_scalars = not any(c.delay or self.linked.ports[c.source].array.ndim for c in connections)
                op_class = GatherScalarNeighbours if are_scalars else GatherNeighbours
                groups[op_class, target.dtype][path] = target, sources
            else:
                self._calls_by_input[path] += _create_row_copies(sources, target)
            if any(connection.name for connection in connections):
                holders = [c.holder if isinstance(c.holder, Component) else Weights(c.holder) for c in connections]
                component, field = self.graph.neighbour_ports[path]
                weights = get_array_reference(component, get_weights_name(field))
                edge_weights = [get_array_reference(holder, "weights") for holder in holders]
                self._calls_by_input[path] += _create_row_copies(edge_weights, weights)
        for (op_class, _), inputs in groups.items():
            gather_op = op_class(list(inputs.values()))
            for path, argument in zip(inputs, gather_op.arguments.tolist(), strict=True):
                self._calls_by_input[path].append(ScheduledCall(gather_op, argument=argument))

    def _has_scalar_connections(self, path: str, connections: list[Connection]) -> bool:
        target = self._references[path]
        if target.size != 1 or target.dtype.kind == "c":
            return False
        source = self._references[connections[0].source] if len(connections) == 1 else None
        if source and source.dtype.kind in "iu" and target.dtype.kind in "iu":
            return False  # Scalar connections sum in float64, which would round a 64-bit identifier.
        return all(type(c.holder) is float for c in connections)

    def _can_compute_at_start(self, path: str) -> bool:
        """Whether no earlier stage of the tick would overwrite the input or read its new value."""
        port = self.linked.ports[path]
        cls = type(port.component)
        if cls not in self._cleared_by_reset:
            self._cleared_by_reset[cls] = find_used_names(cls, "reset")
        if RESET_FIELD in get_raw_fields(port.component) and port.field in self._cleared_by_reset[cls]:
            return False
        return self.graph.members[port.node].every == 1 and not self.graph.is_late(path)

    def _create_window(self, connection: Connection) -> WindowSum:
        line, offset = self.linked.delays.get_line_and_offset(connection.source)
        length = self.graph.get_window(connection)
        return WindowSum(self._references[connection.source], line, offset, connection.delay, length)

    def _get_source(self, connection: Connection) -> ArrayReference:
        if window := self._windows.get(id(connection)):
            return get_array_reference(window, "total")
        if connection.delay:
            return self.linked.delays.get_tap(connection.source, connection.delay)
        return self._references[connection.source]

    def _create_delayed_call(self, row_key: tuple[int, int], inputs: list[tuple[str, list[int]]]) -> ScheduledCall:
        rows = [
            (self._references[path], offsets, [c.weights for c in self.graph.incoming[path]])
            for path, offsets in inputs
        ]
        rows.sort(key=lambda row: len(row[1]))  # Consecutive rows of equal length help branch prediction.
        source = self.linked.delays.tap_rows[row_key]
        return ScheduledCall(DelayedScalarConnections([source], rows, self.linked.overflow))

    def _create_immediate_op(self, paths: list[str]) -> ImmediateScalarConnections:
        incoming = self.graph.incoming
        sources = {(c.source, c.delay): c for path in paths for c in incoming[path]}
        source_indices = {key: i for i, key in enumerate(sources)}
        rows = [
            (
                self._references[path],
                [source_indices[c.source, c.delay] for c in incoming[path]],
                [c.weights for c in incoming[path]],
            )
            for path in paths
        ]
        return ImmediateScalarConnections([self._get_source(c) for c in sources.values()], rows, self.linked.overflow)

    def create_forward_calls(self, path: str) -> list[ScheduledCall]:
        """Return the calls that set the input at `path` to the sum of its connections."""
        connections = self.graph.incoming.get(path, ()) if self._windows else ()
        window_calls = [ScheduledCall(self._windows[id(c)]) for c in connections if id(c) in self._windows]
        return window_calls + self._create_sum_calls(path)

    def _create_sum_calls(self, path: str) -> list[ScheduledCall]:
        if path in self._calls_by_input:
            return self._calls_by_input[path]
        connections = () if path in self.linked.resized_inputs else self.graph.incoming.get(path, ())
        terms = [(connection.holder, self._get_source(connection)) for connection in connections]
        return _create_calls(create_sum_ops(terms, self._references.get(path)))

    def create_backward_calls(self, path: str) -> list[ScheduledCall]:
        """Return the calls that sum the gradients of an output's undelayed connections. Empty if none has one."""
        connections = [c for c in self._outgoing.get(path, ()) if self._carries_gradient(c)]
        if not connections:
            return []
        period, total = self._get_period(path), self._get_gradient(path)
        periods = [math.lcm(period, self._get_period(c.target)) for c in connections]
        # In a tick that a target skips, it contributes zero and not its last gradient.
        needs_clear = periods[0] != period
        calls = [ScheduledCall(Clear(total), period=period)] * needs_clear
        for i, connection in enumerate(connections):
            ops = create_transfer_ops(*self._get_gradient_term(connection), total, needs_clear or i > 0, backward=True)
            calls += _create_calls(ops, periods[i])
        return calls

    def _get_gradient_term(self, connection: Connection) -> tuple[Any, ArrayReference]:
        """Return the weights by which a connection's gradient is multiplied, and that gradient."""
        gradient = self._get_gradient(connection.target)
        if connection.target not in self.graph.neighbour_ports:
            return connection.holder, gradient
        row = next(i for i, other in enumerate(self.graph.incoming[connection.target]) if other is connection)
        return 1.0, _get_row(gradient, row, self._references[connection.source].size)

    def _carries_gradient(self, connection: Connection) -> bool:
        if self.graph.is_late(connection.target) or connection.target in self.linked.resized_inputs:
            return False
        ports = self.linked.ports[connection.source], self.linked.ports[connection.target]
        return all(hasattr(p.component, "backward") and np.issubdtype(p.array.dtype, np.floating) for p in ports)

    def _get_period(self, path: str) -> int:
        return self.graph.members[self.linked.ports[path].node].every

    def _get_gradient(self, path: str) -> ArrayReference:
        port = self.linked.ports[path]
        return get_array_reference(port.component, get_gradient_name(port.field))
