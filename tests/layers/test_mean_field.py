"""The mean-field network against its equations in NumPy, reference data, enumeration and the closed forms."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.layers import MeanFieldNetwork, analysis, theory
from neurosim.layers.kernels import mean_field as kernels

CASES = json.loads((Path(__file__).parent / "linear_reference.json").read_text("utf-8"))["cases"]
TARGET = theory.hierarchy_target()


def create_scheduler(model, **options):
    net = ns.Network()
    net.add("m", model)
    return ns.Scheduler(net, **options)


def create_model(start, target=TARGET, **options):
    return MeanFieldNetwork(start.W, start.a, target, **options)


def create_default_model(**options):
    return create_model(theory.random_start(TARGET, 128, rng=0), TARGET, **options)


@pytest.mark.parametrize("eigenbasis", [None, True])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_reference_trajectories(case, eigenbasis):
    model = MeanFieldNetwork(
        case["W0"],
        case["a0"],
        case["w_star"],
        q=case["q"],
        learning_rate=case["eta"],
        weight_decay=case["weight_decay"],
        cov=case["cov"],
        eigenbasis=eigenbasis,
    )
    assert model.loss == pytest.approx(case["loss0"], rel=1e-9)
    sim = create_scheduler(model)
    for checkpoint in case["after"]:
        sim.run(checkpoint["steps"] - sim.tick)
        for name in "loss", "W", "a":
            np.testing.assert_allclose(getattr(model, name), checkpoint[name], rtol=1e-9, atol=1e-11)


@given(
    st.integers(1, 19),
    st.integers(1, 35),
    st.integers(1, 9),
    st.sampled_from(["isotropic", "diagonal", "full", "singular"]),
)
@example(19, 797, 7, "isotropic")  # Wide enough for several strips.
@example(16, 1200, 10, "diagonal")
def test_a_step_is_the_update_rule_at_any_shape(N, D, d, cov_type):
    rng = np.random.default_rng([N, D, d])
    W, a, target, root = (rng.normal(size=shape) for shape in [(N, D), (d, N), (d, D), (D, D)])
    variances = {"isotropic": np.full(D, 0.7), "diagonal": root[0] ** 2}
    root = root[:, :1] if cov_type == "singular" else root
    cov = np.diag(variances[cov_type]) if cov_type in variances else root @ root.T
    model = MeanFieldNetwork(W, a, target, q=(0.8, 0.4), learning_rate=0.01, weight_decay=0.3, cov=cov)
    create_scheduler(model, compiled=False).step()
    K, V = 1.5 * cov + 0.625 * np.diag(np.diag(cov)), (target - a @ W) @ cov
    np.testing.assert_allclose(model.W, 0.997 * W + 0.02 / d * (a.T @ V - (a**2).sum(0)[:, None] * W @ K), atol=1e-11)
    np.testing.assert_allclose(model.a, 0.997 * a + 0.02 / d * (V @ W.T - a * np.diag(W @ K @ W.T)), atol=1e-11)


@pytest.mark.parametrize(("N", "D", "d"), [(1, 1, 1), (12, 7, 4), (21, 50, 3), (19, 797, 7)])
def test_both_passes_give_the_same_fingerprint_and_every_weight_affects_it(N, D, d):
    rng = np.random.default_rng(0)
    W, V = rng.normal(size=(N, D)), kernels.pad_to_vectors(np.ones((d, D)))
    workspace = np.zeros((d + 2, kernels.get_packed_width(N)))
    fingerprint = kernels.subtract_product(workspace, W, V[0], V.copy(), V, None)
    assert kernels.correlate_errors(W, V, workspace) == fingerprint
    for index, weight in enumerate(W.flat):
        W.flat[index] += 1e-9
        assert kernels.correlate_errors(W, V, workspace) != fingerprint
        W.flat[index] = weight


def test_the_loss_is_the_mean_over_all_masks():
    rng = np.random.default_rng(0)
    q1, q2 = (0.7, 0.4)
    expected = 0
    W, a, target, root = (rng.normal(size=shape) for shape in [(2, 3), (2, 2), (2, 3), (3, 3)])
    for bits in map(np.array, itertools.product([0, 1], repeat=10)):
        A, B = bits[:6].reshape(2, 3), bits[6:].reshape(2, 2)
        probability = np.where(A, q1, 1 - q1).prod() * np.where(B, q2, 1 - q2).prod()
        expected += probability * np.sum((((B * a / q2) @ (A * W / q1) - target) @ root) ** 2) / 2
    assert MeanFieldNetwork(W, a, target, q=(q1, q2), cov=root @ root.T).loss == pytest.approx(expected, rel=1e-12)


def test_a_trace_runs_from_the_initial_to_the_current_weights():
    W, a = vars(theory.random_start(TARGET, 16, rng=0)).values()
    model, initial_W = MeanFieldNetwork(W, a, TARGET), W.copy()
    trace = create_scheduler(model).run(20, record=["m.W", "m.a", "m.loss"], record_every=10, record_initial=True)
    np.testing.assert_array_equal(trace["m.W"][[0, -1]], [initial_W, model.W])
    np.testing.assert_array_equal(W, initial_W)
    np.testing.assert_allclose(model.expected_loss(trace["m.W"], trace["m.a"]), trace["m.loss"], rtol=1e-13)


@pytest.mark.parametrize("eigenbasis", [False, True])
def test_edits_between_steps_take_effect(eigenbasis):
    model = create_default_model(eigenbasis=eigenbasis)
    sim, cov = create_scheduler(model), np.eye(7) + 0.3
    sim.run(3)
    model.q, model.target, model.cov, model.W = 0.8, 2 * TARGET, cov, 0.5 * model.W
    model.a[0] = 0
    reference = MeanFieldNetwork(model.W, model.a, 2 * TARGET, q=0.8, cov=cov)
    sim.run(2, learn=False)
    assert model.loss == pytest.approx(reference.loss)
    sim.run(5)
    create_scheduler(reference).run(5)
    np.testing.assert_allclose(model.W, reference.W, atol=1e-12)
    model.a = np.zeros((4, 127))
    with pytest.raises(ValueError, match="a has shape"):
        sim.step()


@pytest.mark.parametrize("rate", [0.01, 0.001])
def test_learning_curves(rate):
    model = create_model(theory.aligned_start(TARGET, 16, strength=1e-4, rng=0), TARGET, q=1, learning_rate=rate)
    trace = create_scheduler(model).run(int(20 / rate), record=["m.W", "m.a"], record_every=int(0.1 / rate))
    modes = np.linalg.svdvals(trace["m.a"].values @ trace["m.W"].values)
    np.testing.assert_allclose(
        modes, theory.learning_curves(TARGET, trace.tick, strength=1e-4, learning_rate=rate), atol=5 * rate
    )
    assert theory.learning_curves([[0.0]], 100, strength=0.5, learning_rate=0.01) == pytest.approx(1 / 6)


@pytest.mark.parametrize("decay", [0.1, 0.7])
def test_weight_decay_lowers_every_mode_equally(decay):
    model = create_model(theory.random_start(TARGET, 16, rng=0), q=1, learning_rate=0.02, weight_decay=decay)
    create_scheduler(model).run(20_000)
    np.testing.assert_allclose(np.linalg.svdvals(model.a @ model.W), theory.decayed_modes(TARGET, decay), atol=1e-8)


@pytest.mark.parametrize(
    ("target", "hidden", "q"),
    [
        (TARGET, 8, 0.5),
        (TARGET, 2, 0.9),
        (TARGET, 4, (0.7, 0.4)),
        (theory.rank_two_target(5), 6, 0.5),
        (theory.uniform_target(3), 3, 0.5),
    ],
)
def test_failure_shrinks_the_modes_and_equalises_the_units(target, hidden, q):
    model = create_model(theory.random_start(target, hidden, rng=0), target, q=q, learning_rate=0.02)
    create_scheduler(model).run(100_000)
    optimum = theory.shrinkage_optimum(target, hidden, q)
    np.testing.assert_allclose(model.a @ model.W, optimum.product, atol=1e-5)
    assert model.loss == pytest.approx(optimum.loss, abs=1e-6)
    assert np.ptp(analysis.unit_strengths(model.W, model.a)) < 1e-4


def test_known_optima_and_spectra():
    losses = [theory.shrinkage_optimum(TARGET, N, q).loss for N, q in [(8, 0.5), (128, 0.5), (128, 0.2)]]
    assert losses == pytest.approx([1.525363, 0.217909, 1.089545], abs=1e-6)
    assert np.linalg.svdvals(TARGET) ** 2 == pytest.approx([7, 3, 1, 1])
    assert np.linalg.svdvals(theory.rank_two_target(4)) == pytest.approx([1, 0.2])


@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("eigenbasis", [False, True])
@pytest.mark.parametrize("cov", [np.diag(np.linspace(0.5, 2, 7)), np.eye(7) + 0.3], ids=["diagonal", "full"])
def test_a_run_follows_the_documented_equations(cov, eigenbasis, compiled):
    start, d = theory.random_start(TARGET, 11, rng=0), len(TARGET)
    q1, q2, eta, gamma = 0.8, 0.4, 0.02, 0.1
    model = create_model(start, q=(q1, q2), learning_rate=eta, weight_decay=gamma, cov=cov, eigenbasis=eigenbasis)
    trace = create_scheduler(model, compiled=compiled).run(30, record="m.loss")

    K = (1 - q2) / q2 * cov + (1 - q1) / (q1 * q2) * np.diag(np.diag(cov))
    W, a, losses = start.W, start.a, []
    for _ in range(30):
        V = (TARGET - a @ W) @ cov
        a, W = (
            (1 - eta * gamma) * a + 2 * eta / d * (V @ W.T - a * np.diag(W @ K @ W.T)),
            (1 - eta * gamma) * W + 2 * eta / d * (a.T @ V - np.diag((a**2).sum(0)) @ W @ K),
        )
        E = TARGET - a @ W
        losses.append((np.trace(E @ cov @ E.T) + (a**2).sum(0) @ np.diag(W @ K @ W.T)) / d)
    np.testing.assert_allclose(trace["m.loss"], losses, rtol=1e-11)
    np.testing.assert_allclose(model.W, W, atol=1e-12)
    np.testing.assert_allclose(model.a, a, atol=1e-12)


def test_each_units_imbalance_is_conserved_up_to_the_step_size():
    W, a = vars(theory.random_start(TARGET, 16, std=0.3, rng=0)).values()
    model = MeanFieldNetwork(W, a, TARGET, learning_rate=0.001)
    create_scheduler(model).run(10_000)
    np.testing.assert_allclose(analysis.unit_imbalances(model.W, model.a), analysis.unit_imbalances(W, a), atol=0.001)


def test_alignment_compares_degenerate_modes_as_a_subspace():
    U, _, Vh = np.linalg.svd(TARGET, full_matrices=False)
    mix, S = np.eye(4), np.diag([4.0, 3, 2, 1])
    mix[2:, 2:] = [[0.6, 0.8], [-0.8, 0.6]]
    W, a = S @ mix @ Vh, U @ mix.T @ S
    alignment = analysis.target_alignment(W, a, TARGET)
    np.testing.assert_allclose([alignment.inputs, alignment.outputs], 1)
    np.testing.assert_allclose(
        analysis.target_alignment(W[::-1] * np.diag(S)[:, None] ** 2, a, TARGET).inputs, 0, atol=1e-9
    )
    np.testing.assert_allclose(analysis.layer_alignment([W], [a]), [np.eye(4)], atol=1e-12)
    assert analysis.participation_ratio([np.eye(4), np.ones((4, 4)), np.zeros((4, 4))]) == pytest.approx([1, 0.25, 0])


def test_divergence_is_reported():
    with pytest.raises(ns.NonFiniteError, match=r"m\.loss"):
        create_scheduler(create_default_model(q=0.05)).run(1000)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"q": 0}, "q must"),
        ({"q": 1.5}, "q must"),
        ({"q": (1, 1, 1)}, "two layers"),
        ({"target": np.ones((1, 2))}, "target has shape"),
        ({"a": np.ones((2, 1))}, "a has shape"),
        ({"W": np.ones(2)}, "W must be a matrix"),
        ({"cov": [[1, 0.5], [0, 1]]}, "symmetric"),
        ({"cov": [[1, 2], [2, 1]]}, "semidefinite"),
        ({"cov": [[1, 0], [0, -1]]}, "semidefinite"),
        ({"cov": [[1]]}, "cov has shape"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(change, message):
    with pytest.raises(ValueError, match=message):
        MeanFieldNetwork(**{"W": np.ones((3, 2)), "a": np.ones((2, 3)), "target": np.eye(2), **change})


@pytest.mark.parametrize(
    "edit",
    [
        lambda m: np.negative(m.W, m.W),
        lambda m: np.put(m.W, 0, m.W[0, 0] + 1e-9),
        lambda m: np.put(m.W, [8, 9], m.W.flat[[9, 8]]),
        lambda m: np.copyto(m.W[:2], m.W[1::-1].copy()),
        lambda m: np.copyto(m.W, np.roll(m.W, 4, axis=0)),
        lambda m: np.negative(m.a[-1], m.a[-1]),
    ],
)
def test_in_place_edits_of_the_weights_are_detected(edit):
    sim = create_scheduler(model := create_default_model())
    sim.run(3)
    edit(model)
    create_scheduler(reference := MeanFieldNetwork(model.W, model.a, TARGET)).step()
    sim.step()
    np.testing.assert_array_equal(model.W, reference.W)


def test_weights_that_stay_in_the_eigenbasis_are_recorded_as_w():
    start, cov = theory.random_start(TARGET, 8, rng=0), np.eye(7) + 0.3
    models = (create_model(start, TARGET, cov=cov, eigenbasis=eigenbasis) for eigenbasis in (True, False))
    rotated_trace, unrotated_trace = (
        create_scheduler(model).run(20, record="m.W", record_every=5, record_initial=True) for model in models
    )
    np.testing.assert_allclose(rotated_trace["m.W"], unrotated_trace["m.W"], atol=1e-12)
