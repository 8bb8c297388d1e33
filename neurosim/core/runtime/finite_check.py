"""Ensures that no run returns NaN or infinity, and locates the first occurrence.

Every tick scans the fields in which such a value could appear and be overwritten again: the outputs, the connected
inputs, and whatever a step may assign. A field that steps only accumulate into stays non-finite, so before a long chunk
of ticks the state is backed up instead. The field is scanned once at the end of the chunk and, if it is not finite, the
chunk is rerun from the backup with that field in every scan. A field that no step writes is scanned when a call starts.
So the tick at which a run raises doesn't depend on how the run is split into calls.
"""

import functools
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import numpy as np

from neurosim.core.compiler import Layout
from neurosim.core.link.dispatch_table import call_op
from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.model import storage
from neurosim.core.model.annotations import RESET_FIELD, Role, get_gradient_name
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.effects import Effect, find_effects
from neurosim.core.model.field_references import ArrayReference, Fields
from neurosim.core.model.schema import PHASES
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.finite_check import FlaggedScan, NonFiniteScan, Precheck
from neurosim.core.runtime.state.buffer import SavedState, StateBuffer
from neurosim.core.runtime.state.comparison import locate_sparse_entry
from neurosim.core.runtime.state.inventory import StateInventory
from neurosim.core.util.errors import NonFiniteError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import find_first_non_finite, format_subscript

# The fixed costs of a scan or a backup, each as the number of bytes that take as long to process.
_COST_PER_ARRAY, _COST_PER_GENERATOR, _COST_PER_BACKUP = 100, 50_000, 500_000
_CPU_CACHE_BYTES = 2**21
#: An array with more elements is scanned in chunks, which can be distributed over threads.
_CHUNK_SIZE = 2**14
_MAX_LISTED_FIELDS = 4

#: The identity of a field's owner, and the field's name.
_FieldKey = tuple[int, str]


def _is_scanned(owner: Component, name: str) -> bool:
    role = type(owner).__schema__.roles.get(name)
    return get_raw_fields(owner)[name].dtype.kind in "fc" and role is not Role.UNCHECKED and role is not Role.CONSTANT


def _group_chunks_by_dtype(arrays: Iterable[ArrayReference]) -> dict[np.dtype[Any], list[ArrayReference]]:
    """Long arrays are split into chunks and interleaved, so that a thread scans the rows that it wrote."""
    groups = defaultdict(list)
    chunks: list[tuple[float, int, ArrayReference]] = []
    for array in arrays:
        if array.dtype.kind == "c":
            array = array._replace(size=2 * array.size, dtype=np.finfo(array.dtype).dtype)
        if array.size <= _CHUNK_SIZE:
            groups[array.dtype].append(array)
        else:
            chunks += ((start / array.size, start, array) for start in range(0, array.size, _CHUNK_SIZE))
    for _, start, array in sorted(chunks, key=lambda chunk: chunk[0]):
        size = min(_CHUNK_SIZE, array.size - start)
        groups[array.dtype].append(array._replace(offset=array.offset + start, size=size))
    return groups


def _build_scans(clock: Clock, arrays: Iterable[ArrayReference]) -> list[NonFiniteScan]:
    return [NonFiniteScan(clock, group) for group in _group_chunks_by_dtype(arrays).values()]


def _estimate_cost(arrays: Iterable[Any]) -> int:
    return sum(_COST_PER_ARRAY + array.size * array.dtype.itemsize for array in arrays)


def _find_written_fields(linked: LinkedNetwork) -> dict[_FieldKey, Effect]:
    """Return the strongest effect that the steps may have on each field other than an output."""
    written: dict[_FieldKey, Effect] = {}
    effects_by_layout: dict[Layout, dict[str, Effect]] = {}
    for component, binding in zip(linked.graph.owners.values(), linked.bindings, strict=True):
        if (effects := effects_by_layout.get(layout := binding.layout)) is None:
            methods = (*PHASES, "reset") if RESET_FIELD in layout.field_types else PHASES
            roles = type(component).__schema__.roles
            effects = effects_by_layout[layout] = {
                path: effect
                for path, effect in find_effects(layout, methods, linked.compiler).items()
                if roles.get(path) is not Role.OUTPUT
            }
        for path, effect in effects.items():
            *owner_names, name = path.split(".")
            owner = functools.reduce(getattr, owner_names, component)
            value = get_raw_fields(owner)[name]
            for target, field in value.targets.values() if isinstance(value, Fields) else [(owner, name)]:
                written[id(target), field] = max(effect, written.get((id(target), field), Effect.NONE))
    return written


def _classify_fields(
    linked: LinkedNetwork, flagged_inputs: frozenset[str]
) -> tuple[dict[Effect, list[ArrayReference]], list[ArrayReference]]:
    """Return the scanned fields by the effect of a tick on them, and separately those of `flagged_inputs`."""
    # Python code can write to any component.
    has_python = not all(type(component).__schema__.is_compiled for component in linked.graph.owners.values())
    written = {} if has_python else _find_written_fields(linked)
    flagged_keys: set[_FieldKey] = set()
    for path, (_, owner, name) in linked.ports.items():  # The connections overwrite inputs and gradients.
        if path in flagged_inputs and (id(owner), name) not in written:
            flagged_keys.add((id(owner), name))
        else:
            written[id(owner), name if path in linked.graph.incoming else get_gradient_name(name)] = Effect.OVERWRITE
    arrays_by_effect = {effect: list[ArrayReference]() for effect in Effect}
    flagged_arrays: list[ArrayReference] = []
    for _, _, owner, name in linked.graph.iter_numeric_fields():
        if _is_scanned(owner, name):
            array = get_array_reference(owner, name)
            if has_python or type(owner).__schema__.roles.get(name) is Role.OUTPUT:
                arrays_by_effect[Effect.OVERWRITE].append(array)
            elif (key := (id(owner), name)) in flagged_keys:
                flagged_arrays.append(array)
            else:
                arrays_by_effect[written.get(key, Effect.NONE)].append(array)
    return arrays_by_effect, flagged_arrays


class FiniteChecker:
    """Builds the scans of one linked network, and holds its backup.

    `flagged_inputs` are the paths of the inputs that need no scan until ``linked.overflow`` is set.

    Attributes
    ----------
    scans
        The operations for the end of each tick.
    precheck
        The operation for the start of a tick, which scans every field while `is_armed` is true.
    """

    _backup: SavedState
    _saved_registers: list[tuple[Array, Any]]

    def __init__(self, linked: LinkedNetwork, flagged_inputs: frozenset[str]) -> None:
        self.linked = linked
        clock = linked.clock
        arrays, flagged_arrays = _classify_fields(linked, flagged_inputs)
        accumulators = arrays[Effect.ACCUMULATE]
        # Short accumulators share a scan with the overwritten fields. Long ones would unbalance its threads.
        overwritten = _group_chunks_by_dtype(arrays[Effect.OVERWRITE])
        short_accumulators = _group_chunks_by_dtype(array for array in accumulators if array.size <= _CHUNK_SIZE)
        counted_scans = [
            (len(overwritten[dtype]), NonFiniteScan(clock, overwritten[dtype] + short_accumulators[dtype]))
            for dtype in overwritten | short_accumulators
        ]
        counted_scans += [(0, scan) for scan in _build_scans(clock, (a for a in accumulators if a.size > _CHUNK_SIZE))]
        self._scan_counts = [
            (get_raw_fields(scan)["item_count"], count, scan.item_count) for count, scan in counted_scans
        ]
        self.scans = [scan for _, scan in counted_scans]
        for group in _group_chunks_by_dtype(flagged_arrays).values():
            self.scans.append(FlaggedScan(clock, group, linked.overflow))
        self.precheck = Precheck(clock, [*self.scans, *_build_scans(clock, arrays[Effect.NONE])], linked.compiler)
        self.is_armed = get_raw_fields(self.precheck)["is_armed"]
        self._accumulator_scan_cost = _estimate_cost(accumulators)
        self._min_backup_cost = _COST_PER_BACKUP + sum(map(_estimate_cost, arrays.values()))

    def skip_accumulators(self, skip: bool) -> None:
        """Exclude the accumulators from the scans at the end of each tick, or include them again."""
        for count, overwritten_count, total_count in self._scan_counts:
            count[()] = overwritten_count if skip else total_count

    def has_non_finite_field(self) -> bool:
        """Scan all fields, and return whether any is not finite."""
        call_op(self.linked.compiler, self.precheck, "scan_all")
        return self.precheck.found

    def is_backup_cheaper(self, tick_count: int) -> bool:
        """Return whether one backup is cheaper than scanning the accumulators in each of `tick_count` ticks."""
        scan_cost = (tick_count - 1) * self._accumulator_scan_cost
        # The lower bound saves most runs the cost of building the inventory.
        return scan_cost > self._min_backup_cost and scan_cost > self._backup_cost

    @functools.cached_property
    def _inventory(self) -> StateInventory:
        return StateInventory(self.linked)

    @functools.cached_property
    def _backup_cost(self) -> int:
        cost = _estimate_cost(array for _, _, array in self._inventory.arrays)
        cost += 3 * max(0, cost - _CPU_CACHE_BYTES)  # A byte outside the cache costs four times as much.
        return cost + _COST_PER_BACKUP + _COST_PER_GENERATOR * len(self._inventory.bit_generators)

    @functools.cached_property
    def _buffer(self) -> StateBuffer:
        return StateBuffer(self._inventory)

    def save_backup(self) -> None:
        """Save the state, and the clock's registers, before a chunk of ticks that runs only compiled code."""
        self._backup = self._buffer.save_compiled_state()
        registers = get_raw_fields(self.linked.clock).values()
        self._saved_registers = [(register, register.item()) for register in registers if type(register) is np.ndarray]

    def restore_backup(self) -> None:
        """Restore the last backup."""
        self._buffer.restore_compiled_state(self._backup)
        for register, value in self._saved_registers:
            register[()] = value

    def build_error(self, *, stepped: bool) -> NonFiniteError:
        """Build the error that names the first non-finite field, in the order in which a tick computes the fields."""
        graph, tick, order = self.linked.graph, self.linked.clock.tick, self.linked.order
        if self.linked.random_order_state:
            order = [order[i] for i in self.linked.random_order_state.order]
        ranks = {node: rank for rank, node in enumerate(dict.fromkeys([*order, *graph.owners]))}
        occurrences = []
        for node, path, owner, name in graph.iter_numeric_fields():
            if _is_scanned(owner, name) and (element := _find_non_finite_element(get_raw_fields(owner)[name])):
                role = type(owner).__schema__.roles.get(name)
                if name.startswith("grad_"):  # The backward phase follows the steps, in reverse order.
                    sort_key = 1, -ranks[node], False
                elif role is Role.OUTPUT or (role is Role.INPUT and name not in graph.get_late_inputs(owner)):
                    sort_key = 0, ranks[node], role is Role.OUTPUT
                else:
                    sort_key = 2, ranks[node], False
                occurrences.append((sort_key, node, path, *element))
        occurrences.sort(key=lambda occurrence: occurrence[0])
        _, node, field, index, value = occurrences[0]
        timing = f"after the step from tick {tick - 1}" if stepped else "before stepping"
        message = f"{node}.{field}{format_subscript(index)} is {value} at tick {tick}, {timing}."
        if other_paths := [f"{node}.{path}" for _, node, path, _, _ in occurrences[1:]]:
            ending = ", ..." if len(other_paths) > _MAX_LISTED_FIELDS else "."
            message += f" Also not finite: {', '.join(other_paths[:_MAX_LISTED_FIELDS])}{ending}"
        if not stepped or np.isinf(value):
            message += " A field that is meant to hold such values must be annotated ns.Unchecked."
        return NonFiniteError(message, tick, node, field, index)


def _find_non_finite_element(field: Any) -> tuple[tuple[int, ...], Any] | None:
    """Return the index and value of the first non-finite element of an array or sparse matrix."""
    elements = field.data if storage.is_sparse(field) else field
    if (index := find_first_non_finite(elements)) is None:
        return None
    return index if elements is field else locate_sparse_entry(field, index[0]), elements[index]
