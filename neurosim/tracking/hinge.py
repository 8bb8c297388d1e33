"""The hinge embedding loss of metric learning, with its gradients."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.tracking.graphs import radius_graph
from neurosim.tracking.terms import ObjectIndex, Term, average_over_events, create_term, group_by_object
from neurosim.tracking.validation import validate_per_hit, validate_points

_MAX_CHUNKS = 8


@kernel(checked=False, inline=True)
def _compute_distance_power(x: Array, i: Any, j: Any, p: float) -> tuple[float, float]:
    """dᵖ, and the factor that turns x[i] − x[j] into its gradient."""
    squared_distance = 0.0
    for d in range(x.shape[1]):
        squared_distance += np.float64(x[i, d] - x[j, d]) ** 2
    if p == 2 or squared_distance == 0:
        return squared_distance, 2.0
    return squared_distance ** (p / 2), p * squared_distance ** (p / 2 - 1)


@kernel(checked=False, inline=True)
def _add_gradient(x: Array, i: Any, j: Any, factor: float, grad_x: Array) -> None:
    for d in range(x.shape[1]):
        change = factor * (x[i, d] - x[j, d])
        grad_x[i, d] += change
        grad_x[j, d] -= change


@kernel(checked=False)
def _compute_attraction(objects: ObjectIndex, x: Array, p: float, weight: float, grad_x: Array) -> float:
    value = 0.0
    for k in range(len(objects.bounds) - 1):
        for a in range(objects.bounds[k], objects.bounds[k + 1]):
            for b in range(objects.bounds[k], a):
                power, factor = _compute_distance_power(x, objects.members[a], objects.members[b], p)
                value += power
                _add_gradient(x, objects.members[a], objects.members[b], weight * factor, grad_x)
    return weight * value


@kernel(checked=False)
def _compute_repulsion_chunk(
    chunk_index: int,
    edges: Array,
    ids: Array,
    x: Array,
    p: float,
    radius: float,
    weight: float,
    chunk_gradients: Array,
    values: Array,
) -> None:
    first, last = get_chunk_bounds(chunk_index, len(values), len(edges))
    grad_x = chunk_gradients[chunk_index]
    value = 0.0
    grad_x[:] = 0
    for e in range(first, last):
        i, j = np.uintp(edges[e, 0]), np.uintp(edges[e, 1])
        if ids[i] != ids[j]:
            power, factor = _compute_distance_power(x, i, j, p)
            if power < radius:
                value += radius - power
                _add_gradient(x, i, j, -weight * factor, grad_x)
    values[chunk_index] = weight * value


@kernel(checked=False)
def _compute_repulsion(
    edges: Array, ids: Array, x: Array, p: float, radius: float, weight: float
) -> tuple[Array, Array]:
    """Each chunk's value and gradient. A chunk's gradient has a row per hit, so it needs several edges per hit."""
    chunk_count = min(choose_chunk_count(len(edges), 10.0), _MAX_CHUNKS, len(edges) // (2 * len(x) + 1))
    values = np.empty(max(1, chunk_count - chunk_count % 2))
    chunk_gradients = np.empty((len(values), *x.shape), x.dtype)
    spread(_compute_repulsion_chunk, len(values), edges, ids, x, p, radius, weight, chunk_gradients, values)
    return values, chunk_gradients


def hinge_loss(
    x: ArrayLike,
    object_id: ArrayLike,
    *,
    interest: ArrayLike | None = None,
    radius: float = 1.0,
    power: float = 2.0,
    max_neighbours: int = 256,
    noise_threshold: int = 0,
    event: ArrayLike | None = None,
) -> dict[str, Term]:
    """The terms "attractive" and "repulsive", for distances d, the power p and the radius R:

        attractive = the mean of dᵖ over the pairs of hits of interest that share an id
        repulsive = Σ max(0, R − dᵖ) over the false edges / the number of hits of interest

    A false edge is an edge of `radius_graph` from a hit of interest to any hit with another id.

    Parameters
    ----------
    x
        Coordinates, of shape (hits, dimensions).
    object_id
        Each hit's integer id, of shape (hits,).
    interest
        A mask of shape (hits,) of the hits of interest. By default all hits that are not noise.
    radius, power
        R, in the unit of `x`, and p.
    max_neighbours
        The maximum number of edges from one hit, to its nearest neighbours.
    noise_threshold
        The largest id that denotes noise. Noise is never of interest.
    event
        Each hit's event label, of shape (hits,). The terms are computed for each event separately, and averaged.
    """
    points = validate_points(x)
    p = validate_float("power", power, 0, exclude_low=True)
    radius = validate_float("radius", radius, 0, exclude_low=True)
    ids = validate_per_hit("object_id", object_id, len(points), np.int64)
    max_neighbours = validate_int("max_neighbours", max_neighbours, 1)
    mask = ids > validate_int("noise_threshold", noise_threshold, -(2**63))
    mask &= validate_per_hit("interest", interest, len(points), bool, True)

    def compute_terms(rows: Array | slice) -> dict[str, Term]:
        x, objects = points[rows], group_by_object(ids[rows], mask[rows])
        attractive_gradient, sizes = np.zeros_like(x), np.diff(objects.bounds)
        attractive = _compute_attraction(objects, x, p, 2 / max(np.sum(sizes * (sizes - 1)), 1), attractive_gradient)
        edges = radius_graph(x, radius, max_neighbours=max_neighbours, sources=mask[rows])
        repulsive, repulsive_gradients = _compute_repulsion(
            edges, ids[rows], x, p, radius, 1 / max(len(objects.members), 1)
        )
        return {
            "attractive": create_term(x, attractive, grad_x=attractive_gradient),
            "repulsive": create_term(x, repulsive.sum(), grad_x=repulsive_gradients.sum(0)),
        }

    return average_over_events(points, event, compute_terms)
