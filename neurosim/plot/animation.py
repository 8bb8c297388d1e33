"""Animation of any view."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from neurosim.core.util.validation import validate_float, validate_int
from neurosim.plot.series import Series, sample_indices, tile_images
from neurosim.plot.views import show

if TYPE_CHECKING:
    from matplotlib.animation import FuncAnimation
    from matplotlib.axes import Axes


def animate(
    data: Any, ax: Axes | None = None, *, view: str | None = None, frames: int = 200, fps: float = 15, **options: Any
) -> FuncAnimation:
    """Animate an image over the ticks, or move a cursor across another view.

    Keep a reference to the result. Call ``.save("run.gif")`` on it, or display ``.to_jshtml()`` in a notebook.

    Parameters
    ----------
    data
        A variable of a trace, or an array of shape (ticks, ...). Complex values are drawn as magnitudes.
    ax
        The axes to draw into; by default those of a new figure.
    view, options
        As for `show`.
    frames
        The maximum number of frames, which are evenly spaced over the rows.
    fps
        Frames per second.
    """
    from matplotlib.animation import FuncAnimation

    series = Series.from_data(data)
    rows = sample_indices(len(series.ticks), validate_int("frames", frames, 2))
    interval = 1000 / validate_float("fps", fps, 0, exclude_low=True)
    view = view or ("image" if "shape" in options else series.view)
    axes = show(data, ax, view=view, **options)
    cursor = None if view == "image" else axes.axvline(series.ticks[0], color="#c8571b")
    subsampling_note = f" ({len(rows)} of {len(series.ticks):,} rows)" * (len(rows) < len(series.ticks))

    def draw_frame(row: int) -> tuple[()]:
        tick = series.ticks[row]
        axes.set_title(f"{series.name} at tick {tick}{subsampling_note}".strip(), parse_math=False)
        if cursor:
            cursor.set_xdata([tick, tick])
        else:
            axes.images[-1].set_data(tile_images(series.get_images([row], options.get("shape"))[0]))
        return ()

    figure: Any = axes.figure.figure  # The whole figure, if the axes are in a subfigure.
    return FuncAnimation(figure, draw_frame, rows.tolist(), interval=interval)
