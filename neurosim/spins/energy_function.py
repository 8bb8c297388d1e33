"""An energy function in the form that makes single flips cheap."""

import abc
from typing import Any

import numpy as np

from neurosim.core.compiler import spread
from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape
from neurosim.spins.bits import count_words
from neurosim.spins.dynamics import ReplicaBatch, UpdateRule, sweep_chunk
from neurosim.spins.state_kernels import allocate_zeros, apply_sign_rule
from neurosim.spins.sweep_sampling import accepts_flip

Integer = int | np.integer[Any]
#: The sites to visit, the acceptance threshold of each visit, the scaled temperature, the order, and padded uint32
#: scratch.
SweepDraws = tuple[Array, Array, float, int, Array]


def check_array(name: str, array: Any, shape: tuple[int, ...], *dtypes: Any) -> None:
    """Reject a field whose shape or dtype would make an unchecked loop go out of bounds."""
    if not isinstance(array, np.ndarray) or array.shape != shape or array.dtype not in dtypes:
        check_shape(name, array, shape)
        expected = " or ".join(np.dtype(dtype).name for dtype in dtypes)
        raise BadValueError(f"{name} must be an array of {expected}, not {getattr(array, 'dtype', type(array))}")


class EnergyFunction(Component, checked=False):
    """H(s) = unit · energy(s) − bias·s. Flipping spin i raises it by 2 sᵢ (unit · fieldᵢ + biasᵢ).

    It holds no spins. Each method takes a padded state `s` and its `cache`, a row of sums that depends only on `s`, so
    one energy function serves any number of replicas.

    Attributes
    ----------
    packed_patterns
        The stored patterns, one in each column, as from `pack_states`.
    tie_tolerance
        A field of at most this magnitude is rounding error, and counts as zero.
    """

    packed_patterns: Constant
    bias: Constant

    def __init__(self, size: int, unit: float) -> None:
        self.unit, self.tie_tolerance = unit, 0.0
        self.packed_patterns, self.bias = np.zeros((count_words(size), 0), np.uint64), np.zeros(size)

    @property
    def size(self) -> int:
        return len(self.bias)

    @property
    def pattern_count(self) -> int:
        return int(self.packed_patterns.shape[1])

    def prepare(self) -> None:
        check_array("bias", self.bias, (self.size,), np.float64)
        packed_shape = count_words(self.size), np.shape(self.packed_patterns)[-1]
        check_array("packed_patterns", self.packed_patterns, packed_shape, np.uint64)

    @abc.abstractmethod
    def get_cache_layout(self) -> tuple[int, Any]:
        """The length and dtype of a cache."""

    def get_scratch_size(self) -> int:
        """The number of int32 entries that `fill_cache` and `update_cache_after_flips` may overwrite."""
        return len(self.bias)

    @abc.abstractmethod
    def fill_cache(self, s: Array, cache: Array, scratch: Array) -> None: ...

    @abc.abstractmethod
    def update_cache_after_flip(self, s: Array, cache: Array, i: Integer) -> None:
        """Update the cache after spin i has flipped."""

    def update_cache_after_flips(
        self, s: Array, cache: Array, previous: Array, flip_count: int, scratch: Array
    ) -> None:
        """Update the cache after the state has changed from `previous` to `s`."""
        self.fill_cache(s, cache, scratch)

    @abc.abstractmethod
    def compute_field(self, s: Array, cache: Array, i: Integer) -> float: ...

    @abc.abstractmethod
    def compute_energy(self, s: Array, cache: Array) -> float: ...

    def estimate_sweep_nanoseconds(self, is_synchronous: bool) -> float:
        """The approximate duration of a sweep, from which the number of chunks is chosen."""
        return 50 + self.size * (0.5 if is_synchronous else 2)

    def compute_synchronous_update(self, s: Array, cache: Array, bias: Array, has_bias: bool, out: Array) -> int:
        """out ← sign(field + bias). Return the flip count. `bias` is zero unless `has_bias`."""
        fields = allocate_zeros(len(s), bias)
        for i in range(self.size):
            fields[i] = self.compute_field(s, cache, i)
        return apply_sign_rule(s, fields, bias, self.tie_tolerance, out)

    def visit_sites(
        self, s: Array, cache: Array, bias: Array, sweep: SweepDraws, start: int, max_flips: int
    ) -> tuple[int, int]:
        """Propose a flip at each of a sweep's sites from index `start` on, until `max_flips` have been accepted.

        Returns the index after the last visit, and the flip count.
        """
        sites, thresholds, scaled_temperature, _, _ = sweep
        flip_count, tie_tolerance = 0, self.tie_tolerance
        for k in range(np.uintp(start), np.uintp(len(sites))):
            i = np.uintp(sites[k])
            cost = s[i] * (self.compute_field(s, cache, i) + bias[i])
            if accepts_flip(cost, thresholds[k], scaled_temperature, tie_tolerance):
                s[i] = -s[i]
                self.update_cache_after_flip(s, cache, i)
                flip_count += 1
                if flip_count == max_flips:
                    return int(np.intp(k)) + 1, flip_count
        return len(sites), flip_count

    def sweep_synchronously(
        self, chunk_count: int, batch: ReplicaBatch, previous_x: Array, sweep_count: int, hold: bool
    ) -> None:
        """Apply `compute_synchronous_update` to every replica, `sweep_count` times."""
        spread(sweep_chunk, chunk_count, chunk_count, self, batch, previous_x, None, sweep_count, hold)

    def sweep_asynchronously(
        self, chunk_count: int, batch: ReplicaBatch, rule: UpdateRule, sweep_count: int, hold: bool
    ) -> None:
        """Apply `visit_sites` to every replica, `sweep_count` times."""
        spread(sweep_chunk, chunk_count, chunk_count, self, batch, None, rule, sweep_count, hold)
