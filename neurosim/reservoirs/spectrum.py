"""The spectral radius, for matrices of any size and structure."""

from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph, linalg

from neurosim.core.compiler import kernel
from neurosim.core.numerics.matvec import csr_matvec
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.validation import validate_matrix

#: Up to this size, computing all eigenvalues is faster than iterating.
_MAX_DIRECT_SIZE = 150
_POWER = 16


def validate_square_matrix(matrix: Any) -> Any:
    matrix = validate_matrix("the weights", matrix, np.float64)
    if matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise BadValueError(f"the weights must be a square matrix, not of shape {matrix.shape}")
    return matrix


def spectral_radius(matrix: Any) -> float:
    """The largest modulus among the eigenvalues of a square matrix, dense or sparse."""
    graph = scipy.sparse.csr_array(validate_square_matrix(matrix))
    # The eigenvalues are those of the strongly connected components. Omitting the edges between components gives
    # exactly 0 for an acyclic graph, where a solver would return a high root of the rounding error, which is not small.
    _, labels = csgraph.connected_components(graph, connection="strong")
    sizes, order = np.bincount(labels), np.argsort(labels, kind="stable")
    radii = [abs(graph.diagonal()[sizes[labels] == 1]).max(initial=0)]
    graph = graph[order][:, order]
    for size, end in zip(sizes[sizes > 1], np.cumsum(sizes)[sizes > 1], strict=True):
        radii.append(_compute_component_radius(graph[end - size : end, end - size : end]))
    return float(max(radii))


def _compute_component_radius(matrix: Any) -> float:
    size = matrix.shape[0]
    if matrix.nnz == size:  # A ring's eigenvalues have equal moduli, so no iteration would converge.
        return float(np.exp(np.log(abs(matrix.data)).mean()))
    if size > _MAX_DIRECT_SIZE:
        try:
            return _compute_radius_iteratively(matrix.toarray() if matrix.nnz > size**2 / 4 else matrix)
        except linalg.ArpackError:
            check_available_memory(
                f"computing all eigenvalues of {size:,} neurons", 24 * size**2, "Use spectral_radius=None."
            )
    return float(abs(np.linalg.eigvals(matrix.toarray())).max())


@kernel(checked=False)
def _apply_sparse_power(indptr: Array, indices: Array, data: Array, v: Array) -> Array:
    """Overwrites v. SciPy's overhead for each product would be most of the time."""
    product = np.empty_like(v)
    for _ in range(_POWER):
        csr_matvec(indptr, indices, data, v, product, False)
        v, product = product, v
    return v


def _compute_radius_iteratively(matrix: Any) -> float:
    """Arnoldi's method on a power of the matrix, which separates the nearly equal largest moduli of a random one."""

    def apply_power(v: Any, scale: float) -> Any:
        if scipy.sparse.issparse(matrix):
            return _apply_sparse_power(matrix.indptr, matrix.indices, matrix.data / scale, np.array(v))
        for _ in range(_POWER):
            v = matrix @ v / scale
        return v

    start, scale = np.random.default_rng(0).normal(size=matrix.shape[0]), float(abs(matrix).max())
    for _ in range(3):  # ARPACK's tolerance is relative only for eigenvalues that aren't tiny.
        start = apply_power(start / np.linalg.norm(start), scale)
        if not (growth := float(np.linalg.norm(start))):
            return 0.0
        scale *= growth ** (1 / _POWER)
    operator = linalg.LinearOperator(matrix.shape, lambda v: apply_power(v, scale), dtype=np.float64)
    # If only one eigenvalue is requested, ARPACK can converge to the second largest.
    values = linalg.eigs(operator, 6, v0=start, ncv=40, tol=1e-9, maxiter=60, return_eigenvectors=False)
    return float(scale * abs(values).max() ** (1 / _POWER))
