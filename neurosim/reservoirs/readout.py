"""The linear readout, and its subclass that is fitted by ridge regression."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, spread
from neurosim.core.model import storage
from neurosim.core.model.annotations import Constant, Input, Output
from neurosim.core.model.component import Component
from neurosim.core.numerics.activations import logistic
from neurosim.core.numerics.matvec import matvec
from neurosim.core.util.errors import BadValueError, NeedsRoom
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, lookup_option, validate_float_dtype, validate_int
from neurosim.reservoirs.ridge import Ridge
from neurosim.reservoirs.validation import validate_common_dtype, validate_series

IDENTITY, TANH, LOGISTIC = range(3)
_ACTIVATION_CODES = {"identity": IDENTITY, "tanh": TANH, "logistic": LOGISTIC}
Activations = str | Sequence[str]
#: Up to this number of outputs BLAS is slower overall, because its idle threads spin and delay a reservoir's threads.
_MAX_OUTPUTS_WITHOUT_BLAS = 32


@kernel(checked=False)
def _apply_activations(x: Array, activation_codes: Array) -> None:
    """Apply each output's activation in place. x is the concatenation of complete rows."""
    for m in range(len(activation_codes)):
        if activation_codes[m] != IDENTITY:
            for i in range(m, len(x), len(activation_codes)):
                x[i] = np.tanh(x[i]) if activation_codes[m] == TANH else logistic(x[i])


def _multiply_chunk(chunk_index: int, chunk_count: int, weights: Array, intercept: Array, u: Array, x: Array) -> None:
    for b in range(*get_chunk_bounds(chunk_index, chunk_count, len(u))):
        for m in range(len(intercept)):
            x[b, m] = intercept[m]
        matvec(weights, u[b], x[b], True)


@kernel(checked=False)
def _multiply_rows(weights: Array, intercept: Array, u: Array, x: Array) -> None:
    chunk_count = choose_chunk_count(len(u), weights.size / 16)
    spread(_multiply_chunk, chunk_count, chunk_count, weights, intercept, u, x)


class Readout(Component, checked=False):
    """x = g(W u + c), with the fields `weights` and `intercept`, which start at zero.

    Parameters
    ----------
    inputs, outputs
        The lengths of u and x. W has shape (outputs, inputs), and c has shape (outputs,).
    activation
        g: "identity", "tanh" or "logistic", or a list with one of them for each output.
    batch
        The number of independent copies, which share W and c. Each port then has a leading axis of this length.
    dtype
        float64 or float32.
    """

    u: Input
    x: Output
    activation_codes: Constant

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        *,
        activation: Activations = "identity",
        batch: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        inputs, outputs = validate_int("inputs", inputs, 1), validate_int("outputs", outputs, 1)
        dtype = validate_float_dtype(dtype)
        batch_shape = () if batch is None else (validate_int("batch", batch, 1),)
        self.u, self.x = np.zeros((*batch_shape, inputs), dtype), np.zeros((*batch_shape, outputs), dtype)
        self.weights, self.intercept = np.zeros((outputs, inputs), dtype), np.zeros(outputs, dtype)
        self.activation = activation

    @property
    def activation(self) -> Activations:
        """The name of g for each output."""
        return [list(_ACTIVATION_CODES)[code] for code in self.activation_codes]

    @activation.setter
    def activation(self, value: Activations) -> None:
        names = value if isinstance(value, list | tuple) else [value] * len(self.intercept)
        check_shape("activation", names, self.intercept.shape)
        self.activation_codes = np.array(
            [lookup_option("activation", name, _ACTIVATION_CODES) for name in names], np.uint8
        )

    def prepare(self) -> None:
        validate_common_dtype(self, "u", "x", "weights", "intercept")
        if self.u.ndim not in (1, 2):
            raise BadValueError(f"u must have shape (inputs,) or (batch, inputs), not {self.u.shape}")
        check_shape("x", self.x, (*self.u.shape[:-1], len(self.activation_codes)))
        check_shape("weights", self.weights, (len(self.activation_codes), self.u.shape[-1]))
        check_shape("intercept", self.intercept, self.activation_codes.shape)

    def compute_outputs(self, u: Array, x: Array) -> None:
        """x ← g(W u + c), for one vector or for rows. The shapes are not checked.

        :meta private:
        """
        if u.ndim == 1:
            x[:] = self.intercept
            matvec(self.weights, u, x, True)
        elif len(self.weights) <= _MAX_OUTPUTS_WITHOUT_BLAS:
            _multiply_rows(self.weights, self.intercept, u, x)
        else:
            x[:] = np.dot(u, self.weights.T) + self.intercept
        _apply_activations(x.reshape(-1), self.activation_codes)

    def step(self) -> None:
        self.compute_outputs(self.u, self.x)

    def predict(self, u: ArrayLike) -> Array:
        """x for each row of u: (rows, inputs) → (rows, outputs)."""
        self.prepare()
        rows = validate_series("u", u, self.u.dtype, self.u.shape[-1])
        x = np.empty((len(rows), len(self.activation_codes)), self.u.dtype)
        self.compute_outputs(storage.make_read_only_view(rows), x)
        return x

    def invert_activation(self, targets: Array) -> Array:
        """g⁻¹ of each row of `targets`, which is the required value of W u + c.

        :meta private:
        """
        if not self.activation_codes.any():
            return targets
        result = targets.astype(np.float64)
        for m in np.flatnonzero(self.activation_codes).tolist():
            centred = result[:, m] if self.activation_codes[m] == TANH else 2 * result[:, m] - 1
            if len(out_of_range := targets[abs(centred) >= 1, m]):
                raise BadValueError(
                    f"output {m} has the target {out_of_range[0]}, but {self.activation[m]} gives only values "
                    f"strictly between {-1 if self.activation_codes[m] == TANH else 0} and 1"
                )
            result[:, m] = np.arctanh(centred) * (1 if self.activation_codes[m] == TANH else 2)
        return result


class RidgeReadout(Readout, checked=False):
    """A `Readout` that accumulates u and `target` in each tick while it is learning. `solve` then sets its weights.

    They minimise Σ ‖g⁻¹(target) − W u − c‖² + λ‖W‖². Run the washout with ``learn=False``. Memory doesn't grow with
    the number of ticks.

    Parameters
    ----------
    inputs, outputs, activation, batch, dtype
        As for `Readout`. `target` has the shape of x.
    ridge
        λ.
    """

    target: Input
    #: The buffer only receives copies of the inputs, which are checked themselves.
    _accumulators = ("buffer",)

    def __init__(
        self,
        inputs: int,
        outputs: int = 1,
        *,
        ridge: float = 1e-6,
        activation: Activations = "identity",
        batch: int | None = None,
        dtype: DTypeLike = np.float64,
    ) -> None:
        super().__init__(inputs, outputs, activation=activation, batch=batch, dtype=dtype)
        self.target, self.regression = np.zeros_like(self.x), Ridge(inputs, outputs, ridge=ridge)
        self.buffer, self.buffered_row_count = np.zeros((max(512, batch or 1), inputs + outputs), dtype), 0

    def prepare(self) -> None:
        super().prepare()
        check_shape("target", self.target, self.x.shape)
        capacity = max(len(self.buffer), len(np.atleast_2d(self.u)))
        check_shape("buffer", self.buffer, (capacity, sum(self.weights.shape)))

    def learn(self) -> None:
        outputs, inputs = self.weights.shape
        u, target = self.u.reshape(-1, inputs), self.target.reshape(-1, outputs)
        for row in target:  # Validated here, because a buffered row can't be removed.
            for m, code in enumerate(self.activation_codes):
                if code != IDENTITY and not (-1 if code == TANH else 0) < row[m] < 1:
                    raise BadValueError("a target lies outside the open range of its output's activation")
        if not 0 <= self.buffered_row_count <= len(self.buffer) - len(u):
            raise NeedsRoom
        rows = self.buffer[self.buffered_row_count : self.buffered_row_count + len(u)]
        rows[:, :inputs], rows[:, inputs:] = u, target
        self.buffered_row_count += len(u)

    def grow(self) -> None:
        """Empty the buffer by adding its rows to the regression."""
        if self.buffered_row_count:
            u, target = np.hsplit(self.buffer[: self.buffered_row_count], [self.u.shape[-1]])
            self.regression.add(u, self.invert_activation(target))
            self.buffered_row_count = 0

    def solve(self, ridge: float | None = None) -> None:
        """Fit to every tick learned so far, with the constructor's λ or the larger value `ridge`."""
        self.grow()
        solution = self.regression.solve(ridge)
        self.weights, self.intercept = solution.weights, solution.intercept
