"""Built-ins whose arithmetic is Python's operators, reimplemented so that they are compiled like a user's function."""

from typing import Any


def compute_sum(items: Any, start: Any = 0) -> Any:
    total = start
    for item in items:
        total = total + item
    return total


def compute_divmod(dividend: Any, divisor: Any) -> Any:
    return dividend // divisor, dividend % divisor


def compute_power(base: Any, exponent: Any) -> Any:
    return base**exponent


REPLACEMENTS: dict[Any, Any] = {sum: compute_sum, divmod: compute_divmod, pow: compute_power}
