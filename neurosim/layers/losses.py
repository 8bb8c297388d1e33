"""Losses. A term of an objective is a scalar output, and its ``grad_<term>`` is its weight in the objective."""

from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.compiler import cast_like, choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.model.annotations import Input, NonNegative, Output
from neurosim.core.numerics.activations import logistic
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_float, validate_int
from neurosim.layers.layer import Batched


class Loss(Batched):
    """loss = value(u, target), over the rows in use, or 0 if there are none. The target receives no gradient.

    A subclass defines `value` and `gradient`.

    Parameters
    ----------
    size
        The number of columns of ``u`` and ``target``.
    weight
        The weight of the loss in the objective. It is the value of ``grad_loss``, unless a connection supplies that.
    batch, dtype
        The maximum number of rows, and float32 or float64.
    """

    target: Input
    loss: Output
    batched: ClassVar[tuple[str, ...]] = ("u", "target")
    #: The inputs that are data, which `check_gradients` therefore leaves out.
    no_gradient: ClassVar[tuple[str, ...]] = ("target",)

    def __init__(self, size: int, *, weight: float = 1.0, batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(validate_int("size", size, 1), batch=batch, dtype=dtype)
        self.target = np.zeros_like(self.u)
        self.loss, self.grad_loss = 0.0, validate_float("weight", weight)

    def value(self, u: Array, target: Array) -> float:
        """The loss of `u` against `target`, each with a row per sample."""
        raise NotImplementedError("a Loss must define value(self, u, target)")

    def gradient(self, u: Array, target: Array) -> Array:
        """The gradient of `value` with respect to `u`, in the shape of `u`."""
        raise NotImplementedError("a Loss must define gradient(self, u, target)")

    def step(self) -> None:
        n = self._get_row_count()
        self.loss = self.value(self.u[:n], self.target[:n]) if n else 0.0

    def backward(self) -> None:
        n = self._get_row_count()
        if n:
            self.grad_u[:n] = cast_like(self.u, self.grad_loss) * self.gradient(self.u[:n], self.target[:n])
        self.grad_u[n:] = 0


class SquaredError(Loss, fastmath=True):
    """loss = the mean of (u − target)², over rows and columns. The parameters are those of `Loss`."""

    def prepare(self) -> None:
        super().prepare()
        check_shape("target", self.target, self.u.shape)

    def value(self, u: Array, target: Array) -> float:
        values, targets, total = u.reshape(-1), target.reshape(-1), 0.0
        for i in range(len(values)):
            total += np.float64(values[i] - targets[i]) ** 2
        return total / len(values)

    def gradient(self, u: Array, target: Array) -> Array:
        return cast_like(u, 2 / u.size) * (u - target)


@kernel(checked=False, fastmath=True)
def _sum_cross_entropy_chunk(chunk_index: int, logits: Array, targets: Array, p: float, sums: Array) -> None:
    first, last = get_chunk_bounds(chunk_index, len(sums), len(logits))
    total = 0.0
    for i in range(first, last):
        h, t = logits[i], targets[i]
        if t < 0 or t > 1:
            raise ValueError("the targets of a binary cross-entropy must be between 0 and 1")
        tail = np.log1p(np.exp(-abs(h)))
        total += p * t * (max(-h, 0) + tail) + (1 - t) * (max(h, 0) + tail)
    sums[chunk_index] = total


@kernel(checked=False)
def _compute_binary_cross_entropy(logits: Array, targets: Array, p: float) -> float:
    sums = np.empty(choose_chunk_count(len(logits), 20.0))
    spread(_sum_cross_entropy_chunk, len(sums), logits, targets, p, sums)
    return sums.sum() / len(logits)


class BinaryCrossEntropy(Loss):
    """loss = the mean of −p·t·ln σ(u) − (1 − t)·ln(1 − σ(u)), for logits u and targets t in [0, 1].

    Parameters
    ----------
    positive_weight
        p, the weight of the positive class.
    size, weight, batch, dtype
        As in `Loss`.
    """

    positive_weight: NonNegative

    def __init__(
        self,
        size: int = 1,
        *,
        positive_weight: float = 1.0,
        weight: float = 1.0,
        batch: int = 1,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(size, weight=weight, batch=batch, dtype=dtype)
        self.positive_weight = validate_float("positive_weight", positive_weight)

    def prepare(self) -> None:
        super().prepare()
        check_shape("target", self.target, self.u.shape)

    def value(self, u: Array, target: Array) -> float:
        return _compute_binary_cross_entropy(u.reshape(-1), target.reshape(-1), self.positive_weight)

    def gradient(self, u: Array, target: Array) -> Array:
        p, one = cast_like(u, self.positive_weight), cast_like(u, 1.0)
        return ((one + (p - one) * target) * logistic(u) - p * target) * cast_like(u, 1 / u.size)


class CrossEntropy(Loss):
    """loss = the mean of −ln softmax(u)[target], for logits u.

    ``target`` has shape (batch, 1), and holds class indices from 0.

    Parameters
    ----------
    classes
        The number of classes, which is the number of columns of ``u``.
    weight, batch, dtype
        As in `Loss`.
    """

    def __init__(self, classes: int, *, weight: float = 1.0, batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(validate_int("classes", classes, 2), weight=weight, batch=batch, dtype=dtype)
        self.target = np.zeros((self.rows, 1), np.int64)

    def prepare(self) -> None:
        super().prepare()
        check_shape("target", self.target, (len(self.u), 1))

    def _compute_log_partition(self, logits: Array) -> float:
        max_logit, total = logits.max(), 0.0
        for logit in logits:
            total += np.exp(logit - max_logit)
        return max_logit + np.log(total)

    def value(self, u: Array, target: Array) -> float:
        total = 0.0
        for i in range(len(u)):
            if not 0 <= target[i, 0] < u.shape[1]:
                raise ValueError("a target of CrossEntropy is not a class index from 0 to classes - 1")
            total += self._compute_log_partition(u[i]) - u[i, target[i, 0]]
        return total / len(u)

    def gradient(self, u: Array, target: Array) -> Array:
        grad_u = np.empty_like(u)
        for i in range(len(u)):
            log_partition = self._compute_log_partition(u[i])
            for j in range(u.shape[1]):
                grad_u[i, j] = (np.exp(cast_like(u, u[i, j] - log_partition)) - (j == target[i, 0])) / len(u)
        return grad_u
