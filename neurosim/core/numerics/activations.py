"""Activation functions. Each works on a number or an array, in plain Python and in a compiled step."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurosim.core.compiler import cast_like, elementwise, is_option
from neurosim.core.util.errors import InvalidTypeError
from neurosim.core.util.validation import lookup_option

Activation = Callable[[Any], Any]


@elementwise
def identity(h: Any) -> Any:
    return h


@elementwise
def logistic(h: Any) -> Any:
    """1 / (1 + e⁻ʰ), computed with tanh, which vectorises and can't overflow."""
    half = cast_like(h, 0.5)
    return half + half * np.tanh(half * h)


@elementwise
def relu(h: Any) -> Any:
    return np.maximum(h, cast_like(h, 0.0))


ACTIVATIONS: dict[str, Activation] = {"tanh": np.tanh, "logistic": logistic, "relu": relu, "identity": identity}


def resolve_activation(activation: str | Activation) -> Activation:
    """Look up a name in `ACTIVATIONS`, or validate and return a function."""
    if not callable(activation):
        return lookup_option("activation", activation, ACTIVATIONS)
    if not is_option(activation):
        raise InvalidTypeError(f"activation must be a name or a plain function, not {type(activation).__name__}")
    return activation
