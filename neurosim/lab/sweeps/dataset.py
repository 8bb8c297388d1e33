"""Combines the outcomes of a sweep's points into one xarray Dataset."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.runtime.recording.recorder import make_label_array
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.lab.sweeps.grid import Grid
from neurosim.lab.sweeps.points import Failure, Outcome, Variable

if TYPE_CHECKING:
    import xarray


def _make_coordinate(values: list[Any]) -> Array:
    has_mixed_numbers = {type(value) for value in values} == {int, float}
    return np.array(values) if has_mixed_numbers else make_label_array(values)


def _make_unique_name(name: str, used_names: set[str]) -> str:
    """Append underscores as needed: the first axis of a result ``x`` collides with a parameter ``x_0``."""
    while name in used_names:
        name += "_"
    return name


def _stack_values(name: str, variables: Mapping[int, Variable], shape: tuple[int, ...], point_count: int) -> Array:
    """Return an array of shape (point_count, *shape). NaN fills missing points, and pads smaller arrays."""
    arrays = [variable.values for variable in variables.values()]
    dtype = np.result_type(*{array.dtype for array in arrays})
    byte_count = point_count * np.prod(shape, dtype=float) * dtype.itemsize
    check_available_memory(f"the result {name!r}", byte_count, "Return smaller arrays.")
    if len(arrays) == point_count and all(array.shape == shape for array in arrays):
        return np.array(arrays, dtype)
    if dtype.kind not in "fc":
        is_exact_as_float = dtype.kind in "biu" and all((np.abs(array) <= 2**53).all() for array in arrays)
        dtype = np.dtype(float if is_exact_as_float else object)
    rows: Any = np.full((point_count, *shape), np.nan, dtype)
    for index, array in zip(variables, arrays, strict=True):
        rows[(index, *map(slice, array.shape))] = array if array.ndim else array.item()
    return rows


def _find_common_labels(variables: Mapping[int, Variable], shape: tuple[int, ...]) -> Array | None:
    """Return the longest of the points' labels for an axis, if it has `shape` and all others are prefixes of it."""
    longest = max((variable.values for variable in variables.values()), key=len)
    is_common = (len(longest),) == shape and all(
        np.array_equal(labels, longest[: len(labels)]) for labels, _ in variables.values()
    )
    return longest if is_common else None


def reject_dimension_mismatches(outcomes: dict[int, Outcome]) -> None:
    """Replace a result with a `Failure` if one of its variables has other dimensions than at its first point."""
    expected_by_name: dict[str, tuple[int, tuple[str, ...]]] = {}
    for index, outcome in sorted(outcomes.items()):
        for name, (values, dims) in () if isinstance(outcome, Failure) else outcome.items():
            if (expected := expected_by_name.setdefault(name, (values.ndim, dims))) != (values.ndim, dims):
                expected_ndim, expected_dims = expected
                outcomes[index] = Failure(
                    f"{name!r} has {dims or f'shape {values.shape}'}, "
                    f"but an earlier point has {expected_dims or f'{expected_ndim} dimensions'}"
                )


def build_dataset(grid: Grid, outcomes: Mapping[int, Outcome]) -> xarray.Dataset:
    import xarray

    results = {index: outcome for index, outcome in sorted(outcomes.items()) if not isinstance(outcome, Failure)}
    used_names = {*grid.axes, *(name for result in results.values() for name in result)}
    variables_by_name: dict[str, dict[int, Variable]] = defaultdict(dict)
    dims_by_name: dict[str, tuple[str, ...]] = {}
    dim_sizes: dict[str, int] = defaultdict(int)
    for index, result in results.items():
        for name, variable in result.items():
            variables_by_name[name][index] = variable
            if name not in dims_by_name:
                dims_by_name[name] = variable.dims or tuple(
                    _make_unique_name(f"{name}_{axis}", used_names) for axis in range(variable.values.ndim)
                )
            for dim, length in zip(dims_by_name[name], variable.values.shape, strict=True):
                dim_sizes[dim] = max(dim_sizes[dim], length)
    coordinates = {name: _make_coordinate(values) for name, values in grid.axes.items()}
    coordinates["repeat"] = np.arange(grid.shape[-1])
    grid_dims = tuple(coordinates)
    data_variables: dict[str, Any] = {}
    for name, variables in variables_by_name.items():
        dims, output_name = dims_by_name[name], name
        shape = tuple(dim_sizes[dim] for dim in dims)
        if dims == (name,):
            if (labels := _find_common_labels(variables, shape)) is not None:
                coordinates[name] = labels
                continue
            # Labels that differ between points can't be a coordinate.
            output_name = _make_unique_name(f"{name}_labels", used_names)
        values = _stack_values(name, variables, shape, grid.size)
        data_variables[output_name] = (*grid_dims, *dims), values.reshape(*grid.shape, *shape)
    if failures := {index: outcome.summary for index, outcome in outcomes.items() if isinstance(outcome, Failure)}:
        messages = np.array([failures.get(index, "") for index in range(grid.size)], object)
        data_variables["failure"] = grid_dims, messages.reshape(grid.shape)
    return xarray.Dataset(data_variables, coordinates)
