"""Components with an output and no input."""

from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.model.annotations import Constant, NonNegative, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Seed, Shape
from neurosim.core.util.validation import (
    check_shape,
    lookup_option,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_float_dtype,
    validate_shape,
)


class ConstantSource(Component):
    """x = `value`, a number or an array, until another is assigned to ``x``."""

    x: Output

    def __init__(self, value: ArrayLike, *, dtype: DTypeLike = np.float64) -> None:
        self.x = np.atleast_1d(validate_finite_array("value", value, dtype))

    def reset(self) -> None:
        """Keep x, which is a parameter and not activity."""


class SequenceSource(Component):
    """x ← the next row of `values`, which keeps its dtype.

    ``finished`` is true from the tick that emits the last row, so ``run(until="source.finished")`` emits each row once.

    Parameters
    ----------
    values
        An array of shape (time, …) or (time,).
    after
        What follows the last row: "repeat" from the first row, "hold" the last row, or "zero".
    """

    values: Constant
    x: Output
    finished: Output

    def __init__(self, values: ArrayLike, *, after: Literal["repeat", "hold", "zero"] = "repeat") -> None:
        rows = validate_finite_array("values", values)
        if rows.ndim == 0 or not len(rows):
            raise BadValueError(f"values needs a row for each tick, but has shape {rows.shape}")
        self.values = rows[:, None] if rows.ndim == 1 else rows
        self.x, self.finished, self.position = np.zeros_like(self.values[0]), False, 0
        self.after = after
        self.prepare()

    def prepare(self) -> None:
        lookup_option("after", self.after, dict.fromkeys(["repeat", "hold", "zero"]))
        check_shape("values", self.values, (max(len(self.values), 1), *self.x.shape))
        validate_finite_array("values", self.values, self.x.dtype)

    def reset(self) -> None:
        self.x[:] = 0
        self.finished, self.position = False, 0

    def step(self) -> None:
        if self.after == "repeat" and self.position >= len(self.values):
            self.position = 0
        if self.position < len(self.values):
            self.x[:] = self.values[self.position]
            self.position += 1
        elif self.after == "zero":
            self.x[:] = 0
        self.finished = self.position >= len(self.values)


class NoiseSource(Component):
    """x ← mean + std · ξ, where each ξ is drawn independently in each step, with mean 0 and variance 1.

    Parameters
    ----------
    size
        The shape of x.
    distribution
        The distribution of ξ: "normal" or "uniform".
    dtype, rng
        float64 or float32, and the seed.
    """

    x: Output
    std: NonNegative

    def __init__(
        self,
        size: Shape = 1,
        *,
        mean: float = 0.0,
        std: float = 1.0,
        distribution: Literal["normal", "uniform"] = "normal",
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        self.x = np.zeros(validate_shape("size", size), validate_float_dtype(dtype))
        self.mean, self.std, self.distribution = validate_float("mean", mean), validate_float("std", std), distribution
        self.rng = spawn_generator(rng)
        self.prepare()

    def prepare(self) -> None:
        lookup_option("distribution", self.distribution, dict.fromkeys(["normal", "uniform"]))

    def _draw_sample(self) -> float:
        return self.rng.standard_normal() if self.distribution == "normal" else (self.rng.random() - 0.5) * 12**0.5

    def step(self) -> None:
        x = self.x.reshape(-1)
        for i in range(len(x)):
            x[i] = self.mean + self.std * self._draw_sample()
