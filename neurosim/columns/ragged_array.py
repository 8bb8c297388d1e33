"""A ragged array of integers whose rows grow and shrink, and the resizing of array fields."""

import numpy as np

from neurosim.core.compiler import kernel, prefetch
from neurosim.core.model.component import Component, get_raw_fields, replace_field
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

_MIN_ROW_CAPACITY = 16


def compute_capacity(required: int, minimum: int) -> int:
    """The next capacity of an array. Each growth relinks the network, so a small array grows fourfold."""
    return max(minimum, 2 * required, min(4 * required, 256 * minimum))


def _allocate_zeros(length: int, dtype_example: Array) -> Array:
    check_available_memory(
        "The enlarged array", length * dtype_example.itemsize, "Lower the limits on segments and synapses."
    )
    return np.zeros(length, dtype_example.dtype)


def resize_fields(component: Component, length: int, *names: str) -> None:
    """Zero-pad the fields `names` to `length`. If memory runs out, none is changed."""
    resized = {name: _allocate_zeros(length, get_raw_fields(component)[name]) for name in names}
    for name, array in resized.items():
        old = get_raw_fields(component)[name][:length]
        array[: len(old)] = old
        replace_field(component, name, array)


@kernel(checked=False, inline=True)
def copy_items(source: Array, target: Array) -> None:
    for i in range(min(len(source), len(target))):
        target[i] = source[i]


@kernel(checked=False, inline=True)
def prefetch_items(items: Array, start: int, length: int) -> None:
    for i in range(0, min(length, 256), 16):  # The hardware prefetcher loads the rest of a long row.
        prefetch(np.intp(items.ctypes.data) + (start + i) * items.itemsize)


@kernel
def _compact_rows(items: Array, start: Array, length: Array, capacity: Array, packed: Array) -> int:
    used = 0
    for row in range(len(start)):
        copy_items(items[start[row] : start[row] + length[row]], packed[used:])
        start[row] = used
        used += capacity[row]
    return used


class RaggedArray(Component):
    """Row r is ``items[start[r]:][:length[r]]``. A row that exceeds `capacity[r]` moves to the end of `items`."""

    def __init__(self, row_count: int) -> None:
        self.items, self.used = np.zeros(0, np.int32), 0
        self.start = np.zeros(row_count, np.int64)
        self.length, self.capacity = np.zeros(row_count, np.int32), np.zeros(row_count, np.int32)

    def get_row(self, row: int) -> Array:
        return self.items[self.start[row] : self.start[row] + self.length[row]]

    def prefetch_row(self, row: int) -> None:
        """Start loading a row into the processor cache."""
        prefetch_items(self.items, self.start[row], self.length[row])

    def extend_row(self, row: int, extra: int) -> int:
        """Extend a row by `extra` items, and return the index of the first in `items`."""
        length = self.length[row]
        if length + extra > self.capacity[row]:
            copy_items(self.get_row(row), self.items[self.used :])
            self.start[row] = self.used
            self.capacity[row] = max(2 * self.capacity[row], length + extra, _MIN_ROW_CAPACITY)
            self.used += int(self.capacity[row])
        self.length[row] = length + extra
        return self.start[row] + length

    def get_required_capacity(self, row: int, extra: int) -> int:
        """An upper bound on the free items used in extending a row by `extra`, in any number of calls."""
        length = self.length[row] + extra
        return 0 if length <= self.capacity[row] else 4 * length + _MIN_ROW_CAPACITY

    def get_free_count(self) -> int:
        return len(self.items) - self.used

    def reserve_capacity(self, free_count: int) -> None:
        """Unless `free_count` items and a margin are free, remove the gaps left by moved rows and enlarge `items`."""
        if self.get_free_count() < free_count + self.used // 4:
            packed = _allocate_zeros(compute_capacity(int(self.capacity.sum()) + free_count, 2**16), self.items)
            self.used = _compact_rows(self.items, self.start, self.length, self.capacity, packed)
            replace_field(self, "items", packed)
