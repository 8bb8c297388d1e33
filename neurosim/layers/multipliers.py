"""The modified differential method of multipliers (Platt and Barr, "Constrained differential optimization", 1987)."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Literal, Self

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Input, NonNegative, Output, Positive, Role, get_gradient_name
from neurosim.core.model.component import Component, get_port_names, get_raw_fields
from neurosim.core.util.errors import BadValueError, InvalidTypeError, StateError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, lookup_option, validate_float

_SIGNS = {"equal": 1.0, "max": 1.0, "min": -1.0}


@dataclasses.dataclass(frozen=True)
class Constraint:
    """A constraint on one term: term = ε, term ≤ ε or term ≥ ε.

    Parameters
    ----------
    kind
        "equal", "max" or "min", respectively.
    epsilon
        The bound ε, in the unit of the term.
    weight, damping
        a > 0 and c ≥ 0 in the equation of `Multipliers`.
    """

    kind: Literal["equal", "max", "min"]
    epsilon: float
    _: dataclasses.KW_ONLY
    weight: float = 1.0
    damping: float = 1.0

    def __post_init__(self) -> None:
        lookup_option("kind", self.kind, _SIGNS)
        validate_float("epsilon", self.epsilon)
        validate_float("weight", self.weight, 0, exclude_low=True)
        validate_float("damping", self.damping, 0)


def _to_constraint(name: str, value: Constraint | Mapping[str, Any]) -> Constraint:
    try:
        return value if isinstance(value, Constraint) else Constraint(**value)
    except TypeError as error:
        raise InvalidTypeError(f"{name!r} needs a Constraint, or a mapping of its arguments: {error}") from None


class Multipliers(Component):
    """loss = Σ weight · main term + Σ a · (λg + c·g²/2), while each λ ascends: λ ← λ + learning_rate · a · g.

    For a constraint, a is its weight, c its damping, and g = term − ε, or ε − term for "min". In the backward pass g
    gets the weight a · (λ + c·g), so any optimiser descends the loss. An inequality clips both λ and that weight at
    zero, so it becomes inactive once it is satisfied, from any initial point. ``u`` holds the terms, the main terms
    first. `attach` adds the component to a network.

    Parameters
    ----------
    main, constraints
        Weights and `Constraint` objects, by the name of the term.
    learning_rate
        The learning rate of the multipliers.

    Attributes
    ----------
    multipliers, violations
        λ and g, each of shape (constraints,). The violation of a satisfied inequality is 0.
    residual
        The maximum over the constraints of |g|, or of |max(g, −λ)| for an inequality. It is 0 at a fixed point.
    main_weights, epsilons, weights, dampings
        The settings, as arrays that can be edited between steps.
    """

    u: Input
    loss: Output
    grad_u: Array
    learning_rate: NonNegative
    weights: Positive
    dampings: NonNegative

    def __init__(
        self,
        main: Mapping[str, float],
        constraints: Mapping[str, Constraint | Mapping[str, Any]] | None = None,
        *,
        learning_rate: float = 0.01,
    ) -> None:
        constraints = {} if constraints is None else constraints
        if not isinstance(main, Mapping) or not isinstance(constraints, Mapping):
            raise InvalidTypeError("main must map term names to weights, and constraints to Constraint objects")
        self.main_names, self.constraint_names = tuple(main), tuple(constraints)
        if not main and not constraints:
            raise BadValueError("main and constraints are both empty, but at least one term is required")
        constraint_list = [_to_constraint(name, constraint) for name, constraint in constraints.items()]
        self.main_weights = np.array(
            [validate_float(f"the weight of {name!r}", weight) for name, weight in main.items()], float
        )
        self.epsilons = np.array([c.epsilon for c in constraint_list], float)
        self.weights = np.array([c.weight for c in constraint_list], float)
        self.dampings = np.array([c.damping for c in constraint_list], float)
        self.signs = np.array([_SIGNS[c.kind] for c in constraint_list], float)
        self.one_sided = np.array([c.kind != "equal" for c in constraint_list], bool)
        self.multipliers = self.violations = np.zeros(len(constraint_list))
        self.u, self.residual = np.zeros(len(main) + len(constraint_list)), 0.0
        self.learning_rate = validate_float("learning_rate", learning_rate)
        self.loss, self.grad_loss, self.attached = 0.0, 1.0, False

    def attach(self, network: Network, name: str = "multipliers", *, sources: Mapping[str, str] | None = None) -> Self:
        """Add this component to `network` as `name`, and connect its terms, such as ``"hinge.repulsive"``.

        A term is a scalar output. Its name is its path, unless `sources` maps the name to a path; so two constraints
        can bound one output. The other scalar outputs of the connected components get the weight 0.
        """
        paths = [(sources or {}).get(term, term) for term in self.main_names + self.constraint_names]
        ports = [network.port(path, Role.OUTPUT) for path in paths]
        for path, port in zip(paths, ports, strict=True):
            has_gradient = get_gradient_name(port.field) in get_raw_fields(port.component)
            if port.array.shape not in ((), (1,)) or not has_gradient:
                raise BadValueError(f"{path} can't be a term: it must be one float, from a component with a backward")
        network.add(name, self)
        for path, port, column in zip(paths, ports, np.eye(len(paths)), strict=True):
            network.connect(path, f"{name}.u", column[:, None])
            for output in get_port_names(port.component, Role.OUTPUT):
                weight = get_raw_fields(port.component).get(get_gradient_name(output))
                if weight is not None and weight.size == 1:
                    weight[...] = 0
        self.attached = True
        return self

    def prepare(self) -> None:
        if not self.attached:
            raise StateError("its terms are not connected; add it with multipliers.attach(network), not network.add")
        constraint_count = len(self.constraint_names)
        check_shape("u", self.u, (len(self.main_names) + constraint_count,))
        check_shape("main_weights", self.main_weights, (len(self.main_names),))
        for name in "epsilons", "weights", "dampings", "signs", "one_sided", "multipliers", "violations":
            check_shape(name, getattr(self, name), (constraint_count,))

    def _compute_excess(self, k: int) -> float:
        return self.signs[k] * (self.u[len(self.main_weights) + k] - self.epsilons[k])

    def _is_slack(self, k: int) -> bool:
        return self.one_sided[k] and self.multipliers[k] + self.dampings[k] * self._compute_excess(k) < 0

    def step(self) -> None:
        total = self.residual = 0.0
        for k in range(len(self.main_weights)):
            total += self.main_weights[k] * self.u[k]
        for k in range(len(self.multipliers)):
            g, multiplier, damping = self._compute_excess(k), self.multipliers[k], self.dampings[k]
            self.violations[k] = max(g, 0.0) if self.one_sided[k] else g
            self.residual = max(self.residual, abs(max(g, -multiplier) if self.one_sided[k] else g))
            if self._is_slack(k):  # The penalty is constant beyond its minimum.
                g = -multiplier / damping if damping else 0.0
            total += self.weights[k] * (multiplier + damping * g / 2) * g
        self.loss = total

    def backward(self) -> None:
        main_count = len(self.main_weights)
        for k in range(main_count):
            self.grad_u[k] = self.grad_loss * self.main_weights[k]
        for k in range(len(self.multipliers)):
            term_weight = 0.0 if self._is_slack(k) else self.multipliers[k] + self.dampings[k] * self._compute_excess(k)
            self.grad_u[main_count + k] = self.grad_loss * self.signs[k] * self.weights[k] * term_weight

    def learn(self) -> None:
        for k in range(len(self.multipliers)):
            multiplier = self.multipliers[k] + self.learning_rate * self.weights[k] * self._compute_excess(k)
            self.multipliers[k] = max(multiplier, 0.0) if self.one_sided[k] else multiplier
