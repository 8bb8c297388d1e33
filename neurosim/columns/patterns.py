"""Sparse patterns as index arrays and as 0/1 arrays, and the kernels that select their elements.

The unchecked kernels of this family stay within bounds for any array contents, since a user can edit any field.
"""

import math
from collections.abc import Set

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import kernel
from neurosim.core.compiler.simd.vectors import compare_ge_mask, get_lane_count, load, splat, trailing_zeros
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_finite_array, validate_int


def _to_integer_array(name: str, indices: ArrayLike) -> Array:
    array = validate_finite_array(name, list(indices) if isinstance(indices, Set) else indices)
    if array.dtype == bool or not array.ndim:
        raise InvalidTypeError(f"{name} must list the indices of the active bits")
    return array if array.dtype == np.int64 else validate_finite_array(name, array, np.int64)


def validate_indices(name: str, indices: ArrayLike, size: int) -> Array:
    """Return `indices` sorted along the last axis, on which they must be distinct and in range(size)."""
    ordered = np.sort(_to_integer_array(name, indices))
    if (out_of_range := ordered[(ordered < 0) | (ordered >= size)]).size:
        raise BadValueError(f"{name} holds the index {out_of_range[0]}, but indices run from 0 to {size - 1}")
    if (duplicates := ordered[..., 1:][ordered[..., 1:] == ordered[..., :-1]]).size:
        raise BadValueError(f"{name} holds the index {duplicates[0]} twice; it must list each active bit once")
    return ordered


def dense(indices: ArrayLike, size: int) -> Array:
    """Return the uint8 0/1 array of shape (..., size) in which the bits at `indices` are 1.

    Parameters
    ----------
    indices
        A set, or shape (..., active). Along the last axis they must be distinct and in range(size).
    size
        The number of bits.
    """
    size = validate_int("size", size, 1)
    array = _to_integer_array("indices", indices).copy()  # Contiguous and writable, so that one kernel serves.
    rows = math.prod(array.shape[:-1])
    check_available_memory("The 0/1 array", rows * size, "Convert fewer patterns at a time.")
    bits = np.zeros((*array.shape[:-1], size), np.uint8)
    if not _set_bits(array.reshape(rows, array.shape[-1]), bits.reshape(rows, size)):
        validate_indices("indices", indices, size)  # It raises the specific error.
    return bits


@kernel(checked=False)
def _set_bits(indices: Array, bits: Array) -> bool:
    """Set each row's bits, and return whether all indices were distinct within their row and in range."""
    for row in range(len(indices)):
        for i in range(indices.shape[1]):
            index = np.uintp(indices[row, i])
            if index >= np.uintp(bits.shape[1]) or bits[row, index]:
                return False
            bits[row, index] = 1
    return True


def random_sequences(count: int, length: int, size: int = 2048, active: int = 40, *, rng: Seed = None) -> Array:
    """Draw independent random patterns, as sorted indices of shape (count, length, active).

    Parameters
    ----------
    count, length
        The numbers of sequences, and of patterns in each.
    size, active
        The numbers of bits in a pattern, and of active bits.
    rng
        A seed or a NumPy generator.
    """
    shape, size = (validate_int("count", count, 1), validate_int("length", length, 1)), validate_int("size", size, 1)
    if (active := validate_int("active", active, 1)) > size:
        raise BadValueError(f"active={active} exceeds size={size}")
    check_available_memory("The sequences", 8 * shape[0] * shape[1] * active, "Reduce count or length.")
    draw, patterns = spawn_generator(rng).choice, np.empty((*shape, active), np.int64)
    for pattern in patterns.reshape(-1, active):
        pattern[:] = draw(size, active, replace=False, shuffle=False)
    patterns.sort()
    return patterns


@kernel(checked=False)
def find_at_least(values: Array, threshold: int, out: Array) -> Array:
    """Return the indices at which the unsigned `values` are at least `threshold` ≥ 1, as a slice of `out`."""
    count, size, thresholds = 0, min(len(values), len(out)), splat(values, threshold)
    if 0 < values.dtype.type(threshold) == threshold:  # Otherwise no value reaches it, or the padding does.
        for start in range(0, size, get_lane_count(values)):
            is_full_vector = start + get_lane_count(values) <= size  # Then the load needs no mask.
            vector = (
                load(values, start, get_lane_count(values)) if is_full_vector else load(values, start, size - start)
            )
            mask = compare_ge_mask(vector, thresholds)
            while mask:
                out[np.uintp(count)] = start + np.int64(trailing_zeros(mask))
                count += 1
                mask &= mask - np.uint64(1)
    return out[:count]


@kernel(checked=False)
def mark_highest(scores: Array, k: int, marks: Array) -> int:
    """Set `marks` to 1 at the `k` highest positive scores, and return their count. A tie selects the lowest index.

    It bisects for the cutoff in passes that vectorise, since positive floats have the order of their bit patterns.
    """
    keys = scores[: len(marks)].view(np.int64)
    low, high, middle = 0, 2**63 - 1, 0
    while low < high:
        count_above, below, above = 0, low, high
        for i in range(len(keys)):
            count_above += keys[i] > middle
            above = min(above, keys[i] if keys[i] > middle else high)
            below = max(below, low if keys[i] > middle else keys[i])
        if count_above == k:
            low = high = middle
        elif count_above > k:
            low = above
        else:
            high = below
        middle = low + (high - low) // 2
    marked_count = 0
    for i in range(len(keys)):
        marks[i] = keys[i] > low
        marked_count += keys[i] > low
    for i in range(len(keys) if low else 0):
        if marked_count >= k:
            break
        if keys[i] == low:
            marks[i] = 1
            marked_count += 1
    return marked_count
