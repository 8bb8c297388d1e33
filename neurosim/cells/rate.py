"""Leaky rate cells."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.model.annotations import Input, Output, Range
from neurosim.core.model.component import Component
from neurosim.core.numerics.activations import Activation, resolve_activation
from neurosim.core.util.type_aliases import Shape
from neurosim.core.util.validation import (
    check_broadcastable,
    check_shape,
    validate_finite_array,
    validate_float_dtype,
    validate_shape,
)


class RateCells(Component):
    """x ← x + rate · (f(u + bias) − x)

    Parameters
    ----------
    size
        The number of cells; 1 is a single agent. A tuple (batch, cells) gives independent copies.
    rate, bias
        Numbers, or arrays that broadcast to `size`. `rate` is the time step divided by the time constant, in (0, 1].
    activation
        f: "tanh", "logistic", "relu", "identity", or a function of an array.
    dtype
        float64 or float32.
    """

    u: Input
    x: Output
    rate: Annotated[Any, Range(0, 1, above=True)]

    def __init__(
        self,
        size: Shape = 1,
        *,
        rate: ArrayLike = 0.1,
        bias: ArrayLike = 0.0,
        activation: str | Activation = "tanh",
        dtype: DTypeLike = np.float64,
    ) -> None:
        self.u = self.x = np.zeros(validate_shape("size", size), validate_float_dtype(dtype))
        self.rate, self.bias = validate_finite_array("rate", rate, dtype), validate_finite_array("bias", bias, dtype)
        self.activation = resolve_activation(activation)
        self.prepare()

    def prepare(self) -> None:
        self.activation = resolve_activation(self.activation)
        check_shape("u", self.u, self.x.shape)
        check_broadcastable("rate", self.rate, self.x.shape)
        check_broadcastable("bias", self.bias, self.x.shape)

    def step(self) -> None:
        self.x += self.rate * (self.activation(self.u + self.bias) - self.x)
