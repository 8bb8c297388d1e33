"""Exact fixed-radius neighbour search with a cell list, in memory that is linear in the number of points."""

from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import compare_ge_mask, get_lane_count, load, splat, store, trailing_zeros
from neurosim.core.util.type_aliases import Array

#: A key holds a cell's three indices, followed by a few fine bits that keep nearby points adjacent within the cell.
_AXIS_BITS, _FINE_BITS = 19, 6
#: Cells whose index is farther than this from the median are merged.
_MAX_CELL_INDEX = 2 ** (_AXIS_BITS - 1) - 4
#: The histogram of one radix-sort digit fits in the L1 cache.
_DIGIT_BITS = 13


class CellList(NamedTuple):
    """Points sorted by cell along the three widest axes, so that a point's neighbours lie in a few contiguous runs.

    `order` lists the rows of x in that order, and `rank` lists the queries in that order. `runs` has shape (queries,
    runs, 2), with the start and stop of each run. Both increase from run to run, and with a query's rank.
    """

    order: Array
    rank: Array
    runs: Array


class CellSortBuffers(NamedTuple):
    """The points and the geometry of the cells, followed by the arrays that `sort_points` fills.

    `keys` is sorted, and ends with sentinels. `inverse_order` is the inverse permutation of `order`.
    """

    x: Array
    axes: Array
    median: Array
    scale: float
    keys: Array
    order: Array
    inverse_order: Array


def create_sort_buffers(x: Array, radius: float) -> CellSortBuffers:
    """Choose the axes and the cell size from a sample of the points, and allocate the outputs."""
    sample = np.sort(x[:: len(x) // 256 + 1] if len(x) else np.zeros((1, x.shape[1])), axis=0).astype(np.float64)
    low, median, high = (sample[tenths * len(sample) // 10] for tenths in (1, 5, 9))
    spans = high / _MAX_CELL_INDEX - low / _MAX_CELL_INDEX  # Divided first, so that they can't overflow.
    axes = np.argsort(-spans, kind="stable")[: 3 + _FINE_BITS]
    # The margin covers the rounding of float32 distances. For a tiny radius, the cells still span all the points.
    cell_size = max(radius * (1 + 1e-6), 4 * spans.max())
    return CellSortBuffers(
        x, axes, median[axes], 1 / cell_size, np.empty(len(x) + 8, np.uint64), *np.empty((2, len(x)), np.uint32)
    )


@kernel(checked=False)
def _fill_keys(x: Array, axes: Array, median: Array, scale: float, keys: Array) -> None:
    """The fine bits encode the side of the median along the remaining axes, and then the half of the cell."""
    for i in range(len(x)):
        key = halves = sides = 0
        for a in range(len(axes)):
            offset = x[np.uintp(i), np.uintp(axes[a])] - median[a]
            if a < 3:
                half = int(2 * (min(max(offset * scale, -_MAX_CELL_INDEX), _MAX_CELL_INDEX) + (_MAX_CELL_INDEX + 1)))
                key, halves = key << _AXIS_BITS | half >> 1, halves << 1 | half & 1
            else:
                sides = sides << 1 | (offset > 0)
        keys[i] = key << _FINE_BITS | (sides << 3 | halves) >> max(len(axes) - _FINE_BITS, 0)


@kernel(checked=False)
def _compress_keys(keys: Array, compressed: Array) -> int:
    """Pack each key into the bits that its fields' ranges need, preserving the order. Returns the bit count."""
    bits = 0
    compressed[:] = 0
    for field in range(4):
        shift, mask = (_FINE_BITS + (field - 1) * _AXIS_BITS, 2**_AXIS_BITS - 1) if field else (0, 2**_FINE_BITS - 1)
        low, high = mask, 0
        for i in range(len(keys)):
            low, high = min(low, keys[i] >> shift & mask), max(high, keys[i] >> shift & mask)
        for i in range(len(keys)):
            compressed[i] |= (keys[i] >> shift & mask) - low << bits
        while high > low:
            bits, high = bits + 1, low + (high - low >> 1)
    return bits


@kernel(checked=False)
def _radix_argsort(values: Array, bits: int, order: Array, buffer: Array) -> None:
    """order ← the stable argsort of values below 2^bits. Unlike NumPy's, it can run in a chunk of a `spread`."""
    pass_count = max(1, (bits + _DIGIT_BITS - 1) // _DIGIT_BITS)
    width = (bits + pass_count - 1) // pass_count
    starts, mask = np.empty(1 << width, np.int64), (1 << width) - 1
    source, target = (buffer, order) if pass_count % 2 else (order, buffer)
    for digit in range(pass_count):
        starts[:], shift, running_total = 0, digit * width, 0
        for i in range(len(values)):
            starts[np.uintp(values[i] >> shift & mask)] += 1
        for value in range(len(starts)):
            starts[value], running_total = running_total, running_total + starts[value]
        for j in range(len(values)):
            row = np.uintp(source[j]) if digit else np.uintp(j)
            bucket = np.uintp(values[row] >> shift & mask)
            target[np.uintp(starts[bucket])] = row
            starts[bucket] += 1
        source, target = target, source


@kernel(checked=False)
def sort_points(sort_buffers: CellSortBuffers) -> None:
    x, axes, median, scale, keys, order, inverse_order = sort_buffers
    unsorted, compressed = np.empty(len(x), np.int64), keys[: len(x)].view(np.int64)
    _fill_keys(x, axes, median, scale, unsorted)
    # Without this, scattered writes would stall on each cache line that another core has read.
    order[:], inverse_order[:] = 0, 0
    _radix_argsort(compressed, _compress_keys(unsorted, compressed), order, inverse_order)
    for j in range(len(x)):
        keys[j], inverse_order[np.uintp(order[j])] = unsorted[np.uintp(order[j])], j
    keys[len(x) :] = np.uint64(2**63)


@kernel(checked=False)
def _fill_runs_chunk(chunk_index: int, chunk_count: int, keys: Array, sorted_indices: Array, cells: CellList) -> None:
    """Queries are processed in the order of their keys, so the bounds of each run only increase."""
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(sorted_indices))
    run_count = cells.runs.shape[1]
    w = get_lane_count(keys)
    ends, previous_cell = np.zeros(2 * run_count, np.int64), -1
    for query in cells.rank[first:last]:
        cell = int(np.int64(keys[sorted_indices[query]])) >> _FINE_BITS
        for e in range(len(ends) if cell != previous_cell else 0):
            # The runs lie in the 1, 3 or 9 nearest rows of cells, and each is three cells long.
            row = (e // 6 - run_count // 9 << _AXIS_BITS) + e // 2 % 3 - (run_count > 1)
            offset = ends[e]
            bound = np.uint64(cell + (row << _AXIS_BITS) + 3 * (e % 2) - 1 << _FINE_BITS)
            while offset + 16 * w < len(keys) and keys[offset + 16 * w] < bound:
                offset += 16 * w
            while not (reached := compare_ge_mask(load(keys, offset, w), splat(keys, bound))):
                offset += w
            ends[e] = offset + np.intp(trailing_zeros(reached))
        for s in range(run_count):
            cells.runs[query, s, 0], cells.runs[query, s, 1] = ends[2 * s], ends[2 * s + 1]
        previous_cell = cell


@kernel(checked=False)
def _fill_runs(keys: Array, sorted_indices: Array, cells: CellList) -> None:
    chunk_count = choose_chunk_count(len(sorted_indices), 8.0 * cells.runs.shape[1])
    spread(_fill_runs_chunk, chunk_count, chunk_count, keys, sorted_indices, cells)


def query_sorted_points(sort_buffers: CellSortBuffers, queries: Array) -> CellList:
    """The cell list for the rows of x that `queries` lists. Call `sort_points` first."""
    sorted_indices = sort_buffers.inverse_order[queries]
    rank = np.empty(len(queries), np.uint32)
    run_count = 3 ** min(len(sort_buffers.axes) - 1, 2)
    _radix_argsort(sorted_indices.astype(np.int64), len(sort_buffers.x).bit_length(), rank, np.empty_like(rank))
    _fill_runs(
        sort_buffers.keys,
        sorted_indices,
        cells := CellList(sort_buffers.order, rank, np.empty((len(rank), run_count, 2), np.int64)),
    )
    return cells


def build_cell_list(x: Array, queries: Array, radius: float) -> CellList:
    """The cell list for the rows of x that `queries` lists."""
    sort_points(sort_buffers := create_sort_buffers(x, radius))
    return query_sorted_points(sort_buffers, queries)


@kernel(checked=False)
def gather_columns(x: Array, order: Array) -> Array:
    """x[order].T, as `find_within_radius` needs it."""
    columns = np.empty((x.shape[1], len(x)), x.dtype)
    for i in range(len(x)):
        for d in range(x.shape[1]):
            columns[d, i] = x[np.uintp(order[i]), d]
    return columns


@kernel(checked=False, inline=True)
def compare_lt_mask(values: Any, bound: Any, count: int) -> Any:
    """A bit for each of the first `count` lanes that is below `bound`."""
    return ~compare_ge_mask(values, bound) & ((np.uint64(1) << np.uint64(count)) - np.uint64(1))


@kernel(checked=False)
def allocate_neighbour_buffers(x: Array) -> tuple[Array, Array]:
    """The `squared_distances` and `indices` of `find_within_radius`."""
    return np.empty(len(x) + get_lane_count(x), x.dtype), np.empty(len(x), np.int64)


@kernel(checked=False)
def find_within_radius(
    cells: CellList,
    columns: Array,
    query: int,
    point: Array,
    squared_radius: float,
    squared_distances: Array,
    indices: Array,
) -> int:
    """Fill `indices` and `squared_distances` for the points within the radius of `point`. Returns their count."""
    lane_count = get_lane_count(point)
    point_count = columns.shape[1]
    count = 0
    bound = splat(point, squared_radius)
    for s in range(cells.runs.shape[1]):
        stop = cells.runs[query, s, 1]
        for j in range(cells.runs[query, s, 0], stop, lane_count):
            sums = splat(point, 0)
            for d in range(len(point)):
                difference = load(columns, d * point_count + j, stop - j) - splat(point, point[d])
                sums = fused_multiply_add(difference, difference, sums)
            bits, offset = compare_lt_mask(sums, bound, min(lane_count, stop - j)), count
            if bits:
                store(squared_distances, offset, lane_count, sums)
            while bits:
                lane = np.intp(trailing_zeros(bits))
                indices[np.uintp(count)] = cells.order[np.uintp(j + lane)]
                squared_distances[np.uintp(count)] = squared_distances[np.uintp(offset + lane)]
                count, bits = count + 1, bits & (bits - np.uint64(1))
    return count
