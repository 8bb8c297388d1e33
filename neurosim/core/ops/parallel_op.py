"""The base class of ops that use several threads when their work is large enough."""

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, spread
from neurosim.core.model.component import Component


def _run_chunk(chunk_index: int, op: "ParallelOp", argument: int) -> None:
    start, stop = get_chunk_bounds(chunk_index, op.chunk_count, op.item_count)
    op.process_items(start, stop, argument)


class ParallelOp(Component, checked=False):
    """Processes `item_count` independent items, in an estimated `nanoseconds` in total.

    `execution` is a compile-time option, so a serial op compiles no threading code.
    """

    def __init__(self, item_count: int, nanoseconds: float) -> None:
        self.item_count = item_count
        self.chunk_count = choose_chunk_count.py_func(item_count, nanoseconds / max(item_count, 1))  # type: ignore[attr-defined]
        self.execution = "serial" if self.chunk_count == 1 else "parallel"

    def run(self, argument: int) -> None:
        if self.execution == "serial":
            self.process_items(0, self.item_count, argument)
        else:
            spread(_run_chunk, self.chunk_count, self, argument)

    def process_items(self, start: int, stop: int, argument: int) -> None:
        """Process the items with indices in ``range(start, stop)``."""
        raise NotImplementedError
