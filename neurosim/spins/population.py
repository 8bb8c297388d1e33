"""A batch of replicas of a spin system, as one component."""

from typing import Annotated, Literal, Protocol

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, spread
from neurosim.core.model.annotations import Constant, IntegerRange, NonNegative, Range
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import validate_int
from neurosim.spins.bits import compute_overlaps
from neurosim.spins.dynamics import Dynamics, Order, ReplicaBatch, UpdateRule, make_update_rule
from neurosim.spins.energy_function import EnergyFunction, check_array
from neurosim.spins.relaxation import relax_states, to_state_rows
from neurosim.spins.replica_kernels import detect_modified_rows, write_outputs
from neurosim.spins.replica_state import ReplicaState


class EnergyModel(Protocol):
    """The attributes of a `Hopfield` or an `Ising` that `Spins` reads."""

    shape: tuple[int, ...]
    energy_function: EnergyFunction


class Spins(ReplicaState, checked=False):
    """Independent copies of a model's spins s, one for each row of `states`, updated in the field h(s) + u.

    Flipping spin i changes the energy by ΔH = 2 sᵢ (hᵢ + uᵢ), where h = J·s + b for a pairwise model. A sweep is::

        "async"       sᵢ ← sign(hᵢ + uᵢ), for one site after another
        "sync"        s ← sign(h + u), for all sites at once
        "metropolis"  sᵢ ← −sᵢ with probability min(1, exp(−ΔH/T)), for one site after another

    Where ΔH = 0, the sign rule keeps the spin, and Metropolis at T > 0 flips it with probability ½.

    Parameters
    ----------
    model
        A `Hopfield` or an `Ising` of N spins. Patterns that it stores later take effect at the next step.
    states
        The initial spins: ±1, 0/1 or booleans, of shape (..., N) or (..., *model.shape). Batch axes are flattened.
    dynamics
        One of the three rules above.
    temperature
        T for Metropolis, in units of energy: a number, or a schedule of shape (sweeps,), whose last value persists.
    order
        How a sweep selects its N sites: "shuffled", each once (the default for "async"); "random", independently (the
        default for Metropolis); or "sequential".
    per_tick
        The number of sweeps in a tick, or "flip" to stop after one flip, or after a full sweep with none.
    hold
        Whether a copy stops once it has converged or entered a two-cycle, until its spins are edited.
    rng
        A seed or a NumPy generator, from which each copy gets its own random stream.

    Attributes
    ----------
    u, x
        The added field and the int8 spins, of shape (copies, N). `x` can be edited between steps.
    energy, overlaps
        H(s) − u·s, of shape (copies,); and ξ·s/N for each stored pattern ξ, of shape (copies, P).
    converged, cycling, finished
        For each copy: the last sweep changed nothing; it undid the previous sweep; either, or the schedule has ended.
    sweeps, flips, flipped
        For each copy: the counts so far, and the site flipped in this tick if `per_tick` is "flip" (otherwise −1).
    """

    schedule: Annotated[Constant, Range(0)]
    temperature: NonNegative
    per_tick: Annotated[int, IntegerRange(0)]

    def __init__(
        self,
        model: EnergyModel,
        states: ArrayLike,
        *,
        dynamics: Dynamics = "async",
        temperature: ArrayLike | None = None,
        order: Order | None = None,
        per_tick: int | Literal["flip"] = 1,
        hold: bool = False,
        rng: Seed = None,
    ) -> None:
        rule = make_update_rule(dynamics, temperature, order)
        self.is_thermal, self.order, self.schedule, self.temperature, _ = rule
        # A string is a compile-time option, so only one branch of step is compiled.
        self.updates = "together" if dynamics == "sync" else "in turn"
        self.hold, self.stop_after_flip = bool(hold), per_tick == "flip"
        # The search for one flip covers the rest of the current sweep, and then a full sweep.
        self.per_tick = 2 if self.stop_after_flip else validate_int("per_tick", per_tick)
        super().__init__(model.energy_function, to_state_rows("states", states, model.shape)[0], rng)
        self.prepare()
        self.energy = relax_states(self.energy_function, self.x, None if dynamics == "sync" else rule, 0).energy
        compute_overlaps(self.energy_function.packed_patterns, self.x, self.overlaps, np.empty(0, np.int64))

    def step(self) -> None:
        replica_nanoseconds = self.sweep_nanoseconds * (1 if self.stop_after_flip else self.per_tick)
        chunk_count = choose_chunk_count(len(self.x), replica_nanoseconds)
        spread(
            detect_modified_rows, chunk_count, chunk_count, self.x, self.x_after_step, self.counters, self.previous_x
        )
        batch = ReplicaBatch(self.x, self.counters, self.energy, self.u, self.caches, np.empty((0, 0), np.int32))
        if self.updates == "together":
            # s ← sign(h + u)
            self.energy_function.sweep_synchronously(chunk_count, batch, self.previous_x, self.per_tick, self.hold)
        else:
            # For each site i in `order`: sᵢ ← −sᵢ if 2 sᵢ (hᵢ + uᵢ) < T · Exp(1). "async" has T = 0.
            rule = UpdateRule(self.is_thermal, self.order, self.schedule, self.temperature, self.stop_after_flip)
            self.energy_function.sweep_asynchronously(chunk_count, batch, rule, self.per_tick, self.hold)
        spread(write_outputs, chunk_count, chunk_count, self)

    def prepare(self) -> None:
        is_synchronous = self.updates == "together"
        if is_synchronous and self.stop_after_flip:
            raise BadValueError("dynamics='sync' updates all spins at once, so per_tick can't be 'flip'")
        super().prepare()
        check_array("schedule", self.schedule, (np.size(self.schedule),), np.float64)
        self.sweep_nanoseconds = float(self.energy_function.estimate_sweep_nanoseconds(is_synchronous))
