"""The two scenarios, and that their claims can fail."""

import pytest
from neurosim.scenarios import mdmm_pareto, synaptic_failure


def test_the_front_is_reached_only_with_damping_above_its_curvature():
    assert mdmm_pareto.compute_front(0.7) == pytest.approx((0.557336, 1.213971), abs=1e-6)
    assert mdmm_pareto.run(mdmm_pareto.Config(epsilons=(0.3, 0.7, 0.9))).holds
    weak = mdmm_pareto.run(mdmm_pareto.Config(epsilons=(0.7, 0.9), damping=10))
    assert weak.metrics["max_front_error"] > 0.01
    assert not weak.holds


def test_the_simulation_follows_the_theory_with_correlated_inputs_and_decay():
    options = {"task": "rank_two", "inputs": 5, "hidden": 16, "correlation": 0.5, "weight_decay": 0.01}
    report = synaptic_failure.run(synaptic_failure.Config(**options, converged_steps=100, seed=1))
    assert report.holds
    assert "loss_optimum" not in report.metrics
