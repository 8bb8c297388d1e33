"""Plots of a recorded temporal memory and union pooler. Each returns its axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim import plot
from neurosim.core.util.errors import BadValueError

if TYPE_CHECKING:
    import xarray
    from matplotlib.axes import Axes


def _get_recorded(trace: xarray.Dataset, *paths: str) -> list[xarray.DataArray]:
    if any(path not in trace for path in paths):
        raise BadValueError(f"this plot needs a trace from run(record={list(paths)})")
    return [trace[path] for path in paths]


def plot_activity(trace: xarray.Dataset, memory: str = "memory", ax: Axes | None = None) -> Axes:
    """Draw a raster of the predicted and the bursting cells.

    Parameters
    ----------
    trace
        It must hold the memory's ``active_cells`` and ``predicted_active_cells``.
    memory
        The node name of the temporal memory.
    ax
        The axes to draw into. By default, those of a new figure.
    """
    active, predicted = _get_recorded(trace, f"{memory}.active_cells", f"{memory}.predicted_active_cells")
    bursting = active.copy(data=active.values > predicted.values)
    ax = plot.raster(bursting, ax, color="#c8571b", label="bursting", marker="_", s=16)
    plot.raster(predicted, ax, color="#1f6fb2", label="predicted", marker="_", s=16)
    ax.set(title="", ylabel="cell")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, markerscale=3, borderaxespad=0)
    return ax


def plot_union_growth(trace: xarray.Dataset, pooler: str = "pooler", ax: Axes | None = None, **style: Any) -> Axes:
    """Plot the number of columns in the union against ticks.

    Parameters
    ----------
    trace
        It must hold the pooler's ``union``.
    pooler
        The node name of the union pooler.
    ax
        The axes to draw into. By default, those of a new figure.
    style
        Passed to ``Axes.plot``.
    """
    (union,) = _get_recorded(trace, f"{pooler}.union")
    sizes = (union != 0).sum([dim for dim in union.dims if dim != "tick"], dtype=np.int64)
    ax = plot.line(sizes, ax, **style)
    ax.set(title="", ylabel="columns in the union")
    ax.update_datalim([(sizes.tick[0], 0)])
    ax.autoscale_view()
    return ax
