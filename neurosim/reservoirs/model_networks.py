"""The networks that are equivalent to `fit`, `predict` and `generate` of an `ESN` or an `NVAR`."""

import copy
from typing import Any

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Input, Output, Role, Unchecked
from neurosim.core.model.component import Component, get_port_names
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.networks import (
    RowSource,
    add_flag,
    build_restarting_network,
    build_run_network,
    copy_reservoir,
)
from neurosim.reservoirs.readout import Readout
from neurosim.reservoirs.ridge_selection import RidgeSelection
from neurosim.reservoirs.sequences import Sequences, TrainingData, select_series
from neurosim.reservoirs.validation import MIN_CHUNK_ROWS


class FeedbackGate(Component):
    """x ← u, or 0 while `start` is nonzero, so that no output is fed back into the next series."""

    u: Input
    start: Input
    x: Output

    def __init__(self, example: Array) -> None:
        self.u = self.x = np.zeros_like(example)
        self.start = np.zeros(1)

    def step(self) -> None:
        for i in range(len(self.x)):
            self.x[i] = 0 if self.start[0] else self.u[i]


class FitReadout(Readout, compiled=False):
    """A `Readout` that adds u and `target` to a regression in each tick in which `selected` is nonzero.

    In the tick of the last of `row_count` rows, it sets `weights`, `intercept`, `chosen_ridge` and `validation_errors`.
    """

    target: Input
    selected: Input
    buffer: Unchecked  # It holds copies of inputs, which are checked themselves.

    def __init__(self, template: Readout, selection: RidgeSelection, row_count: int) -> None:
        outputs, inputs = template.weights.shape
        super().__init__(inputs, outputs, activation=template.activation, dtype=template.x.dtype)
        self.target, self.selected = np.zeros_like(self.x), np.zeros(1)
        self.selection, self.remaining_row_count = selection, row_count
        self.buffer = np.zeros((min(row_count, MIN_CHUNK_ROWS), inputs + outputs), self.x.dtype)
        self.buffered_row_count = 0
        self.chosen_ridge, self.validation_errors = 0.0, np.zeros(selection.candidate_count)

    def learn(self) -> None:
        if not (self.selected[0] and self.remaining_row_count):
            return
        self.buffer[self.buffered_row_count] = np.concatenate([self.u, self.target])
        self.buffered_row_count += 1
        self.remaining_row_count -= 1
        if self.buffered_row_count == len(self.buffer) or not self.remaining_row_count:
            u, targets = np.hsplit(self.buffer[: self.buffered_row_count], [len(self.u)])
            self.selection.add_rows(u, self.invert_activation(targets))
            self.buffered_row_count = 0
        if not self.remaining_row_count:
            solution, self.chosen_ridge, self.validation_errors = self.selection.solve_best()
            self.weights, self.intercept = solution.weights, solution.intercept


def _has_feedback(network: Network) -> bool:
    return len(getattr(network["reservoir"], "feedback", ())) > 0


def _add_readout(network: Network, readout: Readout, initial_output: Array | float) -> None:
    network.add("readout", readout).x = initial_output
    has_features_port = "features" in get_port_names(network["reservoir"], Role.OUTPUT)
    network.connect("reservoir.features" if has_features_port else "reservoir.x", "readout.u")


def _add_teacher_forcing(network: Network, teachers: Any, initial_output: Array) -> None:
    """Feed back the previous row of each teacher series, and `initial_output` in its first tick."""
    rows = np.concatenate([part for teacher in teachers for part in (initial_output[None], teacher[:-1])])
    network.add("feedback", RowSource(rows))
    network.connect("feedback.x", "reservoir.feedback")


def build_fit_network(reservoir: Any, readout: Readout, selection: RidgeSelection, data: TrainingData) -> Network:
    inputs, targets = data.inputs, data.targets.series
    if data.targets.per_sequence:
        order = data.get_series_order()
        inputs = Sequences(select_series(inputs.series, order), True)
        target_rows = np.repeat(np.concatenate(select_series(targets, order)), inputs.lengths, axis=0)
        selected_ticks = np.cumsum(inputs.lengths) - 1
    else:
        target_rows = np.concatenate(targets)
        selected_ticks = np.concatenate([np.arange(length) >= data.washout for length in inputs.lengths])
    readout.invert_activation(target_rows[selected_ticks])  # Like fit, reject targets outside the activation's range.
    network = build_restarting_network(reservoir, np.concatenate(inputs.series), inputs.lengths)
    if _has_feedback(network):
        _add_teacher_forcing(network, targets, np.zeros_like(readout.x))
    network.add("target", RowSource(target_rows))
    add_flag(network, "selected", selected_ticks, len(target_rows))
    _add_readout(network, FitReadout(readout, selection, data.row_count), 0.0)
    network.connect("target.x", "readout.target")
    network.connect("selected.x", "readout.selected")
    return network


def build_predict_network(model: Any, inputs: Sequences, teachers: Sequences | None) -> Network:
    u = np.concatenate(inputs.series)
    if restarts := inputs.is_batch or model.per_sequence:
        network, initial_output = build_restarting_network(model.reservoir, u, inputs.lengths), np.zeros_like(model.x)
    else:
        network, initial_output = build_run_network(model.reservoir, u), model.x
    _add_readout(network, copy.deepcopy(model.readout), initial_output)
    add_flag(network, "selected", np.cumsum(inputs.lengths) - 1 if model.per_sequence else slice(None), len(u))
    if not _has_feedback(network):
        return network
    if teachers is not None:
        _add_teacher_forcing(network, teachers.series, initial_output)
    elif restarts:
        network.add("feedback", FeedbackGate(model.x))
        network.connect("readout.x", "feedback.u", delay=1)
        network.connect("start.x", "feedback.start")
        network.connect("feedback.x", "reservoir.feedback")
    else:
        network.connect("readout.x", "reservoir.feedback", delay=1)
    return network


def build_generate_network(model: Any) -> Network:
    network = Network()
    network.add("reservoir", copy_reservoir(model.reservoir))
    _add_readout(network, copy.deepcopy(model.readout), model.x)
    if len(model.u):
        network.connect("readout.x", "reservoir.u", delay=1)
    if _has_feedback(network):
        network.connect("readout.x", "reservoir.feedback", delay=1)
    return network
