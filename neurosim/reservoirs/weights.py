"""Creation and scaling of a reservoir's weight matrices."""

import sys
from typing import Any

import numpy as np

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.validation import (
    check_broadcastable,
    check_shape,
    lookup_option,
    validate_finite_array,
    validate_float,
    validate_int,
)
from neurosim.reservoirs.spectrum import spectral_radius, validate_square_matrix
from neurosim.reservoirs.topologies import from_graph, orthogonal, ring, scatter_rows, sparse_random

#: A matrix is not scaled if its largest weight is at least this multiple of its spectral radius.
_MAX_WEIGHT_RATIO = 30


class _NegligibleRadiusError(BadValueError):
    pass


def draw_uniform_weights(
    size: int, source_count: int, scaling: Any, links: int | None, rng: np.random.Generator
) -> Any:
    """A (size, source_count) matrix within ±`scaling`, a number or one per source, with `links` entries per row."""
    scaling = validate_finite_array("input_scaling", scaling)
    check_broadcastable("input_scaling", scaling, (source_count,))
    indegree = source_count if links is None else min(validate_int("input_links", links, 1), source_count)
    description = f"a matrix of {size:,} × {indegree:,} input weights"
    check_available_memory(description, 32 * size * indegree, "Set input_links.")
    values = rng.uniform(-1, 1, (size, indegree))
    return (values if indegree == source_count else scatter_rows(values, source_count, rng)) * scaling


def scale_to_radius(matrix: Any, radius: float) -> Any:
    """The multiple of a square matrix whose spectral radius is `radius`."""
    matrix = validate_square_matrix(matrix)
    if validate_float("spectral_radius", radius, 0) == 0:
        return matrix * 0.0
    current_radius = spectral_radius(matrix)
    if current_radius * _MAX_WEIGHT_RATIO <= abs(matrix).max():
        raise _NegligibleRadiusError(
            f"the matrix has no cycles, or only weak ones: its spectral radius is {current_radius:.3g}, with weights "
            f"up to {abs(matrix).max():.3g}. It can't be scaled to spectral_radius={radius}; pass "
            "spectral_radius=None to use it unscaled."
        )
    return matrix * (radius / current_radius)


def create_recurrent_weights(
    size: int, topology: Any, radius: float | None, links: int, rng: np.random.Generator
) -> Any:
    """The matrix that `topology` specifies, scaled to the spectral radius `radius` unless that is None."""
    radius = None if radius is None else validate_float("spectral_radius", radius, 0)
    if isinstance(topology, str):
        lookup_option("topology", topology, dict.fromkeys(["random", "ring", "orthogonal"]))
        if topology != "random":
            matrix = ring(size) if topology == "ring" else orthogonal(size, rng=rng)
            return matrix if radius is None else matrix * radius  # Both have spectral radius 1.
        while True:
            try:
                return create_recurrent_weights(size, sparse_random(size, links=links, rng=rng), radius, links, rng)
            except _NegligibleRadiusError:  # This occurs with one or two links per neuron.
                continue
    networkx = sys.modules.get("networkx")
    is_graph = networkx and isinstance(topology, networkx.Graph)
    matrix = validate_square_matrix(from_graph(topology, rng=rng) if is_graph else topology)
    check_shape("topology", matrix, (size, size))
    return matrix if radius is None else scale_to_radius(matrix, radius)
