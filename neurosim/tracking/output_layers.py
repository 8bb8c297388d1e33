"""The layers that map the outputs of an MLP to coordinates in a learned space, and to β and ln pT."""

from typing import Annotated, ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.model.annotations import Input, IntegerRange, Output, get_gradient_name
from neurosim.core.model.component import finalise_ports
from neurosim.core.numerics.activations import logistic
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_int
from neurosim.layers import Batched
from neurosim.layers.layer import allocate_port
from neurosim.tracking.messages import add_along_edges, add_weight_gradients

#: The coordinates of the embedding.
DIMENSIONS = 6


def _write_rows(port: Array, rows: Array) -> None:
    port[: len(rows)], port[len(rows) :] = rows, 0


class _ReferenceLayer(Batched, compiled=False):
    """Reads ``u`` from a trained layer, and reference values ``anchor`` for each hit. Its parameters are ``W``."""

    anchor: Input
    x: Output
    grad_x: Array
    batched: ClassVar[tuple[str, ...]] = ("u", "anchor", "x")
    no_gradient: ClassVar[tuple[str, ...]] = ("anchor",)

    def __init__(self, inputs: int, anchors: int, outputs: int, W: Array, batch: int, dtype: DTypeLike) -> None:
        super().__init__(inputs, batch=batch, dtype=dtype)
        self.anchor = allocate_port(batch, anchors, dtype)
        self.x = allocate_port(batch, outputs, dtype)
        self.W = W.astype(dtype)
        self.grad_W = np.zeros_like(self.W)


class Placement(_ReferenceLayer):
    """Interpolates between the direction of each hit and that of its helix, with the gates g = σ(u).

        ψ = φ + g₀ Δφ,    x = (S₀ cos ψ, S₀ sin ψ, S₁ (η + g₁ Δη + u₄ sign η / 10), S₂ g₂ k, S₃ g₃ z₀, u₅)

    The ``anchor`` is (φ, η, Δφ, Δη, k, z₀), and the scales are S = exp W. Since φ stays explicit, a model that was
    trained on some wedges generalises to all.
    """

    def __init__(self, *, batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(6, 6, DIMENSIONS, np.log([20, 10, 1000, 0.02]), batch, dtype)

    def compute_coordinates(self, u: Array, anchor: Array) -> Array:
        """x for any number of hits. The ports are unchanged."""
        scale, shift = np.exp(self.W), logistic(u[:, :4]) * anchor[:, 2:]
        angle = anchor[:, 0] + shift[:, 0]
        eta = anchor[:, 1] + shift[:, 1] + u[:, 4] * np.sign(anchor[:, 1]) / 10
        ring = scale[0] * np.cos(angle), scale[0] * np.sin(angle)
        return np.column_stack([*ring, scale[1] * eta, scale[2:] * shift[:, 2:], u[:, 5]])

    def step(self) -> None:
        n = self._get_row_count()
        _write_rows(self.x, self.compute_coordinates(self.u[:n], self.anchor[:n]))

    def backward(self) -> None:
        n, scale = self._get_row_count(), np.exp(self.W)
        x, g, gate, anchor = self.x[:n], self.grad_x[:n], logistic(self.u[:n, :4]), self.anchor[:n]
        grad_shift = np.column_stack([g[:, 1] * x[:, 0] - g[:, 0] * x[:, 1], g[:, 2:5] * scale[1:]])
        grad_offset = grad_shift[:, 1] * np.sign(anchor[:, 1]) / 10
        _write_rows(
            self.grad_u, np.column_stack([grad_shift * anchor[:, 2:] * gate * (1 - gate), grad_offset, g[:, 5]])
        )
        grad_log_scale = np.einsum("ij,ij->j", g, x, dtype=np.float64)
        self.grad_W[:] = grad_log_scale[0] + grad_log_scale[1], *grad_log_scale[2:5]


class _Aggregation(NamedTuple):
    """The edges' ends and weights v; and each hit's 1 + Σ v, coordinates after each round, and mean row of u."""

    i: Array
    j: Array
    v: Array
    total: Array
    iterates: list[Array]
    messages: Array


class Averaging(_ReferenceLayer):
    """Passes messages along ``edges`` (i, j). Each edge's row of ``u`` is a logit of its weight v, then a message m.

        xᵢ ← (xᵢ + Σ v xⱼ) / (1 + Σ v), `rounds` times from the ``anchor``, and then x ← x · exp W
        summaryᵢ = (featuresᵢ, ln(1 + Σ v), Σ v m / (1 + Σ v))

    ``rows`` counts the edges in use, and ``logit`` repeats u's first column, for a loss.
    All rows of the per-hit ports are processed.
    """

    edges: Input
    features: Input
    summary: Output
    logit: Output
    grad_logit: Array
    grad_summary: Array
    rounds: Annotated[int, IntegerRange(0)]
    batched = ("u", "edges", "logit")
    no_gradient = ("anchor", "features")

    def __init__(
        self, features: int, messages: int, *, rounds: int = 3, batch: int = 1, dtype: DTypeLike = np.float64
    ) -> None:
        super().__init__(1 + validate_int("messages", messages), DIMENSIONS, DIMENSIONS, np.log([2.0]), batch, dtype)
        self.edges, self.rounds = allocate_port(batch, 2, np.int64), validate_int("rounds", rounds)
        self.logit = allocate_port(batch, 1, dtype)
        self.features = allocate_port(batch, validate_int("features", features, 1), dtype)
        self.summary = allocate_port(batch, features + 1 + messages, dtype)

    def resize_hits(self, hit_count: int) -> None:
        """Reallocate the per-hit ports for `hit_count` rows. `resize` reallocates the per-edge ports."""
        for name in "anchor", "features", "x", "summary":
            setattr(
                self,
                name,
                allocate_port(validate_int("hits", hit_count, 1), getattr(self, name).shape[1], self.u.dtype),
            )
        finalise_ports(self)

    def prepare(self) -> None:
        super().prepare()
        check_shape("x", self.x, self.anchor.shape)
        check_shape("edges", self.edges, (len(self.u), 2))
        for name in "u", "x", "summary":
            check_shape(get_gradient_name(name), getattr(self, get_gradient_name(name)), getattr(self, name).shape)
        check_shape("summary", self.summary, (len(self.anchor), self.features.shape[1] + self.u.shape[1]))

    def _compute_means(self, u: Array, edges: Array, anchor: Array) -> _Aggregation:
        if len(edges) and not 0 <= edges.min() <= edges.max() < len(anchor):
            raise BadValueError(f"edges must hold row indices from 0 to {len(anchor) - 1}")
        i, j = np.array(edges.T, np.int64, order="C")
        v = logistic(u[:, 0].copy())
        total = 1 + np.bincount(i, v, len(anchor)).astype(v.dtype)[:, None]
        iterates = [np.array(anchor, order="C")]
        for _ in range(self.rounds):
            add_along_edges(i, v, iterates[-1], j, sums := iterates[-1].copy())
            iterates.append(sums / total)
        add_along_edges(i, v, u, np.arange(len(u)), sums := np.zeros((len(anchor), u.shape[1]), v.dtype))
        return _Aggregation(i, j, v, total, iterates, sums / total)

    def aggregate_messages(self, u: Array, edges: Array, anchor: Array, features: Array) -> tuple[Array, Array]:
        """x and the summary, for any number of hits and edges. The ports are unchanged."""
        *_, total, iterates, messages = self._compute_means(u, edges, anchor)
        return np.exp(self.W) * iterates[-1], np.column_stack([features, np.log(total), messages[:, 1:]])

    def step(self) -> None:
        n = self._get_row_count()
        self.x[:], self.summary[:] = self.aggregate_messages(self.u[:n], self.edges[:n], self.anchor, self.features)
        _write_rows(self.logit, self.u[:n, :1])

    def backward(self) -> None:
        n, g = self._get_row_count(), np.exp(self.W) * self.grad_x
        i, j, v, total, iterates, messages = self._compute_means(self.u[:n], self.edges[:n], self.anchor)
        grad_sums = self.grad_summary[:, self.features.shape[1] :] / total
        edge_indices = np.arange(n)
        grad_v, grad_sums[:, 0] = grad_sums[:, 0].take(i), 0
        add_weight_gradients(i, grad_sums, self.u, edge_indices, messages, grad_v)
        for before, after in zip(iterates[-2::-1], iterates[:0:-1], strict=True):
            add_weight_gradients(i, grad_coordinate_sums := g / total, before, j, after, grad_v)
            add_along_edges(j, v, grad_coordinate_sums, i, g := grad_coordinate_sums.copy())
        self.grad_u[:] = 0
        add_along_edges(edge_indices, v, grad_sums, i, self.grad_u)
        self.grad_u[:n, 0] = grad_v * v * (1 - v) + self.grad_logit[:n, 0]
        self.grad_W[:] = np.einsum("ij,ij->", self.grad_x, self.x, dtype=np.float64)


class CondensationHead(Batched, compiled=False):
    """beta = ε + (1 − 2ε) σ(u₀) and prediction = prior + u₁ / 10. With ε = 10⁻⁶ the charge stays finite."""

    prior: Input
    beta: Output
    prediction: Output
    grad_beta: Array
    grad_prediction: Array
    batched = ("u", "prior", "beta", "prediction")
    no_gradient = ("prior",)
    MARGIN = 1e-6

    def __init__(self, *, batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(2, batch=batch, dtype=dtype)
        self.prior = self.beta = self.prediction = allocate_port(batch, 1, dtype)

    def compute_outputs(self, u: Array, prior: Array) -> tuple[Array, Array]:
        """beta and the prediction, for any number of hits. The ports are unchanged."""
        return self.MARGIN + (1 - 2 * self.MARGIN) * logistic(u[:, :1]), prior + u[:, 1:] / 10

    def step(self) -> None:
        n = self._get_row_count()
        for port, rows in zip(
            (self.beta, self.prediction), self.compute_outputs(self.u[:n], self.prior[:n]), strict=True
        ):
            _write_rows(port, rows)

    def backward(self) -> None:
        n = self._get_row_count()
        gate = logistic(self.u[:n, :1])
        grad_logit = self.grad_beta[:n] * (1 - 2 * self.MARGIN) * gate * (1 - gate)
        _write_rows(self.grad_u, np.column_stack([grad_logit, self.grad_prediction[:n] / 10]))
