"""The echo state network."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.compiler import spread
from neurosim.core.model import storage
from neurosim.core.model.annotations import NonNegative
from neurosim.core.model.binding import compiled
from neurosim.core.numerics.activations import Activation
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_int,
)
from neurosim.reservoirs.model import ReadoutModel
from neurosim.reservoirs.readout import Activations
from neurosim.reservoirs.reservoir import Reservoir
from neurosim.reservoirs.sequences import Sequences, select_series
from neurosim.reservoirs.vector_kernels import concatenate_into, is_all_finite
from neurosim.reservoirs.weights import draw_uniform_weights

#: The number of neuron updates in one compiled call, which Ctrl-C can't interrupt.
_MAX_UPDATES_PER_CALL = 2**26
#: From this number of series of equal length, `Reservoir.scan` is faster than stepping each.
_MIN_SCAN_COUNT = 8


def _predict_series(index: int, esn: Any, u: Array, starts: Array, y: Array, is_finite: Array) -> None:
    """`ESN.step` over one series from the zero state, in local arrays so that threads share no state."""
    reservoir, size = esn.reservoir, len(esn.reservoir.x)
    x, h, z = np.zeros(size, y.dtype), np.empty(size, y.dtype), np.empty(size + u.shape[1], y.dtype)
    output = np.zeros(y.shape[1], y.dtype)
    for t in range(starts[index], starts[index + 1]):
        reservoir.update_state(x, u[t], output[: len(reservoir.feedback)], h)
        concatenate_into(x, u[t], z)
        esn.readout.compute_outputs(z, output)
        concatenate_into(output, output[:0], y[t])
    is_finite[index] = is_all_finite(x) and is_all_finite(y[starts[index] : starts[index + 1]].reshape(-1))


class ESN(ReadoutModel, checked=False):
    """An echo state network: a `Reservoir` with the state x, and the readout y = g(W_out [x; u] + c).

    `fit` finds W_out and c by ridge regression. The first `fit` also draws the input and feedback weights, unless
    they have been assigned to ``esn.reservoir``.

    Parameters
    ----------
    size, spectral_radius, leak, input_scaling, bias_scaling, topology, links, input_links, activation, dtype, rng
        As for `Reservoir`.
    ridge
        λ, or several values, of which validation selects one.
    feedback_scaling
        The entries of W_fb are uniform within ± this value. If it is above 0, the previous output is fed back, or
        during `fit` the previous target.
    noise
        The bound of the uniform state noise, during `fit` only. It makes closed loops more stable.
    output_activation
        g: "identity", "tanh" or "logistic", or a list with one of them for each output.
    include_input
        If False, the readout's weights for u are 0.
    """

    noise: NonNegative

    def __init__(
        self,
        size: int,
        *,
        spectral_radius: float | None = 0.9,
        leak: ArrayLike = 1.0,
        input_scaling: ArrayLike = 1.0,
        bias_scaling: float = 0.2,
        ridge: float | Sequence[float] = 1e-6,
        topology: Any = "random",
        links: int = 10,
        input_links: int | None = None,
        feedback_scaling: float = 0.0,
        noise: float = 0.0,
        activation: str | Activation = "tanh",
        output_activation: Activations = "identity",
        include_input: bool = True,
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        self._input_scaling = np.atleast_1d(validate_finite_array("input_scaling", input_scaling, np.float64))
        self._feedback_scaling = validate_float("feedback_scaling", feedback_scaling, 0)
        self._bias_scaling = validate_float("bias_scaling", bias_scaling, 0)
        self._input_links = 0 if input_links is None else validate_int("input_links", input_links, 1)
        self.noise, self.include_input = validate_float("noise", noise), bool(include_input)
        self.rng = spawn_generator(rng)
        options: Any = {"topology": topology, "links": links, "activation": activation, "dtype": dtype, "rng": self.rng}
        reservoir = Reservoir(
            size, inputs=0, spectral_radius=spectral_radius, leak=leak, bias_scaling=bias_scaling, **options
        )
        super().__init__(reservoir, ridge, output_activation)

    # These are properties so that an assignment either takes effect or raises.
    input_scaling = property(lambda self: np.squeeze(self._input_scaling).tolist())
    feedback_scaling = property(lambda self: self._feedback_scaling)
    bias_scaling = property(lambda self: self._bias_scaling)
    leak = property(lambda self: self.reservoir.leak, lambda self, value: setattr(self.reservoir, "leak", value))
    size = property(lambda self: len(self.reservoir.x))
    dtype = property(lambda self: self.x.dtype)
    activation = property(lambda self: self.reservoir.activation)
    spectral_radius = property(
        lambda self: self.reservoir.spectral_radius,
        lambda self, value: setattr(self.reservoir, "spectral_radius", value),
    )

    def prepare(self) -> None:
        super().prepare()
        if self.reservoir.feedback.size:
            check_shape("reservoir.feedback", self.reservoir.feedback, self.x.shape)

    def step(self) -> None:
        for i in range(len(self.reservoir.feedback)):
            self.reservoir.feedback[i] = self.x[i]
        super().step()

    @contextlib.contextmanager
    def _use_training_noise(self) -> Iterator[None]:
        previous_noise = self.reservoir.noise
        self.reservoir.noise = self.noise or previous_noise
        try:
            yield
        finally:
            self.reservoir.noise = previous_noise

    def _resize_reservoir(self, inputs: int, outputs: int, per_sequence: bool) -> int:
        reservoir, size = self.reservoir, len(self.reservoir.x)
        has_feedback = bool(self._feedback_scaling or len(reservoir.feedback))
        if has_feedback and per_sequence:
            raise BadValueError("feedback needs a target for each step, not a label for each sequence")
        if not (has_feedback or inputs):
            raise BadValueError("the reservoir has neither input nor feedback: pass u, or set feedback_scaling above 0")
        for name, port, data_width in ("inputs", reservoir.u, inputs), ("outputs", reservoir.feedback, outputs):
            if len(port) not in (0, data_width):
                raise BadValueError(f"this ESN has weights for {len(port)} {name}, but the data has {data_width}")
        if inputs and not len(reservoir.u):
            links = self._input_links or None
            reservoir.input_weights = draw_uniform_weights(size, inputs, self._input_scaling, links, self.rng)
        if has_feedback and not len(reservoir.feedback):
            reservoir.feedback_weights = draw_uniform_weights(size, outputs, self._feedback_scaling, None, self.rng)
        return len(reservoir.features) if self.include_input else size

    def _compute_final_features(self, series: Any) -> Array:
        z = np.empty((len(series), len(self.reservoir.features)), self.x.dtype)
        lengths = np.array(Sequences(series, True).lengths)
        for length in np.unique(lengths):
            if len(indices := np.flatnonzero(lengths == length)) < _MIN_SCAN_COUNT:
                z[indices] = super()._compute_final_features(select_series(series, indices))
            else:
                group = np.asarray(series if len(indices) == len(z) else select_series(series, indices))
                z[indices, : self.size] = self.reservoir.scan(group)[:, 0]
                z[indices, self.size :] = group[:, -1]
        return z

    def _predict_in_parallel(self, u: Array, starts: Array, y: Array, is_finite: Array) -> None:
        spread(_predict_series, len(is_finite), self, u, starts, y, is_finite)

    def _run_each_series(self, series: Any, teachers: Any) -> list[Array]:
        """The series run on separate threads, except the last, from which the model's own state must continue."""
        lengths = Sequences(series, True).lengths[:-1]
        chunk_size = _MAX_UPDATES_PER_CALL // (max(lengths, default=1) * len(self.reservoir.features))
        if teachers is not None or self.reservoir.noise or min(chunk_size, len(lengths)) < 2:
            return super()._run_each_series(series, teachers)
        check_available_memory("the array of all outputs", sum(lengths) * self.x.nbytes, "Pass fewer series per call.")
        results: list[Array] = []
        for first in range(0, len(lengths), chunk_size):
            starts = np.cumsum([0, *lengths[first : first + chunk_size]])
            u = storage.make_read_only_view(np.concatenate(series[first : first + len(starts) - 1]))
            is_finite = np.empty(len(starts) - 1, bool)
            y = np.empty((starts[-1], len(self.x)), self.x.dtype)
            compiled(self._predict_in_parallel)(u, starts, y, is_finite)
            if not is_finite.all():
                break  # The serial run below raises the error, with the step at which it diverged.
            results += np.split(y[:, 0] if self.flat else y, starts[1:-1])
        return results + super()._run_each_series(series[len(results) :], None)
