"""Operations that scan arrays for NaN and infinity."""

import numpy as np

from neurosim.core.compiler import Compiler, call_address, kernel
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, sum_lanes
from neurosim.core.model.binding import bind_component, get_array_reference
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.parallel_op import ParallelOp


@kernel(checked=False, inline=True)
def _are_all_finite(arrays: ArrayReferenceList, start: int, stop: int) -> bool:
    """x − x is 0 for a finite x and NaN otherwise, and a NaN propagates through a sum."""
    zero = splat(arrays[0], 0)
    scalar_sum, vector_sum = sum_lanes(zero), zero
    for k in range(start, stop):
        values = arrays[k]
        if len(values) == 1:
            scalar_sum += values[0] - values[0]
        elif len(values) < (width := get_lane_count(values)):
            vector = load(values, 0, len(values))
            vector_sum += vector - vector
        else:  # Unmasked loads are faster, so the last one overlaps the others.
            index, last = np.uintp(0), np.uintp(len(values) - width)
            vector = load(values, last, width)
            array_sum = vector - vector  # One sum over all arrays would be a single chain of dependent additions.
            while index < last:
                vector = load(values, index, width)
                array_sum += vector - vector
                index += np.uintp(width)
            vector_sum += array_sum
    return scalar_sum + sum_lanes(vector_sum) == 0


class NonFiniteScan(ParallelOp, checked=False):
    """Halts the run if one of the first `item_count` arrays holds NaN or infinity."""

    def __init__(self, clock: Clock, arrays: list[ArrayReference]) -> None:
        # The cost is overestimated, since one thread that reads what several wrote also slows their next step.
        super().__init__(len(arrays), 0.06 * sum(array.size for array in arrays) * arrays[0].dtype.itemsize)
        self.clock = clock
        self.arrays = ArrayReferenceList(arrays)
        self.found = False

    def process_items(self, start: int, stop: int, _: int) -> None:
        if not _are_all_finite(self.arrays, start, stop):
            self.found = self.clock.halt = True


class OverflowFlag(Component):
    """Set once a sum of connections has come near overflow. Until then, those inputs need no scan."""

    def __init__(self) -> None:
        self.is_set = False


class FlaggedScan(NonFiniteScan, checked=False):
    """A scan that runs only once `flag` is set, or if its argument is nonzero."""

    def __init__(self, clock: Clock, arrays: list[ArrayReference], flag: OverflowFlag) -> None:
        super().__init__(clock, arrays)
        self.flag = flag

    def run(self, argument: int) -> None:
        if self.flag.is_set or argument:
            self.process_items(0, self.item_count, 0)


class PrecheckError(Exception):
    """Raised by `Precheck`, and converted by `Run` to a `NonFiniteError` that names the field."""


class Precheck(Component, checked=False):
    """Runs all `scans` at the start of a tick that an edit may have preceded. `is_armed` gates its row."""

    def __init__(self, clock: Clock, scans: list[NonFiniteScan], compiler: Compiler) -> None:
        self.clock, self.is_armed, self.found = clock, True, False
        bindings = [bind_component(scan) for scan in scans]  # The references in `results` keep them alive.
        self.calls = np.array(
            [(compiler.get_address(b.layout, "run", argument=True), b.address) for b in bindings], np.intp
        ).reshape(-1, 2)
        self.results = ArrayReferenceList((get_array_reference(scan, "found") for scan in scans), np.dtype(bool))

    def scan_all(self) -> None:
        previous_halt, self.found = self.clock.halt, False
        for k in range(len(self.calls)):
            call_address(self.calls[k, 0], self.calls[k, 1], 1)
            self.found |= self.results[k][0]
            self.results[k][0] = False
        self.clock.halt = previous_halt

    def run(self, _: int) -> None:
        self.scan_all()
        if self.found:
            raise PrecheckError
