"""Operations on tiles of four or eight SIMD vectors, which stay in registers."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import add_adjacent_lanes, get_lane_count, load, splat, store
from neurosim.core.util.type_aliases import Array

Tile4 = tuple[Any, Any, Any, Any]
Tile8 = tuple[Tile4, Tile4]
#: The number of float64 lanes in a vector. `load_rows` and `store_rows` assume float64.
LANES = 8


@kernel(checked=False, inline=True)
def load_rows(W: Array, j: int, c: int, is_in_bounds: bool) -> Tile4:
    """A vector from each of the rows j to j + 3, at column c. `is_in_bounds` asserts that all lie within W."""
    N, D = W.shape
    offset, remaining = j * D + c, D - c
    # Computing lane masks would take as long as the arithmetic.
    if is_in_bounds or (remaining >= LANES and j + 4 <= N):
        return (
            load(W, offset, LANES),
            load(W, offset + D, LANES),
            load(W, offset + 2 * D, LANES),
            load(W, offset + 3 * D, LANES),
        )
    if j + 4 <= N:
        return (
            load(W, offset, remaining),
            load(W, offset + D, remaining),
            load(W, offset + 2 * D, remaining),
            load(W, offset + 3 * D, remaining),
        )
    return (
        load(W, offset, remaining * (j < N)),
        load(W, offset + D, remaining * (j + 1 < N)),
        load(W, offset + 2 * D, remaining * (j + 2 < N)),
        load(W, offset + 3 * D, remaining * (j + 3 < N)),
    )


@kernel(checked=False, inline=True)
def broadcast4(flat: Array, offset: int) -> Tile4:
    """Four consecutive elements, each broadcast to every lane of a vector."""
    i = np.uintp(offset)
    return (
        splat(flat, flat[i]),
        splat(flat, flat[i + np.uintp(1)]),
        splat(flat, flat[i + np.uintp(2)]),
        splat(flat, flat[i + np.uintp(3)]),
    )


@kernel(checked=False, inline=True)
def repeat4(v: Any) -> Tile4:
    return v, v, v, v


@kernel(checked=False, inline=True)
def multiply4(x: Tile4, y: Tile4) -> Tile4:
    return x[0] * y[0], x[1] * y[1], x[2] * y[2], x[3] * y[3]


@kernel(checked=False, inline=True)
def multiply_add4(x: Tile4, y: Tile4, z: Tile4) -> Tile4:
    return (
        fused_multiply_add(x[0], y[0], z[0]),
        fused_multiply_add(x[1], y[1], z[1]),
        fused_multiply_add(x[2], y[2], z[2]),
        fused_multiply_add(x[3], y[3], z[3]),
    )


@kernel(checked=False, inline=True)
def dot4(x: Tile4, y: Tile4, start: Any) -> Any:
    return fused_multiply_add(
        x[0],
        y[0],
        fused_multiply_add(x[1], y[1], fused_multiply_add(x[2], y[2], fused_multiply_add(x[3], y[3], start))),
    )


@kernel(checked=False, inline=True)
def broadcast8(flat: Array, offset: int) -> Tile8:
    return broadcast4(flat, offset), broadcast4(flat, offset + 4)


@kernel(checked=False, inline=True)
def repeat8(v: Any) -> Tile8:
    return repeat4(v), repeat4(v)


@kernel(checked=False, inline=True)
def multiply8(x: Tile8, y: Tile8) -> Tile8:
    return multiply4(x[0], y[0]), multiply4(x[1], y[1])


@kernel(checked=False, inline=True)
def multiply_add8(x: Tile8, y: Tile8, z: Tile8) -> Tile8:
    return multiply_add4(x[0], y[0], z[0]), multiply_add4(x[1], y[1], z[1])


@kernel(checked=False, inline=True)
def dot8(x: Tile8, y: Tile8, start: Any) -> Any:
    return dot4(x[0], y[0], dot4(x[1], y[1], start))


@kernel(checked=False, inline=True)
def store_lane_sums(array: Array, offset: int, sums: Tile4, accumulate: bool) -> None:
    """Store the sum over the lanes of each vector in four consecutive elements, or add it to them."""
    halves = add_adjacent_lanes(add_adjacent_lanes(sums[0], sums[1]), add_adjacent_lanes(sums[2], sums[3]))
    totals = add_adjacent_lanes(halves, halves)
    totals = add_adjacent_lanes(totals, totals) if get_lane_count(array) > LANES else totals
    store(array, offset, 4, totals + load(array, offset, 4) if accumulate else totals)


@kernel(checked=False, inline=True)
def store_rows(W: Array, j: int, c: int, is_in_bounds: bool, rows: Tile4) -> None:
    N, D = W.shape
    if is_in_bounds or (D - c >= LANES and j + 4 <= N):
        for unit, row in enumerate(rows):
            store(W, (j + unit) * D + c, LANES, row)
    elif j + 4 <= N:
        for unit, row in enumerate(rows):
            store(W, (j + unit) * D + c, D - c, row)
    else:
        for unit, row in enumerate(rows):
            store(W, (j + unit) * D + c, (D - c) * (j + unit < N), row)
