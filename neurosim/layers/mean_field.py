"""The average learning dynamics of a two-layer linear network whose synapses fail."""

from numpy.typing import ArrayLike

from neurosim.core.model.annotations import NonNegative
from neurosim.core.util.validation import validate_float
from neurosim.layers.mean_field_state import MeanFieldState


class MeanFieldNetwork(MeanFieldState):
    """Gradient descent, one update per tick, on the loss of y = aWx averaged over inputs and synaptic failures:

    L = [tr(EΣEᵀ) + Σⱼ ‖aⱼ‖² wⱼKwⱼᵀ] / d,    E = target − aW,    K = (1 − q₂)/q₂ · Σ + (1 − q₁)/(q₁q₂) · diag Σ.

    Both layers descend L + γ(‖W‖² + ‖a‖²)/2 from the old weights. With V = EΣ:

        a ← (1 − ηγ) a + 2η/d · (VWᵀ − a diag(wⱼKwⱼᵀ))

        W ← (1 − ηγ) W + 2η/d · (aᵀV − diag(‖aⱼ‖²) WK)

    ``loss`` is L after the update.

    Parameters
    ----------
    W, a, target
        Of shapes (N, D), (d, N) and (d, D), for D inputs, N hidden units and d outputs.
    q
        The probability that a synapse transmits, or a pair (q₁, q₂) for the two layers.
    learning_rate, weight_decay
        η, per tick, and γ.
    cov
        Σ, the covariance of the zero-mean inputs, of shape (D, D); by default the identity. It may be singular.
    eigenbasis
        A step is computed in the eigenbasis of K. If true, the weights are stored in that basis, in the field
        ``rotated``, and reading ``W`` gives a read-only ``rotated @ basis.T``; ``W`` can still be assigned and
        recorded. By default this is true only for a covariance that isn't diagonal, with N·D² above 4 million.
    """

    learning_rate: NonNegative
    weight_decay: NonNegative
    _accumulators = ("W", "rotated", "a")

    def __init__(
        self,
        W: ArrayLike,
        a: ArrayLike,
        target: ArrayLike,
        *,
        q: float | tuple[float, float] = 0.5,
        learning_rate: float = 0.01,
        weight_decay: float = 0.0,
        cov: ArrayLike | None = None,
        eigenbasis: bool | None = None,
    ) -> None:
        self.learning_rate = validate_float("learning_rate", learning_rate)
        self.weight_decay = validate_float("weight_decay", weight_decay)
        super().__init__(W, a, target, q, cov, eigenbasis)

    def step(self) -> None:
        W = self._load_weights()  # In the eigenbasis of K.
        self._update_errors(W)  # E = target − aW, V = EΣ
        if self.learning:
            rate = 2 * self.learning_rate / len(self.a)
            retention = 1 - self.learning_rate * self.weight_decay
            self._update_a(rate, retention)  # a ← retention·a + rate·(VWᵀ − a diag(wⱼKwⱼᵀ))
            self.loss = self._update_w(W)  # W ← retention·W + rate·(aᵀV − diag(‖aⱼ‖²) WK), for the old a
            self._store_weights(W)
