"""The op that gives a component with ``every=k`` all the events since its previous step."""

import numpy as np

from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.delay import DelayLine


class WindowSum(Component, checked=False):
    """total ← the sum of an output over the `length` ticks that end `delay` ticks ago.

    The past values come from the columns of `line` that start at `offset`, so this op has no state of its own.
    """

    def __init__(self, source: ArrayReference, line: DelayLine, offset: int, delay: int, length: int) -> None:
        self.source = ArrayReferenceList([source])
        self.line, self.offset = line, offset
        self.delay, self.length = delay, length
        self.total = np.zeros(source.size, np.result_type(source.dtype, np.float64))

    def run(self, _: int) -> None:
        total = self.total
        total[:] = 0
        for age in range(self.delay, self.delay + self.length):
            # A negative index wraps around the ring.
            values = self.line.values[self.line.head + 1 - age][self.offset :] if age else self.source[0]
            for i in range(np.uintp(len(total))):
                total[i] += values[i]
