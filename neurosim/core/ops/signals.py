"""Ops that belong to one run: writing inputs, recording rows and testing the stop condition."""

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.annotations import Constant, Unchecked
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.delay import select_concatenation_kernel
from neurosim.core.ops.transfer import select_store_function
from neurosim.core.util.type_aliases import Array


class WriteInput(Component, checked=False):
    """Writes or adds the current tick's row to a port. If there is only one row, it applies to every tick."""

    rows: Constant

    def __init__(self, clock: Clock, start_tick: int, rows: Array, target: ArrayReference) -> None:
        self.clock, self.start_tick, self.target = clock, start_tick, ArrayReferenceList([target])
        self.rows, self.store_value = storage.make_read_only_view(rows), select_store_function(target.dtype)

    def run(self, add: int) -> None:
        row, y = self.rows[min(self.clock.tick - self.start_tick, len(self.rows) - 1)], self.target[0]
        if add:
            for i in range(len(y)):
                self.store_value(y, i, y[i] + row[i])
        else:
            for i in range(len(y)):
                y[i] = row[i]


class RecordRow(Component, checked=False):
    """Concatenates `sources` into the next row of `block` at each of `row_ticks`."""

    row_ticks: Constant
    block: Unchecked

    def __init__(self, clock: Clock, sources: list[ArrayReference], row_ticks: Array, block: Array) -> None:
        self.clock, self.sources = clock, ArrayReferenceList(sources)
        self.row_ticks = storage.make_read_only_view(row_ticks)
        self.concatenate = select_concatenation_kernel(sources)
        self.row_count = int(np.searchsorted(row_ticks, clock.tick, "right"))
        get_raw_fields(self)["block"] = block  # Shared with the recorder, so not copied.

    def run(self, _: int) -> None:
        if self.row_count < len(self.row_ticks) and self.row_ticks[self.row_count] == self.clock.tick + 1:
            self.concatenate(self.sources, self.block[self.row_count])
            self.row_count += 1


class StopCondition(Component, checked=False):
    """Halts the run once every element of a field is true."""

    def __init__(self, clock: Clock, source: ArrayReference) -> None:
        self.clock, self.source = clock, ArrayReferenceList([source])

    def run(self, _: int) -> None:
        for value in self.source[0]:
            if not value:
                return
        self.clock.halt = True
