"""The methods that `Hopfield` and `Ising` share: energies, recall, and conversion to networks."""

from __future__ import annotations

import copy
import dataclasses
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.graph.network import Network
from neurosim.core.model.component import Component
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_int
from neurosim.data.patterns import SPIN_DTYPE
from neurosim.spins.dynamics import CONVERGED, CYCLING, STREAM, SWEEPS, Dynamics, Order, UpdateRule, make_update_rule
from neurosim.spins.energy_function import EnergyFunction
from neurosim.spins.pairwise_energies import PairwiseEnergy
from neurosim.spins.population import Spins
from neurosim.spins.relaxation import relax_states, to_state_rows
from neurosim.spins.spin import Spin
from neurosim.spins.sweep_sampling import create_streams

if TYPE_CHECKING:
    import xarray

_SEQUENTIAL_RULE = make_update_rule("async", None, "sequential")


@dataclasses.dataclass(frozen=True)
class Recall:
    """The result of a recall. Each array has the batch axes of the cues, so a single cue gives scalars.

    Attributes
    ----------
    states
        The final spins, as ±1 in the shape of the cues.
    converged, cycling
        Whether each is a fixed point, or a state of a synchronous two-cycle. Both are false if `steps` was reached
        first, and always under Metropolis.
    steps
        The number of sweeps made, including the last one, which detected the fixed point or the cycle.
    energy
        H of each final state.
    trace
        If recorded, ``energy`` and ``overlaps`` against ``step`` and ``cue``, from step 0.
    """

    states: Array
    converged: Array
    cycling: Array
    steps: Array
    energy: Array
    trace: xarray.Dataset | None = None


class SpinModel(Component):
    """An energy H over N spins. States are ±1, 0/1 or booleans, and have the model's `shape` or are flat."""

    def __init__(self, shape: tuple[int, ...], energy_function: EnergyFunction, rng: Seed) -> None:
        self.shape, self.energy_function, self.rng = shape, energy_function, spawn_generator(rng)

    @property
    def size(self) -> int:
        """The number of spins, N."""
        return self.energy_function.size

    @property
    def couplings(self) -> Any:
        """A copy of J, which is symmetric with a zero diagonal. It is a SciPy CSR array if the couplings are sparse."""
        if not isinstance(self.energy_function, PairwiseEnergy):
            raise StateError("this energy is not a sum over pairs of spins, so it has no couplings")
        return self.energy_function.unit * self.energy_function.get_coupling_matrix()

    @property
    def fields(self) -> Array:
        """A copy of the constant field b, of shape (N,)."""
        return np.array(self.energy_function.bias)

    def energy(self, state: ArrayLike) -> Any:
        """H of a state, or of each in a batch.

        Parameters
        ----------
        state
            Shape (..., N) or (..., *shape).
        """
        rows, batch_shape, _ = to_state_rows("state", state, self.shape)
        return relax_states(self.energy_function, rows, _SEQUENTIAL_RULE, 0).energy.reshape(batch_shape)[()]

    def is_stable(self, state: ArrayLike) -> Any:
        """Whether no single flip lowers the energy: ``recall(state, order="sequential", steps=1).converged``.

        Parameters
        ----------
        state
            Shape (..., N) or (..., *shape).
        """
        rows, batch_shape, _ = to_state_rows("state", state, self.shape)
        counters = relax_states(self.energy_function, rows, _SEQUENTIAL_RULE, 1).counters
        return counters[:, CONVERGED].astype(bool).reshape(batch_shape)[()]

    def recall(
        self,
        cues: ArrayLike,
        dynamics: Dynamics = "async",
        *,
        steps: int | None = None,
        temperature: ArrayLike | None = None,
        order: Order | None = None,
        record: bool = False,
        rng: Seed = None,
    ) -> Recall:
        """Sweep each cue independently, by the update rules of `Spins`. To step through it, see `build_recall_network`.

        Parameters
        ----------
        cues
            The initial states, of shape (..., N) or (..., *shape).
        dynamics, temperature, order
            As for `Spins`.
        steps
            The maximum number of sweeps. The default is N + 1,000 for "async" and "sync", which stop at a fixed point
            or a two-cycle. For Metropolis it is the length of the schedule, or 100 without one.
        record
            Whether to keep the energy and the overlaps after every sweep.
        rng
            Replaces the model's own generator for this call.
        """
        rows, batch_shape, cue_shape = to_state_rows("cues", cues, self.shape)
        rule = make_update_rule(dynamics, temperature, order)
        max_sweeps = _resolve_max_sweeps(steps, rule, rows.shape[1])
        generator, trace = self.rng if rng is None else spawn_generator(rng), None
        if record:
            net = self._build_spins_network(rows, dynamics, temperature, order, generator)
            trace, spins = _record_recall(net, max_sweeps), net["spins"]
            states, counters, energy = spins.x.astype(SPIN_DTYPE), spins.counters, spins.energy
        else:
            if dynamics == "sync":
                batch = relax_states(self.energy_function, rows, None, max_sweeps, return_states=True)
            else:
                batch = relax_states(self.energy_function, rows, rule, max_sweeps, generator, return_states=True)
            states, counters, energy = batch.states, batch.counters, batch.energy
        results = counters[:, CONVERGED] != 0, counters[:, CYCLING] != 0, counters[:, SWEEPS].copy(), energy
        converged, cycling, sweeps, energy = (
            values.reshape(batch_shape) if batch_shape else values[0] for values in results
        )
        return Recall(states.reshape(cue_shape), converged, cycling, sweeps, energy, trace)

    def build_recall_network(
        self,
        cues: ArrayLike,
        dynamics: Dynamics = "async",
        *,
        steps: int | None = None,
        temperature: ArrayLike | None = None,
        order: Order | None = None,
        record: bool = False,
        rng: Seed = None,
    ) -> Network:
        """Build the network that is equivalent to `recall` with these arguments, to step in a scheduler or a debugger.

        Its one node, "spins", is a `Spins` that holds the cues and a copy of the energy function, and makes a sweep per
        tick with the random numbers that `recall` would draw next. The model, its generator and `rng` are unchanged.

        ``Scheduler(net).run(steps, until="spins.finished")`` reproduces the call, where `steps` has the default that
        `recall` gives it. The states are then in ``spins.x``, of shape (cues, N), and the other results in
        ``spins.energy``, ``spins.converged``, ``spins.cycling`` and ``spins.sweeps``.

        Parameters
        ----------
        cues, dynamics, temperature, order, rng
            As for `recall`.
        steps, record
            Accepted so that the arguments of a call can be reused. The run sets the tick count and what is recorded.
        """
        rows = to_state_rows("cues", cues, self.shape)[0]
        _resolve_max_sweeps(steps, make_update_rule(dynamics, temperature, order), rows.shape[1])
        generator = copy.deepcopy(self.rng) if rng is None else spawn_generator(copy.deepcopy(rng))
        return copy.deepcopy(self._build_spins_network(rows, dynamics, temperature, order, generator))

    def _build_spins_network(
        self,
        rows: Array,
        dynamics: Dynamics,
        temperature: ArrayLike | None,
        order: Order | None,
        generator: np.random.Generator,
    ) -> Network:
        """The network shares this model's energy function, and draws from `generator` as `relax_states` does."""
        net = Network()
        spins = Spins(self, rows, dynamics=dynamics, temperature=temperature, order=order, hold=True, rng=0)
        if dynamics != "sync":
            spins.counters[:, STREAM] = create_streams(len(rows), generator)
        net.add("spins", spins)
        return net

    def network(self, state: ArrayLike, *, temperature: float = 0.0, rng: Seed = None) -> Network:
        """Build the model as a graph of `Spin` components, named "0", "1" and so on, for ``order="random"``.

        Parameters
        ----------
        state
            The initial spins, of shape (N,) or `shape`.
        temperature
            T, in units of energy.
        rng
            Replaces the model's own generator for this call.
        """
        from scipy.sparse import coo_array

        rows, batch_shape, _ = to_state_rows("state", state, self.shape)
        if batch_shape:
            raise BadValueError(f"state must be a single state, not a batch of shape {batch_shape}")
        couplings, fields, net = coo_array(self.couplings), self.fields, Network()
        check_available_memory(f"a graph of {couplings.nnz:,} connections", 1000 * couplings.nnz, "Use Spins instead.")
        generator = self.rng if rng is None else spawn_generator(rng)
        tie = float(1e-12 * abs(couplings).sum(axis=1).max())
        for i, value in enumerate(rows[0]):
            net.add(str(i), Spin(int(value), temperature=temperature, bias=fields[i], tie=tie, rng=generator))
        for i, j, weight in zip(couplings.row, couplings.col, couplings.data, strict=True):
            net.connect(f"{j}.x", f"{i}.u", weights=float(weight))
        return net


def _resolve_max_sweeps(steps: int | None, rule: UpdateRule, size: int) -> int:
    schedule_length = len(rule.schedule)
    if steps is None:
        return schedule_length or (100 if rule.is_thermal else 1000 + size)
    steps = validate_int("steps", steps)
    if schedule_length and steps != schedule_length:
        raise BadValueError(
            f"the schedule has {schedule_length} temperatures, one for each sweep, but steps is {steps}"
        )
    return steps


def _record_recall(net: Network, max_sweeps: int) -> xarray.Dataset:
    import xarray

    paths = ["spins.energy", "spins.overlaps"]
    trace = Scheduler(net).run(max_sweeps, until="spins.finished", record=paths, record_initial=True)
    energy, overlaps = (trace[path].to_numpy() for path in paths)
    return xarray.Dataset(
        {"energy": (("step", "cue"), energy), "overlaps": (("step", "cue", "pattern"), overlaps)},
        {"step": trace["tick"].to_numpy()},
    )
