"""The registers of the dispatch loop."""

from neurosim.core.model.component import Component
from neurosim.core.ops.timing import Timing


class Clock(Component):
    """
    Attributes
    ----------
    tick
        The number of ticks completed.
    row
        The program counter: the index, in execution order, of the table row that is running.
    halt
        Set by an op to end the run after this tick.
    entry_tick
        The first tick to start after Python code last ran, which may have edited any field.
    timing
        The relation of ticks to time. Compiled code doesn't use it.
    """

    def __init__(self, timing: Timing | None = None) -> None:
        self.timing = timing or Timing()
        self.tick = 0
        self.row = 0
        self.halt = False
        self.entry_tick = 0
