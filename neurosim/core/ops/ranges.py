"""Ops that raise if a field is out of range. A nonzero argument forces the checks that follow Python code."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.constraints import Constraint
from neurosim.core.model.field_references import ArrayReferenceList
from neurosim.core.ops.checks import Check
from neurosim.core.ops.clock import Clock
from neurosim.core.util.errors import BadValueError


class RangeCheck(Check, checked=False):
    """Checks constraints of one class and dtype. `items` pairs each with the prefix of its fields' paths.

    They are sorted by check frequency: the first `tick_count` in every tick, the first `entry_count`
    after Python code has run, and the rest only while `is_stale`.
    """

    def __init__(
        self, clock: Clock, items: Sequence[tuple[str, Constraint]], tick_count: int, entry_count: int
    ) -> None:
        self.clock, self.items = clock, list(items)
        self.is_stale, self.failed_index = True, 0
        self.tick_count, self.entry_count, self.total_count = tick_count, entry_count, len(items)
        self.values = self._create_references(0)

    def _create_references(self, operand_index: int) -> ArrayReferenceList:
        return ArrayReferenceList(
            get_array_reference(constraint.owner, constraint.names[operand_index]) for _, constraint in self.items
        )

    def run(self, is_forced: int) -> None:
        count = self.entry_count if is_forced or self.clock.tick == self.clock.entry_tick else self.tick_count
        for index in range(self.total_count if self.is_stale else count):
            if not self.is_satisfied(index):
                self.failed_index, self.is_stale = index, True
                raise BadValueError("a field is out of range")
        self.is_stale = False

    def is_satisfied(self, index: int) -> bool:
        raise NotImplementedError

    def explain_failure(self, error: BaseException) -> BaseException:
        """Return an error that names the field and its value, which compiled code can't format."""
        label, constraint = self.items[self.failed_index]
        try:
            constraint.check_values(label)
        except BadValueError as detailed_error:
            return BadValueError(f"at tick {self.clock.tick}, {detailed_error}")
        return error


class IntervalCheck(RangeCheck, checked=False):
    def __init__(self, clock: Clock, items: Sequence[tuple[str, Any]], tick_count: int, entry_count: int) -> None:
        super().__init__(clock, items, tick_count, entry_count)
        self.bounds = np.array([interval.limits.get_closed_bounds(self.values.dtype) for _, interval in items])

    def is_satisfied(self, index: int) -> bool:
        values, low, high = self.values[index], self.bounds[index, 0], self.bounds[index, 1]
        if len(values) == 1:
            return (low <= values[0]) & (values[0] <= high)
        valid_count = 0
        for i in range(np.uintp(len(values))):  # Counting vectorises better than an early exit or an "and".
            valid_count += (low <= values[i]) & (values[i] <= high)
        return valid_count == len(values)


@kernel(checked=False, inline=True)
def _is_ordered(lesser: Any, greater: Any, allows_equal: bool) -> bool:
    return (lesser < greater) | (allows_equal & (lesser == greater))


class OrderingCheck(RangeCheck, checked=False):
    def __init__(self, clock: Clock, items: Sequence[tuple[str, Any]], tick_count: int, entry_count: int) -> None:
        for label, ordering in items:
            ordering.check_shapes(label)
        super().__init__(clock, items, tick_count, entry_count)
        self.greater = self._create_references(1)
        self.allows_equal = np.array([not ordering.strict for _, ordering in items])

    def is_satisfied(self, index: int) -> bool:
        lesser, greater, allows_equal = self.values[index], self.greater[index], self.allows_equal[index]
        count, valid_count = len(greater) if len(lesser) == 1 else len(lesser), 0
        # A loop for each combination of shapes, since a branch inside one would keep it from vectorising.
        if len(lesser) == len(greater):
            for i in range(np.uintp(count)):
                valid_count += _is_ordered(lesser[i], greater[i], allows_equal)
        elif len(lesser) == 1:
            for i in range(np.uintp(count)):
                valid_count += _is_ordered(lesser[0], greater[i], allows_equal)
        else:
            for i in range(np.uintp(count)):
                valid_count += _is_ordered(lesser[i], greater[0], allows_equal)
        return valid_count == count
