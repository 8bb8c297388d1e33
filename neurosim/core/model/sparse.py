"""The representation of a SciPy sparse matrix in compiled code."""

from typing import Any

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.numerics.matvec import csr_matvec, csr_vecmat
from neurosim.core.util.type_aliases import Array


class _CompressedMatrix(Component, checked=False):
    """The products that a CSR matrix and its transpose share. Both refer to the matrix's arrays, not to copies."""

    orientation: str
    data: Array
    indices: Array
    indptr: Array

    def __init__(self, matrix: Any) -> None:
        get_raw_fields(self).update(data=matrix.data, indices=matrix.indices, indptr=matrix.indptr)
        self.row_count, self.column_count = matrix.shape if self.orientation == "rows" else matrix.shape[::-1]

    @property
    def shape(self) -> tuple[int, int]:
        return self.row_count, self.column_count

    @property
    def nnz(self) -> int:
        return len(self.data)

    def _multiply_vectors(self, x: Array, is_matvec: bool, output_size: int, input_size: int) -> Array:
        """For each vector v along the last axis of x: CSR matrix · v if `is_matvec`, and otherwise v · CSR matrix."""
        if x.shape[-1] != input_size:
            raise ValueError("the array's size doesn't match the shape of the sparse matrix")
        y = np.empty(x.shape[:-1] + (output_size,), (self.data[:0] * np.empty(0, x.dtype)).dtype)  # noqa: RUF005
        for index in np.ndindex(x.shape[:-1]):
            if is_matvec:
                csr_matvec(self.indptr, self.indices, self.data, x[index], y[index], False)
            else:
                csr_vecmat(self.indptr, self.indices, self.data, x[index], y[index], False)
        return y

    def dot(self, x: Array) -> Array:
        return self._multiply_vectors(x.T, self.orientation == "rows", self.row_count, self.column_count).T

    def __matmul__(self, x: Array) -> Array:
        return self.dot(x)

    def __rmatmul__(self, x: Array) -> Array:
        return self._multiply_vectors(x, self.orientation != "rows", self.column_count, self.row_count)


class _TransposedSparseField(_CompressedMatrix):
    orientation = "columns"


class SparseField(_CompressedMatrix):
    """Supports ``@`` on either side, ``dot``, ``T``, ``shape``, ``nnz``, ``data``, ``indices`` and ``indptr``."""

    orientation = "rows"

    def __init__(self, matrix: Any) -> None:
        storage.seal_matrix(matrix)
        super().__init__(matrix)
        self.T = _TransposedSparseField(matrix)

    def is_view_of(self, matrix: Any) -> bool:
        """Whether this still refers to the arrays of `matrix`. SciPy replaces them when an entry is added."""
        fields = get_raw_fields(self)
        return (
            matrix.data is fields["data"]
            and matrix.indices is fields["indices"]
            and matrix.indptr is fields["indptr"]
            and matrix.shape == self.shape
        )
