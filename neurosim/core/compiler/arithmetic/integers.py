"""Machine code for integer operations whose result at the limits is not the processor's.

NumPy's integers wrap. Python's have no limit, so compiled code raises OverflowError where a result does not fit.
"""

from typing import Any

import numpy as np
from llvmlite import ir as llvm
from numba.core import cgutils

from neurosim.core.compiler.arithmetic.conversion import Code

OVERFLOW_MESSAGE = (
    "a Python integer exceeds the 64 bits that compiled code has; use floats, or np.uint64 for arithmetic that wraps"
)


class IntegerArithmetic:
    """One ``emit_<ufunc>`` method per ufunc, for LLVM integers of any width. `checks_overflow` needs `is_signed`."""

    def __init__(self, code: Code, *, is_signed: bool, checks_overflow: bool = False) -> None:
        self.code, self.builder = code, code.builder
        self.is_signed, self.checks_overflow = is_signed, checks_overflow

    def _apply_checked(self, name: str, left: Any, right: Any) -> Any:
        if not self.checks_overflow:
            return getattr(self.builder, name)(left, right)
        pair = getattr(self.builder, f"s{name}_with_overflow")(left, right)
        self.code.raise_if(self.builder.extract_value(pair, 1), OverflowError, OVERFLOW_MESSAGE)
        return self.builder.extract_value(pair, 0)

    def is_negative(self, value: Any) -> Any:
        return self.builder.icmp_signed("<", value, value.type(0)) if self.is_signed else cgutils.false_bit

    def is_zero(self, value: Any) -> Any:
        return self.builder.icmp_unsigned("==", value, value.type(0))

    def emit_add(self, left: Any, right: Any) -> Any:
        return self._apply_checked("add", left, right)

    def emit_subtract(self, left: Any, right: Any) -> Any:
        return self._apply_checked("sub", left, right)

    def emit_multiply(self, left: Any, right: Any) -> Any:
        return self._apply_checked("mul", left, right)

    def emit_positive(self, value: Any) -> Any:
        return value

    def emit_negative(self, value: Any) -> Any:
        return self.emit_subtract(value.type(0), value)

    def emit_absolute(self, value: Any) -> Any:
        return self.builder.select(self.is_negative(value), self.emit_negative(value), value)

    def emit_sign(self, value: Any) -> Any:
        is_nonzero = self.builder.zext(self.builder.not_(self.is_zero(value)), value.type)
        return self.builder.select(self.is_negative(value), value.type(-1), is_nonzero)

    def emit_invert(self, value: Any) -> Any:
        return self.builder.not_(value)

    def emit_bitwise_and(self, left: Any, right: Any) -> Any:
        return self.builder.and_(left, right)

    def emit_bitwise_or(self, left: Any, right: Any) -> Any:
        return self.builder.or_(left, right)

    def emit_bitwise_xor(self, left: Any, right: Any) -> Any:
        return self.builder.xor(left, right)

    def _floor_divmod(self, left: Any, right: Any) -> tuple[Any, Any]:
        """The floored quotient and its remainder; both are 0 if `right` is."""
        builder, zero, one = self.builder, left.type(0), left.type(1)
        is_zero = self.is_zero(right)
        if not self.is_signed:
            divisor = builder.select(is_zero, one, right)
            return builder.select(is_zero, zero, builder.udiv(left, divisor)), builder.urem(left, divisor)
        # The processor traps on a divisor of 0, and of −1 with the lowest dividend.
        is_trivial = builder.or_(is_zero, builder.icmp_signed("==", right, left.type(-1)))
        divisor = builder.select(is_trivial, one, right)
        quotient, remainder = builder.sdiv(left, divisor), builder.srem(left, divisor)
        rounds_up = builder.and_(builder.not_(self.is_zero(remainder)), self.is_negative(builder.xor(remainder, right)))
        quotient = builder.select(rounds_up, builder.sub(quotient, one), quotient)
        return (
            builder.select(is_trivial, builder.mul(left, right), quotient),
            builder.select(rounds_up, builder.add(remainder, right), remainder),
        )

    def emit_floor_divide(self, left: Any, right: Any) -> Any:
        if self.checks_overflow:
            self.emit_negative(
                self.builder.select(self.builder.icmp_signed("==", right, left.type(-1)), left, left.type(0))
            )
        return self._floor_divmod(left, right)[0]

    def emit_remainder(self, left: Any, right: Any) -> Any:
        return self._floor_divmod(left, right)[1]

    def emit_fmod(self, left: Any, right: Any) -> Any:
        """The remainder with the sign of `left`."""
        unsigned = IntegerArithmetic(self.code, is_signed=False)
        magnitude = unsigned.emit_remainder(self.emit_absolute(left), self.emit_absolute(right))
        return self.builder.select(self.is_negative(left), self.emit_negative(magnitude), magnitude)

    def emit_gcd(self, left: Any, right: Any) -> Any:
        """Euclid's algorithm on the magnitudes, which are unsigned."""
        builder, unsigned = self.builder, IntegerArithmetic(self.code, is_signed=False)
        larger, smaller = (cgutils.alloca_once_value(builder, self.emit_absolute(value)) for value in (left, right))
        test, body, end = (builder.append_basic_block(f"gcd.{name}") for name in ("test", "body", "end"))
        builder.branch(test)
        with builder.goto_block(test):
            builder.cbranch(self.is_zero(builder.load(smaller)), end, body)
        with builder.goto_block(body):
            dividend, divisor = builder.load(larger), builder.load(smaller)
            builder.store(divisor, larger)
            builder.store(unsigned.emit_remainder(dividend, divisor), smaller)
            builder.branch(test)
        builder.position_at_end(end)
        return builder.load(larger)

    def emit_lcm(self, left: Any, right: Any) -> Any:
        unsigned = IntegerArithmetic(self.code, is_signed=False)
        return self.emit_multiply(
            unsigned.emit_floor_divide(self.emit_absolute(left), self.emit_gcd(left, right)), self.emit_absolute(right)
        )

    def emit_left_shift(self, value: Any, count: Any) -> Any:
        builder = self.builder
        is_in_range = builder.icmp_unsigned("<", count, count.type(count.type.width))
        result = builder.select(is_in_range, builder.shl(value, count), value.type(0))
        if self.checks_overflow:
            lost_bits = builder.icmp_signed("!=", self.emit_right_shift(result, count), value)
            self.code.raise_if(lost_bits, OverflowError, OVERFLOW_MESSAGE)
        return result

    def emit_right_shift(self, value: Any, count: Any) -> Any:
        builder = self.builder
        is_in_range = builder.icmp_unsigned("<", count, count.type(count.type.width))
        if self.is_signed:
            return builder.ashr(value, builder.select(is_in_range, count, count.type(count.type.width - 1)))
        return builder.select(is_in_range, builder.lshr(value, count), value.type(0))

    def emit_power(self, base: Any, exponent: Any) -> Any:
        """By repeated squaring."""
        builder, one = self.builder, base.type(1)
        message = "an integer can't be raised to a negative power; make it a float"
        self.code.raise_if(self.is_negative(exponent), ValueError, message)
        result, square, remaining = (cgutils.alloca_once_value(builder, value) for value in (one, base, exponent))
        loop, end = builder.append_basic_block("power"), builder.append_basic_block("power.end")
        builder.branch(loop)
        builder.position_at_end(loop)
        bits, factor = builder.load(remaining), builder.load(square)
        is_odd = builder.trunc(bits, llvm.IntType(1))
        builder.store(self.emit_multiply(builder.load(result), builder.select(is_odd, factor, one)), result)
        builder.store(bits := builder.lshr(bits, one), remaining)
        factor = builder.select(self.is_zero(bits), one, factor)  # A square that is never used must not overflow.
        builder.store(self.emit_multiply(factor, factor), square)
        builder.cbranch(self.is_zero(bits), end, loop)
        builder.position_at_end(end)
        return builder.load(result)


def has_integer_method(ufunc: np.ufunc) -> bool:
    return hasattr(IntegerArithmetic, f"emit_{ufunc.__name__}")
