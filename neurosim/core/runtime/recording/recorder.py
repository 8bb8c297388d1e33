"""Copies fields during a run, and converts the copies into an xarray Dataset."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.topology import Port
from neurosim.core.model.annotations import Unchecked
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.storage import to_numeric_array
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.signals import RecordRow
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.util.errors import BadValueError, InvalidTypeError, UnknownNameError
from neurosim.core.util.garbage_collection import pause_collector
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array, validate_int

if TYPE_CHECKING:
    import xarray

#: The size of a block when the number of rows isn't known in advance.
BLOCK_BYTES = 2**24
_MEMORY_HINT = (
    "Stream it to disk with record_to='trace.zarr', or record fewer fields, or fewer ticks with record_every=."
)


class RecordingSchedule:
    """The ticks at which a run from `start` to `end` records. `end` is None if only ``until`` ends it."""

    def __init__(self, start: int, end: int | None, every: int, record_at: Any, includes_start: bool) -> None:
        self.start, self.end = start, end
        self.every = validate_int("record_every", every, 1)
        self.includes_start = includes_start
        #: The ticks of ``record_at`` after `start`, sorted, or None without that option.
        self.explicit_ticks: Array | None = None
        if record_at is None:
            return
        ticks = np.unique(validate_finite_array("record_at", record_at, np.int64))
        if self.every != 1:
            raise BadValueError(f"record_at and record_every are mutually exclusive, but record_every={every}")
        if len(outside := ticks[(ticks < start) | (ticks > (math.inf if end is None else end))]):
            raise BadValueError(f"record_at has tick {outside[0]}, but this run goes from tick {start} to {end}")
        self.includes_start = includes_start or start in ticks
        self.explicit_ticks = ticks[ticks > start]

    def count_rows(self) -> float:
        if self.explicit_ticks is not None:
            return len(self.explicit_ticks) + self.includes_start
        return math.inf if self.end is None else self.end // self.every - self.start // self.every + self.includes_start

    def is_due(self, tick: int) -> bool:
        return tick % self.every == 0 if self.explicit_ticks is None else tick in self.get_next_ticks(tick - 1, 1)

    def get_next_ticks(self, tick: int, max_count: int) -> Array:
        """Return the first `max_count` ticks after `tick` that are recorded."""
        if self.explicit_ticks is not None:
            return self.explicit_ticks[np.searchsorted(self.explicit_ticks, tick, "right") :][:max_count]
        last_index = tick // self.every + max_count
        if self.end is not None:
            last_index = min(last_index, self.end // self.every)
        return np.arange(tick // self.every + 1, last_index + 1) * self.every


class PropertySampler(Component, compiled=False):
    """Evaluates a component's property into the field `value` at each recorded tick."""

    value: Unchecked

    def __init__(self, clock: Clock, ticks: RecordingSchedule, path: str, owner: Component) -> None:
        self.clock, self.ticks = clock, ticks
        self.path, self.owner_id = path, id(owner)
        self.getter = functools.partial(getattr, owner, path.rpartition(".")[2])
        self.value = self.read_value()

    def read_value(self) -> Array:
        if (values := to_numeric_array(raw_value := self.getter(), allow_sequences=False)) is None:
            raise InvalidTypeError(
                f"{self.path!r} can't be recorded, since its value is not numeric: {raw_value!r:.60}"
            )
        return values

    def run(self, _: int) -> None:
        if self.ticks.is_due(self.clock.tick + 1):
            values, stored_values = self.read_value(), get_raw_fields(self)["value"]
            if values.shape != stored_values.shape or not np.can_cast(values.dtype, stored_values.dtype):
                old_type, new_type = (f"{array.dtype} {array.shape}" for array in (stored_values, values))
                raise BadValueError(f"{self.path!r} is being recorded as {old_type}, but became {new_type}")
            stored_values[...] = values


class Recorder:
    """Fills one block of rows at a time.

    `bounded` means that the run will reach its last tick, so that one block of known size can hold the full trace.
    """

    block_bytes = BLOCK_BYTES
    #: Whether a name may match nothing at the start, provided that it matches something later.
    allows_late_fields = False

    def __init__(
        self, names: str | Iterable[str], ticks: RecordingSchedule, graph: FlatGraph, clock: Clock, *, bounded: bool
    ) -> None:
        if not isinstance(names, Iterable):
            raise InvalidTypeError(f"record must be a path or a list of paths, such as ['a.x'], not {names!r}")
        self.ticks, self.clock, self._graph = ticks, clock, graph
        self._grid = clock.timing.grid  # Stored, since a debugger may rewind the clock before the dataset is built.
        #: By name, the ops that compute the variables that aren't fields.
        self._evaluators: dict[str, Component] = {}
        self._lookup_errors: dict[str, UnknownNameError] = {}
        find_ports = self._find_existing_ports if self.allows_late_fields else self._find_ports
        names = [names] if isinstance(names, str) else names
        self.variables = [RecordedVariable(name, graph, find_ports(name, graph), clock.tick) for name in names]
        self._block_rows = int(ticks.count_rows()) if bounded else max(1, self.block_bytes // self._row_bytes)
        self._blocks: list[Array] = []
        self._full_blocks: list[tuple[Array, list[Array]]] = []
        check_available_memory("the recording", self._block_rows * self._row_bytes, _MEMORY_HINT)
        self._open_block(ticks.includes_start)

    @property
    def _row_bytes(self) -> int:
        return 8 + sum(math.prod(variable.shape) * variable.dtype.itemsize for variable in self.variables)

    def _find_ports(self, name: str, graph: FlatGraph) -> dict[str, Port]:
        """Return the fields that `name` matches in `graph`. A property is read into the field of an evaluator."""
        node, _, attribute = str(name).rpartition(".")
        owner = graph.members[node].component if node in graph.members else None
        if (
            owner is None
            or attribute in get_raw_fields(owner)
            or not isinstance(getattr(type(owner), attribute, 0), property)
        ):
            return graph.match_fields(name)
        if getattr(self._evaluators.get(name), "owner_id", None) != id(owner):
            self._evaluators[name] = PropertySampler(self.clock, self.ticks, name, owner)
        return {name: Port(name, self._evaluators[name], "value")}

    def _find_existing_ports(self, name: str, graph: FlatGraph) -> dict[str, Port]:
        try:
            return self._find_ports(name, graph)
        except UnknownNameError as error:
            self._evaluators.pop(name, None)
            self._lookup_errors[name] = error
            return {}

    def _update_variables(self, graph: FlatGraph) -> None:
        """Apply an edit of the network, which may have added, removed or replaced recorded fields."""
        old_row_bytes = self._row_bytes
        try:
            for variable in list(self.variables):
                self._update_variable(variable, self._find_existing_ports(variable.name, graph), graph)
            if self._row_bytes > old_row_bytes:
                check_available_memory("the recording", len(self._row_ticks) * self._row_bytes, _MEMORY_HINT)
        finally:  # The rows so far must stay readable after an error.
            row_count = len(self._get_filled_rows()[0])
            pairs = zip(self.variables, self._blocks, strict=True)
            self._blocks = [variable.widen_block(block, row_count) for variable, block in pairs]
        self._graph = graph

    def _update_variable(self, variable: RecordedVariable, ports: dict[str, Port], graph: FlatGraph) -> None:
        variable.update_ports(ports, graph, self.clock.tick)

    def _open_block(self, includes_start: bool) -> None:
        row_ticks = self.ticks.get_next_ticks(self.clock.tick, max(1, self._block_rows - includes_start))
        self._row_ticks = np.concatenate([[self.clock.tick], row_ticks]) if includes_start else row_ticks
        self._blocks = [
            np.empty((len(self._row_ticks), math.prod(variable.shape)), variable.dtype) for variable in self.variables
        ]
        for variable, block in zip(self.variables, self._blocks, strict=True) if includes_start else ():
            block[0] = variable.read_values() if variable.ports else 0

    def _get_filled_rows(self) -> tuple[Array, list[Array]]:
        """Return the ticks and the rows that the current block holds so far."""
        row_count = np.searchsorted(self._row_ticks, self.clock.tick, "right")
        return self._row_ticks[:row_count], [block[:row_count] for block in self._blocks]

    def get_block_end_tick(self) -> float:
        """Return the tick at which the current block is full and must be rotated, or infinity if it is the last."""
        has_next_block = len(self._row_ticks) and len(self.ticks.get_next_ticks(self._row_ticks[-1], 1))
        return self._row_ticks[-1] if has_next_block else math.inf

    def flush(self) -> None:
        """Write the recorded rows to persistent storage. A trace in memory has none, so this does nothing."""

    def rotate_block(self) -> None:
        """Store the full block and start a new one."""
        self._full_blocks.append(self._get_filled_rows())
        # Concatenating the blocks at the end will need the same amount of memory again.
        byte_count = (len(self._full_blocks) + 2) * self._block_rows * self._row_bytes
        check_available_memory("the recording", byte_count, _MEMORY_HINT)
        self._open_block(includes_start=False)

    def create_ops(self, graph: FlatGraph) -> list[Component]:
        """Return the ops that fill the current block from `graph`."""
        self._grid = self.clock.timing.grid
        if graph is not self._graph:
            self._update_variables(graph)
        ops = list(self._evaluators.values())
        for variable, block in zip(self.variables, self._blocks, strict=True):
            if sources := variable.get_sources():
                ops.append(RecordRow(self.clock, sources, self._row_ticks, block))
        return ops

    def to_dataset(self) -> xarray.Dataset:
        """Return the rows recorded so far."""
        row_ticks, blocks = self._get_filled_rows()
        if self._full_blocks:
            row_ticks = np.concatenate([*(ticks for ticks, _ in self._full_blocks), row_ticks])
        for i, variable in enumerate(self.variables):
            if not variable.paths:
                raise self._lookup_errors[variable.name]
            earlier_blocks = [
                variable.widen_block(full_block[i], len(ticks)) for ticks, full_block in self._full_blocks
            ]
            blocks[i] = variable.mask_gaps(
                row_ticks, np.concatenate([*earlier_blocks, blocks[i]]) if earlier_blocks else blocks[i]
            )
        return build_dataset(self.variables, row_ticks, blocks, self._grid)


@pause_collector()  # The first call imports xarray and pandas.
def build_dataset(
    variables: list[RecordedVariable], ticks: Array, blocks: list[Array], grid: TimeGrid | None
) -> xarray.Dataset:
    import xarray

    data_variables, coordinates = {}, dict[str, Any](tick=ticks)
    if grid:
        coordinates["time"] = "tick", grid.to_times(ticks)
    first_labels = next((variable.labels for variable in variables if variable.labels), None)
    for variable, block in zip(variables, blocks, strict=True):
        dims = ["tick"]
        if variable.labels:
            dims.append("node" if variable.labels == first_labels else f"{variable.name}_node")
            coordinates[dims[-1]] = make_label_array(variable.labels)
        dims += [f"{variable.name}_{axis}" for axis in range(1 + len(variable.shape) - len(dims))]
        data_variables[variable.name] = dims, block.reshape(len(ticks), *variable.shape)
    return xarray.Dataset(data_variables, coordinates)


def make_label_array(labels: list[Any]) -> Array:
    """Return `labels` as a vector. ``np.array`` would turn tuples into a matrix, and numbers among text into text."""
    if len({type(label) for label in labels}) == 1 and isinstance(labels[0], str | int | float | np.generic):
        return np.array(labels)
    return np.fromiter(labels, object, len(labels))
