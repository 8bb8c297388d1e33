"""Subsamples and encodes the recorded values for a page."""

from __future__ import annotations

import base64
import contextlib
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.util.errors import UnknownNameError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import lookup_option
from neurosim.plot.series import Series, choose_colour_scale, get_image_shape, sample_indices
from neurosim.plot.views import VIEWS

if TYPE_CHECKING:
    import xarray

#: The limits of a page: frames, values in total, and elements of one field.
MAX_FRAMES, _MAX_VALUES, MAX_ELEMENTS = 2000, 3_000_000, 2**14
#: The elements per field are reduced before the number of frames falls below this.
_MIN_FRAMES = 100


def _get_column_paths(graph: FlatGraph, pattern: str, labels: Array) -> list[str]:
    """Return the path of each node of a recorded pattern. One that is no longer in `graph` is named by its label."""
    paths = defaultdict(list)
    with contextlib.suppress(UnknownNameError):
        variable = RecordedVariable(pattern, graph)
        for label, path in zip(variable.labels or (), variable.paths, strict=True):
            paths[str(label)].append(path)  # A trace on disk has its labels as text.
    return [paths[label].pop(0) if paths[label] else f"{pattern} of {label}" for label in map(str, labels)]


def iter_field_series(graph: FlatGraph, trace: xarray.Dataset) -> Iterator[tuple[str, str, str, Series]]:
    """Yield the names of the variable, component and field, and the values. A derived value has the component ""."""
    for name, variable in trace.data_vars.items():
        if not variable.size:
            continue
        series, name = Series.from_data(variable), str(name)
        if "*" in name:
            paths = _get_column_paths(graph, name, variable[variable.dims[1]].values)
            columns = [(path, series._replace(values=series.values[:, i])) for i, path in enumerate(paths)]
        else:
            columns = [(name, series)]
        for path, column in columns:
            node = graph.find_owner_name(path)
            field = path.removeprefix(f"{node}.") if node else path
            yield name, node, f"|{field}|" if variable.dtype.kind == "c" else field, column


def compute_sample_counts(field_sizes: list[int], row_count: int) -> tuple[int, int]:
    """Return the number of frames, and the maximum number of elements per field, that fit in a page."""
    element_count, frame_count = MAX_ELEMENTS, min(row_count, MAX_FRAMES)
    while True:
        max_frame_count = _MAX_VALUES // (1 + sum(min(size, element_count) for size in field_sizes))
        if max_frame_count >= min(frame_count, _MIN_FRAMES) or element_count == 1:
            return min(frame_count, max(max_frame_count, 2)), element_count
        element_count //= 2


def _encode_values(values: Array) -> dict[str, str]:
    """Encode as the smallest JavaScript typed array that keeps integers exact and large values finite."""
    with np.errstate(invalid="ignore", over="ignore"):
        for array_type, dtype in ("Int8", "i1"), ("Uint8", "u1"), ("Float32", "<f4"):  # noqa: B007
            if ((packed := values.astype(dtype)) == values).all():
                break
    if (packed != values).any() and (values.dtype.kind != "f" or (np.isinf(packed) != np.isinf(values)).any()):
        array_type, packed = "Float64", values.astype("<f8")
    return {"type": array_type, "data": base64.b64encode(packed.tobytes()).decode()}


def serialise_field(
    name: str, series: Series, rows: Array, max_elements: int, view: str | None, shape: Any
) -> dict[str, Any]:
    """Return the JSON object of one field, for the page's script."""
    series = series._replace(ticks=series.ticks[rows], values=series.values[rows])
    view = view or ("image" if shape else series.view)
    lookup_option("view", view, VIEWS)
    image_shape, size = get_image_shape(series.values.shape[1:], shape), series.flat.shape[1]
    indices = np.arange(size).reshape(-1, *image_shape)
    if size > max_elements and view == "image":  # Omit images before pixels, so that each stays legible.
        stride = math.ceil(math.sqrt(math.prod(image_shape) / max_elements))
        indices = indices[: max(1, max_elements // math.prod(image_shape)), ::stride, ::stride]
    elif size > max_elements:
        indices = sample_indices(size, max_elements).reshape(1, *get_image_shape((max_elements,)))
    values = series.flat[:, indices.ravel()]
    colours, low, high = choose_colour_scale(values)
    return {
        "name": name,
        "shape": series.values.shape[1:],
        "view": view,
        "size": size,
        "imageGrid": indices.shape,
        "indices": indices.ravel().tolist() if indices.size < size else None,
        "scale": {"colours": colours, "low": low, "high": high},
        **_encode_values(values),
    }
