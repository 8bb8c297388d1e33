"""A 0/1 matrix with a row per input and a bit per entry, laid out so that summing some of its rows vectorises.

A row is made of blocks of 64 bytes. Bit b of byte j in a block is its column 64·b + j.
"""

import numpy as np

from neurosim.core.compiler import kernel, prefetch
from neurosim.core.compiler.simd.vectors import load, splat, store
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

_BLOCK_BYTES, _BLOCK_WORDS = 64, 8
#: The number of columns in a block.
BLOCK = 8 * _BLOCK_BYTES


def pad_column_count(column_count: int) -> int:
    return -(-column_count // BLOCK) * BLOCK


def allocate_bit_matrix(row_count: int, column_count: int) -> Array:
    check_available_memory(
        f"A matrix of {row_count:,} by {column_count:,} bits",
        row_count * pad_column_count(column_count) / 4,
        "Use fewer inputs or columns.",
    )
    return np.zeros((row_count, pad_column_count(column_count) // 8), np.uint8)


@kernel(inline=True)
def flip_bit(matrix: Array, row: int, column: int) -> None:
    matrix[row, column // BLOCK * _BLOCK_BYTES + column % _BLOCK_BYTES] ^= 1 << (column % BLOCK // _BLOCK_BYTES)


@kernel(checked=False)
def set_row(packed: Array, values: Array, threshold: int) -> None:
    """Set the bits of a row where `values`, which are padded to full blocks, are at least `threshold`."""
    for block in range(min(len(packed) // _BLOCK_BYTES, len(values) // BLOCK)):
        for j in range(_BLOCK_BYTES):
            byte = 0
            for b in range(8):
                byte |= (values[np.uintp(block * BLOCK + b * _BLOCK_BYTES + j)] >= threshold) << b
            packed[np.uintp(block * _BLOCK_BYTES + j)] = byte


@kernel(checked=False)
def sum_rows(matrix: Array, rows: Array, sums: Array, scratch: Array) -> None:
    """sums ← the column sums of the listed rows. `scratch` is `BLOCK` bytes."""
    sums[:] = 0
    if len(scratch) < BLOCK or not len(matrix):
        return
    words, counts = matrix.view(np.uint64), scratch[:BLOCK].view(np.uint64)  # Processors don't shift single bytes.
    width, last_row = words.shape[1], np.uintp(len(words) - 1)
    zero, ones, nibbles = splat(words, 0), splat(words, 0x1111111111111111), splat(words, 0x0F0F0F0F0F0F0F0F)
    for first in range(0, len(rows), 255):  # The largest count that fits in a byte.
        stop = min(first + 255, len(rows))
        for i in range(first, stop):
            prefetch(np.intp(words.ctypes.data) + 8 * width * rows[i])
        for block in range(min(width // _BLOCK_WORDS, -(-len(sums) // BLOCK))):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = zero
            for group in range(first, stop, 15):  # The largest count that fits in a nibble; a byte holds two.
                n0 = n1 = n2 = n3 = zero
                for i in range(group, min(group + 15, stop)):
                    offset = np.intp(min(np.uintp(rows[np.uintp(i)]), last_row)) * width + block * _BLOCK_WORDS
                    prefetch(np.intp(words.ctypes.data) + 8 * offset + _BLOCK_BYTES)
                    bits = load(words, offset, _BLOCK_WORDS)
                    n0 += bits & ones
                    n1 += bits >> splat(words, 1) & ones
                    n2 += bits >> splat(words, 2) & ones
                    n3 += bits >> splat(words, 3) & ones
                nibble_shift = splat(words, 4)
                s0, s4 = s0 + (n0 & nibbles), s4 + (n0 >> nibble_shift & nibbles)
                s1, s5 = s1 + (n1 & nibbles), s5 + (n1 >> nibble_shift & nibbles)
                s2, s6 = s2 + (n2 & nibbles), s6 + (n2 >> nibble_shift & nibbles)
                s3, s7 = s3 + (n3 & nibbles), s7 + (n3 >> nibble_shift & nibbles)
            for b, vector in enumerate((s0, s1, s2, s3, s4, s5, s6, s7)):
                store(counts, b * _BLOCK_WORDS, _BLOCK_WORDS, vector)
            block_sums = sums[block * BLOCK : (block + 1) * BLOCK]
            for i in range(len(block_sums)):
                block_sums[i] += scratch[i]
