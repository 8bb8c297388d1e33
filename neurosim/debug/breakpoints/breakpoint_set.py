"""The breakpoints of a debugger, and the run loop that stops at them."""

import itertools
import math
from collections.abc import Iterator, Sequence

from neurosim.core.model.component import Component
from neurosim.core.runtime.recording.recorder import Recorder
from neurosim.core.util.errors import BadValueError, NonFiniteError, UnknownNameError, suggest_name
from neurosim.core.util.progress import ProgressBar
from neurosim.debug.breakpoints.breakpoint_types import BaseBreakpoint, StageBreakpoint, TickBreakpoint
from neurosim.debug.breakpoints.edit_guard import guard_conditions
from neurosim.debug.breakpoints.stepping import is_stage_active
from neurosim.debug.history.restore_point import Position
from neurosim.debug.history.timeline import Timeline


class _BreakpointOps:
    """Prepares the operations again whenever a run rebuilds its program, as it does after an edit or a rollback."""

    def __init__(self, breakpoints: Sequence[BaseBreakpoint]) -> None:
        self._breakpoints = breakpoints

    def __iter__(self) -> Iterator[Component]:
        return (op for point in self._breakpoints for op in point.prepare_ops())


class BreakpointSet:
    """Numbered breakpoints. Iteration yields the oldest first."""

    def __init__(self, timeline: Timeline) -> None:
        self._timeline = timeline
        self._breakpoints: dict[int, BaseBreakpoint] = {}
        self._numbers = itertools.count(1)
        #: Where a stage breakpoint stopped the last run. The next run must not stop there again.
        self._stage_hit_position: Position | None = None

    def __iter__(self) -> Iterator[BaseBreakpoint]:
        return iter(self._breakpoints.values())

    def add_breakpoint(self, point: BaseBreakpoint) -> BaseBreakpoint:
        point.number = next(self._numbers)
        self._breakpoints[point.number] = point
        return point

    def remove_breakpoint(self, number: int) -> None:
        if self._breakpoints.pop(number, None) is None:
            raise UnknownNameError(f"there is no breakpoint {number}. {suggest_name('', map(str, self._breakpoints))}")

    def remove_all(self) -> None:
        self._breakpoints.clear()

    def clear_stage_hit(self) -> None:
        self._stage_hit_position = None

    def get_default_end(self) -> float:
        """Return the tick at which a run without `ticks` ends, unless a breakpoint stops it earlier."""
        tick, history = self._timeline.clock.tick, self._timeline.history
        if tick < history.inputs.end_tick < math.inf and history.latest_tick <= history.inputs.end_tick:
            return history.inputs.end_tick
        if any(point.enabled and (not isinstance(point, TickBreakpoint) or point.tick > tick) for point in self):
            return math.inf
        if history.latest_tick <= tick:
            raise BadValueError("nothing would stop this run: pass a number of ticks, or set a breakpoint")
        return history.latest_tick

    def run_until_hit(self, end: float, recorder: Recorder | None) -> list[BaseBreakpoint]:
        """Run to the tick `end` or to an enabled breakpoint, and return the breakpoints that were hit."""
        timeline, enabled = self._timeline, [point for point in self if point.enabled]
        tick = timeline.clock.tick
        end = min([end, *(point.tick for point in enabled if isinstance(point, TickBreakpoint) and point.tick > tick)])
        for point in enabled:  # SIGINT or an error may have ended the last run in the tick of a hit.
            point.clear_hit()
        with guard_conditions(timeline), ProgressBar("ticks", None if end == math.inf else int(end) - tick) as bar:
            hits = self._advance_until_hit(enabled, end, recorder, bar)
        is_stage_hit = any(isinstance(point, StageBreakpoint) for point in hits)
        self._stage_hit_position = timeline.position if is_stage_hit else None
        for point in hits:
            point.hits += 1
        return hits

    def _advance_until_hit(
        self, enabled: list[BaseBreakpoint], end: float, recorder: Recorder | None, bar: ProgressBar
    ) -> list[BaseBreakpoint]:
        timeline, clock, ops = self._timeline, self._timeline.clock, _BreakpointOps(enabled)
        stage_breakpoints = [point for point in enabled if isinstance(point, StageBreakpoint)]
        is_resuming = bool(timeline.engine.completed_stages) or self._stage_hit_position == timeline.position
        hits: list[BaseBreakpoint] = []
        while not hits and (tick := clock.tick) < end:
            non_finite_error = None
            try:
                if stage_breakpoints:
                    if is_stage_active(timeline, stage := next(timeline.iter_pending_stages())):
                        if not is_resuming and (hits := [p for p in stage_breakpoints if p.is_hit_before(stage)]):
                            break
                        is_resuming = False
                    timeline.advance_stage(recorder, ops)
                    bar.advance(clock.tick - tick)
                else:
                    timeline.advance_until(end, recorder, ops, bar)
            except NonFiniteError as error:
                non_finite_error = error
            hits = [point for point in enabled if clock.tick > tick and point.is_hit(clock.tick)]
            if non_finite_error and not any(point.handles_non_finite for point in hits):
                raise non_finite_error
        return hits
