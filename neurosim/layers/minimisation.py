"""Constrained minimisation of functions by the method of multipliers."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Output
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import Fields
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.errors import BadValueError, InvalidTypeError, NonFiniteError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import (
    check_shape,
    lookup_option,
    validate_finite_array,
    validate_float,
    validate_int,
)
from neurosim.layers.multipliers import Constraint, Multipliers
from neurosim.layers.optimisers import SGD, Adam

#: Takes x, and returns the value and the gradient at x.
Function = Callable[[Array], tuple[float, ArrayLike]]


@dataclasses.dataclass(frozen=True)
class Solution:
    """The result of `minimize`.

    Attributes
    ----------
    x, fun
        The final point, in the shape of `x0` with at least one axis, and the weighted sum of the main terms at it.
    values
        The value of each term at x, by name.
    multipliers, violations
        The multiplier and the violation of each constraint, by name.
    steps, converged
        The number of steps taken, and whether the tolerance was met.
    """

    x: Array
    fun: float
    values: dict[str, float]
    multipliers: dict[str, float]
    violations: dict[str, float]
    steps: int
    converged: bool


class _Point(Component):
    """x, with the values and gradients of the terms at x."""

    values: Output
    grad_values: Array

    def __init__(self, x: Array, term_count: int, tolerance: float) -> None:
        self.x, self.grad_x = x, np.zeros_like(x)
        self.values, self.jacobian = np.zeros(term_count), np.zeros((term_count, *x.shape))
        self.residual = Fields("multipliers.residual")
        self.tolerance = tolerance
        self.converged = False

    def backward(self) -> None:
        gradient, jacobian = self.grad_x.reshape(-1), self.jacobian.reshape((len(self.values), -1))
        max_residual = self.residual[0][0]
        for i in range(len(gradient)):
            gradient[i] = 0
            for k in range(len(jacobian)):
                gradient[i] += self.grad_values[k] * jacobian[k, i]
            max_residual = max(max_residual, abs(gradient[i]))
        self.converged = max_residual <= self.tolerance
        self.learning = not self.converged


class _PythonCall(Component, compiled=False):
    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function

    def step(self) -> None:
        self.function()


class _CompiledCall(Component):
    """Evaluates one term, without leaving the compiled loop."""

    def __init__(self, function: Function, term: int, x: Array) -> None:
        self.function, self.term, self.x, self.gradient = function, term, x, x
        self.point = Fields("point.x", "point.values", "point.jacobian")

    def step(self) -> None:
        x, gradient = self.x.reshape(-1), self.gradient.reshape(-1)
        for i in range(len(x)):
            x[i] = self.point[0][i]
        self.point[1][self.term], self.gradient[:] = self.function(self.x)
        for i in range(len(x)):
            self.point[2][self.term * len(x) + i] = gradient[i]


def _validate_pairs(label: str, pairs: Any, second_name: str) -> dict[str, tuple[Function, Any]]:
    entries = pairs.values() if isinstance(pairs, Mapping) else [None]
    if not all(isinstance(entry, tuple | list) and len(entry) == 2 and callable(entry[0]) for entry in entries):
        raise InvalidTypeError(f"{label} must map each name to a pair (function, {second_name})")
    return dict(pairs)


def _create_evaluator(point: _Point, functions: dict[str, Function]) -> Callable[[], None]:
    x = point.x
    values = point.values
    jacobian = point.jacobian
    terms = list(enumerate(functions.items()))

    def evaluate_terms() -> None:
        for k, (name, function) in terms:
            result = function(x.copy())  # The function may retain or modify its argument.
            try:
                value, gradient = result
            except (TypeError, ValueError):
                raise InvalidTypeError(f"{name!r} must return (value, gradient), not {result!r:.60}") from None
            if getattr(gradient, "shape", None) != x.shape and not np.size(gradient) == x.size == 1:
                check_shape(f"the gradient of {name!r}", gradient, x.shape)
            if not isinstance(value, float):
                if np.size(value) != 1:
                    raise BadValueError(f"the value of {name!r} must be one number, not of shape {np.shape(value)}")
                value = np.asarray(value).item()
            values[k], jacobian[k] = value, gradient

    return evaluate_terms


def minimize(
    fun: Function | Mapping[str, tuple[Function, float]],
    x0: ArrayLike,
    constraints: Mapping[str, tuple[Function, Constraint]] | None = None,
    *,
    learning_rate: float = 0.01,
    multiplier_learning_rate: float | None = None,
    method: Literal["sgd", "adam"] = "sgd",
    options: Mapping[str, Any] | None = None,
    max_steps: int = 100_000,
    tolerance: float = 1e-8,
) -> Solution:
    """Minimise `fun` from `x0` under constraints, by the modified differential method of `Multipliers`.

    Each function takes x and returns its value and gradient, as with SciPy's ``jac=True``. If all of them are
    `ns.kernel` functions, the entire loop is compiled.

    Parameters
    ----------
    fun
        A function, whose term is named "fun"; or pairs (function, weight) by name.
    x0
        The initial point, of any shape.
    constraints
        Pairs (function, `Constraint`) by name.
    learning_rate, multiplier_learning_rate
        The learning rates of x and of the multipliers. The second defaults to the first.
    method, options
        "sgd" for `SGD` or "adam" for `Adam`, and further arguments of that class.
    max_steps
        The maximum number of steps.
    tolerance
        The run has converged when neither `Multipliers.residual` nor the magnitude of any element of the objective's
        gradient exceeds this.
    """
    main_terms = _validate_pairs("fun", {"fun": (fun, 1.0)} if callable(fun) else fun, "weight")
    constraint_terms = _validate_pairs("constraints", {} if constraints is None else constraints, "Constraint")
    if shared_names := main_terms.keys() & constraint_terms.keys():
        raise BadValueError(f"{shared_names.pop()!r} names both a main term and a constraint")
    functions = {name: pair[0] for name, pair in (main_terms | constraint_terms).items()}
    optimiser = lookup_option("method", method, {"sgd": SGD, "adam": Adam})(
        "point.x", learning_rate=learning_rate, **(options or {})
    )
    multiplier_rate = validate_float(
        "multiplier_learning_rate", learning_rate if multiplier_learning_rate is None else multiplier_learning_rate, 0
    )
    weights, settings = ({name: pair[1] for name, pair in terms.items()} for terms in (main_terms, constraint_terms))
    multipliers = Multipliers(weights, settings, learning_rate=multiplier_rate)
    point = _Point(
        np.atleast_1d(validate_finite_array("x0", x0, np.float64)),
        len(functions),
        validate_float("tolerance", tolerance, 0),
    )

    net, evaluate_terms = Network(), _create_evaluator(point, functions)
    if all(hasattr(function, "py_func") for function in functions.values()):
        evaluate_terms()  # Validates the results, which compiled code would not.
        for k, function in enumerate(functions.values()):
            net.add(f"term{k}", _CompiledCall(function, k, point.x))
    else:
        net.add("terms", _PythonCall(evaluate_terms))
    for name, component in ("point", point), ("multipliers", multipliers), ("optimiser", optimiser):
        net.add(name, component)
    net.connect("point.values", "multipliers.u")
    multipliers.attached = True
    sim = Scheduler(net)
    try:
        sim.run(validate_int("max_steps", max_steps), until="point.converged")
        steps = sim.tick
        if not point.converged:  # x was updated after the last evaluation.
            sim.run(1, learn=False)
    except NonFiniteError as error:
        cause = "a function is not finite at x0" if error.tick <= 1 else "x diverged; lower learning_rate or damping"
        error.args = (f"minimize found NaN or infinity in step {error.tick}: {cause}",)
        raise
    return Solution(
        point.x.copy(),
        float(multipliers.main_weights @ point.values[: len(main_terms)]),
        dict(zip(functions, point.values.tolist(), strict=True)),
        dict(zip(constraint_terms, multipliers.multipliers.tolist(), strict=True)),
        dict(zip(constraint_terms, multipliers.violations.tolist(), strict=True)),
        steps,
        point.converged,
    )
