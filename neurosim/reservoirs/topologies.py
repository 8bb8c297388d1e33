"""Recurrent weight matrices. Entry (i, j) is the weight from neuron j to neuron i."""

from typing import Any

import numpy as np
import scipy.sparse

from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_finite_array, validate_int


def scatter_rows(values: Array, column_count: int, rng: np.random.Generator) -> scipy.sparse.csr_array:
    """A matrix with `column_count` columns, whose row i has values[i] in distinct random columns."""
    row_count, links = values.shape
    if links**2 > column_count:
        columns = np.array([rng.choice(column_count, links, replace=False) for _ in range(row_count)])
    else:  # Few rows get a duplicate column, so it is faster to draw all rows at once and then redraw those.
        columns, pending_rows = np.zeros((row_count, links), np.int64), np.arange(row_count)
        while len(pending_rows):
            columns[pending_rows] = np.sort(rng.integers(column_count, size=(len(pending_rows), links)))
            pending_rows = pending_rows[(np.diff(columns[pending_rows]) == 0).any(axis=1)]
    row_starts = links * np.arange(row_count + 1)
    return scipy.sparse.csr_array((values.ravel(), columns.ravel(), row_starts), (row_count, column_count))


def sparse_random(size: int, *, links: int = 10, rng: Seed = None) -> scipy.sparse.csr_array:
    """Each neuron has connections from `links` distinct neurons, with Gaussian weights of variance 1 / links."""
    size, rng = validate_int("size", size, 1), spawn_generator(rng)
    links = min(validate_int("links", links, 1), size)
    check_available_memory(f"a reservoir with {size * links:,} links", 64 * size * links, "Use fewer neurons or links.")
    return scatter_rows(rng.normal(0, links**-0.5, (size, links)), size, rng)


def ring(size: int) -> scipy.sparse.csr_array:
    """Each neuron has one connection, of weight 1, from the previous neuron."""
    neurons = np.arange(validate_int("size", size, 1))
    return scipy.sparse.csr_array((np.ones(len(neurons)), (neurons, np.roll(neurons, 1))))


def orthogonal(size: int, *, rng: Seed = None) -> Array:
    """A uniformly random orthogonal matrix."""
    size = validate_int("size", size, 1)
    check_available_memory(f"a dense reservoir of {size:,} neurons", 40 * size**2, "Use a sparse topology.")
    q, r = np.linalg.qr(spawn_generator(rng).normal(size=(size, size)))
    return np.asarray(q * np.sign(np.diag(r)))


def from_graph(graph: Any, *, rng: Seed = None) -> scipy.sparse.csr_array:
    """A neuron per node of a networkx graph. An edge with no ``weight`` gets a Gaussian one in each direction."""
    index = {node: i for i, node in enumerate(graph)}
    edges = list(graph.to_directed(as_view=True).edges(data="weight"))
    draws = spawn_generator(rng).normal(size=len(edges))
    weights = validate_finite_array(
        "the weights", [draw if w is None else w for (*_, w), draw in zip(edges, draws, strict=True)]
    )
    coordinates = [index[edge[1]] for edge in edges], [index[edge[0]] for edge in edges]
    return scipy.sparse.csr_array((weights, coordinates), (len(index), len(index)), np.float64)
