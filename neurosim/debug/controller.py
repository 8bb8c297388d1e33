"""The methods of `Debugger` that move the simulation and set breakpoints."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from numpy.typing import ArrayLike

from neurosim.core.link.input_signals import resolve_tick_count, validate_signals
from neurosim.core.link.plan import Stage
from neurosim.core.model.annotations import Role
from neurosim.core.runtime.program import Caller
from neurosim.core.runtime.recording.recorder import RecordingSchedule
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.validation import validate_int
from neurosim.debug.breakpoints import stepping
from neurosim.debug.breakpoints.breakpoint_set import BreakpointSet
from neurosim.debug.breakpoints.breakpoint_types import (
    Breakpoint,
    ConditionalBreakpoint,
    StageBreakpoint,
    Stop,
    TickBreakpoint,
    bind_predicate,
)
from neurosim.debug.breakpoints.edit_guard import EditGuard
from neurosim.debug.breakpoints.watchpoints import Watchpoint, parse_watch_options
from neurosim.debug.history.input_log import InputSegment
from neurosim.debug.inspection.derived_values import DerivedValue, DerivedValueRecorder, build_derived_value
from neurosim.debug.inspector import Inspector

Signals = Mapping[str, ArrayLike] | None


class ExecutionController(Inspector):
    """A debugger without its terminal prompt. The prompt is built on this class."""

    def __init__(self, sim: Scheduler, *, memory: int | None = None, every: int | None = None) -> None:
        super().__init__(sim, memory=memory, every=every)
        self._breakpoints = BreakpointSet(self.timeline)

    @property
    def pending(self) -> list[Stage]:
        """The stages that remain in this tick. Until a random order is drawn, this is only the start of the tick."""
        return list(stepping.iter_active_stages(self.timeline))

    @property
    def next_stage(self) -> Stage:
        """The stage that `step_stage` will run."""
        return next(stepping.iter_active_stages(self.timeline))

    def step(self, ticks: int = 1) -> None:
        """Finish this tick, and run ``ticks - 1`` more. Breakpoints are ignored."""
        self.timeline.step_ticks(validate_int("ticks", ticks))

    def step_stage(self) -> Stage:
        """Run one component's ``step``, ``backward`` or ``learn``, and return that stage."""
        with self.timeline.record_command():
            return stepping.run_active_stage(self.timeline)

    def step_into(self, component: str | None = None, *, through: Caller | None = None) -> Stage:
        """Run one stage as plain Python under pdb, and return it.

        Parameters
        ----------
        component : str, optional
            A stage such as "a" or "a.learn", to which the simulation first advances. The default is the next stage.
        through : callable, optional
            Replaces pdb. It receives the bound method to call, as ``ipdb.runcall`` does.
        """
        stage = None if component is None else stepping.parse_stage(self.sim.engine.graph, component)
        with self.timeline.record_command():
            return stepping.step_into_stage(self.timeline, stage, through)

    def goto(self, tick: int, before: str | None = None) -> None:
        """Go to the start of a past or future tick.

        Parameters
        ----------
        tick : int
            The value that `tick` will have.
        before : str, optional
            A stage such as "a.learn". The simulation advances from `tick` to just before it next runs.
        """
        tick = validate_int("tick", tick)
        self._breakpoints.clear_stage_hit()
        self.timeline.detect_or_undo_edits()
        with self.timeline.record_command(detect_edits=False):
            self.timeline.history.check_reachable(tick)
            stage = None if before is None else stepping.parse_stage(self.sim.engine.graph, before)
            self.timeline.go_to_tick(tick)
            if stage:
                stepping.advance_to_stage(self.timeline, stage)

    def back(self, ticks: int = 1) -> None:
        """Undo `ticks` ticks. A partially completed tick counts as the first."""
        if (ticks := validate_int("ticks", ticks)) > 0:
            target = self.tick + bool(self.sim.engine.completed_stages) - ticks
            self.timeline.history.check_reachable(target)
            self.goto(target)

    def feed(
        self, inputs: Signals = None, clamp: Signals = None, *, learn: bool = True, ticks: int | None = None
    ) -> None:
        """Set the inputs of the following ticks without running them. This discards the recorded future.

        Parameters
        ----------
        inputs, clamp : mapping of str to array_like, optional
            As for `Scheduler.run`: by path, an array of shape (ticks, ...), or for a clamp one value.
        learn : bool
            False disables learning in those ticks.
        ticks : int, optional
            The number of ticks. The default is the number of rows or, if there are none, no limit.
        """
        network = self.sim.network
        fed, clamped = validate_signals(network, inputs, Role.INPUT), validate_signals(network, clamp, Role.OUTPUT)
        ticks = resolve_tick_count(None if ticks is None else validate_int("ticks", ticks), {**fed, **clamped})
        stop = math.inf if ticks is None else self.tick + ticks
        segment = InputSegment.from_signals(self.tick, stop, fed, clamped, learn)
        byte_count = segment.slice_ticks(self.tick, stop).nbytes
        check_available_memory("a copy of the inputs", byte_count, "Feed fewer ticks at a time.")
        self.timeline.detect_edits()
        self.timeline.replace_future(segment)

    def run(
        self,
        ticks: int | None = None,
        *,
        inputs: Signals = None,
        clamp: Signals = None,
        learn: bool = True,
        record: str | Iterable[str] | None = None,
        record_every: int = 1,
    ) -> Stop:
        """Run until a breakpoint is hit.

        Parameters
        ----------
        ticks : int, optional
            The maximum number of ticks. The default is the number of remaining input rows. Without such rows or a
            breakpoint, the run ends at the end of the history.
        inputs, clamp, learn
            Passed to `feed`, so the rows that remain after a stop are used by the next call.
        record : str or iterable of str, optional
            Paths, patterns or names of quantities to record in `Stop.trace`.
        record_every : int
            Record only the ticks that are multiples of this.
        """
        timeline = self.timeline
        with contextlib.ExitStack() as stack:
            if inputs is not None or clamp is not None or not learn:
                self.feed(inputs, clamp, learn=learn, ticks=ticks)
                if timeline.history.inputs.end_tick == math.inf:  # A setting without a length ends with this run.
                    stack.callback(timeline.discard_unused_inputs)
            stack.enter_context(timeline.record_command())
            end = self._breakpoints.get_default_end() if ticks is None else self.tick + validate_int("ticks", ticks)
            recorder = None
            if record is not None:
                schedule = RecordingSchedule(
                    self.tick, None if end == math.inf else int(end), record_every, None, False
                )
                recorder = DerivedValueRecorder(record, schedule, self.sim.engine, self.quantities, bounded=False)
            hits = self._breakpoints.run_until_hit(end, recorder)
        reason = "; ".join(point.describe_hit() for point in hits)
        return Stop(self.tick, tuple(hits), reason, recorder.to_dataset() if recorder else None)

    @property
    def breakpoints(self) -> list[Breakpoint]:
        """All breakpoints and watches, oldest first."""
        return list(self._breakpoints)

    def break_at(self, where: int | str, *, when: Callable[..., Any] | None = None) -> Breakpoint:
        """Stop at a tick, or just before a stage.

        Parameters
        ----------
        where : int or str
            A tick, or a stage such as "a" or "a.learn".
        when : callable, optional
            For a stage: stop only if this returns true. It takes the debugger, or no argument.
        """
        if isinstance(where, str):
            condition, label = (None, "") if when is None else bind_predicate(when, self)
            stage = stepping.parse_stage(self.sim.engine.graph, where)
            guarded_condition = condition and EditGuard(self.sim.engine, condition)
            return self._breakpoints.add_breakpoint(StageBreakpoint(stage, guarded_condition, label))
        if when is not None:
            raise BadValueError(
                f"when= requires a stage, but where is {where!r}; for the end of a tick, use break_when"
            )
        return self._breakpoints.add_breakpoint(TickBreakpoint(validate_int("the tick", where)))

    def break_when(self, predicate: Callable[..., Any]) -> Breakpoint:
        """Stop after each tick at which `predicate` returns true.

        Parameters
        ----------
        predicate : callable
            Takes the debugger, or no argument. It runs in Python, and may only read the current state.
        """
        engine = self.sim.engine
        condition, label = bind_predicate(predicate, self)
        return self._breakpoints.add_breakpoint(
            ConditionalBreakpoint(engine.clock, EditGuard(engine, condition), label)
        )

    def watch(
        self,
        path: str | Iterable[str],
        *,
        of: Callable[..., Any] | None = None,
        above: float | None = None,
        below: float | None = None,
        settled: float | None = None,
        patience: int = 1,
        non_finite: bool = False,
        every: int = 1,
    ) -> Breakpoint:
        """Stop when a value changes, or meets the condition that an option sets. It is checked in the compiled loop.

        Parameters
        ----------
        path : str or iterable of str
            A field, a pattern or the name of a quantity. With `of`, it may be several paths.
        of : callable, optional
            Watch this function of the fields instead of the fields.
        above, below : float, optional
            Stop when any element crosses a bound, and again only after all have been within the bounds.
        settled : float, optional
            Stop when no element has changed by more than this in each of `patience` consecutive checks.
        patience : int
            The number of checks for `settled`.
        non_finite : bool
            Stop at NaN or infinity.
        every : int
            Check only at the ticks that are multiples of this.
        """
        derived: DerivedValue | None
        if of is not None:
            derived = build_derived_value(of, [path] if isinstance(path, str) else path, self.sim.engine.graph)
            name = derived.label
        elif isinstance(path, str):
            derived, name = self.quantities.get(path), path
        else:
            raise InvalidTypeError(f"watch takes one path such as 'a.x', or several with of=, not {path!r:.40}")
        spec = parse_watch_options(above, below, settled, patience, non_finite)
        watchpoint = Watchpoint(self.timeline, name, derived, spec, validate_int("every", every, 1))
        return self._breakpoints.add_breakpoint(watchpoint)

    def clear(self, point: Breakpoint | int | None = None) -> None:
        """Remove the breakpoint or watch `point`, which may be its number, or by default all of them."""
        if point is None:
            self._breakpoints.remove_all()
        else:
            self._breakpoints.remove_breakpoint(point.number if isinstance(point, Breakpoint) else point)
