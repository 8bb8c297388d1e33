"""Leaky integrate-and-fire cells."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.cells.fixed_step import InputArgumentComponent
from neurosim.cells.spiking import get_cell_count, get_cell_value, validate_per_cell
from neurosim.core.model.annotations import Event, Input, NonNegative, Output, Positive, Range
from neurosim.core.numerics.time_grid import count_ticks
from neurosim.core.util.validation import check_shape, validate_finite_array, validate_float, validate_int


class LIFCells(InputArgumentComponent, checked=False):
    """τ · dv/dt = rest + drive − v, solved exactly over each step of `dt`, after which v jumps by u.

    A cell that reaches `threshold` spikes. It is then held at `v_reset` for the refractory period, during which its
    input is discarded. Each parameter except `size` and `dt` is a number, or an array of shape (size,).

    Parameters
    ----------
    size
        The number of cells.
    tau, refractory
        The membrane time constant τ and the refractory period, in ms. The period is rounded to a multiple of `dt`.
    threshold, v_reset, rest
        In mV. `v_reset` must be below `threshold`.
    drive
        A constant input, in mV. To connect the input ``drive`` instead, omit this argument.
    dt
        The time step in ms. By default it follows the scheduler.
    """

    u: Input
    drive: Input
    spikes: Event
    v: Output
    tau: Positive
    refractory: NonNegative
    v_reset: Annotated[Any, Range(high="threshold", below=True)]  # Otherwise a cell would never stop firing.
    _argument_port = "drive"

    def __init__(
        self,
        size: int = 1,
        *,
        tau: ArrayLike = 20.0,
        threshold: ArrayLike = 20.0,
        v_reset: ArrayLike = 10.0,
        refractory: ArrayLike = 2.0,
        rest: ArrayLike = 0.0,
        drive: ArrayLike = 0.0,
        dt: float | None = None,
    ) -> None:
        size = validate_int("size", size, 1)
        self.tau = validate_finite_array("tau", tau, float)
        self.threshold = validate_finite_array("threshold", threshold, float)
        self.v_reset = validate_finite_array("v_reset", v_reset, float)
        self.rest = validate_finite_array("rest", rest, float)
        self.refractory, self.dt = validate_finite_array("refractory", refractory, float), dt
        self.u = self.v = np.zeros(size)
        self.drive = self.u + validate_per_cell("drive", validate_finite_array("drive", drive, float), size)
        self._has_input_argument = bool(self.drive.any())
        self.spikes, self.steps_held = np.zeros(size, np.uint8), np.zeros(size, np.int32)
        self.prepare()
        self.reset()

    def prepare(self) -> None:
        size = get_cell_count("v", self.v)
        for name in "u", "drive", "spikes", "steps_held":
            check_shape(name, getattr(self, name), (size,))
        for name in "tau", "threshold", "v_reset", "refractory", "rest":
            validate_per_cell(name, getattr(self, name), size)
        validate_float("refractory", np.max(self.refractory), 0, 2**30 * self.dt)

    def _convert_state(self, dt: float) -> None:
        self.steps_held[:] = np.minimum(count_ticks(self.steps_held * self.dt, dt), 2**30)

    def reset(self) -> None:
        self.v[:] = self.rest
        self.spikes[:] = 0
        self.steps_held[:] = 0

    def step(self) -> None:
        v, remaining_steps, dt = self.v, self.steps_held, self.dt
        # The decay is exp(−dt/τ), written with tanh because exp doesn't vectorise when each cell has its own τ.
        tanh_half = np.tanh(0.5 * dt / self.tau)
        decay = (1 - tanh_half) / (1 + tanh_half)
        refractory_steps = np.minimum(count_ticks(self.refractory, dt), 2**30)
        rest, threshold, v_reset = self.rest, self.threshold, self.v_reset
        for i in range(len(v)):
            asymptote = get_cell_value(rest, i) + self.drive[i]
            next_v = asymptote + (v[i] - asymptote) * get_cell_value(decay, i) + self.u[i]
            is_refractory = remaining_steps[i] > 0
            fires = (next_v >= get_cell_value(threshold, i)) & (not is_refractory)
            v[i] = get_cell_value(v_reset, i) if fires | is_refractory else next_v
            remaining_steps[i] = (
                np.int32(get_cell_value(refractory_steps, i)) if fires else remaining_steps[i] - is_refractory
            )
            self.spikes[i] = fires
