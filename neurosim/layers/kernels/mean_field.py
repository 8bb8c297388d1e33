"""The passes over W of a mean-field step, in the eigenbasis of K, where K is the diagonal k.

Each pass keeps up to sixteen independent sums in registers, so that it is limited by multiplications and not by loads.
A tile loads and stores nothing beyond the last hidden unit. The rows of all arrays except W and a are padded with zeros
to full vectors. `packed_a` has d + 2 rows: those of −a, each unit's ‖aⱼ‖², and its wⱼKwⱼᵀ. An inlined kernel that is
called with a constant is compiled without the branches and loops that the constant excludes.
"""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import compare_ge_mask, load, splat, store, sum_lanes
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.gemm import ONE, multiply_matrices
from neurosim.layers.kernels.simd_tiles import (
    LANES,
    Tile4,
    Tile8,
    broadcast8,
    dot8,
    load_rows,
    multiply8,
    multiply_add4,
    multiply_add8,
    repeat4,
    repeat8,
    store_lane_sums,
    store_rows,
)

#: The number of elements of V that fit in the L1 cache beside W, and the minimum number of columns in a strip.
_L1_ELEMENTS, _MIN_STRIP_WIDTH = 4096, 384
_FINGERPRINT_WEIGHTS = np.sqrt([2.0, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53])


def get_packed_width(unit_count: int) -> int:
    """The row length of `packed_a`: an odd number of vectors, since power-of-two strides cause cache conflicts."""
    return (-(-unit_count // LANES) | 1) * LANES


def pad_to_vectors(values: Array) -> Array:
    return np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, -values.shape[-1] % LANES)])


@kernel(checked=False, inline=True)
def _choose_strip_width(V: Array) -> int:
    """The columns per strip: equal multiples of two vectors, such that a strip of V fits in the L1 cache."""
    padded_width = V.shape[1]
    if V.size <= _L1_ELEMENTS:
        return padded_width
    strip_count = max(1, min(-(-V.size // _L1_ELEMENTS), padded_width // _MIN_STRIP_WIDTH))
    return -(-padded_width // (2 * LANES * strip_count)) * 2 * LANES


@kernel(checked=False, inline=True)
def _get_fingerprint_decay(W: Array) -> Any:
    """The factor by which a fingerprint's sums are multiplied before each vector is added."""
    return splat(W, 1 - 1 / (2 + W.size / 64))


@kernel(checked=False, inline=True)
def _reduce_fingerprint(W: Array, sums: Tile8) -> float:
    """A sum of the entries of W with distinct weights, which any modification beyond rounding changes."""
    return sum_lanes(
        dot8(sums, broadcast8(_FINGERPRINT_WEIGHTS, LANES), splat(W, 0)) * load(_FINGERPRINT_WEIGHTS, 0, LANES)
    )


@kernel(checked=False)
def pack_output_weights(a: Array, packed_a: Array) -> bool:
    """Fill all but the last row of `packed_a`. Returns whether that changed it."""
    d, N = a.shape
    width = packed_a.shape[1]
    zero = splat(a, 0)
    changes = zero
    for j in range(0, width, LANES):
        squares = zero
        for i in range(d):
            negated = zero - load(a, i * N + j, N - j)
            change = negated - load(packed_a, i * width + j, LANES)
            store(packed_a, i * width + j, LANES, negated)
            squares = fused_multiply_add(negated, negated, squares)
            changes = fused_multiply_add(change, change, changes)
        store(packed_a, d * width + j, LANES, squares)
    return sum_lanes(changes) != 0


@kernel(checked=False, inline=True)
def _correlate_block(
    W: Array, V: Array, correlations: Array, start: int, stop: int, j: int, i: int, has_four_rows: bool, sums: Tile4
) -> Tile4:
    """Two or four rows of `correlations` from row i, for four units from j. Row 0 also updates the fingerprint."""
    d, padded_width = V.shape
    width = correlations.shape[1]
    fingerprint_decay = repeat4(_get_fingerprint_decay(W))
    first = second = third = fourth = repeat4(splat(W, 0))
    for c in range(start, stop, LANES):
        rows = load_rows(W, j, c, False)
        first = multiply_add4(rows, repeat4(load(V, i * padded_width + c, LANES)), first)
        second = multiply_add4(rows, repeat4(load(V, min(i + 1, d - 1) * padded_width + c, LANES)), second)
        if has_four_rows:
            third = multiply_add4(rows, repeat4(load(V, (i + 2) * padded_width + c, LANES)), third)
            fourth = multiply_add4(rows, repeat4(load(V, min(i + 3, d - 1) * padded_width + c, LANES)), fourth)
        if i == 0:
            sums = multiply_add4(sums, fingerprint_decay, rows)
    store_lane_sums(correlations, i * width + j, first, start > 0)
    store_lane_sums(correlations, (i + 1) * width + j, second, start > 0)
    if has_four_rows:
        store_lane_sums(correlations, (i + 2) * width + j, third, start > 0)
        store_lane_sums(correlations, (i + 3) * width + j, fourth, start > 0)
    return sums


@kernel(checked=False, inline=True)
def _correlate_strip(W: Array, V: Array, correlations: Array, start: int, stop: int, all_sums: Tile8) -> Tile8:
    sums, other_sums = all_sums
    four_row_stop = (len(V) + 1) // 4 * 4
    for j in range(0, len(W) + -len(W) % 8, 4):
        for i in range(0, four_row_stop, 4):
            sums = _correlate_block(W, V, correlations, start, stop, j, i, True, sums)
        if four_row_stop < len(V):
            sums = _correlate_block(W, V, correlations, start, stop, j, four_row_stop, False, sums)
        # The fingerprint must be summed in the order of `subtract_product`, which processes eight units at once.
        sums, other_sums = other_sums, sums
    return sums, other_sums


@kernel(checked=False)
def correlate_errors(W: Array, V: Array, correlations: Array) -> float:
    """correlations ← VWᵀ, which must have at least one extra row. Returns the fingerprint of W."""
    padded_width, strip_width, sums = V.shape[1], _choose_strip_width(V), repeat8(splat(W, 0))
    if padded_width == LANES:
        return _reduce_fingerprint(W, _correlate_strip(W, V, correlations, 0, LANES, sums))
    for start in range(0, padded_width, strip_width):
        sums = _correlate_strip(W, V, correlations, start, min(start + strip_width, padded_width), sums)
    return _reduce_fingerprint(W, sums)


@kernel(checked=False)
def update_output_weights(
    a: Array, correlations: Array, packed_a: Array, rate: float, retention: float, coefficients: Array
) -> None:
    """a ← retention·a + rate·(VWᵀ − a·diag(wⱼKwⱼᵀ)), with VWᵀ from `correlations`.

    `coefficients` receives the terms of W's update that depend on the old a: the rows of rate·a, a row of −rate·‖aⱼ‖²,
    and a row of `retention`.
    """
    d, N = a.shape
    width = packed_a.shape[1]
    positive_rate = splat(a, rate)
    negative_rate = splat(a, -rate)
    for j in range(0, N, LANES):
        decay_factor = fused_multiply_add(
            negative_rate, load(packed_a, (d + 1) * width + j, LANES), splat(a, retention)
        )
        for i in range(d + 1):
            store(coefficients, i * width + j, LANES, negative_rate * load(packed_a, i * width + j, LANES))
        store(coefficients, (d + 1) * width + j, LANES, splat(a, retention))
        for i in range(d):
            correlation = load(correlations, i * width + j, LANES)
            decayed = decay_factor * load(a, i * N + j, N - j)
            store(a, i * N + j, N - j, fused_multiply_add(positive_rate, correlation, decayed))


@kernel(checked=False, inline=True)
def _add_squares(noise: Tile8, rows: Tile8, k: Array, c: int, is_uniform: bool) -> Tile8:
    """noise + k · rows². If k is uniform, the caller multiplies by it once instead."""
    return multiply_add8(rows if is_uniform else multiply8(rows, repeat8(load(k, c, LANES))), rows, noise)


@kernel(checked=False, inline=True)
def _subtract_tile(
    a: Array,
    W: Array,
    k: Array,
    E: Array,
    V: Array,
    coefficients: Array | None,
    width: int,
    j: int,
    c: int,
    has_two_vectors: bool,
    is_uniform: bool,
    noise: Tile8,
    sums: Tile8,
) -> tuple[Tile8, Tile8]:
    """`subtract_product` for eight units from j, and one vector or two full vectors from column c."""
    d, padded_width = E.shape
    next_c = c + LANES * has_two_vectors
    fingerprint_decay = repeat8(_get_fingerprint_decay(W))
    low = load_rows(W, j, c, has_two_vectors), load_rows(W, j + 4, c, has_two_vectors)
    high = (
        (load_rows(W, j, next_c, has_two_vectors), load_rows(W, j + 4, next_c, has_two_vectors))
        if has_two_vectors
        else low
    )
    if coefficients is not None:
        decay = broadcast8(coefficients, d * width + j)
        retention = broadcast8(coefficients, (d + 1) * width + j)
        decay_factor = multiply_add8(decay, repeat8(load(k, c, LANES)), retention)
        low = multiply8(low, decay_factor)
        high = multiply8(
            high, decay_factor if is_uniform else multiply_add8(decay, repeat8(load(k, next_c, LANES)), retention)
        )
        for i in range(d):
            weights = broadcast8(coefficients, i * width + j)
            low = multiply_add8(weights, repeat8(load(V, i * padded_width + c, LANES)), low)
            high = multiply_add8(weights, repeat8(load(V, i * padded_width + next_c, LANES)), high)
        store_rows(W, j, c, has_two_vectors, low[0])
        store_rows(W, j + 4, c, has_two_vectors, low[1])
        if has_two_vectors:
            store_rows(W, j, next_c, has_two_vectors, high[0])
            store_rows(W, j + 4, next_c, has_two_vectors, high[1])
    noise = _add_squares(noise, low, k, c, is_uniform)
    sums = multiply_add8(sums, fingerprint_decay, low)
    if has_two_vectors:
        noise = _add_squares(noise, high, k, next_c, is_uniform)
        sums = multiply_add8(sums, fingerprint_decay, high)
    for i in range(d):
        weights = broadcast8(a, i * width + j)
        store(E, i * padded_width + c, LANES, dot8(weights, low, load(E, i * padded_width + c, LANES)))
        if has_two_vectors:
            store(E, i * padded_width + next_c, LANES, dot8(weights, high, load(E, i * padded_width + next_c, LANES)))
    return noise, sums


@kernel(checked=False)
def subtract_product(packed_a: Array, W: Array, k: Array, E: Array, V: Array, coefficients: Array | None) -> float:
    """E ← E − aW. Fills the last row of `packed_a`, and returns the fingerprint of W.

    With `coefficients`, each tile of W is first updated to retention·W + rate·(aᵀV − diag(‖aⱼ‖²)WK), for the old a.
    """
    N, D = W.shape
    width = packed_a.shape[1]
    a = packed_a.reshape(-1)
    is_uniform = True
    for c in range(D):
        is_uniform &= k[c] == k[0]
    sums = repeat8(splat(W, 0))
    factor = repeat8(splat(W, k[0] if is_uniform else 1))
    strip_width = _choose_strip_width(E)
    for start in range(0, D, strip_width):
        stop = min(start + strip_width, D)
        for j in range(0, N, 8):
            noise = repeat8(splat(W, 0))
            paired_stop = stop - (stop - start) % (2 * LANES) if j + 8 <= N else start
            for c in range(start, paired_stop, 2 * LANES):
                noise, sums = _subtract_tile(a, W, k, E, V, coefficients, width, j, c, True, is_uniform, noise, sums)
            for c in range(paired_stop, stop, LANES):
                noise, sums = _subtract_tile(a, W, k, E, V, coefficients, width, j, c, False, is_uniform, noise, sums)
            noise, offset = multiply8(noise, factor), (len(E) + 1) * width + j
            store_lane_sums(a, offset, noise[0], start > 0)
            store_lane_sums(a, offset + 4, noise[1], start > 0)
    return _reduce_fingerprint(W, sums)


@kernel(checked=False)
def evaluate_loss(
    W: Array, target: Array, cov: Array, k: Array, packed_a: Array, errors: Array, coefficients: Array | None
) -> tuple[float, float]:
    """The loss and the fingerprint of W, after updating W if `coefficients` is given.

    `errors` receives E and V = EΣ. A `cov` of one row is the diagonal of Σ. The rows of `cov` are padded too.
    """
    E = errors[0]
    V = errors[1]
    d, padded_width = target.shape
    width = packed_a.shape[1]
    loss = splat(W, 0)
    for offset in range(0, E.size, LANES):
        store(E, offset, LANES, load(target, offset, LANES))
    fingerprint = subtract_product(packed_a, W, k, E, V, coefficients)
    if len(cov) > 1:
        multiply_matrices(E.reshape(-1), padded_width, ONE, cov, k[:0], V)
    for i in range(d):
        for c in range(0, padded_width, LANES):
            e = load(E, i * padded_width + c, LANES)
            v = load(V, i * padded_width + c, LANES) if len(cov) > 1 else e * load(cov, c, LANES)
            store(V, i * padded_width + c, LANES, v)
            loss = fused_multiply_add(e, v, loss)
    for j in range(0, width, LANES):
        loss = fused_multiply_add(
            load(packed_a, d * width + j, LANES), load(packed_a, (d + 1) * width + j, LANES), loss
        )
    return sum_lanes(loss) / d, fingerprint


@kernel(checked=False)
def copy_if_changed(source: Array, copy: Array) -> bool:
    """copy ← source. Returns whether they differed."""
    equal_mask = np.uint64(2**LANES - 1)
    for i in range(0, source.size, LANES):
        new, old = load(source, i, source.size - i), load(copy, i, source.size - i)
        equal_mask &= compare_ge_mask(new, old) & compare_ge_mask(old, new)
        store(copy, i, source.size - i, new)
    return bool(equal_mask != 2**LANES - 1)
