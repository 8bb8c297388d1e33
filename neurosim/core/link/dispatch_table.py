"""A plan as a table of machine addresses, and the single compiled loop that executes any such table."""

import re
from typing import Any

import numpy as np

from neurosim.core.compiler import Compiler, call_address, kernel, prefetch, read_flag
from neurosim.core.link.connection_lowering import ScheduledCall
from neurosim.core.link.neighbours import describe_read_only
from neurosim.core.link.plan import Plan
from neurosim.core.model.binding import bind_component
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.ops.clock import Clock
from neurosim.core.util.errors import CompileError
from neurosim.core.util.type_aliases import Array

#: The columns. A CODE of 0 marks a call in Python, a PERIOD of 0 marks an unconditional row, and GATE is the address
#: of a bool, or 0.
CODE, FRAME, ARGUMENT, PERIOD, GATE = COLUMNS = range(5)
#: Under a random order, the number of rows between the prefetch of a row's data and its execution.
_PREFETCH_DISTANCE = 8
#: Matches the compiler's errors about a write to a read-only array, or the in-place method in the line that they quote.
_WRITE_ERROR = re.compile(r"read-?only|writeable|\.(?:fill|partition|sort)\(")


class DispatchLoop(Component, checked=False):
    """Runs rows from ``clock.row`` up to `stop_index`. If that is the table's end, it repeats until `stop_tick`.

    Both are indices into `sequence`, which lists the rows in execution order. At a row that calls Python it returns
    early, with `needs_python` set.
    """

    table: Array
    sequence: Array

    def __init__(self, clock: Clock, table: Array, sequence: Array, *, is_random: bool) -> None:
        self.clock, self.stop_index, self.needs_python = clock, len(table), False
        self.order = "random" if is_random else "fixed"
        get_raw_fields(self).update(table=table, sequence=sequence)  # Not copied: other objects modify them.

    def run(self, stop_tick: int) -> None:
        clock, table, stop_index = self.clock, self.table, np.uintp(self.stop_index)
        self.needs_python, clock.entry_tick = False, clock.tick + (clock.row > 0)
        while clock.tick < stop_tick:
            for index in range(np.uintp(clock.row), stop_index):
                row = self.fetch_row(index) if self.order == "random" else index
                if table[row, PERIOD] and not self.is_due(table[row, PERIOD], table[row, GATE]):
                    continue
                clock.row = index
                if not table[row, CODE]:
                    self.needs_python = True
                    return
                call_address(table[row, CODE], table[row, FRAME], table[row, ARGUMENT])
            if stop_index < len(table):
                return
            clock.row = 0
            clock.tick += 1
            if clock.halt:
                return

    def fetch_row(self, index: Any) -> Any:
        """Return ``sequence[index]``, and prefetch for later rows, since the hardware can't predict a random order."""
        if index + np.uintp(2 * _PREFETCH_DISTANCE) < len(self.sequence):
            prefetch(self.table[self.sequence[index + np.uintp(2 * _PREFETCH_DISTANCE)]].ctypes.data)
            later_row = self.sequence[index + np.uintp(_PREFETCH_DISTANCE)]
            prefetch(self.table[later_row, ARGUMENT] or self.table[later_row, FRAME])
        return np.uintp(self.sequence[index])

    def is_due(self, period: int, gate: int) -> bool:
        return (period == 1 or self.clock.tick % period == 0) and (gate == 0 or read_flag(gate))


@kernel(checked=False)
def call_method(code: int, frame: int, argument: int) -> None:
    call_address(code, frame, argument)


def call_op(compiler: Compiler, op: Component, method: str) -> None:
    """Call a compiled method of `op` from Python. If it is ``run``, its argument is 0."""
    binding = bind_component(op)
    call_method(compiler.get_address(binding.layout, method, argument=method == "run"), binding.address, 0)


def build_row(call: ScheduledCall, compiler: Compiler, is_interpreted: bool) -> tuple[int, ...]:
    """Return the table row of `call`. With `is_interpreted`, the methods of the network's components run in Python."""
    owner, method, argument, period, gate = call
    code = frame = gate_address = 0
    if not isinstance(owner, str):
        cls = type(owner)
        if cls.__schema__.is_compiled and not (is_interpreted and argument is None):
            binding = bind_component(owner)
            frame = binding.address
            try:
                code = compiler.get_address(binding.layout, method, argument=argument is not None)
            except CompileError as error:
                if cls.__schema__.neighbour_fields and _WRITE_ERROR.search(str(error)):
                    error.args = (f"{error}\n{describe_read_only(owner)}",)
                raise
        gate_address = get_raw_fields(owner)[gate].ctypes.data if gate else 0
    return code, frame, argument or 0, period if gate or period > 1 else 0, gate_address


class DispatchTable:
    """The rows of a plan, which every run with the same fed and clamped ports shares."""

    def __init__(self, plan: Plan, is_interpreted: bool) -> None:
        self.plan, self.is_interpreted = plan, is_interpreted
        self.calls = [call for calls in plan.stages.values() for call in calls]
        self.stages = [stage for stage, calls in plan.stages.items() for _ in calls]
        compiler, revision = plan.linked.compiler, plan.linked.compiler.revision
        rows = [build_row(call, compiler, is_interpreted) for call in self.calls]
        if compiler.revision != revision:  # A global has changed, and the first rows may have its old value.
            rows = [build_row(call, compiler, is_interpreted) for call in self.calls]
        self.rows = np.array(rows, np.intp).reshape(len(rows), len(COLUMNS))
        #: The row index of each placeholder, by name.
        self.placeholders = {call.owner: i for i, call in enumerate(self.calls) if isinstance(call.owner, str)}
