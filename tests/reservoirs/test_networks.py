"""Each looping method gives the same result as the network that its build_*_network method returns."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.reservoirs import ESN, LMS, NVAR, RLS, PlasticReservoir, Reservoir
from neurosim.reservoirs.estimators import ESNClassifier, ESNRegressor

U, Y = np.random.default_rng(0).uniform(-0.9, 0.9, size=(2, 1200, 2))
SLICES = [slice(0, 30), slice(30, 41), slice(41, 90)]
U_LIST, Y_LIST = [U[rows] for rows in SLICES], [Y[rows] for rows in SLICES]
U_STACK, LABELS = U[:120].reshape(20, 6, 2), np.sort(Y[:20, 0])
RIDGES = [1e-3, 1, 1e3]


def make_esn(**options):
    return ESN(12, **{"leak": 0.6, "ridge": 0.1, "rng": 0} | options)


def make_feedback_esn(**options):
    return make_esn(feedback_scaling=0.3, **options)


def record_selected(network, path):
    trace = ns.Scheduler(network).run(10**4, until="input.finished", record=[path, "selected.x"])
    return trace[path].values[trace["selected.x"].values[:, 0] == 1]


def assert_same_readout(network, model, tolerance=1e-9):
    ns.Scheduler(network).run(10**4, until="input.finished")
    readout = network["readout"]
    assert abs(readout.weights).max() > 0
    np.testing.assert_allclose(readout.weights, model.readout.weights, atol=tolerance)
    np.testing.assert_allclose(readout.intercept, model.readout.intercept, atol=tolerance)
    np.testing.assert_allclose(readout.validation_errors, model.validation_errors, strict=True)
    assert readout.chosen_ridge == model.chosen_ridge


FIT_CASES = {
    "washout": (make_esn, (U[:90], Y[:90], 10)),
    "more rows than the buffer": (lambda: make_esn(ridge=RIDGES), (U, Y, 10)),
    "feedback and noise in several series": (lambda: make_feedback_esn(noise=0.05, ridge=RIDGES), (U_LIST, Y_LIST, 4)),
    "feedback without input": (make_feedback_esn, (None, Y[:90, 0], 5)),
    "state only, with tanh": (lambda: make_esn(include_input=False, output_activation="tanh"), (U[:90], Y[:90])),
    "refit": (lambda: make_feedback_esn().fit(Y[:50], U[:50]), (U[:90], Y[:90])),
    "labels": (lambda: make_esn(ridge=RIDGES), (U_STACK, LABELS)),
    "labels of unequal series": (make_esn, (U_LIST, Y[:3])),
    "nvar": (lambda: NVAR(3, stride=2, ridge=RIDGES), (U_LIST, Y_LIST)),
}


@pytest.mark.parametrize("case", FIT_CASES)
def test_fit_network_finds_the_readout_of_fit(case):
    make_model, arguments = FIT_CASES[case]
    network = make_model().build_fit_network(*arguments)
    assert_same_readout(network, model := make_model().fit(*arguments))
    if not model.per_sequence:
        np.testing.assert_array_equal(network["reservoir"].x, model.reservoir.x)


@pytest.mark.parametrize("make_model", [make_esn, make_feedback_esn, NVAR])
@pytest.mark.parametrize(
    "arguments",
    [(U[90:120],), (U[90:120], Y[90:120]), (U_LIST,), (U_LIST, Y_LIST), (U_STACK,)],
    ids=["continuing", "continuing with teacher", "list", "list with teacher", "array"],
)
def test_predict_network_gives_the_outputs_of_predict(make_model, arguments):
    model = make_model().fit(U[:90], Y[:90], 5)
    network = model.build_predict_network(*arguments)
    np.testing.assert_array_equal(record_selected(network, "readout.x"), np.vstack(model.predict(*arguments)))


@pytest.mark.parametrize("u", [U_STACK, U_LIST, U[:7]], ids=["array", "list", "one series"])
def test_predict_network_selects_one_label_per_series(u):
    model = make_esn().fit(U_STACK, LABELS)
    labels = record_selected(model.build_predict_network(u), "readout.x")
    np.testing.assert_allclose(labels[:, 0], np.ravel(model.predict(u)), atol=1e-12, strict=True)


@pytest.mark.parametrize(
    ("make_model", "u"), [(make_esn, U[:90]), (make_feedback_esn, U[:90]), (make_feedback_esn, None), (NVAR, U[:90])]
)
def test_generate_network_gives_the_outputs_of_generate(make_model, u):
    model = make_model().fit(u, U[1:91])
    trace = ns.Scheduler(model.build_generate_network(20)).run(20, record="readout.x")
    np.testing.assert_array_equal(trace["readout.x"], model.generate(20))


def test_building_and_running_networks_does_not_modify_the_model():
    model, reference = make_feedback_esn(noise=0.05), make_feedback_esn(noise=0.05)
    ns.Scheduler(model.build_fit_network(U[:30], Y[:30])).run(30)
    model.fit(U[:90], Y[:90])
    for network in model.build_fit_network(Y, U), model.build_predict_network(U), model.build_generate_network(9):
        ns.Scheduler(network).run(9)
    np.testing.assert_array_equal(model.generate(9), reference.fit(U[:90], Y[:90]).generate(9))


def test_fit_network_can_be_rewound_saved_and_run_past_its_end(tmp_path):
    model = make_feedback_esn(ridge=RIDGES)
    sim = ns.Scheduler(network := model.build_fit_network(U_LIST, Y_LIST, 4))
    debugger = ns.Debugger(sim)
    sim.run(100)
    final_weights = network["readout"].weights.copy()
    np.testing.assert_allclose(final_weights, model.fit(U_LIST, Y_LIST, 4).readout.weights, atol=1e-9)
    debugger.goto(50)
    assert not network["readout"].weights.any()
    sim.save(tmp_path / "fit.npz")
    loaded = ns.load(tmp_path / "fit.npz")
    loaded.run(40)
    np.testing.assert_array_equal(loaded.network["readout"].weights, final_weights)


def test_scheduler_locates_the_divergence_that_generate_reports():
    model = NVAR().fit(U[:90], U[:90] ** 2 + 0.1)
    model.predict([[50.0, 50.0]])
    network = model.build_generate_network(50)
    with pytest.raises(ns.NonFiniteError) as expected:
        model.generate(50)
    with pytest.raises(ns.NonFiniteError, match=r"reservoir\.x") as actual:
        ns.Scheduler(network).run(50)
    assert actual.value.tick == expected.value.tick + 1  # A count of completed ticks, against the index of a step.


@pytest.mark.parametrize(
    ("build_network", "message"),
    [
        (lambda: make_esn().build_predict_network(U), "call fit first"),
        (lambda: make_esn().build_fit_network(U, Y, washout=1200), "washout=1200"),
        (lambda: make_esn(output_activation="tanh").build_fit_network(U, 2 * Y), "tanh gives only"),
        (lambda: make_esn().fit(U, Y[:, 0]).build_generate_network(3), "maps 2 inputs to 1 outputs"),
        (lambda: Reservoir(5).build_scan_network(U_STACK[..., :1], windows=7), "windows=7"),
    ],
)
def test_builders_reject_what_the_methods_reject(build_network, message):
    with pytest.raises(ns.NeurosimError, match=message):
        build_network()


@pytest.mark.parametrize("cls", [Reservoir, PlasticReservoir])
def test_run_network_continues_like_run(cls):
    reservoir = cls(12, inputs=2, feedback=1, noise=0.05, rng=0)
    reservoir.feedback = 0.5
    reservoir.run(U[:5])
    trace = ns.Scheduler(reservoir.build_run_network(U[:20])).run(20, record="reservoir.x")
    np.testing.assert_array_equal(trace["reservoir.x"], reservoir.run(U[:20]))


@pytest.mark.parametrize("keep", ["last", "mean"])
def test_scan_network_gives_each_window_of_scan(keep):
    reservoirs = [Reservoir(12, inputs=2, feedback=1, leak=0.5, batch=batch, rng=0) for batch in (None, 3)]
    for reservoir in reservoirs:
        reservoir.x = reservoir.feedback = 0.5
        states = record_selected(reservoir.build_scan_network(U_STACK, windows=4, keep=keep), "window.x")
        expected = reservoirs[0].scan(U_STACK, windows=4, keep=keep)
        np.testing.assert_allclose(states.reshape(20, 4, 12), expected, atol=1e-12)


@pytest.mark.parametrize("cls", [RLS, LMS])
def test_partial_fit_network_learns_the_weights_of_partial_fit(cls):
    readout = cls(2, 2).partial_fit(U[:9], Y[:9])
    ns.Scheduler(network := readout.build_partial_fit_network(U[9:40], Y[9:40])).run(31)
    readout.partial_fit(U[9:40], Y[9:40])
    np.testing.assert_array_equal(network["readout"].weights, readout.weights)
    np.testing.assert_array_equal(network["readout"].intercept, readout.intercept)


@pytest.mark.parametrize(("cls", "y"), [(ESNRegressor, Y[:90, 0]), (ESNClassifier, np.arange(90) % 3)])
def test_estimator_networks_match_fit_and_predict(cls, y):
    estimator = cls(12, washout=5, random_state=np.random.default_rng(0))
    network = estimator.build_fit_network(U[:90], y)
    assert not hasattr(estimator, "n_features_in_")
    assert_same_readout(network, estimator.fit(U[:90], y).esn_)
    outputs = record_selected(estimator.build_predict_network(U[90:120]), "readout.x")
    expected = estimator.decision_function(U[90:120]) if cls is ESNClassifier else estimator.predict(U[90:120])
    np.testing.assert_array_equal(outputs.squeeze(), expected)
