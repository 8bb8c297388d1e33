"""The products of packed weights with one state, and with a block of states that has a column per sequence.

Every form adds the same terms in the same order, so the states of a sequence don't depend on the form.
"""

from typing import Any

import numpy as np

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, make_array_view, spread
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import gather, get_lane_count, load, splat, store
from neurosim.core.util.type_aliases import Array

#: The fields of a `PackedMatrix` (starts, columns, values, panels), and the x that it multiplies.
Term = tuple[Array, Array, Array, Array, Array]


@kernel(checked=False, inline=True)
def borrow_flat(array: Array) -> Array:
    """A flat view of a C-ordered array, for compiled code only. The caller must keep the array alive.

    numba counts references, atomically, whenever an inner loop passes an ordinary array to a function.
    """
    return make_array_view(array.ctypes.data, array.size, array)


@kernel(checked=False, inline=True)
def get_block_width(example: Array) -> int:
    """The length of a *row* of a block or of a dense matrix's panel: four SIMD vectors. A compile-time constant."""
    return 4 * get_lane_count(example)


@kernel(checked=False, inline=True)
def _borrow_term(term: Term) -> Term:
    return borrow_flat(term[0]), borrow_flat(term[1]), borrow_flat(term[2]), borrow_flat(term[3]), borrow_flat(term[4])


@kernel(checked=False, inline=True)
def _load_row(x: Array, offset: Any, n: int) -> Any:
    w = get_lane_count(x)
    a, b = load(x, offset, n), load(x, offset + w, n - w)
    return a, b, load(x, offset + 2 * w, n - 2 * w), load(x, offset + 3 * w, n - 3 * w)


@kernel(checked=False, inline=True)
def _store_row(h: Array, offset: int, n: int, row: Any) -> None:
    w = get_lane_count(h)
    store(h, offset, n, row[0])
    store(h, offset + w, n - w, row[1])
    store(h, offset + 2 * w, n - 2 * w, row[2])
    store(h, offset + 3 * w, n - 3 * w, row[3])


@kernel(checked=False, inline=True)
def _splat_row(example: Array, number: float) -> Any:
    v = splat(example, number)
    return v, v, v, v


@kernel(checked=False, inline=True)
def _add_scaled_row(sums: Any, weights: Array, k: int, row: Any) -> Any:
    """sums + weights[k] · row."""
    v = splat(weights, weights[np.uintp(k)])
    return (
        fused_multiply_add(row[0], v, sums[0]),
        fused_multiply_add(row[1], v, sums[1]),
        fused_multiply_add(row[2], v, sums[2]),
        fused_multiply_add(row[3], v, sums[3]),
    )


@kernel(checked=False, inline=True)
def _add_row(h: Array, offset: int, n: int, row: Any) -> None:
    a, b, c, d = _load_row(h, offset, n)
    _store_row(h, offset, n, (a + row[0], b + row[1], c + row[2], d + row[3]))


@kernel(checked=False)
def _add_product(left: Array, strides: tuple[int, int], right: Array, out: Array, column: Any) -> None:
    """out[:, column:] += L · right, for L[i, j] = left[i · strides[0] + j · strides[1]]. `right` is one *row* wide.

    BLAS would start its own threads, and repack the weights for each block.
    """
    count, width, last = len(right), get_block_width(right), len(out) - 1
    row_stride, column_stride = strides
    weights, rows, h = borrow_flat(left), borrow_flat(right), borrow_flat(out)
    n = min(width, out.shape[1] - column)
    for i in range(0, len(out), 4):
        a = b = c = d = _splat_row(h, 0)
        for j in range(count):
            row = _load_row(rows, j * width, width)
            a = _add_scaled_row(a, weights, i * row_stride + j * column_stride, row)
            b = _add_scaled_row(b, weights, min(i + 1, last) * row_stride + j * column_stride, row)
            c = _add_scaled_row(c, weights, min(i + 2, last) * row_stride + j * column_stride, row)
            d = _add_scaled_row(d, weights, min(i + 3, last) * row_stride + j * column_stride, row)
        for k in range(i, min(i + 4, len(out))):
            _add_row(h, k * out.shape[1] + column, n, a)
            a, b, c = b, c, d


@kernel(checked=False, inline=True)
def _add_slice(term: Term, s: int, sums: Any) -> Any:
    starts, columns, values, _, x = term
    w = get_lane_count(x)
    for k in range(starts[np.uintp(s)], starts[np.uintp(s + 1)], w):
        sums = fused_multiply_add(load(values, k, w), gather(x, columns, k), sums)
    return sums


@kernel(checked=False, inline=True)
def _add_panels(term: Term, h: Array) -> None:
    panels, x, width = term[3], term[4], get_block_width(h)
    for first in range(0, len(h) if len(panels) and len(x) else 0, width):
        sums = _splat_row(h, 0)
        for j in range(len(x)):
            sums = _add_scaled_row(sums, x, j, _load_row(panels, first * len(x) + j * width, width))
        _add_row(h, first, len(h) - first, sums)


@kernel(checked=False, inline=True)
def compute_drive(bias: Array, terms: tuple[Term, Term, Term], drive: Array) -> None:
    """drive ← bias + Σ W x. A dense W with an empty x is skipped."""
    h, w = borrow_flat(drive), get_lane_count(drive)
    first, second, third = _borrow_term(terms[0]), _borrow_term(terms[1]), _borrow_term(terms[2])
    for s in range((len(h) + w - 1) // w):
        sums = _add_slice(first, s, load(bias, s * w, len(h) - s * w))
        store(h, s * w, len(h) - s * w, _add_slice(third, s, _add_slice(second, s, sums)))
    _add_panels(first, h)
    _add_panels(second, h)
    _add_panels(third, h)


@kernel(checked=False, inline=True)
def _add_row_pair(term: Term, i: int, n: int, rows: Any) -> Any:
    """Rows i and i + 1, which share a slice. Two at a time keep more loads in flight."""
    starts, columns, values, _, x = term
    w, (a, b) = get_lane_count(x), rows
    for k in range(starts[np.uintp(i // w)] + i % w, starts[np.uintp(i // w + 1)], w):
        column, next_column = np.intp(columns[np.uintp(k)]), np.intp(columns[np.uintp(k + 1)])
        # The remainder is padding. Testing the columns, which are already loaded, nearly always short-circuits.
        if column | next_column == 0 and values[np.uintp(k)] == 0 and values[np.uintp(k + 1)] == 0:
            break
        a = _add_scaled_row(a, values, k, _load_row(x, column * n, n))
        b = _add_scaled_row(b, values, k + 1, _load_row(x, next_column * n, n))
    return a, b


@kernel(checked=False, inline=True)
def compute_drive_rows(bias: Array, terms: tuple[Term, Term, Term], block: Array, start: Any, stop: int) -> None:
    """block[start:stop] ← bias + Σ W x, over the sparse terms. `start` is even."""
    h, n = borrow_flat(block), get_block_width(block)
    first, second, third = _borrow_term(terms[0]), _borrow_term(terms[1]), _borrow_term(terms[2])
    for i in range(start, stop, 2):
        rows = _splat_row(h, bias[np.uintp(i)]), _splat_row(h, bias[np.uintp(min(i + 1, stop - 1))])
        rows = _add_row_pair(third, i, n, _add_row_pair(second, i, n, _add_row_pair(first, i, n, rows)))
        _store_row(h, i * n, n, rows[0])
        if i + 1 < stop:
            _store_row(h, (i + 1) * n, n, rows[1])


@kernel(checked=False, inline=True)
def has_dense_term(terms: tuple[Term, Term, Term]) -> bool:
    return len(terms[0][3]) + len(terms[1][3]) + len(terms[2][3]) > 0


@kernel(checked=False)
def add_dense_terms(terms: tuple[Term, Term, Term], block: Array) -> None:
    """block += Σ W x, over the dense terms."""
    width = get_block_width(block)
    for _, _, _, panels, x in terms:
        for p in range(len(panels)):
            _add_product(panels[p].reshape(-1), (1, width), x, block[p * width : (p + 1) * width], np.intp(0))


def _project_chunk(chunk_index: int, chunk_count: int, panels: Array, u: Array, drives: Array) -> None:
    start, stop = get_chunk_bounds(chunk_index, chunk_count, len(u))
    drives[start:stop] = 0
    for p in range(len(panels)):
        _add_product(u[start:stop].reshape(-1), (u.shape[1], 1), panels[p], drives[start:stop], p * panels.shape[2])


@kernel(checked=False)
def project_inputs(panels: Array, u: Array, drives: Array) -> None:
    """drives[t] ← W u[t], for a dense W. One product for all steps reads W far less often than one per step."""
    chunk_count = choose_chunk_count(len(u) // 64, panels.size)
    spread(_project_chunk, chunk_count, chunk_count, panels, u, drives)
