"""The loops that `Ridge` runs before and after BLAS sums the products of its rows."""

import numpy as np

from neurosim.core.compiler import cast_like, choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.util.type_aliases import Array


def _add_triangle_chunk(chunk_index: int, chunk_count: int, target: Array, source: Array, indices: Array) -> None:
    for i in range(*get_chunk_bounds(chunk_index, chunk_count, len(indices))):
        row, target_row = source[indices[i]], target[i]
        if indices[-1] == len(indices) - 1:  # The leading columns, which need no indirection.
            for j in range(np.uintp(i), np.uintp(len(indices))):
                target_row[j] += row[j]
        else:
            for j in range(np.uintp(i), np.uintp(len(indices))):
                target_row[j] += row[np.uintp(indices[j])]


@kernel(checked=False)
def add_triangle(target: Array, source: Array, indices: Array) -> None:
    """Add the upper triangle of source[indices][:, indices] to `target`. Their dtypes may differ."""
    chunk_count = choose_chunk_count(len(indices), len(indices) / 4)
    spread(_add_triangle_chunk, chunk_count, chunk_count, target, source, indices)


@kernel(checked=False, fastmath=True)
def _subtract_chunk(chunk_index: int, u: Array, shift: Array, rows: Array, squares: Array) -> None:
    for t in range(*get_chunk_bounds(chunk_index, len(squares), len(u))):
        input_row, row, total = u[t], rows[t, 1:], cast_like(rows, 0)
        for i in range(len(shift)):
            row[i] = difference = input_row[i] - shift[i]
            total += difference * difference
        squares[chunk_index] += total


@kernel(checked=False)
def subtract_shift(u: Array, shift: Array, rows: Array) -> float:
    """Write u − shift into the rows, after their first column, and return the sum of its squares."""
    squares = np.zeros(choose_chunk_count(len(u), len(shift) / 4))
    spread(_subtract_chunk, len(squares), u, shift, rows, squares)
    return float(squares.sum())


def _measure_diagonal_chunk(chunk_index: int, chunk_count: int, rows: Array, products: Array, errors: Array) -> None:
    start, stop = get_chunk_bounds(chunk_index, chunk_count, len(errors))
    sums, compensation = np.zeros(stop - start, rows.dtype), np.zeros(stop - start, rows.dtype)
    for t in range(len(rows)):
        row = rows[t, start:stop]
        for i in range(len(row)):
            term = row[i] * row[i] - compensation[i]
            total = sums[i] + term
            sums[i], compensation[i] = total, (total - sums[i]) - term
    for i in range(len(sums)):
        errors[start + i] = (products[start + i, start + i] - sums[i]) + compensation[i]


@kernel(checked=False)
def measure_diagonal_errors(rows: Array, products: Array) -> Array:
    """The diagonal of `products` minus that of rowsᵀ rows, which is computed by Kahan's compensated summation."""
    errors = np.empty(len(products), rows.dtype)
    chunk_count = choose_chunk_count(-(-len(products) // 256), 64 * len(rows))
    spread(_measure_diagonal_chunk, chunk_count, chunk_count, rows, products, errors)
    return errors
