"""The reservoir: a recurrent population with fixed random weights."""

from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Constant, NonNegative, Range
from neurosim.core.model.binding import compiled
from neurosim.core.numerics.activations import Activation, resolve_activation
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_broadcastable,
    spawn_generator,
    validate_finite_array,
    validate_float,
    validate_float_dtype,
    validate_int,
)
from neurosim.reservoirs import networks, scan, single_series
from neurosim.reservoirs.batch_kernels import step_batch
from neurosim.reservoirs.packed_matmul import compute_drive
from neurosim.reservoirs.reservoir_state import ReservoirState
from neurosim.reservoirs.vector_kernels import add_vector, concatenate_into
from neurosim.reservoirs.weights import create_recurrent_weights, draw_uniform_weights


class Reservoir(ReservoirState, checked=False):
    """x ← (1 − a) x + a f(W x + W_in u + W_fb y + b) + ξ, and features = [x; u] (Jaeger, 2001).

    Parameters
    ----------
    size, inputs, feedback
        The lengths of the state x, of the input u, and of the input ``feedback``, which is y.
    topology, links, spectral_radius
        W, of shape (size, size): "random" with `links` incoming connections per neuron, "ring", "orthogonal", a
        networkx graph or a matrix. It is scaled to `spectral_radius`, unless that is None.
    leak
        a, in (0, 1]: a number, or an array of shape (size,).
    input_scaling, feedback_scaling, bias_scaling
        The entries of W_in, W_fb and b are uniform within ± these values. `input_scaling` may have shape (inputs,).
    input_links
        The number of inputs that are connected to each neuron; by default all.
    noise
        ξ is uniform within ± this value.
    activation
        f: "tanh", "logistic", "relu", "identity", or a function.
    batch
        The number of independent copies, which share the weights. Each port then has a leading axis of this length.
    dtype, rng
        float64 or float32, and the seed of the weights and the noise.

    Attributes
    ----------
    weights, input_weights, feedback_weights, bias, leak
        W, W_in, W_fb, b and a. Each is read-only, and can be replaced by assignment; the ports are then resized to
        match. A matrix with few nonzero entries is a SciPy CSR array.
    """

    leak: Annotated[Constant, Range(0, 1, above=True)]
    noise: NonNegative
    bias: Constant

    def __init__(
        self,
        size: int,
        *,
        inputs: int = 1,
        spectral_radius: float | None = 0.9,
        leak: ArrayLike = 1.0,
        input_scaling: ArrayLike = 1.0,
        bias_scaling: float = 0.2,
        topology: Any = "random",
        links: int = 10,
        input_links: int | None = None,
        feedback: int = 0,
        feedback_scaling: float = 1.0,
        noise: float = 0.0,
        activation: str | Activation = "tanh",
        batch: int | None = None,
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        size = validate_int("size", size, 1)
        inputs, feedback = validate_int("inputs", inputs), validate_int("feedback", feedback)
        dtype = validate_float_dtype(dtype)
        batch_shape = () if batch is None else (validate_int("batch", batch, 1),)
        activation = resolve_activation(activation)
        check_broadcastable("leak", leak := validate_finite_array("leak", leak, dtype), (size,))
        byte_count = 16 * (batch or 1) * (2 * size + 2 * inputs + feedback) + 64 * size
        check_available_memory(f"a reservoir of {size:,} neurons", byte_count, "Use a smaller size or batch.")

        # Each matrix has its own stream, so that changing one argument does not change the other matrices.
        weights_rng, input_rng, feedback_rng, bias_rng, self.rng = spawn_generator(rng).spawn(5)
        W_in = draw_uniform_weights(size, inputs, input_scaling, input_links, input_rng)
        feedback_scaling = validate_float("feedback_scaling", feedback_scaling, 0)
        W_fb = draw_uniform_weights(size, feedback, feedback_scaling, None, feedback_rng)
        self.bias = (validate_float("bias_scaling", bias_scaling, 0) * bias_rng.uniform(-1, 1, size)).astype(dtype)
        W = create_recurrent_weights(size, topology, spectral_radius, links, weights_rng)
        super().__init__(W, W_in, W_fb, batch_shape, dtype)
        self.leak, self.noise, self.activation = np.full(size, leak), validate_float("noise", noise), activation
        self.has_modulation = type(self).modulate_drive is not Reservoir.modulate_drive
        Reservoir.prepare(self)

    def step(self) -> None:
        self._step(self.x)

    def _step(self, x: Array) -> None:
        # x is an argument so that numba compiles only the branch for its number of axes.
        if x.ndim == 1:
            self.update_state(x, self.u, self.feedback, self.drive)
            concatenate_into(x, self.u, self.features)
        else:
            step_batch(self)

    def update_state(self, x: Array, u: Array, y: Array, h: Array, input_drive: Array | None = None) -> None:
        """Apply the equation to the vector x in place, and store the drive in h. The lengths are not checked.

        With a dense W_in, the caller may pass W_in u as `input_drive`, together with an empty u.

        :meta private:
        """
        W, W_in, W_fb = self.packed_weights, self.packed_input_weights, self.packed_feedback_weights
        # h = b + W x + W_fb y + W_in u
        compute_drive(self.bias, (W.make_term(x), W_fb.make_term(y), W_in.make_term(u)), h)
        if input_drive is not None:
            add_vector(h, input_drive)
        self.modulate_drive(h)
        # x ← x + a (f(h) − x) + ξ
        for i in range(np.uintp(len(x))):
            x[i] += self.leak[i] * (self.activation(h[i]) - x[i])
        if self.noise:
            for i in range(len(x)):
                x[i] += self.noise * (2 * self.rng.random() - 1)

    def modulate_drive(self, h: Array) -> None:
        """A subclass may modify the drive h in place before f is applied. h is a vector or a block.

        :meta private:
        """

    def prepare(self) -> None:
        self.activation = resolve_activation(self.activation)
        self._check_shapes("leak", "bias")

    # Only a component's methods can be compiled, so the class has one for each loop. `compiled` finds a method that
    # is defined under its own name several microseconds sooner, which matters when `run` gets one row per call.
    _scan_blocks = scan.scan_blocks

    def _run_rows(self, u: Array, states: Array, is_projected: bool) -> bool:
        return single_series.run_rows(self, u, states, is_projected)

    def run(self, u: ArrayLike) -> Array:
        """Continue from the current state over u, of shape (time, inputs), and return the states (time, size)."""
        return single_series.run_series(self, compiled(self._run_rows), u)

    def scan(self, sequences: ArrayLike, *, windows: int = 1, keep: Literal["last", "mean"] = "last") -> Array:
        """Run many sequences, each from x = 0 and without feedback. The reservoir's own state does not change.

        Parameters
        ----------
        sequences
            An array of shape (count, time, inputs).
        windows, keep
            The time axis is divided into `windows` equal intervals. The result, of shape (count, windows, size),
            holds the "last" or the "mean" state of each.
        """
        return scan.scan_sequences(self, compiled(self._scan_blocks), sequences, windows, keep)

    def build_run_network(self, u: ArrayLike) -> Network:
        """The network that is equivalent to ``run(u)``, with the nodes ``input`` and ``reservoir``, which is a copy.

        Run it for ``len(u)`` ticks, or with ``until="input.finished"``. The trace of ``reservoir.x`` is the result.
        """
        return networks.build_run_network(self, single_series.validate_inputs(self, u))

    def build_scan_network(
        self, sequences: ArrayLike, *, windows: int = 1, keep: Literal["last", "mean"] = "last"
    ) -> Network:
        """The network that is equivalent to `scan`. It presents the sequences consecutively to a copy.

        Its nodes are ``input``, ``start``, ``reservoir``, ``window_start``, ``window`` and ``selected``. Run it for
        count · time ticks, or with ``until="input.finished"``. The result is ``window.x`` in the ticks in which
        ``selected.x`` is 1. With `noise`, it draws the random numbers in a different order than `scan`.
        """
        return networks.build_scan_network(self, *scan.validate_arguments(self, sequences, windows, keep))
