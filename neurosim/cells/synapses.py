"""Event-driven synapses, which compute only when a spike arrives."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from neurosim.cells.connectivity import get_entry_delays, sort_by_delay, to_sorted_csc
from neurosim.cells.spiking import SPIKE_DTYPE, get_cell_count, list_spikes
from neurosim.core.compiler import kernel
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.network import Network
from neurosim.core.model import storage
from neurosim.core.model.annotations import Constant, Event, Input, Role, Unchecked
from neurosim.core.model.component import Component, get_raw_fields, replace_field
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array

if TYPE_CHECKING:
    import scipy.sparse

#: The fields that determine when a spike in the ring buffer arrives.
_TIMING_FIELDS = ("delays", "lag")


@kernel(checked=False)
def _scatter_weights(x: Array, targets: Array, weights: Array, count: float) -> None:
    for k in range(len(targets)):
        x[targets[k]] += count * weights[k]


@kernel(checked=False)
def _scatter_one_weight(x: Array, targets: Array, jump: float) -> None:
    for k in range(len(targets)):
        x[targets[k]] += jump


@kernel(checked=False)
def _find_common_weights(starts: Array, weights: Array) -> Array:
    """For each bundle, the weight that all its synapses share, or 0 if they differ."""
    common_weights = np.zeros(len(starts) - 1)
    for bundle in range(len(common_weights)):
        bundle_weights, are_equal = weights[starts[bundle] : starts[bundle + 1]], True
        for k in range(len(bundle_weights)):
            are_equal &= bundle_weights[k] == bundle_weights[0]
        if are_equal and len(bundle_weights):
            common_weights[bundle] = bundle_weights[0]
    return common_weights


class EventSynapses(Component):
    """The connectivity, the spikes in flight, and their delivery.

    A *bundle* is the synapses of one source cell that share a delay: bundle ``source * len(delays) + k`` has the delay
    ``delays[k]``, and is ``starts[bundle]:starts[bundle + 1]`` of `targets` and `weights`. Spikes are queued in a ring
    buffer with one list per step, so each uses the weight that its synapse has when it arrives.
    """

    pre: Input
    x: Event
    targets: Constant
    starts: Constant
    delays: Constant
    ring_counts: Unchecked
    weights: Any
    __event_inputs__: ClassVar[tuple[str, ...]] = ("pre",)

    def __init__(self, weights: Any, delay: Any = 0) -> None:
        matrix = to_sorted_csc("weights", weights)
        outputs, inputs = matrix.shape
        targets, starts = matrix.indices, matrix.indptr
        values = validate_finite_array("weights", matrix.data, float)
        entry_delays = np.ravel(get_entry_delays(matrix, delay))
        depth = int(entry_delays.max(initial=0)) + 1
        check_available_memory(f"a delay of {depth - 1} ticks", 32 * depth * inputs, "Shorten the delay.")
        delays = np.flatnonzero(np.bincount(entry_delays)) if len(entry_delays) else np.zeros(1, np.int64)
        if len(delays) > 1:
            ranks = np.searchsorted(delays, np.arange(depth))[entry_delays]
            order, starts = sort_by_delay(starts.astype(np.int64), ranks, len(delays))
            targets, values = targets[order], values[order]
        self.pre, self.x = np.zeros(inputs, SPIKE_DTYPE), np.zeros(outputs)
        # Delivery is memory-bound, so the indices have the narrowest possible dtype.
        self.targets = storage.make_read_only_view(targets.astype(np.uint16 if outputs <= 2**16 else np.uint32))
        self.weights, self.starts, self.delays = storage.make_read_only_view(values), starts.astype(np.int64), delays
        self.ring_cells = np.zeros((depth, inputs), np.uint32)
        self.ring_counts = np.zeros((depth, inputs), SPIKE_DTYPE)
        self.ring_sizes, self.now, self.lag = np.zeros(depth, np.int64), 0, 0
        self._ticks_per_step = 1

    if not TYPE_CHECKING:

        def __setattr__(self, name, value):
            if name == "delays":
                value = validate_finite_array("delays, which count ticks,", value, np.int64)
            if name in _TIMING_FIELDS and name in (fields := get_raw_fields(self)):
                if not np.array_equal(fields[name], value):
                    self._clear_delivered(name)
            super().__setattr__(name, value)

    def _clear_delivered(self, edited_field: str) -> None:
        """Empty the ring before delays change, since a spike in it could then arrive twice or never."""
        ages = np.arange(self._count_waiting_steps(int(self.delays.max())))
        if self.ring_sizes[(self.now - ages) % len(self.ring_sizes)].any():
            raise StateError(
                f"{type(self).__name__}.{edited_field} can't change while spikes are in flight. "
                "Run until they have arrived, or drop them with reset()."
            )
        self.ring_sizes[:] = 0

    def _count_waiting_steps(self, delay: int) -> int:
        """The number of steps for which a spike with this delay stays in the ring."""
        return (delay // self._ticks_per_step if self._ticks_per_step > 1 else delay) - self.lag

    @property
    def __has_delays__(self) -> bool:
        return bool(self.delays.any())

    def __validate_connections__(self, node: str, graph: FlatGraph) -> None:
        every = graph.members[node].every
        if not self._ticks_per_step and every > 1:  # In version 0.1.0 delays counted steps, and not ticks.
            replace_field(self, "delays", storage.make_read_only_view(self.delays * every))
        elif len(invalid_delays := self.delays[self.delays % every != 0]):
            raise BadValueError(
                f"{node} has every={every}, so its delays must be multiples of that, not {invalid_delays[0]}"
            )
        elif self._ticks_per_step not in (0, every):
            self._clear_delivered("every")
        self._ticks_per_step = every

    def prepare(self) -> None:
        inputs, depth = get_cell_count("pre", self.pre), get_cell_count("ring_sizes", self.ring_sizes)
        check_shape("weights", self.weights, (get_cell_count("targets", self.targets),))
        check_shape("starts", self.starts, (inputs * len(self.delays) + 1,))
        check_shape("ring_cells", self.ring_cells, (depth, inputs))
        if self.targets.dtype.kind != "u" or self.targets.max(initial=0) >= get_cell_count("x", self.x):
            raise BadValueError(f"targets must be unsigned integers below the size of x, which is {len(self.x)}")
        max_delay = (depth - 1) * max(self._ticks_per_step, 1)
        if not 0 <= self.lag <= self.delays.min() <= self.delays.max() <= max_delay:
            raise BadValueError(f"delays must stay in [{self.lag}, {max_delay}]; for others, create new synapses")

    def wire(self, network: Network, name: str, source: str, target: str) -> Self:
        """Add these synapses to `network` as `name`, from ``source.spikes`` to ``target.u``.

        If every delay is a tick or more, the connection from the source takes that first tick, so the synapses may be
        part of a cycle.
        """
        # The shapes are validated first, so that an error leaves the network unchanged.
        for path, role, port in self._list_endpoints(source, target):
            if (shape := network.port(path, role).array.shape or (1,)) != port.shape:
                raise BadValueError(
                    f"{path} has shape {shape}, but the weights, as (target, source), are {len(self.x), len(self.pre)}"
                )
        network.add(name, self)
        self.lag = int(self.delays.min() > 0)
        network.connect(f"{source}.spikes", f"{name}.pre", delay=self.lag)
        network.connect(f"{name}.x", f"{target}.u")
        return self

    def _list_endpoints(self, source: str, target: str) -> list[tuple[str, Role, Array]]:
        return [(f"{source}.spikes", Role.OUTPUT, self.pre), (f"{target}.u", Role.INPUT, self.x)]

    def matrix(self) -> scipy.sparse.csr_array:
        """A copy of the weights, of shape (target, source). A pair with several synapses has an entry each."""
        import scipy.sparse

        csc_arrays = self.weights, self.targets, self.starts[:: len(self.delays)]
        storage.check_format(matrix := scipy.sparse.csc_array(csc_arrays, shape=(len(self.x), len(self.pre))))
        return matrix.tocsr()

    def reset(self) -> None:
        """Drop the spikes in flight."""
        self.x[:] = 0
        self.ring_sizes[:] = 0

    def _get_arrivals(self, k: int) -> tuple[Array, Array]:
        """The cells whose spikes arrive in this step with the delay ``delays[k]``, and their spike counts."""
        row = (self.now - self._count_waiting_steps(self.delays[k])) % len(self.ring_sizes)
        return self.ring_cells[row, : self.ring_sizes[row]], self.ring_counts[row, : self.ring_sizes[row]]

    def _deliver_spikes(self, bundle: int, count: float) -> None:
        start, stop = self.starts[bundle], self.starts[bundle + 1]
        _scatter_weights(self.x, self.targets[start:stop], self.weights[start:stop], count)

    def step(self) -> None:
        self.now += 1
        row = self.now % len(self.ring_sizes)
        self.ring_sizes[row] = list_spikes(self.pre, self.ring_cells[row])
        for i in range(self.ring_sizes[row]):
            self.ring_counts[row, i] = self.pre[self.ring_cells[row, i]]
        self.x[:] = 0
        for k in range(len(self.delays)):
            cells, counts = self._get_arrivals(k)
            for i in range(len(cells)):
                self._deliver_spikes(int(cells[i]) * len(self.delays) + k, counts[i])


class Synapses(EventSynapses):
    """x[i] ← Σⱼ weights[i, j] · pre[j] as it was delay[i, j] ticks ago, at a cost proportional to the spikes.

    Parameters
    ----------
    weights
        A (target, source) matrix, in mV if the targets are `LIFCells`. There is a synapse for each stored entry of a
        sparse matrix, and for each nonzero entry of a dense one.
    delay
        In ticks: one number, or a matrix of the same shape with one per synapse. A pair of cells may have several
        synapses if both matrices are sparse and store the same entries in the same order.
    """

    weights: Constant
    common_weights: Constant

    def __init__(self, weights: Any, *, delay: Any = 0) -> None:
        super().__init__(weights, delay)
        self.common_weights = np.zeros(0)
        self.prepare()

    def prepare(self) -> None:
        super().prepare()
        if not np.array_equal(common_weights := _find_common_weights(self.starts, self.weights), self.common_weights):
            self.common_weights = common_weights

    def _deliver_spikes(self, bundle: int, count: float) -> None:
        if self.common_weights[bundle]:  # This avoids loading the weights, which are 80% of the bytes.
            targets = self.targets[self.starts[bundle] : self.starts[bundle + 1]]
            _scatter_one_weight(self.x, targets, count * self.common_weights[bundle])
        else:
            super()._deliver_spikes(bundle, count)
