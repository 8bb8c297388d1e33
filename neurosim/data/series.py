"""Benchmark time series, each with shape (time, features)."""

import dataclasses
import math

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.compiler import kernel
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)

#: The largest Lyapunov exponent of `lorenz` at its default parameters.
LORENZ_LYAPUNOV = 0.906


@dataclasses.dataclass(frozen=True)
class Task:
    """The inputs `u`, and the `target` that a model should output after each, both of shape (time, features)."""

    u: Array
    target: Array


def _validate_length(length: int, numbers_per_step: float) -> int:
    length = validate_int("length", length, 1)
    check_available_memory(f"a series of {length:,} steps", 8 * length * numbers_per_step, "Use a smaller length.")
    return length


@kernel
def _iterate_narma(u: Array, y: Array, start: int, order: int, k: Array) -> int:
    """Fills y from `start` on, where y[t] follows u[t]. Returns the step at which it diverged, or the length."""
    for t in range(start, len(u)):
        window_sum = 0.0
        for i in range(t - order, t):
            window_sum += y[i]
        y[t] = k[0] * y[t - 1] + k[1] * y[t - 1] * window_sum + k[2] * u[t - order + 1] * u[t] + k[3]
        if not abs(y[t]) < 2:
            return t
    return len(u)


def narma(length: int, order: int = 10, *, coefficients: ArrayLike | None = None, rng: Seed = None) -> Task:
    """Inputs u, uniform in [0, 0.5], and their targets, both of shape (length, 1).

    y(t + 1) = a y(t) + b y(t) Σᵢ y(t − i) + c u(t − n + 1) u(t) + d, where i runs from 0 to n − 1 for the order n.
    Row t of the targets is y(t + 1). If the recurrence diverges, the preceding inputs are drawn again.

    Parameters
    ----------
    length, order
        The number of steps, and n.
    coefficients
        a, b, c and d, by default 0.3, 0.05, 1.5 and 0.1. Those diverge at high orders, so above order 10 the default
        is NARMA30's 0.2, 0.04, 1.5 and 0.001.
    rng
        The seed of the inputs.
    """
    if coefficients is None:
        coefficients = (0.3, 0.05, 1.5, 0.1) if validate_int("order", order, 1) <= 10 else (0.2, 0.04, 1.5, 0.001)
    order, rng = validate_int("order", order, 1), spawn_generator(rng)
    k = np.array(validate_finite_array("coefficients", coefficients, float))
    check_shape("coefficients", k, (4,))
    total_length = _validate_length(_validate_length(length, 2) + order, 2)
    u, y, start = np.r_[np.zeros(order), rng.uniform(0, 0.5, total_length - order)], np.zeros(total_length), order
    for _ in range(100 + total_length // 1000):
        if (end := _iterate_narma(u, y, start, order, k)) == total_length:
            return Task(u[order:, None], y[order:, None])
        start = max(order, end - 10 * order)
        u[start : end + 1] = rng.uniform(0, 0.5, end + 1 - start)
    raise BadValueError(f"NARMA of order {order} diverges repeatedly with coefficients={k.tolist()}; reduce them")


@kernel
def _integrate_mackey_glass(x: Array, lag: float, h: float, gain: float, decay: float, power: float) -> None:
    """Runge–Kutta steps of size h, with a delay of `lag` steps. Cubic interpolation keeps the order at 4."""
    slope, source = np.zeros(len(x)), np.zeros(3)
    for t in range(len(x) - 1):
        for stage in range(3):
            delayed_step, delayed_x = t + stage / 2 - lag, x[0]
            if delayed_step > 0:
                i = int(delayed_step)
                s, rise = delayed_step - i, x[i + 1] - x[i]
                delayed_x = (
                    x[i] + s * rise + s * (1 - s) * ((1 - s) * (h * slope[i] - rise) + s * (rise - h * slope[i + 1]))
                )
            source[stage] = gain * delayed_x / (1 + delayed_x**power)
        slope[t] = k1 = source[0] - decay * x[t]
        k2 = source[1] - decay * (x[t] + h / 2 * k1)
        k3 = source[1] - decay * (x[t] + h / 2 * k2)
        x[t + 1] = x[t] + h / 6 * (k1 + 2 * k2 + 2 * k3 + source[2] - decay * (x[t] + h * k3))


def mackey_glass(
    length: int,
    *,
    dt: float = 1.0,
    delay: float = 17.0,
    gain: float = 0.2,
    decay: float = 0.1,
    power: float = 10.0,
    history: float = 1.2,
    discard: float = 1000.0,
) -> Array:
    """ẋ = gain · x(t − delay) / (1 + x(t − delay)^power) − decay · x, sampled every `dt` from the time `discard` on.

    The result has shape (length, 1). The Runge–Kutta step is at most 0.1.

    Parameters
    ----------
    length
        The number of samples.
    dt, delay, discard
        In the equation's unit of time.
    gain, decay
        Per unit of time.
    power
        The exponent, which is dimensionless.
    history
        The value of x up to time 0.
    """
    dt, delay = validate_float("dt", dt, 0, exclude_low=True), validate_float("delay", delay, 0, exclude_low=True)
    substep_count = math.ceil(dt / min(0.1, delay / 2) - 1e-9) or 1
    discarded_steps = round(validate_float("discard", discard, 0) / dt * substep_count)
    x = np.full(
        _validate_length(discarded_steps + (validate_int("length", length, 1) - 1) * substep_count + 1, 2),
        validate_float("history", history, 0),
    )
    h = dt / substep_count
    _integrate_mackey_glass(
        x,
        delay / h,
        h,
        validate_float("gain", gain, 0),
        validate_float("decay", decay, 0),
        validate_float("power", power),
    )
    return validate_finite_array("the series", x[discarded_steps::substep_count, None].copy())


@kernel
def _integrate_lorenz(
    out: Array, start: Array, discarded_steps: int, substep_count: int, h: float, sigma: float, rho: float, beta: float
) -> None:
    x, y, z = start[0], start[1], start[2]
    for t in range(len(out)):
        for _ in range(substep_count if t else discarded_steps):
            dx = dy = dz = sum_x = sum_y = sum_z = 0.0
            for stage_offset, weight in (0.0, h / 6), (h / 2, h / 3), (h / 2, h / 3), (h, h / 6):
                a, b, c = x + stage_offset * dx, y + stage_offset * dy, z + stage_offset * dz
                dx, dy, dz = sigma * (b - a), a * (rho - c) - b, a * b - beta * c
                sum_x, sum_y, sum_z = sum_x + weight * dx, sum_y + weight * dy, sum_z + weight * dz
            x, y, z = x + sum_x, y + sum_y, z + sum_z
        out[t, 0], out[t, 1], out[t, 2] = x, y, z


def lorenz(
    length: int,
    *,
    dt: float = 0.02,
    sigma: float = 10.0,
    rho: float = 28.0,
    beta: float = 8 / 3,
    start: ArrayLike = (1.0, 1.0, 1.0),
    discard: float = 20.0,
) -> Array:
    """ẋ = σ(y − x), ẏ = x(ρ − z) − y, ż = xy − βz, sampled every `dt` from the time `discard` on.

    The result has shape (length, 3). The Runge–Kutta step is at most 0.02.

    Parameters
    ----------
    length
        The number of samples.
    dt, discard
        In the equations' unit of time.
    sigma, rho, beta
        σ, ρ and β.
    start
        (x, y, z) at time 0.
    """
    dt, start = validate_float("dt", dt, 0, exclude_low=True), np.array(validate_finite_array("start", start, float))
    check_shape("start", start, (3,))
    substep_count, out = math.ceil(dt / 0.02 - 1e-9) or 1, np.empty((_validate_length(length, 3), 3))
    discarded_steps = round(validate_float("discard", discard, 0) / dt * substep_count)
    _integrate_lorenz(
        out,
        start,
        discarded_steps,
        substep_count,
        dt / substep_count,
        validate_float("sigma", sigma),
        validate_float("rho", rho),
        validate_float("beta", beta),
    )
    return validate_finite_array("the series", out)
