"""Learning-rate schedules, sampled into tables of factors."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option, validate_finite_array, validate_int

Schedule = str | Callable[[float], float] | ArrayLike
SCHEDULES: dict[str, Callable[[float], float]] = {
    "linear": lambda progress: 1 - progress,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
}
_MAX_INTERVALS = 4096


def sample_schedule(schedule: Schedule | None, steps: int | None) -> Array:
    """The schedule's factors, at even intervals from the first update to the one after the last."""
    if (schedule is None) != (steps is None):
        raise BadValueError(f"schedule and steps must be given together, but {schedule=!s:.40} and {steps=}")
    curve: Any = lookup_option("schedule", schedule, SCHEDULES) if isinstance(schedule, str) else schedule
    if callable(curve):
        curve = [
            curve(progress) for progress in np.linspace(0, 1, min(validate_int("steps", steps, 1), _MAX_INTERVALS) + 1)
        ]
    factors = validate_finite_array("schedule", [1] if curve is None else curve, np.float64)
    if factors.ndim != 1 or not len(factors) or factors.min() < 0:
        raise BadValueError(f"schedule must give a nonempty 1-d array of nonnegative factors, not {factors}")
    return factors
