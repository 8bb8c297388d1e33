"""The two losses as components. Each term is an output, so `Multipliers` can weight it or constrain it."""

from typing import Annotated, ClassVar

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.model.annotations import Input, IntegerRange, NonNegative, Output, Positive, get_gradient_name
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_float, validate_int
from neurosim.layers import Batched
from neurosim.layers.layer import allocate_port
from neurosim.tracking.condensation import TERMS, condensation_loss
from neurosim.tracking.hinge import hinge_loss
from neurosim.tracking.terms import Term


class _MultiTermLoss(Batched, compiled=False):
    """The rows in use are the hits of one event: coordinates ``u``, and columns ``object_id`` and ``interest``.

    A term's ``grad_<term>`` is its weight, which is 1 unless a connection supplies it.
    """

    object_id: Input
    interest: Input
    terms: ClassVar[tuple[str, ...]]
    #: For each input that has a gradient: the field of a `Term` that holds it, and the terms that depend on the input.
    differentiable_inputs: ClassVar[dict[str, tuple[str, tuple[str, ...]]]]

    def __init__(self, dimensions: int, batch: int, dtype: DTypeLike) -> None:
        super().__init__(dimensions, batch=batch, dtype=dtype)
        self.object_id = allocate_port(batch, 1, np.int64)
        self.interest = allocate_port(batch, 1, np.uint8) + 1
        for name in self.terms:
            setattr(self, name, 0.0)
            setattr(self, get_gradient_name(name), 1.0)
        for name in self.differentiable_inputs:
            setattr(self, f"term_gradients_{name}", np.zeros(0, dtype))

    def resize(self, batch: int) -> "_MultiTermLoss":
        super().resize(batch)
        self.interest[:] = 1
        return self

    def prepare(self) -> None:
        super().prepare()
        # The weights are known only in the backward phase, so each term's gradients are stored until then.
        for name, (_, terms) in self.differentiable_inputs.items():
            port = getattr(self, name)
            if getattr(self, f"term_gradients_{name}").shape != (shape := (len(terms), *port.shape)):
                setattr(self, f"term_gradients_{name}", np.zeros(shape, port.dtype))

    def _compute_terms(self, row_count: int) -> dict[str, Term]:
        raise NotImplementedError

    def step(self) -> None:
        terms = self._compute_terms(row_count := self._get_row_count())
        for name in self.terms:
            setattr(self, name, terms[name].value)
        for name, (field, term_names) in self.differentiable_inputs.items():
            for term_gradients, term in zip(getattr(self, f"term_gradients_{name}"), term_names, strict=True):
                term_gradients[:row_count] = getattr(terms[term], field).reshape(term_gradients[:row_count].shape)
                term_gradients[row_count:] = 0

    def backward(self) -> None:
        for name, (_, terms) in self.differentiable_inputs.items():
            term_gradients = getattr(self, f"term_gradients_{name}")
            gradient = getattr(self, get_gradient_name(name))
            weights = np.array([getattr(self, get_gradient_name(term)) for term in terms], term_gradients.dtype)
            gradient[:] = np.einsum("t,t...", weights, term_gradients)  # A BLAS product would start its threads.


class HingeLoss(_MultiTermLoss):
    """`hinge_loss` of the coordinates ``u``, with the outputs ``attractive`` and ``repulsive``.

    The rows in use are the hits of one event. ``object_id`` and ``interest`` have shape (batch, 1).

    Parameters
    ----------
    dimensions
        The number of columns of ``u``.
    radius, power, max_neighbours
        As in `hinge_loss`.
    batch, dtype
        The maximum number of hits, and float32 or float64.
    """

    attractive: Output
    repulsive: Output
    radius: Positive
    power: Positive
    max_neighbours: Annotated[int, IntegerRange(1)]
    terms = ("attractive", "repulsive")
    differentiable_inputs: ClassVar = {"u": ("grad_x", terms)}
    batched = ("u", "object_id", "interest")

    def __init__(
        self,
        dimensions: int,
        *,
        radius: float = 1.0,
        power: float = 2.0,
        max_neighbours: int = 256,
        batch: int = 1,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(dimensions, batch, dtype)
        self.radius, self.power = validate_float("radius", radius), validate_float("power", power)
        self.max_neighbours = validate_int("max_neighbours", max_neighbours, 1)

    def _compute_terms(self, row_count: int) -> dict[str, Term]:
        return hinge_loss(
            self.u[:row_count],
            self.object_id[:row_count, 0],
            interest=self.interest[:row_count, 0],
            radius=self.radius,
            power=self.power,
            max_neighbours=self.max_neighbours,
        )


class CondensationLoss(_MultiTermLoss):
    """`condensation_loss` of the coordinates ``u``, with an output for each term.

    The rows in use are the hits of one event. ``beta``, ``object_id``, ``interest``, ``prediction`` and ``target`` have
    shape (batch, 1).

    Parameters
    ----------
    dimensions
        The number of columns of ``u``.
    q_min, normalise
        As in `condensation_loss`.
    batch, dtype
        The maximum number of hits, and float32 or float64.
    """

    beta: Input
    prediction: Input
    target: Input
    attractive: Output
    repulsive: Output
    coward: Output
    noise: Output
    payload: Output
    q_min: NonNegative
    terms = TERMS
    differentiable_inputs: ClassVar = {
        "u": ("grad_x", terms[:2]),
        "beta": ("grad_beta", terms),
        "prediction": ("grad_prediction", terms[-1:]),
    }
    batched = ("u", "object_id", "interest", "beta", "prediction", "target")
    no_gradient = ("target",)

    def __init__(
        self,
        dimensions: int,
        *,
        q_min: float = 0.1,
        normalise: bool = True,
        batch: int = 1,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(dimensions, batch, dtype)
        self.beta: Array = allocate_port(batch, 1, dtype)
        self.prediction = self.target = self.beta
        self.q_min, self.normalise = validate_float("q_min", q_min), bool(normalise)

    def _compute_terms(self, row_count: int) -> dict[str, Term]:
        columns = {name: getattr(self, name)[:row_count, 0] for name in self.batched[1:]}
        return condensation_loss(self.u[:row_count], q_min=self.q_min, normalise=self.normalise, **columns)
