"""The implementation of `Reservoir.scan`: many sequences of equal length, each from x = 0."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import cast_like, choose_chunk_count, get_chunk_bounds, kernel, spread, thread_count
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_finite_array, validate_int
from neurosim.reservoirs.batch_kernels import (
    allocate_block,
    allocate_workspace,
    choose_block_chunk_count,
    load_block,
    store_block,
    update_block,
)
from neurosim.reservoirs.packed_matmul import borrow_flat, get_block_width
from neurosim.reservoirs.packed_matrix import get_slice_height
from neurosim.reservoirs.vector_kernels import add_vector, concatenate_into, is_all_finite

#: The maximum number of leading steps with zero input that are computed once for all sequences.
_MAX_SHARED_STEPS = 256


@kernel(checked=False)
def _count_leading_zero_rows(u: Array, max_count: int) -> Array:
    """For each sequence, the number of its first steps, up to `max_count`, whose input is zero."""
    counts = np.full(len(u), max_count)
    for b in range(len(u)):
        for t in range(max_count):
            has_input = False
            for i in range(u.shape[2]):
                has_input |= u[b, t, i] != 0
            if has_input:
                counts[b] = t
                break
    return counts


def _pack_chunk(chunk_index: int, chunk_count: int, u: Array, order: Array, packed: Array) -> None:
    for b in range(*get_chunk_bounds(chunk_index, chunk_count, len(u))):
        sequence = u[order[b]]
        for t in range(u.shape[1]):
            for i in range(u.shape[2]):
                packed[b, np.uintp(t * u.shape[2] + i)] = sequence[t, i]


@kernel(checked=False)
def _pack_sequences(u: Array, order: Array) -> Array:
    """One contiguous row per sequence, in `order`, so that other strides of u don't recompile `scan_blocks`."""
    length = u.shape[1] * u.shape[2]
    packed, chunk_count = np.empty((len(u), length), u.dtype), choose_chunk_count(len(u), length / 4)
    spread(_pack_chunk, chunk_count, chunk_count, u, order, packed)
    return packed


@kernel(checked=False, inline=True)
def _fill_row(block: Array, i: int, value: float) -> None:
    for k in range(get_block_width(block)):
        block[np.uintp(i), k] = value


@kernel(checked=False)
def _initialise_blocks(trajectory: Array, x: Array, total: Array) -> None:
    """Set each column of x to the trajectory's last state, and each column of `total` to the sum of its states."""
    for i in range(len(x)):
        _fill_row(x, i, trajectory[-1, i])
    for i in range(len(total)):
        value = cast_like(x, 0)
        for t in range(len(trajectory)):
            value += trajectory[t, i]
        _fill_row(total, i, value)


@kernel(checked=False)
def _accumulate_block(total: Array, x: Array) -> None:
    """total += x, unless `total` is empty."""
    add_vector(borrow_flat(total), borrow_flat(x)[: total.size])


@kernel(checked=False)
def _store_window(block: Array, divisor: int, buffer: Array, result: Array, indices: Array, window: int) -> bool:
    """result[indices[b], window] ← block[:, b] / divisor. Returns whether all these values are finite."""
    rows = buffer.reshape(block.shape[1], len(block))[: len(indices)]
    store_block(block, rows)
    for b in range(len(rows)):
        row, target = rows[b], result[indices[b], window]
        for i in range(len(row)):
            target[i] = row[i] / cast_like(row, divisor)
    return is_all_finite(rows.reshape(-1))


def _scan_chunk(chunk_index: int, reservoir: Any, job: tuple[Any, ...], result: Array, is_finite: Array) -> None:
    is_mean, packed, order, zero_counts, trajectory, bounds = job
    x, u, y, next_x = allocate_workspace(reservoir)
    total, width = allocate_block(result.shape[2] * is_mean, result), get_block_width(result)
    y[:] = 0
    start_block, stop_block = get_chunk_bounds(chunk_index, len(is_finite), -(-len(result) // width))
    for start in range(start_block * width, stop_block * width, width):
        indices, skipped_steps = order[start : start + width], zero_counts[order[start]]
        _initialise_blocks(trajectory[: 1 + skipped_steps], x, total)
        for window in range(result.shape[1]):
            for t in range(max(skipped_steps, bounds[window]), bounds[window + 1]):
                load_block(packed[start : start + width], t * len(u), u)
                update_block(reservoir, x, u, y, next_x, len(indices))
                x, next_x = next_x, x
                _accumulate_block(total, x)
            divisor = bounds[window + 1] - bounds[window] if is_mean else 1
            if not _store_window(total if is_mean else x, divisor, next_x, result, indices, window):
                is_finite[chunk_index] = False
            total[:] = 0


def scan_blocks(
    reservoir: Any, is_mean: bool, packed: Array, order: Array, zero_counts: Array, bounds: Array, result: Array
) -> bool:
    """Fill result[sequence, window], and return whether it is finite.

    Until its first nonzero input, every sequence follows the zero-input trajectory, which is computed once. `order`
    sorts the sequences by `zero_counts`, so each block can start at the first nonzero input of its first sequence.
    """
    width, size, dtype = get_block_width(result), result.shape[2], result.dtype
    trajectory = np.zeros((1 + zero_counts[order[(len(result) - 1) // width * width]], size), dtype)
    u, y = np.zeros(reservoir.u.shape[-1], dtype), np.zeros(reservoir.feedback.shape[-1], dtype)
    x, h = np.zeros(size, dtype), np.empty(size, dtype)
    for t in range(1, len(trajectory)):
        reservoir.update_state(x, u, y, h)
        concatenate_into(x, u[:0], trajectory[t])
    is_finite = np.ones(choose_block_chunk_count(reservoir, len(result), bounds[-1]), np.bool_)
    job = is_mean, packed, order, zero_counts, trajectory, bounds
    spread(_scan_chunk, len(is_finite), reservoir, job, result, is_finite)
    return bool(is_finite.all())


def validate_arguments(reservoir: Any, sequences: ArrayLike, windows: int, keep: str) -> tuple[Array, Array, bool]:
    """The sequences, the windows + 1 step indices that bound the windows, and whether `keep` is "mean"."""
    u = validate_finite_array("sequences", sequences, reservoir.x.dtype).view()
    is_mean = lookup_option("keep", keep, {"last": False, "mean": True})
    if u.ndim != 3 or u.shape[2] != reservoir.u.shape[-1]:
        raise BadValueError(f"sequences must have shape (count, time, {reservoir.u.shape[-1]}), not {u.shape}")
    if (windows := validate_int("windows", windows, 1)) > u.shape[1]:
        raise BadValueError(f"windows={windows} exceeds the sequence length, sequences.shape[1]={u.shape[1]}")
    u.flags.writeable = False  # Writable and read-only arguments then share one compilation.
    return u, np.arange(windows + 1) * u.shape[1] // windows, is_mean


def scan_sequences(
    reservoir: Any, compiled_scan_blocks: Callable[..., bool], sequences: ArrayLike, windows: int, keep: str
) -> Array:
    u, bounds, is_mean = validate_arguments(reservoir, sequences, windows, keep)
    size, step_count, window_count = reservoir.x.shape[-1], u.shape[1], len(bounds) - 1
    byte_count = len(u) * window_count * size * u.itemsize
    check_available_memory("the array of all states", byte_count, "Pass fewer sequences per call.")
    result = np.empty((len(u), window_count, size), u.dtype)
    max_shared_steps = 0 if reservoir.noise else min(step_count // window_count, _MAX_SHARED_STEPS)
    # Chunks limit the size of the packed copy of u, and the latency of Ctrl-C.
    width = 4 * get_slice_height(u.dtype)
    chunk_size = width * max(4 * thread_count(), 2**27 // (width * step_count * (size + 16 * u.shape[2])))
    for start in range(0, len(u), chunk_size):
        chunk = slice(start, start + chunk_size)
        zero_counts = _count_leading_zero_rows(u[chunk], max_shared_steps)
        order = np.argsort(zero_counts, kind="stable")
        if not compiled_scan_blocks(
            is_mean, _pack_sequences(u[chunk], order), order, zero_counts, bounds, result[chunk]
        ):
            validate_finite_array("the result", result[: chunk.stop])
    return result
