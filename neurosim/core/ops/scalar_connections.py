"""Connections between scalar ports, stored as one CSR matrix, since an op per connection costs more than its sum."""

import ctypes

import numpy as np

from neurosim.core.compiler import make_array_view
from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.finite_check import OverflowFlag
from neurosim.core.ops.transfer import select_store_function
from neurosim.core.util.type_aliases import Array

_FLOAT32_MAX = float(np.finfo(np.float32).max)


class _ScalarConnections(Component):
    """Row r sums ``weights[k] · (source indices[k])`` over ``indptr[r] <= k < indptr[r + 1]`` into target r."""

    indptr: Constant
    indices: Constant
    weights: Constant

    def __init__(
        self,
        sources: list[ArrayReference],
        rows: list[tuple[ArrayReference, list[int], list[float]]],
        overflow: OverflowFlag,
    ) -> None:
        self.sources, self.targets = ArrayReferenceList(sources), ArrayReferenceList(target for target, _, _ in rows)
        self.indptr = np.cumsum([0, *(len(indices) for _, indices, _ in rows)]).astype(np.uintp)
        self.indices = np.array([index for _, indices, _ in rows for index in indices], np.uint32)
        self.weights = np.array([weight for _, _, weights in rows for weight in weights], np.float64)
        self.store_value, self.overflow = select_store_function(self.targets.dtype), overflow


class DelayedScalarConnections(_ScalarConnections, checked=False):
    """Computes all rows. The only source is a row of a delay line, and `indices` index its elements."""

    def run(self, _: int) -> None:
        line: Array = self.sources[0]
        magnitude, k, one = 0.0, np.uintp(0), np.uintp(1)
        for row in range(len(self.targets)):
            value, stop = 0.0, self.indptr[np.uintp(row) + one]
            while k < stop:  # Rows are so short that setting up a range would dominate.
                value += self.weights[k] * line[self.indices[k]]
                k += one
            self.store_value(self.targets[row], 0, value)
            magnitude += abs(value)
        self.overflow.is_set |= not magnitude <= _FLOAT32_MAX


class ImmediateScalarConnections(_ScalarConnections, checked=False):
    """Computes one row per call, from the sources' current values. `indices` index the list of sources."""

    def run(self, row: int) -> None:
        value = 0.0
        for k in range(self.indptr[np.uintp(row)], self.indptr[np.uintp(row + 1)]):
            value += self.weights[k] * self.sources[self.indices[k]][0]
        self.store_value(self.targets[row], 0, value)
        if not abs(value) <= _FLOAT32_MAX:
            self.overflow.is_set = True


class GatherNeighbours(Component, checked=False):
    """Fills one `Neighbours` input from its sources. ``arguments[i]`` is the argument that selects input i."""

    def __init__(self, inputs: list[tuple[ArrayReference, list[ArrayReference]]]) -> None:
        self.references = ArrayReferenceList(
            reference for target, sources in inputs for reference in (target, *sources)
        )
        self.arguments = np.cumsum([0, *(1 + len(sources) for _, sources in inputs[:-1])])

    def run(self, start: int) -> None:
        target: Array = self.references[start]
        size = len(self.references[start + 1])
        if size == 1:
            for k in range(len(target)):
                target[k] = self.references[start + 1 + k][0]
        elif size:
            for k in range(len(target) // size):
                source = self.references[start + 1 + k]
                for i in range(size):
                    target[np.uintp(k * size + i)] = source[i]


class GatherScalarNeighbours(Component, checked=False):
    """`GatherNeighbours` for sources that are scalar fields. Those are never reallocated, so addresses replace handles.

    A large population is bound by memory latency, so each input has one short record: its handle, its size and its
    sources' addresses. The argument is the record's address, which the dispatch loop prefetches.
    """

    def __init__(self, inputs: list[tuple[ArrayReference, list[ArrayReference]]]) -> None:
        self.inputs, self.dtype_template = inputs, np.zeros(0, inputs[0][0].dtype)
        words, starts = list[int](), []
        for target, sources in inputs:
            starts.append(len(words))
            words += (
                target.handle,
                len(sources),
                *(ctypes.c_size_t.from_address(source.handle).value for source in sources),
            )
        self.records = np.array(words, np.intp)
        self.arguments = self.records.ctypes.data + self.records.itemsize * np.array(starts)

    def run(self, address: int) -> None:
        handle, size = make_array_view(address, 2, self.records)
        record = make_array_view(address, 2 + size, self.records)
        target = make_array_view(make_array_view(handle, 1, record)[0], size, self.dtype_template)
        for k in range(size):
            target[k] = make_array_view(record[2 + k], 1, self.dtype_template)[0]
