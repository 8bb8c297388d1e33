"""Stores restore points, and evicts them to stay within a memory limit."""

import bisect
import itertools
from typing import NamedTuple

from neurosim.core.util.errors import BadValueError, StateError
from neurosim.debug.history.input_log import InputLog
from neurosim.debug.history.restore_point import Position, RestorePoint

DEFAULT_MEMORY_LIMIT = 2**28
#: The number of copies in the debugger's `StateBuffer`: the state before and after a step.
BUFFER_COPY_COUNT = 2
#: The spacing grows with the distance from the current tick, so more snapshots would hardly shorten a replay.
_MAX_PERIODIC_SNAPSHOTS = 64
#: The restore points that the recorder holds: the state before and after the last command.
_RECORDER_COPY_COUNT = 2


class _HistoryEntry(NamedTuple):
    position: Position
    point: RestorePoint
    nbytes: int


def _count_entries_until(entries: list[_HistoryEntry], position: Position) -> int:
    return bisect.bisect_right(entries, position, key=lambda entry: entry.position)


class History:
    """The restore points and inputs from which any past position can be replayed.

    A *periodic snapshot* only shortens a replay, and can be evicted. An *edit* is a state that no replay would reach.
    The first edit is the start of the history. When the edits and inputs exceed `memory_limit`, the start advances.

    Attributes
    ----------
    latest_tick
        The highest tick that has been reached.
    """

    def __init__(self, first: RestorePoint, memory_limit: int | None) -> None:
        self._state_bytes = first.count_bytes()
        self.memory_limit = max(DEFAULT_MEMORY_LIMIT, 8 * self._state_bytes) if memory_limit is None else memory_limit
        if self.memory_limit < (min_bytes := (_RECORDER_COPY_COUNT + 2) * self._state_bytes):
            raise BadValueError(
                f"memory={memory_limit:,} is too small: this network needs at least {min_bytes:,} bytes"
            )
        self.inputs = InputLog(self.memory_limit // 16)
        self.latest_tick = first.snapshot.tick
        self._edits = [_HistoryEntry(first.position, first, self._state_bytes)]
        self._periodic: list[_HistoryEntry] = []
        self._edit_bytes = self._state_bytes
        self._external_copy_count = _RECORDER_COPY_COUNT

    @property
    def earliest_position(self) -> Position:
        return self._edits[0].position

    @property
    def earliest_tick(self) -> int:
        """The first tick whose start can be restored."""
        tick, stage_count = self.earliest_position
        return tick + bool(stage_count)

    @property
    def nbytes(self) -> int:
        external_bytes = self._external_copy_count * self._state_bytes
        input_bytes = self.inputs.count_bytes_before(self.latest_tick)
        return self._edit_bytes + self._periodic_bytes + input_bytes + external_bytes

    @property
    def _periodic_bytes(self) -> int:
        return sum(entry.nbytes for entry in self._periodic)

    def check_reachable(self, tick: int) -> None:
        if tick < self.earliest_tick:
            hint = " The debugger was created there, or needs a larger memory= to keep earlier ticks." * (tick >= 0)
            raise StateError(f"can't go back to tick {tick}: history begins at tick {self.earliest_tick}.{hint}")

    def find_restore_point(self, position: Position) -> RestorePoint:
        """Return the last restore point at or before `position`."""
        candidates = [
            entries[count - 1]
            for entries in (self._edits, self._periodic)
            if (count := _count_entries_until(entries, position))
        ]
        return max(candidates, key=lambda entry: entry.position).point

    def find_next_edit(self, position: Position) -> RestorePoint | None:
        """Return the first edit after `position`."""
        index = _count_entries_until(self._edits, position)
        return self._edits[index].point if index < len(self._edits) else None

    def reserve_buffer_memory(self, current: Position) -> bool:
        """Reserve memory for a `StateBuffer`. Return False if it would take too large a fraction of the limit."""
        if is_reserved := self.memory_limit >= 8 * BUFFER_COPY_COUNT * self._state_bytes:
            self._external_copy_count = _RECORDER_COPY_COUNT + BUFFER_COPY_COUNT
            self._enforce_memory_limit(current)
        return is_reserved

    def release_buffer_memory(self) -> None:
        self._external_copy_count = _RECORDER_COPY_COUNT

    def is_at_end(self, position: Position) -> bool:
        """Return whether no tick, edit or input is recorded after `position`."""
        return self.latest_tick <= position[0] >= self.inputs.end_tick and self._edits[-1].position <= position

    def discard_after(self, position: Position) -> None:
        """Discard the restore points after `position`."""
        count = _count_entries_until(self._edits, position)
        self._edit_bytes -= sum(entry.nbytes for entry in self._edits[count:])
        del self._edits[count:], self._periodic[_count_entries_until(self._periodic, position) :]
        self.latest_tick = position[0]

    def add_edit(self, point: RestorePoint, *, discard_past: bool = False) -> None:
        """Add `point` as an edit, and discard all later restore points."""
        tick, stage_count = point.position
        self.discard_after((-1, 0) if discard_past else (tick, stage_count - 1))
        self.latest_tick, self._state_bytes = tick, point.count_bytes()
        entry = _HistoryEntry(point.position, point, point.count_bytes(self._edits[-1].point if self._edits else None))
        self._edits.append(entry)
        self._edit_bytes += entry.nbytes
        self._enforce_memory_limit(point.position)

    def add_periodic_snapshot(self, point: RestorePoint, *, is_replay: bool) -> None:
        """A replay adds nothing that must be kept, so its snapshots displace only other periodic snapshots."""
        if (earlier := self.find_restore_point(point.position)).position != point.position:
            entry = _HistoryEntry(point.position, point, point.count_bytes(earlier))
            self._state_bytes = point.count_bytes()
            self._periodic.insert(_count_entries_until(self._periodic, point.position), entry)
            while is_replay and self._periodic and self.nbytes > self.memory_limit:
                self._evict_periodic_snapshot(point.position)
            self._enforce_memory_limit(point.position)

    def _enforce_memory_limit(self, current: Position) -> None:
        """Evict restore points until the history is within its limit. Those near `current` are evicted last."""
        while len(self._periodic) > _MAX_PERIODIC_SNAPSHOTS:
            self._evict_periodic_snapshot(current)
        while self.nbytes > self.memory_limit:
            required_bytes = self.nbytes - self._periodic_bytes
            min_bytes = self._edits[0].nbytes + (self._external_copy_count + 1) * self._state_bytes
            if required_bytes > max(0.75 * self.memory_limit, min_bytes) and self._advance_start(current):
                continue
            if self._periodic:
                self._evict_periodic_snapshot(current)
            elif not self._advance_start(current):
                return

    def _evict_periodic_snapshot(self, current: Position) -> None:
        """Evict the snapshot that leaves the smallest gap relative to its distance from `current`."""
        periodic_ticks = (entry.position[0] for entry in self._periodic)
        ticks = [self.earliest_position[0], *periodic_ticks, max(self.latest_tick, current[0]) + 1]
        costs = [
            (next_tick - previous_tick) / (abs(current[0] - tick) + 1)
            for previous_tick, tick, next_tick in zip(ticks, ticks[1:], ticks[2:], strict=False)
        ]
        del self._periodic[costs.index(min(costs))]

    def _advance_start(self, current: Position) -> bool:
        """Start the history at its second restore point. Return False if there is none at or before `current`."""
        candidates = itertools.chain(self._edits[1:2], self._periodic[:1])
        new_start = min(candidates, key=lambda entry: entry.position, default=None)
        if new_start is None or new_start.position > current:
            return False
        self._edit_bytes -= self._edits.pop(0).nbytes
        if self._periodic and new_start is self._periodic[0]:
            self._edits.insert(0, self._periodic.pop(0))
            self._edit_bytes += new_start.nbytes
        self.inputs.discard_before(new_start.position[0])
        return True
