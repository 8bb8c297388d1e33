"""Any Python function as a component."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.model.annotations import Input, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Shape
from neurosim.core.util.validation import validate_shape


class Function(Component, compiled=False):
    """x ← function(u), executed as ordinary Python.

    A snapshot doesn't include the function's internal state. For state, or for speed, write a component.

    Parameters
    ----------
    inputs, outputs
        The shapes of u and x. By default x has the shape of u.
    dtype
        The dtype of u and x.
    """

    u: Input
    x: Output

    def __init__(
        self,
        function: Callable[[Any], Any],
        inputs: Shape = 1,
        outputs: Shape | None = None,
        *,
        dtype: DTypeLike = np.float64,
    ) -> None:
        if not callable(function):
            raise InvalidTypeError(f"function must be callable, not {function!r}")
        self.function = function
        self.u = np.zeros(validate_shape("inputs", inputs), dtype)
        self.x = np.zeros(validate_shape("outputs", inputs if outputs is None else outputs), dtype)

    def step(self) -> None:
        value = self.function(self.u.copy())  # A copy, since the function may keep or modify it.
        result = np.asarray(value)
        if not np.can_cast(result.dtype, self.x.dtype, "same_kind"):
            raise InvalidTypeError(f"the function returned {value!r:.60}, which an output of {self.x.dtype} can't hold")
        if result.shape != self.x.shape and not result.size == self.x.size == 1:
            raise BadValueError(f"the function returned shape {result.shape}, but outputs is {self.x.shape}")
        self.x[...] = result
