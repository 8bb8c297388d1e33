"""Ridge regression on more rows than memory holds."""

import dataclasses
import math
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import ArrayLike
from scipy.linalg import blas, lapack

from neurosim.core.model import storage
from neurosim.core.model.annotations import Unchecked
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_float, validate_int
from neurosim.reservoirs.gram_kernels import add_triangle, measure_diagonal_errors, subtract_shift
from neurosim.reservoirs.validation import validate_series

#: The rounding error of the sums may reach this fraction of λ. The relative excess of the objective over its minimum
#: is then about the square of this.
_TOLERANCE = 0.01
#: Sparse features raise the error on the diagonal to nearly this multiple of the expected error, with little effect.
_DIAGONAL_ERROR_FACTOR = 32
_CHUNK_ROWS = 2500


@dataclasses.dataclass(frozen=True)
class Solution:
    """The result of a ridge regression: `weights` W, of shape (outputs, inputs), and the `intercept` c."""

    weights: Array
    intercept: Array

    def predict(self, u: ArrayLike) -> Array:
        """W u + c for each row of u, in float32 if u is."""
        rows = validate_series("u", u, None, self.weights.shape[1])
        dtype = np.float32 if rows.dtype == np.float32 else np.float64
        # NumPy's BLAS has a separate thread pool, whose idle threads would slow the SciPy BLAS used elsewhere.
        product = blas.get_blas_funcs("gemm", dtype=dtype)(1, self.weights, rows.T)
        return np.asarray(product.T + self.intercept.astype(dtype))


class Ridge(Component, compiled=False):
    """Minimises ‖d − W u − c‖² + λ‖W‖² over all rows passed to `add`, in memory independent of their number.

    It sums the products of the rows [1, u, d], in float32 if u is, while the estimated rounding error stays far
    below λ; then in float64; and beyond that it keeps their QR factor, which doesn't square the condition number.

    Parameters
    ----------
    inputs, outputs
        The lengths of u and of the target d.
    ridge
        λ. `solve` also accepts any larger value.
    """

    sums: Unchecked

    def __init__(self, inputs: int, outputs: int = 1, *, ridge: float = 1e-6) -> None:
        self.inputs, self.outputs = validate_int("inputs", inputs, 1), validate_int("outputs", outputs, 1)
        width = 1 + self.inputs + self.outputs
        check_available_memory(f"a ridge regression on {inputs:,} inputs", 17 * width**2, "Use fewer inputs.")
        self._min_ridge = validate_float("ridge", ridge, 0)
        # LAPACK sees sums.T: the products in its lower triangle, or the QR factor in its upper one.
        # Each row is shifted by the mean of a sample of the first rows.
        self.sums, self.shift = np.broadcast_to(0.0, (width, width)), np.zeros(width)
        self.count, self.factored, self._is_float32 = 0, False, True
        self._trace = self._rounding_error = self._factored_ridge = 0.0

    @property
    def ridge(self) -> float:
        """The minimum λ that `solve` accepts."""
        return self._min_ridge

    def prepare(self) -> None:
        check_shape("sums", self.sums, (1 + self.inputs + self.outputs,) * 2)
        check_shape("shift", self.shift, (len(self.sums),))

    def add(self, u: ArrayLike, target: ArrayLike) -> None:
        """Accumulate inputs of shape (rows, inputs) and their targets, of shape (rows, outputs)."""
        u, d = validate_series("u", u, None, self.inputs), validate_series("target", target, None, self.outputs)
        if len(u) != len(d):
            raise BadValueError(f"u has {len(u)} rows, but target has {len(d)}")
        dtype = np.float32 if u.dtype == np.float32 else np.float64
        self._is_float32 &= dtype == np.float32
        self.prepare()
        if not self.count:
            means = [rows[:_CHUNK_ROWS:10].mean(axis=0, dtype=float) for rows in (u, d)]
            self.shift[1:] = np.concatenate(means).astype(dtype)
        for start in range(0, len(u), _CHUNK_ROWS):
            self._add_chunk(np.asarray(u[start : start + _CHUNK_ROWS], dtype), d[start : start + _CHUNK_ROWS], dtype)

    def _add_chunk(self, u: Array, d: Array, dtype: Any) -> None:
        rows, end = np.empty((len(u), len(self.shift)), dtype), 1 + self.inputs
        rows[:, 0], rows[:, end:] = 1, d - self.shift[end:]
        trace = subtract_shift(storage.make_read_only_view(u), self.shift[1:end].astype(dtype), rows)
        if not self.factored and self._try_add_products(rows, trace):
            return
        if dtype == np.float32:
            return self._add_chunk(u, d, np.float64)
        if not self.factored and self.count:
            top_rows = self._factor_gram_matrix(self._min_ridge, np.arange(1 + self.inputs), np.float64)
            self._factored_ridge = self._min_ridge
            self.sums[:] = 0
            self.sums.T[: 1 + self.inputs] = np.hstack(top_rows)
        lapack.dtpqrt(0, min(24, len(self.shift)), self.sums.T, rows, overwrite_a=True)
        self.count, self.factored = self.count + len(u), True

    def _try_add_products(self, rows: Array, trace: float) -> bool:
        """Add the rows' products to the sums, or return False if the rounding error would exceed the tolerance."""
        max_error = _TOLERANCE * self._min_ridge * (0.9 if rows.dtype == np.float32 else 1)
        # Independent errors of relative size ε in a matrix have a norm of at most about ε · trace / √size.
        expected = (float(np.finfo(rows.dtype).epsneg) * trace + 2**-53 * (self._trace + trace)) / self.inputs**0.5
        if not (total_error := math.hypot(self._rounding_error, expected)) < max_error:
            return False
        products = np.empty(self.sums.shape, rows.dtype)  # SciPy would zero its own array, on one thread.
        blas.get_blas_funcs("syrk", dtype=rows.dtype)(1, rows.T, 0, products.T, lower=True, overwrite_c=True)
        # Repeated values have equal rounding errors, which accumulate to as much as 100 times the estimate.
        errors = measure_diagonal_errors(rows, products)[1 : 1 + self.inputs].astype(float)
        measured = max(np.sqrt(np.square(errors).sum()), abs(errors.sum()))
        total_error += max(0, measured - _DIAGONAL_ERROR_FACTOR * expected)
        if not total_error < max_error:
            return False
        add_triangle(self.sums, products, np.arange(len(self.sums)))
        self.count, self._trace = self.count + len(rows), self._trace + trace
        self._rounding_error = float(total_error)
        return True

    def _factor_gram_matrix(self, ridge: float, indices: Array, dtype: Any) -> tuple[Array, Array]:
        """The triangular factor of the penalised Gram matrix of the columns `indices`, and its right-hand side."""
        gram = np.zeros((len(indices), len(indices)), dtype)
        add_triangle(gram, self.sums, indices)
        np.fill_diagonal(gram[1:, 1:], self.sums.diagonal()[indices[1:]] + ridge)
        lower, _ = scipy.linalg.cho_factor(gram.T, lower=True, overwrite_a=True, check_finite=False)
        products = self.sums[indices, 1 + self.inputs :].astype(dtype)
        return lower.T, scipy.linalg.solve_triangular(lower, products, lower=True, check_finite=False)

    def _try_solve_float32(self, ridge: float, indices: Array) -> Array | None:
        """The coefficients of the columns `indices` from a float32 factor, or None if that is too inaccurate."""
        # Its error is usually about that of summing all rows at once, but far larger if columns repeat.
        expected = math.hypot(self._rounding_error, 2**-24 * self._trace / self.inputs**0.5)
        if self.factored or not self._is_float32 or not expected < _TOLERANCE * ridge:
            return None
        try:
            factor, right_side = self._factor_gram_matrix(ridge, indices, np.float32)
        except np.linalg.LinAlgError:
            return None
        coefficients = scipy.linalg.solve_triangular(factor, right_side, check_finite=False).astype(float)
        trial = np.zeros((len(self.sums), self.outputs))
        trial[indices], trial[1 + self.inputs :] = coefficients, -np.eye(self.outputs)
        gradient = blas.dsymm(1, self.sums.T, trial, lower=True)[indices]
        gradient[1:] += ridge * coefficients[1:]
        # The squares of this sum to the objective's excess over its minimum, of which the penalty is one term.
        excess = scipy.linalg.solve_triangular(factor, gradient.astype(np.float32), "T", check_finite=False)
        penalty = ridge * np.square(coefficients[1:]).sum(axis=0)
        is_accurate = (np.square(excess, dtype=float).sum(axis=0) <= _TOLERANCE**2 * penalty).all()
        return coefficients if is_accurate else None

    def _refactor_qr(self, ridge: float, indices: Array) -> tuple[Array, Array]:
        """As `_factor_gram_matrix`, but computed from the QR factor."""
        top_rows, size = self.sums.T[: indices[-1] + 1], len(indices)
        factor = np.zeros((size + self.outputs,) * 2, order="F")
        np.fill_diagonal(factor[1:size, 1:size], np.sqrt(ridge - self._factored_ridge))
        rows = np.hstack([top_rows[:, indices], top_rows[:, 1 + self.inputs :]])
        triangular_row_count = size if len(top_rows) == size else 0
        lapack.dtpqrt(triangular_row_count, min(24, len(factor)), factor, rows, overwrite_a=True)
        return factor[:size, :size], factor[:size, size:]

    def solve(self, ridge: float | None = None, *, columns: Any = slice(None)) -> Solution:
        """W and c. With λ = 0, W is the least-squares solution of minimum norm.

        Parameters
        ----------
        ridge
            λ, which must be at least the constructor's value, the default.
        columns
            A NumPy index of the inputs to use. The others get weight 0.
        """
        ridge = self._min_ridge if ridge is None else validate_float("ridge", ridge, self._min_ridge)
        if not self.count:
            raise StateError("no rows have been added: call add before solve")
        indices = np.union1d(0, np.arange(1, 1 + self.inputs)[columns])
        self.prepare()
        coefficients = self._try_solve_float32(ridge, indices)
        if coefficients is None:
            if self.factored:
                factor, right_side = self._refactor_qr(ridge, indices)
            else:
                factor, right_side = self._factor_gram_matrix(ridge, indices, np.float64)
            if ridge:
                coefficients = scipy.linalg.solve_triangular(factor, right_side, check_finite=False)
            else:  # Below its first row, the factor is that of the centred data.
                slopes = np.linalg.lstsq(factor[1:, 1:], right_side[1:])[0]
                coefficients = np.vstack([(right_side[0] - factor[0, 1:] @ slopes) / factor[0, 0], slopes])
        weights = np.zeros((self.outputs, self.inputs))
        weights[:, indices[1:] - 1] = coefficients[1:].T
        input_shift, target_shift = self.shift[1 : 1 + self.inputs], self.shift[1 + self.inputs :]
        return Solution(weights, coefficients[0] + target_shift - weights @ input_shift)
