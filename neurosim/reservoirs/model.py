"""The base of `ESN` and `NVAR`: a feature generator and a ridge readout, as one component."""

import contextlib
import copy
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.network import Network
from neurosim.core.model import storage
from neurosim.core.model.annotations import Input, Output
from neurosim.core.model.binding import compiled
from neurosim.core.model.component import Component
from neurosim.core.runtime.state.component_state import StateCopier
from neurosim.core.util.errors import BadValueError, StateError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.progress import ProgressBar
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import check_shape, validate_float, validate_int
from neurosim.reservoirs import model_networks
from neurosim.reservoirs.readout import Activations, Readout
from neurosim.reservoirs.ridge_selection import RidgeSelection
from neurosim.reservoirs.sequences import (
    Sequences,
    TrainingData,
    parse_sequences,
    parse_training_data,
    reorder_columns,
    select_series,
)
from neurosim.reservoirs.validation import MIN_CHUNK_ROWS, check_divergence, iter_chunks, validate_common_dtype
from neurosim.reservoirs.vector_kernels import is_all_finite

#: Consecutive rows of the regression, as features and targets.
Chunks = Iterator[tuple[Array, Array]]


class ReadoutModel(Component, checked=False):
    """x ← readout(the features of reservoir(u)). A fitted model can be added to any network.

    Attributes
    ----------
    chosen_ridge, validation_errors
        The λ of the last fit and, if there were several, the mean squared error of each on the held-out rows.
    """

    u: Input
    x: Output
    #: The names of the columns of u and of y, if `fit` was called with data frames.
    columns: Sequence[list[str]] = ([], [])

    def __init__(self, reservoir: Any, ridge: float | Sequence[float], output_activation: Activations) -> None:
        dtype, outputs = reservoir.features.dtype, 1 if isinstance(output_activation, str) else len(output_activation)
        self.reservoir, self.u, self.x = reservoir, np.zeros_like(reservoir.u), np.zeros(outputs, dtype)
        self.readout = Readout(len(reservoir.features), outputs, activation=output_activation, dtype=dtype)
        self.ridge, self.chosen_ridge, self.validation_errors = ridge, 0.0, np.zeros(0)
        self.fitted = self.per_sequence = self.flat = False

    @property
    def ridge(self) -> float | Sequence[float]:
        """λ, or the values among which the next `fit` selects."""
        return float(self._ridges[0]) if len(self._ridges) == 1 else self._ridges.tolist()

    @ridge.setter
    def ridge(self, values: float | Sequence[float]) -> None:
        if not (ridges := [validate_float("ridge", value, 0) for value in np.ravel(values).tolist()]):
            raise BadValueError(f"ridge needs at least one value, not {values!r}")
        self._ridges = np.array(ridges)

    def prepare(self) -> None:
        dtypes = {validate_common_dtype(self, "u", "x"), self.reservoir.features.dtype, self.readout.u.dtype}
        if len(dtypes) > 1 or self.u.ndim != 1:
            raise BadValueError(
                f"reservoir and readout must have the model's dtype, {self.x.dtype}, and must have no batch axis"
            )
        check_shape("reservoir.u", self.reservoir.u, self.u.shape)
        check_shape("readout.u", self.readout.u, self.reservoir.features.shape)
        check_shape("readout.x", self.readout.x, self.x.shape)

    def reset(self) -> None:
        self.reservoir.reset()
        self.x[:] = 0

    def step(self) -> None:
        self.reservoir.u[:] = self.u
        self.reservoir.step()
        self.readout.compute_outputs(self.reservoir.features, self.x)

    def _step_rows(self, u: Array, is_closed_loop: bool, teacher: Array, z: Array, y: Array) -> bool:
        """Step per row of u, or of y in a closed loop. Empty arrays are skipped. Returns False on divergence."""
        for t in range(max(len(u), len(y))):
            for i in range(len(self.u)):
                self.u[i] = self.x[i] if is_closed_loop else u[t, i]
            self.step()
            for i in range(self.x.size if len(y) else 0):
                y[t, i] = self.x[i]
            for i in range(self.x.size if len(teacher) else 0):
                self.x[i] = teacher[t, i]
            for i in range(self.reservoir.features.size if len(z) else 0):
                z[t, i] = self.reservoir.features[i]
        return is_all_finite(y.reshape(-1)) and is_all_finite(self.reservoir.features)

    def _run_chunk(self, u: Array | None, teacher: Array | None, chunk: slice, z: Any = None, y: Any = None) -> None:
        """Step over u[chunk], or in a closed loop if u is None. Store the features in z and the outputs in y."""
        empty = np.empty((0, 0), self.x.dtype)
        inputs, forced = (storage.make_read_only_view(empty if rows is None else rows[chunk]) for rows in (u, teacher))
        z, y = empty if z is None else z, empty if y is None else y
        if not compiled(self._step_rows)(inputs, u is None, forced, z, y):
            check_divergence("x", y, chunk.start)
            check_divergence("features", z if len(z) else self.reservoir.features[None], chunk.start)

    def _run_series(self, step_count: int, u: Array | None, teacher: Array | None = None) -> Array:
        """The outputs of `step_count` steps from the current state."""
        check_available_memory("the array of all outputs", step_count * self.x.nbytes, "Use fewer steps per call.")
        y = np.empty((step_count, len(self.x)), self.x.dtype)
        for chunk in iter_chunks(step_count, len(self.reservoir.features)):
            self._run_chunk(u, teacher, chunk, y=y[chunk])
        return y[:, 0] if self.flat else y

    def _run_each_series(self, series: Any, teachers: Any) -> list[Array]:
        """The outputs of each series, from the zero state."""
        results = []
        for i, u in enumerate(series):
            self.reset()
            results.append(self._run_series(len(u), u, None if teachers is None else teachers[i]))
        return results

    def _run_washout(self, u: Array, teacher: Array | None = None) -> None:
        """Reset, and step over u without storing anything."""
        self.reset()
        for chunk in iter_chunks(len(u), len(self.reservoir.features)):
            self._run_chunk(u, teacher, chunk)

    def _compute_final_features(self, series: Any) -> Array:
        z = np.empty((len(series), len(self.reservoir.features)), self.x.dtype)
        for i, u in enumerate(series):
            self._run_washout(u)
            z[i] = self.reservoir.features
        return z

    def _iter_regression_rows(self, data: TrainingData) -> Chunks:
        width, washout = len(self.reservoir.features), data.washout
        if data.targets.per_sequence:
            order = data.get_series_order()
            for chunk in iter_chunks(len(order), width):
                labels = np.asarray(select_series(data.targets.series, order[chunk]))[:, 0]
                yield self._compute_final_features(select_series(data.inputs.series, order[chunk])), labels
            return
        for u, targets in zip(data.inputs.series, data.targets.series, strict=True):
            self._run_washout(u[:washout], targets[:washout])
            for chunk in iter_chunks(len(u), width, washout):
                z = np.empty((chunk.stop - chunk.start, width), self.x.dtype)
                self._run_chunk(u, targets, chunk, z)
                yield z, targets[chunk]

    def _get_min_washout(self) -> int:
        return 0

    def _resize_reservoir(self, inputs: int, outputs: int, per_sequence: bool) -> int:
        """Size the reservoir for the data, or reject it. Returns how many leading features the readout may use."""
        raise NotImplementedError

    def _use_training_noise(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def _parse_training_data(self, u: Any, y: Any, washout: int, validation: float) -> TrainingData:
        washout = max(validate_int("washout", washout), self._get_min_washout())
        validation = validate_float("validation", validation, 0, 1, exclude_low=True)
        return parse_training_data(u, y, self.x.dtype, washout, validation if len(self._ridges) > 1 else None)

    def _start_fit(self, data: TrainingData) -> RidgeSelection:
        """Size the model for the data, give it a zero readout, and return the empty regression."""
        inputs, outputs = data.inputs.feature_count, data.targets.series[0].shape[1]
        column_count = self._resize_reservoir(inputs, outputs, data.targets.per_sequence)
        feature_count, names = len(self.reservoir.features), self.readout.activation
        activation = names[0] if len(set(names)) == 1 else names
        self.readout = Readout(feature_count, outputs, activation=activation, dtype=self.x.dtype)
        self.u, self.x = np.zeros(inputs), np.zeros(outputs)
        return RidgeSelection(feature_count, outputs, self._ridges, data.training_row_count, column_count)

    def fit(self, u: Any, y: Any, washout: int = 0, *, validation: float = 0.2) -> Self:
        """Train a new readout. Each series starts from the zero state, and the next call continues from the last.

        A fit that fails or is interrupted leaves the model unchanged.

        Parameters
        ----------
        u
            One series of shape (time, features), a list of them, or an array (count, time, features). It is None for
            a network that has only feedback.
        y
            A row for each step or, with several series, one label for each.
        washout
            The number of steps at the start of each series that are excluded from the regression.
        validation
            If `ridge` has several values, the last fraction of the rows, which selects one and then joins the fit.
        """
        data = self._parse_training_data(u, y, washout, validation)
        with self._use_training_noise(), _restore_on_failure(self), ProgressBar("fitting", data.row_count) as bar:
            selection = self._start_fit(data)
            for z, targets in _merge_short_chunks(self._iter_regression_rows(data), bar):
                selection.add_rows(z, self.readout.invert_activation(targets))
            solution, self.chosen_ridge, self.validation_errors = selection.solve_best()
        self.readout.weights, self.readout.intercept = solution.weights, solution.intercept
        self.fitted, self.columns = True, data.column_names
        self.per_sequence, self.flat = data.targets.per_sequence, data.targets.is_flat
        return self

    def _check_fitted(self) -> None:
        if not self.fitted:
            raise StateError(f"this {type(self).__name__} is not fitted: call fit first")

    def _parse_prediction_data(self, u: Any, teacher: Any) -> tuple[Sequences, Sequences | None]:
        self._check_fitted()
        dtype, (u, teacher) = self.x.dtype, map(reorder_columns, (u, teacher), self.columns)
        teachers = None if teacher is None else parse_sequences("teacher", teacher, dtype, len(self.x))
        if u is None and teachers and not len(self.u):
            inputs = teachers.drop_features()
        else:
            inputs = parse_sequences("u", u, dtype, len(self.u))
        if teachers and (teachers.lengths != inputs.lengths or self.per_sequence):
            raise BadValueError("teacher needs a row for each step of u, and a model fitted with a target per step")
        return inputs, teachers

    def predict(self, u: Any, teacher: Any = None) -> Any:
        """The outputs, shaped like the targets of `fit`.

        Parameters
        ----------
        u
            One series of shape (time, features), which continues from the current state; or several, each of which
            starts from the zero state. If the model was fitted to labels, every series starts from the zero state.
        teacher
            The true outputs, with a row per step. They are fed back instead of the model's own.
        """
        inputs, teachers = self._parse_prediction_data(u, teacher)
        series = inputs.series
        if self.per_sequence:
            chunks = iter_chunks(len(series), len(self.reservoir.features))
            labels = np.vstack([self.readout.predict(self._compute_final_features(series[chunk])) for chunk in chunks])
            return (labels[:, 0] if self.flat else labels)[slice(None) if inputs.is_batch else 0]
        if not inputs.is_batch:
            return self._run_series(len(series[0]), series[0], teachers.series[0] if teachers else None)
        results = self._run_each_series(series, teachers.series if teachers else None)
        return results if isinstance(series, list) else np.array(results)

    def _validate_generation(self, steps: int) -> int:
        self._check_fitted()
        if self.per_sequence or len(self.u) not in (0, len(self.x)):
            raise StateError(
                "generate needs a model that was fitted to predict its own next input, or that has no input; "
                f"this one maps {len(self.u)} inputs to {len(self.x)} outputs{' per sequence' * self.per_sequence}"
            )
        return validate_int("steps", steps)

    def generate(self, steps: int) -> Array:
        """Run `steps` steps in a closed loop, with each output as the next input, from the last target or output."""
        return self._run_series(self._validate_generation(steps), None)

    def build_fit_network(self, u: Any, y: Any, washout: int = 0, *, validation: float = 0.2) -> Network:
        """The network that is equivalent to `fit` with these arguments. It works on copies.

        Its nodes are ``reservoir``, ``readout``, and the sources ``input``, ``target``, ``start`` (1 in the first
        tick of each series), ``selected`` (1 for each row of the regression) and, with feedback, ``feedback``.
        Run it for the total number of steps of all series, or with ``until="input.finished"``. The last tick sets
        ``readout.weights``, ``readout.intercept``, ``readout.chosen_ridge`` and ``readout.validation_errors``.

        Series with one label each are presented in the shuffled order that `fit` uses. For those, noise is drawn
        in a different order than in `fit`.
        """
        data = self._parse_training_data(u, y, washout, validation)
        return copy.deepcopy(self)._convert_to_fit_network(data)  # noqa: SLF001

    def _convert_to_fit_network(self, data: TrainingData) -> Network:
        """Like `fit`, this resizes the model and draws its missing weights."""
        with self._use_training_noise():
            selection = self._start_fit(data)
            return model_networks.build_fit_network(self.reservoir, self.readout, selection, data)

    def build_predict_network(self, u: Any, teacher: Any = None) -> Network:
        """The network that is equivalent to `predict` with these arguments. It works on copies.

        Its nodes are ``input``, ``reservoir``, ``readout`` and ``selected``; ``start`` if the series start from the
        zero state; and ``feedback`` if the feedback comes from `teacher` or is cut between series. Run it for the
        total number of steps of all series, or with ``until="input.finished"``. The result is ``readout.x`` in the
        ticks in which ``selected.x`` is 1: every tick or, for a model fitted to labels, the last of each series.
        """
        return model_networks.build_predict_network(self, *self._parse_prediction_data(u, teacher))

    def build_generate_network(self, steps: int) -> Network:
        """The closed loop that is equivalent to `generate`, with copies as the nodes ``reservoir`` and ``readout``.

        Run it for `steps` ticks. The trace of ``readout.x`` is the result.
        """
        self._validate_generation(steps)
        return model_networks.build_generate_network(self)


@contextlib.contextmanager
def _restore_on_failure(model: ReadoutModel) -> Iterator[None]:
    graph = FlatGraph(Network())
    saved_state = StateCopier(graph).capture_state(model, type(model).__name__)
    try:
        yield
    except BaseException:
        StateCopier(graph).restore_state(model, saved_state)
        raise


def _merge_short_chunks(chunks: Iterable[tuple[Array, Array]], bar: ProgressBar) -> Chunks:
    """Merge the chunks of short series, because the regression has a fixed cost per chunk."""
    pending, row_count = [], 0
    for chunk in chunks:
        bar.advance(len(chunk[0]))
        pending.append(chunk)
        if (row_count := row_count + len(chunk[0])) >= MIN_CHUNK_ROWS:
            yield chunk if len(pending) == 1 else _stack_chunks(pending)
            pending, row_count = [], 0
    if pending:
        yield _stack_chunks(pending)


def _stack_chunks(chunks: list[tuple[Array, Array]]) -> tuple[Array, Array]:
    return np.vstack([z for z, _ in chunks]), np.vstack([targets for _, targets in chunks])
