"""The three scenarios, and that their claims can fail."""

import pytest
from neurosim.scenarios import metric_learning, noise_filter, object_condensation

import neurosim as ns
from neurosim.tracking import simulate_event


def get_failed_claims(report):
    return [claim.name for claim in report.claims if not claim.holds]


def test_a_strict_filter_loses_too_many_real_hits():
    assert "Real hits that are kept" in get_failed_claims(
        noise_filter.run(noise_filter.Config(threshold=0.98, steps=60))
    )


def test_an_infeasible_bound_is_reported():
    report = metric_learning.run(metric_learning.Config(epsilon=1e-4, weights=(0.1,), steps=20))
    assert "The repulsive term ends at its bound or below, as a share of it" in get_failed_claims(report)


@pytest.fixture
def event_directory(tmp_path):
    simulate_event(500, rng=0).to_csv(tmp_path / "event000000005-pixel.csv", index=False)
    return tmp_path


def test_validation_needs_no_test_event_and_the_tracker_is_saved(event_directory):
    config = object_condensation.Config(
        data=event_directory, train=(5,), validate=True, steps=100, save=event_directory / "tracker.npz"
    )
    report = object_condensation.run(config)
    assert report.metrics["double_majority"] > 0.7
    assert [claim.holds for claim in report.claims] == [True]  # The others apply only to the reference events.
    assert len(ns.load(config.save).reconstruct(simulate_event(100, rng=1)).tracks) > 10


@pytest.mark.parametrize(("test", "message"), [(5, "must not include"), (6, "no file .*event000000006")])
def test_an_invalid_test_event_is_rejected(event_directory, test, message):
    with pytest.raises(ns.NeurosimError, match=message):
        noise_filter.run(noise_filter.Config(data=event_directory, train=(5,), test=test))
