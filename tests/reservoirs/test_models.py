import copy
import itertools
import tracemalloc
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim.reservoirs import ESN, NVAR, Monomials, Reservoir, Ridge, memory_curve, nmse, nrmse, valid_prediction_time
from neurosim.testing import check_component
from tests.reservoirs.test_readouts import solve_ridge_by_svd

RNG = np.random.default_rng(0)
U, Y = RNG.normal(size=(2, 300, 2))
WAVE = 0.5 * np.sin(np.arange(700) / 4)


def compute_reference_features(esn, u, teacher=None):
    """The features from the zero state, in plain NumPy."""
    r, x, rows = esn.reservoir, np.zeros(len(esn.reservoir.x)), []
    for t, row in enumerate(u):
        feedback_drive = r.feedback_weights @ teacher[t - 1] if t and teacher is not None else 0
        x = x + r.leak * (np.tanh(r.weights @ x + r.input_weights @ row + feedback_drive + r.bias) - x)
        rows.append(np.r_[x, row])
    return np.array(rows)


def test_fit_is_ridge_regression_on_teacher_forced_states_of_unequal_series():
    slices = [slice(0, 100), slice(100, 130), slice(130, 300)]
    esn = ESN(25, leak=0.6, feedback_scaling=0.3, ridge=0.01, rng=0).fit(
        [U[rows] for rows in slices], [Y[rows] for rows in slices], 7
    )
    z = [compute_reference_features(esn, U[rows], Y[rows]) for rows in slices]
    weights, intercept = solve_ridge_by_svd(
        np.vstack([s[7:] for s in z]), np.vstack([Y[rows][7:] for rows in slices]), 0.01
    )
    np.testing.assert_allclose(esn.readout.weights, weights, atol=1e-8)
    for actual, rows in zip(esn.predict([U[rows] for rows in slices], [Y[rows] for rows in slices]), z, strict=True):
        np.testing.assert_allclose(actual, rows @ weights.T + intercept, atol=1e-8)


def test_state_continues_after_fit_and_across_split_calls():
    esn = ESN(25, rng=0).fit(U[:200], Y[:200])
    np.testing.assert_allclose(
        esn.predict(U[200:]), esn.readout.predict(compute_reference_features(esn, U)[200:]), atol=1e-9
    )
    unsplit = ESN(25, feedback_scaling=0.1, ridge=1, rng=0).fit(U, Y)
    split = copy.deepcopy(unsplit)
    np.testing.assert_array_equal(unsplit.predict(U[:40]), np.vstack([split.predict(U[:20]), split.predict(U[20:40])]))
    np.testing.assert_array_equal(unsplit.generate(40), np.vstack([split.generate(20), split.generate(20)]))


def test_generation_continues_the_targets_and_equals_a_delayed_self_connection():
    esn, net = ESN(50, ridge=1e-9, rng=0).fit(WAVE[:499], WAVE[1:500], 100), ns.Network()
    net.add("esn", copy.deepcopy(esn))
    net.connect("esn.x", "esn.u", delay=1)
    generated = esn.generate(200)
    np.testing.assert_allclose(generated, WAVE[500:], atol=1e-4)
    np.testing.assert_array_equal(ns.Scheduler(net).run(200, record="esn.x")["esn.x"][:, 0], generated)


def test_feedback_alone_makes_an_oscillator():
    esn = ESN(
        100, spectral_radius=0.8, bias_scaling=0, feedback_scaling=1, output_activation="tanh", ridge=1e-10, rng=0
    )
    assert np.square(esn.fit(None, WAVE[:300], 100).generate(50) - WAVE[300:350]).mean() < 1e-10


@pytest.mark.parametrize("count", [5, 40])
@pytest.mark.parametrize("shape", [(1, 5), (5,), ()])
def test_one_label_per_sequence(count, shape):
    u, labels = RNG.normal(size=(count, 8, 2)), RNG.normal(size=(count, *shape))
    esn = ESN(100, rng=0).fit(u, labels)
    np.testing.assert_allclose(esn.predict(u), labels.reshape(count, *shape[-1:]), atol=1e-3)
    ragged = [u[0, :3], *u]
    expected = esn.readout.predict([compute_reference_features(esn, s)[-1] for s in ragged])
    np.testing.assert_allclose(esn.predict(ragged).reshape(expected.shape), expected, atol=1e-9)


def test_validation_scores_each_ridge_on_the_last_rows_and_then_fits_all():
    y, ridges = U[:, :1] + 0.5 * Y[:, :1], [1e-12, 10, 1e5]
    esn = ESN(80, ridge=ridges, rng=0).fit(U, y, 50)
    z = compute_reference_features(esn, U)
    fits = [solve_ridge_by_svd(z[50:250], y[50:250], ridge) for ridge in ridges]
    np.testing.assert_allclose(esn.validation_errors, [np.square(z[250:] @ w.T + c - y[250:]).mean() for w, c in fits])
    assert esn.chosen_ridge == 10
    np.testing.assert_allclose(esn.readout.weights, solve_ridge_by_svd(z[50:], y[50:], 10)[0], atol=1e-10)


@pytest.mark.filterwarnings("error")
def test_an_underdetermined_fit_is_regularised_and_keeps_float32():
    esn = ESN(100, dtype=np.float32, rng=0).fit(U[:50], Y[:50])
    assert esn.predict(U).dtype == np.float32
    assert abs(esn.readout.weights).max() < 100


def test_lists_and_pandas_objects_are_equivalent_to_arrays():
    def fit_and_predict(u, y):
        return ESN(10, rng=0).fit(u, y).predict(u)

    expected = fit_and_predict(U, Y[:, 0])
    frame = pd.DataFrame(U, index=np.arange(300)[::-1])
    for u, y in (U.tolist(), Y[:, 0].tolist()), (frame, pd.Series(Y[:, 0])), (frame.astype("Float64"), tuple(Y[:, 0])):
        np.testing.assert_allclose(fit_and_predict(u, y), expected, atol=1e-9)
    ragged = fit_and_predict([[1, 2, 3], [4, 5]], [pd.Series([0, 1, 0]), np.array([1, 1])])
    assert [outputs.shape for outputs in ragged] == [(3,), (2,)]


def test_noise_acts_only_in_the_fit():
    noisy = ESN(10, noise=0.1, rng=0).fit(U, Y)
    assert not np.allclose(noisy.readout.weights, ESN(10, rng=0).fit(U, Y).readout.weights)
    np.testing.assert_array_equal(*noisy.predict([U, U]))


def test_memory_does_not_grow_with_length():
    u, esn, peaks = RNG.normal(size=200_000), ESN(60, rng=0).fit(WAVE, WAVE), []
    for length in 20_000, 200_000:
        tracemalloc.start()
        esn.fit(u[:length], u[:length])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda esn: ESN(5).predict(U), "call fit first"),
        (lambda esn: ESN(5).fit(None, Y), "neither input nor feedback"),
        (lambda esn: esn.fit(U, Y[:9]), "300 steps, but y has 9"),
        (lambda esn: esn.fit(U, Y, washout=300), "washout=300 must be less"),
        (lambda esn: esn.fit(U[:, 0], Y), "2 inputs, but the data has 1"),
        (lambda esn: esn.fit(np.zeros((5, 8, 2)), np.zeros((5, 3, 5))), r"\(8, 2\) and y\[0\] has shape \(3, 5\)"),
        (lambda esn: esn.fit(np.zeros((5, 8, 2)), np.zeros((5, 8))), "per step or a label per sequence"),
        (lambda esn: esn.fit([WAVE, WAVE], [WAVE, WAVE]), "steps or series"),
        (lambda esn: esn.fit(pd.DataFrame({"day": ["Mon"], "v": [1]}), [1]), "only numbers"),
        (lambda esn: esn.predict([[0, np.nan]]), r"u\[0, 1\] is nan"),
        (lambda esn: esn.predict(WAVE), r"shape \(time, 2\)"),
        (lambda esn: esn.generate(3), "maps 2 inputs to 1 outputs"),
    ],
)
def test_invalid_calls_are_reported_and_leave_the_model_unchanged(call, message):
    esn = ESN(5, rng=0).fit(U, Y[:, 0])
    expected = copy.deepcopy(esn).predict(U)
    with pytest.raises(ns.NeurosimError, match=message):
        call(esn)
    np.testing.assert_array_equal(esn.predict(U), expected)


def test_monomials_are_every_product_of_the_taps_once():
    net = ns.Network()
    net.add("m", Monomials(2, taps=2, order=3, stride=3))
    z = ns.Scheduler(net).run(inputs={"m.u": U[:9]}, record="m.x")["m.x"][-1]
    v = np.r_[U[8], U[5]]
    np.testing.assert_allclose(
        z, [np.prod(c) for n in (1, 2, 3) for c in itertools.combinations_with_replacement(v, n)]
    )


def test_nvar_recovers_the_henon_map_and_reports_divergence():
    x = [0.1, 0.2]
    for _ in range(220):
        x.append(1 - 1.4 * x[-1] ** 2 + 0.3 * x[-2])
    model = NVAR(ridge=0).fit(x[:199], x[1:200])
    np.testing.assert_allclose(model.readout.weights[0], [0, 0.3, -1.4, 0, 0], atol=1e-12)
    np.testing.assert_allclose(model.generate(22), x[200:], atol=1e-8)
    model.predict([50.0])
    with pytest.raises(ns.NonFiniteError, match="diverged"):
        model.generate(50)


@pytest.mark.parametrize(
    "make_model",
    [lambda: ESN(8, feedback_scaling=0.2, ridge=1, rng=0).fit(U, Y), lambda: NVAR().fit(U, Y), lambda: Monomials(2)],
)
def test_models_satisfy_the_component_contract(make_model):
    check_component(make_model)


def test_a_format_1_checkpoint_continues():
    saved = ns.load(Path(__file__).with_name("format_1.npz"))
    np.testing.assert_allclose(saved["esn"].generate(30), WAVE[300:330], atol=1e-3)
    np.testing.assert_allclose(saved["nvar"].generate(30), WAVE[300:330], atol=1e-3)
    trace = ns.Scheduler(saved["net"]).run(inputs=saved["inputs"], record="out_*.x")
    np.testing.assert_allclose(trace["out_*.x"], saved["expected"], atol=1e-8)


def test_metrics_match_their_closed_forms():
    truth = np.array([1.0, -1, 1, -1])
    assert (nmse(truth, 0 * truth), nrmse(truth, truth[:, None] + 0.5)) == (1, 0.5)
    assert valid_prediction_time(truth, truth + np.array([0, 0.3, 0.5, 0]), dt=0.5) == 1
    assert valid_prediction_time(truth, truth) == 4
    with pytest.raises(ValueError, match="positive standard deviation"):
        nmse([0.1] * 3, [0] * 3)


def test_the_memory_of_a_linear_delay_line_equals_its_length():
    delay_line = Reservoir(8, topology=np.eye(8, k=-1), spectral_radius=None, activation="identity")
    delay_line.input_weights = np.eye(8, 1)
    np.testing.assert_allclose(memory_curve(delay_line, 12, rng=0), np.arange(1, 13) < 8, atol=0.01)


def test_the_columns_of_data_frames_are_matched_by_name(tmp_path):
    u, y = pd.DataFrame(U, columns=["a", "b"]), pd.DataFrame(Y, columns=["c", "d"])
    reference = ESN(20, rng=0).fit([U, U], [Y, Y])
    ns.save(ESN(20, rng=0).fit([u, u[["b", "a"]]], [y, y[["d", "c"]]]), tmp_path / "esn.npz")
    np.testing.assert_allclose(ns.load(tmp_path / "esn.npz").predict(u[["b", "a"]]), reference.predict(U), atol=1e-9)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_datetime_column_is_rejected(zone):
    frame = pd.DataFrame({"when": pd.date_range("2020", periods=len(U), tz=zone), "a": U[:, 0]})
    with pytest.raises(ValueError, match="column of times"):
        ESN(20).fit(frame, Y)


@pytest.mark.parametrize(
    ("cls", "name"),
    [(Reservoir, name) for name in ("input_scaling", "bias_scaling", "topology")]
    + [(ESN, name) for name in ("size", "links", "dtype", "activation", "output_activation")],
)
def test_assigning_a_constructor_only_parameter_raises(cls, name):
    with pytest.raises(AttributeError, match=r"would have no effect|no setter"):
        setattr(cls(20), name, 1)


def test_a_refit_that_diverges_or_is_interrupted_leaves_the_model_unchanged(monkeypatch):
    nvar, esn = models = NVAR().fit(U, Y), ESN(9, rng=0).fit(U, Y)
    expected = [copy.deepcopy(model).predict(U) for model in models]
    with pytest.raises(ns.NonFiniteError):
        nvar.fit(1e200 * U[:, 0], Y[:, 0])
    monkeypatch.setattr(Ridge, "solve", Mock(side_effect=KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        esn.fit(Y, U[:, 0])
    np.testing.assert_array_equal([model.predict(U) for model in models], expected)


@pytest.mark.parametrize("feedback", [0, 0.3])
@pytest.mark.parametrize("flat", [False, True])
def test_predicting_several_series_equals_predicting_each_separately(feedback, flat):
    rng = np.random.default_rng(0)
    u, series_list = rng.normal(size=(200, 2)), [rng.normal(size=(length, 2)) for length in (1, 40, 7, 300, 9)]
    esn = ESN(37, feedback_scaling=feedback, ridge=0.1, rng=0).fit(u, np.sin(u[:, 0] if flat else u))
    separate_outputs = [esn.reset() or esn.predict(u_i) for u_i in series_list]
    next_outputs = esn.predict(u[:3])
    for count in 1, 3:
        with ns.threads(count):
            for actual, expected in zip(esn.predict(series_list), separate_outputs, strict=True):
                np.testing.assert_array_equal(actual, expected, strict=True)
        np.testing.assert_array_equal(esn.predict(u[:3]), next_outputs)


def test_divergence_in_one_of_several_series_is_reported():
    u = np.random.default_rng(0).normal(size=(5, 20, 1))
    esn = ESN(10, ridge=0.1, rng=0).fit(u, 10 * u)
    u[1, 7] = 1e308
    with pytest.raises(ns.NonFiniteError, match="at step 7"):
        esn.predict(u)
