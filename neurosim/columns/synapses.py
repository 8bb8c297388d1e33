"""The temporal memory's inner loops. A segment's `synapses` interleave the source cell and level of each synapse."""

import numpy as np

from neurosim.columns.permanence import MAX_LEVEL
from neurosim.columns.ragged_array import prefetch_items
from neurosim.core.compiler import get_chunk_bounds, kernel, prefetch, spread, thread_count
from neurosim.core.compiler.simd.bits import add_where, popcount
from neurosim.core.compiler.simd.vectors import compare_ge_mask, load, splat, store
from neurosim.core.util.type_aliases import Array

#: The cells' rows are not contiguous, so each is prefetched this many cells ahead.
_PREFETCH_DISTANCE = 4
#: The number of items in a vector.
_LANES = 16
_MIN_SYNAPSES_PER_THREAD = 120_000


@kernel(checked=False)
def count_active_synapses(items: Array, start: Array, length: Array, cells: Array, counts: Array) -> None:
    """For each segment, count its synapses from `cells`. The counts do not depend on the number of threads."""
    if not (len(counts) and len(start) and len(length)):
        return
    synapse_count = 0
    for cell in cells:
        prefetch(np.intp(start.ctypes.data) + cell * start.itemsize)
        synapse_count += length[min(np.uintp(cell), np.uintp(len(length) - 1))]
    # Each chunk after the first has its own counts, which must be cleared and summed.
    chunk_count = max(1, min(thread_count(), synapse_count // max(_MIN_SYNAPSES_PER_THREAD, len(counts) // 8)))
    extra_counts = np.empty((chunk_count - 1, len(counts)), counts.dtype)
    spread(_count_active_synapses_chunk, chunk_count, items, start, length, cells, counts, extra_counts)
    for chunk_index in range(len(extra_counts)):
        for i in range(len(counts)):
            counts[i] += extra_counts[chunk_index, i]


@kernel(checked=False)
def _count_active_synapses_chunk(
    chunk_index: int, items: Array, start: Array, length: Array, cells: Array, first_counts: Array, extra_counts: Array
) -> None:
    begin, end = get_chunk_bounds(chunk_index, len(extra_counts) + 1, len(cells))
    cells, counts = cells[begin:end], extra_counts[chunk_index - 1] if chunk_index else first_counts
    counts[:] = 0
    last_segment, last_row = np.uintp(len(counts) - 1), np.uintp(min(len(start), len(length)) - 1)
    for i in range(-_PREFETCH_DISTANCE, len(cells)):
        if i + _PREFETCH_DISTANCE < len(cells):
            next_cell = min(np.uintp(cells[i + _PREFETCH_DISTANCE]), last_row)
            prefetch_items(items, start[next_cell], length[next_cell])
        if i >= 0:
            cell = min(np.uintp(cells[i]), last_row)
            first = np.uintp(start[cell])
            for j in range(first, min(first + np.uintp(length[cell]), np.uintp(len(items)))):
                counts[min(np.uintp(items[j]), last_segment)] += 1


@kernel(checked=False, inline=True)
def _is_on(active: Array, cell: int) -> int:
    """Return 1 or 0. A comparison would compile to a branch, which the processor can't predict here."""
    return int(np.int64(active[min(np.uintp(cell), np.uintp(len(active) - 1))]) + 255) >> 8


@kernel(checked=False, inline=True)
def count_connected_inputs(synapses: Array, active: Array, connected_level: int) -> int:
    total = 0
    for i in range(len(synapses) // 2 if len(active) else 0):
        total += _is_on(active, synapses[2 * i]) & (synapses[2 * i + 1] >= connected_level)
    return total


@kernel(checked=False, inline=True)
def update_levels(
    synapses: Array, active: Array, active_change: int, inactive_change: int, connected_level: int
) -> tuple[int, int, bool]:
    """Change each level. Return the counts of active sources and connected synapses, and whether any level is ≤ 0."""
    # Vectors compare only as unsigned, so the levels are temporarily offset by MAX_LEVEL.
    items = synapses[: len(synapses) & -2].view(np.uint32)
    input_count = connected_count = zero_mask = 0
    for first in range(0, len(items) if len(active) else 0, _LANES):
        remaining, active_mask = len(items) - first, 0
        for lane in range(0, _LANES, 2):
            active_mask |= _is_on(active, synapses[np.uintp(min(first + lane, len(items) - 2))]) << lane + 1
        level_mask = np.uint16(0xAAAA & (1 << min(remaining, _LANES)) - 1)
        new = add_where(level_mask, load(items, first, remaining), splat(items, MAX_LEVEL + inactive_change))
        new = add_where(np.uint16(active_mask & level_mask), new, splat(items, active_change - inactive_change))
        saturated = np.uint16(compare_ge_mask(new, splat(items, 2 * MAX_LEVEL)) & level_mask)
        new = add_where(saturated, new, splat(items, 2 * MAX_LEVEL) - new)
        store(items, first, remaining, add_where(level_mask, new, splat(items, -MAX_LEVEL)))
        input_count += popcount(active_mask & level_mask)
        connected_mask = np.int64(compare_ge_mask(new, splat(items, MAX_LEVEL + connected_level)))
        connected_count += popcount(connected_mask & level_mask)
        zero_mask |= int(np.int64(compare_ge_mask(splat(items, MAX_LEVEL), new)) & level_mask)
    return input_count, connected_count, zero_mask != 0


@kernel(checked=False)
def find_index(items: Array, value: int) -> int:
    """The index of an item that occurs exactly once. The loop has no early exit, so it vectorises."""
    index = np.int32(0)
    for i in range(len(items)):
        index = np.int32(index | (np.int32(i) if items[i] == np.int32(value) else np.int32(0)))
    return int(index)
