"""Components that supply training data and free parameters."""

from collections import defaultdict

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from neurosim.core.compiler import choose_chunk_count, get_chunk_bounds, kernel, prefetch, spread
from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.annotations import Constant, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import (
    check_shape,
    spawn_generator,
    validate_finite_array,
    validate_float_dtype,
    validate_int,
)
from neurosim.layers.layer import Layer, allocate_port
from neurosim.layers.losses import Loss
from neurosim.layers.reachability import find_closure


def _validate_samples(name: str, values: ArrayLike, dtype: DTypeLike | None) -> Array:
    table = validate_finite_array(name, values, dtype)
    if table.ndim not in (1, 2) or not len(table):
        raise BadValueError(f"{name} must have shape (samples,) or (samples, columns), not {table.shape}")
    return table[:, None] if table.ndim == 1 else table


@kernel(checked=False)
def _take_chunk(chunk_index: int, chunk_count: int, table: Array, indices: Array, out: Array) -> None:
    first, last = get_chunk_bounds(chunk_index, chunk_count, len(indices))
    base_address = np.int64(table.ctypes.data)
    for i in range(first, last):
        if not 0 <= indices[i] < len(table):
            raise ValueError("order holds an index that is outside the data set")
        prefetch_address = base_address + indices[min(i + 12, last - 1)] * table.strides[0]
        prefetch(prefetch_address)
        prefetch(prefetch_address + table.strides[0] - 1)
        for j in range(out.shape[1]):
            out[np.uintp(i), j] = table[np.uintp(indices[i]), j]


@kernel(checked=False)
def _take_rows(table: Array, indices: Array, out: Array) -> None:
    """out ← table[indices], padded with rows of zeros."""
    chunk_count = choose_chunk_count(len(indices), 5 + table.strides[0] / 10)
    spread(_take_chunk, chunk_count, chunk_count, table, indices, out)
    out[len(indices) :] = 0


class Minibatches(Component):
    """x, target ← the next batch of a data set. Each epoch outputs every sample once.

    ``rows`` is the number of rows in use, and the remaining rows are zero; `chain` connects it. ``index`` holds the
    data set index of each row in use. ``finished`` is true on an epoch's last batch, and ``epoch`` counts the completed
    epochs.

    Parameters
    ----------
    inputs, targets
        Of shape (samples,) or (samples, columns). Integer targets stay integers.
    batch
        The number of rows in a batch. An epoch's last batch may be smaller.
    groups
        Instead of `batch`: a label for each sample, such as its event, of shape (samples,). Each group is one batch.
    shuffle
        Whether each epoch has a new random order of the samples, or of the groups.
    dtype
        float32 or float64.
    rng
        The seed or generator for shuffling.
    """

    inputs: Constant
    targets: Constant
    bounds: Constant
    x: Output
    target: Output
    rows: Output
    finished: Output

    def __init__(
        self,
        inputs: ArrayLike,
        targets: ArrayLike | None = None,
        *,
        batch: int | None = None,
        groups: ArrayLike | None = None,
        shuffle: bool = True,
        dtype: DTypeLike = np.float64,
        rng: Seed = None,
    ) -> None:
        self.inputs = _validate_samples("inputs", inputs, validate_float_dtype(dtype))
        sample_count = len(self.inputs)
        table = np.zeros((sample_count, 0)) if targets is None else _validate_samples("targets", targets, None)
        self.targets = validate_finite_array("targets", table, np.int64 if table.dtype.kind in "iu" else dtype)
        if len(table) != sample_count:
            raise BadValueError(f"there are {sample_count} rows of inputs, but {len(table)} of targets")
        if (batch is None) == (groups is None):
            raise BadValueError("exactly one of batch (rows per batch) and groups (a label per sample) is required")
        if groups is None:
            self.order = np.arange(sample_count)
            self.bounds = np.append(np.arange(0, sample_count, validate_int("batch", batch, 1)), sample_count)
        else:
            check_shape("groups", groups, (sample_count,))
            _, labels, counts = np.unique(np.asarray(groups), return_inverse=True, return_counts=True)
            self.order = np.argsort(labels, kind="stable")
            self.bounds = np.append(0, np.cumsum(counts))
        self.grouped = groups is not None
        self.shuffle = bool(shuffle)
        self.rng = spawn_generator(rng)
        self.batch_order, self.position, self.epoch = np.arange(len(self.bounds) - 1), 0, 0
        self.rows, self.finished = int(np.diff(self.bounds).max()), False
        self.x = allocate_port(self.rows, self.inputs.shape[1], dtype)
        self.target = allocate_port(self.rows, table.shape[1], self.targets.dtype)
        self.index = np.zeros(self.rows, np.int64)

    @property
    def batches(self) -> int:
        """The number of ticks in an epoch."""
        return len(self.batch_order)

    def prepare(self) -> None:
        check_shape("inputs", self.inputs, (len(self.order), self.x.shape[-1]))
        check_shape("targets", self.targets, (len(self.order), self.target.shape[-1]))
        check_shape("x", self.x, (len(self.index), self.x.shape[-1]))
        check_shape("target", self.target, (len(self.index), self.target.shape[-1]))

    def __validate_connections__(self, node: str, graph: FlatGraph) -> None:
        """A loss that reads padded batches without their row count would average over the padding."""
        if (np.diff(self.bounds) == len(self.x)).all():
            return
        readers = defaultdict(list)
        for connection in graph.connections:  # The padding passes through layers, and ends at a loss.
            source = get_node_name(connection.source)
            if source == node or isinstance(graph.members[source].component, Layer):
                readers[source].append(get_node_name(connection.target))
        for reader in find_closure([node], readers):
            if isinstance(graph.members[reader].component, Loss) and f"{reader}.rows" not in graph.incoming:
                raise BadValueError(
                    f"the batches of {node} differ in size, so {reader} needs the number of rows in use: "
                    f"connect({node + '.rows'!r}, {reader + '.rows'!r})"
                )

    def reset(self) -> None:
        """Start an epoch."""
        self.position, self.finished = 0, False

    def _shuffle_indices(self, values: Array) -> None:
        for i in range(len(values) - 1, 0, -1):
            j = int(self.rng.random() * (i + 1))
            values[i], values[j] = values[j], values[i]

    def step(self) -> None:
        if self.position == 0 and self.shuffle:
            self._shuffle_indices(self.batch_order if self.grouped else self.order)
        batch_index = self.batch_order[self.position]
        indices = self.order[self.bounds[batch_index] : self.bounds[batch_index + 1]]
        self.index[: len(indices)] = indices
        _take_rows(self.inputs, indices, self.x)
        _take_rows(self.targets, indices, self.target)
        self.rows, self.position = len(indices), (self.position + 1) % len(self.batch_order)
        self.finished = self.position == 0
        self.epoch += self.position == 0


class Parameter(Component):
    """An output ``x`` that an optimiser trains, at the path ``"<name>.x"``.

    Parameters
    ----------
    value
        The initial value, of any shape. A scalar gets the shape (1,).
    dtype
        float32 or float64.
    """

    x: Output

    def __init__(self, value: ArrayLike, *, dtype: DTypeLike = np.float64) -> None:
        self.x = np.atleast_1d(validate_finite_array("value", value, validate_float_dtype(dtype)))

    def reset(self) -> None:
        """Does nothing, because a reset keeps learned values."""

    def backward(self) -> None:
        """Does nothing, because the connections fill ``grad_x``."""
