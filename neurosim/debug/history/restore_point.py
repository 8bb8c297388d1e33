"""The two forms in which the debugger records a position of a run: restorable, or only comparable."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping

from neurosim.core.graph.network import Network
from neurosim.core.runtime import snapshots
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.run import OriginalValues
from neurosim.core.runtime.state.buffer import StateBuffer
from neurosim.core.runtime.state.comparison import are_equal, find_differences
from neurosim.core.runtime.state.component_state import ComponentState
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.debug.history.memory_usage import MemoryUsage, estimate_memory_usage

#: A tick, and the number of its stages that have run.
Position = tuple[int, int]


class TopologySnapshot:
    """The components and connections of a network and of its nested networks."""

    def __init__(self, network: Network) -> None:
        self._saved = [(inner, inner.__topology__.get_state()) for _, inner in network.networks()]
        self._versions = self._get_current_versions()

    def _get_current_versions(self) -> list[int]:
        return [network.__topology__.version for network, _ in self._saved]

    def is_current(self) -> bool:
        return self._versions == self._get_current_versions()

    def restore_topology(self) -> None:
        if not self.is_current():
            for network, state in self._saved:
                network.__topology__.set_state(state)
            self._versions = self._get_current_versions()


@dataclasses.dataclass(eq=False)
class RestorePoint:
    """Everything needed to return to one position of a run.

    Attributes
    ----------
    original_values
        Inside a tick with inputs or clamps: the values to restore to those ports when the tick ends.
    """

    snapshot: Snapshot
    topology: TopologySnapshot
    original_values: OriginalValues

    @functools.cached_property
    def position(self) -> Position:
        return self.snapshot.tick, len(self.snapshot.done)

    @property
    def states(self) -> Mapping[str, ComponentState]:
        return self.snapshot.states

    @functools.cached_property
    def memory_usage(self) -> MemoryUsage:
        return estimate_memory_usage(self.snapshot, self.topology)

    def count_bytes(self, earlier: RestorePoint | None = None) -> int:
        """Return its memory, plus that of the objects that `earlier` holds and the network no longer does."""
        if earlier is None:
            return self.memory_usage.exclusive_bytes
        if earlier.snapshot.wiring is self.snapshot.wiring and earlier.memory_usage.is_fixed:
            self.memory_usage = earlier.memory_usage  # Both are of one linking, so the sizes are equal.
            return self.memory_usage.exclusive_bytes
        return self.memory_usage.count_bytes_since(earlier.memory_usage)

    def has_same_state(self, other: RestorePoint) -> bool:
        first, second = ((s.tick, s.done, s.history, s.order) for s in (self.snapshot, other.snapshot))
        return (
            self.topology is other.topology
            and are_equal(first, second)
            and next(find_differences(self.snapshot, other.snapshot), None) is None
        )

    def restore_into(self, engine: Engine) -> None:
        self.topology.restore_topology()
        snapshots.restore_snapshot(engine, self.snapshot)


class BufferedPoint:
    """Saves the current state, at a tick boundary, in `buffer`. It is valid until the buffer overwrites that copy."""

    def __init__(self, buffer: StateBuffer, tick: int) -> None:
        self.buffer = buffer
        self.position: Position = tick, 0
        self._saved = buffer.save_state()

    def is_current(self, engine: Engine) -> bool:
        """Return whether the state and the topology are unchanged."""
        return can_use_buffer(engine, self.buffer) and self.buffer.matches_state(self._saved)

    @functools.cached_property
    def states(self) -> Mapping[str, ComponentState]:
        return self.buffer.unpack_states(self._saved)


def can_use_buffer(engine: Engine, buffer: StateBuffer) -> bool:
    """Return whether `engine` is between ticks, and still has the linking that `buffer` was built for."""
    return not engine.completed_stages and engine.linked is buffer.linked and engine.linked.is_current()
