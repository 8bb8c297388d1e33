"""Closed forms for a two-layer linear network with white inputs, and standard targets for it.

A `target` has shape (outputs, inputs), with d outputs and the singular values s. `hidden` is the number of hidden
units.
"""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_finite_array, validate_float, validate_int
from neurosim.layers.validation import validate_matrix, validate_transmission


def hierarchy_target() -> Array:
    """Four items with seven features, which form a binary tree (Saxe, McClelland and Ganguli 2019)."""
    return np.hstack([np.ones((4, 1)), np.repeat(np.eye(2), 2, axis=0), np.eye(4)])


def uniform_target(inputs: int) -> Array:
    """One row of equal entries, with unit norm."""
    return np.full((1, validate_int("inputs", inputs, 1)), inputs**-0.5)


def rank_two_target(inputs: int) -> Array:
    """Two outputs, with singular values 1 and 0.2: the inputs' mean, and the first input against the third."""
    contrast = np.zeros(validate_int("inputs", inputs, 3))
    contrast[[0, 2]] = 0.5**0.5, -(0.5**0.5)
    return (np.outer([1, 1], uniform_target(inputs)) + 0.2 * np.outer([-1, 1], contrast)) / 2**0.5


@dataclasses.dataclass(frozen=True)
class Weights:
    """The first layer's `W`, of shape (hidden, inputs), and the second's `a`, of shape (outputs, hidden)."""

    W: Array
    a: Array


def random_start(target: ArrayLike, hidden: int, *, std: float | None = None, rng: Seed = None) -> Weights:
    """Gaussian W and a, with standard deviations 1/√inputs and 1/√hidden unless `std` is given."""
    d, D = validate_matrix("target", target).shape
    N = validate_int("hidden", hidden, 1)
    rng = spawn_generator(rng)
    W_std, a_std = (D**-0.5, N**-0.5) if std is None else (validate_float("std", std, 0), std)
    return Weights(rng.normal(0, W_std, (N, D)), rng.normal(0, a_std, (d, N)))


def aligned_start(target: ArrayLike, hidden: int, *, strength: float, rng: Seed = None) -> Weights:
    """Balanced W and a, whose product has the target's singular vectors and every singular value `strength`."""
    U, s, Vt = np.linalg.svd(validate_matrix("target", target), full_matrices=False)
    R = np.linalg.qr(spawn_generator(rng).normal(size=(validate_int("hidden", hidden, len(s)), len(s))))[0]
    root = validate_float("strength", strength, 0) ** 0.5
    return Weights(root * R @ Vt, root * U @ R.T)


def learning_curves(target: ArrayLike, steps: ArrayLike, *, strength: float, learning_rate: float) -> Array:
    """Each mode of aW after `steps` from `aligned_start`, with no failure or decay (Saxe et al. 2014).

    u = s / (1 + (s/u₀ − 1) · exp(−4ηst/d)), of shape (*steps.shape, modes). u₀ is `strength`, η is `learning_rate`,
    and t is `steps`, in ticks.
    """
    target = validate_matrix("target", target)
    initial_strength = validate_float("strength", strength, 0, exclude_low=True)
    s = np.linalg.svdvals(target)
    scaled_time = (
        4
        * validate_float("learning_rate", learning_rate, 0)
        / len(target)
        * validate_finite_array("steps", steps, np.float64)[..., None]
    )
    # (1 − e⁻ˢᵗ)/s tends to t for a mode that the target lacks.
    growth = np.where(s > 0, -np.expm1(-s * scaled_time) / np.where(s > 0, s, 1), scaled_time)
    return 1 / (np.exp(-s * scaled_time) / initial_strength + growth)


def decayed_modes(target: ArrayLike, weight_decay: float) -> Array:
    """The singular values max(s − γd/2, 0) that aW reaches under weight decay γ, with no failure."""
    target = validate_matrix("target", target)
    return np.maximum(np.linalg.svdvals(target) - validate_float("weight_decay", weight_decay, 0) * len(target) / 2, 0)


@dataclasses.dataclass(frozen=True)
class Optimum:
    """The optimal `product` aW, of shape (outputs, inputs), with its `singular_values` and its expected `loss`."""

    singular_values: Array
    loss: float
    product: Array


def shrinkage_optimum(target: ArrayLike, hidden: int, q: float | tuple[float, float]) -> Optimum:
    """The optimal aW under synaptic failure, with no weight decay (after Mianjy, Arora and Vidal 2018).

    With λ = 1/(q₁q₂) − 1, the target's first ρ singular values each lose τ = λ(s₁ + … + s_ρ)/(hidden + λρ), for the
    largest ρ that leaves them all positive. The others vanish.
    """
    U, s, Vt = np.linalg.svd(validate_matrix("target", target), full_matrices=False)
    N, penalty = validate_int("hidden", hidden, 1), 1 / np.prod(validate_transmission(q)) - 1
    if not np.isfinite(penalty):
        raise BadValueError(f"q = {q} is too small: 1/(q₁q₂) overflows")
    thresholds = penalty * np.cumsum(s) / (N + penalty * np.arange(1, len(s) + 1))
    rank = np.count_nonzero((s > thresholds)[:N])
    values = np.where(np.arange(len(s)) < rank, s - thresholds[rank - 1], 0)
    loss = (np.sum((s - values) ** 2) + penalty / N * values.sum() ** 2) / len(U)
    return Optimum(values, float(loss), U * values @ Vt)
