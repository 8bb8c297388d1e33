"""Sources, optimisers and complete training runs."""

import copy

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim import layers
from tests.layers.test_gradients import Gain

RNG = np.random.default_rng(0)
INPUTS = RNG.normal(size=(203, 2))
LABELS = INPUTS[:, 0] * INPUTS[:, 1] > 0


def build_classifier(**options):
    mlp = layers.MLP([2, 16, 16, 1], dtype=np.float32, rng=0)
    options = options or {"batch": 32}
    return layers.supervised(
        mlp, INPUTS, LABELS, loss="binary_cross_entropy", optimiser=layers.Adam(learning_rate=0.02), rng=0, **options
    )


def test_an_mlp_learns_exclusive_or_in_float32():
    net = build_classifier()
    trace = ns.Scheduler(net).run(400, record=["loss.loss", "model.grad_W"])
    test_inputs = np.random.default_rng(1).normal(size=(1000, 2))
    logits = net["model"].predict(test_inputs)
    assert np.mean((logits[:, 0] > 0) == (test_inputs.prod(axis=1) > 0)) > 0.95
    assert logits.dtype == trace["model.grad_W"].dtype == np.float32


def test_compiled_interpreted_and_split_training_runs_agree():
    unsplit, split, interpreted = build_classifier(), build_classifier(), build_classifier()
    ns.Scheduler(unsplit).run(20)
    ns.Scheduler(interpreted, compiled=False).run(20)
    sim = ns.Scheduler(split)
    sim.run(9)
    sim = copy.deepcopy(sim)
    sim.run(11)
    np.testing.assert_array_equal(sim.network["model"].W, unsplit["model"].W)
    np.testing.assert_allclose(interpreted["model"].W, unsplit["model"].W, atol=1e-4)


@pytest.mark.parametrize("options", [{"batch": 50}, {"groups": RNG.choice(list("abcde"), 203)}])
def test_an_epoch_has_each_sample_once_and_padding_has_no_effect(options):
    net = build_classifier(**options)
    sim, data, model = ns.Scheduler(net), net["data"], net["model"]
    epochs = []
    for _ in range(2):
        epochs.append([])
        for _ in range(data.batches):
            before = copy.deepcopy(model)
            sim.step()
            indices = data.index[: data.rows]
            epochs[-1] += indices.tolist()
            assert len(set(options.get("groups", np.zeros(203))[indices])) == 1
            logits = before.predict(INPUTS[indices])
            before.backpropagate(INPUTS[indices], (1 / (1 + np.exp(-logits)) - LABELS[indices, None]) / len(indices))
            np.testing.assert_allclose(model.grad_W, before.grad_W, atol=1e-6)
        assert data.finished
    assert sorted(epochs[0]) == sorted(epochs[1]) == list(range(203))
    assert (epochs[0] != epochs[1], data.epoch) == (True, 2)


def record_descent(optimiser, ticks):
    """The trajectory of two parameters under a loss whose gradient equals the parameters."""
    net = ns.Network()
    net.add("p", layers.Parameter([[3.0, -4.0]]))
    net.add("loss", layers.SquaredError(2))
    net.add("optimiser", optimiser)
    layers.chain(net, "p", "loss")
    return ns.Scheduler(net, compiled=False).run(ticks, record=["p.x", "optimiser.current_learning_rate"])


def test_sgd_and_adam_follow_their_equations():
    p, q, v, m, s = np.array([3.0, -4.0]), np.array([3.0, -4.0]), 0, 0, 0
    for t in range(1, 31):
        v = 0.8 * v + p * min(1, 2 / np.linalg.norm(p)) + 0.1 * p
        p = p - 0.05 * v
        m, s = 0.9 * m + 0.1 * q, 0.999 * s + 0.001 * q**2
        q = q - 0.05 * (m / (1 - 0.9**t) / (np.sqrt(s / (1 - 0.999**t)) + 1e-8) + 0.1 * q)
    sgd = layers.SGD("p.x", learning_rate=0.05, momentum=0.8, weight_decay=0.1, clip=2)
    np.testing.assert_allclose(record_descent(sgd, 30)["p.x"][-1, 0], p, rtol=1e-12)
    np.testing.assert_allclose(
        record_descent(layers.Adam("p.x", learning_rate=0.05, weight_decay=0.1), 30)["p.x"][-1, 0], q, rtol=1e-12
    )


@pytest.mark.parametrize(
    ("options", "factors"),
    [
        ({"schedule": "linear", "steps": 4}, [1, 0.75, 0.5, 0.25, 0, 0]),
        ({"schedule": "cosine", "steps": 3}, [1, 0.75, 0.25, 0, 0, 0]),
        ({"schedule": lambda progress: 0.25**progress, "steps": 2}, [1, 0.5, 0.25, 0.25, 0.25, 0.25]),
        ({"schedule": [0, 1, 0.5], "steps": 4}, [0, 0.5, 1, 0.75, 0.5, 0.5]),
        ({"warmup": 4}, [0.25, 0.5, 0.75, 1, 1, 1]),
    ],
)
def test_schedules_give_their_learning_rates(options, factors):
    rates = record_descent(layers.SGD("p.x", learning_rate=0.1, **options), 6)["optimiser.current_learning_rate"]
    np.testing.assert_allclose(rates, 0.1 * np.array(factors), atol=1e-15)


def test_a_layer_that_is_not_learning_is_frozen_and_still_passes_gradients():
    stack = [layers.Dense(2, 3, activation="tanh", rng=0), layers.Dense(3, 2, rng=1)]
    net = layers.supervised(stack, INPUTS, LABELS, loss="cross_entropy", optimiser=layers.Adam(weight_decay=1), rng=0)
    before, stack[1].learning = [layer.W.copy() for layer in stack], False
    sim = ns.Scheduler(net, compiled=False)
    sim.run(5)
    assert (before[0] != stack[0].W).all()
    assert (before[1] == stack[1].W).all()
    stack[1].learning = True
    sim.step()  # The size of Adam's first update of a parameter is the learning rate, at any tick.
    np.testing.assert_allclose(np.abs(stack[1].W - 0.999 * before[1]), 0.001, rtol=1e-4)


def test_a_diverging_run_raises():
    net = layers.supervised(layers.Dense(2, 2, rng=0), INPUTS, INPUTS, optimiser=layers.SGD(learning_rate=1e3), rng=0)
    with pytest.raises(ns.NonFiniteError):
        ns.Scheduler(net).run(1000)


class Absolute(layers.Loss):
    def value(self, u, target):
        return np.abs(u - target).mean()

    def gradient(self, u, target):
        return np.sign(u - target) / u.size


def test_a_users_layer_and_loss_are_compiled_trained_and_saved(tmp_path):
    gain, adam = Gain(2), layers.Adam("model.W", learning_rate=0.1, schedule="linear", steps=300)
    ns.Scheduler(layers.supervised(gain, INPUTS, INPUTS * [3, -2], loss=Absolute(2), optimiser=adam, rng=0)).run(300)
    ns.save(gain, tmp_path / "gain.npz")
    np.testing.assert_allclose(ns.load(tmp_path / "gain.npz").predict([[1, 1]]), [[3, -2]], atol=0.01)


class Owner(ns.Component, compiled=False):
    def __init__(self):
        self.mlp, self.rng = layers.MLP([2, 1], rng=0), np.random.default_rng(0)

    def step(self):
        u = INPUTS[: self.rng.integers(20, 200)]
        self.mlp.backpropagate(u, (self.mlp.predict(u) - u @ [[3], [-2]]) / len(u))


def test_a_python_component_trains_a_nested_layer_on_any_row_count():
    net = ns.Network()
    owner = net.add("owner", Owner())
    net.add("optimiser", layers.SGD(["owner.mlp.W", "owner.mlp.b"], learning_rate=0.3))
    ns.Scheduler(net).run(100)
    np.testing.assert_allclose(owner.mlp.W, [3, -2], atol=1e-6)


@pytest.mark.parametrize("compiled", [True, False])
def test_an_inactive_layer_is_not_updated_with_its_stale_gradient(compiled, tmp_path):
    net = ns.Network()
    for name, every in ("fast", 1), ("slow", 3):
        inner = ns.Network()
        inner.add("p", layers.Parameter([[3.0, -4.0]]))
        inner.add("loss", layers.SquaredError(2))
        layers.chain(inner, "p", "loss")
        net.add(name, inner, every=every)
    net.add("optimiser", layers.Adam("*.p.x", learning_rate=0.1, weight_decay=0.1))
    sim = ns.Scheduler(net, compiled=compiled)
    trace = sim.run(12, record=["fast.p.x", "slow.p.x"])
    np.testing.assert_array_equal(trace["slow.p.x"], np.repeat(trace["fast.p.x"].values[:4], 3, axis=0))
    sim.reset()
    sim.run(4)
    sim.save(tmp_path / "run.npz")
    for instance in ns.load(tmp_path / "run.npz"), copy.deepcopy(sim), sim:
        instance.run(5)
        instance.network["slow.p"].learning = False
        instance.run(3)
        np.testing.assert_allclose(instance.network["slow.p"].x, trace["fast.p.x"][2], rtol=1e-14)


def test_a_loss_may_not_average_over_padding():
    def build_network(batch):
        net = ns.Network()
        net.add("data", layers.Minibatches(INPUTS, INPUTS + 1, batch=batch))
        net.add("loss", layers.SquaredError(2, batch=batch))
        net.connect("data.x", "loss.u")
        net.connect("data.target", "loss.target")
        return net

    ns.Scheduler(build_network(29), compiled=False)  # 29 divides the number of samples.
    with pytest.raises(ValueError, match=r"connect\('data.rows', 'loss.rows'\)"):
        ns.Scheduler(net := build_network(50), compiled=False)
    net.connect("data.rows", "loss.rows")
    np.testing.assert_allclose(ns.Scheduler(net, compiled=False).run(5, record="loss.loss")["loss.loss"], 1)


def test_the_default_optimiser_finds_parameters_under_any_name():
    gain = Gain(2)
    gain.offset, gain.grad_offset = np.zeros(1), np.ones(1)
    ns.Scheduler(layers.supervised(gain, INPUTS, INPUTS), compiled=False).step()
    assert gain.offset == pytest.approx(-0.001)
    with pytest.raises(ValueError, match="nothing to train"):
        layers.supervised(layers.Activation(2), INPUTS, INPUTS)


@pytest.mark.parametrize(
    ("sizes", "loss", "message"),
    [([3, 2], "squared", "inputs have 2 .* model takes 3"), ([2, 2], "cross_entropy", "targets have 2 .* takes 1")],
)
def test_a_width_mismatch_between_data_and_model_is_reported(sizes, loss, message):
    with pytest.raises(ValueError, match=message):
        layers.supervised(layers.MLP(sizes), INPUTS, INPUTS, loss=loss)


def test_a_data_frame_may_mix_numeric_dtypes():
    frame = pd.DataFrame({"real": [0.5, 1.5], "dummy": [True, False], "count": pd.array([2, 3], "Int64")})
    assert layers.Minibatches(frame, batch=2).inputs.tolist() == [[0.5, 1, 2], [1.5, 0, 3]]
    with pytest.raises(TypeError, match="must contain numbers"):
        layers.Minibatches(frame.assign(name=["1", "2"]), batch=2)


@pytest.mark.parametrize("threads", [1, 2])
def test_an_optimiser_updates_each_weight_of_a_wide_layer_once(threads):
    rng, mlp = np.random.default_rng(0), layers.MLP([523, 401, 1], rng=0)
    net = layers.supervised(
        mlp, rng.normal(size=(2, 523)), np.ones(2), optimiser=layers.SGD(learning_rate=0.1), batch=2, rng=0
    )
    before = mlp.W.copy()
    with ns.threads(threads):
        ns.Scheduler(net).step()
    np.testing.assert_allclose(mlp.W, before - 0.1 * mlp.grad_W, atol=1e-14)
    assert net["optimiser"].gradient_norm == pytest.approx(np.linalg.norm([*mlp.grad_W, *mlp.grad_b]))
