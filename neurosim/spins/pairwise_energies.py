"""Energy functions with explicit couplings. The cache is the fields J·s, which a flip updates with one row of J."""

from typing import Any

import numpy as np

from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import replace_field
from neurosim.core.model.storage import make_read_only_view
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.spins.bits import compute_hebb_fields, compute_products, get_hebb_scratch_size
from neurosim.spins.energy_function import EnergyFunction, Integer, SweepDraws, check_array
from neurosim.spins.field_kernels import BLOCK, add_row, add_sparse_row, compute_fields, sweep_in_blocks
from neurosim.spins.state_kernels import (
    apply_integer_sign_rule,
    apply_sign_rule,
    compute_dot_product,
    find_differences,
    pad_size,
)
from neurosim.spins.sweep_sampling import SEQUENTIAL

_FIELD_LIMIT = 2**31 - 1


def to_exact_form(values: Array, term_count: int) -> tuple[Array, float]:
    """Convert couplings so that any sum of `term_count` of them is exact, and return them with the tie tolerance.

    Cached fields then accumulate no rounding error. Small integers become int8 or int16. Other values are rounded to a
    binary grid with the resolution of a float64 sum of that many terms.
    """
    max_magnitude = max(-float(values.min(initial=0)), float(values.max(initial=0)))
    for dtype in np.int8, np.int16:
        if max_magnitude <= min(np.iinfo(dtype).max, _FIELD_LIMIT // max(term_count, 1)):
            if np.array_equal(narrow := values.astype(dtype), values):
                return narrow, 0.0
    grid = 2.0 ** (np.frexp(max_magnitude * term_count)[1] - 52)
    rounded = values / grid
    np.rint(rounded, out=rounded)
    rounded *= grid
    return rounded, float(term_count * grid)


class PairwiseEnergy(EnergyFunction, checked=False):
    """energy = −½ s·J·s. The couplings are unit · J, where J is a result of `to_exact_form`."""

    J: Constant

    def __init__(self, size: int, unit: float) -> None:
        super().__init__(size, unit)
        # "small" means integers below 2³⁰. A string is a compile-time option, so only its own branches are compiled.
        self.field_type = "any"

    def get_cache_layout(self) -> tuple[int, Any]:
        return pad_size(self.size), np.int32 if self.J.dtype.kind == "i" else np.float64

    def prepare(self) -> None:
        super().prepare()
        is_small = self.J.itemsize <= 2 and self.size < 2 ** (31 - 8 * self.J.itemsize)
        if self.field_type != (field_type := "small" if is_small else "any"):
            self.field_type = field_type

    def compute_field(self, s: Array, cache: Array, i: Integer) -> float:
        return np.float64(cache[np.uintp(i)])

    def compute_energy(self, s: Array, cache: Array) -> float:
        return -0.5 * compute_dot_product(s, cache)

    def compute_synchronous_update(self, s: Array, cache: Array, bias: Array, has_bias: bool, out: Array) -> int:
        if self.field_type == "small":
            if not has_bias:
                return apply_integer_sign_rule(s, cache, out)
        return apply_sign_rule(s, cache, bias, self.tie_tolerance, out)

    def visit_sites(
        self, s: Array, cache: Array, bias: Array, sweep: SweepDraws, start: int, max_flips: int
    ) -> tuple[int, int]:
        if self.field_type == "small":
            if sweep[3] == SEQUENTIAL:
                return sweep_in_blocks(s, cache, bias, sweep, start, max_flips, self.J, self.get_sparse_indices())
        return super().visit_sites(s, cache, bias, sweep, start, max_flips)

    def get_sparse_indices(self) -> Any:
        return None

    def estimate_fill_cost(self) -> int:
        """The cost of `fill_cache`, as an equivalent number of flips."""
        return self.size

    def update_cache_after_flips(
        self, s: Array, cache: Array, previous: Array, flip_count: int, scratch: Array
    ) -> None:
        if flip_count > self.estimate_fill_cost():
            self.fill_cache(s, cache, scratch)
        else:
            for k in range(find_differences(s, previous, scratch)):
                self.update_cache_after_flip(s, cache, np.uintp(scratch[k]))

    def get_coupling_matrix(self) -> Any:
        """J as a dense or sparse matrix, in multiples of `unit`."""
        self.prepare()
        return self.J

    def set_exact_couplings(self, values: Array, tie_tolerance: float = 0.0) -> None:
        """Set J to couplings that are already in exact form. Unlike an assignment, this keeps their dtype."""
        replace_field(self, "J", make_read_only_view(values))
        self.tie_tolerance = tie_tolerance


class DenseCouplings(PairwiseEnergy, checked=False):
    """Every spin is coupled to every other. `row_sums` holds the row sums of J if `fill_cache` needs them."""

    row_sums: Constant

    def __init__(self, size: int, unit: float) -> None:
        super().__init__(size, unit)
        self.J, self.row_sums = np.zeros((0, size), np.int8), np.zeros(0)  # Empty until they are needed.

    def set_exact_couplings(self, values: Array, tie_tolerance: float = 0.0) -> None:
        super().set_exact_couplings(values, tie_tolerance)
        self.row_sums = np.zeros(0)

    def set_couplings(self, values: Array) -> None:
        self.set_exact_couplings(*to_exact_form(values, self.size))

    def prepare(self) -> None:
        if not len(self.J):
            self.set_exact_couplings(np.zeros((self.size, self.size), np.int8))
        super().prepare()
        check_array("J", self.J, (self.size, self.size), np.int8, np.int16, np.float64)
        if self.estimate_fill_cost() == self.size:
            if not np.size(self.row_sums):
                self.row_sums = np.pad(self.J.sum(axis=1, dtype=float), (0, pad_size(self.size) - self.size))
            check_array("row_sums", self.row_sums, (pad_size(self.size),), np.float64)

    def estimate_sweep_nanoseconds(self, is_synchronous: bool) -> float:
        return super().estimate_sweep_nanoseconds(is_synchronous) + self.J.nbytes / 1000

    def fill_cache(self, s: Array, cache: Array, scratch: Array) -> None:
        compute_fields(self.J, self.row_sums, s, cache)

    def update_cache_after_flip(self, s: Array, cache: Array, i: Integer) -> None:
        add_row(self.J, np.intp(i), 2 * np.intp(s[np.uintp(i)]), cache)


class HebbianCouplings(DenseCouplings, checked=False):
    """J = XᵀX off the diagonal, so with few patterns the cache is filled faster from X than from J."""

    def get_scratch_size(self) -> int:
        n, pattern_count = len(self.bias), self.packed_patterns.shape[1]
        return int(max(n, get_hebb_scratch_size(pattern_count) + pattern_count) if self.estimate_fill_cost() < n else n)

    def estimate_fill_cost(self) -> int:
        n, pattern_count = len(self.bias), self.packed_patterns.shape[1]
        # The last term is the fixed cost of fill_cache, which matters when rows are short.
        return int(min(1 + pattern_count // 5 + 150 // n, n) if self.J.itemsize <= 2 else n)

    def fill_cache(self, s: Array, cache: Array, scratch: Array) -> None:
        if self.estimate_fill_cost() < len(self.J):
            m = scratch[get_hebb_scratch_size(self.packed_patterns.shape[1]) :]
            compute_products(self.packed_patterns, len(self.J), s, m)
            compute_hebb_fields(self.packed_patterns, len(self.J), m, s, cache, scratch)
        else:
            compute_fields(self.J, self.row_sums, s, cache)


class SparseCouplings(PairwiseEnergy, checked=False):
    """J in block sparse row format: spin i has the blocks J[row_starts[i] : row_starts[i + 1]], at those `columns`.

    A block is one coupling or, where neighbours have adjacent indices as on a lattice, a vector of 16.
    `diagonal_blocks` repeats each spin's couplings within its own block of 16 sites.
    """

    row_starts: Constant
    columns: Constant
    diagonal_blocks: Constant

    def __init__(self, matrix: Any, unit: float) -> None:
        super().__init__(matrix.shape[0], unit)
        self.set_couplings(matrix)

    def set_couplings(self, matrix: Any) -> None:
        """Set the couplings from a CSR matrix with sorted indices."""
        from scipy.sparse import csr_array

        values, tie_tolerance = to_exact_form(matrix.data, int(np.diff(matrix.indptr).max()))
        rows = csr_array((values, matrix.indices, matrix.indptr), (self.size, -(-self.size // BLOCK) * BLOCK))
        row_indices = np.repeat(np.arange(self.size), np.diff(matrix.indptr))
        diagonal_blocks = np.zeros((0, BLOCK), values.dtype)
        if values.itemsize <= 2:
            diagonal_blocks = np.zeros((self.size, BLOCK), values.dtype)
            on_diagonal = row_indices // BLOCK == matrix.indices // BLOCK
            diagonal_blocks[row_indices[on_diagonal], matrix.indices[on_diagonal] % BLOCK] = values[on_diagonal]
        replace_field(self, "diagonal_blocks", make_read_only_view(diagonal_blocks))
        if values.itemsize <= 2 and 2 * np.count_nonzero(np.diff(matrix.indices // BLOCK)) < len(values):
            rows = rows.tobsr((1, BLOCK))
        self.row_starts, self.columns = rows.indptr.astype(np.int64), rows.indices.astype(np.uint32)
        self.set_exact_couplings(rows.data.reshape(-1, BLOCK if rows.format == "bsr" else 1), tie_tolerance)

    def prepare(self) -> None:
        super().prepare()
        width = BLOCK if np.shape(self.J)[-1:] == (BLOCK,) else 1
        check_array("row_starts", self.row_starts, (self.size + 1,), np.int64)
        check_array("columns", self.columns, (self.row_starts.max(),), np.uint32)
        check_array("J", self.J, (len(self.columns), width), np.int8, np.int16, np.float64)
        if self.field_type == "small":
            check_array("diagonal_blocks", self.diagonal_blocks, (self.size, BLOCK), self.J.dtype)
        if self.row_starts.min() < 0 or int(self.columns.max(initial=0)) * width >= self.size:
            raise BadValueError(f"row_starts or columns has an index that is out of range for {self.size} spins")

    def fill_cache(self, s: Array, cache: Array, scratch: Array) -> None:
        for i in range(len(s)):
            cache[i] = 0
        for i in range(len(self.bias)):
            add_sparse_row(self.row_starts, self.columns, self.J, i, np.intp(s[i]), cache)

    def update_cache_after_flip(self, s: Array, cache: Array, i: Integer) -> None:
        add_sparse_row(self.row_starts, self.columns, self.J, np.intp(i), 2 * np.intp(s[np.uintp(i)]), cache)

    def get_sparse_indices(self) -> Any:
        return self.row_starts, self.columns, self.diagonal_blocks

    def get_coupling_matrix(self) -> Any:
        from scipy.sparse import bsr_array

        shape = self.size, self.get_cache_layout()[0]
        padded_matrix = bsr_array((self.J[:, None], self.columns, self.row_starts), shape).tocsr()
        matrix = padded_matrix[:, : self.size].astype(float)
        matrix.eliminate_zeros()
        return matrix
