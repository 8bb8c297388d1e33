"""Runs one point and validates its result. The same code runs in the caller's process and in every worker."""

import dataclasses
import functools
import threading
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Array
from neurosim.lab.sweeps.closure_state import ClosureSnapshot
from neurosim.lab.sweeps.copying import find_definitions
from neurosim.lab.sweeps.dependencies import Dependencies, DependencyRecorder
from neurosim.lab.sweeps.dependency_hooks import RecordingScope
from neurosim.lab.sweeps.dependency_states import StateReader
from neurosim.lab.sweeps.grid import RESERVED_NAMES, Grid

#: A batch ends with the first point that finishes after this time, which limits the finished work that a kill loses.
BATCH_SECONDS = 0.05


class Variable(NamedTuple):
    """One entry of a point's result. `dims` is empty for an unlabelled array, and (its own name,) for a coordinate."""

    values: Array
    dims: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        """Most results are one float, which pickles several times faster than an array."""
        if not self.values.ndim and self.values.dtype == np.float64:
            return _make_scalar_variable, (self.values.item(),)
        return Variable, (self.values, self.dims)


def _make_scalar_variable(value: float) -> Variable:
    return Variable(np.array(value))


class Failure(NamedTuple):
    summary: str
    traceback: str = ""


class Result(dict[str, Variable]):
    """A point's variables. `dependencies` is None unless they were recorded."""

    dependencies: Dependencies | None = None


Outcome = Result | Failure


class _ThreadState(threading.local):
    is_running_point = False


_thread_state = _ThreadState()


def is_running_point() -> bool:
    """Whether this thread is inside a call of a sweep's function."""
    return _thread_state.is_running_point


def _convert_result(return_value: Any, grid: Grid) -> Result:
    if not isinstance(return_value, Mapping):
        raise InvalidTypeError(
            f"the function must return a mapping such as {{'error': 0.1}}, not {type(return_value).__name__}"
        )
    result = Result()
    coordinates: dict[str, Variable] = {}
    for name, value in return_value.items():
        if not isinstance(name, str) or (array := np.array(value)).dtype.kind not in "biufc":
            raise InvalidTypeError(
                f"a result needs a str key and a numeric value, but the function returned {name!r}: {value!r:.60}"
            )
        if type(value) is float:  # The most common case, which needs none of the checks below.
            result[name] = Variable(array)
            continue
        if np.ma.is_masked(value):
            array = np.where(value.mask, np.nan, array)
        result[name] = Variable(array, dims := tuple(map(str, getattr(value, "dims", ()))))
        for dim in (dim for dim in dims if dim in value.coords):
            labels = np.array(value[dim])
            labels = np.array(list(map(str, labels))) if labels.dtype.hasobject else labels
            if not np.array_equal(coordinates.setdefault(dim, Variable(labels, (dim,))).values, labels):
                raise BadValueError(f"{name!r} has other labels along {dim!r} than an earlier result; rename the axis")
    dim_names = {dim for variable in result.values() for dim in variable.dims}
    for dim in dim_names & result.keys():
        if result[dim].dims != (dim,):
            raise BadValueError(f"a result can't be called {dim!r}, which is a dimension of another result")
    result.update(coordinates)
    if conflicts := {*result, *dim_names} & {*grid.axes, *RESERVED_NAMES}:
        raise BadValueError(f"a result can't be called {conflicts.pop()!r}, which is a parameter or a reserved name")
    return result


@dataclasses.dataclass
class TrackingOptions:
    """How the dependencies of points are recorded.

    Attributes
    ----------
    shared_files, files_by_value
        The files that a point may open without an audit event: those whose paths the function refers to, and for each
        axis, those that each of its values refers to.
    tracks_imports
        Whether the source files of the user's modules are dependencies.
    """

    shared_files: list[str]
    files_by_value: dict[str, list[list[str]]]
    tracks_imports: bool
    reader: StateReader = dataclasses.field(default_factory=StateReader)


@dataclasses.dataclass
class Job:
    """All that a worker needs to run any point of a sweep. `tracking` is None if there is no store."""

    function: Callable[..., Any]
    grid: Grid
    thread_count: int
    tracking: TrackingOptions | None = None

    @functools.cached_property
    def _grid_definitions(self) -> list[Any]:
        return find_definitions(value for values in self.grid.axes.values() for value in values)

    @functools.cached_property
    def _snapshot(self) -> ClosureSnapshot:
        return ClosureSnapshot([self.function, *self._grid_definitions])

    def _call_function(self, index: int, roots: list[Any]) -> Result:
        """`roots` are those of `_snapshot`, with substitutes installed."""
        definitions = self._grid_definitions
        substitutes = dict(zip(map(id, definitions), roots[1:], strict=True)) if definitions else {}
        return _convert_result(roots[0](**self.grid.make_arguments(index, substitutes)), self.grid)

    def _call_with_tracking(self, index: int, roots: list[Any], tracking: TrackingOptions) -> Result:
        candidate_files = tracking.shared_files
        if tracking.files_by_value:
            files_by_axis = self.grid.select_entries(tracking.files_by_value, index).values()
            candidate_files = [*candidate_files, *(path for paths in files_by_axis for path in paths)]
        recorder = DependencyRecorder(tracking.reader, tracks_imports=tracking.tracks_imports)
        with RecordingScope(recorder, candidate_files) as dependencies:
            result = self._call_function(index, roots)
        result.dependencies = dependencies
        return result

    def run_point(self, index: int) -> Outcome:
        snapshot = self._snapshot
        was_running_point, _thread_state.is_running_point = _thread_state.is_running_point, True
        try:
            try:
                roots = snapshot.install_substitutes()
                if self.tracking:
                    return self._call_with_tracking(index, roots, self.tracking)
                return self._call_function(index, roots)
            finally:
                snapshot.restore_state()
        except (Exception, SystemExit) as error:
            return Failure(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))
        finally:
            _thread_state.is_running_point = was_running_point

    def run_batch(self, indices: Sequence[int]) -> list[Outcome]:
        """Run the points in order until `BATCH_SECONDS` have passed. At least one point runs."""
        outcomes, deadline = [], time.monotonic() + BATCH_SECONDS
        for index in indices:
            outcomes.append(self.run_point(index))
            if time.monotonic() > deadline:
                break
        return outcomes
