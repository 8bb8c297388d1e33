"""The stored state of `MeanFieldNetwork`: its task and weights in the eigenbasis of K, and its work arrays."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.model.annotations import Constant, Output, Unchecked
from neurosim.core.model.component import Component, get_raw_fields, replace_field
from neurosim.core.model.storage import copy_array, make_read_only_view
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array
from neurosim.layers.kernels.gemm import ONE, multiply_matrices
from neurosim.layers.kernels.mean_field import (
    copy_if_changed,
    correlate_errors,
    evaluate_loss,
    get_packed_width,
    pack_output_weights,
    pad_to_vectors,
    update_output_weights,
)
from neurosim.layers.kernels.simd_tiles import LANES
from neurosim.layers.validation import validate_covariance, validate_matrix, validate_transmission

#: Above this N·D², rotating W into the eigenbasis and back would dominate the time of a step.
_MAX_ROTATION_COST = 2**22


class MeanFieldState(Component):
    """Keeps the task and the weights in the form that the kernels need, and applies the kernels to them.

    A step calls `_load_weights`, `_update_errors`, `_update_a`, `_update_w` and `_store_weights`, in that order.
    Z is W in the eigenbasis of K.
    """

    loss: Output
    rotated: Array
    basis: Constant
    _inverse: Constant
    _cov: Constant
    _target: Constant
    _rotated_cov: Constant
    _rotated_target: Constant
    #: The eigenvalues of K.
    _k: Constant
    #: E and V = EΣ.
    _errors: Unchecked
    #: Z, and W as the last step stored it. It is empty unless each step rotates W.
    _weight_cache: Unchecked
    #: The kernels' `packed_a`, `correlations` and `coefficients`.
    _workspace: Unchecked

    def __init__(
        self, W: ArrayLike, a: ArrayLike, target: ArrayLike, q: Any, cov: ArrayLike | None, eigenbasis: bool | None
    ) -> None:
        W, self.a = validate_matrix("W", W), validate_matrix("a", a)
        N, D = W.shape
        check_shape("a", self.a, (len(self.a), N))
        cov = validate_covariance(cov, D)
        if eigenbasis is None:
            eigenbasis = cov.ndim == 2 and N * D * D > _MAX_ROTATION_COST
        self._weights_field = "rotated" if eigenbasis else "W"
        get_raw_fields(self)[self._weights_field] = copy_array(W, W.dtype)
        self._set_task(W, target, q, cov)

    def _set_task(self, W: Array, target: ArrayLike, q: Any, cov: Array) -> None:
        """Derive everything that depends on the task. Nothing changes if an argument is invalid."""
        (N, D), d = W.shape, len(self.a)
        q1, q2 = validate_transmission(q)
        check_shape("target", target := validate_matrix("target", target), (d, D))
        check_shape("a", self.a, (d, N))
        cov_factor, diagonal_factor = (1 - q2) / q2, (1 - q1) / (q1 * q2)
        if cov.ndim == 1:
            k, basis, rotated_cov = (cov_factor + diagonal_factor) * cov, np.zeros((0, 0)), np.array([cov])
        else:
            k, basis = np.linalg.eigh(cov_factor * cov + diagonal_factor * np.diag(np.diag(cov)))
            rotated_cov = basis.T @ cov @ basis
        self._q, self._target, self.basis, self._k = np.array([q1, q2]), target, basis, pad_to_vectors(k)
        self._cov, self._rotated_cov, self._inverse = cov, pad_to_vectors(rotated_cov), basis.T
        self._rotated_target = pad_to_vectors(self._to_eigenbasis(target))
        self._errors = np.zeros((2, *self._rotated_target.shape))
        self._workspace = np.zeros((3, d + 2, get_packed_width(N)))
        self.W, self._weight_cache = W, np.zeros((2, 0, 0))
        self.loss, self._fingerprint, self._has_errors = self.expected_loss(W, self.a), 0.0, False

    def _to_eigenbasis(self, rows: Array) -> Array:
        return rows @ self.basis if len(self.basis) else rows

    @property
    def W(self) -> Array:
        """The first layer's weights, of shape (N, D)."""
        if self._weights_field == "W":
            return get_raw_fields(self)["W"]
        return make_read_only_view(self.rotated @ self.basis.T if len(self.basis) else self.rotated)

    @W.setter
    def W(self, value: ArrayLike) -> None:  # If W is a field, assignment bypasses this setter.
        check_shape("W", value, self.rotated.shape)
        rotated = self._to_eigenbasis(validate_matrix("W", value))
        replace_field(self, "rotated", copy_array(rotated, np.dtype(np.float64)))

    @property
    def q(self) -> float | tuple[float, float]:
        """The probability of transmission, or the pair (q₁, q₂) if the layers differ."""
        q1, q2 = self._q.tolist()
        return q1 if q1 == q2 else (q1, q2)

    @q.setter
    def q(self, value: float | tuple[float, float]) -> None:
        self._set_task(self.W, self._target, value, self._cov)

    @property
    def target(self) -> Array:
        """The linear map that aW should learn, of shape (d, D)."""
        return self._target

    @target.setter
    def target(self, value: ArrayLike) -> None:
        self._set_task(self.W, value, self._q, self._cov)

    @property
    def cov(self) -> Array:
        """The covariance of the inputs, of shape (D, D)."""
        return self._cov if self._cov.ndim == 2 else make_read_only_view(np.diag(self._cov))

    @cov.setter
    def cov(self, value: ArrayLike | None) -> None:
        self._set_task(self.W, self._target, self._q, validate_covariance(value, len(self._cov)))

    def prepare(self) -> None:
        d, D = self._check_task()
        weights = get_raw_fields(self)[self._weights_field]
        N = len(np.atleast_1d(weights))
        check_shape(self._weights_field, weights, (N, D))
        check_shape("a", self.a, (d, N))
        if self._workspace.shape != (shape := (3, d + 2, get_packed_width(N))):
            self._workspace, self._has_errors = np.zeros(shape), False
        if self._weights_field == "W" and len(self.basis) and self._weight_cache.shape != (2, N, D):
            self._weight_cache = np.zeros((2, N, D))

    def _check_task(self) -> tuple[int, int]:
        d, D = self._target.shape
        width = D + -D % LANES
        check_shape("basis", self.basis, (D, D) if self._cov.ndim == 2 else (0, 0))
        check_shape("_rotated_cov", self._rotated_cov, (D if len(self.basis) else 1, width))
        check_shape("_inverse", self._inverse, self.basis.shape)
        for name, shape in ("_k", (width,)), ("_rotated_target", (d, width)), ("_errors", (2, d, width)):
            check_shape(name, getattr(self, name), shape)
        return d, D

    def reset(self) -> None:
        """Does nothing, because the weights are the only state."""

    def expected_loss(self, W: ArrayLike, a: ArrayLike) -> Any:
        """L for other weights, such as those of a stochastic network.

        `W` has shape (..., N, D) and `a` has shape (..., d, N). Stacks of weights give an array of losses.
        """
        W, a = validate_finite_array("W", W, np.float64), validate_finite_array("a", a, np.float64)
        d, D = self._check_task()
        check_shape("W", W, (*W.shape[:-2], W.shape[-2] if W.ndim > 1 else 1, D))
        check_shape("a", a, (*W.shape[:-2], d, W.shape[-2]))
        losses, errors = np.empty(W.shape[:-2]), np.zeros_like(self._errors)
        packed_a = pad_to_vectors(np.zeros((d + 2, W.shape[-2])))
        for index in np.ndindex(losses.shape):
            pack_output_weights(np.array(a[index], order="C"), packed_a)
            Z = np.array(self._to_eigenbasis(W[index]), order="C")
            losses[index] = self._evaluate_loss(Z, packed_a, errors, None)[0]
        return losses if losses.ndim else losses.item()

    def _evaluate_loss(self, Z: Array, packed_a: Array, errors: Array, coefficients: Array | None) -> tuple[Any, Any]:
        return evaluate_loss(Z, self._rotated_target, self._rotated_cov, self._k, packed_a, errors, coefficients)

    def _load_weights(self) -> Array:
        """Z. W is rotated again only if it was modified since `_store_weights`."""
        if self._weights_field == "rotated":
            return self.rotated
        if not len(self.basis):
            return self.W
        Z = self._weight_cache[0]
        if copy_if_changed(self.W, self._weight_cache[1]):
            multiply_matrices(self.W.reshape(-1), len(self.basis), ONE, self.basis, self._k[:0], Z)
        return Z

    def _update_errors(self, Z: Array) -> None:
        """Compute VZᵀ. The previous step's E, V and loss are reused, unless the weights were modified since."""
        packed_a, correlations, V = self._workspace[0], self._workspace[1], self._errors[1]
        if (
            pack_output_weights(self.a, packed_a)
            or not (self._has_errors and self.learning)
            or correlate_errors(Z, V, correlations) != self._fingerprint
        ):
            self.loss, self._fingerprint = self._evaluate_loss(Z, packed_a, self._errors, None)
            correlate_errors(Z, V, correlations)
        self._has_errors = True

    def _update_a(self, rate: float, retention: float) -> None:
        """Update a, and save the coefficients of the update of Z, which depend on the old a."""
        packed_a, correlations, coefficients = self._workspace[0], self._workspace[1], self._workspace[2].reshape(-1)
        update_output_weights(self.a, correlations, packed_a, rate, retention, coefficients)
        pack_output_weights(self.a, packed_a)

    def _update_w(self, Z: Array) -> float:
        """Update Z, and in the same pass compute the new E and V. Returns the new loss."""
        packed_a, coefficients = self._workspace[0], self._workspace[2].reshape(-1)
        loss, self._fingerprint = self._evaluate_loss(Z, packed_a, self._errors, coefficients)
        return loss

    def _store_weights(self, Z: Array) -> None:
        """Rotate Z back into W, unless Z is the stored field itself."""
        if self._weights_field == "W":
            if len(self.basis):
                multiply_matrices(Z.reshape(-1), len(self.basis), ONE, self._inverse, self._k[:0], self.W)
                copy_if_changed(self.W, self._weight_cache[1])
