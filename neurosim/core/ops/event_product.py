"""The product of a fixed matrix with spikes or bits, at a cost proportional to the number of nonzero sources."""

import weakref
from typing import Any

import numpy as np

from neurosim.core.compiler import cast_like
from neurosim.core.compiler.simd.vectors import compare_ge_mask, get_lane_count, load, splat, trailing_zeros
from neurosim.core.graph.connection import FixedWeights, Weights
from neurosim.core.model import storage
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.parallel_op import ParallelOp
from neurosim.core.util.type_aliases import Array

_BYTE = np.dtype(np.uint8)
#: Transposed copies, with a row per source. Cached so that relinking a network does not transpose again.
_transposed_weights: weakref.WeakKeyDictionary[FixedWeights, Weights] = weakref.WeakKeyDictionary()


def is_event_driven(holder: Any, source: ArrayReference) -> bool:
    if not isinstance(holder, FixedWeights) or source.dtype not in (bool, _BYTE):
        return False
    return bool(holder.weights.size >= 2**10 and holder.weights.dtype.kind == "f")


class EventDrivenProduct(ParallelOp, checked=False):
    """Adds a row of weights for each source that is not zero."""

    def __init__(self, holder: Any, source: ArrayReference, target: ArrayReference) -> None:
        if holder.layout != "transposed" and holder not in _transposed_weights:
            _transposed_weights[holder] = Weights(holder.weights.T)
        self.holder = _transposed_weights.get(holder, holder)
        self.source, self.target = ArrayReferenceList([source], _BYTE), ArrayReferenceList([target])
        self.input_size, self.output_size = self.holder.weights.shape
        self.format = "sparse" if storage.is_sparse(holder.weights) else "dense"
        batch_size = source.size // self.input_size
        super().__init__(batch_size, 0.05 * batch_size * holder.weights.size)

    def process_items(self, start: int, stop: int, add: int) -> None:
        m, n = self.output_size, self.input_size
        for b in range(start, stop):
            x, y = self.source[0][b * n : b * n + n], self.target[0][b * m : b * m + m]
            for j in range(0 if add else m):
                y[j] = 0
            for offset in range(0, n, get_lane_count(x)):
                nonzero_mask = compare_ge_mask(load(x, offset, n - offset), splat(x, 1))
                while nonzero_mask:
                    i = offset + np.intp(trailing_zeros(nonzero_mask))
                    self.add_row(self.holder.weights, np.uintp(i), cast_like(y, x[i]), y)
                    nonzero_mask &= nonzero_mask - np.uint64(1)

    def add_row(self, matrix: Any, i: Any, count: float, y: Array) -> None:
        if self.format == "sparse":
            for k in range(np.uintp(matrix.indptr[i]), np.uintp(matrix.indptr[i + np.uintp(1)])):
                y[np.uintp(matrix.indices[k])] += count * matrix.data[k]
        else:
            for j in range(len(y)):
                y[j] += count * matrix[i, j]
