"""Kernels on one spin state. The equivalent NumPy expressions would allocate, or take longer to compile.

During an update, a state and its fields are zero-padded to `pad_size` entries, so that no loop has a remainder.
"""

import numpy as np

from neurosim.core.compiler import kernel, make_array_view
from neurosim.core.compiler.simd.bits import add_where, load_as, popcount
from neurosim.core.compiler.simd.vectors import compare_ge_mask, get_lane_count, load, splat, store, trailing_zeros
from neurosim.core.util.type_aliases import Array

#: Values for the `dtype_example` of `reinterpret_array`.
INT8, UINT8, INT16, INT32, UINT32, UINT64, FLOAT64 = (np.zeros(1, code) for code in "bBhiIQd")


def pad_size(size: int) -> int:
    """Round up to a multiple of 64, the number of spins in a vector of bytes and in a word of bits."""
    return (size + 63) // 64 * 64


@kernel(checked=False, inline=True)
def reinterpret_array(array: Array, start: int, size: int, dtype_example: Array) -> Array:
    """View `size` entries of the dtype of `dtype_example`, from `array[start]` on. `array` must outlive the view.

    The view has no owner, because reference counting is atomic and would take half the time of a small system.
    """
    return make_array_view(np.intp(array.ctypes.data) + start * array.itemsize, size, dtype_example)


@kernel(checked=False)
def allocate_zeros(size: int, dtype_example: Array) -> Array:
    zeros = np.empty(size, dtype_example.dtype)
    for i in range(size):
        zeros[i] = 0
    return zeros


@kernel(checked=False)
def allocate_workspace(size: int, caches: Array, scratch_size: int) -> tuple[Array, ...]:
    """Allocate a zeroed buffer, and return it with views that are valid until `release_workspace(buffer)`.

    The views are three padded states, two float64 rows, two uint32 rows, a cache and int32 scratch.
    """
    n, cache_size = pad_size(size), caches.shape[1]
    scratch_offset = 27 * n + pad_size(cache_size * caches.itemsize)
    buffer = allocate_zeros(scratch_offset + 4 * scratch_size + 64, INT8)
    offset = int(-np.intp(buffer.ctypes.data) % 64)  # Vectors that straddle cache lines are slow.
    return (
        buffer,
        reinterpret_array(buffer, offset, n, INT8),
        reinterpret_array(buffer, offset + n, n, INT8),
        reinterpret_array(buffer, offset + 2 * n, n, INT8),
        reinterpret_array(buffer, offset + 3 * n, n, FLOAT64),
        reinterpret_array(buffer, offset + 11 * n, n, FLOAT64),
        reinterpret_array(buffer, offset + 19 * n, n, UINT32),
        reinterpret_array(buffer, offset + 23 * n, size, UINT32),
        reinterpret_array(buffer, offset + 27 * n, cache_size, caches),
        reinterpret_array(buffer, offset + scratch_offset, scratch_size, INT32),
    )


@kernel(checked=False)
def release_workspace(buffer: Array) -> None:
    """Keep `buffer` alive up to this call. Compiled code frees an array after its last use."""


@kernel(checked=False)
def load_row(rows: Array, row: int, s: Array) -> None:
    n = rows.shape[1]
    for i in range(0, n, 64):
        store(s, i, 64, load(rows, row * n + i, n - i))


@kernel(checked=False)
def store_row(s: Array, rows: Array, row: int) -> None:
    n = rows.shape[1]
    for i in range(0, n, 64):
        store(rows, row * n + i, n - i, load(s, i, 64))


@kernel(checked=False)
def store_widened_row(s: Array, rows: Array, row: int) -> None:
    n = rows.shape[1]
    for i in range(0, n, get_lane_count(rows)):
        store(rows, row * n + i, n - i, load_as(rows, s, i, get_lane_count(rows)))


@kernel(checked=False, inline=True)
def pack_word(s: Array, w: int) -> np.uint64:
    """Pack the 64 spins from index 64·w on into a word, with a set bit for −1. `s` needs no padding."""
    state_bytes = reinterpret_array(s, 0, len(s), UINT8)
    return np.uint64(compare_ge_mask(load(state_bytes, 64 * w, len(s) - 64 * w), splat(state_bytes, 128)))


@kernel(checked=False)
def shift_states(previous: Array, s: Array, updated: Array) -> bool:
    """previous, s ← s, updated. Return whether `updated` equals the old `previous`, which is zero if unknown."""
    mismatch = np.uint64(previous[0] == 0)
    for w in range(len(s) // 64):
        mismatch |= pack_word(previous, w) ^ pack_word(updated, w)
        store(previous, 64 * w, 64, load(s, 64 * w, 64))
        store(s, 64 * w, 64, load(updated, 64 * w, 64))
    return bool(mismatch == 0)


@kernel(checked=False)
def find_differences(a: Array, b: Array, sites: Array) -> int:
    """Write the indices at which two states differ into `sites`, and return their count."""
    count = 0
    for w in range(len(a) // 64):
        mismatch = pack_word(a, w) ^ pack_word(b, w)
        while mismatch:
            sites[count] = 64 * w + np.intp(trailing_zeros(mismatch))
            mismatch &= mismatch - np.uint64(1)
            count += 1
    return count


@kernel(checked=False)
def apply_sign_rule(s: Array, fields: Array, bias: Array, tie_tolerance: float, out: Array) -> int:
    """out ← sign(fields + bias), or s where that sum is within `tie_tolerance` of zero. Return the flip count."""
    flip_count = np.int32(0)
    for i in range(len(s)):
        should_flip = s[i] * (fields[i] + bias[i]) < -tie_tolerance
        out[i] = -s[i] if should_flip else s[i]
        flip_count = np.int32(flip_count + should_flip)
    return int(flip_count)


@kernel(checked=False)
def apply_integer_sign_rule(s: Array, fields: Array, out: Array) -> int:
    """`apply_sign_rule` for int32 fields and no bias, 64 spins at a time."""
    h, flip_count = reinterpret_array(fields, 0, len(s), UINT32), 0
    for start in range(0, len(s), 64):
        negative = nonzero = np.uint64(0)
        for j in range(0, 64, 16):
            values = load(h, start + j, 16)
            negative |= compare_ge_mask(values, splat(h, 2**31)) << np.uint64(j)
            nonzero |= compare_ge_mask(values, splat(h, 1)) << np.uint64(j)
        spins, should_flip = load(s, start, 64), (negative ^ pack_word(s, start // 64)) & nonzero
        store(out, start, 64, add_where(should_flip, spins, splat(s, 0) - spins - spins))
        flip_count += int(np.intp(popcount(should_flip)))
    return flip_count


@kernel(checked=False, fastmath=True)
def compute_dot_product(s: Array, h: Array) -> float:
    result = 0.0
    for i in range(len(s)):
        result += s[i] * np.float64(h[i])
    return result
