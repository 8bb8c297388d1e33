"""Products with a Bernoulli mask on the weights, which is drawn independently for each sample.

Each mask entry is a hash of one key, the sample index and the weight index. The backward pass therefore regenerates the
same masks, and no array of shape (batch, outputs, inputs) is stored.
"""

import numpy as np

from neurosim.core.compiler import cast_like, choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store, sum_lanes
from neurosim.core.numerics.random_streams import get_random_word
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.activations import add_rows

#: Each chunk of the backward pass allocates a separate weight gradient.
_MAX_CHUNKS = 8


@kernel(checked=False)
def draw_gains(key: int, sample: int, q: float, gains: Array) -> None:
    """Each gain ← 1/q with probability q, and otherwise 0. `gains` is flat, and of even length.

    Each half of a random word decides one synapse.
    """
    half = len(gains) // 2
    threshold = np.uint64(q * 2.0**32)
    gain = cast_like(gains, 1 / q)
    zero = cast_like(gains, 0.0)
    for i in range(half):
        word = get_random_word(key, sample * half + i)
        gains[i] = gain if word >> np.uint64(32) < threshold else zero
        gains[np.uintp(half + i)] = gain if word & np.uint64(2**32 - 1) < threshold else zero


@kernel(checked=False)
def allocate_gains(W: Array) -> Array:
    return np.empty(W.size + W.size % 2, W.dtype)


@kernel(checked=False)
def _forward_chunk(chunk_index: int, chunk_count: int, key: int, q: float, W: Array, u: Array, x: Array) -> None:
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(u))
    gains = allocate_gains(W)
    D = W.shape[1]
    for n in range(first, last):
        draw_gains(key, n, q, gains)
        for i in range(len(W)):
            sums = splat(W, 0)
            for j in range(0, D, get_lane_count(W)):
                synapses = load(gains, i * D + j, D - j) * load(W, i * D + j, D - j)
                sums = fused_multiply_add(synapses, load(u, n * D + j, D - j), sums)
            x[np.uintp(n), i] = sum_lanes(sums)


@kernel(checked=False)
def dropconnect_forward(key: int, q: float, W: Array, u: Array, x: Array) -> None:
    chunk_count = choose_chunk_count(len(u), W.size / 3)
    spread(_forward_chunk, chunk_count, chunk_count, key, q, W, u, x)


@kernel(checked=False)
def _backward_chunk(
    chunk_index: int, key: int, q: float, W: Array, u: Array, grad_x: Array, grad_u: Array, chunk_gradients: Array
) -> None:
    first, last = get_chunk_bounds(chunk_index, len(chunk_gradients), len(u))
    gains = allocate_gains(W)
    D = W.shape[1]
    # Rows are padded to full vectors, because a load that overlaps the previous store stalls until that completes.
    padded_width = D + -D % get_lane_count(W)
    local_gradient = np.zeros(len(W) * padded_width, W.dtype)
    for n in range(first, last):
        draw_gains(key, n, q, gains)
        for j in range(0, D, get_lane_count(W)):
            inputs, input_gradient = load(u, n * D + j, D - j), splat(W, 0)
            for i in range(len(W)):
                masked_gradient = splat(W, grad_x[np.uintp(n), i]) * load(gains, i * D + j, D - j)
                offset = i * padded_width + j
                total = fused_multiply_add(masked_gradient, inputs, load(local_gradient, offset, padded_width))
                store(local_gradient, offset, padded_width, total)
                input_gradient = fused_multiply_add(masked_gradient, load(W, i * D + j, D - j), input_gradient)
            store(grad_u, n * D + j, D - j if len(grad_u) else 0, input_gradient)
    for i in range(len(W)):
        for j in range(D):
            chunk_gradients[chunk_index, i * D + j] = local_gradient[i * padded_width + j]


@kernel(checked=False)
def dropconnect_backward(key: int, q: float, W: Array, u: Array, grad_x: Array, grad_u: Array, grad_W: Array) -> None:
    """The gradients of `dropconnect_forward`. The gradient with respect to u is skipped if `grad_u` has no rows."""
    chunk_count = min(choose_chunk_count(len(u), W.size / 3), _MAX_CHUNKS, len(u) // 16 + 1)
    chunk_gradients = np.empty((chunk_count, W.size), W.dtype)
    spread(_backward_chunk, len(chunk_gradients), key, q, W, u, grad_x, grad_u, chunk_gradients)
    grad_W[:] = 0
    add_rows(chunk_gradients, grad_W.reshape(-1))
