"""The base classes of layers and losses, which process a batch whose first ``rows`` rows are in use."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.model.annotations import Input, Output
from neurosim.core.model.component import Component, finalise_ports
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_finite_array, validate_float_dtype, validate_int


def allocate_port(batch: int, width: int, dtype: DTypeLike) -> Array:
    """Zeros of shape (batch, width). The memory check includes the engine's copy and the gradient."""
    check_available_memory(
        f"a batch of {batch:,} rows", 3 * batch * width * np.dtype(dtype).itemsize, "Use a smaller batch."
    )
    return np.zeros((batch, width), dtype)


class Batched(Component):
    """Base class of components that read a batch ``u`` of shape (batch, inputs).

    The input ``rows`` is the number of leading rows that are in use. Initially it equals `batch`.

    Parameters
    ----------
    inputs
        The number of columns of ``u``.
    batch
        The maximum number of rows.
    dtype
        float32 or float64.
    """

    u: Input
    rows: Input
    grad_u: Array
    #: The ports that have a row per sample.
    batched: ClassVar[tuple[str, ...]] = ("u",)

    def __init__(self, inputs: int, *, batch: int, dtype: DTypeLike) -> None:
        self.rows = validate_int("batch", batch, 1)
        self.u = allocate_port(self.rows, validate_int("inputs", inputs, 1), validate_float_dtype(dtype))

    def resize(self, batch: int) -> Self:
        """Reallocate the ports for `batch` rows, all of them in use. The parameters are unchanged."""
        self.rows = validate_int("batch", batch, 1)
        for name in self.batched:
            port = getattr(self, name)
            setattr(self, name, allocate_port(self.rows, port.shape[1], port.dtype))
        finalise_ports(self)
        return self

    def prepare(self) -> None:
        for name in self.batched:
            if np.ndim(port := getattr(self, name)) != 2:
                raise BadValueError(f"{name} must have shape (batch, columns), not {np.shape(port)}")
            check_shape(name, port, (len(self.u), port.shape[1]))

    def _get_row_count(self) -> int:
        if not 0 <= self.rows <= len(self.u):
            raise ValueError("rows must be between 0 and the batch size; call resize(batch) to increase it")
        return self.rows


class Layer(Batched):
    """x = value(u), for a batch. Rows that are not in use have a zero output and a zero gradient.

    A subclass defines `value` and `gradient`, or else `_forward` and `_reverse`, which write their results in place. A
    parameter is an array field, such as ``W``, with a field ``grad_W`` that `gradient` fills.

    Parameters
    ----------
    inputs, outputs
        The numbers of columns of ``u`` and ``x``.
    batch
        The maximum number of rows.
    dtype
        float32 or float64.
    """

    x: Output
    grad_x: Array
    batched: ClassVar[tuple[str, ...]] = ("u", "x")

    def __init__(self, inputs: int, outputs: int, *, batch: int = 1, dtype: DTypeLike = np.float64) -> None:
        super().__init__(inputs, batch=batch, dtype=dtype)
        self.x = allocate_port(self.rows, validate_int("outputs", outputs, 1), dtype)

    def value(self, u: Array) -> Array:
        """The outputs, of shape (rows, outputs), for `u` of shape (rows, inputs)."""
        raise NotImplementedError("a Layer must define value(self, u)")

    def gradient(self, u: Array, grad_x: Array) -> Array:
        """The objective's gradient with respect to `u`, from its gradient `grad_x` with respect to the outputs."""
        raise NotImplementedError("a Layer must define gradient(self, u, grad_x)")

    def _forward(self, u: Array, x: Array, in_tick: bool) -> None:
        """`in_tick` is false for `predict` and `backpropagate`, which must not change the state of a run."""
        x[:] = self.value(u)

    def _reverse(self, u: Array, x: Array, grad_x: Array, grad_u: Array, in_tick: bool) -> None:
        grad_u[:] = self.gradient(u, grad_x)

    def step(self) -> None:
        n = self._get_row_count()
        self._forward(self.u[:n], self.x[:n], True)
        self.x[n:] = 0

    def backward(self) -> None:
        n = self._get_row_count()
        self._reverse(self.u[:n], self.x[:n], self.grad_x[:n], self.grad_u[:n], True)
        self.grad_u[n:] = 0

    def predict(self, u: ArrayLike) -> Array:
        """The outputs for `u` of shape (rows, inputs), with any number of rows. The ports are unchanged."""
        u = self._validate_rows("u", u, self.u)
        self.prepare()
        self._forward(u, x := self._allocate_result(len(u), self.x), False)
        return x

    def backpropagate(self, u: ArrayLike, grad_x: ArrayLike) -> Array:
        """The gradient with respect to `u`, for any number of rows. Sets the parameters' gradients like `backward`.

        `u` has shape (rows, inputs), and `grad_x` has shape (rows, outputs).
        """
        u = self._validate_rows("u", u, self.u)
        grad_x = self._validate_rows("grad_x", grad_x, self.x)
        check_shape("grad_x", grad_x, (len(u), self.x.shape[1]))
        x, grad_u = self._get_outputs_for_backward(u), self._allocate_result(len(u), self.u)
        self._reverse(u, x, grad_x, grad_u, False)
        return grad_u

    def _get_outputs_for_backward(self, u: Array) -> Array:
        return self.predict(u)

    @staticmethod
    def _validate_rows(name: str, values: Any, port: Array) -> Array:
        table = validate_finite_array(name, values, port.dtype)
        if table.ndim != 2 or table.shape[1] != port.shape[1]:
            raise BadValueError(f"{name} has shape {table.shape}, but must have shape (rows, {port.shape[1]})")
        return np.require(table, requirements=["C", "A", "W"])

    @staticmethod
    def _allocate_result(row_count: int, port: Array) -> Array:
        check_available_memory(
            f"a result of {row_count:,} rows", row_count * port[0].nbytes, "Pass fewer rows at a time."
        )
        return np.empty((row_count, port.shape[1]), port.dtype)
