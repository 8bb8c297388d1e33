"""Spikes recorded as events, in memory proportional to the number of spikes and not of ticks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.cells.fixed_step import StepCounter
from neurosim.cells.spiking import SPIKE_DTYPE, get_cell_count, list_spikes
from neurosim.core.model.annotations import Input
from neurosim.core.util.errors import NeedsRoom
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_float, validate_int

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes


class SpikeRecorder(StepCounter):
    """Stores the cell index and the time of each spike that reaches the input ``spikes``.

    Its first step is at time 0. `reset` deletes the spikes and restarts the time at 0.

    Parameters
    ----------
    size
        The number of cells.
    dt
        The time step in ms. By default it follows the scheduler.
    """

    spikes: Input
    __event_inputs__ = ("spikes",)

    def __init__(self, size: int, *, dt: float | None = None) -> None:
        super().__init__(dt)
        self.spikes = np.zeros(validate_int("size", size, 1), SPIKE_DTYPE)
        self.fired = np.zeros(len(self.spikes), np.uint32)
        capacity = max(256, 8 * len(self.spikes))
        self.cells, self.ticks = np.zeros(capacity, np.uint32), np.zeros(capacity, np.int64)
        self.count = 0

    def prepare(self) -> None:
        check_shape("fired", self.fired, (get_cell_count("spikes", self.spikes),))

    def reset(self) -> None:
        super().reset()
        self.count = 0

    def step(self) -> None:
        fired, new_count = self.fired[: list_spikes(self.spikes, self.fired)], 0.0
        for cell in fired:
            if not (self.spikes[cell] > 0 and self.spikes[cell] == np.floor(self.spikes[cell])):
                raise ValueError("SpikeRecorder.spikes must hold integer spike counts; connect it without weights")
            new_count += np.float64(self.spikes[cell])
        if self.count + new_count > len(self.cells):
            raise NeedsRoom
        for cell in fired:
            for _ in range(int(self.spikes[cell])):
                self.cells[self.count], self.ticks[self.count] = cell, self.now
                self.count += 1
        self.now += 1

    def grow(self) -> None:
        capacity = 2 * (self.count + self.spikes.sum(dtype=float))
        check_available_memory(
            "the recorded spikes", 36 * capacity, "Record fewer cells, or read and reset the recorder sooner."
        )
        padding = (0, int(capacity) - len(self.cells))
        self.cells, self.ticks = np.pad(self.cells, padding), np.pad(self.ticks, padding)

    def events(self) -> xarray.Dataset:
        """``cell`` and ``time`` in ms along the dimension ``spike``, in order of time."""
        import xarray

        cells, times = self.cells[: self.count].astype(np.int64), self._get_grid().to_times(self.ticks[: self.count])
        return xarray.Dataset({"cell": ("spike", cells), "time": ("spike", times, {"units": "ms"})})

    def rates(self, start: float = 0.0) -> Array:
        """Each cell's mean rate in Hz, from the time `start` in ms to the current time."""
        grid = self._get_grid()
        first_tick = int(grid.to_ticks(validate_float("start", start, 0)))
        validate_int(f"the number of steps recorded since {start} ms", self.now - first_tick, 1)
        cells = self.cells[np.searchsorted(self.ticks[: self.count], first_tick) : self.count]
        duration = grid.to_times(self.now) - grid.to_times(first_tick)
        return np.bincount(cells, minlength=len(self.spikes)) * (1000 / duration)

    def raster(self, ax: Axes | None = None, *, cells: int | None = None, **style: Any) -> Axes:
        """Plot a marker for each spike of all cells, or of the first `cells`. `style` is passed to ``Axes.plot``."""
        size = len(self.spikes) if cells is None else min(validate_int("cells", cells, 1), len(self.spikes))
        if ax is None:
            import matplotlib.pyplot as plt

            ax = plt.figure(figsize=(7, 3.5), layout="constrained").add_subplot()
        shown = np.flatnonzero(self.cells[: self.count] < size)
        height = np.clip(0.6 * ax.bbox.height / size, 0.7, 10)
        plot_options = {"marker": "|", "markersize": height, "color": "#1f2933", "rasterized": True, **style}
        grid = self._get_grid()
        ax.plot(grid.to_times(self.ticks[shown]), self.cells[shown], linestyle="", **plot_options)
        ax.set(xlabel="time (ms)", ylabel="cell", xlim=(-self.dt, grid.to_times(self.now)), ylim=(-0.5, size - 0.5))
        ax.locator_params(axis="y", integer=True, min_n_ticks=1)
        return ax
