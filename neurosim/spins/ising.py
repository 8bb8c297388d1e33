"""Spins with any couplings and fields."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.model.storage import copy_matrix, is_sparse
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import check_broadcastable, validate_finite_array
from neurosim.spins.model import SpinModel
from neurosim.spins.pairwise_energies import DenseCouplings, PairwiseEnergy, SparseCouplings


def _factor_out_unit(values: Array) -> tuple[Array, float]:
    """Return (values / unit, unit) if that gives integers, and else (values, 1).

    Integers make ties exact and sweeps faster.
    """
    magnitudes = np.abs(values)
    unit, max_magnitude = float(magnitudes.min(initial=np.inf, where=magnitudes > 0)), float(magnitudes.max(initial=0))
    if 0 < max_magnitude <= 2**15 * unit:
        multiples = values / unit
        if np.abs(multiples - (rounded := np.rint(multiples))).max() <= 1e-14 * max_magnitude / unit:
            return rounded, unit
    return values, 1.0


def _validate_symmetric(matrix: Any) -> Any:
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise BadValueError(f"couplings must be a square matrix, not of shape {matrix.shape}")
    if (self_coupled := np.flatnonzero(matrix.diagonal())).size:
        raise BadValueError(
            f"spin {self_coupled[0]} is coupled to itself; the diagonal must be zero. Pass fields= for a bias"
        )
    mismatch = abs(matrix - matrix.T)
    if mismatch.max() > 1e-9 * abs(matrix).max():
        i, j = np.unravel_index(mismatch.argmax(), matrix.shape)
        raise BadValueError(
            f"couplings must be symmetric, but [{i}, {j}] is {matrix[i, j]:g} and [{j}, {i}] is {matrix[j, i]:g}. "
            "If each pair is given once, pass J + J.T"
        )
    return (matrix + matrix.T) / 2


class Ising(SpinModel):
    """H = −Σ_{i<j} Jᵢⱼ sᵢ sⱼ − Σ bᵢ sᵢ

    Parameters
    ----------
    couplings
        J, of shape (N, N): symmetric with a zero diagonal, dense or SciPy sparse.
    fields
        b: a number, or shape (N,).
    rng
        A seed or a NumPy generator, for `recall` and `network`.
    """

    def __init__(self, couplings: Any, fields: ArrayLike = 0.0, *, rng: Seed = None) -> None:
        energy_function: PairwiseEnergy
        if hasattr(couplings, "adj"):
            raise InvalidTypeError("couplings must be a matrix; for a graph, use Ising.from_networkx(graph)")
        if is_sparse(couplings):
            matrix = copy_matrix(couplings)
            matrix.data = validate_finite_array("couplings", matrix.data, np.float64)
            matrix = _validate_symmetric(matrix).tocsr().sorted_indices()
            matrix.data, unit = _factor_out_unit(matrix.data)
            energy_function = SparseCouplings(matrix, unit)
        else:
            matrix = _validate_symmetric(validate_finite_array("couplings", couplings, np.float64))
            values, unit = _factor_out_unit(matrix)
            energy_function = DenseCouplings(len(values), unit)
            energy_function.set_couplings(values)
        bias = validate_finite_array("fields", fields, np.float64)
        check_broadcastable("fields", bias, (energy_function.size,))
        energy_function.bias = np.broadcast_to(bias, energy_function.size).copy()
        super().__init__((energy_function.size,), energy_function, rng)

    @classmethod
    def from_networkx(cls, graph: Any, *, weight: str = "weight", field: str = "field", rng: Seed = None) -> Ising:
        """Create a model with a spin for each node, in the graph's node order.

        Parameters
        ----------
        graph
            A networkx graph with symmetric edges.
        weight
            The edge attribute that holds Jᵢⱼ. It is 1 where missing.
        field
            The node attribute that holds bᵢ. It is 0 where missing.
        rng
            A seed or a NumPy generator.
        """
        import networkx as nx

        if not isinstance(graph, nx.Graph) or not len(graph):
            raise InvalidTypeError(f"graph must be a networkx graph with at least one node, not {graph!r}")
        try:
            couplings = nx.to_scipy_sparse_array(graph, weight=weight, dtype=np.float64)
        except (TypeError, ValueError) as error:
            raise BadValueError(f"each edge's {weight!r} must be a number: {error}") from None
        return cls(couplings, [value for _, value in graph.nodes(data=field, default=0.0)], rng=rng)
