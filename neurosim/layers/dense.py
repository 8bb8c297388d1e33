"""The built-in layers."""

import itertools
from collections.abc import Sequence
from typing import Annotated, Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.model.annotations import Constant, Range, Unchecked
from neurosim.core.model.component import replace_field
from neurosim.core.model.storage import copy_array
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    lookup_option,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)
from neurosim.layers.kernels.activations import (
    ACTIVATION_CODES,
    add_bias,
    add_rows,
    apply_activation,
    multiply_by_derivative,
)
from neurosim.layers.kernels.dropconnect import allocate_gains, draw_gains, dropconnect_backward, dropconnect_forward
from neurosim.layers.kernels.mlp import mlp_backward, mlp_forward
from neurosim.layers.layer import Layer

_MAX_HIDDEN_CACHE_BYTES = 2**23


class _LayerWithActivation(Layer):
    """Has an activation, which is set by name and stored as its code."""

    @property
    def activation(self) -> str:
        """The name of f."""
        return list(ACTIVATION_CODES)[self.activation_code]

    @activation.setter
    def activation(self, name: str) -> None:
        self.activation_code = lookup_option("activation", name, ACTIVATION_CODES)

    def _check_fields(self, **shapes: tuple[int, ...]) -> None:
        for name, shape in shapes.items():
            check_shape(name, value := getattr(self, name), shape)
            if value.dtype != self.u.dtype:
                raise BadValueError(f"{name} has dtype {value.dtype}, but the layer has dtype {self.u.dtype}")


def _draw_weights(inputs: int, outputs: int, activation: str, rng: np.random.Generator) -> Array:
    """Gaussian weights whose variance preserves the scale of the activations: 1/inputs, or 2/inputs before a ReLU."""
    check_available_memory(f"a layer of {outputs:,} × {inputs:,} weights", 32 * inputs * outputs, "Use fewer units.")
    return rng.normal(0, np.sqrt((2 if activation == "relu" else 1) / inputs), (outputs, inputs))


class Activation(_LayerWithActivation):
    """x = f(u), elementwise.

    Parameters
    ----------
    size
        The number of columns of ``u`` and ``x``.
    activation
        f: "relu", "tanh", "logistic" or "identity".
    batch, dtype
        The maximum number of rows, and float32 or float64.
    """

    def __init__(self, size: int, *, activation: str = "relu", batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(size, size, batch=batch, dtype=dtype)
        self.activation = activation

    def prepare(self) -> None:
        super().prepare()
        self._check_fields(x=self.u.shape)

    def _forward(self, u: Array, x: Array, in_tick: bool) -> None:
        x[:] = u
        apply_activation(self.activation_code, x)

    def _reverse(self, u: Array, x: Array, grad_x: Array, grad_u: Array, in_tick: bool) -> None:
        grad_u[:] = grad_x
        multiply_by_derivative(self.activation_code, x, grad_u)


class Dense(_LayerWithActivation):
    """x = f((A ∘ W) u / q + b), where each entry of the mask A is 1 with probability q, independently for each sample.

    A mask is drawn in every step, also with learning off. `predict` and `backpropagate` use the expected weights, W.

    Parameters
    ----------
    inputs, outputs
        The numbers of columns of ``u`` and ``x``.
    activation
        f: "identity", "relu", "tanh" or "logistic".
    q
        The probability that a synapse transmits, in (0, 1].
    weights
        W, of shape (outputs, inputs). By default Gaussian with variance 1/inputs, or 2/inputs before a ReLU.
    bias
        Whether b, of shape (outputs,), is added. If false, ``b`` is empty.
    input_gradient
        If false, ``grad_u`` stays zero, which saves a matrix product in a first layer.
    batch, dtype
        The maximum number of rows, and float32 or float64.
    rng
        The seed or generator for the initial weights and the masks.
    """

    sizes: Constant
    q: Annotated[Any, Range(0, 1, above=True)]
    _accumulators = ("W", "b")

    def __init__(
        self,
        inputs: int,
        outputs: int,
        *,
        activation: str = "identity",
        q: float = 1.0,
        weights: ArrayLike | None = None,
        bias: bool = True,
        input_gradient: bool = True,
        batch: int = 1,
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        super().__init__(inputs, outputs, batch=batch, dtype=dtype)
        self.sizes = np.array([inputs, outputs], np.int64)
        inputs, outputs = self.sizes.tolist()
        self.activation, self.input_gradient = activation, bool(input_gradient)
        self.q, self.key, self.rng = validate_float("q", q), 0, spawn_generator(rng)
        weights = _draw_weights(inputs, outputs, activation, self.rng) if weights is None else weights
        self.W = validate_finite_array("weights", weights, dtype)
        check_shape("weights", self.W, (outputs, inputs))
        self.grad_W = np.zeros_like(self.W)
        self.b = self.grad_b = np.zeros(outputs if bias else 0, dtype)

    def prepare(self) -> None:
        super().prepare()
        shape = self.x.shape[1], self.u.shape[1]
        if self.sizes.tolist() != list(shape[::-1]):
            raise BadValueError(f"u and x must keep the widths {self.sizes.tolist()}, not {list(shape[::-1])}")
        bias_shape = (shape[0] if np.size(self.b) else 0,)
        self._check_fields(x=self.x.shape, W=shape, grad_W=shape, b=bias_shape, grad_b=bias_shape)

    def mask(self, sample: int) -> Array:
        """The Boolean mask A, of shape (outputs, inputs), for row `sample` of the last batch."""
        draw_gains(self.key, range(len(self.u))[sample], self.q, gains := allocate_gains(self.W))
        return gains[: self.W.size].reshape(self.W.shape) > 0

    def _forward(self, u: Array, x: Array, in_tick: bool) -> None:
        if in_tick and self.q < 1:
            self.key = int(self.rng.random() * 2.0**53)
            dropconnect_forward(self.key, self.q, self.W, u, x)
            add_bias(self.b, x)
        else:
            mlp_forward(self.sizes, self.W.reshape(-1), self.b, self.b[:0], self.activation_code, u, x)
        apply_activation(self.activation_code, x)

    def _reverse(self, u: Array, x: Array, grad_x: Array, grad_u: Array, in_tick: bool) -> None:
        if self.activation_code:
            grad_x = grad_x.copy()
            multiply_by_derivative(self.activation_code, x, grad_x)
        if not self.input_gradient:
            grad_u[:] = 0
            grad_u = grad_u[:0]
        if in_tick and self.q < 1:
            dropconnect_backward(self.key, self.q, self.W, u, grad_x, grad_u, self.grad_W)
            self.grad_b[:] = 0
            add_rows(grad_x, self.grad_b)
        else:
            W, grad_W = self.W.reshape(-1), self.grad_W.reshape(-1)
            mlp_backward(
                self.sizes, W, self.b, self.b[:0], self.activation_code, u, grad_x, grad_u, grad_W, self.grad_b
            )


class MLP(_LayerWithActivation):
    """Dense layers as one component: h ← f(W h + b) in each hidden layer, and x = W h + b in the last.

    It is faster than a chain of `Dense`. It caches at most 8 MB of hidden activations; for a larger batch the backward
    pass recomputes them. ``W`` and ``b`` are the flat concatenations of all layers' parameters, and `layers` gives
    views of each layer's.

    Parameters
    ----------
    sizes
        The widths of the input, the hidden layers and the output, as in ``[14, 64, 64, 1]``.
    activation
        f: "relu", "tanh", "logistic" or "identity".
    output_scale
        The factor on the last layer's initial weights. With 0 the initial output is zero.
    input_gradient
        If false, ``grad_u`` stays zero, which saves a matrix product where the input is data.
    batch, dtype
        The maximum number of rows, and float32 or float64.
    rng
        The seed or generator for the initial weights.
    """

    sizes: Constant
    _hidden_cache: Unchecked
    _accumulators = ("W", "b")

    def __init__(
        self,
        sizes: Sequence[int],
        *,
        activation: str = "relu",
        output_scale: float = 1.0,
        input_gradient: bool = True,
        batch: int = 1,
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        widths = [validate_int("sizes", size, 1) for size in np.ravel(sizes).tolist()]
        if len(widths) < 2:
            raise BadValueError(f"sizes must hold at least the inputs and the outputs, as in [3, 16, 1], not {sizes}")
        super().__init__(widths[0], widths[-1], batch=batch, dtype=dtype)
        self.sizes = np.array(widths, np.int64)
        self.activation = activation
        self.input_gradient = bool(input_gradient)
        rng = spawn_generator(rng)
        weights = [_draw_weights(m, n, activation, rng) for m, n in itertools.pairwise(widths[:-1])]
        weights.append(
            validate_float("output_scale", output_scale) * _draw_weights(widths[-2], widths[-1], "identity", rng)
        )
        self.W = np.concatenate([W.ravel() for W in weights], dtype=self.u.dtype)
        self.grad_W = np.zeros_like(self.W)
        self.b = self.grad_b = np.zeros(sum(widths[1:]), dtype)
        self._hidden_cache = np.zeros(0, dtype)
        self.prepare()

    def resize(self, batch: int) -> Self:
        super().resize(batch).prepare()
        return self

    def prepare(self) -> None:
        super().prepare()
        sizes = [validate_int("sizes", size, 1) for size in self.sizes.tolist()]
        weight_shape = (sum(m * n for m, n in itertools.pairwise(sizes)),)
        bias_shape = (sum(sizes[1:]),)
        batch = len(self.u)
        if len(sizes) < 2:
            raise BadValueError(f"sizes must hold at least the inputs and the outputs, not {sizes}")
        self._check_fields(
            u=(batch, sizes[0]),
            x=(batch, sizes[-1]),
            W=weight_shape,
            grad_W=weight_shape,
            b=bias_shape,
            grad_b=bias_shape,
        )
        cache_size = batch * sum(sizes[1:-1])
        cache_size *= cache_size * self.u.itemsize <= _MAX_HIDDEN_CACHE_BYTES
        if (self._hidden_cache.shape, self._hidden_cache.dtype) != ((cache_size,), self.u.dtype):
            replace_field(self, "_hidden_cache", copy_array(np.zeros(cache_size), self.u.dtype))

    @property
    def layers(self) -> list[tuple[Array, Array]]:
        """Each layer's weights, of shape (outputs, inputs), and biases, as views that can be edited."""
        inputs, outputs = self.sizes[:-1], self.sizes[1:]
        weights = np.split(self.W, np.cumsum(inputs * outputs)[:-1])
        biases = np.split(self.b, np.cumsum(outputs)[:-1])
        return [(W.reshape(len(b), -1), b) for W, b in zip(weights, biases, strict=True)]

    def _forward(self, u: Array, x: Array, in_tick: bool) -> None:
        mlp_forward(
            self.sizes,
            self.W,
            self.b,
            self._hidden_cache[: len(self._hidden_cache) * in_tick],
            self.activation_code,
            u,
            x,
        )

    def _reverse(self, u: Array, x: Array, grad_x: Array, grad_u: Array, in_tick: bool) -> None:
        if not self.input_gradient:
            grad_u[:] = 0
            grad_u = grad_u[:0]
        hidden_cache = self._hidden_cache[: len(self._hidden_cache) * in_tick]
        mlp_backward(
            self.sizes, self.W, self.b, hidden_cache, self.activation_code, u, grad_x, grad_u, self.grad_W, self.grad_b
        )

    def _get_outputs_for_backward(self, u: Array) -> Array:
        self.prepare()
        return self.x  # The output is linear, so `_reverse` doesn't read it.
