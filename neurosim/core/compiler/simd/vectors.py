"""Explicit vectors, for the kernels in which LLVM would not achieve register blocking by itself.

A vector is 64 bytes of one dtype; LLVM splits it on processors with narrower registers. Indices are flat element
indices of a C-contiguous array, and are not checked. These functions can be called only from compiled code.

    get_lane_count(array)           the number of elements in a vector of the array's dtype
    load(array, i, count)           array[i : i + count], zero beyond count; count may be negative or exceed the lanes
    store(array, i, count, vector)  array[i : i + count] = vector, with the same rules for count
    gather(array, indices, i)       array[indices[i : i + lane_count]], for unsigned indices
    splat(array, number)            the number in every lane, in the array's dtype
    fused_multiply_add(a, b, c)     a·b + c in each lane
    + - * /, sqrt(vector)           in each lane; / and sqrt only for floats
    & >>                            in each lane, for integers; the shift is logical
    sum_lanes(vector)               the sum of the lanes
    add_adjacent_lanes(a, b)        a[0] + a[1], a[2] + a[3], ..., then the same of b: one step of several sums at once
    compare_ge_mask(a, b)           a uint64 whose bit i is a[i] >= b[i], for unsigned integers or floats
    mask_lanes(bits, vector)        the lanes whose bit is set, and zero in the others
    trailing_zeros(integer)         the index of its lowest set bit
    transpose(source, source_index, source_stride, row_count, target, target_index, target_stride, column_count)
                                    copies the tile of row_count × column_count elements at source[source_index] to
                                    target[target_index], transposed, up to lane_count in each dimension; a stride is
                                    the number of elements between rows
"""

import operator
from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import intrinsic, models, register_model

from neurosim.core.compiler.intrinsics import emit_external_call, fused_multiply_add, get_type_suffix

__all__ = [
    "add_adjacent_lanes",
    "compare_ge_mask",
    "fused_multiply_add",
    "gather",
    "get_lane_count",
    "load",
    "mask_lanes",
    "splat",
    "sqrt",
    "store",
    "sum_lanes",
    "trailing_zeros",
    "transpose",
]

VECTOR_BITS = 512
_INT = llvm.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype, self.count = dtype, VECTOR_BITS // dtype.bitwidth
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector_type: Vector) -> None:
        super().__init__(
            manager, vector_type, llvm.VectorType(manager.lookup(vector_type.dtype).get_value_type(), vector_type.count)
        )


def is_contiguous_array(array: Any) -> bool:
    return isinstance(array, types.Array) and array.layout == "C"


def _emit_broadcast(builder: Any, value: Any, count: int) -> Any:
    undefined = llvm.Constant(llvm.VectorType(value.type, count), llvm.Undefined)
    first = builder.insert_element(undefined, value, _INT(0))
    return builder.shuffle_vector(first, undefined, llvm.Constant(llvm.VectorType(_INT, count), None))


def emit_masked_pointer(context: Any, builder: Any, array: types.Array, args: Any) -> tuple[Any, Any, Any]:
    """The vector type, the pointer and the mask for (array, i, count)."""
    vector_type = context.get_value_type(Vector(array.dtype))
    data = context.make_array(array)(context, builder, args[0]).data
    pointer = builder.bitcast(builder.gep(data, [args[1]]), vector_type.as_pointer())
    lane_count = cgutils.intp_t(vector_type.count)
    count = builder.trunc(builder.select(builder.icmp_signed("<", args[2], lane_count), args[2], lane_count), _INT)
    positions = llvm.Constant(llvm.VectorType(_INT, vector_type.count), list(range(vector_type.count)))
    return vector_type, pointer, builder.icmp_signed("<", positions, _emit_broadcast(builder, count, vector_type.count))


def _emit_load(context: Any, builder: Any, array: types.Array, args: Any) -> Any:
    vector_type, pointer, mask = emit_masked_pointer(context, builder, array, args)
    operands = [pointer, _INT(1), mask, llvm.Constant(vector_type, None)]
    return emit_external_call(builder, f"llvm.masked.load.{get_type_suffix(vector_type)}.p0", vector_type, *operands)


def _emit_store(context: Any, builder: Any, array: types.Array, args: Any, vector: Any) -> None:
    vector_type, pointer, mask = emit_masked_pointer(context, builder, array, args)
    emit_external_call(
        builder, f"llvm.masked.store.{get_type_suffix(vector_type)}.p0", llvm.VoidType(), vector, pointer, _INT(1), mask
    )


@intrinsic
def get_lane_count(typing_context: Any, array: Any) -> Any:
    return types.intp(array), lambda context, builder, signature, args: cgutils.intp_t(Vector(array.dtype).count)


@intrinsic
def load(typing_context: Any, array: Any, index: Any, count: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _emit_load(context, builder, array, args)

    return (Vector(array.dtype)(array, types.intp, types.intp), emit_code) if is_contiguous_array(array) else None


@intrinsic
def store(typing_context: Any, array: Any, index: Any, count: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        _emit_store(context, builder, array, args, args[3])
        return context.get_dummy_value()

    is_supported = is_contiguous_array(array) and array.mutable and vector == Vector(array.dtype)
    return (types.none(array, types.intp, types.intp, vector), emit_code) if is_supported else None


@intrinsic
def gather(typing_context: Any, array: Any, indices: Any, index: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values, positions = (context.make_array(signature.args[n])(context, builder, args[n]).data for n in (0, 1))
        vector = llvm.Constant(context.get_value_type(signature.return_type), llvm.Undefined)
        for lane in range(vector.type.count):  # Scalar loads: the gather instruction is slow on many processors.
            position = builder.load(builder.gep(positions, [builder.add(args[2], cgutils.intp_t(lane))]))
            value = builder.load(builder.gep(values, [builder.zext(position, cgutils.intp_t)]))
            vector = builder.insert_element(vector, value, _INT(lane))
        return vector

    is_supported = all(map(is_contiguous_array, (array, indices))) and indices.dtype in types.unsigned_domain
    return (Vector(array.dtype)(array, indices, types.intp), emit_code) if is_supported else None


@intrinsic
def splat(typing_context: Any, array: Any, number: Any) -> Any:
    result = Vector(array.dtype)
    return result(array, array.dtype), lambda context, builder, sig, args: _emit_broadcast(
        builder, args[1], result.count
    )


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = args[0]
        add = builder.fadd if isinstance(vector.dtype, types.Float) else builder.add
        while (half := value.type.count // 2) >= 1:
            shuffle_masks = (llvm.Constant(llvm.VectorType(_INT, half), list(range(s, s + half))) for s in (0, half))
            value = add(*(builder.shuffle_vector(value, value, shuffle_mask) for shuffle_mask in shuffle_masks))
        return builder.extract_element(value, _INT(0))

    return (vector.dtype(vector), emit_code) if isinstance(vector, Vector) else None


@intrinsic
def add_adjacent_lanes(typing_context: Any, a: Any, b: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        add = builder.fadd if isinstance(a.dtype, types.Float) else builder.add
        shuffle_masks = (llvm.Constant(llvm.VectorType(_INT, a.count), list(range(s, 2 * a.count, 2))) for s in (0, 1))
        return add(*(builder.shuffle_vector(*args, shuffle_mask) for shuffle_mask in shuffle_masks))

    return (a(a, b), emit_code) if isinstance(a, Vector) and a == b else None


@intrinsic
def transpose(
    typing_context: Any,
    source: Any,
    source_index: Any,
    source_stride: Any,
    row_count: Any,
    target: Any,
    target_index: Any,
    target_stride: Any,
    column_count: Any,
) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        def get_row(k: int, tile: Any, width: Any) -> tuple[Any, Any, Any]:
            array, start, stride, height = tile
            count = builder.select(builder.icmp_signed("<", start.type(k), height), width, start.type(0))
            return array, builder.add(start, builder.mul(start.type(k), stride)), count

        n = Vector(source.dtype).count
        vectors = [_emit_load(context, builder, source, get_row(k, args[:4], args[7])) for k in range(n)]
        halves = [[p + side for p in range(s, s + n // 2) for side in (0, n)] for s in (0, n // 2)]
        shuffle_masks = [llvm.Constant(llvm.VectorType(_INT, n), half) for half in halves]
        for _ in range(n.bit_length() - 1):  # That many perfect shuffles of the tile transpose it.
            vectors = [
                builder.shuffle_vector(*vectors[k :: n // 2], shuffle_mask)
                for k in range(n // 2)
                for shuffle_mask in shuffle_masks
            ]
        for k, vector in enumerate(vectors):
            _emit_store(context, builder, target, get_row(k, args[4:], args[3]), vector)
        return context.get_dummy_value()

    is_supported = all(map(is_contiguous_array, (source, target))) and target.mutable and source.dtype == target.dtype
    return (types.none(source, *[types.intp] * 3, target, *[types.intp] * 3), emit_code) if is_supported else None


@intrinsic
def compare_ge_mask(typing_context: Any, a: Any, b: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        compare = builder.fcmp_ordered if isinstance(a.dtype, types.Float) else builder.icmp_unsigned
        return builder.zext(builder.bitcast(compare(">=", *args), llvm.IntType(a.count)), llvm.IntType(64))

    is_supported = isinstance(a, Vector) and a == b and a.dtype not in types.signed_domain
    return (types.uint64(a, b), emit_code) if is_supported else None


@intrinsic
def mask_lanes(typing_context: Any, bits: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask_type = llvm.VectorType(llvm.IntType(1), vector.count)
        mask = builder.bitcast(builder.trunc(args[0], llvm.IntType(vector.count)), mask_type)
        return builder.select(mask, args[1], llvm.Constant(args[1].type, None))

    return (vector(types.uint64, vector), emit_code) if isinstance(vector, Vector) else None


@intrinsic
def sqrt(typing_context: Any, vector: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit_external_call(builder, f"llvm.sqrt.{get_type_suffix(args[0].type)}", args[0].type, *args)

    return (vector(vector), emit_code) if isinstance(vector, Vector) and isinstance(vector.dtype, types.Float) else None


def _register_operator(function: Any, float_instruction: str | None, integer_instruction: str | None) -> None:
    class Template(AbstractTemplate):
        key = function

        def generic(self, args: Any, kws: Any) -> Any:
            if len(args) == 2 and isinstance(args[0], Vector) and args[0] == args[1]:
                instruction = float_instruction if isinstance(args[0].dtype, types.Float) else integer_instruction
                return args[0](*args) if instruction else None
            return None

    infer_global(function, types.Function(Template))

    @imputils.lower_builtin(function, Vector, Vector)
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name = float_instruction if isinstance(signature.return_type.dtype, types.Float) else integer_instruction
        return getattr(builder, str(name))(*args)


for _name, _float_instruction, _integer_instruction in (
    ("add", "fadd", "add"),
    ("sub", "fsub", "sub"),
    ("mul", "fmul", "mul"),
    ("truediv", "fdiv", None),
    ("and", None, "and_"),
    ("rshift", None, "lshr"),
):
    _register_operator(getattr(operator, f"__{_name}__"), _float_instruction, _integer_instruction)
    _register_operator(getattr(operator, f"__i{_name}__"), _float_instruction, _integer_instruction)
