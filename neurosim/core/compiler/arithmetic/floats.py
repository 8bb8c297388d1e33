"""Machine code for the floating-point operations whose numba version differs from Python's and NumPy's."""

from typing import Any

from neurosim.core.compiler.arithmetic.conversion import Code


def emit_floored_division(code: Code, left: Any, right: Any) -> tuple[Any, Any]:
    """The quotient and the remainder. ``floor(left / right)`` is one too large where the division rounds up."""
    builder, zero, one = code.builder, left.type(0), left.type(1)
    remainder, ratio = builder.frem(left, right), builder.fdiv(left, right)
    is_exact = builder.fcmp_ordered("==", remainder, zero)
    signs_differ = builder.xor(builder.fcmp_ordered("<", remainder, zero), builder.fcmp_ordered("<", right, zero))
    rounds_up = builder.and_(builder.not_(is_exact), signs_differ)
    quotient = builder.fdiv(builder.fsub(left, remainder), right)  # An integer, up to rounding.
    quotient = builder.select(rounds_up, builder.fsub(quotient, one), quotient)
    floor = code.apply_float_intrinsic("floor", quotient)
    is_nearer_above = builder.fcmp_ordered(">", builder.fsub(quotient, floor), left.type(0.5))
    quotient = code.apply_float_intrinsic(
        "copysign", builder.select(is_nearer_above, builder.fadd(floor, one), floor), ratio
    )
    remainder = builder.select(rounds_up, builder.fadd(remainder, right), remainder)
    return (
        builder.select(builder.fcmp_ordered("==", right, zero), ratio, quotient),
        code.apply_float_intrinsic("copysign", remainder, right),
    )


def emit_unrolled_power(code: Code, base: Any, exponent: int) -> Any:
    """``base ** exponent`` by multiplication, which vectorises."""
    if exponent < 0:
        return code.builder.fdiv(base.type(1), emit_unrolled_power(code, base, -exponent))
    if exponent <= 1:
        return base if exponent else base.type(1)
    root = emit_unrolled_power(code, base, exponent // 2)
    square = code.builder.fmul(root, root)
    return code.builder.fmul(square, base) if exponent % 2 else square
