"""Records the trace for a replay page, by replaying a debugger's history."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph, iter_numeric_fields
from neurosim.core.graph.topology import Port
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import get_port_names, get_raw_fields
from neurosim.core.runtime.recording.recorder import RecordingSchedule
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.util.errors import UnknownNameError
from neurosim.core.util.type_aliases import Array
from neurosim.debug.history.timeline import Timeline
from neurosim.debug.inspection.derived_values import DerivedValue, ReplayRecorder
from neurosim.debug.replay.fields import MAX_ELEMENTS, MAX_FRAMES
from neurosim.plot.series import sample_indices

if TYPE_CHECKING:
    import xarray

#: The maximum size of the recording for a page, before its elements are subsampled.
_MAX_RECORDED_BYTES = 2**28
#: A network with more components shows only its outputs by default.
_MAX_DETAILED_COMPONENTS = 100


def _get_default_fields(graph: FlatGraph) -> dict[str, bool]:
    """Return, by path, whether each default field is an output. A small network also shows its other small fields."""
    outputs = [
        f"{n}.{port}" for n, member in graph.members.items() for port in get_port_names(member.component, Role.OUTPUT)
    ]
    other_sizes = {
        f"{node}.{path}": np.size(get_raw_fields(owner)[name])
        for node, component in graph.owners.items()
        for path, owner, name in iter_numeric_fields(component)
        if type(owner).__schema__.roles.get(name) not in (Role.OUTPUT, Role.CONSTANT)
        and not name.startswith(("_", "grad_"))
        if owner is component
    }
    small_fields = [p for p, size in other_sizes.items() if 0 < size <= MAX_ELEMENTS and not p.endswith(".learning")]
    return dict.fromkeys(outputs, True) | dict.fromkeys(
        small_fields * (len(graph.members) <= _MAX_DETAILED_COMPONENTS), False
    )


def _is_constant(values: Array) -> bool:
    """Return whether all rows are equal, apart from those outside the field's lifetime."""
    rows = values.reshape(len(values), -1)
    rows = rows[(rows == rows).any(axis=1)]
    return bool((rows == rows[:1]).all())


def _get_row_bytes(graph: FlatGraph, names: Iterable[str]) -> dict[str, int]:
    """Return the size of a row for each of the `names` that `graph` has."""
    sizes = {}
    for name in names:
        with contextlib.suppress(UnknownNameError):
            variable = RecordedVariable(name, graph)
            sizes[name] = math.prod(variable.shape) * variable.dtype.itemsize
    return sizes


class _BestEffortRecorder(ReplayRecorder):
    """Omits a field that changes its shape, instead of raising. It must be bounded."""

    omitted_fields: tuple[str, ...] = ()

    def _update_variable(self, variable: RecordedVariable, ports: dict[str, Port], graph: FlatGraph) -> None:
        if variable.accepts_ports(ports):
            super()._update_variable(variable, ports, graph)
        else:
            self.omitted_fields += (variable.name,)
            index = self.variables.index(variable)
            self._evaluators.pop(variable.name, None)
            del self.variables[index], self._blocks[index]

    def drop_unmatched_variables(self) -> None:
        indices = [i for i, variable in enumerate(self.variables) if variable.paths]
        self.variables, self._blocks = [self.variables[i] for i in indices], [self._blocks[i] for i in indices]


def record_for_page(
    timeline: Timeline,
    start: int | None,
    stop: int | None,
    record: str | Iterable[str] | None,
    definitions: Mapping[str, DerivedValue],
) -> xarray.Dataset:
    """Replay the history from `start` to `stop`, recording as many ticks as a page can show.

    The default fields are those of the components that exist at `start` or at the current tick.
    """
    engine = timeline.engine
    fields = _get_default_fields(engine.graph) if record is None else {}
    names = [] if record is None else [record] if isinstance(record, str) else [*record]
    row_bytes = _get_row_bytes(engine.graph, [*fields, *names])
    with timeline.rewind_temporarily(start, stop) as (start, stop):
        if record is None:
            fields = _get_default_fields(engine.graph) | fields
            names = [*fields, *definitions]
        row_bytes |= _get_row_bytes(engine.graph, names)
        frame_count = max(2, min(MAX_FRAMES, _MAX_RECORDED_BYTES // (1 + sum(row_bytes.values()))))
        schedule = RecordingSchedule(start, stop, 1, start + sample_indices(stop - start + 1, frame_count), True)
        recorder = _BestEffortRecorder(names, schedule, engine, definitions, bounded=True)
        timeline.replay_until(stop, recorder)
        if record is None:
            recorder.drop_unmatched_variables()
        trace = recorder.to_dataset()
    optional_fields = [name for name, is_output in fields.items() if not is_output and name in trace]
    constant_fields = [name for name in optional_fields if _is_constant(trace[name].values)]
    return trace.drop_vars(constant_fields).assign_attrs(omitted_fields=recorder.omitted_fields)
