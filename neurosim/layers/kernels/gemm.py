"""A matrix product for narrow layers.

Unlike BLAS it starts no threads, so the chunks of a `spread` can call it.
"""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.simd_tiles import Tile4, multiply_add4, repeat4

RowIndices = tuple[int, int, int, int]
#: numba specialises a function for each literal argument. This constant is not a literal, so it avoids that.
ONE: Any = np.intp(1)


@kernel(checked=False, inline=True)
def _load_tile(array: Array, rows: RowIndices, stride: int, column: int, count: int) -> Tile4:
    return (
        load(array, rows[0] * stride + column, count),
        load(array, rows[1] * stride + column, count),
        load(array, rows[2] * stride + column, count),
        load(array, rows[3] * stride + column, count),
    )


@kernel(checked=False, inline=True)
def _store_tile(C: Array, rows: RowIndices, column: int, count: int, sums: Tile4) -> None:
    store(C, rows[0] * C.shape[1] + column, count, sums[0])
    store(C, rows[1] * C.shape[1] + column, count, sums[1])
    store(C, rows[2] * C.shape[1] + column, count, sums[2])
    store(C, rows[3] * C.shape[1] + column, count, sums[3])


@kernel(checked=False, inline=True)
def _multiply_panel(
    A: Array, row_stride: int, column_stride: int, B: Array, addend: Array, C: Array, c: int, vector_count: int
) -> None:
    """Up to four vectors of columns from c, four rows at a time. Only the last vector may be partly filled."""
    w, n, last = get_lane_count(C), C.shape[1], len(C) - 1
    end, stride = c + (vector_count - 1) * w, n if len(addend) > n else 0
    for i in range(0, len(C), 4):
        rows = i, min(i + 1, last), min(i + 2, last), min(i + 3, last)
        first = second = third = final = _load_tile(addend, rows, stride, end, min(n, len(addend)) - end)
        if vector_count > 1:
            first = _load_tile(addend, rows, stride, c, len(addend))
        if vector_count > 2:
            second = _load_tile(addend, rows, stride, c + w, len(addend))
        if vector_count > 3:
            third = _load_tile(addend, rows, stride, c + 2 * w, len(addend))
        for k in range(len(B)):
            factors = (
                splat(A, A[np.uintp(rows[0] * row_stride + k * column_stride)]),
                splat(A, A[np.uintp(rows[1] * row_stride + k * column_stride)]),
                splat(A, A[np.uintp(rows[2] * row_stride + k * column_stride)]),
                splat(A, A[np.uintp(rows[3] * row_stride + k * column_stride)]),
            )
            first = multiply_add4(factors, repeat4(load(B, k * n + c, w)), first) if vector_count > 1 else first
            second = multiply_add4(factors, repeat4(load(B, k * n + c + w, w)), second) if vector_count > 2 else second
            third = multiply_add4(factors, repeat4(load(B, k * n + c + 2 * w, w)), third) if vector_count > 3 else third
            final = multiply_add4(factors, repeat4(load(B, k * n + end, n - end)), final)
        _store_tile(C, rows, end, n - end, final)
        if vector_count > 1:
            _store_tile(C, rows, c, w, first)
        if vector_count > 2:
            _store_tile(C, rows, c + w, w, second)
        if vector_count > 3:
            _store_tile(C, rows, c + 2 * w, w, third)


@kernel(checked=False)
def multiply_matrices(A: Array, row_stride: int, column_stride: int, B: Array, addend: Array, C: Array) -> None:
    """C ← addend + A B, where entry (i, k) of A is ``A[i * row_stride + k * column_stride]``.

    `addend` is flat. It is one row to add to every row of C, or C itself, or empty for zero.
    """
    w = get_lane_count(C)
    for c in range(0, C.shape[1], 4 * w):
        remaining = C.shape[1] - c
        if remaining > 3 * w:  # Each call is inlined, so its constant vector count eliminates the unused vectors.
            _multiply_panel(A, row_stride, column_stride, B, addend, C, c, 4 * ONE)
        elif remaining > 2 * w:
            _multiply_panel(A, row_stride, column_stride, B, addend, C, c, 3 * ONE)
        elif remaining > w:
            _multiply_panel(A, row_stride, column_stride, B, addend, C, c, 2 * ONE)
        else:
            _multiply_panel(A, row_stride, column_stride, B, addend, C, c, ONE)
