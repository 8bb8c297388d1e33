"""Graphs and clusters of points in a learned space. Edges have shape (edges, 2): the source, then the target."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread, thread_count
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.tracking.cell_list import (
    CellList,
    allocate_neighbour_buffers,
    build_cell_list,
    find_within_radius,
    gather_columns,
)
from neurosim.tracking.validation import validate_per_hit, validate_points


@kernel(checked=False)
def _select_nearest(squared_distances: Array, indices: Array, k: int) -> None:
    """Move the `k` nearest to the front, by Hoare's selection. Ties are broken by the lower row index."""
    low, high = 0, len(indices) - 1
    while low < high:
        pivot, i, j = (squared_distances[k - 1], indices[k - 1]), low, high
        while i <= j:
            while (squared_distances[i], indices[i]) < pivot:
                i += 1
            while pivot < (squared_distances[j], indices[j]):
                j -= 1
            if i <= j:
                squared_distances[i], squared_distances[j] = squared_distances[j], squared_distances[i]
                indices[i], indices[j] = indices[j], indices[i]
                i, j = i + 1, j - 1
        low, high = (i if j < k - 1 else low), (j if k - 1 < i else high)


class _Search(NamedTuple):
    """For each of the `sources`, the `max_neighbours` nearest other points within the radius."""

    x: Array
    columns: Array
    cells: CellList
    sources: Array
    squared_radius: float
    max_neighbours: int


@kernel(checked=False)
def _find_neighbours(search: _Search, query: int, squared_distances: Array, indices: Array) -> int:
    i = search.sources[query]
    count = (
        find_within_radius(
            search.cells, search.columns, query, search.x[i], search.squared_radius, squared_distances, indices
        )
        - 1
    )
    for j in range(count):
        if indices[j] == i:
            indices[j], squared_distances[j] = indices[count], squared_distances[count]
    if count > search.max_neighbours:
        _select_nearest(squared_distances, indices[:count], search.max_neighbours)
    return min(count, search.max_neighbours)


@kernel(checked=False)
def _count_neighbours_chunk(
    chunk_index: int, chunk_count: int, search: _Search, queries: Array, counts: Array, cached: Array
) -> None:
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(queries))
    squared_distances, indices = allocate_neighbour_buffers(search.x)
    for query in queries[first:last]:
        counts[query] = _find_neighbours(search, query, squared_distances, indices)
        for j in range(min(counts[query], cached.shape[1])):
            cached[query, j] = indices[j]


@kernel(checked=False)
def _count_neighbours(search: _Search, queries: Array, nanoseconds: float, counts: Array, cached: Array) -> None:
    """Count each query's neighbours, and store as many as fit in its row of `cached`."""
    chunk_count = choose_chunk_count(len(queries), nanoseconds)
    spread(_count_neighbours_chunk, chunk_count, chunk_count, search, queries, counts, cached)


@kernel(checked=False)
def _write_edges_chunk(
    chunk_index: int, chunk_count: int, search: _Search, bounds: Array, cached: Array, edges: Array
) -> None:
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(cached))
    squared_distances, indices = allocate_neighbour_buffers(search.x)
    for query in range(first, last):
        start, count = bounds[query], bounds[query + 1] - bounds[query]
        if count > cached.shape[1]:
            _find_neighbours(search, query, squared_distances, indices)
        for j in range(count):
            edges[start + j, 0] = search.sources[query]
            edges[start + j, 1] = indices[j] if count > cached.shape[1] else cached[query, j]


@kernel(checked=False)
def _write_edges(search: _Search, bounds: Array, cached: Array, edges: Array) -> None:
    """The few sources whose neighbours did not all fit in `cached` are searched again."""
    chunk_count = choose_chunk_count(len(edges), 4.0)
    spread(_write_edges_chunk, chunk_count, chunk_count, search, bounds, cached, edges)


def _get_squared_radius(radius: float) -> float:
    return validate_float("radius", radius, 1e-15, 1e15) ** 2


def radius_graph(
    x: ArrayLike, radius: float = 1.0, *, max_neighbours: int | None = None, sources: ArrayLike | None = None
) -> Array:
    """The directed edges from each point to every other point that is nearer than `radius`.

    The result has shape (edges, 2), and is sorted by source.

    Parameters
    ----------
    x
        Coordinates, of shape (points, dimensions).
    radius
        In the unit of `x`.
    max_neighbours
        The maximum number of edges from one point, to its nearest neighbours. By default there is no limit.
    sources
        A mask of shape (points,) of the points that have outgoing edges. By default all.
    """
    x, squared_radius = validate_points(x), _get_squared_radius(radius)
    source_rows = np.flatnonzero(validate_per_hit("sources", sources, len(x), bool, True))
    neighbour_limit = len(x) if max_neighbours is None else validate_int("max_neighbours", max_neighbours, 1)
    cells = build_cell_list(x, source_rows, radius)
    counts = np.zeros(len(source_rows) + 1, np.int64)
    search = _Search(x, gather_columns(x, cells.order), cells, source_rows, squared_radius, neighbour_limit)
    # Estimate the time and memory of the full search from a sample, before allocating anything large.
    sample = cells.rank[:: max(32, len(source_rows) // 64)].copy()
    _count_neighbours(search, sample, 0.0, counts[1:], np.empty((0, 0), np.int32))
    mean_degree, mean_candidates = (
        total / max(len(sample), 1) for total in (counts.sum(), np.diff(cells.runs[sample]).sum())
    )
    hint = "Lower the radius, or limit the edges of each point with max_neighbours."
    check_available_memory(
        f"a graph of about {mean_degree * len(source_rows):,.0f} edges", 28 * mean_degree * len(source_rows), hint
    )
    cached = np.empty((len(source_rows), min(neighbour_limit, int(3 * mean_degree) + 16)), np.int32)
    _count_neighbours(
        search, cells.rank, 100 + mean_candidates * x.shape[1] / 40 + 10 * mean_degree, counts[1:], cached
    )
    bounds = np.cumsum(counts)
    check_available_memory(f"a graph of {bounds[-1]:,} edges", 16 * bounds[-1], hint)
    _write_edges(search, bounds, cached, edges := np.empty((bounds[-1], 2), np.int64))
    return edges


def knn_graph(x: ArrayLike, k: int, *, radius: float | None = None) -> Array:
    """The directed edges from each point to its `k` nearest other points, nearest first, of shape (edges, 2).

    Parameters
    ----------
    x
        Coordinates, of shape (points, dimensions).
    k
        The maximum number of edges from one point.
    radius
        If given, only points that are nearer than this count, in the unit of `x`.
    """
    from scipy.spatial import KDTree

    x = validate_points(x)
    if (k := min(validate_int("k", k, 1), len(x) - 1)) < 1:
        return np.empty((0, 2), np.int64)
    check_available_memory(f"a graph of {k * len(x):,} edges", 56 * k * len(x), "Lower k.")
    max_distance = np.inf if radius is None else np.sqrt(_get_squared_radius(radius))
    tree, nearest = KDTree(x, 32, balanced_tree=False), np.empty((len(x), k + 1), np.int64)
    workers = thread_count() if len(x) > 500 else 1
    # In the tree's order, each search finds the last one's leaves in the cache.
    nearest[tree.indices] = tree.query(x[tree.indices], k + 1, distance_upper_bound=max_distance, workers=workers)[1]
    others = nearest != np.arange(len(x))[:, None]
    others[others.all(axis=1), -1] = False  # Among many copies of a point, the search may not return the point itself.
    source, column = np.nonzero(others & (nearest < len(x)))
    return np.column_stack([source, nearest[source, column]])


@kernel(checked=False)
def _label_components(cells: CellList, x: Array, squared_radius: float) -> Array:
    labels, queue = np.full(len(x), -1), np.empty(len(x), np.int64)
    columns = gather_columns(x, cells.order)
    squared_distances, indices = allocate_neighbour_buffers(x)
    head = tail = cluster_count = 0
    for seed in range(len(x)):
        if labels[seed] < 0:
            labels[seed], queue[tail], tail = cluster_count, seed, tail + 1
            while head < tail < len(x):
                for j in indices[
                    : find_within_radius(
                        cells, columns, queue[head], x[queue[head]], squared_radius, squared_distances, indices
                    )
                ]:
                    if labels[j] < 0:
                        labels[j], queue[tail], tail = cluster_count, j, tail + 1
                head += 1
            cluster_count += 1
    return labels


def connected_clusters(x: ArrayLike, radius: float) -> Array:
    """A label per point, from 0: the connected components of the radius graph, which is DBSCAN with min_samples 1.

    `x` has shape (points, dimensions), and `radius` is in its unit.
    """
    x, squared_radius = validate_points(x), _get_squared_radius(radius)
    cells = build_cell_list(x, np.arange(len(x)), radius)
    return _label_components(cells, x, squared_radius)


@kernel(checked=False)
def _assign_to_centres(cells: CellList, x: Array, centres: Array, squared_radius: float) -> Array:
    labels = np.full(len(x), -1)
    columns = gather_columns(x, cells.order)
    squared_distances, indices = allocate_neighbour_buffers(x)
    for query, i in enumerate(centres):
        if labels[i] < 0:
            for j in indices[
                : find_within_radius(cells, columns, query, x[i], squared_radius, squared_distances, indices)
            ]:
                if labels[j] < 0:
                    labels[j] = i
    return labels


def greedy_clusters(x: ArrayLike, beta: ArrayLike, radius: float, *, min_beta: float = 0.1) -> Array:
    """In descending order of β, each unassigned point becomes the centre of all unassigned points within `radius`.

    A point's label is the row of its centre, or −1.

    Parameters
    ----------
    x, beta
        The coordinates, of shape (points, dimensions), and the confidences, of shape (points,).
    radius
        In the unit of `x`. A point must be nearer than this to its centre.
    min_beta
        The minimum β of a centre.
    """
    x, squared_radius = validate_points(x), _get_squared_radius(radius)
    beta = validate_per_hit("beta", beta, len(x), np.float64)
    centres = np.argsort(-beta, kind="stable")[: np.count_nonzero(beta >= validate_float("min_beta", min_beta))]
    cells = build_cell_list(x, centres, radius)
    return _assign_to_centres(cells, x, centres, squared_radius)
