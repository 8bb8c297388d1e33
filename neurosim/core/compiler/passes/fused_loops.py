"""Emits the loop for an elementwise expression, with NumPy's rules for broadcasting and for overlapping memory."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, ir
from numba.np.arrayobj import _empty_nd_impl, load_item, store_item

from neurosim.core.compiler.arithmetic.conversion import Code
from neurosim.core.compiler.arithmetic.functions import make_cast_kernel
from neurosim.core.compiler.arithmetic.kernels import Operation, emit_operation
from neurosim.core.compiler.arithmetic.operations import get_element_type
from neurosim.core.compiler.array_geometry import ONE, ZERO, emit_broadcast_shape, emit_byte_bounds
from neurosim.core.compiler.ir_builder import Emitter
from neurosim.core.compiler.threads.thread_pool import MIN_CHUNK_COUNT, MIN_PARALLEL_NANOSECONDS, emit_job
from neurosim.core.compiler.types.elementwise_type import ElementwiseType

#: The functions that call the C library for each element, and so take ten times as long as any other.
_SLOW_FUNCTIONS = frozenset({np.exp, np.expm1, np.log, np.log1p, np.sin, np.cos, np.tan, np.arctan2, np.logaddexp})


class Node(NamedTuple):
    operation: Operation
    operands: list[Tree]


Tree: TypeAlias = Node | ir.Var


def iter_leaves(tree: Tree) -> Iterator[ir.Var]:
    if isinstance(tree, Node):
        for operand in tree.operands:
            yield from iter_leaves(operand)
    else:
        yield tree


def _estimate_nanoseconds(tree: Tree) -> float:
    """The approximate time for one element."""
    if not isinstance(tree, Node):
        return 0.05
    function = tree.operation.function
    operation_cost = 4.0 if function in _SLOW_FUNCTIONS else 0.4 if isinstance(function, ElementwiseType) else 0.05
    return operation_cost + sum(map(_estimate_nanoseconds, tree.operands))


class _Array:
    def __init__(self, context: Any, builder: Any, value_type: types.Array, value: Any) -> None:
        self.builder, self.type, self.value = builder, value_type, value
        struct = context.make_array(value_type)(context, builder, value)
        self.data, self.size, self.itemsize = struct.data, struct.nitems, struct.itemsize
        self.shape = cgutils.unpack_tuple(builder, struct.shape)
        self.strides = cgutils.unpack_tuple(builder, struct.strides)
        self.address = builder.ptrtoint(self.data, cgutils.intp_t)

    def get_byte_bounds(self) -> tuple[Any, Any]:
        """The addresses of the first byte and of the one after the last."""
        b = self.builder
        if self.type.layout == "C":
            return self.address, b.add(self.address, b.mul(self.size, self.itemsize))
        return emit_byte_bounds(b, self, self.itemsize)

    def get_pointer(self, indices: Any, data: Any = None, strides: Any = None) -> Any:
        """The pointer to the element at the trailing `indices`; an axis of extent one is broadcast."""
        b, offset = self.builder, ZERO
        strides = strides or self.strides
        for index, extent, stride in zip(indices[::-1], self.shape[::-1], strides[::-1], strict=False):
            offset = b.add(offset, b.mul(index, b.select(b.icmp_signed("==", extent, ONE), ZERO, stride)))
        data = data or self.data
        return b.bitcast(b.gep(b.bitcast(data, cgutils.voidptr_t), [offset]), data.type)


class _LoopEmitter:
    def __init__(self, context: Any, builder: Any, tree: Tree, leaf_types: Any, values: Any) -> None:
        self.context, self.builder, self.tree, self.leaf_types, self.values = context, builder, tree, leaf_types, values
        self.operands = [
            _Array(context, builder, value_type, value) if isinstance(value_type, types.Array) else (value_type, value)
            for value_type, value in zip(leaf_types, values, strict=True)
        ]
        self.arrays = [operand for operand in self.operands if isinstance(operand, _Array)]

    def combine_with_and(self, conditions: Any) -> Any:
        return functools.reduce(self.builder.and_, conditions, cgutils.true_bit)

    def are_equal(self, left: Any, right: Any) -> Any:
        return self.combine_with_and(self.builder.icmp_signed("==", a, b) for a, b in zip(left, right, strict=True))

    def compute_element(self, out: _Array, get_element_pointer: Any) -> Any:
        """The expression's value for the element at the pointer that `get_element_pointer` returns for each array."""
        code, operands = Code(self.context, self.builder), iter(self.operands)

        def emit_node(tree: Tree) -> tuple[types.Type, Any]:
            if isinstance(tree, Node):
                return emit_operation(code, tree.operation, [emit_node(operand) for operand in tree.operands])
            operand = next(operands)
            if isinstance(operand, _Array):
                return get_element_type(operand.type), load_item(*code, operand.type, get_element_pointer(operand))
            return operand

        cast = Operation(make_cast_kernel, np.dtype(out.type.dtype.name).type, checked=False)
        return emit_operation(code, cast, [emit_node(self.tree)])[1]

    def has_unsafe_overlap(self, out: _Array) -> Any:
        """Whether writing `out` could change an element of an operand that is still to be read."""
        b, conditions = self.builder, []
        low, high = out.get_byte_bounds()
        for array in self.arrays:
            start, end = array.get_byte_bounds()
            is_safe = b.or_(b.icmp_unsigned("<=", end, low), b.icmp_unsigned("<=", high, start))
            if (array.type.ndim, array.type.dtype) == (out.type.ndim, out.type.dtype):
                operand_geometry, output_geometry = ([a.address, *a.shape, *a.strides] for a in (array, out))
                is_safe = b.or_(is_safe, self.are_equal(operand_geometry, output_geometry))
            conditions.append(is_safe)
        return b.not_(self.combine_with_and(conditions))

    def fill_array(self, out: _Array, has_overlap: Any) -> None:
        b = self.builder
        layout = out.type.layout
        if layout == "A" or not all((a.type.layout, a.type.ndim) == (layout, out.type.ndim) for a in self.arrays):
            return self.fill_strided(out, has_overlap)
        conditions = [b.not_(has_overlap), *(self.are_equal(a.shape, out.shape) for a in self.arrays)]
        can_flatten = self.combine_with_and(conditions)
        with b.if_else(can_flatten, likely=True) as (flat, strided):
            with flat:
                self.fill_flat(out)
            with strided:
                self.fill_strided(out, has_overlap)
        return None

    def fill_flat(self, out: _Array) -> None:
        b = self.builder
        min_parallel_size = int(MIN_PARALLEL_NANOSECONDS / (0.25 + _estimate_nanoseconds(self.tree)))
        chunk_size = cgutils.intp_t(min_parallel_size // MIN_CHUNK_COUNT & -64 or 64)
        is_short = b.icmp_signed("<", out.size, cgutils.intp_t(min_parallel_size))

        def fill_chunk(chunk_builder: Any, chunk_index: Any, values: Any) -> None:
            output = _Array(self.context, chunk_builder, out.type, values[-1])
            start = chunk_builder.mul(chunk_index, chunk_size)
            remaining = chunk_builder.sub(output.size, start)
            count = chunk_builder.select(chunk_builder.icmp_signed("<", remaining, chunk_size), remaining, chunk_size)
            emitter = _LoopEmitter(self.context, chunk_builder, self.tree, self.leaf_types, values[:-1])
            emitter.fill_range(output, start, count)

        with b.if_else(b.icmp_signed("==", out.size, ONE)) as (single, many):
            with single:  # For one element, selecting a vector loop would take most of the time.
                self.store_element(out, ZERO)
            with many, b.if_else(is_short, likely=True) as (short, long):
                with short:
                    self.fill_range(out, ZERO, out.size)
                with long:
                    chunk_count = b.sdiv(b.add(out.size, b.sub(chunk_size, ONE)), chunk_size)
                    emit_job(self.context, b, chunk_count, [*self.values, out.value], fill_chunk)

    def store_element(self, out: _Array, i: Any) -> None:
        value = self.compute_element(out, lambda array: self.builder.gep(array.data, [i]))
        store_item(self.context, self.builder, out.type, value, self.builder.gep(out.data, [i]))

    def fill_range(self, out: _Array, start: Any, count: Any) -> None:
        b = self.builder
        with cgutils.for_range(b, count) as loop:
            first_block, block_count = b.basic_block, len(b.function.blocks)
            self.store_element(out, b.add(start, loop.index))
            latch = b.basic_block
        _mark_independent(latch.terminator, [first_block, *b.function.blocks[block_count:]])

    def fill_strided(self, out: _Array, has_overlap: Any) -> None:
        context, b = self.context, self.builder
        can_broadcast = [
            b.or_(b.icmp_signed("==", extent, ONE), b.icmp_signed("==", extent, expected))
            for array in self.arrays
            for extent, expected in zip(array.shape[::-1], out.shape[::-1] + [ONE] * array.type.ndim, strict=False)
        ]
        with cgutils.if_unlikely(b, b.not_(self.combine_with_and(can_broadcast))):
            context.call_conv.return_user_exc(b, ValueError, ("the shapes in an array expression don't match",))
        # With an overlap the result is stored in a temporary first; otherwise the temporary is null and unused.
        temporary_type = types.Array(out.type.dtype, out.type.ndim, "C")
        temporary_slot = cgutils.alloca_once_value(b, context.get_constant_null(temporary_type))
        with cgutils.if_unlikely(b, has_overlap):
            b.store(_empty_nd_impl(context, b, temporary_type, out.shape)._getvalue(), temporary_slot)
        temporary = _Array(context, b, temporary_type, b.load(temporary_slot))
        data = b.select(has_overlap, temporary.data, out.data)
        strides = [b.select(has_overlap, t, o) for t, o in zip(temporary.strides, out.strides, strict=True)]
        with cgutils.loop_nest(b, out.shape, cgutils.intp_t) as indices:
            value = self.compute_element(out, lambda array: array.get_pointer(indices))
            store_item(context, b, temporary_type, value, out.get_pointer(indices, data, strides))
        with cgutils.if_unlikely(b, has_overlap):
            with cgutils.loop_nest(b, out.shape, cgutils.intp_t) as indices:
                b.store(b.load(temporary.get_pointer(indices)), out.get_pointer(indices))
            context.nrt.decref(b, temporary_type, b.load(temporary_slot))


def _mark_independent(branch: Any, body: list[Any]) -> None:
    """Tell LLVM that no iteration reads what another writes. Its own alias check fails if the output is an operand."""
    module = branch.module
    loop = module.add_metadata([f"loop {len(module.metadata)}"])
    # Without interleaving, short populations use the widest vectors too. LLVM requires a node that refers to itself.
    loop.operands = (loop, module.add_metadata(["llvm.loop.interleave.count", llvm.IntType(32)(1)]))
    branch.set_metadata("llvm.loop", loop)
    for instruction in (instruction for block in body for instruction in block.instructions):
        if isinstance(instruction, llvm.LoadInstr | llvm.StoreInstr):
            instruction.set_metadata("llvm.mem.parallel_loop_access", loop)


def _make_loop_emitter(context: Any, builder: Any, tree: Tree, leaf_types: Any, values: Any) -> _LoopEmitter:
    return _LoopEmitter(context.subtarget(enable_boundscheck=False), builder, tree, leaf_types, values)


def make_update(tree: Tree, leaf_types: list[types.Type], output_type: types.Array) -> Emitter:
    """Code that takes the leaves and then an array, and stores the expression in that array."""

    def emit_code(context: Any, builder: Any, values: Any) -> Any:
        emitter = _make_loop_emitter(context, builder, tree, leaf_types, values[:-1])
        output = _Array(context, builder, output_type, values[-1])
        emitter.fill_array(output, emitter.has_unsafe_overlap(output))
        return context.get_dummy_value()

    return emit_code


def make_evaluation(tree: Tree, leaf_types: list[types.Type], result_type: types.Array) -> Emitter:
    """Code that takes the leaves, and returns the expression as a new array."""

    def emit_code(context: Any, builder: Any, values: Any) -> Any:
        emitter = _make_loop_emitter(context, builder, tree, leaf_types, values)
        shape = emit_broadcast_shape(builder, [array.shape for array in emitter.arrays], result_type.ndim)
        result = _empty_nd_impl(context, builder, result_type, shape)._getvalue()
        emitter.fill_array(_Array(context, builder, result_type, result), cgutils.false_bit)
        return result

    return emit_code
