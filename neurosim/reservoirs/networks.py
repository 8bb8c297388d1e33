"""Networks that are equivalent to the methods that loop over a series, for a scheduler or a debugger.

Each works on copies, and holds its inputs in `RowSource` nodes. A flag is a source whose one value is 0 or 1.
"""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Constant, Input, Output
from neurosim.core.model.component import Component
from neurosim.core.util.type_aliases import Array


class RowSource(Component):
    """x ← the next row of `rows`, of shape (time, width), and zeros after the last.

    ``finished`` is true from the tick that emits the last row.
    """

    rows: Constant
    x: Output
    finished: Output

    def __init__(self, rows: Array) -> None:
        self.rows, self.x = np.array(rows, order="C"), np.zeros(rows.shape[1], rows.dtype)
        self.finished, self.position = False, 0

    def reset(self) -> None:
        self.x[:] = 0
        self.finished, self.position = False, 0

    def step(self) -> None:
        has_row = self.position < len(self.rows)
        for i in range(len(self.x)):
            self.x[i] = self.rows[self.position, i] if has_row else 0
        self.position += 1
        self.finished = self.position >= len(self.rows)


class RunningMean(Component):
    """x ← the mean of u since the last reset."""

    u: Input
    x: Output

    def __init__(self, example: Array) -> None:
        self.u = self.x = self.total = np.zeros_like(example)
        self.count = 0

    def reset(self) -> None:
        self.x[:] = 0
        self.total[:] = 0
        self.count = 0

    def step(self) -> None:
        self.count += 1
        for i in range(len(self.x)):
            self.total[i] += self.u[i]
            self.x[i] = self.total[i] / self.count


def add_flag(network: Network, name: str, ticks: Any, tick_count: int) -> None:
    """Add a source that is 1 in the ticks that the index `ticks` selects, and 0 in the others."""
    rows = np.zeros((tick_count, 1))
    rows[ticks] = 1
    network.add(name, RowSource(rows))


def copy_reservoir(reservoir: Any) -> Any:
    """A copy that doesn't learn, because the looping methods never call a reservoir's ``learn``."""
    reservoir = copy.deepcopy(reservoir)
    reservoir.learning = False
    return reservoir


def build_run_network(reservoir: Any, u: Array) -> Network:
    """input → reservoir, continuing from the reservoir's current state."""
    network = Network()
    network.add("input", RowSource(u))
    network.add("reservoir", copy_reservoir(reservoir))
    if u.shape[1]:
        network.connect("input.x", "reservoir.u")
    return network


def build_restarting_network(reservoir: Any, u: Array, lengths: Sequence[int]) -> Network:
    """The same for concatenated series. The flag ``start`` resets the reservoir in the first tick of each."""
    network = build_run_network(reservoir, u)
    network["reservoir"].reset()
    add_flag(network, "start", np.cumsum(lengths, dtype=int) - np.array(lengths, int), len(u))
    network.connect("start.x", "reservoir.reset")
    return network


def build_scan_network(reservoir: Any, u: Array, bounds: Array, is_mean: bool) -> Network:
    sequence_count, step_count, input_count = u.shape
    tick_count = sequence_count * step_count
    reservoir = copy.deepcopy(reservoir)
    for name in "u", "feedback", "x", "features":  # A scan uses neither the batch axis nor the feedback.
        setattr(reservoir, name, np.zeros(getattr(reservoir, name).shape[-1]))
    network = build_restarting_network(reservoir, u.reshape(tick_count, input_count), [step_count] * sequence_count)
    bound_ticks = np.add.outer(step_count * np.arange(sequence_count), bounds)
    # The last state is the mean over one tick.
    add_flag(network, "window_start", bound_ticks[:, :-1] if is_mean else slice(None), tick_count)
    network.add("window", RunningMean(reservoir.x))
    network.connect("window_start.x", "window.reset")
    network.connect("reservoir.x", "window.u")
    add_flag(network, "selected", bound_ticks[:, 1:] - 1, tick_count)
    return network
