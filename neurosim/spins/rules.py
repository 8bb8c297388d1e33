"""Learning rules. Each updates the couplings for int8 rows of `patterns` that `packed_patterns` does not yet hold."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.spins.bits import add_outer_products, pack_by_site, unpack_states
from neurosim.spins.pairwise_energies import DenseCouplings, SparseCouplings


def apply_hebb_rule(energy_function: DenseCouplings, patterns: Array) -> None:
    """N·J ← N·J + XᵀX, in the narrowest dtype that holds every coupling and every field."""
    n, sites, previous = energy_function.size, pack_by_site(patterns), energy_function.J
    total_count = energy_function.pattern_count + len(patterns)
    if len(previous):
        energy_function.prepare()
    for dtype, limit in (np.int8, 127), (np.int16, min(32767, (2**31 - 1) // n)), (np.float64, 2**30 - 1):
        # Sums over random patterns have standard deviation √P, and among millions some reach five times that.
        if np.can_cast(previous.dtype, dtype) and (dtype != np.int8 or total_count < 1000):
            check_available_memory("the couplings", n * n * np.dtype(dtype).itemsize, "Pass matrix=False.")
            sums = np.empty((n, n), dtype)
            if add_outer_products(sites, len(patterns), previous, sums, limit).all():
                return energy_function.set_exact_couplings(sums)
    raise BadValueError(f"Hebb's rule requires fewer than 2**30 patterns, not {total_count:,}")


def find_neighbour_pairs(shape: tuple[int, ...], radius: float, periodic: bool) -> Any:
    """A CSR matrix with a 1 for each pair of pixels that are at most `radius` apart."""
    from scipy.sparse import coo_array
    from scipy.spatial import KDTree

    pixels = np.indices(shape).reshape(len(shape), -1).T
    max_neighbours = np.prod(np.minimum(shape, 2 * np.floor(radius) + 1))
    check_available_memory(
        f"a radius of {radius:g}", 40 * max_neighbours * len(pixels), "Use a smaller radius, or rule='hebb'."
    )
    i, j = KDTree(pixels, boxsize=shape if periodic else None).query_pairs(radius + 1e-9, output_type="ndarray").T
    return coo_array((np.ones(2 * len(i), np.int8), (np.r_[i, j], np.r_[j, i])), (len(pixels),) * 2).tocsr()


def apply_local_hebb_rule(energy_function: SparseCouplings, patterns: Array, pairs: Any) -> None:
    """N·J ← N·J + XᵀX, wherever the CSR matrix `pairs` has an entry."""
    increment, degrees = pairs.astype(np.int64), np.diff(pairs.indptr)
    increment.data[:] = len(patterns)
    for words in pack_by_site(patterns)[: (len(patterns) + 31) // 32, : energy_function.size]:
        increment.data -= 2 * np.bitwise_count(np.repeat(words, degrees) ^ words[pairs.indices])
    energy_function.set_couplings((energy_function.get_coupling_matrix() + increment).sorted_indices())


def _set_off_diagonal(energy_function: DenseCouplings, couplings: Array) -> None:
    np.fill_diagonal(couplings, 0)
    energy_function.set_couplings(couplings)


def apply_centred_rule(energy_function: DenseCouplings, patterns: Array) -> None:
    """J = ZᵀZ/N for Z = X − μ, and h = J(s − μ) + vμ. It pools the scatter matrices of old and new patterns."""
    n, old_count = energy_function.size, energy_function.pattern_count
    total_count, old_sum = old_count + len(patterns), unpack_states(energy_function.packed_patterns, n).sum(axis=0)
    mean, new_mean = (old_sum + patterns.sum(axis=0)) / total_count, patterns.mean(axis=0)
    shift = (old_sum / max(old_count, 1) - new_mean) * np.sqrt(old_count * len(patterns) / total_count)
    deviations = np.vstack([patterns - new_mean, shift])
    _set_off_diagonal(energy_function, energy_function.get_coupling_matrix() + deviations.T @ deviations / n)
    energy_function.bias = (1 - np.mean(mean**2)) * mean - energy_function.J @ mean


@kernel(checked=False, fastmath=True)
def _update_storkey_couplings(couplings: Array, patterns: Array) -> None:
    n = len(couplings)
    x, f = np.empty(n), np.empty(n)
    for pattern in patterns:
        for i in range(n):
            x[i] = pattern[i]
        for i in range(n):
            row, field = couplings[i], 0.0
            for j in range(n):
                field += row[j] * x[j]
            f[i] = field
        for i in range(n):
            row, spin, field = couplings[i], x[i], f[i]
            for j in range(n):
                row[j] += (spin * x[j] - spin * f[j] - field * x[j] + 2 * row[j]) / n
            row[i] = 0


def apply_storkey_rule(energy_function: DenseCouplings, patterns: Array) -> None:
    """For each pattern x in order, with f = Jx: Jᵢⱼ ← Jᵢⱼ + (xᵢxⱼ − xᵢfⱼ − fᵢxⱼ + 2Jᵢⱼ)/N."""
    couplings = energy_function.get_coupling_matrix().astype(np.float64)
    _update_storkey_couplings(couplings, patterns)
    if not np.abs(couplings).max() < 1e100:
        raise BadValueError(
            f"the Storkey rule diverges with {energy_function.pattern_count + len(patterns)} patterns for "
            f"{energy_function.size} spins; none was added"
        )
    _set_off_diagonal(energy_function, (couplings + couplings.T) / 2)


def apply_projection_rule(energy_function: DenseCouplings, patterns: Array, basis: Array) -> Array:
    """J = X⁺X projects on the span of the patterns. Returns that span's orthonormal `basis`, extended."""
    residuals = patterns.astype(np.float64)
    for _ in range(2):  # The second pass removes the rounding error of the first.
        residuals -= (residuals @ basis.T) @ basis
    _, singular_values, directions = np.linalg.svd(residuals, full_matrices=False)
    added = directions[singular_values > 1e-9 * np.sqrt(patterns.size)]
    couplings = energy_function.get_coupling_matrix() + added.T @ added
    couplings[np.abs(couplings) < 1e-11] = 0  # A spin whose axis lies in the span is uncoupled.
    _set_off_diagonal(energy_function, couplings)
    return np.vstack([basis, added])
