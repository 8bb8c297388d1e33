"""Intrinsic plasticity: each neuron adapts its response towards a target distribution of outputs."""

from typing import Annotated, Any, Literal

import numpy as np

from neurosim.core.model.annotations import Positive, Range
from neurosim.core.numerics.activations import logistic
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, lookup_option, validate_float
from neurosim.reservoirs.reservoir import Reservoir
from neurosim.reservoirs.validation import validate_common_dtype


class PlasticReservoir(Reservoir, checked=False):
    """A `Reservoir` with the response r = f(gain · h + shift), whose `gain` and `shift` learn in a scheduler's run.

    They descend the Kullback–Leibler divergence of r from a target: Δshift = η δ and Δgain = η (1 / gain + δ h).
    For "tanh" the target is Gaussian (Schrauwen et al., 2008), and δ = −2r − (1 − r²)(r − μ) / σ². For "logistic" it
    is exponential (Triesch, 2005), and δ = 1 − 2r − r (1 − r) / μ. With a leak below 1, x is r low-pass
    filtered, so its distribution is narrower.

    Parameters
    ----------
    size, inputs
        The lengths of x and u.
    mean, std, learning_rate
        μ, σ and η. The mean is by default 0 for tanh and 0.2 for the logistic function.
    options
        The other parameters of `Reservoir`, except `batch`.
    """

    mean: Annotated[Any, Range("_min_mean", 1, above=True)]
    std: Positive
    learning_rate: Positive

    def __init__(
        self,
        size: int,
        *,
        inputs: int = 1,
        mean: float | None = None,
        std: float = 0.2,
        learning_rate: float = 5e-4,
        activation: Literal["tanh", "logistic"] = "tanh",
        **options: Any,
    ) -> None:
        default_mean = lookup_option("activation", activation, {"tanh": 0.0, "logistic": 0.2})
        super().__init__(size, inputs=inputs, activation=activation, **options)
        self.mean = default_mean if mean is None else validate_float("mean", mean)
        self.std = validate_float("std", std)
        self.learning_rate = validate_float("learning_rate", learning_rate)
        self.gain, self.shift, self.gaussian = np.ones_like(self.drive), np.zeros_like(self.drive), True
        self.prepare()

    @property
    def _min_mean(self) -> int:
        return -1 if self.activation is np.tanh else 0

    def prepare(self) -> None:
        super().prepare()
        if self.x.ndim != 1 or self.activation not in (np.tanh, logistic):
            raise BadValueError("intrinsic plasticity needs activation='tanh' or 'logistic', and batch=None")
        self.gaussian = self.activation is np.tanh
        validate_common_dtype(self, "x", "gain", "shift")
        check_shape("gain", self.gain, self.x.shape)
        check_shape("shift", self.shift, self.x.shape)

    def modulate_drive(self, h: Array) -> None:
        for i in range(len(h)):
            h[i] = self.gain[i] * h[i] + self.shift[i]

    def learn(self) -> None:
        for i in range(len(self.x)):
            r, h = self.activation(self.drive[i]), (self.drive[i] - self.shift[i]) / self.gain[i]
            if self.gaussian:
                delta = -2 * r - (1 - r * r) * (r - self.mean) / self.std**2
            else:
                delta = 1 - 2 * r - r * (1 - r) / self.mean
            self.shift[i] += self.learning_rate * delta
            self.gain[i] += self.learning_rate * (1 / self.gain[i] + delta * h)
