"""One call that advances a simulation, in chunks short enough for Ctrl-C and a progress bar."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Iterable, Iterator, Mapping

from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.topology import Port
from neurosim.core.link.input_signals import InputSignal
from neurosim.core.link.plan import EARLY_SUFFIX, PRECHECK, Stage
from neurosim.core.link.time_step import check_fed_events
from neurosim.core.model.annotations import Role
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_raw_fields, iter_subcomponents
from neurosim.core.ops.finite_check import NonFiniteScan, PrecheckError
from neurosim.core.ops.signals import StopCondition, WriteInput
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.program import Caller, Program
from neurosim.core.runtime.recording.recorder import Recorder
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.interrupts import intercept_interrupt
from neurosim.core.util.progress import ProgressBar
from neurosim.core.util.type_aliases import Array

CHUNK_SECONDS = 0.05
#: By role and path, the values to which ports are restored when a feed or a clamp ends.
OriginalValues = dict[tuple[Role, str], Array]


def estimate_chunk_size(
    previous_size: int, tick_count: int, seconds: float, target_seconds: float, max_growth: int = 8
) -> int:
    """Return the number of ticks that will take `target_seconds`, given that the last `tick_count` took `seconds`.

    The cost of a tick may rise abruptly, so the result exceeds `previous_size` only up to `max_growth` · `tick_count`.
    """
    estimate = int(tick_count * target_seconds / max(seconds, 1e-9))
    return max(1, min(estimate, max(previous_size, max_growth * tick_count)))


def create_interrupt_error(tick: int) -> KeyboardInterrupt:
    return KeyboardInterrupt(f"stopped at tick {tick}; the simulation can continue from that tick")


def restore_original_value(engine: Engine, path: str, port: Port, values: Array, *, ended_tick: bool) -> None:
    """End a feed or a clamp of `port`. Delayed connections still deliver the value that the last tick ended with."""
    if port.array.shape == values.shape:
        if ended_tick and not engine.completed_stages:
            engine.linked.delays.hold_value(path, port.array)
        port.array[...] = values


class Run:
    """Advances an engine, with input signals, clamps, a recorder and a stop condition that apply to this run only.

    `watchers` are additional ops for the end of each tick. One stops the run by setting ``clock.halt``.
    """

    def __init__(
        self,
        engine: Engine,
        fed: Mapping[str, InputSignal] | None = None,
        clamped: Mapping[str, InputSignal] | None = None,
        recorder: Recorder | None = None,
        until: str | None = None,
        watchers: Iterable[Component] = (),
    ) -> None:
        self.engine, self.clock = engine, engine.clock
        self.start = engine.clock.tick
        self.fed, self.clamped = fed or {}, clamped or {}
        self.recorder, self.until, self.watchers = recorder, until, watchers
        self._end_ops: list[Component] = []
        self._program: Program | None = None
        self._is_interrupted = False
        self._chunk_size = 1
        #: While ``learn=False`` applies: the components whose ``learning`` this run has cleared.
        self._disabled_learners: list[Component] | None = None
        self._tick, self._halt = get_raw_fields(self.clock)["tick"], get_raw_fields(self.clock)["halt"]

    @property
    def program(self) -> Program:
        engine = self.engine
        engine.ensure_linked()
        if self._program is None or self._program.linked is not engine.linked:
            self._register_new_components()
            self._program = self._build_program()
        return self._program

    def _build_program(self) -> Program:
        engine = self.engine
        record_ops = self.recorder.create_ops(engine.graph) if self.recorder else ()
        self._end_ops = [*engine.finite_checker.scans, *record_ops, *self.watchers]
        if self.until is not None:
            _, owner, name = engine.graph.get_field(self.until)
            self._end_ops.append(StopCondition(self.clock, get_array_reference(owner, name)))
        ops = {path: self._create_input_op(path, signal) for path, signal in {**self.fed, **self.clamped}.items()}
        if not engine.graph.incoming.keys().isdisjoint(self.fed):  # Adding a row to the connections can overflow.
            engine.linked.overflow.is_set = True
        if not ops and len(self._end_ops) == len(engine.finite_checker.scans):
            return engine.program
        table = engine.get_table(frozenset(self.fed), frozenset(self.clamped))
        ops |= {path + EARLY_SUFFIX: ops[path] for path in self.clamped if path + EARLY_SUFFIX in table.placeholders}
        return Program(table, {**ops, PRECHECK: engine.finite_checker.precheck}, self._end_ops, engine.completed_stages)

    def _register_new_components(self) -> None:
        """Capture the initial state of components that a step has added, and apply ``learn=False`` to them."""
        if self._tick or self.engine.completed_stages:
            self.engine.prepare_run()
        self._disable_learning()

    def _disable_learning(self) -> None:
        if self._disabled_learners is not None:
            for member in self.engine.graph.members.values():
                for _, subcomponent in iter_subcomponents(member.component):
                    if subcomponent.learning:
                        subcomponent.learning = False
                        self._disabled_learners.append(subcomponent)

    def _create_input_op(self, path: str, signal: InputSignal) -> WriteInput:
        if self.engine.graph.owners.get(signal.port.node) is not signal.port.component:
            raise BadValueError(f"{signal.port.node} was removed while {path} was being fed or clamped")
        target = get_array_reference(signal.port.component, signal.port.field)
        if target.size != signal.rows.shape[1]:
            raise BadValueError(
                f"{path} changed its size from {signal.rows.shape[1]} to {target.size} while it was being fed"
            )
        check_fed_events(self.engine.graph, path, signal, self.start)
        return WriteInput(self.clock, self.start, signal.rows.astype(target.dtype, copy=False), target)

    def run_until(self, end: float, *, learn: bool = True, progress: bool | None = None) -> None:
        """Advance to the tick `end`, unless something halts the run sooner."""
        engine = self.engine
        # An unfinished tick is checked at its end.
        if not engine.completed_stages and engine.finite_checker.has_non_finite_field():
            raise engine.finite_checker.build_error(stepped=False)
        total_ticks = None if end == math.inf else int(end) - self.start
        self.clock.halt = False
        with self.apply_run_options(learn), self.defer_interrupt(), ProgressBar("ticks", total_ticks, progress) as bar:
            while self.clock.tick < end and (engine.completed_stages or not (self.clock.halt or self._is_interrupted)):
                block_end_tick = self.recorder.get_block_end_tick() if self.recorder else math.inf
                if self.recorder and self.clock.tick == block_end_tick:
                    self.recorder.rotate_block()
                    self._program = None
                else:
                    bar.advance(self._run_chunk(min(end, block_end_tick)))

    def _run_chunk(self, max_tick: float) -> int:
        """Run for about `CHUNK_SECONDS`, but not beyond `max_tick`. Return the number of ticks completed."""
        engine, start_tick, start_time = self.engine, self.clock.tick, time.perf_counter()
        linked = engine.linked
        program, is_armed = self.program, engine.finite_checker.is_armed
        try:
            is_armed[()] = False  # No edit can occur between the ticks of a chunk.
            self._advance_program(program, int(min(max_tick, start_tick + self._chunk_size)))
        finally:
            is_armed[()] = True
        tick_count, seconds = self.clock.tick - start_tick, time.perf_counter() - start_time
        chunk_size = estimate_chunk_size(self._chunk_size, tick_count, seconds, CHUNK_SECONDS, max_growth=32)
        self._chunk_size = chunk_size if engine.linked is linked else 1
        return tick_count

    def step(self) -> None:
        """Advance to the end of the current tick."""
        stop_tick, program = self._tick.item() + 1, self.program
        if not program.has_python:
            self._advance_program(program, stop_tick)
        if self._tick.item() < stop_tick:
            with self.defer_interrupt():
                while self._tick.item() < stop_tick:
                    self._advance_program(self.program, stop_tick)

    def step_stage(self, caller: Caller | None = None) -> Stage:
        """Run the next stage, and return it. If given, `caller` calls the component's method, uncompiled."""
        while True:
            program = self.program
            stage, start_index, stop_index = next(program.iter_pending_stages())
            if self.engine.completed_stages:
                program.check_ranges()
            try:
                with program.intercept_row(stop_index - 1, caller):
                    program.run_stage(stage, start_index, stop_index)
            except NeedsRoom as request:
                self.engine.grow_component(request)
                continue
            except PrecheckError:
                raise self.engine.finite_checker.build_error(stepped=False) from None
            self._raise_if_not_finite()
            return stage

    def _advance_program(self, program: Program, stop_tick: int) -> None:
        """Advance towards `stop_tick`. An edit or `NeedsRoom` ends the call early, possibly inside a tick."""
        tick_count = stop_tick - self._tick.item()
        try:
            if self.engine.completed_stages:
                program.check_ranges()
                program.finish_tick()
            elif tick_count == 1 or program.has_python or not self.engine.finite_checker.is_backup_cheaper(tick_count):
                program.run(stop_tick)
            elif not self._run_with_deferred_check(stop_tick):
                self.program.run(stop_tick)
        except NeedsRoom as request:
            self.engine.grow_component(request)
        except PrecheckError:
            raise self.engine.finite_checker.build_error(stepped=False) from None
        self._raise_if_not_finite()

    def _raise_if_not_finite(self) -> None:
        if self._halt and self._consume_scan_results():
            raise self.engine.finite_checker.build_error(stepped=True)

    def _run_with_deferred_check(self, stop_tick: int) -> bool:
        """Run without scanning the accumulators. If a value is then not finite, roll back and return False."""
        finite_checker = self.engine.finite_checker
        finite_checker.save_backup()
        finite_checker.skip_accumulators(True)
        failure = None
        try:
            self.program.run(stop_tick)
        except Exception as error:  # A NaN may have caused it.
            failure = error
        finally:
            finite_checker.skip_accumulators(False)
        if self._consume_scan_results() or finite_checker.has_non_finite_field():
            finite_checker.restore_backup()
            self.engine.completed_stages.clear()
            self._program = None  # New ops record from the restored tick.
            return False
        if failure:
            raise failure
        return True

    def _consume_scan_results(self) -> bool:
        """Return whether a scan has found a non-finite value, and clear the scans' flags."""
        scans = [op for op in self._end_ops if isinstance(op, NonFiniteScan) and op.found]
        for scan in scans:
            scan.found = False
        return bool(scans)

    def copy_original_values(self) -> OriginalValues:
        """Return copies of the fed inputs and the clamped parameters, which are restored after the run."""
        self.engine.ensure_linked()
        signals = {(Role.INPUT, path): signal for path, signal in self.fed.items()}
        is_parameter = self.engine.linked.is_parameter
        signals |= {(Role.OUTPUT, path): signal for path, signal in self.clamped.items() if is_parameter(path)}
        return {key: signal.port.array.copy() for key, signal in signals.items()}

    @contextlib.contextmanager
    def apply_run_options(self, learn: bool) -> Iterator[None]:
        """Disable learning unless `learn`. On exit, enable it again and restore the fed and clamped ports."""
        original_values = self.copy_original_values() if self.fed or self.clamped else {}
        entry_tick = self.clock.tick
        for role, path in original_values:
            # A paused tick resumes after the stage of this clamp, so the clamp is applied again.
            if role is Role.OUTPUT and Stage("clamp", get_node_name(path)) in self.engine.completed_stages:
                port, rows, _ = self.clamped[path]
                port.array[...] = rows[min(entry_tick - self.start, len(rows) - 1)].reshape(port.array.shape)
        self._disabled_learners = None if learn else []
        try:
            self._disable_learning()
            yield
        finally:
            for component in self._disabled_learners or ():
                component.learning = True
            self._disabled_learners = None
            for (role, path), values in original_values.items():
                port = (self.fed if role is Role.INPUT else self.clamped)[path].port
                restore_original_value(self.engine, path, port, values, ended_tick=self.clock.tick > entry_tick)

    @contextlib.contextmanager
    def defer_interrupt(self) -> Iterator[None]:
        """Defer Ctrl-C to the end of the tick. A second Ctrl-C raises immediately."""

        def request_stop() -> None:
            self._is_interrupted = self.clock.halt = True

        try:
            with intercept_interrupt(request_stop):
                yield
        except KeyboardInterrupt:
            if self.engine.completed_stages or self.clock.row:
                self.engine.aborted_tick = self.clock.tick
            raise
        self.raise_if_interrupted()

    def raise_if_interrupted(self) -> None:
        if self._is_interrupted:
            self._is_interrupted = False
            raise create_interrupt_error(self.clock.tick)
