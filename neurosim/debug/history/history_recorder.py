"""Records a simulation's history as it advances.

A replay is exact because three things are recorded: the state at some positions, the inputs of each tick, and every
edit. Edits need not be declared: the state is copied whenever control returns to the user, and compared at the start of
the next command.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.model.component import get_raw_fields
from neurosim.core.runtime import snapshots
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.run import OriginalValues, Run, restore_original_value
from neurosim.core.runtime.state.buffer import StateBuffer
from neurosim.core.runtime.state.inventory import StateInventory
from neurosim.core.util.errors import NeurosimError, StateError
from neurosim.debug.history.restore_point import (
    BufferedPoint,
    Position,
    RestorePoint,
    TopologySnapshot,
    can_use_buffer,
)
from neurosim.debug.history.snapshot_interval import SnapshotIntervalPolicy
from neurosim.debug.history.store import BUFFER_COPY_COUNT, History

#: A `StateBuffer` is built only after this many commands on one linking, since each relinking would discard it.
_COMMANDS_BEFORE_BUFFER = 3


class HistoryRecorder:
    """Detects edits and saves restore points around the commands of a `Timeline`.

    Attributes
    ----------
    before, after
        The state at the start and at the end of the last command.
    original_values
        Inside a tick that is run stage by stage: the values to restore to the fed and clamped ports when it ends.
    jump_count
        The number of times that the state was changed other than by stepping.
    revision
        Incremented whenever the current state or the input log may have changed.
    is_running
        Whether a command is in progress, so that the caller is a breakpoint's condition or a component.
    """

    def __init__(self, engine: Engine, memory_limit: int | None, snapshot_interval: int | None) -> None:
        self.engine, self.clock = engine, engine.clock
        self._tick = get_raw_fields(engine.clock)["tick"]  # Faster to read than the attribute.
        self.original_values = OriginalValues()
        self._topology = TopologySnapshot(engine.network)
        start_time = time.perf_counter()
        first = self.capture_point()
        self.before: RestorePoint | BufferedPoint = first
        self.after: RestorePoint | BufferedPoint = first
        self.history = History(first, memory_limit)
        self.interval_policy = SnapshotIntervalPolicy(snapshot_interval, time.perf_counter() - start_time)
        self.jump_count = self.revision = 0
        self.is_running = self._is_preserving_position = False
        self._interrupt_guard = Run(engine)
        self._buffer: StateBuffer | None = None
        self._last_linked: LinkedNetwork | None = None
        self._commands_since_linking = 0

    @property
    def position(self) -> Position:
        return self.clock.tick, len(self.engine.completed_stages)

    def capture_point(self) -> RestorePoint:
        if not self._topology.is_current():
            self._topology = TopologySnapshot(self.engine.network)
        return RestorePoint(snapshots.take_snapshot(self.engine), self._topology, dict(self.original_values))

    def capture_end_state(self, buffer: StateBuffer | None) -> RestorePoint | BufferedPoint:
        """Capture the current state in `buffer` if that is possible, and otherwise as a restore point."""
        if buffer and can_use_buffer(self.engine, buffer):
            return BufferedPoint(buffer, self._tick.item())
        return self.capture_point()

    def restore_point(self, point: RestorePoint) -> None:
        point.restore_into(self.engine)
        self._topology, self.original_values = point.topology, dict(point.original_values)
        self.jump_count += 1
        self.revision += 1
        self.interval_policy.record_snapshot()

    def record_edit(self) -> None:
        """Add the current state to the history as an edit."""
        self.history.add_edit(self.capture_point())

    def detect_edits(self) -> RestorePoint:
        """Record any change made since the last command as an edit, and return the current state."""
        if self.engine.driver is not self:
            raise StateError("this debugger has been closed, or replaced by another on the same scheduler")
        if self.is_running:
            raise StateError(
                "Debugger commands are not reentrant. A breakpoint condition may read the current state, "
                "but may not call step, run, goto, feed, explain or trace."
            )
        if has_jumped := self.position != self.after.position:  # By Scheduler.restore or Scheduler.reset.
            self.original_values = {}
        current, previous = self.capture_point(), self.after
        if isinstance(previous, BufferedPoint):
            is_unchanged = previous.is_current(self.engine)
        else:
            is_unchanged = current.has_same_state(previous)
        if not is_unchanged:
            is_beyond_history = current.position > max(previous.position, (self.history.latest_tick, 0))
            self.history.add_edit(current, discard_past=is_beyond_history)
            self.jump_count += 1
            if has_jumped:
                self.history.inputs.discard_from(self.clock.tick)
        self.after = current
        self.revision += 1
        return current

    def detect_edits_with_buffer(self) -> StateBuffer | None:
        """Like `detect_edits`, for a command that discards the future. Return the buffer for its end state, if any."""
        if not self.is_running and isinstance(self.after, BufferedPoint) and self.after.is_current(self.engine):
            return self.after.buffer
        self.detect_edits()
        if self._last_linked is not self.engine.linked:
            self._last_linked, self._commands_since_linking, self._buffer = self.engine.linked, 0, None
            self.history.release_buffer_memory()
        if self._commands_since_linking == _COMMANDS_BEFORE_BUFFER and self.history.reserve_buffer_memory(
            self.position
        ):
            self._buffer = StateBuffer(StateInventory(self.engine.linked), BUFFER_COPY_COUNT)
        self._commands_since_linking += 1
        return self._buffer

    @contextlib.contextmanager
    def record_command(self, *, detect_edits: bool = True, buffer: StateBuffer | None = None) -> Iterator[None]:
        """Enclose a command that moves the simulation. One that ends at the end of the history may pass a `buffer`."""
        before = self.detect_edits() if detect_edits else self.after
        with self.defer_interrupt():
            try:
                yield
            except BaseException:
                buffer = None
                raise
            finally:
                self.before, self.after = before, self.capture_end_state(buffer)
                self.history.latest_tick = max(self.history.latest_tick, self.clock.tick)

    @contextlib.contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Set `is_running`, and defer SIGINT to the end of a tick so that it never interrupts a stage or a restore."""
        self._interrupt_guard, self.is_running = Run(self.engine), True
        try:
            with self._interrupt_guard.defer_interrupt():
                yield
        finally:
            self.is_running = False

    @contextlib.contextmanager
    def preserve_position(self) -> Iterator[None]:
        """Enclose a command after which the current state is restored."""
        current, jump_count = self.detect_edits(), self.jump_count
        with self.defer_interrupt():
            try:
                self._is_preserving_position = True
                yield
            finally:
                self._is_preserving_position = False
                self.restore_point(current)
                self.jump_count = jump_count

    @contextlib.contextmanager
    def roll_back_on_error(self) -> Iterator[None]:
        """Enclose an edit, and undo it if it raises."""
        try:
            before = self.capture_point()
        except NeurosimError:  # The network is invalid already, and the edit may repair it.
            before = None
        try:
            yield
        except Exception:
            if before:
                self.restore_point(before)
            raise

    @contextlib.contextmanager
    def record_stepping(self, *, force_snapshot: bool = False) -> Iterator[None]:
        """Record the time and the ticks that the enclosed code takes, and save a periodic snapshot if one is due."""
        history = self.history
        start_tick, previous_latest_tick, start_time = self.clock.tick, history.latest_tick, time.perf_counter()
        try:
            yield
        except BaseException as error:
            self.record_failure(error)
            raise
        finally:
            history.latest_tick = max(history.latest_tick, self.clock.tick)
            if self.original_values and not self.engine.completed_stages:
                self._restore_original_values()
        self.interval_policy.record_run(time.perf_counter() - start_time, self.clock.tick - start_tick)
        if not self.engine.completed_stages:
            self._interrupt_guard.raise_if_interrupted()
            # Old input rows can be evicted only up to a restore point.
            is_over_limit = history.inputs.end_tick and history.nbytes > history.memory_limit
            if force_snapshot or is_over_limit or self.interval_policy.is_due(self.clock.tick):
                self.save_periodic_snapshot(is_replay=self.clock.tick <= previous_latest_tick)

    def record_failure(self, error: BaseException) -> None:
        """Record an edit if `error` came from a stage, which may have run partially. One between stages did not."""
        if self.engine.completed_stages and hasattr(error, "failed_stage") and not self._is_preserving_position:
            self.record_edit()

    def save_periodic_snapshot(self, *, is_replay: bool = False) -> None:
        start_time = time.perf_counter()
        self.history.add_periodic_snapshot(self.capture_point(), is_replay=is_replay)
        self.interval_policy.record_snapshot(time.perf_counter() - start_time)

    def _restore_original_values(self) -> None:
        for (role, path), values in self.original_values.items():
            with contextlib.suppress(NeurosimError):  # The component has been removed.
                restore_original_value(self.engine, path, self.engine.network.port(path, role), values, ended_tick=True)
        self.original_values = {}
