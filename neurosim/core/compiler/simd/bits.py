"""Operations on bits and narrow integers. Like those of `vectors`, they can be called only from compiled code.

popcount(word)                      the number of set bits in an integer, in its own type
add_where(word, a, b)               the vector a, plus b in each lane whose bit of the word is set
load_as(example, array, i, count)   `vectors.load`, with each signed integer widened to the dtype of `example`
"""

from typing import Any

from llvmlite import ir as llvm
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from neurosim.core.compiler.intrinsics import emit_external_call, get_type_suffix
from neurosim.core.compiler.simd.vectors import Vector, emit_masked_pointer, is_contiguous_array


@intrinsic
def popcount(typing_context: Any, word: Any) -> Any:
    if not isinstance(word, types.Integer):
        return None
    return word(word), lambda context, builder, signature, args: builder.ctpop(args[0])


@intrinsic
def add_where(typing_context: Any, word: Any, a: Any, b: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        mask = builder.bitcast(args[0], llvm.VectorType(llvm.IntType(1), a.count))
        return builder.select(mask, builder.add(args[1], args[2]), args[1])

    is_supported = isinstance(a, Vector) and a == b and isinstance(a.dtype, types.Integer)
    return (
        (a(word, a, b), emit_code)
        if is_supported and isinstance(word, types.Integer) and word.bitwidth == a.count
        else None
    )


@intrinsic
def load_as(typing_context: Any, example: Any, array: Any, index: Any, count: Any) -> Any:
    def emit_code(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        wide_type, _, mask = emit_masked_pointer(context, builder, example, [args[0], cgutils.intp_t(0), args[3]])
        narrow_type = llvm.VectorType(context.get_value_type(array.dtype), wide_type.count)
        pointer = builder.gep(context.make_array(array)(context, builder, args[1]).data, [args[2]])
        operands = [builder.bitcast(pointer, narrow_type.as_pointer()), llvm.IntType(32)(1), mask, narrow_type(None)]
        values = emit_external_call(
            builder, f"llvm.masked.load.{get_type_suffix(narrow_type)}.p0", narrow_type, *operands
        )
        if array.dtype == example.dtype:
            return values
        return (builder.sitofp if isinstance(example.dtype, types.Float) else builder.sext)(values, wide_type)

    if not (is_contiguous_array(example) and is_contiguous_array(array)):
        return None
    widens = getattr(array.dtype, "signed", False) and array.dtype.bitwidth < example.dtype.bitwidth
    is_supported = widens or array.dtype == example.dtype
    return (Vector(example.dtype)(example, array, types.intp, types.intp), emit_code) if is_supported else None
