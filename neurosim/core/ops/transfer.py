"""Ops that apply one connection, forwards or backwards. A nonzero argument adds to the target instead of assigning."""

from collections.abc import Callable
from typing import Any

import numpy as np

from neurosim.core.compiler import cast_like, kernel
from neurosim.core.graph.connection import Weights
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.event_product import EventDrivenProduct, is_event_driven
from neurosim.core.ops.matmul import BlasMatMul, select_product_op
from neurosim.core.ops.parallel_op import ParallelOp
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array


@kernel(checked=False, inline=True)
def _store(target: Array, i: int, value: Any) -> None:
    target[i] = value


@kernel(checked=False, inline=True)
def _store_exactly(target: Array, i: int, value: Any) -> None:
    if isinstance(value, float):  # Converting a float that is out of range is undefined, so the test comes first.
        target[i] = np.int64(value) if abs(value) < 2.0**53 else 0
    else:
        target[i] = value
    if target[i] != value:
        raise ValueError("an integer input received a fraction, or a value that its dtype can't hold")


def select_store_function(dtype: np.dtype[Any]) -> Callable[[Array, int, Any], None]:
    """Return the kernel that stores a sum as `dtype`: a float is rounded, an integer is exact, a bool is "nonzero"."""
    return _store_exactly if dtype.kind in "iu" else _store


class _Transfer(ParallelOp):
    def __init__(self, holder: Any, source: ArrayReference, target: ArrayReference) -> None:
        super().__init__(target.size, 0.04 * target.size * target.dtype.itemsize)
        self.holder, self.source, self.target = holder, ArrayReferenceList([source]), ArrayReferenceList([target])


class Scale(_Transfer, checked=False):
    """target ← weight · source, between any dtypes."""

    def __init__(self, holder: Any, source: ArrayReference, target: ArrayReference) -> None:
        super().__init__(holder, source, target)
        self.store_value = select_store_function(target.dtype)

    def process_items(self, start: int, stop: int, add: int) -> None:
        x, y = self.source[0], self.target[0]
        weight = cast_like(y, self.holder.weights)
        for i in range(np.uintp(start), np.uintp(stop)):
            self.store_value(y, i, y[i] + weight * x[i] if add else weight * x[i])


class Copy(_Transfer, checked=False):
    """target ← source, of one dtype. `Scale` would test each integer, which keeps its loop from vectorising."""

    def process_items(self, start: int, stop: int, _: int) -> None:
        x, y = self.source[0], self.target[0]
        for i in range(np.uintp(start), np.uintp(stop)):
            y[i] = x[i]


class Clear(Component, checked=False):
    def __init__(self, target: ArrayReference) -> None:
        self.target = ArrayReferenceList([target])

    def run(self, _: int) -> None:
        self.target[0][:] = 0


class _Buffer(Component):
    def __init__(self, values: Array) -> None:
        self.values = values


def allocate_buffer(size: int, dtype: np.dtype[Any], fill_value: float = 0) -> ArrayReference:
    return get_array_reference(_Buffer(np.full(size, fill_value, dtype)), "values")


def _create_scale_op(weight: Any, source: ArrayReference, target: ArrayReference) -> Scale:
    # An integral weight between integer ports uses integer arithmetic, since float64 rounds beyond 2⁵³.
    if source.dtype.kind in "biu" and target.dtype.kind in "iu" and float(weight).is_integer():
        weight = np.uint64(weight) if source.dtype == target.dtype == np.uint64 and weight >= 0 else int(weight)
    return Scale(Weights(weight), source, target)


def create_transfer_ops(
    holder: Any, source: ArrayReference, target: ArrayReference, add: bool, *, backward: bool = False
) -> list[tuple[Component, int]]:
    """Return the (op, argument) pairs that multiply `source` by the weights or, if `backward`, by their transpose."""
    if not isinstance(holder, Component):
        if holder == 1 and not add and source.dtype == target.dtype and target.dtype.kind in "biu":
            return [(Copy(None, source, target), add)]
        return [(_create_scale_op(holder, source, target), add)]
    matrix = get_raw_fields(holder)["weights"]
    if matrix.dtype.kind == "c" and target.dtype.kind != "c":
        raise BadValueError(f"complex weights require a complex input, but the input has dtype {target.dtype}")
    if matrix.ndim == 0:
        return [(Scale(holder, source, target), add)]
    side = "right" if backward != (getattr(holder, "layout", "") == "transposed") else "left"
    ops: list[tuple[Component, int]] = []
    dtype = matrix.dtype
    if dtype.kind not in "fc":
        raise BadValueError(f"a connection's weights must be floats, not {dtype}")
    if not matrix.size:
        return [] if add else [(Clear(target), 0)]
    batch_size = target.size // matrix.shape[side != "left"]
    op_class = select_product_op(matrix, side, batch_size)
    uses_events = is_event_driven(holder, source) and op_class is not BlasMatMul
    writes_target = target.dtype == dtype and not (add and op_class is BlasMatMul)
    result = target if writes_target else allocate_buffer(target.size, dtype)
    if source.dtype != dtype and not uses_events:  # Products take one dtype, which limits the compiled specialisations.
        source, original = allocate_buffer(source.size, dtype), source
        ops.append((_create_scale_op(1.0, original, source), False))
    product = (
        EventDrivenProduct(holder, source, result)
        if uses_events
        else op_class(holder, source, result, side, batch_size)
    )
    if writes_target:
        return [*ops, (product, add)]
    return [*ops, (product, False), (_create_scale_op(1.0, result, target), add)]


def create_sum_ops(terms: list[tuple[Any, ArrayReference]], target: Any) -> list[tuple[Component, int]]:
    """Return the (op, argument) pairs that set `target` to the sum of the (weights, source) `terms`."""
    total, final_ops = target, []
    if len(terms) > 1 and target.dtype.kind in "biu":  # Only the total must fit the dtype, not the partial sums.
        is_integral = all(s.dtype.kind in "biu" and type(w) is float and w.is_integer() for w, s in terms)
        total = allocate_buffer(target.size, np.dtype(np.int64 if is_integral else np.float64))
        final_ops = create_transfer_ops(1.0, total, target, False)
    return [op for i, term in enumerate(terms) for op in create_transfer_ops(*term, total, i > 0)] + final_ops
