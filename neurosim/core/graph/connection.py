"""A connection between two ports, and the validation of its weights."""

import math
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.model import storage
from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_finite_array, validate_int

#: Up to this many rows, `vecmat` on the transpose is faster than `matvec`.
_MAX_TRANSPOSED_ROWS = 64


class Weights(Component):
    """The value of ``network[name]`` for a named connection. Its field `weights` can be recorded and edited."""

    def __init__(self, weights: Any) -> None:
        self.weights = weights


class FixedWeights(Component):
    """The matrix of an unnamed connection. It is immutable, so it is stored in the faster memory layout."""

    weights: Constant

    def __init__(self, weights: Any) -> None:
        is_transposed = not storage.is_sparse(weights) and len(weights) <= _MAX_TRANSPOSED_ROWS
        self.layout = "transposed" if is_transposed else "plain"
        self.weights = weights.T if is_transposed else weights


class Connection(NamedTuple):
    """``target += weights · source``, with a delay of `delay` ticks.

    `holder` is the weight itself if that is one unnamed number, and otherwise the component that stores the weights.
    An `automatic` delay only serves to break a cycle, so a random order, which allows cycles, sets it to 0.
    """

    source: str
    target: str
    holder: Weights | FixedWeights | float | complex
    delay: int = 0
    name: str | None = None
    automatic: bool = False

    @property
    def weights(self) -> Any:
        """A number, or a dense or sparse matrix of shape (target, source)."""
        if not isinstance(self.holder, Component):
            return self.holder
        return self.holder.weights.T if getattr(self.holder, "layout", "") == "transposed" else self.holder.weights

    def __repr__(self) -> str:
        shape = np.shape(self.weights)
        notes = [f"{'sparse' if storage.is_sparse(self.weights) else 'dense'} {shape[0]}x{shape[1]}"] if shape else []
        notes += [f"x {self.weights:g}"] if not shape and self.weights != 1 else []
        notes += [f"delay {self.delay}" + " unless the order is random" * self.automatic] if self.delay else []
        notes += [f"named {self.name}"] if self.name else []
        return f"{self.source} -> {self.target}" + (f" ({', '.join(notes)})" if notes else "")


def get_product_dtype(source: np.dtype[Any], target: np.dtype[Any]) -> np.dtype[Any]:
    """The dtype of weights · source: the target's, or for an integer target float64, which represents it exactly."""
    return target if target.kind in "fc" else np.result_type(source, np.float64)


def _validate_weights(label: str, weights: Any, dtype: np.dtype[Any]) -> Any:
    """Return `weights` as a finite number or matrix of `dtype`. `label` identifies the connection in messages."""
    name = f"{label}: weights"
    if weights is None:
        return 1.0
    if isinstance(weights, float) and math.isfinite(weights):
        return float(weights)
    if storage.is_sparse(weights):
        matrix = storage.copy_matrix(weights)
        matrix.data = validate_finite_array(f"{name}.data", matrix.data, dtype)
        return matrix
    if isinstance(weights, np.ndarray):
        check_available_memory(
            f"{label}: a copy of the weights", weights.size * dtype.itemsize, "Use a scipy.sparse matrix."
        )
    array = validate_finite_array(name, weights, dtype)
    if array.ndim not in (0, 2):
        hint = " For one weight per element, pass scipy.sparse.diags_array(weights)." if array.ndim == 1 else ""
        raise BadValueError(f"{name} must be a number or a (target, source) matrix, not shape {array.shape}.{hint}")
    return array if array.ndim else array.item()


def check_edge_weight(source_path: str, target_path: str, weights: Any) -> None:
    """Raise unless the weight of a connection into a `Neighbours` input is one real number."""
    if np.ndim(weights) or np.iscomplexobj(weights):
        actual = f"shape {np.shape(weights)}" if np.ndim(weights) else weights
        raise BadValueError(
            f"{target_path} is a Neighbours input, so the weight of {source_path} must be one real number, not {actual}"
        )


def get_product_shape(weights: Any, source: Array) -> tuple[int, ...] | None:
    """The shape that a connection delivers, or None if the shape of `weights` doesn't match that of `source`."""
    shape = source.shape or (1,)
    if isinstance(weights, storage.NUMBERS):
        return shape
    return (*shape[:-1], weights.shape[0]) if weights.ndim == 2 and weights.shape[1] == shape[-1] else None


def check_ports(source_path: str, target_path: str, weights: Any, source: Array, target: Array) -> None:
    """Raise if the shapes or dtypes of a connection are incompatible. A batch of size 1 matches no batch axis."""
    if source.dtype.kind == "c" and target.dtype.kind != "c":
        raise BadValueError(f"can't connect the complex {source_path} to the {target.dtype} {target_path}")
    source_shape, target_shape = source.shape or (1,), target.shape or (1,)
    source_batch, target_batch = source_shape[:-1], target_shape[:-1]
    is_same_batch = source_batch == target_batch or math.prod(source_batch) == math.prod(target_batch) == 1
    if is_same_batch and (get_product_shape(weights, source) or ())[-1:] == target_shape[-1:]:
        return
    prefix = f"can't connect {source_path} of shape {source.shape} to {target_path} of shape {target.shape}"
    if not is_same_batch:
        raise BadValueError(f"{prefix}: weights act on the last axis, so the others must be equal")
    expected = f"shape {(target_shape[-1], source_shape[-1])}, which is (target, source)"
    if np.ndim(weights) == 0:
        raise BadValueError(f"{prefix} without a matrix; pass weights of {expected}")
    raise BadValueError(f"{prefix} with weights of shape {weights.shape}; they must have {expected}")


def create_connection(
    source_path: str,
    target_path: str,
    source: Array,
    target_component: Component,
    target_field: str,
    weights: Any,
    delay: int | str,
    name: str | None,
) -> Connection:
    """Validate the `weights` and `delay` of `Network.connect` against the ports, and choose the weights' storage."""
    is_automatic = isinstance(delay, str) and delay == "auto"
    delay_ticks = 1 if is_automatic else validate_int("delay", delay)
    label = f"{source_path} -> {target_path}"
    if target_field in type(target_component).__schema__.neighbour_ports:
        weights = _validate_weights(label, weights, np.dtype(np.float64))
        if type(weights) is not float:
            check_edge_weight(source_path, target_path, weights)
    else:
        target = get_raw_fields(target_component)[target_field]
        weights = _validate_weights(label, weights, get_product_dtype(source.dtype, target.dtype))
        check_ports(source_path, target_path, weights, source, target)
    holder: Any
    if name is not None:
        holder = Weights(weights)
    elif isinstance(weights, storage.NUMBERS):
        holder = weights
    else:
        holder = weights.sum().item() if weights.shape == (1, 1) else FixedWeights(weights)
    return Connection(source_path, target_path, holder, delay_ticks, name, is_automatic)


def build_concatenation_matrices(terms: list[tuple[str, Array, Any]], target_path: str, target: Array) -> list[Any]:
    """For each (path, output, weights), the sparse matrix that writes its product to the next slice of `target`."""
    import scipy.sparse

    blocks = []
    for path, source, weights in terms:
        block = _validate_weights(f"{path} -> {target_path}", weights, get_product_dtype(source.dtype, target.dtype))
        blocks.append(block if np.ndim(block) else block * scipy.sparse.eye_array((source.shape or (1,))[-1]))
    sizes = [block.shape[0] for block in blocks]
    if sum(sizes) != (target.shape or (1,))[-1]:
        raise BadValueError(
            f"the sources have sizes {sizes}, {sum(sizes)} in all, but {target_path} has shape {target.shape}"
        )
    matrices = [
        scipy.sparse.eye_array(sum(sizes), sizes[i], k=-sum(sizes[:i])) @ scipy.sparse.csr_array(block)
        for i, block in enumerate(blocks)
    ]
    for (path, source, _), matrix in zip(terms, matrices, strict=True):  # Before the caller connects any.
        check_ports(path, target_path, matrix, source, target)
    return matrices
