"""Ops that multiply by a connection's matrix. `side` is "left" for matrix @ source, or "right" for the reverse."""

from typing import Any

import numpy as np

from neurosim.core.compiler.simd.vectors import VECTOR_BITS
from neurosim.core.model import storage
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.numerics.matvec import csr_matvec, csr_matvecs, csr_vecmat, matvec, vecmat
from neurosim.core.ops.parallel_op import ParallelOp
from neurosim.core.util.type_aliases import Array

#: From this batch size on, one matrix-matrix product is faster than a matrix-vector product per vector.
_MIN_MATMUL_BATCH_SIZE = 4


class _Product(ParallelOp):
    def __init__(self, holder: Any, source: ArrayReference, target: ArrayReference, side: str, batch_size: int) -> None:
        matrix = holder.weights
        self.holder, self.source, self.target = holder, ArrayReferenceList([source]), ArrayReferenceList([target])
        self.side, self.format = side, "sparse" if storage.is_sparse(matrix) else "dense"
        self.output_size, self.input_size = matrix.shape[:: 1 if side == "left" else -1]
        self.batch_size = batch_size
        nanoseconds_per_weight = 0.7 if self.format == "sparse" else 0.015 * matrix.dtype.itemsize
        self.partition_work(batch_size * (10 + matrix.size * nanoseconds_per_weight))

    def partition_work(self, nanoseconds: float) -> None:
        ParallelOp.__init__(self, self.batch_size, nanoseconds)

    def multiply_vector(self, matrix: Any, x: Array, y: Array, add: bool) -> None:
        if self.format == "sparse":
            if self.side == "left":
                csr_matvec(matrix.indptr, matrix.indices, matrix.data, x, y, add)
            else:
                csr_vecmat(matrix.indptr, matrix.indices, matrix.data, x, y, add)
        elif self.side == "left":
            matvec(matrix, x, y, add)
        else:
            vecmat(x, matrix, y, add)


class MatVec(_Product, checked=False):
    """A single matrix-vector product: the common case, which needs no loop over the batch."""

    def run(self, add: int) -> None:
        self.multiply_vector(self.holder.weights, self.source[0], self.target[0], add != 0)


class BatchParallelMatVec(_Product, checked=False):
    def process_items(self, start: int, stop: int, add: int) -> None:
        x, y, m, n = self.source[0], self.target[0], self.output_size, self.input_size
        for b in range(start, stop):
            self.multiply_vector(self.holder.weights, x[b * n : b * n + n], y[b * m : b * m + m], add != 0)


class RowParallelMatVec(_Product, checked=False):
    """A large matrix on the left of a few vectors. Each thread computes a range of its rows."""

    def partition_work(self, nanoseconds: float) -> None:
        ParallelOp.__init__(self, self.output_size, nanoseconds)

    def process_items(self, start: int, stop: int, add: int) -> None:
        matrix, m, n = self.holder.weights, self.output_size, self.input_size
        for b in range(self.batch_size):
            x, y = self.source[0][b * n : b * n + n], self.target[0][b * m + start : b * m + stop]
            if self.format == "sparse":
                csr_matvec(matrix.indptr[start:], matrix.indices, matrix.data, x, y, add != 0)
            else:
                matvec(matrix[start:stop], x, y, add != 0)


class SimdSparseMatMul(_Product, checked=False):
    """A sparse matrix on the left of many vectors. Each SIMD lane computes one vector, so the lanes share a weight."""

    def partition_work(self, nanoseconds: float) -> None:
        self.lane_count = VECTOR_BITS // (8 * self.source.dtype.itemsize)
        ParallelOp.__init__(self, -(-self.batch_size // self.lane_count), nanoseconds / self.lane_count)

    def process_items(self, start: int, stop: int, add: int) -> None:
        matrix, first, last = self.holder.weights, start * self.lane_count, stop * self.lane_count
        x = self.source[0].reshape((self.batch_size, self.input_size))
        y = self.target[0].reshape((self.batch_size, self.output_size))
        csr_matvecs(matrix.indptr, matrix.indices, matrix.data, x[first:last], y[first:last], add != 0)


class BlasMatMul(_Product, checked=False):
    """A dense matrix times the full batch, by BLAS. It always overwrites the target, and ignores `add`."""

    def run(self, add: int) -> None:
        x = self.source[0].reshape((self.batch_size, self.input_size))
        y = self.target[0].reshape((self.batch_size, self.output_size))
        np.dot(x, self.holder.weights.T if self.side == "left" else self.holder.weights, y)


def select_product_op(matrix: Any, side: str, batch_size: int) -> type[_Product]:
    """Return the fastest op class for this product."""
    is_sparse, is_real = storage.is_sparse(matrix), matrix.dtype.kind == "f"
    if not is_sparse and (batch_size >= _MIN_MATMUL_BATCH_SIZE or not is_real):
        return BlasMatMul
    if side == "left" and is_sparse and is_real and batch_size >= _MIN_MATMUL_BATCH_SIZE:
        return SimdSparseMatMul
    if side == "left" and matrix.size >= 2**18:
        return RowParallelMatVec
    return MatVec if batch_size == 1 else BatchParallelMatVec
