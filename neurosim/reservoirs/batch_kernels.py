"""The reservoir's update for many sequences, which are grouped into blocks that run on separate threads.

A block has a row per neuron or input, and a column per sequence. It always has `get_block_width` columns; the unused
columns of the last block are computed and ignored.
"""

from typing import Any

import numpy as np

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.compiler.simd.vectors import get_lane_count, transpose
from neurosim.core.numerics.memory import allocate_aligned
from neurosim.core.util.type_aliases import Array
from neurosim.reservoirs.packed_matmul import add_dense_terms, compute_drive_rows, get_block_width, has_dense_term
from neurosim.reservoirs.vector_kernels import concatenate_into


@kernel(checked=False)
def allocate_block(height: int, example: Array) -> Array:
    width = get_block_width(example)
    return allocate_aligned(height * width, example).reshape(height, width)


@kernel(checked=False)
def load_block(rows: Array, start: Any, block: Array) -> None:
    """block ← rows[:, start : start + len(block)]ᵀ."""
    (height, width), (count, length), lanes = block.shape, rows.shape, get_lane_count(rows)
    if count < width:
        block[:] = 0
    for b in range(0, count, lanes):
        for i in range(0, height, lanes):
            transpose(rows, b * length + start + i, length, count - b, block, i * width + b, width, height - i)


@kernel(checked=False)
def store_block(block: Array, rows: Array) -> None:
    """rows ← blockᵀ, without the unused columns."""
    (height, width), lanes = block.shape, get_lane_count(rows)
    for b in range(0, len(rows), lanes):
        for i in range(0, height, lanes):
            transpose(block, i * width + b, width, height - i, rows, b * height + i, height, len(rows) - b)


def choose_block_chunk_count(reservoir: Any, sequence_count: int, step_count: int) -> int:
    """One chunk per block, which balances the threads' load. With noise it is 1, because there is one generator."""
    width = get_block_width(reservoir.bias)
    step_cost = (
        reservoir.packed_weights.estimate_cost()
        + reservoir.packed_input_weights.estimate_cost()
        + reservoir.packed_feedback_weights.estimate_cost()
        + len(reservoir.bias)
    )
    block_count = -(-sequence_count // width)
    is_serial = reservoir.noise != 0 or choose_chunk_count(block_count, step_count * width * step_cost / 8) == 1
    return 1 if is_serial else block_count


def allocate_workspace(reservoir: Any) -> tuple[Array, Array, Array, Array]:
    """Blocks for x, u, y and the next x."""
    bias = reservoir.bias
    u, y = allocate_block(reservoir.u.shape[-1], bias), allocate_block(reservoir.feedback.shape[-1], bias)
    return allocate_block(len(bias), bias), u, y, allocate_block(len(bias), bias)


def update_block(reservoir: Any, x: Array, u: Array, y: Array, h: Array, column_count: int) -> None:
    """`Reservoir.update_state` for blocks. The next state overwrites the drive h; `column_count` columns get noise."""
    W, W_in, W_fb = reservoir.packed_weights, reservoir.packed_input_weights, reservoir.packed_feedback_weights
    terms = W.make_term(x), W_fb.make_term(y), W_in.make_term(u)
    size, width, flat_x, flat_h = len(x), get_block_width(x), x.reshape(-1), h.reshape(-1)
    # With strips of two neurons, one strip's activations are computed while the next strip's loads are pending.
    strip_height = size if reservoir.has_modulation or has_dense_term(terms) else min(2, size)
    compute_drive_rows(reservoir.bias, terms, h, np.intp(0), strip_height)
    add_dense_terms(terms, h)
    reservoir.modulate_drive(h)
    for start in range(0, size, strip_height):
        compute_drive_rows(reservoir.bias, terms, h, start + strip_height, min(start + 2 * strip_height, size))
        for i in range(start, min(start + strip_height, size)):
            leak = reservoir.leak[np.uintp(i)]
            for k in range(width):
                offset = np.uintp(i * width + k)
                flat_h[offset] = flat_x[offset] + leak * (reservoir.activation(flat_h[offset]) - flat_x[offset])
    for i in range(size if reservoir.noise else 0):
        for k in range(column_count):
            flat_h[i * width + k] += reservoir.noise * (2 * reservoir.rng.random() - 1)


def _step_chunk(chunk_index: int, chunk_count: int, reservoir: Any) -> None:
    x, u, y, next_x = allocate_workspace(reservoir)
    width, batch_size = get_block_width(reservoir.bias), len(reservoir.x)
    start_block, stop_block = get_chunk_bounds(chunk_index, chunk_count, -(-batch_size // width))
    for start in range(start_block * width, stop_block * width, width):
        stop = min(start + width, batch_size)
        for port, block in (reservoir.x, x), (reservoir.u, u), (reservoir.feedback, y):
            load_block(port[start:stop], np.intp(0), block)
        update_block(reservoir, x, u, y, next_x, stop - start)
        store_block(next_x, reservoir.x[start:stop])
        for b in range(start, stop):
            concatenate_into(reservoir.x[b], reservoir.u[b], reservoir.features[b])


def step_batch(reservoir: Any) -> None:
    chunk_count = choose_block_chunk_count(reservoir, len(reservoir.x), 1)
    spread(_step_chunk, chunk_count, chunk_count, reservoir)
