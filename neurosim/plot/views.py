"""The four views. Each draws into `ax`, or into a new figure, and returns the axes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option
from neurosim.plot.series import MAX_LINE_COUNT, Series, choose_colour_scale, pool_extremes, sample_indices, tile_images

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: More rows or columns than this are pooled, since they exceed a figure's resolution.
_MAX_PIXELS = 2000
_MAX_MARKERS = 200_000


def _prepare_axes(ax: Axes | None, title: str, ylabel: str | None = None) -> Axes:
    from matplotlib.ticker import MaxNLocator

    if ax is None:
        import matplotlib.pyplot as plt

        ax = plt.figure(figsize=(7, 3.5), layout="constrained").add_subplot()
    if title:
        ax.set_title(title, parse_math=False)
    if ylabel is not None:
        ax.set(xlabel="tick", ylabel=ylabel)
        for axis in (ax.xaxis, ax.yaxis) if ylabel else (ax.xaxis,):
            axis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10], min_n_ticks=1))
    return ax


def _annotate_x_label(ax: Axes, text: str) -> None:
    ax.set_xlabel(f"tick ({text})")


def _get_colour_options(values: Array, style: dict[str, Any]) -> dict[str, Any]:
    name, low, high = choose_colour_scale(values)
    return {"cmap": name, **({} if "norm" in style else {"vmin": low, "vmax": high}), **style}


def line(data: Any, ax: Axes | None = None, *, most: int = MAX_LINE_COUNT, **style: Any) -> Axes:
    """Draw each element against the tick, and return the axes.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    most
        The maximum number of lines. Of a larger field, that many evenly spaced elements are drawn.
    style
        Passed to ``Axes.plot``.
    """
    series = Series.from_data(data)
    ax, indices = _prepare_axes(ax, series.name, ""), sample_indices(size := series.flat.shape[1], most)
    ax.plot(series.ticks, series.flat[:, indices], **{"linewidth": 1.1, **style})
    if len(indices) < size:
        _annotate_x_label(ax, f"{len(indices)} of {size:,} elements shown")
    return ax


def heatmap(data: Any, ax: Axes | None = None, *, colorbar: bool = True, **style: Any) -> Axes:
    """Draw the elements against the ticks in colour, and return the axes.

    Beyond 2,000 ticks or 500 elements, a cell shows the value of largest magnitude in its bin.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    colorbar
        Whether to add a colour bar.
    style
        Passed to ``Axes.pcolormesh``.
    """
    series = Series.from_data(data)
    ax, (count, size) = _prepare_axes(ax, series.name, "element"), series.flat.shape
    values = pool_extremes(pool_extremes(series.flat, _MAX_PIXELS), _MAX_PIXELS // 4, axis=1)
    ticks = series.ticks[np.arange(len(values)) * count // len(values)]
    last = series.ticks[-1] + (series.ticks[-1] - series.ticks[-2] if count > 1 else 1)
    edges = np.append(ticks, last) - 0.5, np.linspace(0, size, values.shape[1] + 1) - 0.5
    mesh = ax.pcolormesh(*edges, values.T, rasterized=True, **_get_colour_options(values, style))
    if colorbar:
        ax.figure.colorbar(mesh, ax=ax)
    if values.size < series.flat.size:
        _annotate_x_label(ax, "pooled: each cell shows the value of largest magnitude in its bin")
    return ax


def raster(data: Any, ax: Axes | None = None, *, threshold: float = 0.0, **style: Any) -> Axes:
    """Draw a marker wherever an element exceeds `threshold`, up to 200,000 markers, and return the axes.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    threshold
        In the unit of the field.
    style
        Passed to ``Axes.scatter``.
    """
    series = Series.from_data(data)
    ax, size = _prepare_axes(ax, series.name, "element"), series.flat.shape[1]
    rows, elements = np.nonzero(series.flat > threshold)
    indices = sample_indices(len(rows), _MAX_MARKERS)
    height = np.clip(0.6 * ax.bbox.height / size, 1.5, 10)
    options = {"marker": "|", "s": height**2, "linewidths": 1.2, "color": "#1f2933", "rasterized": True, **style}
    ax.scatter(series.ticks[rows[indices]], elements[indices], **options)
    ax.set(xlim=(series.ticks[0] - 0.5, series.ticks[-1] + 0.5), ylim=(-0.5, size - 0.5))
    if len(indices) < len(rows):
        _annotate_x_label(ax, f"{len(indices):,} of {len(rows):,} markers shown")
    return ax


def image(
    data: Any,
    ax: Axes | None = None,
    *,
    tick: int | Sequence[int] | None = None,
    shape: tuple[int, int] | None = None,
    **style: Any,
) -> Axes:
    """Draw the field as an image, or as a strip of images at several ticks, and return the axes.

    A batch gives several images. For a state that has no tick axis, pass ``[state]``.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    tick
        One tick or several; by default the last. Each shows the latest row that was recorded by then.
    shape
        The (height, width) of one image. By default, nodes that are labelled (row, column) are drawn at those
        coordinates, and other elements form a square where their count allows.
    style
        Passed to ``Axes.imshow``.
    """
    series = Series.from_data(data)
    rows = [-1] if tick is None else [series.find_row(t) for t in np.ravel(tick)]
    images = series.get_images(rows, shape).swapaxes(0, 1)
    sides, is_strip = images.shape[2:], len(rows) > 1
    ax = _prepare_axes(
        ax, series.name and (series.name if is_strip else f"{series.name} at tick {series.ticks[rows[0]]}")
    )
    grid = tile_images(images.reshape(-1, *sides), len(rows) if is_strip else None)
    ax.imshow(grid, **{"interpolation": "nearest", **_get_colour_options(series.values, style)})
    ax.set(xticks=[], yticks=[], frame_on=False)
    if is_strip:
        ax.set_xticks(np.arange(len(rows)) * (sides[1] + 1) + (sides[1] - 1) / 2, map(str, series.ticks[rows]))
        ax.tick_params(length=0)
        ax.set_xlabel("tick")
    return ax


VIEWS: dict[str, Callable[..., Axes]] = {"line": line, "heatmap": heatmap, "raster": raster, "image": image}


def show(data: Any, ax: Axes | None = None, *, view: str | None = None, **options: Any) -> Axes:
    """Draw one of the four views, and return the axes.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    view
        "line", "heatmap", "raster" or "image". By default it is chosen from the size and the values of `data`.
    options
        Passed to that view.
    """
    return lookup_option("view", view or Series.from_data(data).view, VIEWS)(data, ax, **options)
