"""The size and style of a report's figures."""

from __future__ import annotations

import contextlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RC_PARAMS: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
    "font.size": 9.5,
}


def use_report_style() -> contextlib.AbstractContextManager[None]:
    import matplotlib

    return matplotlib.rc_context(_RC_PARAMS)


def subplots(
    rows: int = 1, columns: int = 1, *, size: tuple[float, float] | None = None, **options: Any
) -> tuple[Figure, Any]:
    """Create a figure that fits the report's page, and a grid of axes.

    The figure is not registered with pyplot, so it needs no display and doesn't have to be closed.

    Parameters
    ----------
    rows, columns : int
        The shape of the grid.
    size : tuple of float, optional
        Width and height, in inches. The default width is 6.5 for one column and 9 for several, and the default height
        is 3.3 for each row.
    **options
        Passed to matplotlib's ``Figure.subplots``.

    Returns
    -------
    figure : matplotlib.figure.Figure
    axes : matplotlib.axes.Axes or array of them
    """
    from matplotlib.figure import Figure

    figure = Figure(figsize=size or (9 if columns > 1 else 6.5, 3.3 * rows), layout="constrained")
    return figure, figure.subplots(rows, columns, **options)
