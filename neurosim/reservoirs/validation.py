"""Validation and chunking of the arrays that reservoirs and readouts take and return."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.model import storage
from neurosim.core.util.errors import BadValueError, NonFiniteError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import find_first_non_finite, validate_finite_array, validate_float_dtype

#: BLAS is efficient from this number of rows.
MIN_CHUNK_ROWS = 1024


def validate_series(name: str, values: Any, dtype: DTypeLike | None, feature_count: int | None = None) -> Array:
    """`values` with shape (time, features). A one-dimensional array is one feature over time."""
    if hasattr(values, "iloc"):  # pandas returns the object dtype for mixed or nullable columns.
        if any(column.kind in "mM" for column in (values.dtypes if values.ndim == 2 else [values.dtype])):
            raise BadValueError(f"{name} has a column of times. Make it the index, or drop it.")
        try:
            values = values.to_numpy(float, na_value=np.nan) if np.asarray(values[:1]).dtype == object else values
        except (TypeError, ValueError) as error:
            raise BadValueError(f"{name} must hold only numbers: {error}") from None
    array = validate_finite_array(name, values, dtype)
    rows = array[:, None] if array.ndim == 1 else array
    if rows.ndim != 2 or not len(rows) or feature_count not in (None, rows.shape[1]):
        expected_width = "features" if feature_count is None else feature_count
        raise BadValueError(f"{name} must have shape (time, {expected_width}) with at least one row, not {array.shape}")
    return rows


def validate_matrix(name: str, matrix: Any, dtype: DTypeLike) -> Any:
    """A finite matrix: an array, or a CSR copy with no stored zeros."""
    if storage.is_sparse(matrix):
        matrix = storage.copy_matrix(matrix).copy()
        matrix.data = validate_finite_array(name, matrix.data, dtype)
        matrix.eliminate_zeros()
    elif (matrix := validate_finite_array(name, matrix, dtype)).ndim != 2:
        raise BadValueError(f"{name} must be a matrix, not of shape {matrix.shape}")
    return matrix


def iter_chunks(stop: int, width: int, start: int = 0) -> Iterator[slice]:
    """Slices that cover rows `start` to `stop`, of `width` numbers each. They limit memory and Ctrl-C latency."""
    chunk_size = max(MIN_CHUNK_ROWS, 2**19 // width)
    return (slice(first, min(first + chunk_size, stop)) for first in range(start, stop, chunk_size))


def validate_common_dtype(component: Any, *names: str) -> np.dtype[Any]:
    """The floating-point dtype that the fields `names` must share."""
    dtype = validate_float_dtype(np.asarray(getattr(component, names[0])).dtype)
    for name in names:
        if (field_dtype := np.asarray(getattr(component, name)).dtype) != dtype:
            raise BadValueError(f"{name} is {field_dtype}, but must be {dtype}")
    return dtype


def check_divergence(field: str, rows: Array, start: int) -> None:
    """Raise for the first non-finite value in `rows`, which a run produced from the step `start` on."""
    if (index := find_first_non_finite(rows)) is not None:
        step = start + index[0]
        message = f"the run diverged: {field}[{index[1]}] is {rows[index]} at step {step}"
        raise NonFiniteError(message, step, field=field, index=index[1:])
