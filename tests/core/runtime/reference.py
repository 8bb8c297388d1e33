"""The manual's definition of a tick, in plain NumPy. It shares no code with neurosim.

All values are small integers, so that every order of summation gives the same bits.
"""

import copy
import dataclasses

import numpy as np

MODULUS = 17


@dataclasses.dataclass
class Node:
    """`node_type` is "source", "cell" or "agent". `serial` distinguishes it from an earlier node of the same name."""

    serial: int
    node_type: str
    every: int
    fields: dict
    #: The fields just before the first step.
    initial_fields: dict | None = None


@dataclasses.dataclass
class Edge:
    source: str
    target: str
    weights: np.ndarray
    delay: int
    name: str | None
    initial_weights: np.ndarray | None = None


def copy_fields(fields):
    return {name: value.bit_generator.state if name == "rng" else copy.copy(value) for name, value in fields.items()}


def assign_fields(fields, saved):
    for name, value in saved.items():
        if name == "rng":
            fields[name].bit_generator.state = value
        else:
            fields[name] = copy.copy(value)


@dataclasses.dataclass
class Model:
    tick: int = 0
    nodes: dict = dataclasses.field(default_factory=dict)
    edges: list = dataclasses.field(default_factory=list)
    #: By source: its values at the start of the last ticks, latest first.
    delay_lines: dict = dataclasses.field(default_factory=dict)
    #: By source: the value that a clamp left at the end of the last tick.
    clamped_values: dict = dataclasses.field(default_factory=dict)

    def has_undelayed_path(self, start, end):
        targets = (edge.target for edge in self.edges if edge.source == start and not edge.delay)
        return start == end or any(self.has_undelayed_path(target, end) for target in targets)

    def remove_edges(self, predicate):
        removed = [edge for edge in self.edges if predicate(edge)]
        self.edges = [edge for edge in self.edges if not predicate(edge)]
        self.clear_unconnected_inputs(removed)

    def clear_unconnected_inputs(self, removed_edges):
        for target in {edge.target for edge in removed_edges} - {edge.target for edge in self.edges}:
            if "u" in (fields := self.nodes[target].fields):
                fields["u"] = np.zeros_like(fields["u"])

    def remove_node(self, name):
        self.remove_edges(lambda edge: name in (edge.source, edge.target))
        del self.nodes[name]
        self.delay_lines.pop(name, None)
        self.clamped_values.pop(name, None)

    def resize_delay_lines(self):
        """Keep as many values as the longest delay needs. A line that is too short is padded with its oldest value."""
        for name, node in self.nodes.items():
            depth = max((edge.delay for edge in self.edges if edge.source == name), default=0)
            line = self.delay_lines.get(name) or [node.fields["x"].copy()]
            self.delay_lines[name] = (line + line[-1:] * depth)[:depth]
            if not depth:
                self.clamped_values.pop(name, None)

    def get_order(self):
        order = []
        while remaining := [name for name in self.nodes if name not in order]:
            blocked = {edge.target for edge in self.edges if not edge.delay and edge.source in remaining}
            order.append(next(name for name in remaining if name not in blocked))
        return order

    def run(self, tick_count, inputs=None, clamp=None):
        """`inputs` and `clamp` have a row per tick, by node. Returns each node's x after each tick."""
        inputs, clamp, trace = inputs or {}, clamp or {}, {name: [] for name in self.nodes}
        self.resize_delay_lines()
        for node in self.nodes.values():
            if self.tick == 0 or node.initial_fields is None:
                node.initial_fields = copy_fields(node.fields)
        for edge in self.edges:
            if self.tick == 0 or edge.initial_weights is None:
                edge.initial_weights = edge.weights
        original_inputs = {name: self.nodes[name].fields["u"].copy() for name in inputs}
        original_outputs = {
            name: self.nodes[name].fields["x"].copy() for name in clamp if self.nodes[name].node_type == "source"
        }
        for index in range(tick_count):
            self.step(*({name: rows[index] for name, rows in signals.items()} for signals in (inputs, clamp)))
            for name, node in self.nodes.items():
                trace[name].append(node.fields["x"].copy())
        for name, value in original_inputs.items():
            self.nodes[name].fields["u"] = value
        for name, value in original_outputs.items():
            if self.delay_lines[name]:
                self.clamped_values[name] = self.nodes[name].fields["x"]
            self.nodes[name].fields["x"] = value
        return trace

    def step(self, inputs, clamp):
        for name, line in self.delay_lines.items():
            value = self.clamped_values.pop(name, self.nodes[name].fields["x"]).copy()
            self.delay_lines[name] = [value] * len(line) if self.tick == 0 else [value, *line][: len(line)]
        for name in self.get_order():
            node = self.nodes[name]
            if node.node_type != "source" and self.tick % node.every == 0:
                self.step_node(name, inputs)
            if name in clamp:
                node.fields["x"] = clamp[name].copy()
        self.tick += 1

    def step_node(self, name, inputs):
        fields, terms = self.nodes[name].fields, [inputs[name]] if name in inputs else []
        for edge in (edge for edge in self.edges if edge.target == name):
            value = self.delay_lines[edge.source][edge.delay - 1] if edge.delay else self.nodes[edge.source].fields["x"]
            terms.append(np.dot(edge.weights, value))
        if self.nodes[name].node_type == "agent":
            # Each neighbour is weighted by its rank, so the result depends on their order.
            drive = sum((rank + 1) * term for rank, term in enumerate(terms))
        else:
            drive = fields["u"] = sum(terms) if terms else fields["u"]
        fields["x"] = (fields["x"] + fields["gain"] * drive + np.floor(5 * fields["rng"].random())) % MODULUS

    def get_owners(self):
        """Return the nodes and named edges, which a snapshot must share with the network that it is restored into."""
        named_edges = {(edge.name, edge.source, edge.target) for edge in self.edges if edge.name}
        return {name: node.serial for name, node in self.nodes.items()}, named_edges

    def restore(self, saved):
        """Take the state of the model `saved`, and keep the edges."""
        saved = copy.deepcopy(saved)
        self.tick, self.delay_lines, self.clamped_values = saved.tick, saved.delay_lines, saved.clamped_values
        self.nodes, named_edges = saved.nodes, {edge.name: edge for edge in saved.edges if edge.name}
        self.edges = [named_edges.get(edge.name, edge) for edge in self.edges]
        self.clear_unconnected_inputs(saved.edges)
        self.resize_delay_lines()

    def reset(self):
        for node in reversed(self.nodes.values()):  # A shared generator gets the state that its first holder saw.
            assign_fields(node.fields, node.initial_fields or {})
        for edge in (edge for edge in self.edges if edge.initial_weights is not None):
            edge.weights = edge.initial_weights
        self.tick, self.delay_lines, self.clamped_values = 0, {}, {}
        self.resize_delay_lines()
