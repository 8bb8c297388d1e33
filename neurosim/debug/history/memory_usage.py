"""Estimates the memory that a snapshot keeps alive."""

import pickle
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.graph.connection import FixedWeights
from neurosim.core.graph.flat_graph import is_numeric
from neurosim.core.model import storage
from neurosim.core.runtime.state.comparison import iter_leaves
from neurosim.core.runtime.state.component_state import GeneratorState
from neurosim.core.runtime.state.field_categories import FieldCategory, categorise_field
from neurosim.core.runtime.state.snapshot import Snapshot

#: The bytes that Python needs to hold one value, in addition to the value's data.
OBJECT_OVERHEAD_BYTES = 200
_BYTES_PER_SNAPSHOT, _BYTES_PER_COMPONENT, _BYTES_PER_GENERATOR, _BYTES_PER_REFERENCE = 1500, 500, 800, 120


class MemoryUsage(NamedTuple):
    """The memory of one snapshot and its topology.

    Attributes
    ----------
    exclusive_bytes
        The bytes that only this snapshot holds.
    shared_bytes
        By identity, the bytes of the objects that it shares with the network: constants, components and connections.
    is_fixed
        Whether all of these sizes are constant for as long as the linking lasts.
    """

    exclusive_bytes: int
    shared_bytes: dict[int, int]
    is_fixed: bool

    def count_bytes_since(self, earlier: "MemoryUsage") -> int:
        """Return `exclusive_bytes` plus the bytes that `earlier` keeps alive and the network no longer holds."""
        removed_bytes = sum(size for key, size in earlier.shared_bytes.items() if key not in self.shared_bytes)
        return self.exclusive_bytes + removed_bytes + _BYTES_PER_REFERENCE * len(self.shared_bytes)


def estimate_memory_usage(snapshot: Snapshot, topology: object) -> MemoryUsage:
    exclusive_bytes = _BYTES_PER_SNAPSHOT
    exclusive_bytes += sum(rows.nbytes + 2 * OBJECT_OVERHEAD_BYTES for rows in snapshot.history.values())
    shared_bytes: dict[int, int] = {}
    is_fixed, visited = True, set(snapshot.states.values())
    for state in snapshot.states.values():
        state_bytes = _BYTES_PER_COMPONENT
        for _, value in iter_leaves(state, "", visited):
            if isinstance(value, GeneratorState):
                state_bytes += _BYTES_PER_GENERATOR
                continue
            state_bytes += OBJECT_OVERHEAD_BYTES
            if (category := categorise_field(value)) is FieldCategory.ARRAY or category is FieldCategory.OBJECT:
                state_bytes += _estimate_value_bytes(value)
                is_fixed &= category is FieldCategory.ARRAY
            elif is_numeric(value):
                shared_bytes[id(value)] = _estimate_value_bytes(value)
        exclusive_bytes += state_bytes
        # The history keeps a removed component alive, with its own arrays and those of its initial state.
        shared_bytes[id(state.component)] = 3 * state_bytes
    connections = snapshot.wiring
    for connection in (c for c in connections if isinstance(c.holder, FixedWeights)):
        shared_bytes[id(connection.holder)] = 3 * _BYTES_PER_COMPONENT + _estimate_value_bytes(connection.weights)
    shared_bytes[id(connections)] = _BYTES_PER_REFERENCE * len(connections) + OBJECT_OVERHEAD_BYTES
    shared_bytes[id(topology)] = _BYTES_PER_REFERENCE * (len(connections) + len(snapshot.states)) + _BYTES_PER_COMPONENT
    return MemoryUsage(exclusive_bytes, shared_bytes, is_fixed)


def _estimate_value_bytes(value: Any) -> int:
    """Exact for a numeric array."""
    if storage.is_sparse(value):
        return int(value.data.nbytes + value.indices.nbytes + value.indptr.nbytes) + 4 * OBJECT_OVERHEAD_BYTES
    if type(value) is np.ndarray and not value.dtype.hasobject:
        return value.nbytes
    try:
        return len(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return OBJECT_OVERHEAD_BYTES
