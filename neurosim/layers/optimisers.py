"""The built-in optimisers."""

import math
from collections.abc import Iterable
from typing import Annotated, Any, TypeAlias

import numpy as np

from neurosim.core.model.annotations import Positive, Range
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float
from neurosim.layers.kernels.optimisers import apply_adam, apply_sgd
from neurosim.layers.optimiser_base import Optimiser

#: The fraction of a running mean that an update retains. It must be below 1.
_DecayRate: TypeAlias = Annotated[Any, Range(0, math.nextafter(1, 0))]


class SGD(Optimiser):
    """v ← momentum · v + g + weight_decay · p, then p ← p − η · v, for each parameter p with the gradient g.

    η is the current learning rate.

    Parameters
    ----------
    momentum
        In [0, 1).
    parameters, learning_rate, options
        As in `Optimiser`.
    """

    momentum: _DecayRate
    velocity: Array
    moments = _accumulators = ("velocity",)

    def __init__(
        self,
        parameters: str | Iterable[str] = ("*.W", "*.b"),
        *,
        learning_rate: float = 0.01,
        momentum: float = 0.0,
        **options: Any,
    ) -> None:
        Optimiser.__init__(self, parameters, learning_rate=learning_rate, **options)
        self.momentum = validate_float("momentum", momentum)

    def update(self, parameter: Array, gradient: Array, which: int, scale: float) -> None:
        hyperparameters = self.current_learning_rate, scale, self.weight_decay, self.momentum
        apply_sgd(parameter, gradient, self.velocity[self.starts[which] :], hyperparameters)


class Adam(Optimiser):
    """p ← p − η · (m̂ / (√v̂ + ε) + weight_decay · p), with m̂ and v̂ the bias-corrected running means of g and g².

    Kingma and Ba 2015, with the decoupled decay of Loshchilov and Hutter 2019. η is the current learning rate.

    Parameters
    ----------
    beta1, beta2
        The decay rates per update of the running means of g and g², in [0, 1).
    epsilon
        ε, above 0.
    parameters, learning_rate, options
        As in `Optimiser`.
    """

    beta1: _DecayRate
    beta2: _DecayRate
    epsilon: Positive
    mean: Array
    square: Array
    moments = _accumulators = ("mean", "square")

    def __init__(
        self,
        parameters: str | Iterable[str] = ("*.W", "*.b"),
        *,
        learning_rate: float = 0.001,
        beta1: float = 0.9,
        beta2: float = 0.999,
        epsilon: float = 1e-8,
        **options: Any,
    ) -> None:
        Optimiser.__init__(self, parameters, learning_rate=learning_rate, **options)
        self.beta1, self.beta2 = validate_float("beta1", beta1), validate_float("beta2", beta2)
        self.epsilon, self.update_counts = validate_float("epsilon", epsilon), np.zeros(0)

    def _reindex_parameters(self, old_indices: dict[int, int]) -> None:
        update_counts = np.zeros(len(self.parameters))
        update_counts[list(old_indices)] = self.update_counts[list(old_indices.values())]
        self.update_counts = update_counts

    def update(self, parameter: Array, gradient: Array, which: int, scale: float) -> None:
        self.update_counts[which] += 1  # Counted per parameter, because its owner may have skipped updates.
        hyperparameters = (
            self.current_learning_rate,
            scale,
            self.weight_decay,
            self.beta1,
            self.beta2,
            self.epsilon,
            self.update_counts[which],
        )
        apply_adam(
            parameter, gradient, self.mean[self.starts[which] :], self.square[self.starts[which] :], hyperparameters
        )
