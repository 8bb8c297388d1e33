"""A field over time, and the defaults that its views share: the view, the colour scale and the subsampling."""

from __future__ import annotations

import ast
import math
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_shape

#: The maximum number of elements that are drawn as lines by default.
MAX_LINE_COUNT = 12
#: Coordinates whose grid has more sites per node than this are scattered points, and not a lattice.
_MAX_SITES_PER_NODE = 16


class Series(NamedTuple):
    """`values` has a row for each of the `ticks`. `labels` are those of a pattern's nodes, along its second axis."""

    name: str
    ticks: Array
    values: Array
    labels: Array | None = None

    @classmethod
    def from_data(cls, data: Any) -> Series:
        """From a variable of a trace, or from an array, whose rows then count from tick 0."""
        if hasattr(data, "data_vars"):
            if len(data.data_vars) != 1:
                raise InvalidTypeError(f"choose one variable of the trace, as in trace[name]; it has {list(data)}")
            (data,) = data.data_vars.values()
        name, ticks, labels = str(getattr(data, "name", None) or ""), None, None
        if "tick" in getattr(data, "coords", ()):
            data = data.transpose("tick", ...) if "tick" in data.dims else data.expand_dims("tick")
            ticks = np.asarray(data["tick"])
            if data.ndim > 1 and data.dims[1] in data.coords:
                labels = np.asarray(data[data.dims[1]])
        try:
            values = np.asarray(data)
        except ValueError:
            raise BadValueError("data must have one shape at every tick, but its rows differ in shape") from None
        if values.dtype.kind not in "biufc":
            raise InvalidTypeError(f"only numbers can be plotted, not {type(data).__name__} of {values.dtype}")
        if not values.ndim or not values.size:
            raise BadValueError(f"there is nothing to plot: {name or 'the array'} has shape {values.shape}")
        if values.dtype.kind == "c":
            name, values = f"|{name}|", np.abs(values)
        values = values.view(np.uint8) if values.dtype.kind == "b" else values
        return cls(name, np.arange(len(values)) if ticks is None else ticks, values, labels)

    @property
    def flat(self) -> Array:
        return self.values.reshape(len(self.values), -1)

    @property
    def view(self) -> str:
        """The name of the default view for these values."""
        flat = self.flat
        if flat.shape[1] <= MAX_LINE_COUNT:
            return "line"
        sample = flat[sample_indices(len(flat), 200)]
        if ((sample == 0) | (sample == 1)).all() and sample.mean() < 0.25:
            return "raster"
        side = math.isqrt(width := self.values.shape[-1])
        is_spin_image = side >= 5 and side * side == width and (abs(sample) == 1).any(axis=0).all()
        return "image" if is_spin_image or min(self.values.shape[1:]) > 1 < self.values.ndim - 1 else "heatmap"

    def get_images(self, rows: Any, shape: Any = None) -> Array:
        """The `rows` with shape (row, image, height, width). Without `shape`, a lattice keeps its geometry."""
        values = self.values[rows]
        lattice = locate_on_lattice(self.labels) if shape is None and self.labels is not None else None
        if lattice is None:
            return values.reshape(len(values), -1, *get_image_shape(values.shape[1:], shape))
        indices, lattice_shape = lattice
        images = np.full((len(values), values[0, 0].size, math.prod(lattice_shape)), np.nan)
        images[..., indices] = values.reshape(len(values), len(indices), -1).swapaxes(1, 2)
        return images.reshape(len(values), -1, *lattice_shape[-2:])

    def find_row(self, tick: int) -> int:
        """The last row that was recorded at or before a tick."""
        if not self.ticks[0] <= tick <= self.ticks[-1]:
            raise BadValueError(f"tick {tick} is outside the recording, from {self.ticks[0]} to {self.ticks[-1]}")
        return int(np.searchsorted(self.ticks, tick, "right")) - 1


def locate_on_lattice(labels: Array) -> tuple[Array, tuple[int, ...]] | None:
    """Each node's flat index and the lattice's shape, if the `labels` are distinct tuples of coordinates."""
    try:  # A trace on disk has its labels as text.
        points = np.array([ast.literal_eval(label) if isinstance(label, str) else label for label in labels])
    except (SyntaxError, TypeError, ValueError):
        return None
    if points.ndim != 2 or points.shape[1] < 2 or points.dtype.kind not in "iuf":
        return None
    ranks = [np.unique(coordinates, return_inverse=True)[1] for coordinates in points.T]
    shape = tuple(int(rank.max()) + 1 for rank in ranks)
    if math.prod(shape) > _MAX_SITES_PER_NODE * len(points):
        return None
    indices = np.ravel_multi_index(ranks, shape)
    return (indices, shape) if len(np.unique(indices)) == len(indices) else None


def sample_indices(count: int, max_count: int) -> Array:
    """At most `max_count` indices below `count`, evenly spaced, with the first and the last."""
    return np.arange(count) if count <= max_count else np.linspace(0, count - 1, max_count).round().astype(int)


def pool_extremes(values: Array, max_bin_count: int, axis: int = 0) -> Array:
    """At most `max_bin_count` bins along `axis`. Each keeps its largest magnitude, so no spike or NaN is lost."""
    if values.shape[axis] <= max_bin_count:
        return values
    starts = np.arange(max_bin_count) * values.shape[axis] // max_bin_count
    low, high = np.minimum.reduceat(values, starts, axis), np.maximum.reduceat(values, starts, axis)
    return np.where(-low.astype(float) > high, low, high)


def choose_colour_scale(values: Array) -> tuple[str, float, float]:
    """A colour map and its limits: centred on zero for signed values, and from white for the rest."""
    low, high = float(values.min()), float(values.max())
    if not math.isfinite(low + high):
        finite_values = values[np.isfinite(values)]
        low, high = (float(finite_values.min()), float(finite_values.max())) if finite_values.size else (0.0, 0.0)
    if (low, high) == (-1, 1) and ((abs(values) == 1) | (values == 0)).all():  # Spins are clearest as dark on white.
        return "Blues", low, high
    if low < 0:
        return "RdBu_r", -max(-low, high), max(-low, high)
    return "Blues", 0.0, high or 1.0


def get_image_shape(shape: tuple[int, ...], requested_shape: Any = None) -> tuple[int, int]:
    """The height and width of one image of a field. Remaining elements form additional images."""
    if requested_shape is not None:
        sides = validate_shape("shape", requested_shape)
        if len(sides) != 2 or math.prod(shape) % math.prod(sides):
            raise BadValueError(f"a field of shape {shape} can't be shown as images of shape {requested_shape}")
        return sides[0], sides[1]
    shape = tuple(n for n in shape if n > 1) or (1,)
    side = math.isqrt(shape[-1])
    if side * side == shape[-1] and (len(shape) == 1 or (len(shape) == 2 and shape[0] < side * side >= 25)):
        return side, side
    if len(shape) > 1:
        return shape[-2], shape[-1]
    row_count = max(n for n in range(1, side + 1) if shape[0] % n == 0)
    return row_count, shape[0] // row_count


def tile_images(images: Array, column_count: int | None = None) -> Array:
    """Images in a grid, with NaN between them."""
    count, height, width = images.shape
    column_count = column_count or (count if count <= 5 else math.ceil(math.sqrt(count)))
    row_count = -(-count // column_count)
    cells = np.full((row_count * column_count, height + 1, width + 1), np.nan)
    cells[:count, :height, :width] = images
    grid = cells.reshape(row_count, column_count, height + 1, width + 1).swapaxes(1, 2)
    return grid.reshape(row_count * (height + 1), -1)[:-1, :-1]
