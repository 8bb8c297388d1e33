import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV, TimeSeriesSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from neurosim.reservoirs.estimators import ESNClassifier, ESNRegressor

EXPECTED_FAILURES = dict.fromkeys(
    ["check_methods_sample_order_invariance", "check_methods_subset_invariance"], "rows are steps in time"
)


@parametrize_with_checks([ESNRegressor(20), ESNClassifier(20)], expected_failed_checks=lambda _: EXPECTED_FAILURES)
def test_scikit_learn_estimator_checks(estimator, check):
    check(estimator)


def test_a_grid_search_finds_that_a_delay_needs_recurrence():
    u = np.random.default_rng(0).normal(50, 10, (600, 1))
    pipeline = make_pipeline(StandardScaler(), ESNRegressor(40, input_scaling=0.1, washout=20, random_state=0))
    search = GridSearchCV(pipeline, {"esnregressor__spectral_radius": [0, 0.8]}, cv=TimeSeriesSplit(3))
    search.fit(u, np.roll(u[:, 0], 4))
    assert search.cv_results_["mean_test_score"] == pytest.approx([0, 1], abs=0.1)


def test_sequences_of_unequal_length_are_classified():
    rng = np.random.default_rng(0)
    labels = rng.choice(["fast", "medium", "slow"], 90)
    frequencies = {"fast": 1.5, "medium": 0.8, "slow": 0.3}
    waves = [np.sin(frequencies[name] * np.arange(rng.integers(20, 40)) + 6 * rng.random())[:, None] for name in labels]
    assert cross_val_score(ESNClassifier(50, random_state=0), waves, labels, cv=3).min() > 0.9
