from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.reservoirs import ESN, LMS, RLS, Readout, Reservoir, Ridge, RidgeReadout, nmse
from neurosim.testing import check_component


def solve_ridge_by_svd(z, d, ridge):
    left, values, right = np.linalg.svd(z - z.mean(0), full_matrices=False)
    weights = (right.T * (values / (values**2 + ridge)) @ left.T @ (d - d.mean(0))).T
    return weights, d.mean(0) - weights @ z.mean(0)


def compute_objective(z, d, ridge, weights, intercept):
    return np.square(z @ weights.T + intercept - d).sum() + ridge * np.square(weights).sum()


@given(
    st.integers(1, 60), st.integers(1, 12), st.sampled_from([1e-15, 1e-3, 10]), st.integers(1, 5), st.integers(0, 99)
)
def test_ridge_does_not_depend_on_the_chunking_of_rows(rows, features, ridge, chunk_count, seed):
    rng = np.random.default_rng(seed)
    z, d = rng.normal(5, 1, (rows + features + 1, features)), rng.normal(-3, 1, (rows + features + 1, 2))
    regression, columns = Ridge(features, 2, ridge=ridge), np.flatnonzero(np.r_[rng.random(features - 1) < 0.5, True])
    for indices in np.array_split(np.arange(len(z)), min(chunk_count, len(z))):
        regression.add(z[indices], d[indices])
    for actual, expected in zip(astuple(regression.solve()), solve_ridge_by_svd(z, d, ridge), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-8)
    weights = regression.solve(ridge + 1, columns=columns).weights
    np.testing.assert_allclose(weights[:, columns], solve_ridge_by_svd(z[:, columns], d, ridge + 1)[0], atol=1e-8)
    assert np.count_nonzero(weights) == 2 * len(columns)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("ridge", [1e-18, 1e-13, 1e-11, 1e-8, 1e-3, 1])
def test_ill_conditioned_fits_stay_accurate(dtype, ridge):
    t = np.random.default_rng(0).uniform(-1, 1, 6000)
    z, d = (t[:, None] ** np.arange(1, 31)).astype(dtype), np.sin(9 * t)[:, None]
    regression = Ridge(30, 1, ridge=ridge)
    for start in range(0, 6000, 100):
        regression.add(z[start : start + 100], d[start : start + 100])
    minimum = compute_objective(z, d, ridge, *solve_ridge_by_svd(z.astype(float), d, ridge))
    assert compute_objective(z, d, ridge, *astuple(regression.solve())) <= 1.001 * minimum


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("margin", [1.02, 1.5, 3, 30])
@pytest.mark.parametrize("pattern", ["a step", "equal columns"])
def test_fits_with_repeated_values_stay_accurate(dtype, margin, pattern):
    """Their rounding errors are equal, so they don't cancel. λ is just large enough for independent errors."""
    rng, size = np.random.default_rng(0), 130
    step = (np.arange(2500) > 3)[:, None] * rng.uniform(1, 2, size)
    z = (step if pattern == "a step" else rng.normal(size=(50, 1)).repeat(size, axis=1)).astype(dtype).astype(float)
    d = z @ rng.normal(size=(size, 2))
    ridge = margin * 100 * float(np.finfo(dtype).epsneg) * len(z) * z.var(axis=0).sum() / size**0.5
    regression = Ridge(size, 2, ridge=ridge)
    regression.add(z.astype(dtype), d)
    assert compute_objective(z, d, ridge, *astuple(regression.solve())) < 1.05 * compute_objective(
        z, d, ridge, *solve_ridge_by_svd(z, d, ridge)
    )


def test_zero_penalty_gives_the_minimum_norm_solution():
    z = np.random.default_rng(0).normal(size=(20, 1)).repeat(2, axis=1)
    regression = Ridge(2, ridge=0)
    regression.add(z, 4 * z[:, 0] + 1)
    np.testing.assert_allclose(np.append(*astuple(regression.solve())), [2, 2, 1])


def test_ridge_rejects_empty_mismatched_and_oversized_problems():
    with pytest.raises(RuntimeError, match="no rows"):
        Ridge(2).solve()
    with pytest.raises(ValueError, match="u has 3 rows, but target has 2"):
        Ridge(2).add(np.ones((3, 2)), np.ones(2))
    with pytest.raises(MemoryError, match="GB"):
        Ridge(10**7)


def test_output_activations_are_inverted_for_the_fit_and_applied_in_the_step():
    rng, net = np.random.default_rng(0), ns.Network()
    z = rng.normal(size=(300, 4, 5))
    h = z @ rng.normal(0, 0.4, (5, 3)) + 0.2
    d = np.stack([h[..., 0], np.tanh(h[..., 1]), 1 / (1 + np.exp(-h[..., 2]))], axis=-1)
    out = net.add("out", RidgeReadout(5, 3, ridge=1e-9, activation=["identity", "tanh", "logistic"], batch=4))
    sim = ns.Scheduler(net)
    sim.run(inputs={"out.u": z[:9], "out.target": 0 * d[:9] + 0.5}, learn=False)
    sim.run(inputs={"out.u": z, "out.target": d})
    out.solve()
    assert out.regression.count == 1200
    np.testing.assert_allclose(sim.run(inputs={"out.u": z}, record="out.x", learn=False)["out.x"], d, atol=1e-9)
    np.testing.assert_allclose(out.predict(z[:, 0]), d[:, 0], atol=1e-9)


def test_a_target_outside_the_activation_range_is_rejected():
    with pytest.raises(ValueError, match=r"target 1.0, but tanh gives only"):
        ESN(5, output_activation="tanh").fit([0, 1, 2], [0, 0.5, 1])
    net = ns.Network()
    readout = net.add("out", RidgeReadout(4, 2, activation="logistic"))
    with pytest.raises(ValueError, match="outside the open range"):
        ns.Scheduler(net).run(inputs={"out.target": [[0.5, 0.5], [0.5, 0]]})
    readout.solve()
    assert readout.regression.count == 1


@given(st.integers(1, 20), st.sampled_from([1, 0.95]), st.booleans(), st.integers(0, 99))
def test_rls_is_exponentially_weighted_ridge_regression(features, forgetting, intercept, seed):
    rng, readout = np.random.default_rng(seed), RLS(features, 2, ridge=0.3, forgetting=forgetting, intercept=intercept)
    z, d = rng.normal(size=(40, features)), rng.normal(size=(40, 2))
    readout.partial_fit(z[:15], d[:15])
    readout.partial_fit(z[15:], d[15:])
    rows = np.c_[z, np.full(40, intercept)]
    weighted = rows.T * forgetting ** np.arange(40)[::-1]
    covariance = np.linalg.inv(weighted @ rows + 0.3 * forgetting**40 * np.eye(features + 1))
    np.testing.assert_allclose(np.c_[readout.weights, readout.intercept], (covariance @ weighted @ d).T, atol=1e-9)
    np.testing.assert_allclose(readout.covariance[:-1, :-1], covariance[:-1, :-1], atol=1e-9)


def test_lms_takes_a_gradient_step_and_converges():
    readout = LMS(2, learning_rate=0.1)
    assert readout.partial_fit([[1, 2]], [3]).x.tolist() == [0]
    np.testing.assert_allclose(np.append(readout.weights, readout.intercept), [0.3, 0.6, 0.3])
    z, readout = np.random.default_rng(0).normal(0, 3, (2000, 3)), LMS(3, learning_rate=1, normalised=True)
    readout.partial_fit(z, z @ [1, -2, 3] + 4)
    np.testing.assert_allclose(np.append(readout.weights, readout.intercept), [1, -2, 3, 4], atol=1e-9)
    with pytest.raises(ns.NonFiniteError, match="diverged"):
        LMS(3, learning_rate=1).partial_fit(z, z[:, 0])


@pytest.mark.parametrize(
    "make_readout", [lambda: Readout(4, 2), lambda: RidgeReadout(4, 2), lambda: RLS(4, 2), lambda: LMS(4)]
)
def test_readouts_satisfy_the_component_contract(make_readout):
    check_component(make_readout)


def test_deep_and_parallel_reservoirs_can_be_built_from_connections():
    def make_reservoirs():
        return Reservoir(20, rng=1), Reservoir(30, inputs=20, input_scaling=0.2, rng=2), Reservoir(10, leak=0.2, rng=3)

    net, u = ns.Network(), np.random.default_rng(0).uniform(-1, 1, 700)
    for name, reservoir in zip("abc", make_reservoirs(), strict=True):
        net.add(name, reservoir)
    out = net.add("out", RidgeReadout(60))
    net.connect("a.x", "b.u")
    with pytest.raises(ValueError, match="50 in all"):
        net.concatenate(["a.x", "b.x"], "out.u")
    net.concatenate(["a.x", "b.x", "c.x"], "out.u")
    z = ns.Scheduler(net).run(inputs={"a.u": u, "c.u": u, "out.target": np.roll(u, 3)}, record="out.u")["out.u"]
    a, b, c = make_reservoirs()
    np.testing.assert_array_equal(z, np.hstack([first := a.run(u), b.run(first), c.run(u)]))
    out.solve()
    assert nmse(np.roll(u, 3), out.predict(z)) < 0.05


def test_rls_with_forgetting_stays_bounded_on_constant_and_collinear_inputs_and_learns_them_later():
    rng, readout = np.random.default_rng(0), RLS(4, forgetting=0.9)
    u = rng.normal(size=(20_000, 1)) * [1, 1, 0, 0] + [0, 0, 0, 1]
    assert readout.partial_fit(u, 2 * u[:, 0]).covariance.max() < 2e4 / 1e-2
    np.testing.assert_allclose(readout.predict(u)[:, 0], 2 * u[:, 0], atol=1e-6)
    u = rng.normal(size=(200, 4))
    np.testing.assert_allclose(readout.partial_fit(u, u @ [1, 2, 3, 4]).weights, [[1, 2, 3, 4]], atol=1e-6)


@pytest.mark.parametrize("outputs", [3, 40])
def test_a_readout_predicts_rows_of_any_layout(outputs):
    rng, readout = np.random.default_rng(0), Readout(50, outputs)
    readout.weights, readout.intercept = rng.normal(size=(outputs, 50)), rng.normal(size=outputs)
    u = rng.normal(size=(50, 9000)).T
    np.testing.assert_allclose(readout.predict(u), u @ readout.weights.T + readout.intercept, atol=1e-12)
