"""One spin as a component, for graphs in which every spin is an agent."""

import numpy as np

from neurosim.core.model.annotations import Input, NonNegative, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import spawn_generator, validate_float
from neurosim.data.patterns import to_spins
from neurosim.spins.sweep_sampling import accepts_flip


class Spin(Component):
    """One spin, which flips with probability min(1, exp(−2x(u + bias)/T)). At T = 0, x ← sign(u + bias).

    In a zero field it flips with probability ½, or never at T = 0. Connect spins in both directions with their coupling
    as the weight, and use ``Scheduler(net, order="random")``. The ports `u` and `x` have shape (1,).

    Parameters
    ----------
    state
        The initial value, ±1 or 0/1.
    temperature
        T, in units of energy.
    bias
        A constant field.
    tie
        A field of at most this magnitude counts as zero.
    rng
        A seed or a NumPy generator.
    """

    u: Input
    x: Output
    temperature: NonNegative
    tie: NonNegative

    def __init__(
        self, state: int = 1, *, temperature: float = 0.0, bias: float = 0.0, tie: float = 1e-12, rng: Seed = None
    ) -> None:
        self.initial = float(to_spins("state", validate_float("state", state))[0])
        self.u, self.x = np.zeros(1), np.full(1, self.initial)
        self.temperature = validate_float("temperature", temperature)
        self.bias = validate_float("bias", bias)
        self.tie = validate_float("tie", tie)
        self.rng = spawn_generator(rng)

    def reset(self) -> None:
        self.x[0] = self.initial

    def step(self) -> None:
        if abs(self.x[0]) != 1:
            raise BadValueError("Spin.x must be −1 or +1")
        scaled_temperature = 0.5 * self.temperature
        threshold = scaled_temperature * self.rng.standard_exponential() if scaled_temperature > 0 else 0.0
        if accepts_flip(self.x[0] * (self.u[0] + self.bias), threshold, scaled_temperature, self.tie):
            self.x[0] = -self.x[0]
