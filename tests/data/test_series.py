from dataclasses import astuple

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from neurosim.data import series


def test_narma_is_aligned_and_never_diverges():
    assert [array.shape for array in astuple(series.narma(100, rng=0))] == [(100, 1), (100, 1)]
    u, y = (array[:, 0] for array in astuple(series.narma(2_000_000, rng=0)))
    t = np.arange(10, len(y))
    expected = y[t - 1] * (0.3 + 0.05 * sum(y[t - i] for i in range(1, 11))) + 1.5 * u[t - 9] * u[t] + 0.1
    assert abs(y[t] - expected).max() < 1e-12
    assert y.max() < 2
    with pytest.raises(ValueError, match="diverges repeatedly"):
        series.narma(1000, 40, coefficients=(0.3, 0.05, 1.5, 0.1))
    u, y = (array[:, 0] for array in astuple(series.narma(5000, 30, rng=0)))
    assert y[-1] == pytest.approx(y[-2] * (0.2 + 0.04 * y[-31:-1].sum()) + 1.5 * u[-30] * u[-1] + 0.001)


def test_mackey_glass_uses_dt_and_matches_the_closed_form_during_the_first_delay():
    level = 2 * 1.2 / (1 + 1.2**10)
    early = series.mackey_glass(35, dt=0.5, discard=0)[:, 0]
    np.testing.assert_allclose(early, level + (1.2 - level) * np.exp(-0.05 * np.arange(35)), atol=1e-9)
    fine = series.mackey_glass(8000, dt=0.025, discard=0)
    np.testing.assert_allclose(series.mackey_glass(100, dt=2, discard=0), fine[::80], atol=1e-5)


def test_lorenz_agrees_with_scipy():
    def compute_derivative(_, v):
        return [10 * (v[1] - v[0]), v[0] * (28 - v[2]) - v[1], v[0] * v[1] - 8 / 3 * v[2]]

    exact = solve_ivp(
        compute_derivative, (0, 2), [1, 1, 1], t_eval=1 + 0.005 * np.arange(200), rtol=1e-10, atol=1e-10
    ).y.T
    np.testing.assert_allclose(series.lorenz(200, dt=0.005, discard=1), exact, atol=1e-4)
