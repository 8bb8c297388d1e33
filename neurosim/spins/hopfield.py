"""Associative memory."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.model.annotations import Constant
from neurosim.core.model.storage import make_read_only_view
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed, Shape
from neurosim.core.util.validation import lookup_option, validate_float, validate_int, validate_shape
from neurosim.data.patterns import SPIN_DTYPE
from neurosim.spins import rules
from neurosim.spins.bits import compute_overlaps, pack_states, unpack_states
from neurosim.spins.energy_function import EnergyFunction
from neurosim.spins.model import SpinModel
from neurosim.spins.overlap_energies import LowRankEnergy, PolynomialEnergy, SoftmaxEnergy
from neurosim.spins.pairwise_energies import DenseCouplings, HebbianCouplings, SparseCouplings
from neurosim.spins.relaxation import to_state_rows

LearningRule = Literal["hebb", "radius", "centred", "storkey", "projection", "dense", "softmax"]
#: The options that each rule takes.
_OPTIONS: dict[str, tuple[str, ...]] = {
    "hebb": ("matrix",),
    "radius": ("radius", "periodic"),
    "centred": (),
    "storkey": (),
    "projection": (),
    "dense": ("degree",),
    "softmax": ("beta",),
}
_MATRIX_RULES = {
    "hebb": rules.apply_hebb_rule,
    "centred": rules.apply_centred_rule,
    "storkey": rules.apply_storkey_rule,
}
_MAX_DEFAULT_MATRIX_SIZE = 8192


class Hopfield(SpinModel):
    """An associative memory of N spins, whose stored patterns, the rows of X, are intended minima of its energy.

    Parameters
    ----------
    size
        The number of spins N, or the shape of an image.
    rule
        "hebb": J = XᵀX/N.
        "radius": the same, for pixels at most `radius` apart.
        "centred": Hebb's rule on the deviations from the mean pattern.
        "storkey": Hebb's rule, corrected for the existing field on each new pattern.
        "projection": J = X⁺X.
        "dense": H = −(N/n) Σ (x·s/N)ⁿ.
        "softmax": H = −(1/β) ln Σ exp(β x·s).
    radius, periodic
        For "radius": the largest Euclidean distance in pixels, and whether distances wrap at the edges.
    degree
        For "dense": n, from 2 to 100. The default is 3.
    beta
        For "softmax": β, from 10⁻⁶ to 100. The default is 1.
    matrix
        For "hebb": whether to store J, which is the default up to 8,192 spins. The results are the same without it, and
        memory grows as NP instead of N².
    rng
        A seed or a NumPy generator, for `recall` and `network`.
    """

    basis: Constant
    pairs: Constant

    def __init__(
        self,
        size: Shape,
        rule: LearningRule = "hebb",
        *,
        radius: float | None = None,
        periodic: bool | None = None,
        degree: int | None = None,
        beta: float | None = None,
        matrix: bool | None = None,
        rng: Seed = None,
    ) -> None:
        shape, allowed_options = validate_shape("size", size), lookup_option("rule", rule, _OPTIONS)
        options = {"radius": radius, "periodic": periodic, "degree": degree, "beta": beta, "matrix": matrix}
        for name, value in options.items():
            if value is not None and name not in allowed_options:
                required_rule = next(key for key, names in _OPTIONS.items() if name in names)
                raise BadValueError(f"{name} belongs to rule={required_rule!r}, not to rule={rule!r}")
        n = validate_int("size", math.prod(shape), 1)
        if n >= 2**30:
            raise BadValueError(f"size must be below 2**30, not {n:,}")
        check_available_memory(f"a memory of {n:,} spins", 64 * n, "Reduce size.")
        energy_function: EnergyFunction
        if rule == "radius":
            if radius is None or not isinstance(size, tuple | list):
                raise BadValueError("rule='radius' needs the image's shape and a radius, as in size=(28, 28), radius=3")
            self.pairs = rules.find_neighbour_pairs(shape, validate_float("radius", radius, 1), bool(periodic))
            energy_function = SparseCouplings(0 * self.pairs, 1 / n)
        elif rule == "dense":
            degree = validate_int("degree", 3 if degree is None else degree, 2)
            energy_function = PolynomialEnergy(n, int(validate_float("degree", degree, 2, 100)))
        elif rule == "softmax":
            energy_function = SoftmaxEnergy(n, validate_float("beta", 1.0 if beta is None else beta, 1e-6, 100))
        elif rule == "hebb" and not (n <= _MAX_DEFAULT_MATRIX_SIZE if matrix is None else matrix):
            energy_function = LowRankEnergy(n, 1 / n)
        else:
            hint = "Hebb's rule with matrix=False, and the dense and softmax rules, need no matrix."
            check_available_memory(f"a matrix for {n:,} spins", n * n * (1 if rule == "hebb" else 40), hint)
            energy_function = HebbianCouplings(n, 1 / n) if rule == "hebb" else DenseCouplings(n, 1.0)
        super().__init__(shape, energy_function, rng)
        self.rule, self.basis = rule, np.zeros((0, n))

    def store(self, patterns: ArrayLike) -> "Hopfield":
        """Add patterns to X, and return the memory. The result does not depend on how they are split into calls.

        Parameters
        ----------
        patterns
            ±1, 0/1 or booleans, of shape (..., N) or (..., *shape).
        """
        rows, energy_function = to_state_rows("patterns", patterns, self.shape)[0], self.energy_function
        if not len(rows):
            return self
        if isinstance(energy_function, SparseCouplings):
            rules.apply_local_hebb_rule(energy_function, rows, self.pairs)
        elif isinstance(energy_function, DenseCouplings) and self.rule == "projection":
            self.basis = make_read_only_view(rules.apply_projection_rule(energy_function, rows, self.basis))
        elif isinstance(energy_function, DenseCouplings):
            _MATRIX_RULES[self.rule](energy_function, rows)
        packed_patterns = np.concatenate([energy_function.packed_patterns, pack_states(rows)], axis=1)
        energy_function.packed_patterns = make_read_only_view(packed_patterns)
        return self

    def _unpack_patterns(self) -> Array:
        return unpack_states(self.energy_function.packed_patterns, self.size)

    @property
    def count(self) -> int:
        """The number of stored patterns, P."""
        return self.energy_function.pattern_count

    @property
    def patterns(self) -> Array:
        """A copy of the stored patterns, of shape (P, *shape)."""
        return self._unpack_patterns().reshape(-1, *self.shape).astype(SPIN_DTYPE)

    @property
    def couplings(self) -> Any:
        """A copy of J, which is symmetric with a zero diagonal. For rule="radius" it is a SciPy CSR array."""
        if not isinstance(self.energy_function, LowRankEnergy):
            return super().couplings
        check_available_memory(f"a matrix for {self.size:,} spins", 10 * self.size**2, "Recall does not need it.")
        return Hopfield(self.size, matrix=True).store(self._unpack_patterns()).couplings

    def stable(self) -> Array:
        """Whether each stored pattern is a fixed point, as an array of shape (P,)."""
        return np.asarray(self.is_stable(self._unpack_patterns()))

    def overlaps(self, states: ArrayLike) -> Array:
        """x·s/N for each state s and each stored pattern x, as an array of shape (..., P).

        Parameters
        ----------
        states
            ±1, 0/1 or booleans, of shape (..., N) or (..., *shape).
        """
        rows, batch_shape, _ = to_state_rows("states", states, self.shape)
        check_available_memory(
            "the table of overlaps", 8 * len(rows) * self.count, "Use nearest(), or fewer states at a time."
        )
        self.energy_function.prepare()
        table = np.empty((len(rows), self.count))
        compute_overlaps(self.energy_function.packed_patterns, rows, table, np.empty(0, np.int64))
        return table.reshape(*batch_shape, self.count)

    def nearest(self, states: ArrayLike) -> Any:
        """For each state, the index of the stored pattern with the largest overlap. A tie gives the lowest index.

        Parameters
        ----------
        states
            ±1, 0/1 or booleans, of shape (..., N) or (..., *shape).
        """
        rows, batch_shape, _ = to_state_rows("states", states, self.shape)
        if not self.count:
            raise StateError("nearest() requires at least one stored pattern; call store() first")
        self.energy_function.prepare()
        indices = np.empty(len(rows), np.int64)
        compute_overlaps(self.energy_function.packed_patterns, rows, np.empty((0, 0)), indices)
        return indices.reshape(batch_shape)[()]

    def __repr__(self) -> str:
        return f"Hopfield({self.shape if len(self.shape) > 1 else self.size}, {self.rule!r}) with {self.count} patterns"
