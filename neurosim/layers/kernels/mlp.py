"""The forward and backward passes of a sequence of dense layers.

The rows of a batch are processed in tiles that fit in the cache. The forward pass stores the hidden activations in
`hidden_cache`. If that is empty, the backward pass recomputes them, which for a large batch is faster than reading them
from memory.

Narrow layers are parallelised over rows, in chunks that don't depend on the number of threads. Layers that are wide
relative to the batch use BLAS, which has its own threads, or are parallelised over their units if the batch has few
rows.
"""

from typing import NamedTuple

import numpy as np

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.compiler.simd.vectors import get_lane_count, transpose
from neurosim.core.numerics.memory import allocate_aligned
from neurosim.core.util.type_aliases import Array
from neurosim.layers.kernels.activations import add_bias, add_rows, apply_activation, multiply_by_derivative
from neurosim.layers.kernels.gemm import ONE, multiply_matrices
from neurosim.layers.kernels.row_partitioned_matmul import row_partitioned_backward, row_partitioned_forward

#: An MLP is narrow if no layer exceeds these numbers of weights, in total and per row of the batch. Otherwise
#: transposing W would cost more than it saves.
_MAX_NARROW_WEIGHTS, _WEIGHTS_PER_ROW = 2**17, 256
#: Up to this many rows the products are memory-bound, so BLAS's packing and threads only add overhead.
_MAX_PARTITIONED_ROWS = 32
_TILE_ROWS, _WIDE_TILE_ROWS = 64, 1024
#: Each chunk of a backward pass has separate gradients, which must be cleared and summed.
_MAX_CHUNKS, _MIN_CHUNK_ROWS = 32, 128


class _Plan(NamedTuple):
    """The parameters and tiling of one pass. `transposed` holds each layer's Wᵀ if the MLP is narrow, or is empty."""

    sizes: Array
    W: Array
    transposed: Array
    b: Array
    hidden_cache: Array
    activation_code: int
    tile_rows: int
    max_width: int
    hidden_units: int


@kernel(checked=False, inline=True)
def _view_matrix(flat: Array, start: int, row_count: int, columns: int) -> Array:
    return flat[start : start + row_count * columns].reshape((row_count, columns))


@kernel(checked=False)
def _create_plan(sizes: Array, W: Array, b: Array, hidden_cache: Array, activation_code: int, row_count: int) -> _Plan:
    max_width = hidden_units = offset = 0
    is_narrow, max_weights = True, min(_MAX_NARROW_WEIGHTS, _WEIGHTS_PER_ROW * row_count)
    for k in range(1, len(sizes)):
        max_width = max(max_width, sizes[k])
        is_narrow = is_narrow and sizes[k] * sizes[k - 1] <= max_weights
        hidden_units += sizes[k] if k < len(sizes) - 1 else 0
    transposed, lane_count = allocate_aligned(len(W) * is_narrow, W), get_lane_count(W)
    for k in range(1, len(sizes) * is_narrow):
        inputs, outputs = sizes[k - 1], sizes[k]
        for i in range(0, outputs, lane_count):
            for j in range(0, inputs, lane_count):
                rows_left, columns_left = min(lane_count, outputs - i), min(lane_count, inputs - j)
                source, target = offset + i * inputs + j, offset + j * outputs + i
                transpose(W, source, inputs, rows_left, transposed, target, outputs, columns_left)
        offset += inputs * outputs
    tile_rows = max(1, min(row_count, _TILE_ROWS if is_narrow else _WIDE_TILE_ROWS))
    return _Plan(sizes, W, transposed, b, hidden_cache, activation_code, tile_rows, max_width, hidden_units)


@kernel(checked=False)
def _choose_chunks(plan: _Plan, row_count: int, pass_count: int) -> int:
    tile_count = (row_count + plan.tile_rows - 1) // plan.tile_rows
    return (
        choose_chunk_count(tile_count, plan.tile_rows * pass_count * (10 + plan.W.nbytes / 400))
        if len(plan.transposed)
        else 1
    )


@kernel(checked=False)
def _apply_affine(plan: _Plan, weight_offset: int, bias_offset: int, u: Array, h: Array) -> None:
    """h ← u Wᵀ + b, for the layer whose parameters begin at these offsets."""
    inputs, outputs = u.shape[1], h.shape[1]
    if len(plan.transposed):
        transposed = _view_matrix(plan.transposed, weight_offset, inputs, outputs)
        multiply_matrices(u.reshape(-1), inputs, ONE, transposed, plan.b[bias_offset : bias_offset + outputs], h)
        return
    W = _view_matrix(plan.W, weight_offset, outputs, inputs)
    if plan.tile_rows <= _MAX_PARTITIONED_ROWS:
        row_partitioned_forward(weight_offset, W, u, h)
    else:
        np.dot(u, W.T, h)
    add_bias(plan.b[bias_offset : bias_offset + outputs], h)


@kernel(checked=False)
def _forward_hidden(plan: _Plan, u: Array, hidden: Array, compute: bool) -> tuple[Array, int, int]:
    """Return the last layer's input and parameter offsets for one tile. With `compute`, also fill `hidden`."""
    sizes, weight_offset, bias_offset = plan.sizes, 0 * ONE, 0 * ONE
    for k in range(1, len(sizes) - 1):
        h = _view_matrix(hidden, bias_offset * len(u), len(u), sizes[k])
        if compute:
            _apply_affine(plan, weight_offset, bias_offset, u, h)
            apply_activation(plan.activation_code, h)
        u = h
        weight_offset += sizes[k] * sizes[k - 1]
        bias_offset += sizes[k]
    return u, weight_offset, bias_offset


@kernel(checked=False)
def _prepare_chunk(chunk_index: int, chunk_count: int, plan: _Plan, row_count: int) -> tuple[int, int, Array]:
    """A chunk's range of rows, and a buffer for the hidden activations of one tile if they are not cached.

    The range is aligned to tiles, so that the forward and backward passes use the same tiles.
    """
    first, last = get_chunk_bounds(chunk_index, chunk_count, (row_count + plan.tile_rows - 1) // plan.tile_rows)
    buffer = allocate_aligned(0 if len(plan.hidden_cache) else plan.tile_rows * plan.hidden_units, plan.W)
    return first * plan.tile_rows, min(last * plan.tile_rows, row_count), buffer


@kernel(checked=False)
def _forward_chunk(chunk_index: int, chunk_count: int, plan: _Plan, u: Array, x: Array) -> None:
    first, last, buffer = _prepare_chunk(chunk_index, chunk_count, plan, len(u))
    for start in range(first, last, plan.tile_rows):
        stop = start + plan.tile_rows
        hidden = plan.hidden_cache[start * plan.hidden_units :] if len(plan.hidden_cache) else buffer
        last_input, weight_offset, bias_offset = _forward_hidden(plan, u[start:stop], hidden, plan.hidden_units > 0)
        _apply_affine(plan, weight_offset, bias_offset, last_input, x[start:stop])


@kernel(checked=False)
def mlp_forward(
    sizes: Array, W: Array, b: Array, hidden_cache: Array, activation_code: int, u: Array, x: Array
) -> None:
    """x ← the output of layers of these `sizes`, the last of them linear. W and b are flat; b may be empty."""
    plan = _create_plan(sizes, W, b, hidden_cache, activation_code, len(u))
    chunk_count = _choose_chunks(plan, len(u), ONE)
    spread(_forward_chunk, chunk_count, chunk_count, plan, u, x)


@kernel(checked=False)
def _backward_tile(
    plan: _Plan,
    u: Array,
    hidden: Array,
    delta: Array,
    grad_u: Array,
    grad_W: Array,
    grad_b: Array,
    accumulate: bool,
    buffer: Array,
) -> None:
    """The gradients of one tile. They are always added to `grad_b`, and to `grad_W` if `accumulate` is true."""
    sizes, n = plan.sizes, len(u)
    _, weight_offset, bias_offset = _forward_hidden(plan, u, hidden, not len(plan.hidden_cache))
    for k in range(len(sizes) - 1, 0, -1):
        outputs, inputs = sizes[k], sizes[k - 1]
        layer_input = u if k == 1 else _view_matrix(hidden, (bias_offset - inputs) * n, n, inputs)
        W = _view_matrix(plan.W, weight_offset, outputs, inputs)
        layer_grad_W = _view_matrix(grad_W, weight_offset, outputs, inputs)
        result = _view_matrix(buffer, k % 2 * plan.tile_rows * plan.max_width, n, inputs) if k > 1 else grad_u
        add_rows(delta, grad_b[bias_offset : bias_offset + outputs])
        if len(plan.transposed):
            addend = grad_W[weight_offset : weight_offset + W.size * accumulate]
            multiply_matrices(delta.reshape(-1), ONE, outputs, layer_input, addend, layer_grad_W)
            multiply_matrices(delta.reshape(-1), outputs, ONE, W, grad_W[:0], result)
        elif plan.tile_rows <= _MAX_PARTITIONED_ROWS:
            row_partitioned_backward(weight_offset, W, layer_input, delta, result, layer_grad_W)
        else:
            product = np.empty_like(layer_grad_W) if accumulate else layer_grad_W
            np.dot(delta.T, layer_input, product)
            add_rows(product.reshape((1, -1))[: 1 * accumulate], layer_grad_W.reshape(-1))
            if len(result):
                np.dot(delta, W, result)
        if k > 1:
            multiply_by_derivative(plan.activation_code, layer_input, result)
            delta = result
            weight_offset -= inputs * sizes[k - 2]
            bias_offset -= inputs


@kernel(checked=False)
def _backward_chunk(
    chunk_index: int,
    plan: _Plan,
    u: Array,
    grad_x: Array,
    grad_u: Array,
    grad_W: Array,
    chunk_grad_W: Array,
    chunk_grad_b: Array,
) -> None:
    first, last, buffer = _prepare_chunk(chunk_index, len(chunk_grad_b), plan, len(u))
    local_grad_W = chunk_grad_W[chunk_index - 1] if chunk_index else grad_W
    local_grad_b = np.zeros_like(plan.b)
    deltas = allocate_aligned(2 * plan.tile_rows * plan.max_width * (plan.hidden_units > 0), u)
    for start in range(first, last, plan.tile_rows):
        stop = start + plan.tile_rows
        hidden = plan.hidden_cache[start * plan.hidden_units :] if len(plan.hidden_cache) else buffer
        _backward_tile(
            plan,
            u[start:stop],
            hidden,
            grad_x[start:stop],
            grad_u[start:stop],
            local_grad_W,
            local_grad_b,
            start > first,
            deltas,
        )
    for j in range(len(local_grad_b)):
        chunk_grad_b[chunk_index, j] = local_grad_b[j]


@kernel(checked=False)
def mlp_backward(
    sizes: Array,
    W: Array,
    b: Array,
    hidden_cache: Array,
    activation_code: int,
    u: Array,
    grad_x: Array,
    grad_u: Array,
    grad_W: Array,
    grad_b: Array,
) -> None:
    """The gradients of `mlp_forward`. The gradient with respect to u is skipped if `grad_u` has no rows."""
    plan = _create_plan(sizes, W, b, hidden_cache, activation_code, len(u))
    chunk_count = min(_choose_chunks(plan, len(u), 3 * ONE), _MAX_CHUNKS, len(u) // _MIN_CHUNK_ROWS)
    chunk_count = max(1, chunk_count - chunk_count % 2)
    chunk_grad_W = np.empty((chunk_count - 1, len(W)), W.dtype)
    chunk_grad_b = np.empty((chunk_count, len(b)), W.dtype)
    if not len(u):
        grad_W[:] = 0
    grad_b[:] = 0
    spread(_backward_chunk, chunk_count, plan, u, grad_x, grad_u, grad_W, chunk_grad_W, chunk_grad_b)
    add_rows(chunk_grad_W, grad_W)
    add_rows(chunk_grad_b, grad_b)
