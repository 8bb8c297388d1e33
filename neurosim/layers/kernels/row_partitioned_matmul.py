"""Products of a few input rows with a wide layer, whose time is dominated by reading the weights.

Fetching weights from another core's cache costs more than the arithmetic. These products and the optimisers therefore
partition a flat parameter into the same stripes, and each stripe is always assigned to the same thread.
"""

import numpy as np

from neurosim.core.compiler import choose_chunk_count, kernel, spread, thread_count
from neurosim.core.numerics.matvec import matvec
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.activations import add_rows
from neurosim.layers.kernels.gemm import ONE, multiply_matrices

STRIPE_SIZE, _CHUNK_COUNT = 2**13, 8


@kernel(checked=False, inline=True)
def choose_striped_chunk_count(weight_count: int) -> int:
    """The number of chunks. It is the same for every operation, so that all kernels use the same partition.

    A single thread is fastest with one chunk. Partial sums are therefore indexed by stripe and not by chunk, which
    makes them independent of the number of threads.
    """
    return _CHUNK_COUNT if choose_chunk_count(weight_count, 0.4) > 1 and thread_count() > 1 else 1


@kernel(checked=False, inline=True)
def get_stripe_offsets(chunk_index: int, chunk_count: int, start: int, stop: int) -> range:
    """The offsets below `stop` of a chunk's stripes. The first stripe may begin, or even end, before `start`."""
    period = chunk_count * STRIPE_SIZE
    return range((start // period * chunk_count + chunk_index) * STRIPE_SIZE, stop, period)


@kernel(checked=False, inline=True)
def _get_stripe_rows(offset: int, W: Array) -> tuple[int, int]:
    """The range of the rows that begin within the stripe at `offset` in W."""
    return max(-(-offset // W.shape[1]), 0), min(max(-(-(offset + STRIPE_SIZE) // W.shape[1]), 0), len(W))


@kernel(checked=False)
def _forward_chunk(chunk_index: int, chunk_count: int, weight_offset: int, W: Array, u: Array, h: Array) -> None:
    for offset in get_stripe_offsets(chunk_index, chunk_count, weight_offset, weight_offset + W.size):
        first, last = _get_stripe_rows(offset - weight_offset, W)
        for i in range(len(u)):
            matvec(W[first:last], u[i], h[i, first:last], False)


@kernel(checked=False)
def row_partitioned_forward(weight_offset: int, W: Array, u: Array, h: Array) -> None:
    """h ← u Wᵀ, where W begins at `weight_offset` in the flat parameter."""
    chunk_count = choose_striped_chunk_count(W.size)
    spread(_forward_chunk, chunk_count, chunk_count, weight_offset, W, u, h)


@kernel(checked=False)
def _backward_chunk(
    chunk_index: int, chunk_count: int, weight_offset: int, W: Array, u: Array, delta: Array, grad_W: Array, sums: Array
) -> None:
    for sum_index in range(chunk_index, _CHUNK_COUNT, chunk_count):
        sums[sum_index] = 0
    for offset in get_stripe_offsets(chunk_index, chunk_count, weight_offset, weight_offset + W.size):
        first, last = _get_stripe_rows(offset - weight_offset, W)
        local_sums = sums[offset // STRIPE_SIZE % _CHUNK_COUNT]
        columns = delta.reshape(-1)[first:]
        multiply_matrices(columns, ONE, len(W), u, columns[:0], grad_W[first:last])
        multiply_matrices(columns, len(W), ONE, W[first:last], local_sums.reshape(-1), local_sums)


@kernel(checked=False)
def row_partitioned_backward(
    weight_offset: int, W: Array, u: Array, delta: Array, grad_u: Array, grad_W: Array
) -> None:
    """The gradients, from the gradient `delta` of h. The gradient of u is skipped if `grad_u` has no rows."""
    chunk_count = choose_striped_chunk_count(W.size)
    sums = np.empty((_CHUNK_COUNT, *grad_u.shape), W.dtype)
    spread(_backward_chunk, chunk_count, chunk_count, weight_offset, W, u, delta, grad_W, sums)
    grad_u[:] = 0
    add_rows(sums.reshape((len(sums), grad_u.size)), grad_u.reshape(-1))
