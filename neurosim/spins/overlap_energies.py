"""Energy functions of the products m = X·s, which never form couplings. Visiting a site costs O(P)."""

from typing import Any

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.compiler.simd.bits import load_as
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, sum_lanes
from neurosim.core.model.annotations import Constant
from neurosim.core.model.storage import make_read_only_view
from neurosim.core.util.type_aliases import Array
from neurosim.spins.bits import compute_hebb_fields, compute_products, get_hebb_scratch_size, unpack_states
from neurosim.spins.energy_function import EnergyFunction, Integer, check_array
from neurosim.spins.state_kernels import allocate_zeros, apply_sign_rule

#: A sum that is this small relative to its terms counts as zero.
_CANCELLATION_TOLERANCE = 1e-13


class OverlapEnergy(EnergyFunction, checked=False):
    """The cache starts with m. `patterns_by_site` is Xᵀ, so that the P values of a site are contiguous."""

    patterns_by_site: Constant

    def __init__(self, size: int, unit: float) -> None:
        super().__init__(size, unit)
        self.patterns_by_site = np.zeros((size, 0), np.int8)

    def prepare(self) -> None:
        super().prepare()
        if np.shape(self.patterns_by_site)[-1] != self.pattern_count:
            self.patterns_by_site = make_read_only_view(unpack_states(self.packed_patterns, self.size).T)
        check_array("patterns_by_site", self.patterns_by_site, (self.size, self.pattern_count), np.int8)

    def estimate_sweep_nanoseconds(self, is_synchronous: bool) -> float:
        product_nanoseconds = self.size * self.pattern_count / (200 if is_synchronous else 8)
        return super().estimate_sweep_nanoseconds(is_synchronous) + product_nanoseconds

    def fill_cache(self, s: Array, cache: Array, scratch: Array) -> None:
        compute_products(self.packed_patterns, len(self.bias), s, cache)
        self.fill_derived_values(cache)

    def update_cache_after_flip(self, s: Array, cache: Array, i: Integer) -> None:
        _update_products(self.patterns_by_site[i], s[i], cache)
        self.fill_derived_values(cache)

    def fill_derived_values(self, cache: Array) -> None:
        """Fill the rest of the cache from m."""


@kernel(checked=False)
def _update_products(site_values: Array, sign: int, m: Array) -> None:
    change = m.dtype.type(2 * sign)
    for mu in range(len(site_values)):
        m[mu] += change * site_values[mu]


@kernel(checked=False)
def _compute_integer_dot_product(a: Array, b: Array) -> int:
    result = 0
    for k in range(len(a)):
        result += a[k] * b[k]
    return result


class LowRankEnergy(OverlapEnergy, checked=False):
    """The Hebb rule: N·fieldᵢ = Σ xᵢᵘ mᵤ − P sᵢ, in integers."""

    def get_cache_layout(self) -> tuple[int, Any]:
        return self.pattern_count, np.int32

    def compute_field(self, s: Array, cache: Array, i: Integer) -> float:
        return float(_compute_integer_dot_product(self.patterns_by_site[i], cache) - self.pattern_count * np.intp(s[i]))

    def compute_synchronous_update(self, s: Array, cache: Array, bias: Array, has_bias: bool, out: Array) -> int:
        fields, scratch = np.empty(len(s)), np.empty(get_hebb_scratch_size(self.pattern_count), np.int32)
        compute_hebb_fields(self.packed_patterns, self.size, cache, s, fields, scratch)
        return apply_sign_rule(s, fields, bias, self.tie_tolerance, out)

    def compute_energy(self, s: Array, cache: Array) -> float:
        return -0.5 * (_compute_integer_dot_product(cache, cache) - self.pattern_count * self.size)


@kernel(checked=False, inline=True)
def _sum_by_agreement(
    patterns_by_site: Array, i: Integer, sign: int, cache: Array, agreeing_offset: int, disagreeing_offset: int
) -> tuple[float, float]:
    """Sum two ranges of the cache: one over the patterns that have `sign` at site i, and one over the others."""
    pattern_count, half, signed_half = patterns_by_site.shape[1], splat(cache, 0.5), splat(cache, 0.5 * sign)
    agreeing = disagreeing = splat(cache, 0)
    for mu in range(0, pattern_count, get_lane_count(cache)):
        agreement = signed_half * load_as(cache, patterns_by_site, np.intp(i) * pattern_count + mu, pattern_count - mu)
        agreeing += (half + agreement) * load(cache, agreeing_offset + mu, pattern_count - mu)
        disagreeing += (half - agreement) * load(cache, disagreeing_offset + mu, pattern_count - mu)
    return sum_lanes(agreeing), sum_lanes(disagreeing)


class PolynomialEnergy(OverlapEnergy, checked=False):
    """energy = −Σ F(mᵤ), with F(m) = (N/n)(m/N)ⁿ. The cache holds m, F(m) − F(m − 2) and F(m + 2) − F(m)."""

    table: Constant

    def __init__(self, size: int, degree: int) -> None:
        super().__init__(size, 1.0)
        self.table = size / degree * (np.arange(-size - 2, size + 3) / size) ** degree

    def prepare(self) -> None:
        super().prepare()
        check_array("table", self.table, (2 * self.size + 5,), np.float64)

    def get_cache_layout(self) -> tuple[int, Any]:
        return 3 * self.pattern_count, np.float64

    def get_table_index(self, m: float) -> int:
        return min(max(int(m), -self.size), self.size) + self.size + 2

    def fill_derived_values(self, cache: Array) -> None:
        p, table = self.pattern_count, self.table
        for mu in range(p):
            index = self.get_table_index(cache[mu])
            cache[p + mu], cache[2 * p + mu] = table[index] - table[index - 2], table[index + 2] - table[index]

    def compute_field(self, s: Array, cache: Array, i: Integer) -> float:
        p = self.packed_patterns.shape[1]
        decrease, increase = _sum_by_agreement(self.patterns_by_site, i, s[i], cache, p, 2 * p)
        is_tie = abs(decrease - increase) <= _CANCELLATION_TOLERANCE * abs(decrease)
        return 0.0 if is_tie else 0.5 * s[i] * (decrease - increase)

    def compute_energy(self, s: Array, cache: Array) -> float:
        result = 0.0
        for mu in range(self.pattern_count):
            result -= self.table[self.get_table_index(cache[mu])]
        return result


@kernel(checked=False)
def _find_maximum(values: Array) -> float:
    maximum = np.int32(-(2**31))  # Integers, because a maximum of floats does not vectorise.
    for k in range(len(values)):
        maximum = max(maximum, np.int32(values[k]))
    return float(maximum)


@kernel(checked=False)
def _compute_weights(m: Array, decay: Array, weights: Array) -> None:
    maximum, last_index = _find_maximum(m), np.uint32(len(decay) - 1)
    for mu in range(len(m)):
        weights[mu] = decay[min(np.uint32(np.int32(maximum - m[mu])), last_index)]


@kernel(checked=False)
def _average_patterns(bits: Array, weights: Array, out: Array) -> None:
    """out ← Xᵀ·weights / Σ weights, for a zeroed `out`. Weights that sum to less than rounding error are skipped."""
    min_weight, weight_sum = 0.1 * _CANCELLATION_TOLERANCE / max(len(weights), 1), 0.0
    for mu in range(len(weights)):
        weight = weights[mu]
        if weight > min_weight:
            weight_sum += weight
            for w in range(len(bits)):
                word = bits[w, mu]
                block = out[64 * w : 64 * w + 64]
                for j in range(len(block)):
                    block[j] += -weight if (word >> np.uint64(j)) & np.uint64(1) else weight
    for i in range(len(out)):
        out[i] = 0.0 if abs(out[i]) <= _CANCELLATION_TOLERANCE * weight_sum else out[i] / weight_sum


class SoftmaxEnergy(OverlapEnergy, checked=False):
    """energy = −(1/β) ln Σ exp(β mᵤ). The cache holds m and the weights exp(β (m − max m)).

    The synchronous field is the energy's gradient, Xᵀ softmax(β m). As the energy is concave, that never raises it.
    """

    decay: Constant

    def __init__(self, size: int, beta: float) -> None:
        super().__init__(size, 1.0)
        exponents = beta * np.arange(2 * size + 1)
        self.beta, self.decay = beta, np.exp(-exponents) * (exponents < 600)  # Subnormal numbers are slow.
        self.shrinkage, self.growth = np.expm1(-2 * beta), np.expm1(2 * beta)

    def prepare(self) -> None:
        super().prepare()
        check_array("decay", self.decay, (2 * self.size + 1,), np.float64)

    def get_cache_layout(self) -> tuple[int, Any]:
        return 2 * self.pattern_count, np.float64

    def fill_derived_values(self, cache: Array) -> None:
        _compute_weights(cache[: self.pattern_count], self.decay, cache[self.pattern_count :])

    def compute_field(self, s: Array, cache: Array, i: Integer) -> float:
        p = self.packed_patterns.shape[1]
        agreeing, disagreeing = _sum_by_agreement(self.patterns_by_site, i, s[i], cache, p, p)
        decrease, increase = -agreeing * self.shrinkage, disagreeing * self.growth
        if abs(decrease - increase) <= _CANCELLATION_TOLERANCE * decrease:
            return 0.0
        ratio = (agreeing * self.decay[2] + disagreeing + increase) / (agreeing + disagreeing)
        return float(-0.5 * s[i] * np.log(ratio) / self.beta)

    def compute_synchronous_update(self, s: Array, cache: Array, bias: Array, has_bias: bool, out: Array) -> int:
        fields = allocate_zeros(len(s), bias)
        _average_patterns(self.packed_patterns, cache[self.pattern_count :], fields)
        return apply_sign_rule(s, fields, bias, self.tie_tolerance, out)

    def compute_energy(self, s: Array, cache: Array) -> float:
        p = self.pattern_count
        return -_find_maximum(cache[:p]) - np.log(_sum_values(cache[p:])) / self.beta if p else 0.0


@kernel(checked=False, fastmath=True)
def _sum_values(values: Array) -> float:
    result = 0.0
    for k in range(len(values)):
        result += values[k]
    return result
