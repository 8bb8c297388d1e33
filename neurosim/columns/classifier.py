"""The nearest-neighbour classifier."""

import numpy as np

from neurosim.columns import bitmatrix
from neurosim.columns.bitmatrix import flip_bit, sum_rows
from neurosim.columns.compiled_component import CompiledStepComponent
from neurosim.columns.parameter_types import Proportion
from neurosim.columns.patterns import find_at_least
from neurosim.columns.ragged_array import compute_capacity, resize_fields
from neurosim.core.model.annotations import Input, Output
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.validation import validate_int

NO_LABEL = -1


class NearestNeighbour(CompiledStepComponent):
    """Outputs as `x` the label of the stored prototype that is nearest to `u`. A tie gives the earliest one.

    distance = 1 − |u ∩ prototype| / |u|

    While `learning` is true and `target` is 0 or more, it then stores `u` with the label `target`, unless a prototype
    of any label is nearer than `min_distance`. If `u` is empty or there are no prototypes, x = −1 and distance = 1.

    Parameters
    ----------
    inputs
        The number of bits in `u`.
    min_distance
        A fraction of the active bits of `u`, from 0 to 1.

    Attributes
    ----------
    prototypes
        The number of stored prototypes.
    """

    u: Input
    target: Input
    x: Output
    distance: Output
    min_distance: Proportion

    _node_name = "classifier"
    _pattern_inputs = ("u",)

    def __init__(self, inputs: int, *, min_distance: float = 0.1) -> None:
        inputs, self.min_distance = validate_int("inputs", inputs, 1), min_distance
        self.bits = bitmatrix.allocate_bit_matrix(inputs, 1)
        self.labels, self.prototypes = np.zeros(bitmatrix.BLOCK, np.int64), 0
        self.u, self.target, self.x, self.distance = np.zeros(inputs, np.uint8), NO_LABEL, NO_LABEL, 1.0
        self._rows, self._overlaps = np.zeros(inputs, np.int32), np.zeros(bitmatrix.BLOCK, np.int32)
        self._scratch = np.zeros(bitmatrix.BLOCK, np.uint8)

    def reset(self) -> None:
        """Clear the outputs, and keep the prototypes."""
        self.x, self.distance = NO_LABEL, 1.0

    def step(self) -> None:
        if self.target % 1:
            raise BadValueError("target is a label, and must be an integer")
        is_storing = self.learning and self.target >= 0
        if is_storing and self.prototypes == len(self.labels):
            raise NeedsRoom
        rows, overlaps = find_at_least(self.u, 1, self._rows), self._overlaps[: self.prototypes]
        self.x, self.distance = NO_LABEL, 1.0
        if len(rows) and len(overlaps):
            sum_rows(self.bits, rows, overlaps, self._scratch)
            nearest = overlaps.argmax()
            self.x = int(self.labels[nearest])
            self.distance = float((len(rows) - overlaps[nearest]) / len(rows))  # 1 − 36/40 is less than 0.1.
        if is_storing and len(rows) and self.distance >= self.min_distance:
            for row in rows:
                flip_bit(self.bits, row, self.prototypes)
            self.labels[self.prototypes] = self.target
            self.prototypes += 1

    def grow(self) -> None:
        size = bitmatrix.pad_column_count(compute_capacity(self.prototypes, bitmatrix.BLOCK))
        bits = bitmatrix.allocate_bit_matrix(len(self.bits), size)
        bits[:, : self.bits.shape[1]] = self.bits
        self.bits = bits
        resize_fields(self, size, "labels", "_overlaps")
