"""Synapse matrices: validation of the caller's weights and delays, and random connectivity."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.model import storage
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)

if TYPE_CHECKING:
    import scipy.sparse


def to_sorted_csc(name: str, values: Any) -> Any:
    """A copy of the caller's matrix in CSC format with sorted indices. Duplicate entries are kept."""
    import scipy.sparse

    raw_matrix: Any = values if storage.is_sparse(values) else validate_finite_array(name, values, float)
    if raw_matrix.ndim != 2 or 0 in raw_matrix.shape:
        raise BadValueError(f"{name} must be a (target, source) matrix, not of shape {raw_matrix.shape}")
    if hasattr(raw_matrix, "check_format"):  # SciPy's conversions don't validate the indices.
        storage.check_format(type(raw_matrix)(raw_matrix))
    layout = getattr(raw_matrix, "format", "")
    matrix = scipy.sparse.csc_array(raw_matrix, copy=layout == "csc")
    if layout == "coo" and matrix.nnz < raw_matrix.nnz:  # Only the conversion from COO sums duplicates.
        order = np.lexsort((raw_matrix.row, raw_matrix.col))
        starts = compute_offsets(raw_matrix.col, raw_matrix.shape[1])
        matrix = scipy.sparse.csc_array((raw_matrix.data[order], raw_matrix.row[order], starts), shape=raw_matrix.shape)
    matrix.sort_indices()
    return matrix


def compute_offsets(keys: Array, count: int) -> Array:
    """The `count` + 1 offsets that bound the run of each key in the sorted `keys`."""
    return np.concatenate([[0], np.bincount(keys, minlength=count).cumsum()])


def _get_source_indices(matrix: Any) -> Array:
    return np.repeat(np.arange(matrix.shape[1]), np.diff(matrix.indptr))


def get_entry_delays(matrix: Any, delay: Any) -> Array:
    """The delay in ticks of each entry of `matrix`, which is in sorted CSC format, or one delay for all."""
    if not storage.is_sparse(delay) and np.ndim(delay := validate_finite_array("delay", delay)) == 0:
        return _validate_ticks(delay)
    check_shape("delay", delay, matrix.shape)
    if storage.is_sparse(delay):
        delay = to_sorted_csc("delay", delay)
        if np.array_equal(delay.indptr, matrix.indptr) and np.array_equal(delay.indices, matrix.indices):
            return _validate_ticks(delay.data)
        if not delay.has_canonical_format:
            raise BadValueError(
                "delay has several entries for one pair of cells, so weights must have the same entries"
            )
    return _validate_ticks(np.ravel(delay[matrix.indices, _get_source_indices(matrix)]) if matrix.nnz else np.zeros(0))


def _validate_ticks(delays: Array) -> Array:
    name = "delay, which counts ticks,"
    if validate_finite_array(name, delays).dtype.kind == "f":
        nearest = np.rint(delays)  # 0.3 / 0.1 is slightly below 3.
        if len(fractional := delays[abs(delays - nearest) > 1e-6 * abs(nearest)]):
            raise BadValueError(
                f"{name} must be an integer, not {fractional[0]}; for a time, use ns.round_to_ticks(time, dt)"
            )
        delays = nearest
    ticks = validate_finite_array(name, delays, np.int64)
    validate_int(name, ticks.min(initial=0))
    return ticks


@kernel
def sort_by_delay(starts: Array, ranks: Array, count: int) -> tuple[Array, Array]:
    """Stable counting sort of each source's synapses by `ranks` < `count`. Returns the order and the run offsets."""
    bounds, order = np.zeros((len(starts) - 1) * count + 2, np.int64), np.empty(len(ranks), np.int64)
    for source in range(len(starts) - 1):
        for k in range(starts[source], starts[source + 1]):
            bounds[source * count + ranks[k] + 2] += 1
    for run in range(1, len(bounds)):
        bounds[run] += bounds[run - 1]
    for source in range(len(starts) - 1):
        for k in range(starts[source], starts[source + 1]):
            end = source * count + ranks[k] + 1
            order[bounds[end]] = k
            bounds[end] += 1
    return order, bounds[:-1]


@kernel(checked=False)
def _sample_sources(rng: np.random.Generator, sources: int, columns: Array) -> None:
    """Fill each row with a sample without replacement, by a partial Fisher–Yates shuffle."""
    permutation = np.arange(sources)
    for row in columns:
        for k in range(len(row)):
            other = k + int(rng.random() * (sources - k))
            permutation[k], permutation[other] = permutation[other], permutation[k]
            row[k] = permutation[k]


def fixed_indegree(
    targets: int, sources: int, indegree: int, *, weight: float = 1.0, rng: Seed = None
) -> scipy.sparse.csr_array:
    """A random (targets, sources) matrix in which each row has `weight` in exactly `indegree` different columns.

    Parameters
    ----------
    targets, sources
        The numbers of target and source cells.
    indegree
        The number of synapses per target, at most `sources`.
    weight
        The weight of every synapse, in mV if the targets are `LIFCells`.
    """
    import scipy.sparse

    shape = validate_int("targets", targets, 1), validate_int("sources", sources, 1)
    indegree = validate_int("indegree", indegree)
    if indegree > shape[1]:
        raise BadValueError(f"indegree={indegree} exceeds sources={shape[1]}")
    count = shape[0] * indegree
    check_available_memory(f"a matrix of {count:,} synapses", 16 * count + 8 * sum(shape), "Use fewer cells or inputs.")
    index_dtype = np.int32 if max(count, *shape) < 2**31 else np.int64
    columns = np.empty((shape[0], indegree), index_dtype)
    _sample_sources(spawn_generator(rng), shape[1], columns)
    starts = np.arange(shape[0] + 1, dtype=index_dtype) * indegree
    weights = np.full(count, validate_float("weight", weight))
    return scipy.sparse.csr_array((weights, columns.ravel(), starts), shape=shape)
