"""The nonlinear vector autoregression (Gauthier et al., 2021): a readout of monomials of recent inputs."""

import math
from collections.abc import Sequence

import numpy as np

from neurosim.core.model.annotations import Constant, Input, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_int
from neurosim.reservoirs.model import ReadoutModel
from neurosim.reservoirs.readout import Activations

_MAX_FEATURE_COUNT = 10**6


class Monomials(Component):
    """x = [v; every product of 2 entries of v; …; every product of `order`], for v = [u(t); u(t − s); …].

    Before the first tick, u is 0.

    Parameters
    ----------
    inputs
        The length of u.
    taps, stride
        The number of values of u in v, and their spacing s in ticks.
    order
        The highest degree of the monomials.
    """

    u: Input
    x: Output
    factors: Constant

    def __init__(self, inputs: int = 1, *, taps: int = 2, order: int = 2, stride: int = 1) -> None:
        inputs = validate_int("inputs", inputs, 1)
        taps, order = validate_int("taps", taps, 1), validate_int("order", order, 1)
        self.stride, linear_count = validate_int("stride", stride, 1), inputs * taps
        if min(linear_count, order) > 20 or math.comb(linear_count + order, order) > _MAX_FEATURE_COUNT:
            raise BadValueError(
                f"order={order} with inputs · taps = {linear_count:,} gives over {_MAX_FEATURE_COUNT:,} features"
            )
        history_length = (taps - 1) * self.stride + 1
        check_available_memory(
            f"a history of {history_length:,} inputs", 16 * history_length * inputs, "Use a smaller stride."
        )
        # Each monomial is an earlier entry of x times v[i], where i is at least the index of that entry's last factor.
        factors: list[tuple[int, int]] = []
        last_degree = [(i, i) for i in range(linear_count)]
        for _ in range(order - 1):
            products = [(index, i) for index, last in last_degree for i in range(last, linear_count)]
            last_degree = [(linear_count + len(factors) + k, i) for k, (_, i) in enumerate(products)]
            factors += products
        self.factors = np.array(factors, np.uint32).reshape(-1, 2)
        self.u, self.x = np.zeros(inputs), np.zeros(linear_count + len(factors))
        self.history, self.newest = np.zeros((history_length, inputs)), 0

    @property
    def features(self) -> Array:
        """x, under the name of the `Reservoir` output that a readout takes."""
        return self.x

    def prepare(self) -> None:
        check_shape("u", self.u, self.history.shape[1:])
        taps = (len(self.history) - 1) // validate_int("stride", self.stride, 1) + 1
        check_shape("x", self.x, (taps * len(self.u) + len(self.factors),))

    def reset(self) -> None:
        self.x[:] = 0
        self.history[:] = 0
        self.newest = 0

    def step(self) -> None:
        history_length, inputs = self.history.shape
        self.newest = (self.newest + 1) % history_length
        self.history[self.newest] = self.u
        linear_count = len(self.x) - len(self.factors)
        for tap in range(linear_count // inputs):
            row = (self.newest - tap * self.stride) % history_length
            for i in range(inputs):
                self.x[tap * inputs + i] = self.history[row, i]
        for k in range(len(self.factors)):
            self.x[linear_count + k] = self.x[self.factors[k, 0]] * self.x[self.factors[k, 1]]


class NVAR(ReadoutModel):
    """`Monomials` and a ridge readout, with the methods of `ESN`. It uses no random numbers.

    The washout of `fit` is at least (taps − 1) · stride, since the steps before that have no history.

    Parameters
    ----------
    taps, order, stride
        As for `Monomials`.
    ridge, output_activation
        As for `ESN`.
    """

    def __init__(
        self,
        taps: int = 2,
        *,
        order: int = 2,
        stride: int = 1,
        ridge: float | Sequence[float] = 1e-6,
        output_activation: Activations = "identity",
    ) -> None:
        super().__init__(Monomials(1, taps=taps, order=order, stride=stride), ridge, output_activation)
        self.taps, self.order, self.stride = int(taps), int(order), int(stride)

    def _get_min_washout(self) -> int:
        return (self.taps - 1) * self.stride

    def _resize_reservoir(self, inputs: int, outputs: int, per_sequence: bool) -> int:
        self.reservoir = Monomials(inputs, taps=self.taps, order=self.order, stride=self.stride)
        return len(self.reservoir.features)
