"""Chooses the interval between periodic snapshots: short enough for a fast rewind, and long enough to cost little."""

from neurosim.core.runtime.run import CHUNK_SECONDS, estimate_chunk_size

#: The minimum interval, as a multiple of the time that a snapshot takes.
_MIN_INTERVAL_TO_COST_RATIO = 20
#: The interval otherwise, as a fraction of the total run time. This bounds the relative cost of a step back.
_INTERVAL_FRACTION = 0.002


class SnapshotIntervalPolicy:
    """Schedules snapshots at the multiples of `fixed_interval` ticks or, if that is None, by elapsed time."""

    def __init__(self, fixed_interval: int | None, snapshot_seconds: float) -> None:
        self.fixed_interval = fixed_interval
        self._snapshot_seconds = snapshot_seconds
        self._interval_ticks = 1
        self._total_seconds = self._seconds_since_snapshot = 0.0

    def get_ticks_until_snapshot(self, tick: int) -> int:
        return self.fixed_interval - tick % self.fixed_interval if self.fixed_interval else self._interval_ticks

    def record_run(self, seconds: float, tick_count: int) -> None:
        self._total_seconds += seconds
        self._seconds_since_snapshot += seconds
        if tick_count:
            target_seconds = self._get_interval_seconds()
            self._interval_ticks = estimate_chunk_size(self._interval_ticks, tick_count, seconds, target_seconds)

    def _get_interval_seconds(self) -> float:
        min_seconds = _MIN_INTERVAL_TO_COST_RATIO * self._snapshot_seconds
        return max(min_seconds, min(_INTERVAL_FRACTION * self._total_seconds, CHUNK_SECONDS))

    def is_due(self, tick: int) -> bool:
        if self.fixed_interval:
            return tick % self.fixed_interval == 0
        return self._seconds_since_snapshot >= self._get_interval_seconds() / 2

    def record_snapshot(self, seconds: float | None = None) -> None:
        """Record that the history holds the current state. `seconds` is the time that a new snapshot took."""
        self._seconds_since_snapshot = 0.0
        if seconds is not None:  # One slow snapshot is more likely due to system load than to the network.
            self._snapshot_seconds = min(seconds, 1.25 * self._snapshot_seconds)
