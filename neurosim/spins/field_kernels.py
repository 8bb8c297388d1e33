"""Kernels that add rows of couplings to the fields, and the sequential sweep that is built on them."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.simd.bits import load_as
from neurosim.core.compiler.simd.vectors import compare_ge_mask, get_lane_count, load, splat, store, trailing_zeros
from neurosim.core.util.type_aliases import Array
from neurosim.spins.energy_function import Integer, SweepDraws
from neurosim.spins.state_kernels import UINT32, reinterpret_array
from neurosim.spins.sweep_sampling import accepts_flip

#: The number of int32 fields in a vector.
BLOCK = 16


@kernel(checked=False, inline=True)
def add_row(matrix: Array, i: Integer, weight: Integer, h: Array) -> None:
    n, factor, width = matrix.shape[1], splat(h, weight), get_lane_count(h)
    vectorised_size = n - n % width
    for j in range(0, vectorised_size, width):
        store(h, j, width, load(h, j, width) + factor * load_as(h, matrix, i * n + j, width))
    if vectorised_size < n:  # The cache is padded, and a masked store would stall the next load.
        couplings = load_as(h, matrix, i * n + vectorised_size, n - vectorised_size)
        store(h, vectorised_size, width, load(h, vectorised_size, width) + factor * couplings)


@kernel(checked=False)
def compute_fields(matrix: Array, row_sums: Array, s: Array, h: Array) -> None:
    """h ← J·s, from `row_sums` and the rows of J whose spins have the minority sign."""
    spin_sum = 0
    for i in range(len(s)):
        spin_sum += s[i]
    majority = 1 if spin_sum > 0 else -1
    for i in range(len(s)):
        h[i] = majority * row_sums[i]
    for i in range(len(matrix)):
        if s[i] != majority:
            add_row(matrix, i, -2 * majority, h)


@kernel(checked=False, inline=True)
def add_sparse_row(row_starts: Array, columns: Array, blocks: Array, i: Integer, weight: Integer, h: Array) -> None:
    first, last = np.uintp(row_starts[np.uintp(i)]), np.uintp(row_starts[np.uintp(i + 1)])
    if blocks.shape[1] == 1:
        factor = h.dtype.type(weight)
        for k in range(first, last):
            h[columns[k]] += factor * blocks[k, 0]
    else:
        factors, width = splat(h, weight), get_lane_count(h)
        for k in range(first, last):
            for j in range(0, BLOCK, width):
                offset, values = columns[k] * BLOCK + j, load_as(h, blocks, np.intp(k) * BLOCK + j, width)
                store(h, offset, width, load(h, offset, width) + factors * values)


@kernel(checked=False)
def _compute_bounds(s: Array, bias: Array, thresholds: Array, bounds: Array) -> None:
    """Write uint32 bounds with (h − bound) mod 2³² < 2³¹ wherever s·(h + bias) < threshold, for integers |h| < 2³⁰."""
    for i in range(len(s)):
        max_field = np.int32(np.floor(min(max(thresholds[i] - s[i] * bias[i] + 1e-3, -(2.0**30)), 2.0**30 - 1)))
        bounds[i] = max_field - (2**31 - 1) if s[i] > 0 else -max_field


@kernel(checked=False)
def sweep_in_blocks(
    s: Array, h: Array, bias: Array, sweep: SweepDraws, start: int, max_flips: int, matrix: Array, sparse: Any
) -> tuple[int, int]:
    """`EnergyFunction.visit_sites` for sequential order and small integer fields.

    `sparse` is (row_starts, columns, diagonal_blocks), or None. Testing a block of sites at once avoids a mispredicted
    branch per site. The block's margins are updated in a register after each flip, so the search for the next flip
    does not wait for the update of all the fields.
    """
    sites, thresholds, scaled_temperature, _, bounds = sweep
    _compute_bounds(s, bias, thresholds, bounds)
    n, flip_count = len(sites), 0
    unsigned_fields, max_margin = reinterpret_array(h, 0, len(s), UINT32), splat(bounds, 2**31 - 1)
    for offset in range(start & -BLOCK, n, BLOCK):
        margins = load(unsigned_fields, offset, BLOCK) - load(bounds, offset, BLOCK)
        if not compare_ge_mask(max_margin, margins):
            continue
        unvisited = np.uint64((1 << min(n - offset, BLOCK)) - (1 << max(min(start, n) - offset, 0)))
        while candidates := compare_ge_mask(max_margin, margins) & unvisited:
            lane = np.intp(trailing_zeros(candidates))
            unvisited, i = unvisited & np.uint64(-2 << lane), np.uintp(offset + lane)
            if accepts_flip(s[i] * (h[i] + bias[i]), thresholds[i], scaled_temperature, 0.0):
                s[i], change = -s[i], -2 * np.intp(s[i])
                if sparse is None:
                    margins += splat(bounds, change) * load_as(bounds, matrix, (offset + lane) * n + offset, n - offset)
                    add_row(matrix, offset + lane, change, h)
                else:
                    margins += splat(bounds, change) * load_as(bounds, sparse[2], (offset + lane) * BLOCK, BLOCK)
                    add_sparse_row(sparse[0], sparse[1], matrix, offset + lane, change, h)
                flip_count += 1
                if flip_count == max_flips:
                    return int(offset + lane + 1), flip_count
    return n, flip_count
