"""Weighted means along edges (i, j), which `Averaging` takes of coordinates and messages. Shapes are unchecked.

With `rows` giving a row of `values` for each edge, and v the edges' weights:

    meanᵢ = (initialᵢ + Σ v · values[row]) / totalᵢ,    totalᵢ = 1 + Σ v
"""

from neurosim.core.compiler import kernel
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store, sum_lanes
from neurosim.core.util.type_aliases import Array


@kernel(checked=False)
def add_along_edges(receivers: Array, v: Array, values: Array, rows: Array, sums: Array) -> None:
    """sums[receiver] += v · values[row], for each edge. Consecutive edges of one receiver are summed in a register."""
    width = sums.shape[1]
    for c in range(0, width, get_lane_count(sums)):
        running_sum = splat(sums, 0)
        for e in range(len(v)):
            running_sum = fused_multiply_add(
                splat(sums, v[e]), load(values, rows[e] * width + c, width - c), running_sum
            )
            if e + 1 == len(v) or receivers[e + 1] != receivers[e]:
                offset = receivers[e] * width + c
                store(sums, offset, width - c, load(sums, offset, width - c) + running_sum)
                running_sum = splat(sums, 0)


@kernel(checked=False)
def add_weight_gradients(receivers: Array, g: Array, values: Array, rows: Array, means: Array, grad_v: Array) -> None:
    """grad_v += g[receiver] · (values[row] − means[receiver]), where g is the means' gradient divided by totals."""
    width = g.shape[1]
    for c in range(0, width, get_lane_count(g)):
        for e in range(len(grad_v)):
            offset = receivers[e] * width + c
            change = load(values, rows[e] * width + c, width - c) - load(means, offset, width - c)
            grad_v[e] += sum_lanes(load(g, offset, width - c) * change)
