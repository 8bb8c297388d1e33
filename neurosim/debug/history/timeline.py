"""Moves a simulation through its history, by ticks or by stages, replaying the recorded inputs and edits."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable, Iterator

from neurosim.core.link.plan import Stage
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.program import Caller
from neurosim.core.runtime.recording.recorder import Recorder
from neurosim.core.runtime.run import Run
from neurosim.core.runtime.state.buffer import StateBuffer
from neurosim.core.util.errors import NeurosimError, NonFiniteError
from neurosim.core.util.progress import ProgressBar
from neurosim.core.util.validation import validate_int
from neurosim.debug.history.history_recorder import HistoryRecorder
from neurosim.debug.history.input_log import InputSegment
from neurosim.debug.history.restore_point import BufferedPoint


class Timeline(HistoryRecorder):
    """The `Engine.driver` of a scheduler that has a debugger.

    Attributes
    ----------
    is_checking_breakpoints
        Whether a run that may call breakpoint conditions is in progress.
    """

    def __init__(self, engine: Engine, memory_limit: int | None, snapshot_interval: int | None) -> None:
        super().__init__(engine, memory_limit, snapshot_interval)
        self.is_checking_breakpoints = False
        self._run_without_inputs = self._tick_run = Run(engine)
        self._tick_run_key: tuple[int, int] | None = None

    def replace_future(self, segment: InputSegment) -> None:
        """Discard everything after the current position, and make `segment` the only future input."""
        inputs = self.history.inputs
        if self.engine.completed_stages and not (segment.is_empty and inputs.get_segment(self.clock.tick).is_empty):
            self.record_edit()  # The completed stages of this tick had other inputs.
        self.history.discard_after(self.position)
        inputs.write_segment(segment)
        self.revision += 1

    def discard_unused_inputs(self) -> None:
        self.history.inputs.discard_from(self.clock.tick + bool(self.engine.completed_stages))

    def _build_run(
        self, segment: InputSegment, recorder: Recorder | None = None, watchers: Iterable[Component] = ()
    ) -> Run:
        self.engine.prepare_run()
        fed, clamped = (segment.build_signals(self.engine.network, role) for role in (Role.INPUT, Role.OUTPUT))
        return Run(self.engine, fed, clamped, recorder, None, watchers)

    def _get_tick_run(self, observers: tuple[Recorder | None, Iterable[Component]] | None = None) -> Run:
        """Return the run that all stages of this tick share. `observers` are its recorder and watchers, if relevant."""
        tick, run = self.clock.tick, self._tick_run
        if self._tick_run_key != (tick, self.revision) or (observers and observers != (run.recorder, run.watchers)):
            self._tick_run = self._build_run(self.history.inputs.get_segment(tick, tick + 1), *observers or ())
            self._tick_run_key = tick, self.revision
        return self._tick_run

    def iter_pending_stages(self) -> Iterator[Stage]:
        """Yield the stages that remain in this tick, including the engine's own."""
        return (stage for stage, _, _ in self._get_tick_run().program.iter_pending_stages())

    def detect_or_undo_edits(self) -> None:
        """Like `detect_edits`, but undo an edit that has left the network unable to run."""
        try:
            self.detect_edits()
        except NeurosimError:
            if self.is_running or self.engine.driver is not self:
                raise
            with self.defer_interrupt():
                last = self.after
                self.restore_point(
                    self.history.find_restore_point(last.position) if isinstance(last, BufferedPoint) else last
                )
                self.replay_until(last.position[0])
                self.after = self.capture_point()

    def step_ticks(self, tick_count: int) -> None:
        """Finish this tick and run ``tick_count - 1`` more, following the recorded future if there is one."""
        is_idle = self.engine.driver is self and not self.is_running
        if tick_count == 1 and is_idle and self.history.is_at_end(self.position):
            self.engine.prepare_run()
            # A non-finite state takes the general path, which raises before stepping.
            if isinstance(self.after, BufferedPoint) or not self.engine.finite_checker.has_non_finite_field():
                return self.step(self._run_without_inputs)
        with self.record_command():
            return self.advance_until(self.clock.tick + tick_count)

    def go_to_tick(self, tick: int) -> None:
        start = self.history.find_restore_point((tick, 0))
        if not start.position <= self.position <= (tick, 0):
            self.restore_point(start)
        self.replay_until(tick)

    def get_span(self) -> tuple[int, int]:
        if not self.is_running:
            self.detect_edits()
        return self.history.earliest_tick, max(self.history.latest_tick, self.clock.tick)

    @contextlib.contextmanager
    def rewind_temporarily(self, start: int | None, stop: int | None) -> Iterator[tuple[int, int]]:
        """Go to `start`, and restore the position afterwards. Yield both ticks, which default to the history's span."""
        first, last = self.get_span()
        start = first if start is None else validate_int("start", start)
        stop = max(start, last) if stop is None else validate_int("stop", stop, start)
        self.history.check_reachable(start)
        with self.preserve_position():
            self.go_to_tick(start)
            yield start, stop

    def replay_until(self, tick: int, recorder: Recorder | None = None) -> None:
        """Advance to `tick`, with a progress bar. The state at `tick` itself may be non-finite."""
        try:
            with ProgressBar("ticks", tick - self.clock.tick) as bar:
                self.advance_until(tick, recorder, bar=bar)
        except NonFiniteError:
            if self.position != (tick, 0):
                raise

    def advance_until(
        self,
        end: float,
        recorder: Recorder | None = None,
        watchers: Iterable[Component] = (),
        bar: ProgressBar | None = None,
    ) -> None:
        """Apply the recorded inputs and edits up to the tick `end`, or until a watcher halts the run."""
        self.clock.halt = False
        while (tick := self.clock.tick) < end and not self.clock.halt:
            edit = self.history.find_next_edit(self.position)
            if edit and edit.snapshot.tick == tick:
                self.restore_point(edit)
                continue
            segment = self.history.inputs.get_segment(tick, min(end, edit.snapshot.tick) if edit else end)
            try:
                self._run_segment(self._build_run(segment, recorder, watchers), segment, bar)
            finally:
                if edit and edit.position == self.position:
                    self.restore_point(edit)

    def advance_stage(
        self, recorder: Recorder | None = None, watchers: Iterable[Component] = (), through: Caller | None = None
    ) -> Stage:
        """Run one stage with the recorded inputs and edits, and return it."""
        tick, edit = self.clock.tick, self.history.find_next_edit(self.position)
        if edit and edit.snapshot.tick == tick and next(self.iter_pending_stages()) not in edit.snapshot.done:
            self.restore_point(edit)
            edit = self.history.find_next_edit(self.position)
        if recorder and recorder.get_block_end_tick() == tick:
            recorder.rotate_block()
        segment, run = self.history.inputs.get_segment(tick, tick + 1), self._get_tick_run((recorder, watchers))
        self.original_values = run.copy_original_values() | self.original_values
        self.clock.halt = False
        with self.record_stepping(), Run(self.engine).apply_run_options(segment.learn):
            stage = run.step_stage(through)
        if edit and edit.position <= self.position:
            self.restore_point(edit)
        return stage

    def _run_segment(
        self, run: Run, segment: InputSegment, bar: ProgressBar | None, *, log_inputs: bool = False
    ) -> None:
        """Run to the end of `segment`, in chunks with periodic snapshots between them."""
        inputs = self.history.inputs
        self.clock.halt = False
        while (tick := self.clock.tick) < segment.stop and not self.clock.halt:
            interval = self.interval_policy.get_ticks_until_snapshot(tick)
            chunk_size = 1 if self.original_values else min(interval, inputs.get_ticks_per_block(segment))
            stop = min(segment.stop, tick + chunk_size)
            # The next rewind will most likely start from the end, so a snapshot is saved shortly before it.
            margin = 0 if self.interval_policy.fixed_interval else interval // 8
            if is_near_end := margin > 0 and tick + margin < segment.stop - margin < stop:
                stop = segment.stop - margin
            if log_inputs:
                inputs.write_segment(segment.slice_ticks(tick, stop))
            with self.record_stepping(force_snapshot=is_near_end):
                run.run_until(stop, learn=segment.learn, progress=False)
            if bar:
                bar.advance(self.clock.tick - tick)

    # The methods of `Engine.driver`. Each has the effect of the `Run` method of its name, so it replaces the future.

    def run_until(self, run: Run, end: float, *, learn: bool, progress: bool | None) -> None:
        tick = self.clock.tick
        segment = InputSegment.from_signals(run.start, end, run.fed, run.clamped, learn).slice_ticks(tick, end)
        buffer = self.detect_edits_with_buffer()
        with (
            self.record_command(detect_edits=False, buffer=buffer if end > tick else None),
            ProgressBar("ticks", None if end == math.inf else int(end) - tick, progress) as bar,
        ):
            if end > tick:
                self.replace_future(segment.slice_ticks(tick, tick + 1))
                try:
                    self._run_segment(run, segment, bar, log_inputs=True)
                finally:
                    self.discard_unused_inputs()

    def step(self, run: Run) -> None:
        buffer = self.detect_edits_with_buffer()
        if not isinstance(self.after, BufferedPoint):  # A buffered point has no future to replace.
            self.replace_future(InputSegment(self.clock.tick, 0, {}))
        if buffer and not self.original_values:
            self._step_with_buffer(run, buffer)
        else:
            with self.record_command(detect_edits=False), self.record_stepping():
                run.step()

    def _step_with_buffer(self, run: Run, buffer: StateBuffer) -> None:
        """Run one tick at the end of the history, without a snapshot or a signal handler.

        If SIGINT interrupts this method, the next command records the state as an edit, which replays just as exactly.
        """
        before, history, start_time = self.after, self.history, time.perf_counter()
        history.latest_tick = tick = before.position[0] + 1
        try:
            self.is_running = True
            run.step()
        except BaseException as error:
            history.latest_tick = self.clock.tick
            self.record_failure(error)
            self.before, self.after = before, self.capture_point()
            raise
        finally:
            self.is_running = False
        self.interval_policy.record_run(time.perf_counter() - start_time, 0)
        self.before, self.after = before, self.capture_end_state(buffer)
        self.revision += 1
        if self.interval_policy.is_due(tick):
            with self.defer_interrupt():
                self.save_periodic_snapshot()

    def step_stage(self, run: Run) -> Stage:
        with self.record_command():
            self.replace_future(InputSegment(self.clock.tick, 0, {}))
            with self.record_stepping():
                return run.step_stage()
