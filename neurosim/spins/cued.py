"""Recall as a stage in a pipeline."""

import numpy as np

from neurosim.core.model.annotations import Input, Output
from neurosim.core.model.component import Component
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import check_shape, validate_int
from neurosim.spins.dynamics import Dynamics
from neurosim.spins.model import SpinModel
from neurosim.spins.population import Spins
from neurosim.spins.replica_kernels import restart_replica


class CuedSpins(Component):
    """x ← the state that the cue u relaxes to, after convergence or `sweeps` sweeps. Each tick is a separate recall.

    A spin starts at +1 where u is positive and at −1 elsewhere, so `u`, of shape (N,), may be ±1, 0/1 or booleans.

    Parameters
    ----------
    model
        A `Hopfield` or an `Ising`.
    dynamics, temperature, rng
        As for `Spins`. The temperature can be edited as ``spins.temperature``.
    sweeps
        The maximum number of sweeps in a tick.

    Attributes
    ----------
    x, bits
        The result, of shape (N,): as ±1, and as 0/1 for components that take binary patterns.
    overlaps, energy, converged, sweeps
        As for `Spins`, for this tick's recall and without the batch axis.
    """

    u: Input
    x: Output
    bits: Output
    overlaps: Output
    energy: Output
    converged: Output
    sweeps: Output

    def __init__(
        self,
        model: SpinModel,
        *,
        dynamics: Dynamics = "async",
        sweeps: int = 100,
        temperature: float | None = None,
        rng: Seed = None,
    ) -> None:
        n, max_sweeps = model.size, validate_int("sweeps", sweeps)
        self.spins = Spins(
            model, np.ones(n), dynamics=dynamics, temperature=temperature, per_tick=max_sweeps, hold=True, rng=rng
        )
        self.u, self.x, self.bits = np.zeros(n), np.zeros(n, np.int8), np.zeros(n, np.uint8)
        self.overlaps, self.energy, self.converged, self.sweeps = np.zeros(0), 0.0, False, 0
        self.prepare()

    def prepare(self) -> None:
        energy_function = self.spins.energy_function
        for name in "u", "x", "bits":
            check_shape(name, getattr(self, name), (energy_function.size,))
        if self.overlaps.shape != (energy_function.pattern_count,):
            self.overlaps = np.zeros(energy_function.pattern_count)

    def step(self) -> None:
        spins, s = self.spins, self.spins.x[0]
        for i in range(len(s)):
            s[i] = 1 if self.u[i] > 0 else -1
        restart_replica(spins, 0)
        spins.step()
        for i in range(len(s)):
            self.x[i], self.bits[i] = s[i], s[i] > 0
        for mu in range(len(self.overlaps)):
            self.overlaps[mu] = spins.overlaps[0, mu]
        self.energy, self.converged, self.sweeps = spins.energy[0], spins.converged[0], spins.sweeps[0]
