"""Hebb's rule with random patterns and N → ∞, by Amit, Gutfreund and Sompolinsky's replica-symmetric theory.

With z a standard normal and the load α = P/N,

    m = ⟨tanh((m + σz)/T)⟩,  Q = ⟨tanh²((m + σz)/T)⟩,  σ² = αQ / (1 − C)²,  C = (1 − Q)/T.

Iterating these converges slowly near the transition. Instead, the noise σ fixes m, and the two give α directly. That α
rises with σ to the critical load and then falls; the rising branch is the stable one.
"""

import functools
import math

import numpy as np

from neurosim.core.util.validation import validate_float

# The trapezoid rule converges exponentially for these smooth, decaying integrands.
_GRID = np.arange(-80, 81) / 4
_NORMAL = np.exp(-(_GRID**2) / 2) / np.exp(-(_GRID**2) / 2).sum()
_LOGISTIC = np.cosh(_GRID) ** -2 / (np.cosh(_GRID) ** -2).sum()
_EPSILON = 1e-7


def _compute_averages(m: float, sigma: float, temperature: float) -> tuple[float, float]:
    """⟨tanh⟩ and C. At low temperature tanh is nearly a step, so it is integrated by parts, over its derivative."""
    from scipy.special import erf

    if temperature >= sigma:
        spin = np.tanh((m + sigma * _GRID) / temperature)
        return float(_NORMAL @ spin), float(_NORMAL @ (1 - spin**2)) / temperature
    y = (m - temperature * _GRID) / (sigma * math.sqrt(2))
    return float(_LOGISTIC @ erf(y)), float(_LOGISTIC @ np.exp(-(y**2))) * math.sqrt(2 / math.pi) / sigma


def _solve_overlap(sigma: float, temperature: float) -> float:
    from scipy.optimize import brentq

    def compute_residual(m: float) -> float:
        return _compute_averages(m, sigma, temperature)[0] - m

    return (
        float(brentq(compute_residual, _EPSILON, 1 + _EPSILON, xtol=1e-14)) if compute_residual(_EPSILON) > 0 else 0.0
    )


def _compute_sqrt_load(sigma: float, temperature: float) -> float:
    """√α. Where no m > 0 exists, it is continued by a decreasing negative value, so that it has one maximum."""
    m = _solve_overlap(sigma, temperature)
    response = _compute_averages(m, sigma, temperature)[1]
    return sigma * (1 - response) / math.sqrt(1 - temperature * response) if m else response - 1


@functools.lru_cache(1024)
def _find_critical_noise(temperature: float) -> float:
    from scipy.optimize import minimize_scalar

    optimum = minimize_scalar(
        lambda sigma: -_compute_sqrt_load(sigma, temperature), bounds=(_EPSILON, 0.8), options={"xatol": 1e-9}
    )
    return float(optimum.x)


def critical_load(temperature: float = 0.0) -> float:
    """The largest α at which retrieval states exist: 0.1379 at T = 0, and 0 for T ≥ 1.

    Parameters
    ----------
    temperature
        T, in units of the energy with J = XᵀX/N.
    """
    temperature = validate_float("temperature", temperature, 0)
    return max(_compute_sqrt_load(_find_critical_noise(temperature), temperature), 0.0) ** 2 if temperature < 1 else 0.0


def retrieval_overlap(load: float, temperature: float = 0.0) -> float:
    """The overlap m of the retrieval state with its pattern, or 0 if there is no such state.

    Parameters
    ----------
    load
        α = P/N.
    temperature
        T, in units of the energy with J = XᵀX/N.
    """
    from scipy.optimize import brentq

    sqrt_load, temperature = math.sqrt(validate_float("load", load, 0)), validate_float("temperature", temperature, 0)
    if temperature >= 1 or load > critical_load(temperature):
        return 0.0
    low, high = _EPSILON, _find_critical_noise(temperature)
    sqrt_load = float(np.clip(sqrt_load, _compute_sqrt_load(low, temperature), _compute_sqrt_load(high, temperature)))
    noise = brentq(lambda sigma: _compute_sqrt_load(sigma, temperature) - sqrt_load, low, high)
    return min(_solve_overlap(noise, temperature), 1.0)


def spin_glass_temperature(load: float) -> float:
    """T = 1 + √α, above which the spins are a paramagnet.

    Parameters
    ----------
    load
        α = P/N.
    """
    return 1 + math.sqrt(validate_float("load", load, 0))


def one_step_overlap(overlap: float, load: float) -> float:
    """erf(m₀/√(2α)): the overlap after one synchronous update of a cue.

    Parameters
    ----------
    overlap
        m₀, the cue's overlap with its pattern, from −1 to 1.
    load
        α = P/N.
    """
    overlap, load = validate_float("overlap", overlap, -1, 1), validate_float("load", load, 0, exclude_low=True)
    return math.erf(overlap / math.sqrt(2 * load))
