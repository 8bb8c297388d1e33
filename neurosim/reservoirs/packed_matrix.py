"""A fixed weight matrix, stored in the layouts that a reservoir's products use."""

from typing import Any

import numpy as np
import scipy.sparse

from neurosim.core.compiler.simd.vectors import VECTOR_BITS
from neurosim.core.model import storage
from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape
from neurosim.reservoirs.packed_matmul import Term
from neurosim.reservoirs.validation import validate_matrix

#: If more than this fraction of its entries is nonzero, a matrix is faster in the dense layout.
_MAX_SPARSE_DENSITY = 0.25


def get_slice_height(dtype: Any) -> int:
    return VECTOR_BITS // 8 // np.dtype(dtype).itemsize


class PackedMatrix(Component, checked=False):
    """A matrix W, packed for its products with one vector and with a block of them.

    A sparse W is stored in sliced ELLPACK format: a slice has as many rows as a SIMD vector has lanes, and holds the
    first entry of each row, then the second of each, and so on, padded with zeros. A dense W is stored in transposed
    panels of four times as many rows. Both layouts use the same fields, so that one compiled step handles either.
    """

    panels: Constant
    starts: Constant
    columns: Constant
    values: Constant

    def __init__(self, name: str, matrix: Any, dtype: Any) -> None:
        is_sparse, width = storage.is_sparse(matrix), 4 * get_slice_height(dtype)
        matrix = validate_matrix(name, matrix, dtype)
        self.row_count, self.column_count = matrix.shape
        nonzero_count = matrix.nnz if is_sparse else np.count_nonzero(matrix)
        if nonzero_count > _MAX_SPARSE_DENSITY * self.row_count * self.column_count:
            padded = np.pad(matrix.toarray() if is_sparse else matrix, ((0, -self.row_count % width), (0, 0)))
            self.panels = padded.reshape(-1, width, self.column_count).transpose(0, 2, 1)
            matrix = scipy.sparse.csr_array(matrix.shape, dtype=dtype)
        else:
            self.panels, matrix = np.zeros((0, self.column_count, width), dtype), scipy.sparse.csr_array(matrix)
        height, lengths = get_slice_height(dtype), np.diff(matrix.indptr).astype(np.int64)
        slice_widths = np.pad(lengths, (0, -self.row_count % height)).reshape(-1, height).max(axis=1)
        self.starts = height * np.cumulative_sum(slice_widths, include_initial=True)
        rows = np.repeat(np.arange(self.row_count), lengths)
        ranks_in_row = np.arange(matrix.nnz) - matrix.indptr[rows]
        offsets = self.starts[rows // height] + height * ranks_in_row + rows % height
        columns, values = np.zeros(self.starts[-1], np.uint32), np.zeros(self.starts[-1], dtype)
        columns[offsets], values[offsets] = matrix.indices, matrix.data
        self.columns, self.values = columns, values

    def check_layout(self, name: str, shape: tuple[int, int], dtype: Any) -> None:
        """Reject any field with which the products would overrun the operands of a matrix of this `shape`."""
        if (actual_shape := (self.row_count, self.column_count)) != shape:
            raise BadValueError(f"{name} has shape {actual_shape}, but must have shape {shape}")
        height, starts = get_slice_height(dtype), self.starts
        check_shape(f"{name}.starts", starts, (-(-shape[0] // height) + 1,))
        is_valid = (
            (self.panels.dtype, self.values.dtype, self.columns.dtype) == (dtype, dtype, np.uint32)
            and self.panels.shape in ((n, shape[1], 4 * height) for n in (0, -(-shape[0] // (4 * height))))
            and self.values.shape == self.columns.shape == (starts[-1],)
            and starts[0] == 0
            and (starts[1:] >= starts[:-1]).all()
            and not (starts % height).any()
            and (not len(self.columns) or self.columns.max() < shape[1])
        )
        if not is_valid:
            raise BadValueError(f"the packed form of {name} is corrupt; assign a complete matrix instead")

    def unpack_matrix(self) -> Any:
        """W, read-only: an array if it has the dense layout, and otherwise a CSR matrix."""
        if self.panels.size:
            padded = self.panels.transpose(0, 2, 1).reshape(-1, self.column_count)
            return storage.make_read_only_view(padded[: self.row_count])
        height, offsets = get_slice_height(self.values.dtype), np.flatnonzero(self.values)
        rows = (np.searchsorted(self.starts, offsets, "right") - 1) * height + offsets % height
        matrix = scipy.sparse.coo_array(
            (self.values[offsets], (rows, self.columns[offsets])), (self.row_count, self.column_count)
        )
        return storage.copy_matrix(matrix, constant=True)

    def estimate_cost(self) -> float:
        """The approximate time of one product, in units of one neuron's activation."""
        return len(self.values) / 8 + self.panels.size / 24

    def make_term(self, x: Array) -> Term:
        """The product W x, as an argument for the kernels."""
        return self.starts, self.columns, self.values, self.panels, x
