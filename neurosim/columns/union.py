"""The union pooler."""

import math
from typing import Any, ClassVar, Literal

import numpy as np

from neurosim.columns.parameter_types import NonNegativeReal, PositiveReal, Proportion
from neurosim.columns.patterns import find_at_least, mark_highest
from neurosim.columns.permanence import Permanence
from neurosim.columns.pooler import Pooler
from neurosim.columns.ragged_array import copy_items
from neurosim.core.model.annotations import Input, Output
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_int


class UnionPooler(Pooler):
    """A slowly changing pattern that represents a sequence: the union of a spatial pooler's recent winners.

    With a and p a column's overlaps with a temporal memory's active and predicted-active cells, a step

    1. selects the winners by active_weight · a + predicted_weight · p;
    2. decays every column's activation;
    3. excites the winners;
    4. outputs the columns of highest positive activation, at most floor(union_fraction · columns).

    The defaults are Numenta's rule of 2015, which doesn't learn.

    Parameters
    ----------
    inputs, columns
        The number of cells of the temporal memory, and the number of bits in `union`.
    union_fraction
        The maximum fraction of the columns in the union.
    active_weight, predicted_weight
        The non-negative weights of a and p.
    excitation
        The increase of a winner's activation: a + p for "overlap", 10 for "fixed", and 10 + 10 / (1 + exp(5 − p)) for
        "logistic".
    decay, decay_slope, decay_time
        "none"; "linear", which subtracts `decay_slope` per step down to 0; or "exponential", which gives the activation
        at the last win times exp(−age / decay_time), where age is in steps and is 0 in the step after that win.
    learning
        Enables the spatial pooler's learning, on the predicted-active cells if there are any, and the two rules below.
    forward_increment
        The permanence that the union's members gain on their synapses from the predicted-active cells.
    backward_increment, history
        The permanence that the winners gain on their synapses from each of the `history` previous sets of
        predicted-active cells.
    settings
        Further parameters of `SpatialPooler`.
    """

    active_cells: Input
    predicted_active_cells: Input
    union: Output
    active_columns: Output
    union_fraction: Proportion
    active_weight: NonNegativeReal
    predicted_weight: NonNegativeReal
    decay_slope: NonNegativeReal
    decay_time: PositiveReal
    forward_increment: Permanence
    backward_increment: Permanence

    _pattern_inputs = ("active_cells", "predicted_active_cells")
    _option_values: ClassVar = {
        "excitation": ("overlap", "fixed", "logistic"),
        "decay": ("none", "linear", "exponential"),
    }

    def __init__(
        self,
        inputs: int,
        columns: int = 2048,
        *,
        union_fraction: float = 0.2,
        active_weight: float = 1.0,
        predicted_weight: float = 0.0,
        excitation: Literal["overlap", "fixed", "logistic"] = "overlap",
        decay: Literal["none", "linear", "exponential"] = "none",
        decay_slope: float = 1.0,
        decay_time: float = 20.0,
        learning: bool = False,
        forward_increment: float = 0.0,
        backward_increment: float = 0.0,
        history: int = 0,
        **settings: Any,
    ) -> None:
        self.union_fraction, self.active_weight, self.predicted_weight = union_fraction, active_weight, predicted_weight
        self.excitation, self.decay, self.decay_slope, self.decay_time = excitation, decay, decay_slope, decay_time
        self.forward_increment, self.backward_increment = forward_increment, backward_increment
        super().__init__(inputs, columns, **settings)
        self.learning = bool(learning)
        self.predicted_overlaps, self.activation = np.zeros_like(self.overlaps), np.zeros_like(self.boost)
        self.union, self.union_size = np.zeros_like(self.active_columns), 0
        shape = validate_int("history", history), len(self.active_cells)
        check_available_memory("The history", 2 * shape[0] * shape[1], "Reduce history.")
        self._history, self._step_count = np.zeros(shape, np.uint8), 0

    @property
    def max_union_size(self) -> int:
        """floor(union_fraction · columns)"""
        return int(self.union_fraction * len(self.union) + 1e-9)  # 0.29 · 100 is slightly less than 29.

    def prepare(self) -> None:
        super().prepare()
        for name in "union", "activation", "predicted_overlaps":
            check_shape(name, getattr(self, name), self.active_columns.shape)

    def reset(self) -> None:
        """End a sequence: clear the union, and keep the permanences and duty cycles."""
        self.active_columns[:] = 0
        self.union[:] = 0
        self.activation[:] = 0
        self.union_size = self._step_count = 0

    def step(self) -> None:
        self._require_levels()
        self.synapses.compute_overlaps(self.active_cells, self.overlaps)
        self.synapses.compute_overlaps(self.predicted_active_cells, self.predicted_overlaps)
        self._drive[:] = self.active_weight * self.overlaps + self.predicted_weight * self.predicted_overlaps
        self._decay_activations()
        winners = self._select_winners()
        for column in winners:
            self.activation[column] += self._compute_excitation(self.overlaps[column], self.predicted_overlaps[column])
        self.union_size = mark_highest(self.activation, self.max_union_size, self.union)
        if self.learning:
            # With no predicted cell the rule only decrements, and an untrained memory would erase every synapse.
            if self.predicted_active_cells.any():
                self._learn_pattern(winners, self.predicted_active_cells)
            self._learn_forward_and_backward(winners)
        if len(self._history):
            copy_items(self.predicted_active_cells, self._history[self._step_count % len(self._history)])
        self._step_count += 1

    def _decay_activations(self) -> None:
        """``active_columns`` still holds the last step's winners."""
        if self.decay == "linear":
            self.activation[:] = np.maximum(self.activation - self.decay_slope, 0.0)
        elif self.decay == "exponential":
            factor = math.exp(-1 / self.decay_time)
            for column in range(len(self.activation)):
                self.activation[column] *= 1.0 if self.active_columns[column] else factor

    def _compute_excitation(self, a: int, p: int) -> float:
        if self.excitation == "overlap":
            return float(a + p)
        return 10.0 if self.excitation == "fixed" else 10 + 10 / (1 + math.exp(5 - p))

    def _learn_forward_and_backward(self, winners: Array) -> None:
        if self.backward_increment:
            for age in range(min(self._step_count, len(self._history))):
                for column in winners:
                    self.synapses.adapt_column(column, self._history[age], self.backward_increment, 0.0)
        if self.forward_increment:
            for column in find_at_least(self.union, 1, self._column_indices):
                self.synapses.adapt_column(column, self.predicted_active_cells, self.forward_increment, 0.0)
