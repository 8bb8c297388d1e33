"""Validation of the arguments of the mean-field model, its closed forms and its analyses."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array, validate_float

_FLOAT64_TOLERANCE = 1e-10


def validate_matrix(name: str, values: ArrayLike) -> Array:
    array = validate_finite_array(name, values, np.float64)
    if array.ndim != 2 or not array.size:
        raise BadValueError(f"{name} must be a matrix with at least one entry, not of shape {array.shape}")
    return array


def validate_transmission(q: Any) -> tuple[float, float]:
    """The first and the second layer's probabilities, from one number or a pair."""
    if np.ndim(q) and np.shape(q) != (2,):
        raise BadValueError(f"q must be one probability, or one for each of the two layers, not {q!r}")
    q1, q2 = (validate_float("q", value, 0, 1, exclude_low=True) for value in np.broadcast_to(q, 2).tolist())
    return q1, q2


def validate_covariance(cov: ArrayLike | None, size: int) -> Array:
    """Σ as a symmetric matrix, or as the vector of its diagonal if it is diagonal. None gives the identity."""
    if cov is None:
        return np.ones(size)
    check_shape("cov", cov := validate_matrix("cov", cov), (size, size))
    is_float32 = np.array_equal(cov, cov.astype(np.float32))  # It may have been computed in single precision.
    tolerance = (1e-6 if is_float32 else _FLOAT64_TOLERANCE) * np.linalg.norm(cov)
    if np.abs(cov - cov.T).max() > tolerance:
        raise BadValueError("cov must be symmetric")
    is_diagonal = np.count_nonzero(cov) == np.count_nonzero(np.diag(cov))
    if (min_eigenvalue := (np.diag(cov) if is_diagonal else np.linalg.eigvalsh(cov)).min()) < -tolerance:
        raise BadValueError(f"cov must be positive semidefinite, but has the eigenvalue {min_eigenvalue:.3g}")
    return np.diag(cov) if is_diagonal else (cov + cov.T) / 2
