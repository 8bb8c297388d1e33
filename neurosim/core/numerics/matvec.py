"""Matrix–vector products that write into y. None checks shapes. With `accumulate`, the product is added to y."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store, sum_lanes, transpose
from neurosim.core.numerics.memory import allocate_aligned
from neurosim.core.util.type_aliases import Array


@kernel(checked=False, inline=True)
def _add_products(matrix: Array, starts: Any, x: Array, j: int, count: int, sums: Any) -> Any:
    """Accumulate `count` columns of four rows, from column `j`. The rows share one load of x."""
    v = load(x, j, count)
    return (
        fused_multiply_add(load(matrix, starts[0] + j, count), v, sums[0]),
        fused_multiply_add(load(matrix, starts[1] + j, count), v, sums[1]),
        fused_multiply_add(load(matrix, starts[2] + j, count), v, sums[2]),
        fused_multiply_add(load(matrix, starts[3] + j, count), v, sums[3]),
    )


@kernel(checked=False)
def matvec(matrix: Array, x: Array, y: Array, accumulate: bool) -> None:
    """y ← matrix · x, for contiguous arrays of one real dtype.

    Each iteration takes one row from each quarter of the matrix, which gives four long streams for the prefetcher.
    """
    n, lanes, zero = len(x), get_lane_count(x), splat(x, 0)
    quarter, last = (len(y) + 3) // 4, len(y) - 1
    tail_start = n & -lanes
    for i in range(quarter):
        starts = i * n, min(i + quarter, last) * n, min(i + 2 * quarter, last) * n, min(i + 3 * quarter, last) * n
        sums = zero, zero, zero, zero
        for j in range(0, tail_start, lanes):
            sums = _add_products(matrix, starts, x, j, lanes, sums)
        if tail_start < n:
            sums = _add_products(matrix, starts, x, tail_start, n - tail_start, sums)
        for k, value in enumerate((sum_lanes(sums[0]), sum_lanes(sums[1]), sum_lanes(sums[2]), sum_lanes(sums[3]))):
            if (row := i + k * quarter) <= last:
                y[row] = y[row] + value if accumulate else value


@kernel(checked=False, inline=True)
def _add_row(x: Array, matrix: Array, j: int, start: int, count: int, sums: tuple[Any, Any]) -> tuple[Any, Any]:
    offset, lanes, factor = j * matrix.shape[1] + start, get_lane_count(x), splat(x, x[np.uintp(j)])
    return (
        fused_multiply_add(load(matrix, offset, count), factor, sums[0]),
        fused_multiply_add(load(matrix, offset + lanes, count - lanes), factor, sums[1]),
    )


@kernel(checked=False, inline=True)
def _multiply_column_block(x: Array, matrix: Array, y: Array, start: int, count: int, accumulate: bool) -> None:
    """Compute up to two SIMD vectors of y. Four separate accumulators shorten the chain of dependent additions."""
    lanes, tail_start = get_lane_count(y), len(x) & -4
    a = b = c = d = splat(y, 0), splat(y, 0)
    if accumulate:
        a = load(y, start, count), load(y, start + lanes, count - lanes)
    for j in range(0, tail_start, 4):
        a = _add_row(x, matrix, j, start, count, a)
        b = _add_row(x, matrix, j + 1, start, count, b)
        c = _add_row(x, matrix, j + 2, start, count, c)
        d = _add_row(x, matrix, j + 3, start, count, d)
    for j in range(tail_start, len(x)):
        a = _add_row(x, matrix, j, start, count, a)
    store(y, start, count, (a[0] + b[0]) + (c[0] + d[0]))
    store(y, start + lanes, count - lanes, (a[1] + b[1]) + (c[1] + d[1]))


@kernel(checked=False, inline=True)
def vecmat(x: Array, matrix: Array, y: Array, accumulate: bool) -> None:
    """y ← x · matrix, for contiguous arrays of one real dtype. On a small matrix it is faster than `matvec`."""
    block = 2 * get_lane_count(y)
    tail_start = len(y) & -block
    for start in range(0, tail_start, block):
        _multiply_column_block(x, matrix, y, start, block, accumulate)
    if tail_start < len(y):
        _multiply_column_block(x, matrix, y, tail_start, len(y) - tail_start, accumulate)


@kernel(checked=False, fastmath=True)
def csr_matvec(indptr: Array, indices: Array, data: Array, x: Array, y: Array, accumulate: bool) -> None:
    """y ← matrix · x. Unsigned indices avoid numba's wraparound check."""
    for i in range(len(y)):
        value = y[i] if accumulate else y.dtype.type(0)
        for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
            value += data[k] * x[np.uintp(indices[k])]
        y[i] = value


@kernel(checked=False)
def csr_matvecs(indptr: Array, indices: Array, data: Array, x: Array, y: Array, accumulate: bool) -> None:
    """`csr_matvec` for each row of real x and y. Blocks of rows are transposed, so that each row has a SIMD lane."""
    lanes = get_lane_count(x)
    sums, columns = allocate_aligned(lanes * lanes, x), allocate_aligned(x.shape[1] * lanes, x)
    for first in range(0, len(x), lanes):
        count = min(lanes, len(x) - first)
        for start in range(0, x.shape[1], lanes):
            column_count, offset = min(lanes, x.shape[1] - start), first * x.shape[1] + start
            transpose(x, offset, x.shape[1], count, columns, start * lanes, lanes, column_count)
        for start in range(0, y.shape[1], lanes):
            row_count, offset = min(lanes, y.shape[1] - start), first * y.shape[1] + start
            if accumulate:
                transpose(y, offset, y.shape[1], count, sums, 0, lanes, row_count)
            for i in range(row_count):
                value = load(sums, i * lanes, lanes) if accumulate else splat(x, 0)
                for k in range(np.uintp(indptr[np.uintp(start + i)]), np.uintp(indptr[np.uintp(start + i + 1)])):
                    value = fused_multiply_add(splat(x, data[k]), load(columns, indices[k] * lanes, lanes), value)
                store(sums, i * lanes, lanes, value)
            transpose(sums, 0, lanes, row_count, y, offset, y.shape[1], count)


@kernel(checked=False)
def csr_vecmat(indptr: Array, indices: Array, data: Array, x: Array, y: Array, accumulate: bool) -> None:
    """y ← x · matrix, skipping the rows at which x is zero."""
    if not accumulate:
        y[:] = 0
    for i in range(len(x)):
        if x[i] != 0:
            for k in range(np.uintp(indptr[i]), np.uintp(indptr[i + 1])):
                y[np.uintp(indices[k])] += data[k] * x[i]
