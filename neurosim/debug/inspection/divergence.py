"""Finds the first tick and stage at which two runs differ."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable

import numpy as np

from neurosim.core.link.plan import END, Stage
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import get_raw_fields
from neurosim.core.model.field_references import get_flat_array
from neurosim.core.runtime import snapshots
from neurosim.core.runtime.recording.recorder import BLOCK_BYTES, Recorder, RecordingSchedule
from neurosim.core.runtime.state.comparison import Difference, find_differences, find_mismatches
from neurosim.core.util.errors import BadValueError, NonFiniteError
from neurosim.debug.history.timeline import Timeline
from neurosim.debug.inspection.formatting import format_first_items

_MAX_LISTED_DIFFERENCES = 6


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class Divergence:
    """The first difference between two runs, as returned by `Debugger.diverge`.

    Attributes
    ----------
    tick : int
        The first value of ``sim.tick`` at which the runs differ.
    stage : Stage or None
        The stage, in the step to that tick, that caused the difference. It is None if an edit did, or if the runs
        differed from the start.
    differences : tuple of Difference
        All fields that differed at that point, each with ``path``, ``first`` and ``second``. The first one is the most
        likely cause, and provides `component`, `field` and `index`.
    """

    tick: int
    stage: Stage | None
    differences: tuple[Difference, ...]

    @property
    def component(self) -> str:
        """The name of the component with the first difference."""
        return self.differences[0].component

    @property
    def field(self) -> str:
        """The path of the differing field within that component."""
        return self.differences[0].field

    @property
    def index(self) -> tuple[int, ...] | None:
        """The index of the largest difference, or None unless the field is an array of equal shape in both runs."""
        return self.differences[0].index

    def __repr__(self) -> str:
        heading = f"The runs diverge at tick {self.tick}" + (f", in {self.stage}" if self.stage else "")
        return "\n  ".join([heading, *format_first_items(self.differences, _MAX_LISTED_DIFFERENCES)])


class TimelineComparator:
    """Compares two timelines in the fields that `patterns` match or, if it is None, in all fields."""

    def __init__(self, first: Timeline, second: Timeline, patterns: Iterable[str] | None, tolerance: float) -> None:
        self._timelines, self._tolerance = (first, second), tolerance
        self._selected_paths: set[str] | None = None
        if patterns is not None:  # A shared field is compared under one of its paths, whichever of them was named.
            graph = first.engine.graph
            keys = {
                (id(port.component), port.field)
                for pattern in patterns
                for port in graph.match_fields(pattern).values()
            }
            self._selected_paths = {
                f"{node}.{path}" for node, path, owner, name in graph.iter_numeric_fields() if (id(owner), name) in keys
            }

    def find_divergence(self, stop: int | None) -> Divergence | None:
        """Search up to the tick `stop`. Both timelines end at the divergence or, if there is none, where they were."""
        first, second = self._timelines
        first_point, second_point = first.detect_edits(), second.detect_edits()
        with first.record_command(detect_edits=False), second.record_command(detect_edits=False):
            start = max(first.history.earliest_tick, second.history.earliest_tick)
            end = min(first.history.latest_tick, second.history.latest_tick) if stop is None else stop
            if end < start + (stop is None):
                raise BadValueError(f"the common history of the runs starts at tick {start}; pass a later tick as stop")
            if (divergence := self._search_ticks(start, end)) is None:
                first.restore_point(first_point)
                second.restore_point(second_point)
        return divergence

    def _is_selected(self, path: str) -> bool:
        return self._selected_paths is None or path in self._selected_paths

    def _go_to_tick(self, tick: int) -> None:
        for timeline in self._timelines:
            timeline.go_to_tick(tick)

    def _compare_states(self, stage: Stage | None = None) -> tuple[Difference, ...]:
        """Return the current differences. Those of the component of `stage` come first, starting with its inputs."""
        first, second = (snapshots.take_snapshot(timeline.engine) for timeline in self._timelines)
        differences = [d for d in find_differences(first, second, 0, self._tolerance) if self._is_selected(d.path)]
        if stage and stage.node:
            roles = type(self._timelines[0].engine.graph.owners[stage.node]).__schema__.roles
            differences.sort(key=lambda d: (d.component != stage.node, roles.get(d.field) is not Role.INPUT))
        return tuple(differences)

    def _search_ticks(self, start: int, end: int) -> Divergence | None:
        """Compare recordings of growing blocks of ticks, and only the candidate ticks stage by stage."""
        tick, block_size = start, 16
        self._go_to_tick(start)
        if differences := self._compare_states():
            return Divergence(start, None, differences)
        while tick < end:
            field_bytes = self._get_recordable_field_bytes()
            max_block_size = BLOCK_BYTES // (8 + sum(field_bytes.values()))
            stop = min(end, tick + max(1, min(block_size, max_block_size)))
            if (first_candidate := self._find_candidate_tick(list(field_bytes), tick, stop)) is not None:
                for candidate in range(max(tick, first_candidate - 1), stop):
                    if divergence := self._search_stages(candidate):
                        return divergence
            tick, block_size = stop, 4 * block_size
        return None

    def _get_recordable_field_bytes(self) -> dict[str, int]:
        return {
            f"{node}.{path}": get_flat_array(get_raw_fields(owner)[name]).nbytes
            for node, path, owner, name in self._timelines[0].engine.graph.iter_numeric_fields()
            if type(owner).__schema__.roles.get(name) is not Role.CONSTANT
            and name != "learning"
            and self._is_selected(f"{node}.{path}")
        }

    def _find_candidate_tick(self, paths: list[str], start: int, stop: int) -> int | None:
        """Return the first tick whose step may cause a difference, or None if the runs agree up to `stop`."""
        traces = []
        try:
            for timeline in self._timelines:
                engine, schedule = timeline.engine, RecordingSchedule(start, stop, 1, None, False)
                recorder = Recorder(paths, schedule, engine.graph, engine.clock, bounded=True)
                timeline.advance_until(stop, recorder)
                traces.append(recorder.to_dataset())
        except BadValueError:  # A field has changed its shape or isn't finite, so the block is searched by stages.
            return start
        row_indices = []
        for path in paths:
            first, second = (trace[path].values.reshape(stop - start, -1) for trace in traces)
            row_indices += np.flatnonzero(find_mismatches(first, second, 0, self._tolerance).any(axis=1))[:1].tolist()
        if row_indices:
            return start + min(row_indices)
        return start if self._compare_states() else None

    def _search_stages(self, tick: int) -> Divergence | None:
        """Step both timelines through `tick`. A stage that only one of them has, such as a clamp, runs separately."""
        self._go_to_tick(tick)
        while running := [timeline for timeline in self._timelines if timeline.clock.tick == tick]:
            pending = [list(timeline.iter_pending_stages()) for timeline in running]
            unmatched = [i for i, stages in enumerate(pending) if stages[0] not in pending[-1 - i]]
            stage, non_finite_error = pending[unmatched[0] if unmatched else 0][0], None
            for timeline in [running[unmatched[0]]] if unmatched else running:
                try:
                    timeline.advance_stage()
                except NonFiniteError as error:
                    non_finite_error = error
            if differences := self._compare_states(stage):
                return Divergence(tick + 1, None if stage is END else stage, differences)
            if non_finite_error:
                raise non_finite_error
        return None
