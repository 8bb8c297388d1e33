"""Prediction errors and memory capacity. Series have shape (time,) or (time, features)."""

import copy

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator, validate_float, validate_int
from neurosim.reservoirs.reservoir import Reservoir
from neurosim.reservoirs.ridge import Ridge
from neurosim.reservoirs.validation import validate_series


def _compute_step_errors(truth: ArrayLike, prediction: ArrayLike, std: ArrayLike | None) -> Array:
    """The mean, at each step, of the squared errors in units of each feature's standard deviation."""
    expected, actual = validate_series("truth", truth, float), validate_series("prediction", prediction, float)
    if expected.shape != actual.shape:
        raise BadValueError(f"truth has shape {np.shape(truth)}, but prediction has shape {np.shape(prediction)}")
    scale = (expected - expected[0]).std(axis=0) if std is None else np.asarray(std, float)
    if not (scale > 0).all() or scale.shape not in ((), expected.shape[1:]):
        raise BadValueError(f"truth needs a positive standard deviation per feature, not {scale}; pass std=")
    with np.errstate(over="ignore"):
        return np.asarray(np.square((actual - expected) / scale).mean(axis=1))


def nmse(truth: ArrayLike, prediction: ArrayLike, *, std: ArrayLike | None = None) -> float:
    """The mean of ((prediction − truth) / σ)² over all steps and features.

    Parameters
    ----------
    truth, prediction
        Series of equal shape, (time,) or (time, features).
    std
        σ: a number, or an array of shape (features,). By default, the standard deviation of each feature of `truth`.
    """
    return float(_compute_step_errors(truth, prediction, std).mean())


def nrmse(truth: ArrayLike, prediction: ArrayLike, *, std: ArrayLike | None = None) -> float:
    """The square root of `nmse`, with the same parameters."""
    return float(np.sqrt(nmse(truth, prediction, std=std)))


def valid_prediction_time(
    truth: ArrayLike, prediction: ArrayLike, *, dt: float = 1.0, threshold: float = 0.4, std: ArrayLike | None = None
) -> float:
    """`dt` times the number of steps before the normalised error first exceeds `threshold`, or of all if it never does.

    Parameters
    ----------
    truth, prediction, std
        As for `nmse`. The error of a step is the root mean square of (prediction − truth) / σ over the features.
    dt
        The duration of a step. For a result in Lyapunov times, multiply it by the largest Lyapunov exponent.
    threshold
        The largest valid error, in units of σ.
    """
    errors = _compute_step_errors(truth, prediction, std)
    is_exceeded = errors > validate_float("threshold", threshold, 0, exclude_low=True) ** 2
    step_count = int(is_exceeded.argmax()) if is_exceeded.any() else len(is_exceeded)
    return validate_float("dt", dt, 0, exclude_low=True) * step_count


def memory_curve(
    reservoir: Reservoir, delays: int = 200, *, steps: int = 4000, ridge: float = 1e-10, rng: Seed = None
) -> Array:
    """For k = 1, …, `delays`, the squared correlation of u(t − k) with its best linear estimate from x(t).

    Parameters
    ----------
    reservoir
        A reservoir with one input. A copy of it is driven by uniform noise within ±0.5, seeded by `rng`.
    steps, ridge
        The estimates are fitted on `steps` steps with λ = `ridge`, and then scored on the next `steps` steps.
    """
    delays, steps = validate_int("delays", delays, 1), validate_int("steps", steps, 2)
    reservoir = copy.deepcopy(reservoir)
    if reservoir.u.shape != (1,):
        raise BadValueError(f"reservoir must have one input, but reservoir.u has shape {reservoir.u.shape}")
    u = spawn_generator(rng).uniform(-0.5, 0.5, delays + 2 * steps)
    x, delayed_inputs = reservoir.run(u)[delays:], sliding_window_view(u[:-1], delays)[:, ::-1]
    regression = Ridge(x.shape[1], delays, ridge=ridge)
    regression.add(x[:steps], delayed_inputs[:steps])
    estimate, truth = (a - a.mean(axis=0) for a in (regression.solve().predict(x[steps:]), delayed_inputs[steps:]))
    variances = np.square(estimate).sum(axis=0) * np.square(truth).sum(axis=0)
    return np.asarray((estimate * truth).sum(axis=0) ** 2 / np.where(variances > 0, variances, 1))


def memory_capacity(
    reservoir: Reservoir, delays: int = 200, *, steps: int = 4000, ridge: float = 1e-10, rng: Seed = None
) -> float:
    """The sum of the `memory_curve`. In theory it can't exceed the number of neurons (Jaeger, 2001)."""
    return float(memory_curve(reservoir, delays, steps=steps, ridge=ridge, rng=rng).sum())
