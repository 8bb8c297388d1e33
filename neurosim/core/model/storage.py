"""How a field's value is stored: every field owns contiguous memory that compiled code can point to."""

import copy
import enum
import math
import sys
from typing import Any

import numpy as np

from neurosim.core.numerics.memory import CACHE_LINE_BYTES
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

#: Bool < integer < float < complex: a value of a higher rank does not fit a field of a lower one.
DTYPE_KIND_RANKS = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}
DTYPES = frozenset(np.dtype(code) for code in "?bhilqBHILQfdFD")
#: A scalar field of one of these dtypes is read as a Python number.
PYTHON_DTYPES = frozenset(np.dtype(number_type) for number_type in (bool, np.int64, float, complex))
NUMBERS = (bool, int, float, complex, np.number, np.bool_)


def is_sparse(value: Any) -> bool:
    sparse = sys.modules.get("scipy.sparse")  # No sparse matrix can exist before this module is imported.
    return sparse is not None and isinstance(value, sparse.sparray | sparse.spmatrix)


def to_numeric_array(value: Any, *, allow_sequences: bool) -> Array | None:
    """`value` as a numeric array, possibly 0-d, or None. Other array-likes count only with `allow_sequences`."""
    if isinstance(value, enum.Enum) or not (allow_sequences or isinstance(value, (np.ndarray, *NUMBERS))):
        return None
    try:
        array = np.asarray(value)
    except ValueError:
        return None
    if not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="))
    return array if array.dtype in DTYPES else None


def can_hold(dtype: np.dtype[Any], values: Array) -> bool:
    """Whether a field of `dtype` can represent `values` with no loss beyond rounding."""
    if values.dtype == dtype:
        return True
    if dtype.kind in "fc":
        return DTYPE_KIND_RANKS[values.dtype.kind] <= DTYPE_KIND_RANKS[dtype.kind]
    # A float scalar changes an integer field to float. A float array whose values are integers does not.
    if values.dtype.kind == "c" or (values.dtype.kind == "f" and values.ndim == 0):
        return False
    with np.errstate(invalid="ignore"):
        return bool((values.astype(dtype) == values).all())


def allocate_aligned_array(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    """An uninitialised array that starts on a cache line. A SIMD load that spans two lines runs at half speed."""
    byte_count = math.prod(shape) * dtype.itemsize
    hint = "Use a smaller size, float32 or a scipy.sparse matrix."
    check_available_memory(f"a field of shape {shape}", byte_count, hint)
    buffer = np.empty(byte_count + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


def copy_array(values: Array, dtype: np.dtype[Any], *, constant: bool = False) -> Array:
    """A C-ordered copy. A `constant` is read-only, and is not copied if `values` already meets every requirement."""
    if constant and not values.flags.writeable and values.flags.c_contiguous and values.flags.aligned:
        if values.dtype == dtype and values.ndim:
            return values
    if values.size * dtype.itemsize < 2 * CACHE_LINE_BYTES:
        result = np.array(values, dtype, order="C")
    else:
        result = allocate_aligned_array(values.shape, dtype)
        result[...] = values
    if constant and result.ndim:
        result.flags.writeable = False
    return result


def copy_matrix(matrix: Any, *, constant: bool = False) -> Any:
    """A copy in CSR format, sealed by `seal_matrix`. A `constant` is read-only, and is not copied if it already is."""
    if matrix.ndim != 2:
        raise BadValueError(f"a sparse field must be a matrix, not of shape {matrix.shape}")
    if constant and matrix.format == "csr" and not matrix.data.flags.writeable:
        return matrix
    result = copy.copy(matrix.tocsr())
    result.indptr = result.indptr.copy()  # Writeable, so that `seal_matrix` copies all the arrays.
    seal_matrix(result)
    result.data.flags.writeable = not constant
    return result


def seal_matrix(matrix: Any) -> None:
    """Validate a CSR matrix's index arrays and make them read-only, since compiled products don't check them."""
    arrays = matrix.data, matrix.indices, matrix.indptr
    has_native_layout = all(
        array.flags.c_contiguous and array.flags.aligned and array.dtype.isnative for array in arrays
    )
    if has_native_layout and not (matrix.indices.flags.writeable or matrix.indptr.flags.writeable):
        check_format(copy.copy(matrix))  # The check replaces the arrays, to which frames may point.
        return
    matrix.data, matrix.indices, matrix.indptr = (array.copy() for array in arrays)
    check_format(matrix)
    matrix.has_canonical_format = matrix.has_sorted_indices = False  # SciPy doesn't detect direct edits of the arrays.
    matrix.sum_duplicates()
    matrix.indices, matrix.indptr = make_read_only_view(matrix.indices), make_read_only_view(matrix.indptr)


def check_format(matrix: Any) -> None:
    try:
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise BadValueError(f"the sparse matrix is malformed: {error}") from None


def make_read_only_view(array: Array) -> Array:
    """A view that a `Constant` field will share instead of copying."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
