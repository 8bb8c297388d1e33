import copy

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import example, given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.reservoirs import PhotonicReservoir, PlasticReservoir, Reservoir, spectral_radius, topologies
from neurosim.testing import check_component

seeds = st.integers(0, 2**32)


def to_dense(matrix):
    return matrix.toarray() if scipy.sparse.issparse(matrix) else matrix


def compute_reference_states(w, w_in, bias, leak, u, f=np.tanh):
    x, states = np.zeros(len(bias)), []
    for row in u:
        x = (1 - leak) * x + leak * f(w @ x + w_in @ row + bias)
        states.append(x)
    return np.array(states)


def make_scheduler(component):
    net = ns.Network()
    net.add("r", component)
    return ns.Scheduler(net)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 2e-5)])
@given(st.integers(1, 70), st.integers(1, 20), st.sampled_from([0, 0.05, 0.2, 1]), st.integers(1, 70), seeds)
@example(size=33, inputs=20, density=0.2, count=70, seed=0)  # Full and partial blocks, and an odd row count.
def test_run_and_scan_follow_the_equation(dtype, tolerance, size, inputs, density, count, seed):
    rng = np.random.default_rng(seed)
    w, w_in = (rng.normal(0, n**-0.5, (size, n)) * (rng.random((size, n)) < density) for n in (size, inputs))
    leak, u = rng.uniform(0.1, 1, size), rng.normal(size=(count, 6, inputs))
    reservoir = Reservoir(size, topology=scipy.sparse.coo_array(w), spectral_radius=None, leak=leak, dtype=dtype)
    reservoir.input_weights = w_in
    np.testing.assert_array_equal(to_dense(reservoir.weights), w.astype(dtype))
    expected = np.array([compute_reference_states(w, w_in, reservoir.bias, leak, series) for series in u])
    np.testing.assert_allclose(reservoir.scan(u, windows=6), expected, atol=tolerance)
    np.testing.assert_allclose(reservoir.scan(u, windows=2), expected[:, 2::3], atol=tolerance)
    np.testing.assert_allclose(
        reservoir.scan(u, windows=2, keep="mean"), expected.reshape(count, 2, 3, size).mean(2), atol=tolerance
    )
    states = np.vstack([reservoir.run(u[0, :2]), reservoir.run(u[0, 2:])])
    assert states.dtype == dtype
    np.testing.assert_allclose(states, expected[0], atol=tolerance)


def test_features_in_a_scheduler_are_the_states_of_run_and_the_input():
    u = np.random.default_rng(0).normal(size=(30, 2))
    z = make_scheduler(Reservoir(20, inputs=2, noise=0.1, rng=1)).run(inputs={"r.u": u}, record="r.features")[
        "r.features"
    ]
    np.testing.assert_array_equal(z, np.hstack([Reservoir(20, inputs=2, noise=0.1, rng=1).run(u), u]))


def test_each_copy_in_a_batch_follows_the_equation_with_feedback():
    u, y = np.random.default_rng(0).normal(size=(2, 5, 37, 3))
    r = Reservoir(50, inputs=3, feedback=3, leak=0.4, batch=37, activation="logistic", rng=0)
    z = make_scheduler(r).run(inputs={"r.u": u, "r.feedback": y}, record="r.features")["r.features"].values
    stacked_weights = np.hstack([r.input_weights, r.feedback_weights])
    for b in 0, 31, 36:
        x = compute_reference_states(
            r.weights, stacked_weights, r.bias, 0.4, np.hstack([u[:, b], y[:, b]]), lambda h: 1 / (1 + np.exp(-h))
        )
        np.testing.assert_allclose(z[:, b], np.hstack([x, u[:, b]]), atol=1e-12)


def test_one_step_with_feedback_and_noise_follows_the_equation():
    rng = np.random.default_rng(0)
    r = Reservoir(30, inputs=2, feedback=3, leak=rng.uniform(0.1, 1, 30), noise=0.1, rng=0)
    r.x, r.u, r.feedback = x, u, y = [rng.normal(size=length) for length in (30, 2, 3)]
    drive = r.weights @ x + r.input_weights @ u + r.feedback_weights @ y + r.bias
    expected = (1 - r.leak) * x + r.leak * np.tanh(drive) + copy.deepcopy(r.rng).uniform(-0.1, 0.1, 30)
    make_scheduler(r).step()
    np.testing.assert_allclose(r.features, np.r_[expected, u], atol=1e-12)


def test_noise_is_uniform_within_its_bound():
    x = Reservoir(100, spectral_radius=0, bias_scaling=0, noise=0.3, rng=0).run(np.zeros(200))
    assert 0.299 < abs(x).max() <= 0.3
    assert x.std() == pytest.approx(0.3 / 3**0.5, rel=0.02)


def test_the_fixed_photonic_response_is_a_quantised_squared_sine():
    r = PhotonicReservoir(1, intensity=0.8, spectral_radius=0, bias_scaling=0, dtype=np.float32)
    r.input_weights, h = [[1]], np.linspace(-7, 7, 3000)
    x = r.scan(h[:, None, None]).ravel()
    np.testing.assert_allclose(x * 1023, np.rint(x * 1023), atol=1e-3)
    assert 1e-3 < abs(x - 0.8 * np.sin(h) ** 2).max() < 0.8 * np.pi / 512 + 0.5 / 1023
    assert len(np.unique(x)) <= 129


def test_the_range_quantiser_rounds_up_and_the_leak_does_not_scale_it():
    def quantise_upwards(v, levels):
        grid = np.linspace(v.min(), v.max(), levels)
        return grid[np.searchsorted(grid, v - 1e-9)]

    r = PhotonicReservoir(30, inputs=2, intensity=0.5, quantiser="range", leak=0.8, rng=0)
    u, x = np.random.default_rng(0).normal(size=(4, 2)), np.zeros(30)
    for row, state in zip(u, r.run(u), strict=True):
        x = 0.2 * x + quantise_upwards(
            0.5 * np.sin(quantise_upwards(r.weights @ x + r.input_weights @ row + r.bias, 256)) ** 2, 1024
        )
        np.testing.assert_allclose(state, x, atol=1e-12)
    assert not PhotonicReservoir(5, quantiser="range", bias_scaling=0).run([0.0]).any()


@pytest.mark.parametrize(
    "make_reservoir",
    [
        lambda: Reservoir(12, inputs=2, feedback=1, noise=0.01, rng=0),
        lambda: Reservoir(12, inputs=2, batch=3, activation="logistic", rng=0),
        lambda: PhotonicReservoir(12, inputs=2, quantiser="range", rng=0),
        lambda: PlasticReservoir(12, inputs=2, rng=0),
    ],
)
def test_reservoirs_satisfy_the_component_contract(make_reservoir):
    check_component(make_reservoir)


def test_intrinsic_plasticity_reaches_its_target():
    u = np.random.default_rng(0).uniform(-1, 1, 20_000)
    for options in {"mean": 0.1, "std": 0.15}, {"activation": "logistic", "mean": 0.15, "learning_rate": 0.01}:
        r = PlasticReservoir(30, rng=0, **options)
        make_scheduler(r).run(inputs={"r.u": u})
        x = r.run(u[:3000])
        assert x.mean() == pytest.approx(options["mean"], abs=0.02)
        assert x.std(axis=0).mean() == pytest.approx(0.15, abs=0.025)  # An exponential's std equals its mean.


@given(st.sampled_from(["random", "ring", "orthogonal"]), st.integers(1, 220), st.integers(1, 12), seeds)
def test_every_topology_has_the_requested_radius(topology, size, links, seed):
    w = to_dense(Reservoir(size, topology=topology, links=links, spectral_radius=1.3, rng=seed).weights)
    assert abs(np.linalg.eigvals(w)).max() == pytest.approx(1.3, rel=1e-7)
    assert abs(w).max() <= 40
    assert topology != "random" or ((w != 0).sum(axis=1) == min(links, size)).all()


def test_the_radius_is_accurate_for_five_thousand_neurons():
    w = Reservoir(5000, rng=0).weights
    block = np.random.default_rng(0).normal(size=(5000, 24))
    for _ in range(12):  # Subspace iteration, as an independent method.
        for _ in range(150):
            block = w @ block / 0.9
        block = np.linalg.qr(block)[0]
    assert abs(np.linalg.eigvals(block.T @ (w @ block))).max() == pytest.approx(0.9, abs=1e-6)


def test_spectral_radius_of_acyclic_cyclic_orthogonal_and_tiny_matrices():
    assert spectral_radius(np.triu(np.ones((300, 300)), 1)) == 0
    assert spectral_radius(0.5 * topologies.ring(20_000)) == pytest.approx(0.5)
    assert spectral_radius(topologies.orthogonal(200, rng=0)) == pytest.approx(1)
    assert spectral_radius(1e-30 * np.ones((200, 200))) == pytest.approx(2e-28, abs=0, rel=1e-9)


def test_a_copy_of_a_supplied_matrix_is_scaled():
    w = np.array([[0.0, 4.0], [1.0, 0.0]])
    r = Reservoir(2, topology=w, spectral_radius=0.5)
    np.testing.assert_allclose(r.weights, w / 4)
    r.spectral_radius = 1
    np.testing.assert_allclose(r.weights, w / 2)
    assert w[0, 1] == 4


def test_a_graphs_edge_points_from_column_to_row():
    graph = nx.DiGraph([("a", "b", {"weight": 2}), ("b", "c", {"weight": 3})])
    weights = Reservoir(3, topology=graph, spectral_radius=None).weights
    assert to_dense(weights).tolist() == [[0, 0, 0], [2, 0, 0], [0, 3, 0]]
    with pytest.raises(ValueError, match="no cycles"):
        Reservoir(3, topology=graph)
    small_world = nx.watts_strogatz_graph(40, 4, 0.2, seed=0)
    assert ((to_dense(Reservoir(40, topology=small_world).weights) != 0) == nx.to_numpy_array(small_world)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"leak": 5}, "leak must be a finite number in"),
        ({"leak": [0.5, 0.5]}, "leak has shape"),
        ({"spectral_raduis": 1}, "spectral_raduis"),
        ({"spectral_radius": -1}, "spectral_radius"),
        ({"topology": "rign"}, "Did you mean 'ring'"),
        ({"topology": np.eye(3)}, r"must have shape \(5, 5\)"),
        ({"topology": np.full((5, 5), np.nan)}, "finite"),
        ({"dtype": int}, "float32 or float64"),
        ({"inputs": 10**12}, "GB"),
    ],
)
def test_invalid_arguments_are_rejected(options, message):
    with pytest.raises(ns.NeurosimError, match=message):
        Reservoir(5, **options)


def test_errors_locate_invalid_input_and_divergence():
    with pytest.raises(ValueError, match=r"u\[1\] is nan"):
        Reservoir(5).run([0, np.nan])
    with pytest.raises(ValueError, match=r"shape \(time, 1\)"):
        Reservoir(5).run(np.zeros((4, 2)))
    with pytest.raises(ns.NonFiniteError, match=r"diverged.*step 3[01]"):
        Reservoir(5, topology="ring", spectral_radius=1e10, activation="identity", rng=0).run(np.ones(99))


@pytest.mark.parametrize(
    "edit",
    [
        *(
            lambda r, n=n: setattr(r, n, np.ones(3))
            for n in ["x", "u", "features", "feedback", "bias", "leak", "drive"]
        ),
        lambda r: setattr(r, "weights", np.eye(3)),
        lambda r: setattr(r.packed_weights, "columns", r.packed_weights.columns + 100),
        lambda r: setattr(r.packed_weights, "starts", r.packed_weights.starts * 2),
        lambda r: setattr(r.packed_input_weights, "panels", np.ones((1, 1, 2))),
    ],
)
def test_an_edit_that_would_overrun_the_unchecked_loops_is_rejected(edit):
    sim = make_scheduler(r := Reservoir(60, rng=0))
    sim.step()
    with pytest.raises(ValueError, match=r"shape|corrupt"):
        edit(r)
        sim.step()


@pytest.mark.parametrize(("inputs", "links"), [(3, None), (40, None), (12, 2)])
@pytest.mark.parametrize("keep", ["last", "mean"])
def test_states_do_not_depend_on_method_threads_strides_or_splits(inputs, links, keep):
    rng, r = np.random.default_rng(0), Reservoir(150, inputs=inputs, input_links=links, leak=0.3, rng=0)
    u = rng.normal(size=(300, 40, inputs)) * (np.arange(40) >= rng.integers(0, 45, (300, 1)))[..., None]
    with ns.threads(1):
        single_thread_states = r.scan(u, windows=2, keep=keep)
    with ns.threads(3):
        np.testing.assert_array_equal(r.scan(np.asfortranarray(u), windows=2, keep=keep), single_thread_states)
    for series, states in zip(u[:30], single_thread_states, strict=False):
        r.reset()
        halves = r.run(series).reshape(2, 20, -1)
        r.reset()
        np.testing.assert_array_equal(np.vstack([r.run(series[:9]), r.run(series[9:])]), np.vstack(halves))
        np.testing.assert_allclose(states, halves[:, -1] if keep == "last" else halves.mean(axis=1), atol=1e-14)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_a_batch_does_not_depend_on_the_number_of_threads(noise):
    u, states = np.random.default_rng(0).normal(size=(3, 333, 2)), []
    for count in 1, 3:
        with ns.threads(count):
            sim = make_scheduler(Reservoir(500, inputs=2, batch=333, noise=noise, rng=0))
            states.append(sim.run(inputs={"r.u": u}, record="r.features")["r.features"])
    np.testing.assert_array_equal(*states)


def test_sequences_with_zero_input_get_independent_noise():
    assert len(np.unique(Reservoir(5, noise=0.1, rng=0).scan(np.zeros((40, 3, 1)))[:, 0], axis=0)) == 40


def test_scan_raises_on_divergence():
    with pytest.raises(ValueError, match="must be finite"):
        Reservoir(5, topology="ring", spectral_radius=1e10, activation="identity", rng=0).scan(np.zeros((2, 99, 1)))


@pytest.mark.parametrize(("name", "value"), [("noise", -1), ("leak", 0), ("std", 0), ("learning_rate", -1)])
def test_assigning_a_parameter_out_of_range_is_rejected(name, value):
    with pytest.raises(ValueError, match=name):
        setattr(PlasticReservoir(5), name, value)
