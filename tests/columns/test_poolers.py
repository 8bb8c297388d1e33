import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.columns import NearestNeighbour, SpatialPooler, UnionPooler, dense
from neurosim.columns.patterns import mark_highest

seeds = st.integers(0, 2**32)


def select_highest(scores, k):
    order = np.argsort(-scores, kind="stable")[:k]
    return dense(order[scores[order] > 0], len(scores))


def compute_winners(sp, pattern):
    sp.u = pattern
    sp.step()
    return sp.active_columns.copy()


def adapt_permanences(permanences, columns, pattern, increment, decrement):
    change = np.outer(columns, np.where(pattern, increment, -decrement))
    return np.clip(permanences + change, 0, 1).round(5)


@given(st.lists(st.sampled_from([-1.0, 0.0, 1.0, 2.0]) | st.floats(0, 1e300), min_size=1), st.integers(0, 12))
def test_the_highest_positive_scores_are_marked_as_a_sort_would(scores, k):
    marks = np.ones(len(scores), np.uint8)
    assert mark_highest(np.array(scores), k, marks) == marks.sum()
    assert (marks == select_highest(np.array(scores), k)).all()


def test_each_column_starts_with_half_the_inputs_half_of_them_connected():
    permanences = SpatialPooler(400, 600, rng=0).permanences
    pool = ~np.isnan(permanences)
    assert (pool.sum(1) == 200).all()
    assert pool.mean(0).std() == pytest.approx(0.5 / 600**0.5, rel=0.15)
    assert np.corrcoef(pool)[np.triu_indices(600, 1)].std() == pytest.approx(1 / 400**0.5, rel=0.05)
    fractions = np.histogram(permanences[pool], [0, 1e-9, 0.05, 0.1, 0.55, 1])[0] / pool.sum()
    np.testing.assert_allclose(fractions, [0.25, 0, 0.25, 0.25, 0.25], atol=0.006)


@given(seeds, st.sampled_from([(9, 7), (70, 130), (700, 513)]), st.sampled_from([0, 3.0]), st.sampled_from([0, 2]))
def test_the_spatial_pooler_follows_its_equations(seed, shape, strength, threshold):
    (inputs, columns), rng = shape, np.random.default_rng(seed)
    settings = {"boost_strength": strength, "stimulus_threshold": threshold, "duty_period": 20, "weak_duty": 0.9}
    sp = SpatialPooler(inputs, columns, winners=5, rng=seed, **settings)
    permanences, duty, overlap_duty, min_overlap_duty, n = sp.permanences, np.zeros(columns), np.zeros(columns), 0, 0
    for step in range(70 if inputs < 100 else 4):
        pattern, sp.learning = rng.random(inputs) < rng.choice([0.03, 0.3, 0.9]), step % 9 > 0
        overlaps = ((permanences >= 0.1) & pattern).sum(1)
        boost = np.exp(strength * (5 / columns - duty)) if sp.learning and n else 1
        expected = select_highest((overlaps * boost + sp.tie_breaks) * (overlaps >= threshold) * overlaps.any(), 5)
        assert (compute_winners(sp, pattern) == expected).all()
        assert (sp.overlaps == overlaps).all()
        if sp.learning:
            n += 1
            duty += 1 / min(n, 20) * (expected - duty)
            overlap_duty += 1 / min(n, 20) * ((overlaps > 0) - overlap_duty)
            permanences = adapt_permanences(permanences, expected, pattern, 0.1, 0.01)
            permanences = adapt_permanences(permanences, overlap_duty < min_overlap_duty, np.ones(inputs), 0.01, 0)
            min_overlap_duty = min_overlap_duty if n % 50 else 0.9 * overlap_duty.max()
    np.testing.assert_array_equal(sp.permanences, permanences)


def test_boosting_makes_every_column_win():
    patterns = np.random.default_rng(0).random((300, 64)) < 0.2
    poolers = [SpatialPooler(64, 100, winners=4, boost_strength=strength, rng=0) for strength in (0, 30)]
    unboosted, boosted = (sum(compute_winners(sp, pattern).astype(int) for pattern in patterns) for sp in poolers)
    assert (unboosted == 0).sum() > 20
    assert boosted.min() > 0


def test_any_dtype_of_input_gives_the_same_winners_and_no_input_none():
    pattern = np.arange(50) % 3 == 0
    results = [
        compute_winners(SpatialPooler(50, 64, winners=5, rng=0), pattern.astype(t))
        for t in (np.uint8, bool, np.int64, float)
    ]
    assert results[0].sum() == 5
    assert (np.array(results) == results[0]).all()
    assert not compute_winners(SpatialPooler(50, 64, winners=5), np.zeros(50)).any()


def test_assigned_permanences_take_effect():
    sp = SpatialPooler(3, 2, winners=1)
    sp.permanences = [[0.1, 0.05, np.nan], [0.0, 1.0, 0.5]]
    assert compute_winners(sp, [1, 1, 1]).tolist() == [0, 1]
    assert sp.overlaps.tolist() == [1, 2]
    with pytest.raises(ValueError, match=r"in \[0, 1\]"):
        sp.permanences = np.full((2, 3), 2)


@pytest.mark.parametrize(
    ("excitation", "decay"), [("overlap", "none"), ("fixed", "linear"), ("logistic", "exponential")]
)
@given(seeds, st.booleans())
def test_the_union_pooler_follows_its_equations(excitation, decay, seed, learning):
    rng = np.random.default_rng(seed)
    rules = {"forward_increment": 0.02, "backward_increment": 0.03, "history": 2, "learning": learning}
    pooler = UnionPooler(
        60,
        100,
        winners=6,
        union_fraction=0.29,
        predicted_weight=2,
        excitation=excitation,
        decay=decay,
        rng=seed,
        **rules,
    )
    permanences = pooler.permanences
    for _ in range(2):
        pooler.reset()
        activation, at_last_win, age, history = np.zeros(100), np.zeros(100), np.zeros(100), []
        for _ in range(12):
            pooler.active_cells = active = rng.random(60) < 0.3
            pooler.predicted_active_cells = predicted = active & (rng.random(60) < 0.6)
            pooler.step()
            a, p = (((permanences >= 0.1) & cells).sum(1) for cells in (active, predicted))
            won = select_highest(a + 2 * p + pooler.tie_breaks, 6) > 0
            decayed = {
                "none": activation,
                "linear": (activation - 1).clip(0),
                "exponential": at_last_win * np.exp(-age / 20),
            }
            gain = {"overlap": a + p, "fixed": 10, "logistic": 10 + 10 / (1 + np.exp(5 - p))}
            activation = decayed[decay] + won * gain[excitation]
            at_last_win, age = np.where(won, activation, at_last_win), np.where(won, 0, age + 1)
            np.testing.assert_allclose(pooler.activation, activation)
            assert (pooler.union == select_highest(pooler.activation, 29)).all()
            assert pooler.union_size == pooler.union.sum()
            if learning:
                permanences = adapt_permanences(permanences, won & predicted.any(), predicted, 0.1, 0.01)
                permanences = adapt_permanences(permanences, pooler.union, predicted, 0.02, 0)
                for earlier in history[-2:]:
                    permanences = adapt_permanences(permanences, won, earlier, 0.03, 0)
            history.append(predicted)
    np.testing.assert_array_equal(pooler.permanences, permanences)


def test_bursts_alone_do_not_change_the_permanences_of_a_union_pooler():
    pooler = UnionPooler(60, 100, winners=6, learning=True, rng=0)
    before, pooler.active_cells = pooler.permanences, np.ones(60)
    pooler.step()
    np.testing.assert_array_equal(pooler.permanences, before)


def test_by_default_a_union_pooler_does_not_learn_or_hold_permanences():
    net = ns.Network()
    pooler = net.add("up", UnionPooler(500, rng=0))
    ns.Scheduler(net).run(inputs={"up.active_cells": np.random.default_rng(0).random((30, 500)) < 0.05})
    assert (pooler.union_size, pooler.learning_steps, pooler.synapses.levels.size) == (409, 0, 0)


def test_the_classifier_agrees_with_a_list_of_sets_through_growth():
    rng, knn, stored = np.random.default_rng(0), NearestNeighbour(40), []
    for _ in range(900):
        pattern = set(np.flatnonzero(rng.random(40) < rng.choice([0, 0.2, 0.4], p=[0.02, 0.2, 0.78])))
        label = rng.integers(-1, 9)
        knn.u, knn.target = dense(list(pattern), 40), label
        knn.step()
        answers = [(len(pattern - prototype) / len(pattern), name) for prototype, name in stored if pattern]
        distance, name = min(answers, key=lambda answer: answer[0], default=(1, -1))
        assert (knn.distance, knn.x) == (distance, name)
        if pattern and label >= 0 and distance >= 0.1:
            stored.append((pattern, label))
    assert knn.prototypes == len(stored) > 512


def test_a_pattern_is_stored_from_exactly_min_distance_for_any_label():
    knn = NearestNeighbour(50)
    for label, shift in enumerate([0, 3, 4]):
        knn.u, knn.target = dense(np.arange(40) + shift, 50), label
        knn.step()
    assert knn.labels[: knn.prototypes].tolist() == [0, 2]
