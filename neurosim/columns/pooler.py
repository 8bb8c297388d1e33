"""The spatial pooler, and the competition between columns that the union pooler shares with it."""

from typing import Annotated

import numpy as np
from numpy.typing import ArrayLike

from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.parameter_types import Count, NonNegativeReal, Proportion
from neurosim.columns.patterns import find_at_least, mark_highest
from neurosim.columns.permanence import MAX_LEVEL, NONZERO_PERMANENCE, Permanence
from neurosim.columns.proximal import ABSENT, ProximalSynapses
from neurosim.core.compiler import kernel
from neurosim.core.model.annotations import Constant, FloatRange, Input, IntegerRange, Output, Unchecked
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import check_shape, spawn_generator, validate_float, validate_int

_MIN_DUTY_UPDATE_PERIOD = 50


@kernel(checked=False)
def _compute_scores(
    drive: Array, boost: Array, is_boosting: bool, tie_breaks: Array, threshold: float, scores: Array
) -> None:
    """Only a positive score can win. If no column has any drive, all scores are 0, so `tie_breaks` selects none."""
    driven_count = 0
    for i in range(min(len(drive), len(boost), len(tie_breaks), len(scores))):
        score = drive[i] * (boost[i] if is_boosting else 1.0) + tie_breaks[i]
        scores[i] = score if drive[i] >= threshold else 0.0
        driven_count += drive[i] > 0
    if not driven_count:
        scores[:] = 0


class Pooler(CompiledStepComponent):
    """Columns that compete for an input under global inhibition. `SpatialPooler` documents the parameters."""

    active_columns: Array
    winners: Annotated[int, IntegerRange(1, "_column_count")]
    increment: Permanence
    decrement: Permanence
    stimulus_threshold: NonNegativeReal
    boost_strength: Annotated[float, FloatRange(0, 600)]  # Beyond that, a boosted overlap may overflow.
    duty_period: Count
    weak_duty: Proportion
    tie_breaks: Constant
    _drive: Unchecked
    _scores: Unchecked

    _node_name = "pooler"

    def __init__(
        self,
        inputs: int,
        columns: int = 2048,
        *,
        winners: int = 40,
        pool_fraction: float = 0.5,
        connected_permanence: float = 0.1,
        increment: float = 0.1,
        decrement: float = 0.01,
        stimulus_threshold: float = 0,
        boost_strength: float = 0.0,
        duty_period: int = 1000,
        weak_duty: float = 0.001,
        rng: Seed = None,
    ) -> None:
        inputs, columns = validate_int("inputs", inputs, 1), validate_int("columns", columns, 1)
        rng = spawn_generator(rng)
        check_available_memory(f"A pooler of {columns:,} columns", 200 * columns, "Use fewer columns.")
        self.winners, self.stimulus_threshold = winners, stimulus_threshold
        self.increment, self.decrement = increment, decrement
        self.boost_strength, self.duty_period, self.weak_duty = boost_strength, duty_period, weak_duty
        if self.winners > columns:
            raise BadValueError(f"{columns} columns can't have {winners} winners")
        pool_size = max(1, round(validate_float("pool_fraction", pool_fraction, 0, 1, exclude_low=True) * inputs))
        connected = validate_float("connected_permanence", connected_permanence)
        NONZERO_PERMANENCE.check("connected_permanence", connected)
        self.synapses = ProximalSynapses(
            inputs, columns, pool_size, connected, self.increment / 2, int(rng.integers(2**62))
        )
        self.tie_breaks = 0.01 * (1 + rng.permutation(columns)) / (1 + columns)
        self.active_columns, self.overlaps = np.zeros(columns, np.uint8), np.zeros(columns, np.int32)
        self.boost, self.active_duty, self.overlap_duty = np.ones(columns), np.zeros(columns), np.zeros(columns)
        self.learning_steps, self._min_overlap_duty = 0, 0.0
        self._drive, self._scores = np.zeros(columns), np.zeros(columns)
        self._column_indices = np.zeros(columns, np.int32)
        self._all_inputs = np.ones(inputs, np.uint8)
        for port in self._pattern_inputs:
            setattr(self, port, np.zeros(inputs, np.uint8))

    @property
    def permanences(self) -> Array:
        """A read-only copy, of shape (columns, inputs), with NaN outside each column's pool. It can be assigned."""
        levels = self.synapses.get_levels()
        check_available_memory("A copy of the permanences", 9 * levels.size, "Use a smaller pooler.")
        values = levels / MAX_LEVEL
        values[levels == ABSENT] = np.nan
        values.flags.writeable = False
        return values

    @permanences.setter
    def permanences(self, values: ArrayLike) -> None:
        self.synapses.set_permanences(values)

    @property
    def _column_count(self) -> int:
        return len(self._scores)

    @property
    def connected_permanence(self) -> float:
        """The permanence from which a synapse is connected."""
        return self.synapses.connected_level / MAX_LEVEL

    def prepare(self) -> None:
        for name in "active_columns", "overlaps", "tie_breaks", "boost", "active_duty", "overlap_duty":
            check_shape(name, getattr(self, name), self._scores.shape)

    def grow(self) -> None:
        self.synapses.grow()

    def _require_levels(self) -> None:
        if self.learning and not len(self.synapses.levels):
            raise NeedsRoom

    def _select_winners(self) -> Array:
        """Select the winners by the weighted overlaps in `_drive`, and return their indices."""
        _compute_scores(self._drive, self.boost, self.learning, self.tie_breaks, self.stimulus_threshold, self._scores)
        mark_highest(self._scores, self.winners, self.active_columns)
        return find_at_least(self.active_columns, 1, self._column_indices)

    def _learn_pattern(self, winners: Array, pattern: Array) -> None:
        for column in winners:
            self.synapses.adapt_column(column, pattern, self.increment, self.decrement)
        self.learning_steps += 1
        rate = 1 / min(self.learning_steps, self.duty_period)
        self.active_duty += rate * ((self.active_columns > 0) - self.active_duty)
        self.overlap_duty += rate * ((self._drive > 0) - self.overlap_duty)
        for column in range(len(self.overlap_duty)):
            if self.overlap_duty[column] < self._min_overlap_duty:
                self.synapses.adapt_column(column, self._all_inputs, self.connected_permanence / 10, 0.0)
        if self.boost_strength:
            self.boost[:] = np.exp(self.boost_strength * (self.winners / len(self.boost) - self.active_duty))
        else:
            self.boost[:] = 1
        if self.learning_steps % _MIN_DUTY_UPDATE_PERIOD == 0:
            self._min_overlap_duty = self.weak_duty * self.overlap_duty.max()


class SpatialPooler(Pooler):
    """Maps a binary input to `winners` active columns, and learns its common features, as in Numenta's NuPIC.

    Each column has synapses from a random pool of the inputs, and its overlap is the number of connected synapses whose
    input is on. The columns with the highest overlaps win. While `learning` is true:

    - overlaps are first multiplied by boost = exp(boost_strength · (winners / columns − active_duty));
    - the winners' synapses gain `increment` where the input is on, and lose `decrement` elsewhere;
    - the duty cycles of winning and of overlapping follow d ← d + (x − d) / min(steps, duty_period);
    - a column whose overlap duty is under `weak_duty` times the highest gains a tenth of `connected_permanence`
      on all its synapses.

    Parameters
    ----------
    inputs, columns
        The numbers of bits in `u` and in `active_columns`.
    winners
        The maximum number of active columns.
    pool_fraction
        The fraction of the inputs in each column's pool.
    connected_permanence
        The permanence, above 0 and at most 1, from which a synapse is connected.
    increment, decrement
        Changes of permanence per step.
    stimulus_threshold
        The minimum overlap of a winner, in synapses.
    boost_strength
        From 0, which disables boosting, to 600.
    duty_period
        The time constant of the duty cycles, in steps.
    weak_duty
        A fraction of the highest overlap duty.
    rng
        A seed or a NumPy generator.
    """

    u: Input
    active_columns: Output

    _pattern_inputs = ("u",)

    def step(self) -> None:
        self._require_levels()
        self.synapses.compute_overlaps(self.u, self.overlaps)
        self._drive[:] = self.overlaps
        winners = self._select_winners()
        if self.learning:
            self._learn_pattern(winners, self.u)
