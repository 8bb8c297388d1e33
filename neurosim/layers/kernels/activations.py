"""Elementwise activations, their derivatives, and the sums for biases."""

import numpy as np

from neurosim.core.compiler import cast_like, kernel
from neurosim.core.numerics.activations import logistic, relu
from neurosim.core.util.type_aliases import Array

#: Activations are passed as integer codes, so that one compilation serves all of them.
IDENTITY, RELU, TANH, LOGISTIC = range(4)
ACTIVATION_CODES = {"identity": IDENTITY, "relu": RELU, "tanh": TANH, "logistic": LOGISTIC}


@kernel(checked=False)
def apply_activation(activation_code: int, values: Array) -> None:
    """values ← f(values)"""
    h = values.reshape(-1)
    if activation_code == RELU:
        for i in range(len(h)):
            h[i] = relu(h[i])
    elif activation_code == TANH:
        for i in range(len(h)):
            h[i] = np.tanh(h[i])
    elif activation_code == LOGISTIC:
        for i in range(len(h)):
            h[i] = logistic(h[i])


@kernel(checked=False)
def multiply_by_derivative(activation_code: int, outputs: Array, gradient: Array) -> None:
    """gradient ← gradient · f′, with the derivative computed from the `outputs` of f."""
    x, g = outputs.reshape(-1), gradient.reshape(-1)
    zero, one = cast_like(g, 0.0), cast_like(g, 1.0)
    if activation_code == RELU:
        for i in range(len(g)):
            g[i] = g[i] if x[i] > zero else zero
    elif activation_code == TANH:
        for i in range(len(g)):
            g[i] *= one - x[i] * x[i]
    elif activation_code == LOGISTIC:
        for i in range(len(g)):
            g[i] *= x[i] * (one - x[i])


@kernel(checked=False)
def add_bias(b: Array, x: Array) -> None:
    for i in range(len(x)):
        for j in range(len(b)):
            x[i, j] += b[j]


@kernel(checked=False)
def add_rows(rows: Array, total: Array) -> None:
    for i in range(len(rows)):
        for j in range(len(total)):
            total[j] += rows[i, j]
