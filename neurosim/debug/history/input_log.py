"""The external inputs of past and future ticks: rows of input, clamps, and whether learning is enabled."""

from __future__ import annotations

import bisect
import math
from collections.abc import Mapping
from typing import NamedTuple

from neurosim.core.graph.network import Network
from neurosim.core.link.input_signals import InputSignal
from neurosim.core.model.annotations import Role
from neurosim.core.util.type_aliases import Array
from neurosim.debug.history.memory_usage import OBJECT_OVERHEAD_BYTES


class InputSegment(NamedTuple):
    """The inputs of the ticks in [`start`, `stop`). Each port in `rows` has one row per tick, or one row for all."""

    start: int
    stop: float
    rows: dict[tuple[Role, str], Array]
    learn: bool = True

    @classmethod
    def from_signals(
        cls, start: int, stop: float, fed: Mapping[str, InputSignal], clamped: Mapping[str, InputSignal], learn: bool
    ) -> InputSegment:
        signals_by_role = (Role.INPUT, fed), (Role.OUTPUT, clamped)
        rows = {(role, path): signal.rows for role, signals in signals_by_role for path, signal in signals.items()}
        return cls(start, stop, rows, learn)

    @property
    def is_empty(self) -> bool:
        return self.learn and not self.rows

    @property
    def nbytes(self) -> int:
        return 2 * OBJECT_OVERHEAD_BYTES + sum(rows.nbytes + OBJECT_OVERHEAD_BYTES for rows in self.rows.values())

    def slice_ticks(self, start: int, stop: float) -> InputSegment:
        row_slice = slice(start - self.start, None if stop == math.inf else int(stop) - self.start)
        sliced_rows = {key: rows if len(rows) == 1 else rows[row_slice] for key, rows in self.rows.items()}
        return InputSegment(start, stop, sliced_rows, self.learn)

    def copy_rows(self) -> InputSegment:
        return self._replace(rows={key: rows.copy() for key, rows in self.rows.items()})

    def build_signals(self, network: Network, role: Role) -> dict[str, InputSignal]:
        return {
            path: InputSignal(network.port(path, role), rows, len(rows) == 1)
            for (port_role, path), rows in self.rows.items()
            if port_role is role
        }


class InputLog:
    """Segments in tick order, with gaps where there was no input. It copies rows in blocks of about `block_bytes`."""

    def __init__(self, block_bytes: int) -> None:
        self._block_bytes = block_bytes
        self._segments: list[InputSegment] = []
        self._nbytes = 0

    def _count_started_segments(self, tick: float) -> int:
        return bisect.bisect_right(self._segments, tick, key=lambda segment: segment.start)

    def get_segment(self, tick: int, stop: float = math.inf) -> InputSegment:
        """Return the inputs from `tick` to the end of its segment or gap, or to `stop` if that is earlier."""
        count = self._count_started_segments(tick)
        if count and (segment := self._segments[count - 1]).stop > tick:
            return segment.slice_ticks(tick, min(stop, segment.stop))
        return InputSegment(tick, min(stop, self._segments[count].start) if count < len(self._segments) else stop, {})

    @property
    def end_tick(self) -> float:
        return self._segments[-1].stop if self._segments else 0

    def get_ticks_per_block(self, segment: InputSegment) -> float:
        row_bytes = sum(rows[0].nbytes for rows in segment.rows.values() if len(rows) > 1)
        return max(1, self._block_bytes // row_bytes) if row_bytes else math.inf

    def write_segment(self, segment: InputSegment) -> None:
        """Replace all inputs from ``segment.start`` onwards."""
        self.discard_from(segment.start)
        if segment.is_empty or segment.stop <= segment.start:
            return
        start, ticks_per_block = segment.start, self.get_ticks_per_block(segment)
        while start + ticks_per_block < segment.stop:
            self._append_segment(segment.slice_ticks(start, start + ticks_per_block))
            start += int(ticks_per_block)
        self._append_segment(segment.slice_ticks(start, segment.stop))

    def _append_segment(self, segment: InputSegment) -> None:
        self._segments.append(segment.copy_rows())
        self._nbytes += segment.nbytes

    def discard_from(self, tick: int) -> None:
        """Discard all inputs from `tick` onwards."""
        while self._segments and self._segments[-1].stop > tick:
            last = self._segments.pop()
            self._nbytes -= last.nbytes
            if last.start < tick:
                self._append_segment(last.slice_ticks(last.start, tick))

    def discard_before(self, tick: float) -> None:
        """Discard the segments that end at or before `tick`."""
        count = bisect.bisect_right(self._segments, tick, key=lambda segment: segment.stop)
        self._nbytes -= sum(segment.nbytes for segment in self._segments[:count])
        del self._segments[:count]

    def count_bytes_before(self, tick: int) -> int:
        """Return the memory of the segments that start before `tick`. Later ones are pending input, not history."""
        pending_segments = self._segments[self._count_started_segments(tick - 1) :]
        return self._nbytes - sum(segment.nbytes for segment in pending_segments)
