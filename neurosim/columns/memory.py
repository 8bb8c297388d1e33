"""The temporal memory."""

from __future__ import annotations

import warnings
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.columns import inspection
from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.dendrites import NONE, Dendrites
from neurosim.columns.patterns import dense, find_at_least
from neurosim.columns.permanence import NONZERO_PERMANENCE, Permanence, to_level
from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Input, IntegerRange, Output
from neurosim.core.model.component import get_raw_fields
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import check_shape, spawn_generator, validate_int

if TYPE_CHECKING:
    import networkx

_CELL_PORTS = "active_cells", "winner_cells", "predicted_active_cells", "predictive_cells"
_COLUMN_PORTS = "predicted_columns", "bursting_columns"


def _to_pattern(indices: ArrayLike, column_count: int) -> Array:
    if (pattern := dense(indices, column_count)).ndim != 1:
        raise BadValueError(
            f"indices must be one pattern, not a batch of shape {pattern.shape[:-1]}; "
            "for many patterns, use run(inputs=...) of a Scheduler"
        )
    return pattern


class TemporalMemory(CompiledStepComponent):
    """Learns sequences of sparse patterns, and predicts the next. The rule and defaults are from Numenta's NuPIC.

    Cell ``column * cells_per_column + offset`` owns segments, which have synapses from other cells. In a step:

    1. In an active column, the cells that have an active segment fire and win, and those segments learn.
    2. An active column with none bursts: all its cells fire. Its best matching segment learns and that cell wins, or
       else a random cell among those with the fewest segments wins and gets a new segment.
    3. Matching segments in inactive columns lose `punishment` on their synapses from the previous active cells.
    4. A segment is now active if `activation_threshold` of its connected synapses come from active cells, and
       matching if `matching_threshold` of all its synapses do. Cells with an active segment are predictive.

    To learn, a segment gains `increment` on its synapses from the previous active cells and loses `decrement` on the
    rest. Then it grows synapses from random previous winners, until `sample_size` come from active cells.

    Parameters
    ----------
    columns, cells_per_column
        The column ports have shape (columns,), and the cell ports (columns · cells_per_column,).
    activation_threshold, matching_threshold, sample_size
        Numbers of synapses, with matching_threshold ≤ activation_threshold ≤ sample_size.
    initial_permanence, connected_permanence
        The permanence of a new synapse, and that from which a synapse is connected. Permanences are from 0 to 1.
    increment, decrement, punishment
        Changes of permanence per step.
    max_segments, max_synapses
        The limits per cell and per segment.
    rng
        A seed or a NumPy generator.

    Attributes
    ----------
    predicted_columns
        The columns that have a predictive cell: those expected in the next step.
    anomaly
        The fraction of the active columns that burst; 0 if there are none.
    active_count
        The number of active cells.
    """

    active_columns: Input
    active_cells: Output
    winner_cells: Output
    predicted_active_cells: Output
    predictive_cells: Output
    predicted_columns: Output
    bursting_columns: Output
    anomaly: Output
    activation_threshold: Annotated[int, IntegerRange(1, "_max_threshold")]
    # An active segment is also a matching one.
    matching_threshold: Annotated[int, IntegerRange(1, "activation_threshold")]
    sample_size: Annotated[int, IntegerRange("activation_threshold")]  # Otherwise no new segment could become active.
    initial_permanence: Annotated[float, NONZERO_PERMANENCE]
    connected_permanence: Permanence
    increment: Permanence
    decrement: Permanence
    punishment: Permanence

    _node_name = "memory"
    _pattern_inputs = ("active_columns",)

    def __init__(
        self,
        columns: int = 2048,
        cells_per_column: int = 32,
        *,
        activation_threshold: int = 13,
        matching_threshold: int = 10,
        initial_permanence: float = 0.21,
        connected_permanence: float = 0.5,
        increment: float = 0.1,
        decrement: float = 0.1,
        punishment: float = 0.0,
        sample_size: int = 20,
        max_segments: int = 255,
        max_synapses: int = 255,
        rng: Seed = None,
    ) -> None:
        columns = validate_int("columns", columns, 1)
        if (cells := columns * validate_int("cells_per_column", cells_per_column, 1)) >= 2**31:
            raise BadValueError(f"a temporal memory must have fewer than 2**31 cells, not {cells:,}")
        check_available_memory(f"A temporal memory of {cells:,} cells", 50 * cells, "Use fewer cells.")
        self.activation_threshold, self.matching_threshold = activation_threshold, matching_threshold
        self.initial_permanence, self.connected_permanence = initial_permanence, connected_permanence
        self.increment, self.decrement, self.punishment = increment, decrement, punishment
        self.sample_size, self.rng = sample_size, spawn_generator(rng)
        max_segments = validate_int("max_segments", max_segments, 1)
        self.dendrites = Dendrites(cells, max_segments, min(validate_int("max_synapses", max_synapses, 1), cells))
        for port in "active_columns", *_COLUMN_PORTS:
            setattr(self, port, np.zeros(columns, np.uint8))
        for port in _CELL_PORTS:
            setattr(self, port, np.zeros(cells, np.uint8))
        self.anomaly, self.active_count, self._winner_count, self._warned = 0.0, 0, 0, False
        self._active_indices, self._winner_indices = np.zeros(cells, np.int32), np.zeros(cells, np.int32)
        self._column_indices, self._column_choices = np.zeros(columns, np.int32), np.zeros(columns, np.int32)
        self._offsets = np.zeros(cells // columns, np.int32)
        self.prepare()

    @property
    def columns(self) -> int:
        """The number of columns."""
        return len(self._column_indices)

    @property
    def cells_per_column(self) -> int:
        """The number of cells in a column."""
        return len(self._active_indices) // len(self._column_indices)

    @property
    def max_segments(self) -> int:
        """The maximum number of segments of a cell."""
        return self.dendrites.max_segments

    @property
    def max_synapses(self) -> int:
        """The maximum number of synapses of a segment."""
        return self.dendrites.max_synapses

    @property
    def _max_threshold(self) -> int | None:
        """The upper bound on activation_threshold: max_synapses, unless that was capped at the cell count."""
        return self.max_synapses if self.max_synapses < len(self._active_indices) else None

    def prepare(self) -> None:
        for port in _CELL_PORTS:
            check_shape(port, getattr(self, port), self._active_indices.shape)
        for port in _COLUMN_PORTS:
            check_shape(port, getattr(self, port), self._column_indices.shape)

    def reset(self) -> None:
        """End a sequence: clear all activity, and keep the synapses."""
        self.active_cells[:] = 0
        self.winner_cells[:] = 0
        self.predicted_active_cells[:] = 0
        self.predictive_cells[:] = 0
        self.predicted_columns[:] = 0
        self.bursting_columns[:] = 0
        self.anomaly, self.active_count, self._winner_count = 0.0, 0, 0
        self.dendrites.matching_count = self.dendrites.active_segment_count = 0

    def step(self) -> None:
        columns, dendrites = find_at_least(self.active_columns, 1, self._column_indices), self.dendrites
        if self.learning:
            if self._should_warn(len(columns)) or not dendrites.has_capacity(len(columns), self._get_winner_indices()):
                raise NeedsRoom
        self._evaluate_predictions(columns)
        burst_count = 0
        for column in columns:
            if self.bursting_columns[column]:
                self._column_choices[column] = self._select_burst_winner(column)
                burst_count += 1
        self.anomaly = burst_count / max(len(columns), 1)
        self._activate_cells(columns)
        self._compute_predictions()

    def _evaluate_predictions(self, columns: Array) -> None:
        """Reinforce and punish segments. Store each bursting column's best matching segment in `_column_choices`."""
        dendrites, best = self.dendrites, self._column_choices
        cells_per_column = np.uint32(self.cells_per_column)
        self.predicted_active_cells[:] = 0
        self.bursting_columns[:] = 0
        for column in columns:
            self.bursting_columns[column], best[column] = 1, NONE
        # Correct segments are moved to the front of `matching`, and learn after their synapses have been prefetched.
        matching, correct_count, is_punishing = dendrites.matching, 0, self.learning and self.punishment > 0
        for i in range(dendrites.matching_count):
            segment = matching[i]
            cell = dendrites.cell[segment]
            column = np.uint32(cell) // cells_per_column
            if not self.active_columns[column]:
                if is_punishing:
                    dendrites.punish_segment(segment, self.active_cells, to_level(self.punishment))
            elif dendrites.is_active[i]:
                self.predicted_active_cells[cell], self.bursting_columns[column] = 1, 0
                if self.learning:
                    dendrites.synapses.prefetch_row(segment)
                    matching[correct_count] = segment
                    correct_count += 1
            elif best[column] == NONE or self._get_sort_key(segment) < self._get_sort_key(best[column]):
                best[column] = segment
        for segment in matching[:correct_count]:
            self._reinforce_segment(segment)

    def _get_sort_key(self, segment: int) -> tuple[Any, ...]:
        """The best matching segment has the most active synapses, then the lowest cell, then the lowest id."""
        dendrites = self.dendrites
        return -np.int64(dendrites.input_counts[segment]), dendrites.cell[segment], dendrites.segment_id[segment]

    def _select_burst_winner(self, column: int) -> int:
        """Return the winner cell of a bursting column, after its segment has learned."""
        dendrites, segment = self.dendrites, self._column_choices[column]
        if segment != NONE:
            self._reinforce_segment(segment)
            return dendrites.cell[segment]
        first = column * self.cells_per_column
        segment_counts, tie_count = dendrites.segment_counts[first : first + self.cells_per_column], 0
        min_count = segment_counts[0]
        for segment_count in segment_counts:
            min_count = min(min_count, segment_count)
        for offset in range(len(segment_counts)):
            self._active_indices[tie_count] = first + offset
            tie_count += 1 if segment_counts[offset] == min_count else 0
        winner = self._active_indices[int(self.rng.random() * tie_count)]
        if self.learning and self._winner_count:
            self._reinforce_segment(np.int32(dendrites.create_segment(winner)))
        return winner

    def _reinforce_segment(self, segment: Any) -> None:
        if self.learning:
            increment, decrement = to_level(self.increment), to_level(self.decrement)
            input_count = self.dendrites.adapt_segment(segment, self.active_cells, increment, -decrement)
            if input_count < self.sample_size:
                new_count, initial_level = self.sample_size - input_count, to_level(self.initial_permanence)
                self.dendrites.grow_synapses(
                    segment, new_count, self._get_winner_indices(), self.winner_cells, initial_level, self.rng
                )

    def _activate_cells(self, columns: Array) -> None:
        cells_per_column, active_count, winner_count = self.cells_per_column, 0, 0
        self.active_cells[:] = 0
        self.winner_cells[:] = 0
        for column in columns:
            first = column * cells_per_column
            if self.bursting_columns[column]:
                for cell in range(first, first + cells_per_column):
                    self.active_cells[cell], self._active_indices[active_count] = 1, cell
                    active_count += 1
                winner = self._column_choices[column]
                self.winner_cells[winner], self._winner_indices[winner_count] = 1, winner
                winner_count += 1
            else:
                predicted = self.predicted_active_cells[first : first + cells_per_column]
                for offset in find_at_least(predicted, 1, self._offsets):
                    cell = first + offset
                    self.active_cells[cell], self._active_indices[active_count] = 1, cell
                    self.winner_cells[cell], self._winner_indices[winner_count] = 1, cell
                    active_count, winner_count = active_count + 1, winner_count + 1
        self.active_count, self._winner_count = active_count, winner_count

    def _compute_predictions(self) -> None:
        dendrites, cells = self.dendrites, self._active_indices[: self.active_count]
        connected, activation = to_level(self.connected_permanence), self.activation_threshold
        matching, cells_per_column = min(self.matching_threshold, activation), np.uint32(self.cells_per_column)
        dendrites.count_inputs(cells, self.active_cells, connected, matching, activation, self.learning)
        self.predictive_cells[:] = 0
        self.predicted_columns[:] = 0
        for i in range(dendrites.matching_count):
            if dendrites.is_active[i]:
                cell = np.uint32(dendrites.cell[dendrites.matching[i]])
                self.predictive_cells[cell] = self.predicted_columns[cell // cells_per_column] = 1

    def _get_winner_indices(self) -> Array:
        return self._winner_indices[: self._winner_count]

    def _should_warn(self, column_count: int) -> bool:
        return not self._warned and 0 < column_count < self.activation_threshold

    def grow(self) -> None:
        """Enlarge the arrays. Compiled code can't warn, so a step also raises `NeedsRoom` to get a warning issued."""
        column_count = int(np.count_nonzero(self.active_columns))
        self.dendrites.reserve_capacity(column_count, self._get_winner_indices())
        if self._should_warn(column_count):
            self._warned = True
            warnings.warn(
                f"the temporal memory got {column_count} active columns, fewer than its activation_threshold of "
                f"{self.activation_threshold}, so nothing can be learned from such patterns. "
                "Lower the thresholds, or use more active bits.",
                stacklevel=3,
            )

    def compute(self, indices: ArrayLike, *, learn: bool = True) -> float:
        """Step once, and return the anomaly score. To step through the call, see `build_compute_network`.

        Parameters
        ----------
        indices
            The distinct indices of the active columns: a set, or shape (active,).
        learn
            False turns `learning` off for this step.
        """
        fields = get_raw_fields(self)  # Assignments to self would take longer than a short step does.
        fields["active_columns"][...] = _to_pattern(indices, len(fields["_column_indices"]))
        learning = bool(fields["learning"])
        fields["learning"][()] = learning and learn
        try:
            self.step()
        finally:
            fields["learning"][()] = learning
        return float(fields["anomaly"])

    def build_compute_network(self, indices: ArrayLike, *, learn: bool = True) -> Network:
        """Build the network that is equivalent to `compute` with these arguments, to run in a scheduler or a debugger.

        Its one node, "memory", is a copy of this memory and its generator, with the pattern in ``active_columns``.
        ``Scheduler(net).run(1)`` reproduces the call, and leaves its result in ``memory.anomaly``. This memory is
        unchanged.

        Parameters
        ----------
        indices, learn
            As for `compute`.
        """
        pattern = _to_pattern(indices, self.columns)
        net = self.build_step_network()
        memory = net[self._node_name]
        memory.active_columns, memory.learning = pattern, bool(self.learning and learn)
        return net

    @property
    def segment_count(self) -> int:
        """The current number of segments."""
        return int(self.dendrites.segment_counts.sum())

    @property
    def synapse_count(self) -> int:
        """The current number of synapses."""
        return int(self.dendrites.targets.length.sum())

    def column(self, index: int) -> list[inspection.Cell]:
        """The current state of each cell of the column `index`."""
        return inspection.inspect_column(self, index)

    def cell(self, index: int) -> inspection.Cell:
        """The current state of the cell `index`, with its segments and their synapses."""
        return inspection.inspect_cell(self, index)

    def explain(self, cell: int) -> inspection.Explanation:
        """Why the cell with index `cell` is or is not predictive. The result prints as text."""
        return inspection.explain_cell(self, cell)

    def to_networkx(self, *, connected_only: bool = True) -> networkx.MultiDiGraph:
        """Build a graph with an edge for each synapse, from its source cell to its segment's cell.

        Each edge is keyed by the segment's id, and has a ``permanence``. `connected_only` omits unconnected synapses.
        """
        return inspection.to_networkx(self, connected_only)
