"""Parsing of the data of `fit` and `predict`: one series or several, and a target per step or a label per series."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array
from neurosim.reservoirs.validation import validate_series


class Sequences(NamedTuple):
    """Series of shape (time, features): a list, or one array of three axes. `is_batch` is False for a bare series."""

    series: Any
    is_batch: bool

    @property
    def feature_count(self) -> int:
        return int(self.series[0].shape[1])

    @property
    def lengths(self) -> list[int]:
        if isinstance(self.series, list):
            return [len(series) for series in self.series]
        return [self.series.shape[1]] * len(self.series)

    def drop_features(self) -> "Sequences":
        """Series of the same lengths with no features, which are the input of a model that has only feedback."""
        return Sequences([series[:, :0] for series in self.series], self.is_batch)


def _is_list_like(values: Any) -> bool:
    return isinstance(values, list | tuple) or (isinstance(values, np.ndarray) and values.dtype == object)


def _contains_series(name: str, items: Any, feature_count: int | None) -> bool:
    """Whether the items of a list are complete series, and not the rows of one series."""
    if not len(items) or not hasattr(first := items[0], "__len__") or isinstance(first, str):
        return False
    if hasattr(first, "iloc") or not len(first) or np.ndim(first[0]):
        return True
    if any(not hasattr(item, "__len__") or len(item) != len(first) for item in items):
        return True
    if feature_count is not None:
        return feature_count == 1 and len(first) > 1
    if isinstance(first, np.ndarray) and len(first) > 1:
        raise BadValueError(
            f"{name} is a list of {len(items)} arrays of length {len(first)}, which could be steps or series. "
            "Stack steps into one array, or give each series the shape (time, features)."
        )
    return False


def get_column_names(values: Any) -> list[str]:
    """The column names of a data frame, or of the first in a list."""
    first = values[0] if isinstance(values, list | tuple) and values else values
    return [str(column) for column in first.columns] if hasattr(first, "columns") else []


def reorder_columns(values: Any, names: list[str]) -> Any:
    """A data frame, or each in a list, with its columns in the order of `names` if it has exactly those."""
    if names and isinstance(values, list | tuple):
        return [reorder_columns(item, names) for item in values]
    if names and (current_names := get_column_names(values)) != names and sorted(current_names) == sorted(set(names)):
        return values.iloc[:, [current_names.index(name) for name in names]]
    return values


def parse_sequences(name: str, values: Any, dtype: DTypeLike, feature_count: int | None = None) -> Sequences:
    if _is_list_like(values) and _contains_series(name, values, feature_count):
        first = validate_series(f"{name}[0]", values[0], dtype, feature_count)
        others = (validate_series(f"{name}[{i}]", values[i], dtype, first.shape[1]) for i in range(1, len(values)))
        return Sequences([first, *others], True)
    if getattr(values, "ndim", 0) == 3 and len(values):
        stack = validate_finite_array(name, values, dtype)
        validate_series(f"{name}[0]", stack[0], None, feature_count)
        return Sequences(stack, True)
    return Sequences([validate_series(name, values, dtype, feature_count)], False)


def select_series(series: Any, indices: Array) -> Any:
    """The series at `indices` of an array or a list."""
    return [series[i] for i in indices] if isinstance(series, list) else series[indices]


class Targets(NamedTuple):
    """A series for each input series, of one row if `per_sequence`. `is_flat` means that y had no feature axis."""

    series: Any
    per_sequence: bool
    is_flat: bool


def _parse_targets(y: Any, u: Sequences, dtype: DTypeLike) -> Targets:
    lengths = u.lengths
    if not u.is_batch:
        rows = validate_series("y", y, dtype)
        if len(rows) != lengths[0]:
            raise BadValueError(f"u has {lengths[0]} steps, but y has {len(rows)}")
        return Targets([rows], False, np.ndim(y) == 1)
    if not hasattr(y, "__len__") or len(y) != len(lengths):
        raise BadValueError(f"u holds {len(lengths)} series, so y needs a series or a label for each")
    if hasattr(y, "iloc") or not hasattr(y[0], "__len__"):
        return Targets(validate_series("y", y, dtype)[:, None], True, np.ndim(y) == 1)
    if getattr(y, "ndim", 0) == 2 and not _is_list_like(y) and set(lengths) != {y.shape[1]}:
        return Targets(validate_series("y", y, dtype)[:, None], True, False)
    is_flat = np.ndim(y[0]) == 1
    arrays = [validate_series(f"y[{i}]", item, dtype) for i, item in enumerate(y)]
    per_step = [len(item) for item in arrays] == lengths and not (is_flat and max(lengths) == 1)
    if per_step and is_flat and not _is_list_like(y):
        raise BadValueError(
            f"y of shape {np.shape(y)} could be a value per step or a label per sequence. "
            "Pass y[:, :, None] for the first, or y[:, None, :] for the second."
        )
    series: list[Array] = [item.T for item in arrays] if is_flat and not per_step else arrays
    for i, (item, length) in enumerate(zip(series, lengths, strict=True)):
        if item.shape != (length if per_step else 1, series[0].shape[1]):
            index = i if per_step else next((k for k, n in enumerate(lengths) if len(arrays[k]) != n), i)
            raise BadValueError(
                f"u[{index}] has shape {u.series[index].shape} and y[{index}] has shape {np.shape(y[index])}, but y "
                "needs either a row for every step or one label for every sequence, all of the same width"
            )
    return Targets(series, not per_step, is_flat and per_step)


class TrainingData(NamedTuple):
    """The validated arguments of a fit. The regression has `row_count` rows; those not for training are held out."""

    inputs: Sequences
    targets: Targets
    washout: int
    row_count: int
    training_row_count: int
    column_names: list[list[str]]

    def get_series_order(self) -> Array:
        """A fixed shuffle for series with one label each, since data sorted by class would bias the validation."""
        return np.random.default_rng(0).permutation(len(self.inputs.series))


def parse_training_data(u: Any, y: Any, dtype: DTypeLike, washout: int, validation: float | None) -> TrainingData:
    """`validation` is the fraction of the rows to hold out, or None."""
    column_names = [get_column_names(u), get_column_names(y)]
    u, y = map(reorder_columns, (u, y), column_names)
    inputs = parse_sequences("y", y, dtype).drop_features() if u is None else parse_sequences("u", u, dtype)
    targets, lengths = _parse_targets(y, inputs, dtype), inputs.lengths
    if washout >= min(lengths):
        raise BadValueError(f"washout={washout} must be less than the length of the shortest series, {min(lengths)}")
    row_count = len(lengths) if targets.per_sequence else sum(lengths) - washout * len(lengths)
    held_out_count = 0 if validation is None else max(1, round(validation * row_count))
    if held_out_count == row_count:
        raise BadValueError(f"validation={validation} holds out all {row_count} rows, and leaves none to fit")
    return TrainingData(inputs, targets, washout, row_count, row_count - held_out_count, column_names)
