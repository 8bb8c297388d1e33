import numpy as np
import pytest
from neurosim.scenarios._forecast import compute_forecasts
from neurosim.scenarios.esn_series import run_lorenz_task

from neurosim.lab import Scenario
from neurosim.reservoirs import NVAR


def measure_scenario(name, **options):
    scenario = Scenario.find(name)
    return scenario.measure(scenario.config_type(**options))


def test_the_quick_mnist_run_holds_its_claims():
    report = measure_scenario("esn_mnist", seed=1)
    assert len(report.claims) >= 5
    assert [claim for claim in report.claims if not claim.holds] == []


def test_the_series_tasks_hold_their_claims():
    report = measure_scenario("esn_series", seed=1, draws=7)
    assert len(report.claims) >= 10
    assert [claim for claim in report.claims if not claim.holds] == []


def measure_forecast(directory, values):
    (path := directory / "series.csv").write_text("value\n" + "\n".join(map(str, values)))
    return measure_scenario("esn_series", data=path).metrics


def test_the_forecast_outperforms_persistence_on_a_seasonal_trend_but_not_on_a_random_walk(tmp_path):
    t, noise = np.arange(600), np.random.default_rng(0).normal(size=600)
    metrics = measure_forecast(tmp_path, 1e6 + 3 * t + 50 * np.sin(t / 2) + noise)
    assert metrics["forecast_nrmse"] < 0.2 * metrics["persistence_nrmse"]
    metrics = measure_forecast(tmp_path, noise.cumsum())
    assert metrics["forecast_nrmse"] == pytest.approx(metrics["persistence_nrmse"], rel=0.1)


def test_a_forecast_does_not_depend_on_later_values():
    values = np.random.default_rng(0).normal(size=200).cumsum()
    original, modified = (compute_forecasts(v, 160, 5, 0)[0] for v in (values, np.r_[values[:170], -values[170:]]))
    assert np.flatnonzero((original != modified).any(axis=1))[0] == 11


@pytest.mark.parametrize(("values", "message"), [(range(20), "has 20 values"), ([3] * 99, "constant")])
def test_a_short_or_constant_series_is_rejected(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        measure_forecast(tmp_path, values)


def test_a_diverging_closed_loop_run_counts_as_a_failure():
    class UnstableNVAR(NVAR):
        def generate(self, steps):
            self.x[:] = 1e3
            return super().generate(steps)

    assert run_lorenz_task(UnstableNVAR(), np.random.default_rng(0))["score"] < 0.1
