"""Readouts that learn at every tick from the input `target`."""

import copy
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import kernel
from neurosim.core.compiler.intrinsics import fused_multiply_add
from neurosim.core.compiler.simd.vectors import get_lane_count, load, splat, store, sum_lanes
from neurosim.core.graph.network import Network
from neurosim.core.model import storage
from neurosim.core.model.annotations import Input, Positive, Range
from neurosim.core.model.binding import compiled
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_float
from neurosim.reservoirs.networks import RowSource
from neurosim.reservoirs.packed_matrix import get_slice_height
from neurosim.reservoirs.readout import Readout
from neurosim.reservoirs.validation import check_divergence, iter_chunks, validate_common_dtype, validate_series

#: The factor by which forgetting may raise a weight's variance in `RLS` above its initial value.
_MAX_VARIANCE_GROWTH = 1e4


class OnlineReadout(Readout, checked=False):
    """x = W u + c. Learning adds (target − x) gᵀ to [W c], where a subclass computes the gain g."""

    target: Input

    def __init__(self, inputs: int, outputs: int, intercept: bool) -> None:
        super().__init__(inputs, outputs)
        self.target, self.gain, self.constant = np.zeros_like(self.x), np.zeros(len(self.u) + 1), float(bool(intercept))

    def prepare(self) -> None:
        super().prepare()
        validate_common_dtype(self, "u", "target", "gain")
        check_shape("target", self.target, self.intercept.shape)
        check_shape("x", self.x, self.intercept.shape)
        check_shape("gain", self.gain, (len(self.u) + 1,))
        if self.activation_codes.any():
            raise BadValueError(f"the activation of an online readout must be 'identity', not {self.activation}")

    def _compute_gain(self) -> None:
        raise NotImplementedError

    def learn(self) -> None:
        self._compute_gain()
        for m in range(len(self.x)):
            error = self.target[m] - self.x[m]
            for i in range(len(self.u)):
                self.weights[m, i] += error * self.gain[i]
            self.intercept[m] += error * self.gain[-1]

    def _train_rows(self, u: Array, targets: Array, x: Array) -> None:
        for t in range(len(u)):
            self.u[:], self.target[:] = u[t], targets[t]
            self.step()
            x[t] = self.x
            self.learn()

    def _validate_rows(self, u: ArrayLike, target: ArrayLike) -> tuple[Array, Array]:
        inputs = validate_series("u", u, float, len(self.u))
        targets = validate_series("target", target, float, len(self.x))
        check_shape("target", targets, (len(inputs), len(self.x)))
        return inputs, targets

    def partial_fit(self, u: ArrayLike, target: ArrayLike) -> Self:
        """Step and learn for each row of u (rows, inputs) and `target` (rows, outputs), from the current weights."""
        inputs, targets = map(storage.make_read_only_view, self._validate_rows(u, target))
        for chunk in iter_chunks(len(inputs), len(self.u)):
            outputs = np.empty(targets[chunk].shape)
            compiled(self._train_rows)(inputs[chunk], targets[chunk], outputs)
            check_divergence("x", outputs, chunk.start)
        return self

    def build_partial_fit_network(self, u: ArrayLike, target: ArrayLike) -> Network:
        """The network that is equivalent to `partial_fit`: ``input``, ``target``, and a copy as ``readout``.

        Run it for ``len(u)`` ticks, or with ``until="input.finished"``. The result is ``readout.weights`` and
        ``readout.intercept``.
        """
        inputs, targets = self._validate_rows(u, target)
        network = Network()
        network.add("input", RowSource(inputs))
        network.add("target", RowSource(targets))
        network.add("readout", copy.deepcopy(self)).learning = True  # partial_fit ignores this field.
        network.connect("input.x", "readout.u")
        network.connect("target.x", "readout.target")
        return network


class LMS(OnlineReadout, checked=False):
    """Least mean squares: g = η u or, if `normalised`, η u / (1 + ‖u‖²), which is stable for η below 2.

    The output is x = W u + c, and learning adds (target − x) gᵀ to [W c].

    Parameters
    ----------
    inputs, outputs
        The lengths of u, and of x and `target`.
    learning_rate
        η.
    intercept
        Whether u is extended by a constant 1, so that c learns.
    """

    learning_rate: Positive

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        *,
        learning_rate: float = 1e-3,
        normalised: bool = False,
        intercept: bool = True,
    ) -> None:
        super().__init__(inputs, outputs, intercept)
        self.learning_rate, self.normalised = validate_float("learning_rate", learning_rate), bool(normalised)

    def _compute_gain(self) -> None:
        rate = self.learning_rate / (1 + np.dot(self.u, self.u)) if self.normalised else self.learning_rate
        self.gain[:-1], self.gain[-1] = rate * self.u, rate * self.constant


@kernel(checked=False)
def _downdate_and_multiply(q: Array, p: Array, scale: float, u: Array, product: Array) -> None:
    """Q ← scale · (Q − p pᵀ) and then product ← Q u, in one pass over Q's lower triangle."""
    product[:] = 0
    factor, lanes, n, stride = splat(q, scale), get_lane_count(q), len(u), q.shape[1]
    for i in range(0, n, 2):  # Two rows share the loads of p, u and the product. An odd last row has k == i.
        k = min(i + 1, n - 1)
        minus_p, minus_next, u_i, u_next = splat(q, -p[i]), splat(q, -p[k]), splat(q, u[i]), splat(q, u[k] * (k - i))
        sums = next_sums = splat(q, 0)
        for j in range(0, i, lanes):
            p_j, u_j = load(p, j, i - j), load(u, j, i - j)
            entries = fused_multiply_add(minus_p, p_j, load(q, i * stride + j, i - j)) * factor
            next_entries = fused_multiply_add(minus_next, p_j, load(q, k * stride + j, i - j)) * factor
            store(q, i * stride + j, i - j, entries)
            store(q, k * stride + j, i - j, next_entries)
            sums, next_sums = fused_multiply_add(entries, u_j, sums), fused_multiply_add(next_entries, u_j, next_sums)
            partial_sums = fused_multiply_add(entries, u_i, load(product, j, n - j))
            store(product, j, n - j, fused_multiply_add(next_entries, u_next, partial_sums))
        q[i, i] = scale * (q[i, i] - p[i] * p[i])
        product[i] = sum_lanes(sums) + q[i, i] * u[i]
        if k > i:
            q[k, i], q[k, k] = scale * (q[k, i] - p[k] * p[i]), scale * (q[k, k] - p[k] * p[k])
            product[i] += q[k, i] * u[k]
            product[k] = sum_lanes(next_sums) + q[k, i] * u[i] + q[k, k] * u[k]


class RLS(OnlineReadout, checked=False):
    """Recursive least squares: g = Q u / (γ + uᵀ Q u) and Q ← (Q − g uᵀ Q) / γ, from Q = I / λ.

    With γ = 1 the weights are at every tick those of ridge regression. With its output fed back to a reservoir, this
    is FORCE learning (Sussillo and Abbott, 2009).

    With γ < 1, Q would grow without bound in any direction that the inputs don't vary in. So when a weight's variance
    exceeds 10⁴ / λ, the penalty λ is applied to that weight again, centred on its current value.

    Parameters
    ----------
    inputs, outputs
        The lengths of u, and of x and `target`.
    ridge, forgetting
        λ, and γ in (0, 1].
    intercept
        Whether u is extended by a constant 1, whose weight is penalised like the others.
    """

    forgetting: Annotated[Any, Range(0, 1, above=True)]
    _accumulators = ("lower",)

    def __init__(
        self, inputs: int, outputs: int = 1, *, ridge: float = 1e-2, forgetting: float = 1.0, intercept: bool = True
    ) -> None:
        super().__init__(inputs, outputs, intercept)
        self.forgetting, size = validate_float("forgetting", forgetting), len(self.gain)
        check_available_memory(f"RLS on {size - 1:,} inputs", 24 * size**2, "Use fewer inputs, or LMS.")
        # Rows are padded to full SIMD vectors. Each update of Q is deferred, to share the next product's memory pass.
        self._prior = 1 / validate_float("ridge", ridge, 0, exclude_low=True)
        lower = np.eye(size, size + -size % get_slice_height(float)) * self._prior
        lower[-1] *= self.constant
        self.lower, self.pending, self.pending_scale, self.extended = lower, np.zeros(size), 1.0, np.zeros(size)

    @property
    def covariance(self) -> Array:
        """A copy of Q."""
        lower = np.tril(self.lower[:, : len(self.lower)])
        return np.asarray(self.pending_scale * (lower + np.tril(lower, -1).T - np.outer(self.pending, self.pending)))

    def prepare(self) -> None:
        super().prepare()
        validate_common_dtype(self, "u", "lower", "pending", "extended")
        size = len(self.gain)
        check_shape("lower", self.lower, (size, size + -size % get_slice_height(float)))
        check_shape("pending", self.pending, (size,))
        check_shape("extended", self.extended, (size,))

    def _apply_observation(self, variance: float, scale: float) -> None:
        """Compute the gain and the pending update of Q for the input row `extended`."""
        _downdate_and_multiply(self.lower, self.pending, self.pending_scale, self.extended, self.gain)
        denominator = variance + np.dot(self.extended, self.gain)
        self.pending[:], self.pending_scale = self.gain / np.sqrt(denominator), scale
        self.gain /= denominator

    def _compute_gain(self) -> None:
        for i in range(len(self.gain) if self.forgetting < 1 else 0):
            if self.pending_scale * (self.lower[i, i] - self.pending[i] ** 2) > _MAX_VARIANCE_GROWTH * self._prior:
                self.extended[:], self.extended[i] = 0, 1
                self._apply_observation(self._prior, 1.0)
        self.extended[:-1], self.extended[-1] = self.u, self.constant
        self._apply_observation(self.forgetting, 1 / self.forgetting)
