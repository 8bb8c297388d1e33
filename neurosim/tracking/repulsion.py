"""The repulsive term: the pairs of a centre and a hit of another object, which dominate the condensation loss's time.

The hits are processed in the order of the cell list, in tiles that stay in the L1 cache while all centres in range are
applied to them. A tile is a sequence of *blocks*, one for each SIMD vector of hits. A block has one vector each for the
charges, their gradients, the object labels and intermediate values, and then for each axis one of coordinates and one
of gradients. A padding hit has zero charge, and so no effect.
"""

from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import choose_chunk_count, kernel, spread
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import (
    compare_ge_mask,
    get_lane_count,
    load,
    mask_lanes,
    splat,
    sqrt,
    store,
    sum_lanes,
    trailing_zeros,
)
from neurosim.core.numerics.memory import allocate_aligned
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.simd_tiles import multiply_add4, repeat4, store_lane_sums
from neurosim.tracking.cell_list import CellList, compare_lt_mask

_CHARGE, _GRAD_CHARGE, _LABEL, _WORK, _AXES = range(5)
#: Blocks are searched four at a time, so a tile has three padding blocks. Including those, each block has one bit of a
#: 64-bit mask.
_UNROLL, _MAX_BLOCKS, _L1_VECTORS = 4, 60, 640
#: Added to each squared distance, so that a hit at the position of a centre has a zero gradient instead of 0/0.
_MIN_SQUARED_DISTANCE = 1e-36
#: Each chunk has separate sums for every centre.
_MAX_CHUNKS = 8


class RepulsionInputs(NamedTuple):
    """Per hit: the coordinates `x`, the weighted charge `wq`, and the object `owner` or −1. The rest is per object.

    The derivatives are with respect to the β of the hit, or of the object's centre.
    """

    x: Array
    wq: Array
    wq_derivative: Array
    owner: Array
    centres: Array
    centre_x: Array
    strength: Array
    strength_derivative: Array


class RepulsionGradients(NamedTuple):
    """The hits' gradients with respect to x and wq, in `order`; and each chunk's gradient and hinge sums per centre.

    In the hits' original order, the threads would write to the same cache lines.
    """

    order: Array
    hit_gradients: Array
    sums: Array


@kernel(checked=False, inline=True)
def _count_block_rows(x: Array) -> int:
    """The axes are processed in pairs, so an odd number is padded with one axis of zeros."""
    return _AXES + 2 * (x.shape[1] + x.shape[1] % 2)


@kernel(checked=False, inline=True)
def _encode_label(k: int) -> Any:
    """A distinct float for each object k. It is a bit cast, since a conversion would round k above 2²⁴."""
    return np.uint32(k + 2**24).view(np.float32)


@kernel(checked=False)
def _fill_tile(inputs: RepulsionInputs, rows: Array, tile: Array) -> None:
    x, w = inputs.x, get_lane_count(tile)
    for offset in range(0, len(tile), w):
        store(tile, offset, w, splat(tile, 0))
    for j in range(len(rows)):
        i, offset = np.uintp(rows[j]), j // w * w * _count_block_rows(x) + j % w
        tile[np.uintp(offset + _CHARGE * w)] = inputs.wq[i]
        tile[np.uintp(offset + _LABEL * w)] = _encode_label(inputs.owner[i])
        for d in range(x.shape[1]):
            tile[np.uintp(offset + (_AXES + 2 * d) * w)] = x[i, d]


@kernel(checked=False, inline=True)
def _find_blocks_in_range(
    tile: Array, block_stride: int, centre_x: Array, k: int, runs: Array, first: int, last: int
) -> Any:
    """A bit for each block that has a hit in range of centre k. Their work rows get the squared distances."""
    w, blocks = get_lane_count(tile), np.uint64(0)
    for s in range(runs.shape[1]):
        start, stop = max(runs[k, s, 0], first) - first, min(runs[k, s, 1], last) - first
        for v in range(start // w, (stop + w - 1) // w if start < stop else 0, _UNROLL):
            squared_distances = repeat4(splat(tile, _MIN_SQUARED_DISTANCE))
            for d in range(centre_x.shape[1]):
                offset = v * block_stride + (_AXES + 2 * d) * w
                centre = _broadcast_coordinate(centre_x, k, d)
                differences = (
                    centre - load(tile, offset, w),
                    centre - load(tile, offset + block_stride, w),
                    centre - load(tile, offset + 2 * block_stride, w),
                    centre - load(tile, offset + 3 * block_stride, w),
                )
                squared_distances = multiply_add4(differences, differences, squared_distances)
            for b, block in enumerate(squared_distances):
                store(tile, (v + b) * block_stride + _WORK * w, w, block)
                blocks |= np.uint64(compare_lt_mask(block, splat(tile, 1), w) != 0) << np.uint64(v + b)
    return blocks


@kernel(checked=False, inline=True)
def _sum_hinges(tile: Array, block_stride: int, blocks: Any, strength: float, k: int) -> float:
    """Σ wq · max(0, 1 − d) over the hits of other objects. The work rows become strength · wq / d."""
    w, one, sums = get_lane_count(tile), splat(tile, 1), splat(tile, 0)
    centre_label, factor = splat(tile, _encode_label(k)), splat(tile, strength)
    while blocks:
        offset = np.intp(trailing_zeros(blocks)) * block_stride
        blocks &= blocks - np.uint64(1)
        squared_distances = load(tile, offset + _WORK * w, w)
        labels = load(tile, offset + _LABEL * w, w)
        charge, distance = load(tile, offset + _CHARGE * w, w), sqrt(squared_distances)
        bits = ~(
            compare_ge_mask(squared_distances, one)
            | (compare_ge_mask(labels, centre_label) & compare_ge_mask(centre_label, labels))
        )
        hinge = mask_lanes(bits, one - distance)
        sums = fused_multiply_add(charge, hinge, sums)
        grad_charge = fused_multiply_add(factor, hinge, load(tile, offset + _GRAD_CHARGE * w, w))
        store(tile, offset + _GRAD_CHARGE * w, w, grad_charge)
        store(tile, offset + _WORK * w, w, mask_lanes(bits, factor * charge / distance))
    return sum_lanes(sums)


@kernel(checked=False, inline=True)
def _broadcast_coordinate(centre_x: Array, k: int, d: int) -> Any:
    """A centre's coordinate in every lane, or zero past its last axis."""
    return splat(centre_x, centre_x[np.uintp(k), np.uintp(d)]) if d < centre_x.shape[1] else splat(centre_x, 0)


@kernel(checked=False, inline=True)
def _add_axis_gradient(tile: Array, offset: int, factor: Any, centre: Any, sums: Any) -> Any:
    w = get_lane_count(tile)
    difference = centre - load(tile, offset, w)
    store(tile, offset + w, w, fused_multiply_add(factor, difference, load(tile, offset + w, w)))
    return fused_multiply_add(factor, difference, sums)


@kernel(checked=False, inline=True)
def _add_gradients(
    tile: Array, block_stride: int, blocks: Any, centre_x: Array, k: int, d: int, axis_count: int, sums: Array
) -> None:
    """Add the gradients along two or four axes from d: the hits' to the tile, and the centre's, negated, to `sums`."""
    w, forces = get_lane_count(tile), repeat4(splat(tile, 0))
    centre = (
        _broadcast_coordinate(centre_x, k, d),
        _broadcast_coordinate(centre_x, k, d + 1),
        _broadcast_coordinate(centre_x, k, d + 2),
        _broadcast_coordinate(centre_x, k, d + 3),
    )
    while blocks:
        offset = np.intp(trailing_zeros(blocks)) * block_stride
        blocks &= blocks - np.uint64(1)
        factor, offset = load(tile, offset + _WORK * w, w), offset + (_AXES + 2 * d) * w
        forces = (
            _add_axis_gradient(tile, offset, factor, centre[0], forces[0]),
            _add_axis_gradient(tile, offset + 2 * w, factor, centre[1], forces[1]),
            _add_axis_gradient(tile, offset + 4 * w, factor, centre[2], forces[2]) if axis_count > 2 else forces[2],
            _add_axis_gradient(tile, offset + 6 * w, factor, centre[3], forces[3]) if axis_count > 2 else forces[3],
        )
    store_lane_sums(sums, k * sums.shape[1] + d, forces, True)


@kernel(checked=False)
def _accumulate_chunk(
    chunk_index: int, tile_size: int, cells: CellList, inputs: RepulsionInputs, hit_gradients: Array, sums: Array
) -> None:
    x, centre_x, runs, w = inputs.x, inputs.centre_x, cells.runs, get_lane_count(inputs.x)
    n, axis_count = x.shape
    rows = _count_block_rows(x)
    tile = allocate_aligned((tile_size + (_UNROLL - 1) * w) * rows, x)
    local_sums, first_centre = sums[chunk_index], 0
    local_sums[:] = 0
    # Interleaving balances the dense tiles among the chunks, and gives each half of the chunks alternate tiles.
    first_tile = 2 * chunk_index if 2 * chunk_index < len(sums) else 2 * chunk_index - len(sums) | 1
    for first in range(first_tile * tile_size, n, len(sums) * tile_size):
        last = min(first + tile_size, n)
        _fill_tile(inputs, cells.order[first:last], tile)
        while first_centre < len(centre_x) and runs[cells.rank[first_centre], -1, 1] <= first:
            first_centre += 1
        for k in cells.rank[first_centre:]:
            if runs[k, 0, 0] >= last:
                break
            if blocks := _find_blocks_in_range(tile, rows * w, centre_x, k, runs, first, last):
                local_sums[k, -1] += _sum_hinges(tile, rows * w, blocks, inputs.strength[k], k)
                for d in range(0, axis_count - 2, 4):
                    _add_gradients(tile, rows * w, blocks, centre_x, k, d, 4, local_sums)
                if axis_count % 4 in (1, 2):
                    _add_gradients(tile, rows * w, blocks, centre_x, k, axis_count & -4, 2, local_sums)
        for j in range(last - first):
            offset = j // w * w * rows + j % w
            hit_gradients[first + j, axis_count] = tile[offset + _GRAD_CHARGE * w]
            for d in range(axis_count):
                hit_gradients[first + j, d] = tile[np.uintp(offset + (_AXES + 2 * d + 1) * w)]


@kernel(checked=False)
def accumulate_repulsion(cells: CellList, inputs: RepulsionInputs) -> RepulsionGradients:
    """Sum over the pairs. `reduce_repulsion` computes the term and its gradients from the result."""
    n, axis_count = inputs.x.shape
    object_count = len(inputs.centres)
    pair_count = 0
    tile_size = min(max(1, _L1_VECTORS // _count_block_rows(inputs.x)), _MAX_BLOCKS) * get_lane_count(inputs.x)
    for k in range(object_count):
        for s in range(cells.runs.shape[1]):
            pair_count += cells.runs[k, s, 1] - cells.runs[k, s, 0]
    tile_nanoseconds = tile_size * axis_count * (3 + pair_count / max(n, 1) / 30)
    chunk_count = min(choose_chunk_count((n + tile_size - 1) // tile_size, tile_nanoseconds), _MAX_CHUNKS)
    hit_gradients = np.empty((n, axis_count + 1), inputs.x.dtype)
    sums = np.empty((chunk_count, object_count, axis_count + 4), inputs.x.dtype)
    spread(_accumulate_chunk, chunk_count, tile_size, cells, inputs, hit_gradients, sums)
    return RepulsionGradients(cells.order, hit_gradients, sums)


@kernel(checked=False)
def reduce_repulsion(inputs: RepulsionInputs, gradients: RepulsionGradients, grad_x: Array, grad_beta: Array) -> float:
    """Σ strength · wq · max(0, 1 − d), over the pairs of a centre and a hit of another object."""
    order, hit_gradients, sums = gradients
    axis_count = grad_x.shape[1]
    value = 0.0
    for j, i in enumerate(order):
        grad_beta[i] = hit_gradients[j, axis_count]
        for d in range(axis_count):
            grad_x[i, d] = hit_gradients[j, d]
    for i in range(len(order)):
        grad_beta[i] *= inputs.wq_derivative[i]
    for chunk_index in range(len(sums)):
        for k, i in enumerate(inputs.centres):
            value += inputs.strength[k] * sums[chunk_index, k, -1]
            grad_beta[np.uintp(i)] += inputs.strength_derivative[k] * sums[chunk_index, k, -1]
            for d in range(axis_count):
                grad_x[np.uintp(i), d] -= sums[chunk_index, k, d]
    return value
