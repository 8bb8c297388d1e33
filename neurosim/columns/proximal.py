"""A pooler's synapses from its inputs to its columns."""

import numpy as np
from numpy.typing import ArrayLike

from neurosim.columns import bitmatrix
from neurosim.columns.bitmatrix import flip_bit, set_row, sum_rows
from neurosim.columns.patterns import find_at_least
from neurosim.columns.permanence import MAX_LEVEL, to_level
from neurosim.core.compiler import kernel
from neurosim.core.model.component import Component, replace_field
from neurosim.core.numerics.random_streams import get_random_word
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape

#: The level of an input that is not in a column's pool.
ABSENT = -1


@kernel(checked=False)
def _draw_row(
    counter: int, remaining_inputs: int, remaining: Array, connected_level: int, trim_level: int, row: Array
) -> None:
    """Draw one input's initial levels.

    It joins a column's pool with probability remaining / remaining_inputs, which fills each pool exactly.
    """
    for column in range(min(len(remaining), len(row))):
        bits = get_random_word(0, counter + column)
        is_in_pool = np.int64(bits >> np.uint64(32)) * remaining_inputs >> 32 < remaining[column]
        remaining[column] -= is_in_pool
        uniform = np.int64(bits & np.uint64(0xFFFFFF))
        is_connected = bits & np.uint64(1 << 24) != 0
        value = (
            connected_level + (uniform * (MAX_LEVEL + 1 - connected_level) >> 24)
            if is_connected
            else uniform * connected_level >> 24
        )
        row[column] = (value if value >= trim_level else 0) if is_in_pool else ABSENT


@kernel(checked=False)
def _update_levels(
    levels: Array, pattern: Array, increment: int, decrement: int, connected_level: int, crossed: Array
) -> None:
    """The casts keep the arithmetic in 16 bits, for the widest vectors."""
    gain, loss = np.int16(increment), np.int16(decrement)
    ceiling, threshold = np.int16(MAX_LEVEL - increment), np.int16(connected_level)
    for i in range(min(len(levels), len(pattern), len(crossed))):
        old = levels[i]
        new = np.int16(min(old, ceiling) + gain) if pattern[i] else np.int16(max(old, loss) - loss)
        new = old if old < 0 else new
        levels[i], crossed[i] = new, (old >= threshold) != (new >= threshold)


class ProximalSynapses(Component):
    """`bits` has a bit for each connected synapse, which is all that a pooler needs until it learns.

    `levels`, of shape (columns, inputs), is empty until then, since it can be redrawn from `seed`.
    """

    def __init__(
        self, input_count: int, column_count: int, pool_size: int, connected: float, trim: float, seed: int
    ) -> None:
        self.column_count, self.pool_size, self.seed = column_count, pool_size, seed
        self.connected_level, self.trim_level = to_level(connected), min(to_level(trim), to_level(connected))
        self.bits = bitmatrix.allocate_bit_matrix(input_count, column_count)
        self.levels = np.zeros((0, input_count), np.int16)
        self._rows, self._crossed = np.zeros(input_count, np.int32), np.zeros(input_count, np.uint8)
        self._scratch = np.zeros(bitmatrix.BLOCK, np.uint8)
        _draw_levels(self.seed, pool_size, self.connected_level, self.trim_level, column_count, self.bits, self.levels)

    def compute_overlaps(self, pattern: Array, overlaps: Array) -> None:
        sum_rows(self.bits, find_at_least(pattern, 1, self._rows), overlaps, self._scratch)

    def adapt_column(self, column: int, pattern: Array, increment: float, decrement: float) -> None:
        """Raise a column's permanences on the inputs that are on in `pattern`, and lower them on the rest."""
        _update_levels(
            self.levels[column], pattern, to_level(increment), to_level(decrement), self.connected_level, self._crossed
        )
        for row in find_at_least(self._crossed, 1, self._rows):
            flip_bit(self.bits, row, column)

    def get_levels(self) -> Array:
        if len(self.levels):
            return self.levels
        shape = self.column_count, len(self.bits)
        check_available_memory(
            f"{shape[0]:,} by {shape[1]:,} permanences", 2 * shape[0] * shape[1], "Use a smaller pooler."
        )
        bits, levels = np.empty_like(self.bits), np.empty(shape, np.int16)
        _draw_levels(self.seed, self.pool_size, self.connected_level, self.trim_level, self.column_count, bits, levels)
        return levels

    def grow(self) -> None:
        replace_field(self, "levels", self.get_levels())

    def set_permanences(self, permanences: ArrayLike) -> None:
        values = np.asarray(permanences, float)
        check_shape("permanences", values, (self.column_count, len(self.bits)))
        if (values < 0).any() or (values > 1).any():
            raise BadValueError("permanences must be in [0, 1], or NaN for an input outside the column's pool")
        self.levels = np.where(np.isnan(values), ABSENT, np.rint(values * MAX_LEVEL)).astype(np.int16)
        row = np.full(bitmatrix.pad_column_count(self.column_count), ABSENT, np.int16)
        for packed, levels in zip(self.bits, self.levels.T, strict=True):
            row[: len(levels)] = levels
            set_row(packed, row, self.connected_level)


@kernel
def _draw_levels(
    seed: int, pool_size: int, connected_level: int, trim_level: int, column_count: int, bits: Array, levels: Array
) -> None:
    """Fill `bits` and, unless it is empty, `levels`, which is written a cache line at a time."""
    input_count = len(bits)
    remaining, rows = np.empty(column_count, np.int32), np.empty((32, 8 * bits.shape[1]), np.int16)
    remaining[:], rows[:] = pool_size, ABSENT
    for first in range(0, input_count, len(rows)):
        row_count = min(len(rows), input_count - first)
        for i in range(row_count):
            counter = seed + (first + i) * column_count
            _draw_row(counter, input_count - first - i, remaining, connected_level, trim_level, rows[i])
            set_row(bits[first + i], rows[i], connected_level)
        for column in range(len(levels)):
            for i in range(row_count):
                levels[column, first + i] = rows[i, column]
