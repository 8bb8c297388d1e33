"""The compiled conditions of watchpoints. Each tests some arrays at the end of a tick, and may halt the run."""

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.delay import concatenate
from neurosim.core.util.type_aliases import Array


@kernel(checked=False, inline=True)
def _has_mismatch(values: Array, previous: Array, tolerance: float) -> bool:
    has_mismatch = False
    for i in range(len(values)):
        new, old = values[i], previous[i]
        is_close = (tolerance > 0) & (abs(1.0 * new - 1.0 * old) <= tolerance)
        has_mismatch |= (new != old) & ((new == new) | (old == old)) & (not is_close)
    return has_mismatch


class WatchCondition(Component, checked=False):
    """Halts the run when `is_met` changes from false to true. It is tested at the multiples of `every`.

    Attributes
    ----------
    last_tick
        The last tick that the run has reached with this condition in its program.
    was_met
        The result of the last test.
    """

    def __init__(self, clock: Clock, sources: list[ArrayReference], every: int) -> None:
        self.clock, self.sources, self.every = clock, ArrayReferenceList(sources), every
        self.last_tick, self.was_met, self.is_hit = -1, False, False

    def is_met(self) -> bool:
        raise NotImplementedError

    def reset_baseline(self) -> None:
        """Make the current state the one that the next test is compared with."""
        self.last_tick, self.was_met, self.is_hit = self.clock.tick, self.is_met(), False

    def run(self, _: int) -> None:
        self.last_tick = self.clock.tick + 1
        if self.every == 1 or self.last_tick % self.every == 0:
            self.check_sources()

    def check_sources(self) -> None:
        is_met = self.is_met()
        if is_met and not self.was_met:
            self.is_hit = self.clock.halt = True
        self.was_met = is_met


class OutOfRangeCondition(WatchCondition, checked=False):
    def __init__(self, clock: Clock, sources: list[ArrayReference], every: int, low: float, high: float) -> None:
        super().__init__(clock, sources, every)
        self.low, self.high = low, high

    def is_met(self) -> bool:
        low, high, is_outside = self.low, self.high, False
        for k in range(len(self.sources)):
            values = self.sources[k]
            for i in range(len(values)):
                is_outside |= (values[i] < low) | (values[i] > high)
        return is_outside


class NonFiniteCondition(WatchCondition, checked=False):
    def is_met(self) -> bool:
        is_finite = True
        for k in range(len(self.sources)):
            values = self.sources[k]
            for i in range(len(values)):
                is_finite &= abs(1.0 * values[i]) < np.inf
        return not is_finite


class ChangedCondition(WatchCondition, checked=False):
    """Halts the run at every change."""

    previous: Array

    def __init__(self, clock: Clock, sources: list[ArrayReference], every: int, tolerance: float = 0.0) -> None:
        super().__init__(clock, sources, every)
        self.previous = np.zeros(sum(source.size for source in sources), self.sources.dtype)
        self.tolerance = tolerance

    def detect_change(self) -> bool:
        """Return whether any element has changed by more than `tolerance` since the last call."""
        has_changed, offset = False, 0
        for k in range(len(self.sources)):
            values = self.sources[k]
            if _has_mismatch(values, self.previous[offset : offset + len(values)], self.tolerance):
                has_changed = True
                break
            offset += len(values)
        if has_changed or self.tolerance > 0:
            concatenate(self.sources, self.previous)
        return has_changed

    def is_met(self) -> bool:
        self.was_met = False
        return self.detect_change()


class ConvergedCondition(ChangedCondition, checked=False):
    """Halts the run once `min_stable_count` consecutive tests have found no change."""

    def __init__(
        self, clock: Clock, sources: list[ArrayReference], every: int, tolerance: float, min_stable_count: int
    ) -> None:
        super().__init__(clock, sources, every, tolerance)
        self.min_stable_count, self.stable_count = min_stable_count, 0

    def is_met(self) -> bool:
        self.stable_count = 0 if self.detect_change() else self.stable_count + 1
        return self.stable_count >= self.min_stable_count

    def reset_baseline(self) -> None:
        self.detect_change()
        self.last_tick, self.was_met, self.is_hit, self.stable_count = self.clock.tick, False, False, 0
