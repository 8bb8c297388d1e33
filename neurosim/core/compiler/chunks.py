"""Partitioning of a range of items into the chunks of a `spread` call."""

from neurosim.core.compiler.functions import kernel
from neurosim.core.compiler.threads.thread_pool import MAX_CHUNK_COUNT, MIN_CHUNK_COUNT, MIN_PARALLEL_NANOSECONDS


@kernel(checked=False, inline=True)
def choose_chunk_count(item_count: int, nanoseconds_per_item: float) -> int:
    """The number of chunks for `item_count` items. It is independent of the thread count, so results can be too."""
    relative_cost = item_count * nanoseconds_per_item / MIN_PARALLEL_NANOSECONDS
    if relative_cost >= 1:
        return min(item_count, int(min(max(relative_cost / 2, MIN_CHUNK_COUNT), MAX_CHUNK_COUNT)))
    return 1


@kernel(checked=False, inline=True)
def get_chunk_bounds(chunk_index: int, chunk_count: int, item_count: int) -> tuple[int, int]:
    """The start and stop indices of one chunk."""
    return chunk_index * item_count // chunk_count, (chunk_index + 1) * item_count // chunk_count
