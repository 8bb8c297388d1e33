"""Watchpoints: breakpoints on values, which are checked inside the compiled loop."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.graph.topology import Port
from neurosim.core.link.dispatch_table import call_op
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReferenceList, get_flat_array
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.util.errors import BadValueError, UnknownNameError
from neurosim.core.util.validation import format_subscript, validate_float, validate_int
from neurosim.debug.breakpoints.breakpoint_types import BaseBreakpoint
from neurosim.debug.breakpoints.watch_conditions import (
    ChangedCondition,
    ConvergedCondition,
    NonFiniteCondition,
    OutOfRangeCondition,
    WatchCondition,
)
from neurosim.debug.history.timeline import Timeline
from neurosim.debug.inspection.derived_values import DerivedValue, Probe, PythonProbe, build_probe


class ConditionSpec(NamedTuple):
    """`factory` takes the clock, the sources and the interval. `text` describes the condition."""

    factory: Callable[..., WatchCondition]
    text: str


def parse_watch_options(
    above: float | None, below: float | None, settled: float | None, patience: int, non_finite: bool
) -> ConditionSpec:
    """Validate the options of `Debugger.watch`."""
    has_bounds = above is not None or below is not None
    if has_bounds + (settled is not None) + bool(non_finite) > 1:
        raise BadValueError("watch takes only one of above/below, settled and non_finite; set several watches")
    if isinstance(settled, bool):
        raise BadValueError(f"settled is a tolerance, as in settled=1e-6, not {settled}")
    if settled is None and patience != 1:
        raise BadValueError(f"patience={patience!r} requires a tolerance, as in settled=1e-6, but settled is None")
    if has_bounds:
        low = -math.inf if below is None else validate_float("below", below)
        high = math.inf if above is None else validate_float("above", above)
        if high < low:
            raise BadValueError(
                f"every value is above {high:g} or below {low:g}. To stop inside an interval, watch a function with of="
            )
        bounds = [f"> {high:g}"] * (above is not None) + [f"< {low:g}"] * (below is not None)
        return ConditionSpec(functools.partial(OutOfRangeCondition, low=low, high=high), " or ".join(bounds))
    if settled is not None:
        tolerance, tick_count = validate_float("settled", settled, 0), validate_int("patience", patience, 1)
        return ConditionSpec(
            functools.partial(ConvergedCondition, tolerance=tolerance, min_stable_count=tick_count),
            f"settles within {tolerance:g}" + f" for {tick_count} ticks" * (tick_count > 1),
        )
    if non_finite:
        return ConditionSpec(NonFiniteCondition, "is not finite")
    return ConditionSpec(ChangedCondition, "changes")


class Watchpoint(BaseBreakpoint):
    """A `WatchCondition` on the field or pattern `name`, or on `derived`, which is rebound after edits and jumps."""

    def __init__(
        self, timeline: Timeline, name: str, derived: DerivedValue | None, spec: ConditionSpec, every: int
    ) -> None:
        super().__init__(name)
        self._timeline, self._name, self._make_condition, self._every = timeline, name, spec.factory, every
        self._derived = derived and derived.copy_for_recompilation()
        self._probe: Probe | None = None
        self._condition: Any = None
        self._jump_count, self._is_new = -1, True
        self._bind_sources()
        self.handles_non_finite = isinstance(self._condition, NonFiniteCondition)
        is_predicate = derived and spec.text == "> 0" and derived.compute_value(timeline.engine.graph).dtype == bool
        notes = [f"every {every} ticks"] * (every > 1) + ["in Python"] * (not self.compiled)
        self.text = ", ".join([f"{name} {'becomes true' if is_predicate else spec.text}", *notes])

    @property
    def compiled(self) -> bool:
        return not isinstance(self._probe, PythonProbe)

    def _bind_sources(self) -> bool:
        """Bind the condition to the current fields. Return whether their sizes or dtypes have changed."""
        engine, previous = self._timeline.engine, self._condition
        if self._derived:
            self._probe = build_probe(self._derived, engine, self._every, compiled=self.compiled)
            self._ports = {self._name: Port(self._name, self._probe, "value")}
        else:
            self._ports = RecordedVariable(self._name, engine.graph).ports
        sources = [get_array_reference(port.component, port.field) for port in self._ports.values()]
        self._linked = engine.linked
        source_types = [(source.size, source.dtype) for source in sources]
        if previous and [(source.size, source.dtype) for source in previous.sources.references] == source_types:
            previous.sources = ArrayReferenceList(sources)  # Its state from the last tick remains valid.
            return False
        self._condition = self._make_condition(engine.clock, sources, self._every)
        if isinstance(self._condition, OutOfRangeCondition) and sources[0].dtype.kind == "c":
            raise BadValueError(f"{self._name} is complex, so above and below don't apply; watch it with of=np.abs")
        return True

    def prepare_ops(self) -> list[Component]:
        engine, previous = self._timeline.engine, self._condition
        is_continuous = previous.last_tick == engine.clock.tick and self._jump_count == self._timeline.jump_count
        try:
            is_resized = self._linked is not engine.linked and self._bind_sources()
        except UnknownNameError as error:
            raise UnknownNameError(
                f"breakpoint {self} refers to a field that no longer exists, so clear or disable it: {error}"
            ) from None
        if is_resized or not is_continuous:
            if self._probe:
                self._probe.update_value(engine)
            call_op(engine.compiler, self._condition, "reset_baseline")
            self._jump_count = self._timeline.jump_count
        if is_resized and is_continuous:  # A resize by a step counts as a change, and must not hide a crossing.
            self._condition.was_met = previous.was_met
            if type(previous) is ChangedCondition:
                self._condition.is_hit = engine.clock.halt = True
        if self._is_new:  # A new watchpoint reports a condition that is already met.
            self._condition.was_met = self._is_new = False
        return [self._probe, self._condition] if self._probe else [self._condition]

    def clear_hit(self) -> None:
        self._condition.is_hit = False

    def is_hit(self, tick: int) -> bool:
        return bool(self._condition.is_hit)

    def describe_hit(self) -> str:
        """Include the first element that meets the condition."""
        condition = self._condition
        if not isinstance(condition, OutOfRangeCondition | NonFiniteCondition):
            return super().describe_hit()
        for path, port in self._ports.items():
            values = port.array if isinstance(port.array, np.ndarray) else get_flat_array(port.array)
            if isinstance(condition, OutOfRangeCondition):
                is_met = (values < condition.low) | (values > condition.high)
            else:
                is_met = ~np.isfinite(values)
            if is_met.any() and values.dtype != bool:
                index = tuple(int(i) for i in np.argwhere(is_met)[0])
                return f"{super().describe_hit()} ({path}{format_subscript(index)} is {values[index]:.6g})"
        return super().describe_hit()
