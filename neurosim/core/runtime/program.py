"""Executes a dispatch table: calls its Python rows, and tracks the position in the tick."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from neurosim.core.link.connection_lowering import ScheduledCall
from neurosim.core.link.dispatch_table import (
    CODE,
    COLUMNS,
    DispatchLoop,
    DispatchTable,
    build_row,
    call_method,
    call_op,
)
from neurosim.core.link.neighbours import call_read_only
from neurosim.core.link.plan import END, SHUFFLE, START, Stage
from neurosim.core.model.assignment import interpreted_step
from neurosim.core.model.binding import bind_component
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.ops.checks import Check
from neurosim.core.ops.shuffle import Shuffle
from neurosim.core.util.errors import BadValueError, BoundsError, NeedsRoom, NeurosimError

#: The phase of the marker in `Program.completed_stages` that skips a component added in this tick.
ADDED = "added"
#: Wraps the call of a component's method, as ``pdb.runcall`` does.
Caller = Callable[[Callable[[], None]], object]


class _NoOp(Component):
    def run(self, _: int) -> None:
        pass


class Program:
    """A dispatch table with `placeholder_ops` in its placeholders, and with `end_ops` appended as the tick's end.

    `completed_stages` holds the stages that have run in an unfinished tick. Unlike row indices, stages keep
    their meaning in the next program, so a tick can continue after an edit, an error or a pause.
    """

    def __init__(
        self,
        table: DispatchTable,
        placeholder_ops: Mapping[str, Component],
        end_ops: Sequence[Component],
        completed_stages: set[Stage],
    ) -> None:
        self.linked, self.completed_stages = table.plan.linked, completed_stages
        compiler, clock = self.linked.compiler, self.linked.clock
        end_ops = end_ops or [_NoOp()]  # The end of the tick must have a row.
        self._calls = [*table.calls, *map(ScheduledCall, end_ops)]
        self._stages = [*table.stages, *[END] * len(end_ops)]
        self._rows = np.empty((len(self._calls), len(COLUMNS)), np.intp)
        self._rows[: len(table.rows)] = table.rows
        for index in range(len(table.rows), len(self._rows)):
            self._rows[index] = build_row(self._calls[index], compiler, table.is_interpreted)
        for name, op in placeholder_ops.items():
            self._fill_placeholder(table, name, op)
        self._sequence = np.arange(len(self._rows), dtype=np.uint32)
        self._shuffle: Shuffle | None = None
        self._last_position: object = None
        self._next_index = 0
        self._interception: tuple[ScheduledCall, Caller] | None = None
        if self.linked.random_order_state:
            bounds = np.cumsum([table.placeholders[SHUFFLE] + 1, *table.plan.step_call_counts]).tolist()
            self._shuffle = Shuffle(self.linked.random_order_state, self._sequence, bounds)
            self._fill_placeholder(table, SHUFFLE, self._shuffle)
        self.has_python = not self._rows[:, CODE].all()
        loop = DispatchLoop(clock, self._rows, self._sequence, is_random=self._shuffle is not None)
        self._loop = bind_component(loop)
        self._code = compiler.get_address(self._loop.layout, "run", argument=True)
        self._call_compiled = call_method.dispatcher  # type: ignore[attr-defined]
        # The raw arrays of the registers: attribute access on the components would double the cost of a step.
        self._tick, self._row = get_raw_fields(clock)["tick"], get_raw_fields(clock)["row"]
        self._stop_index, self._needs_python = get_raw_fields(loop)["stop_index"], get_raw_fields(loop)["needs_python"]

    def _fill_placeholder(self, table: DispatchTable, name: str, op: Component) -> None:
        index = table.placeholders[name]
        self._calls[index] = self._calls[index]._replace(owner=op)
        self._rows[index] = build_row(self._calls[index], self.linked.compiler, table.is_interpreted)

    def run(self, stop_tick: int) -> None:
        """Run full ticks from a tick boundary, until `stop_tick`, a halt, or an edit that invalidates the program."""
        self._row[()] = 0
        self._execute_rows(stop_tick)

    def iter_pending_stages(self) -> Iterator[tuple[Stage, int, int]]:
        """Yield each remaining stage of this tick, with the start and stop indices of its rows in execution order."""
        start_index = self._next_index if self._last_position == self._get_position() else 0
        if not start_index and self._shuffle and START in self.completed_stages:
            # Another program or a snapshot began this tick.
            call_op(self.linked.compiler, self._shuffle, "write_sequence")
        while start_index < len(self._rows):  # Lazily, since the start of the tick may shuffle the rest.
            stage, stop_index = self._get_stage(start_index), start_index + 1
            while stop_index < len(self._rows) and self._get_stage(stop_index) is stage:
                stop_index += 1
            if stage not in self.completed_stages and Stage(ADDED, stage.node) not in self.completed_stages:
                yield stage, start_index, stop_index
            start_index = stop_index

    def run_stage(self, stage: Stage, start_index: int, stop_index: int) -> None:
        self._row[()], self._stop_index[()] = start_index, stop_index
        try:
            self._execute_rows(self._tick.item() + 1)
        finally:
            self._stop_index[()] = len(self._rows)
        if stage is END:
            self.completed_stages.clear()
        else:
            self.completed_stages.update((START, stage))
            self._last_position, self._next_index = self._get_position(), stop_index

    def _get_position(self) -> tuple[int, int, bytes]:
        """Return the position in the tick. While that is unchanged, the search for the next stage resumes."""
        order = self._shuffle.random_order_state.order.tobytes() if self._shuffle else b""
        return self._tick.item(), len(self.completed_stages), order

    @contextlib.contextmanager
    def intercept_row(self, index: int, caller: Caller | None) -> Iterator[None]:
        """If the row at `index` calls a component's method, make `caller` call it in Python, within this context."""
        row = self._sequence[index]
        call, code = self._calls[row], self._rows[row, CODE]
        if caller is None or call.argument is not None:
            yield
            return
        self._rows[row, CODE], self._interception = 0, (call, caller)
        try:
            yield
        finally:
            self._rows[row, CODE], self._interception = code, None

    def finish_tick(self) -> None:
        """Run the remaining stages of this tick, unless one of them invalidates the program."""
        for stage, start_index, stop_index in self.iter_pending_stages():
            self.run_stage(stage, start_index, stop_index)
            if not self.linked.is_current():
                return

    def check_ranges(self) -> None:
        """Run the range checks of the tick's start before resuming a paused tick, since fields may have been edited."""
        for check in self.linked.range_checks.at_start:
            binding = bind_component(check)
            code = self.linked.compiler.get_address(binding.layout, "run", argument=True)
            try:
                self._call_compiled(code, binding.address, 1)
            except BadValueError as error:
                raise check.explain_failure(error) from None

    def _get_stage(self, index: int) -> Stage:
        return self._stages[self._sequence[index]]

    def _execute_rows(self, stop_tick: int) -> None:
        while True:
            try:
                self._call_compiled(self._code, self._loop.address, stop_tick)
            except Exception as error:
                raise self._handle_failure(error, is_compiled=True) from None
            if not self._needs_python:
                return
            index = self._row.item()
            self._call_python(self._calls[self._sequence[index]])
            self._row[()] = index + 1
            if not self.linked.is_current() and self._get_stage(index) is not END:
                self._pause_tick(None)
                return

    def _call_python(self, call: ScheduledCall) -> None:
        owner: Any = call.owner
        was_active, interpreted_step.is_active = interpreted_step.is_active, owner.__schema__.is_compiled
        try:
            method = getattr(owner, call.method)
            if self._interception and self._interception[0] is call:
                method = functools.partial(self._interception[1], method)
            if type(owner).__schema__.neighbour_fields:
                call_read_only(owner, method)
            else:
                method(*(() if call.argument is None else (call.argument,)))
        except BaseException as error:
            self._handle_failure(error, is_compiled=False)
            raise
        finally:
            interpreted_step.is_active = was_active

    def _pause_tick(self, unfinished_stage: Stage | None) -> None:
        """Mark the stages before the current row as completed, except for `unfinished_stage`."""
        self.completed_stages.update(self._stages[index] for index in self._sequence[: self._row.item()])
        self.completed_stages.add(START)
        self.completed_stages.discard(unfinished_stage)
        if not (graph := self.linked.graph).is_current():
            # If a new component stepped in this tick, one that adds another in each step would never let the tick end.
            new_names = (name for name in graph.network if graph.network[name] is not graph.owners.get(name))
            self.completed_stages.update(Stage(ADDED, name) for name in new_names)

    def _handle_failure(self, error: BaseException, *, is_compiled: bool) -> BaseException:
        """Pause the tick so that the failed stage is retried, and return `error` with that stage named in it."""
        row = self._sequence[self._row.item()]
        stage, call = self._stages[row], self._calls[row]
        self._pause_tick(stage)
        location = f"in {stage}, in the step from tick {self._tick}"
        if isinstance(call.owner, Check):
            error = call.owner.explain_failure(error)
        elif isinstance(error, NeedsRoom):
            error.args = (stage,)
        elif is_compiled and isinstance(error, IndexError | ValueError) and not isinstance(error, NeurosimError):
            error_class = BoundsError if isinstance(error, IndexError) else BadValueError
            hint = " Scheduler(network, compiled=False) shows the line." if call.argument is None else ""
            error = error_class(f"{error}, {location}.{hint}")
        elif isinstance(error, Exception):
            error.add_note(f"This happened {location}.")
        vars(error)["failed_stage"] = stage
        return error
