"""Measures of a two-layer network's weights.

W has shape (..., hidden, inputs) and a has shape (..., outputs, hidden), so each is a matrix or a stack of matrices,
such as a trace records. Their singular value decompositions are W = U₁S₁V₁ᵀ and a = U₂S₂V₂ᵀ.
"""

import dataclasses

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array
from neurosim.layers.validation import validate_matrix


def _validate_stack(name: str, values: ArrayLike) -> Array:
    if (array := validate_finite_array(name, values, np.float64)).ndim < 2:
        raise BadValueError(f"{name} must be a matrix or a stack of them, not of shape {array.shape}")
    return array


def _validate_layers(W: ArrayLike, a: ArrayLike) -> tuple[Array, Array]:
    W, a = _validate_stack("W", W), _validate_stack("a", a)
    check_shape("a", a, (*W.shape[:-2], a.shape[-2], W.shape[-2]))
    return W, a


def participation_ratio(weights: ArrayLike) -> Array:
    """(ΣS)² / (count · ΣS²) of the singular values S: 1 if all are equal, 1/count if one dominates, 0 if all are 0."""
    S = np.linalg.svdvals(_validate_stack("weights", weights))
    return S.sum(-1) ** 2 / np.maximum(S.shape[-1] * (S**2).sum(-1), np.finfo(float).tiny)


def layer_alignment(W: ArrayLike, a: ArrayLike) -> Array:
    """|V₂ᵀU₁|: the overlap of each right singular vector of a (rows) with each left one of W (columns)."""
    W_svd, a_svd = (np.linalg.svd(layer, full_matrices=False) for layer in _validate_layers(W, a))
    return np.abs(a_svd.Vh @ W_svd.U)


@dataclasses.dataclass(frozen=True)
class Alignment:
    """For each mode of the target, its overlap from 0 to 1 with that mode of W (`inputs`) and of a (`outputs`)."""

    inputs: Array
    outputs: Array


def target_alignment(W: ArrayLike, a: ArrayLike, target: ArrayLike) -> Alignment:
    """|V₁ᵀV| and |U₂ᵀU| for each mode of the target USVᵀ, of shape (outputs, inputs).

    Equal singular values define only a subspace, so for those modes the result is the length of the projection onto
    that subspace. A mode beyond the number of hidden units gets 0.
    """
    W, a = _validate_layers(W, a)
    check_shape("target", target := validate_matrix("target", target), (a.shape[-2], W.shape[-1]))
    U, s, Vh = np.linalg.svd(target, full_matrices=False)
    is_degenerate = np.abs(s[:, None] - s) <= 1e-9 * s[0]

    def compute_overlap(vectors: Array, target_vectors: Array) -> Array:
        squares = np.zeros((*vectors.shape[:-2], len(s), len(s)))
        squares[..., : vectors.shape[-2], :] = (vectors[..., : len(s), :] @ target_vectors) ** 2
        return np.sqrt((squares * is_degenerate).sum(-1))

    W_svd, a_svd = (np.linalg.svd(layer, full_matrices=False) for layer in (W, a))
    return Alignment(compute_overlap(W_svd.Vh, Vh.T), compute_overlap(a_svd.U.mT, U))


def unit_strengths(W: ArrayLike, a: ArrayLike) -> Array:
    """‖aⱼ‖‖wⱼ‖ for each hidden unit. Training under synaptic failure equalises them."""
    W, a = _validate_layers(W, a)
    return np.linalg.norm(a, axis=-2) * np.linalg.norm(W, axis=-1)


def unit_imbalances(W: ArrayLike, a: ArrayLike) -> Array:
    """‖wⱼ‖² − ‖aⱼ‖² for each hidden unit. Gradient flow without decay conserves them."""
    W, a = _validate_layers(W, a)
    return (W**2).sum(-1) - (a**2).sum(-2)
