"""Machine code that converts one number to another dtype, with NumPy's results and its errors."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils

from neurosim.core.compiler.arithmetic.scalar_types import Variant
from neurosim.core.compiler.intrinsics import emit_external_call

INT64 = llvm.IntType(64)
#: Holds every int64 and every uint64.
_INT128 = llvm.IntType(128)


class Number(NamedTuple):
    variant: Variant
    value: Any


class Code(NamedTuple):
    """The target context and the IR builder with which code is emitted."""

    context: Any
    builder: Any

    def raise_if(self, condition: Any, error: type[Exception], message: str) -> None:
        with cgutils.if_unlikely(self.builder, condition):
            self.context.call_conv.return_user_exc(self.builder, error, (message,))

    def call_intrinsic(self, name: str, result_type: Any, *arguments: Any) -> Any:
        return emit_external_call(self.builder, name, result_type, *arguments)

    def apply_float_intrinsic(self, name: str, *arguments: Any) -> Any:
        float_type = arguments[0].type
        return self.call_intrinsic(f"llvm.{name}.{float_type.intrinsic_name}", float_type, *arguments)


def extend_integer(code: Code, number: Number, integer_type: llvm.IntType) -> Any:
    extend = code.builder.sext if number.variant.dtype.kind == "i" else code.builder.zext
    return extend(number.value, integer_type)


def round_to_float16(code: Code, value: Any) -> Any:
    """Round a float32 to the nearest float16, in integer arithmetic since not every processor has the conversion."""
    builder, word = code.builder, cgutils.int32_t
    magnitude = code.apply_float_intrinsic("fabs", value)
    bits = builder.bitcast(magnitude, word)
    is_odd = builder.and_(builder.lshr(bits, word(13)), word(1))
    normal = builder.bitcast(
        builder.and_(builder.add(builder.add(bits, word(0xFFF)), is_odd), word(-(2**13))), value.type
    )
    units = code.apply_float_intrinsic("rint", builder.fmul(magnitude, value.type(2.0**24)))
    is_normal = builder.fcmp_ordered(">=", magnitude, value.type(2.0**-14))
    rounded = builder.select(is_normal, normal, builder.fmul(units, value.type(2.0**-24)))
    rounded = builder.select(builder.fcmp_ordered(">=", magnitude, value.type(65520.0)), value.type(np.inf), rounded)
    return code.apply_float_intrinsic("copysign", rounded, value)


def check_range(code: Code, number: Number, dtype: np.dtype[Any]) -> None:
    """Raise NumPy's error unless an integer `dtype` holds the integer part of `number`."""
    source = number.variant.dtype
    if dtype.kind not in "iu" or np.can_cast(source, dtype):
        return
    builder, limits = code.builder, np.iinfo(dtype)
    if source.kind == "f":
        value = code.apply_float_intrinsic("trunc", number.value)
        code.raise_if(builder.fcmp_unordered("uno", value, value), ValueError, "cannot convert float NaN to integer")
        below = builder.fcmp_ordered("<", value, value.type(float(limits.min)))
        above = builder.fcmp_ordered(">=", value, value.type(float(limits.max + 1)))
    else:
        value = extend_integer(code, number, _INT128)
        below = builder.icmp_signed("<", value, _INT128(limits.min))
        above = builder.icmp_signed(">", value, _INT128(limits.max))
    code.raise_if(builder.or_(below, above), OverflowError, f"a number is out of bounds for {dtype}")


def convert_number(code: Code, number: Number, dtype: np.dtype[Any]) -> Any:
    """The machine value of `number` as `dtype`. An integer that doesn't fit wraps."""
    context, builder = code
    source, target = number.variant, Variant(dtype.name)
    if source.name == target.name:
        return number.value
    if source.dtype.kind == "f" and dtype.kind in "iu":
        # Saturating, because LLVM's plain conversion is undefined out of range, and the result may become an index.
        suffix = f"sat.i64.{number.value.type.intrinsic_name}"
        value = code.call_intrinsic(f"llvm.fptosi.{suffix}", INT64, number.value)
        if dtype == np.uint64:
            unsigned = code.call_intrinsic(f"llvm.fptoui.{suffix}", INT64, number.value)
            return builder.select(builder.icmp_signed("<", value, value.type(0)), value, unsigned)
        return builder.trunc(value, llvm.IntType(8 * dtype.itemsize))
    value = context.cast(builder, number.value, source.machine_type, target.machine_type)
    return round_to_float16(code, value) if dtype == np.float16 else value
