"""The multiplier method, as a component and as a function."""

import numpy as np
import pytest
import scipy.optimize
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim import layers
from neurosim.layers import Constraint, Multipliers, minimize


def compute_squared_norm(x):
    return x @ x, 2 * x


def get_first_element(x):
    return x[0], np.eye(len(x))[0]


@pytest.mark.parametrize("damping", [0, 1])
@pytest.mark.parametrize(
    ("kind", "epsilon", "start", "end", "multiplier"),
    [("max", 1, 3, 0, 0), ("max", -1, 3, -1, 2), ("min", 1, -3, 1, 2), ("min", -1, -3, 0, 0), ("equal", 1, 3, 1, -2)],
)
def test_each_constraint_kind_converges_from_an_infeasible_start(kind, epsilon, start, end, multiplier, damping):
    x0 = np.array([float(start)])
    solution = minimize(
        compute_squared_norm,
        x0,
        {"x": (get_first_element, Constraint(kind, epsilon, damping=damping))},
        learning_rate=0.05,
    )
    assert solution.converged
    assert (solution.x[0], solution.multipliers["x"], solution.violations["x"]) == pytest.approx(
        (end, multiplier, 0), abs=1e-6
    )
    assert x0 == start


@given(st.integers(0, 10**6))
def test_minimize_agrees_with_slsqp_on_convex_problems(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 8)
    A = rng.normal(size=(n, n)) / n**0.5
    minimiser = 2 * rng.normal(size=n)
    feasible_point = 0.3 * rng.normal(size=n)
    H = A @ A.T + 0.5 * np.eye(n)
    a, b = np.linalg.qr(rng.normal(size=(n, 2)))[0].T

    def compute_objective(x):
        return (x - minimiser) @ H @ (x - minimiser) / 2, H @ (x - minimiser)

    constraints = {
        "ball": (compute_squared_norm, Constraint("max", feasible_point @ feasible_point + 1, weight=0.5)),
        "plane": (lambda x: (a @ x, a), Constraint("equal", a @ feasible_point)),
        "side": (lambda x: (b @ x, b), Constraint("min", b @ feasible_point - 0.1, weight=2)),
    }
    scipy_constraints = [
        {
            "type": "eq" if c.kind == "equal" else "ineq",
            "fun": lambda x, f=f, c=c: (f(x)[0] - c.epsilon) * (-1 if c.kind == "max" else 1),
        }
        for f, c in constraints.values()
    ]
    expected = scipy.optimize.minimize(
        compute_objective, feasible_point, jac=True, method="SLSQP", constraints=scipy_constraints, tol=1e-12
    )
    solution = minimize(
        compute_objective,
        rng.normal(size=n),
        constraints,
        learning_rate=0.04,
        multiplier_learning_rate=0.2,
        tolerance=1e-7,
    )
    assert solution.converged
    np.testing.assert_allclose(solution.x, expected.x, atol=1e-4)
    assert solution.fun == pytest.approx(expected.fun, abs=1e-5)


def test_weighted_terms_adam_and_an_infeasible_problem():
    terms = {"near 0": (compute_squared_norm, 1.0), "near 4": (lambda x: compute_squared_norm(x - 4), 3.0)}
    solution = minimize(terms, 0, method="adam", learning_rate=0.1)
    assert (solution.x[0], solution.fun, solution.values["near 4"]) == pytest.approx((3, 12, 1))
    infeasible = {"low": (get_first_element, Constraint("max", 0)), "high": (get_first_element, Constraint("min", 1))}
    solution = minimize(compute_squared_norm, [0], infeasible, max_steps=500)
    assert (solution.converged, solution.steps) == (False, 500)
    assert solution.violations["low"] + solution.violations["high"] == pytest.approx(1)


@ns.kernel
def compiled_squared_norm(x):
    return (x * x).sum(), 2 * x


@ns.kernel
def compiled_corner_element(x):
    gradient = np.zeros_like(x)
    gradient[0, 1] = 1
    return x[0, 1], gradient


def test_kernels_and_python_functions_give_the_same_result():
    compiled, interpreted = (
        minimize(
            compute_objective,
            np.ones((2, 3)),
            {"corner": (constraint_function, Constraint("min", 2))},
            learning_rate=0.05,
        )
        for compute_objective, constraint_function in [
            (compiled_squared_norm, compiled_corner_element),
            (compiled_squared_norm.py_func, compiled_corner_element),
        ]
    )
    assert compiled.steps == interpreted.steps
    np.testing.assert_allclose([compiled.x, interpreted.x], [[[0, 2, 0], [0, 0, 0]]] * 2, atol=1e-6)


class Terms(ns.Component):
    u: ns.Input
    size: ns.Output
    mean: ns.Output
    unused: ns.Output

    def __init__(self):
        self.u = np.zeros(2)
        self.size = 0.0
        self.mean = 0.0
        self.unused = 0.0
        self.grad_unused = 1.0

    def step(self):
        self.size, self.mean, self.unused = (self.u**2).sum(), self.u.mean(), self.u[0]

    def backward(self):
        self.grad_u[:] = 2 * self.grad_size * self.u + self.grad_mean / 2
        self.grad_u[0] += self.grad_unused


def build_interval_problem(start):
    net = ns.Network()
    net.add("p", layers.Parameter(start))
    net.add("terms", Terms())
    layers.chain(net, "p", "terms")
    interval = {"low": Constraint("min", 1, weight=2), "high": {"kind": "max", "epsilon": 2, "damping": 3}}
    Multipliers({"terms.size": 0.5}, interval, learning_rate=0.05).attach(
        net, sources=dict.fromkeys(interval, "terms.mean")
    )
    return net


@pytest.mark.parametrize(
    "optimiser",
    [layers.SGD("p.x", learning_rate=0.05, momentum=0.5), layers.Adam("p.x", learning_rate=0.05, beta1=0.5)],
)
def test_any_optimiser_descends_while_the_multipliers_are_recorded(optimiser):
    net = build_interval_problem([5.0, 3.0])
    net.add("optimiser", optimiser)
    trace = ns.Scheduler(net).run(1500, record=["multipliers.multipliers", "multipliers.violations"])
    np.testing.assert_allclose(net["p"].x, 1, atol=1e-3)
    np.testing.assert_allclose(trace["multipliers.violations"][0], [0, 2])
    np.testing.assert_allclose(trace["multipliers.multipliers"][[0, -1]], [[0, 0.1], [1, 0]], atol=1e-3)


@pytest.mark.parametrize("start", [-1.0, 1.1, 1.9, 4.0])
def test_the_gradient_is_that_of_the_objective_on_each_side_of_a_bound(start):
    net = build_interval_problem([start, start])
    net["multipliers"].multipliers = 0.4
    net.remove("terms")
    assert layers.check_gradients(net["multipliers"], {"u": [start] * 3})["u"] < 1e-7


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Constraint("less", 1), "Choose from"),
        (lambda: Constraint("max", 1, damping=-1), "damping"),
        (lambda: Multipliers({"a": 1}, {"b": {"type": "max"}}), "needs a Constraint"),
        (lambda: Multipliers({"terms.sise": 1}).attach(build_interval_problem([0, 0]), "m"), "Did you mean 'size'"),
        (lambda: Multipliers({"p.x": 1}).attach(build_interval_problem([0, 0]), "m"), "one float"),
        (lambda: Multipliers({"a": 1}).prepare(), "attach"),
        (lambda: minimize(lambda x: x @ x, [1, 2]), r"return \(value, gradient\)"),
        (lambda: minimize(lambda x: (0.0, 1.0), [1, 2]), "gradient of 'fun' has shape"),
        (lambda: minimize(compute_squared_norm, [1], {"c": get_first_element}), "pair"),
        (lambda: minimize(lambda x: (np.nan, x), [1]), "at x0"),
        (lambda: minimize(lambda x: (0.0, x), [1], learning_rate=50), "diverged"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ns.NeurosimError, match=message):
        invalid_call()
