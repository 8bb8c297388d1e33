"""Every layer and loss against its formula and against finite differences."""

import numpy as np
import pytest
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim import layers
from neurosim.layers import check_gradients

FUNCTIONS = {"relu": lambda h: np.maximum(h, 0), "tanh": np.tanh, "logistic": scipy.special.expit, "identity": np.array}


def step_once(component, **inputs):
    net = ns.Network()
    net.add("subject", component)
    for name, value in inputs.items():
        setattr(component, name, value)
    ns.Scheduler(net, compiled=False).step()
    return component


@given(
    st.lists(st.integers(1, 20), min_size=2, max_size=5),
    st.sampled_from(list(FUNCTIONS)),
    st.sampled_from([0, 1, 7, 256, 257, 700]),
)
def test_mlp_outputs_and_gradients_are_correct_for_any_row_count(sizes, activation, rows):
    rng = np.random.default_rng(rows)
    mlp = layers.MLP(sizes, activation=activation, rng=rng)
    mlp.b = rng.normal(size=mlp.b.shape)
    u, grad_x = rng.normal(size=(rows, sizes[0])), rng.normal(size=(rows, sizes[-1]))
    expected = u
    for W, b in mlp.layers[:-1]:
        expected = FUNCTIONS[activation](expected @ W.T + b)
    np.testing.assert_allclose(mlp.predict(u), expected @ mlp.layers[-1][0].T + mlp.layers[-1][1], atol=1e-12)
    grad_u = mlp.backpropagate(u, grad_x)
    for values, gradient in (u, grad_u), (mlp.W, mlp.grad_W), (mlp.b, mlp.grad_b):
        direction, before = rng.normal(size=values.shape), mlp.predict(u)
        values += 1e-8 * direction
        slope = np.sum((mlp.predict(u) - before) * grad_x) / 1e-8
        assert np.sum(gradient * direction) == pytest.approx(slope, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("component", "fields"),
    [
        (layers.Dense(3, 4, activation="tanh", batch=5, rng=0), "u W b"),
        (layers.Dense(9, 6, activation="logistic", q=0.6, batch=5, rng=0), "u W b"),
        (layers.Dense(3, 2, q=0.5, bias=False, batch=5, dtype=np.float32, rng=0), "u W b"),
        (layers.MLP([3, 8, 5, 2], batch=300, rng=0), "u W b"),
        (layers.Activation(3, activation="tanh", batch=2), "u"),
        (layers.SquaredError(3, batch=4), "u"),
        (layers.BinaryCrossEntropy(2, positive_weight=3, batch=4), "u"),
        (layers.CrossEntropy(3, batch=4), "u"),
    ],
    ids=lambda item: type(item).__name__,
)
def test_gradients_match_finite_differences(component, fields):
    assert set(check_gradients(component, {"rows": component.rows - 1})) == set(fields.split())
    assert not component.u.any()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    ("sizes", "rows"),
    [([37, 70, 49, 17, 3], 3001), ([5, 600, 300, 2], 1100), ([90, 90, 1], 3), ([3, 9001, 19], 1), ([7, 523, 401], 31)],
)
def test_mlp_gradients_match_numpy_for_any_thread_count(sizes, rows, dtype):
    rng, mlp = np.random.default_rng(0), layers.MLP(sizes, activation="tanh", dtype=dtype, rng=0)
    activity, grad_x = [rng.normal(size=(rows, sizes[0]))], rng.normal(size=(rows, sizes[-1]))
    for W, _ in mlp.layers[:-1]:
        activity.append(np.tanh(activity[-1] @ W.T))
    delta, grad_W, grad_b = grad_x, [], []
    for (W, _), layer_input in zip(mlp.layers[::-1], activity[::-1], strict=True):
        grad_W, grad_b = [*(delta.T @ layer_input).ravel(), *grad_W], [*delta.sum(0), *grad_b]
        delta = delta @ W * (1 if layer_input is activity[0] else 1 - layer_input**2)
    expected = np.concatenate([(activity[-1] @ mlp.layers[-1][0].T).ravel(), delta.ravel(), grad_W, grad_b])
    results = []
    for thread_count in 1, 2:
        with ns.threads(thread_count):
            x, grad_u = mlp.predict(activity[0]), mlp.backpropagate(activity[0], grad_x)
        results.append(np.concatenate([x.ravel(), grad_u.ravel(), mlp.grad_W, mlp.grad_b]))
        np.testing.assert_allclose(results[-1], expected, atol=3e3 * np.finfo(dtype).eps)
    stepped_mlp = step_once(
        mlp.resize(rows + 9),
        u=np.pad(activity[0], ((0, 9), (0, 0))).astype(dtype),
        rows=rows,
        grad_x=np.pad(grad_x, ((0, 9), (0, 0))).astype(dtype),
    )
    # This pass uses the cached activations.
    np.testing.assert_allclose(stepped_mlp.grad_W, grad_W, atol=3e3 * np.finfo(dtype).eps)
    assert (max(sizes) > 100 and rows > 32) or np.array_equal(*results)  # Wide layers use BLAS.


def test_a_deep_mlp_predicts():
    assert layers.MLP([64] * 12, rng=0).predict(np.ones((2, 64))).shape == (2, 64)


def test_gradients_flow_through_branches():
    rng, net = np.random.default_rng(0), ns.Network()
    net.add("data", layers.Minibatches(rng.normal(size=(9, 3)), rng.normal(size=(9, 2)), batch=4, rng=0))
    net.add("trunk", layers.Dense(3, 2, activation="tanh", q=0.7, batch=4, rng=1))
    net.add("branch", layers.MLP([2, 5, 2], activation="tanh", batch=4, rng=2))
    net.add("loss", layers.SquaredError(2, batch=4))
    layers.chain(net, "data", "trunk", "branch", "loss")
    layers.chain(net, "data", "trunk", "loss")
    assert len(net.connections) == 8
    assert set(check_gradients(net)) == {"trunk.W", "trunk.b", "branch.W", "branch.b"}


class Gain(layers.Layer):
    def __init__(self, size, error=0.0):
        super().__init__(size, size, batch=3)
        self.W, self.grad_W, self.error = np.ones(size), np.zeros(size), error

    def value(self, u):
        return self.W * u

    def gradient(self, u, grad_x):
        self.grad_W[:] = (u * grad_x).sum(axis=0)
        self.grad_W[-1] *= 1 + self.error
        return self.W * grad_x


@pytest.mark.parametrize(("size", "location"), [(2, r"W\[1\]"), (50, "W along")])
def test_check_gradients_detects_a_small_error_in_one_element(size, location):
    assert max(check_gradients(Gain(size)).values()) < 1e-7
    with pytest.raises(layers.GradientError, match=location):
        check_gradients(Gain(size, 0.01))
    with pytest.raises(ValueError, match="nothing to check"):
        check_gradients(layers.Minibatches([1, 2], batch=1))


def test_losses_match_their_formulas_for_large_logits():
    u, t = np.array([[-2.0, 0.5], [900, -900]]), np.array([[1, 0.25], [0, 0]])
    assert step_once(layers.SquaredError(2, batch=2), u=u, target=t).loss == pytest.approx(np.mean((u - t) ** 2))
    binary = -2 * t * scipy.special.log_expit(u) - (1 - t) * scipy.special.log_expit(-u)
    loss = step_once(layers.BinaryCrossEntropy(2, positive_weight=2, batch=2), u=u, target=t).loss
    assert loss == pytest.approx(binary.mean())
    loss = step_once(layers.CrossEntropy(2, batch=2), u=u, target=[[0], [1]]).loss
    assert loss == pytest.approx(-np.trace(scipy.special.log_softmax(u, axis=1)) / 2)
    assert step_once(layers.SquaredError(2, batch=2), u=u, rows=0).loss == 0


def test_synapses_fail_independently_for_each_sample_and_tick():
    dense = step_once(layers.Dense(5, 4, q=0.3, batch=4000, rng=0), u=np.random.default_rng(0).normal(size=(4000, 5)))
    masks = np.array([dense.mask(i) for i in range(4000)])
    np.testing.assert_allclose(dense.x, np.einsum("nij,ij,nj->ni", masks, dense.W, dense.u) / 0.3, atol=1e-12)
    assert np.abs(masks.mean(axis=0) - 0.3).max() < 0.03
    next_masks = np.array([step_once(dense).mask(0), *(dense.mask(i) for i in range(1, 4000))])
    draws = np.concatenate([masks, np.roll(masks, 1, axis=0), next_masks], axis=1).reshape(4000, -1)
    assert np.abs(np.corrcoef(draws.T) - np.eye(60)).max() < 0.08
    np.testing.assert_allclose(dense.predict(dense.u), dense.u @ dense.W.T, atol=1e-12)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: layers.Dense(2, 3, q=0), "q must"),
        (lambda: layers.Dense(2, 3, weights=np.ones((2, 3))), r"must have shape \(3, 2\)"),
        (lambda: layers.MLP([2, 3], activation="rleu"), "Did you mean 'relu'"),
        (lambda: layers.MLP([2]), "at least the inputs"),
        (lambda: layers.MLP([2, 3]).predict(np.ones((4, 3))), r"\(rows, 2\)"),
        (lambda: layers.MLP([2, 3]).predict([[1, np.nan]]), "finite"),
        (lambda: layers.MLP([2, 3]).backpropagate(np.ones((4, 2)), np.ones((5, 3))), "grad_x has shape"),
        (lambda: step_once(layers.MLP([2, 3]), W=np.ones(5)), "W has shape"),
        (lambda: step_once(layers.Dense(2, 3), b=np.ones(5)), "b has shape"),
        (lambda: step_once(layers.Dense(2, 3), rows=2), "resize"),
        (lambda: step_once(layers.CrossEntropy(3), target=3), "not a class"),
        (lambda: step_once(layers.BinaryCrossEntropy(), target=-1), "between 0 and 1"),
        (lambda: layers.Minibatches([1, 2], [1], batch=1), "2 rows of inputs, but 1"),
        (lambda: setattr(layers.Dense(2, 3), "q", 1.5), "q must"),
        (lambda: setattr(layers.Adam(), "beta2", 1.0), "beta2 must"),
        (lambda: setattr(layers.SGD(), "learning_rate", -1), "learning_rate must"),
        (lambda: layers.Adam(schedule="linear"), "steps"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ValueError, match=message):
        invalid_call()
