"""Operators, ufuncs and numeric built-ins give the value and the type that Python and NumPy give."""

import enum
import math
import warnings
from typing import NamedTuple

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import neurosim as ns
from tests.components import make_scheduler
from tests.core.compiler.test_steps import make_component_with_step

BYTES = np.uint8([200, 100])
WORDS = np.uint64([2**63 + 5, 3])
FLAGS = np.array([True, True])
SINGLES = np.float32([0.7, 0.1])
DOUBLES = np.array([0.7, 0.0])
INTEGERS = np.array([3, 0])
ARRAYS = BYTES, WORDS, FLAGS, SINGLES, DOUBLES, INTEGERS
NUMPY_GAIN = np.float64(0.1)


class Level(enum.IntEnum):
    HIGH = 2


class Point(NamedTuple):
    x: float
    y: float


def assert_identical(actual, expected):
    assert type(actual) is type(expected), (actual, expected)
    if isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair)
    else:
        np.testing.assert_array_equal(actual, expected, strict=True)


def assert_kernel_matches_function(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        expected = function(*arguments)
    assert_identical(ns.kernel(**options)(function)(*arguments), expected)


def promote_scalars(p, h, b, f, d, k, n):
    integers = p[1] - p[0], p[0] * n, p[0] * k[0], -p[0], h[0] + n, h[0] < -1, h[0] * 0x9E3779B97F4A7C15, k[0] // k[1]
    bools = b[0] + b[1], ~b[0], True + (n > 0), (d[0] > 0) + (d[0] > 0), b[0] * n, not b[0]
    floats = f[0] * 0.1, f[0] * d[0], f[0] >= 0.7, f[0] * NUMPY_GAIN, f[0] * float(d[0]), d[0] / d[1], np.sqrt(p[0])
    return integers, bools, floats, (p[0] << 9, p[0] ** n, p[0] + Level.HIGH, n + Level.HIGH, np.add(n, 1))


def promote_arrays(p, h, b, f, d, k, n):
    integers = p * n, ~(p & 15), (h + n) % 16, p * k[0], p < 300, p * Level.HIGH, np.clip(p, -1, 150), np.where(b, p, 1)
    return integers, b + b, f >= 0.7, f * 0.1, f * d[0], f * len(f), f * d.sum(), np.where(b, f, 0.1)


def call_built_ins(p, h, b, f, d, k, n):
    conversions = int(p[0]) * 2, float(f[0]) * 0.1, int(h[0]) % 10, int(h[1]) - 10, round(f[0]), p[0].item() * 2
    extrema = min(p[0], 300), max(p[0], 300), max(0, d[0]), min(np.nan, 1.0), min(1.0, np.nan), max(d), max(n, 1, b[0])
    others = (
        sum(p),
        sum(b),
        divmod(p[0], 7),
        pow(p[0], 2),
        abs(-p[0]),
        math.sqrt(f[0]),
        math.floor(f[0]),
        math.tanh(p[0]),
    )
    return conversions, extrema, others, [i * 100 for i in range(p[0])][3]


def halve_value(value):
    return value * 0.5


def pass_through_containers(p, h, b, f, d, k, n):
    first, second = d
    items, weights, point = [value for value in k], [0.1, 0.2], Point(d[0], 0.1)  # noqa: C416
    for value in (d[0], 0.1):
        last = f[0] * value
    for index, value in enumerate(k):
        scaled = p[0] * index, p[0] * value
    latest = None
    if n:
        latest = k[0]
    containers = p[0] * items[0], f[0] * weights[0], f[0] * point.x, f[0] * point.y, {k[0]: 1}[3]
    indexed = p[0] * (n, 0.5)[n - 3], p[0] * (k[0], 0.5)[n - 3], p[0] * ((k[0],) + (1,))[0]  # noqa: RUF005
    return (
        indexed,
        f[0] * first,
        second,
        last,
        scaled,
        containers,
        p[0] * latest,
        f[0] * halve_value(d[0]),
        f[0] * halve_value(0.7),
    )


@pytest.mark.parametrize("function", [promote_scalars, promote_arrays, call_built_ins, pass_through_containers])
def test_promotion_matches_numpy(function):
    assert_kernel_matches_function(function, *ARRAYS, 3)


def test_unchecked_code_has_the_same_promotion():
    assert_kernel_matches_function(promote_scalars, *ARRAYS, 3, checked=False)


def accumulate_values(values, count):
    total = 0
    for index in range(count):
        total += values[index]
    return total, total * 2


@pytest.mark.parametrize("values", [BYTES, WORDS, SINGLES])
@pytest.mark.parametrize("count", [0, 2])
def test_variable_has_the_type_of_the_path_taken(values, count):
    assert_kernel_matches_function(accumulate_values, values, count)


@pytest.mark.parametrize("factor", [3, np.int64(3)])
def test_kernel_distinguishes_numpy_scalar_arguments(factor):
    assert_kernel_matches_function(lambda values, factor: values * factor, BYTES, factor)


def test_fields_have_the_variant_that_python_reads():
    def step(self):
        self.x[0] = (self.p[:1] * self.n)[0]
        self.x[1] = self.p[1] - self.p[0]
        self.x[2] = self.byte * self.n

    make_scheduler(component := make_component_with_step(step, p=BYTES, n=3, byte=np.uint8(100))).step()
    assert component.x.tolist() == [88, 156, 44]


@numba.njit
def subtract_in_numba(values):
    return np.float64(values[0] * 2), (values * 2)[0]


def test_numba_function_keeps_numba_arithmetic():
    assert_kernel_matches_function(lambda values: subtract_in_numba(values), BYTES)


def test_float32_and_float64_arrays_can_share_a_variable():
    def integrate_values(f, d):
        v = f * 2.0
        for _ in range(2):
            v = v + d
        return v

    assert_kernel_matches_function(integrate_values, SINGLES, DOUBLES)


def test_integer_array_cannot_share_a_variable_with_another_dtype():
    def select_array(p, k, condition):
        values = p * 2 if condition else k
        return values * 2

    with pytest.raises(ns.CompileError, match=r"array of uint8 on one path.*astype\(np.int64\)"):
        ns.kernel(select_array)(BYTES, INTEGERS, True)


def raise_python_error(case, n, x, p):
    if case == 0:
        x = 1 / (x - 1)
    elif case == 1:
        n = n % (n - 3)
    elif case == 2:
        x = math.sqrt(-x)
    elif case == 3:
        x = math.exp(1000 * x)
    elif case == 4:
        x = math.log(x - 1)
    elif case == 5:
        x = (10 * x) ** 400
    elif case == 6:
        n = int(x * np.nan)
    elif case == 7:
        p[0] = 100 * n
    elif case == 8:
        p += 100 * n
    elif case == 9:
        n = np.uint8(-n) + 0
    elif case == 10:
        n = 1 << -n
    return n, x


@pytest.mark.parametrize("case", range(11))
def test_python_errors_are_raised(case):
    with pytest.raises((ArithmeticError, ValueError)) as expected:
        raise_python_error(case, 3, 1.0, BYTES.copy())
    with pytest.raises(expected.type):
        ns.kernel(raise_python_error)(case, 3, 1.0, values := BYTES.copy())
    np.testing.assert_array_equal(values, BYTES)


def apply_integer_operator(case, a, b):
    if case < 4:
        return a + b if case == 0 else a - b if case == 1 else a * b if case == 2 else a // b
    return a % b if case == 4 else a ** (b % 70) if case == 5 else a << (b % 70) if case == 6 else abs(a) >> (b % 70)


EDGES = st.sampled_from([-(2**63), 2**63 - 1, -1, 2, 10, 21, 62, 63]) | st.integers(-(2**63), 2**63 - 1)
compiled_integer_operator = ns.kernel(apply_integer_operator)


@pytest.mark.parametrize("case", range(8))
@given(EDGES, EDGES.filter(bool))
def test_python_integer_is_exact_or_overflows(case, a, b):
    expected = apply_integer_operator(case, a, b)
    if -(2**63) <= expected < 2**63 and not (case == 7 and a == -(2**63)):
        assert compiled_integer_operator(case, a, b) == expected
    else:
        with pytest.raises(OverflowError, match="exceeds the 64 bits"):
            compiled_integer_operator(case, a, b)


def test_masked_product_may_exceed_64_bits():
    def advance_state(state):
        product = state * 6364136223846793005
        return (product + 1442695040888963407) & 0xFFFFFFFFFFFFFFFF, (state * state * state) % 2**31

    assert_kernel_matches_function(advance_state, 2**40 + 12345)


def test_float16_results_round_as_in_numpy():
    def scale_roots(values):
        return np.sqrt(values) * 0.001 * 0.001 + 0.0, np.sqrt(values) * 5000.0 / 3

    values = np.arange(256, dtype=np.uint8)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(ns.kernel(scale_roots)(values), scale_roots(values))


def get_first(values):
    return values[0]


def test_parallel_loop_takes_array_expressions_and_helpers():
    def sum_rows(matrix):
        total = 0.0
        for row in numba.prange(len(matrix)):
            matrix[row] += matrix[row] * 0.5
            total += get_first(matrix[row]) * 2
        return total

    assert ns.kernel(checked=False)(sum_rows)(np.ones((4, 3))) == 12


compiled_round = ns.kernel(lambda value, digits: round(value, digits))


@pytest.mark.parametrize("convert", [float, np.float64, int])
@given(st.integers(-(10**6), 10**6).map(lambda count: count / 200), st.integers(-2, 4))
@example(2.675, 2)
def test_round_matches_python_and_numpy(convert, value, digits):
    assert_identical(compiled_round(convert(value), digits), round(convert(value), digits))


def get_scalar(value):
    if isinstance(value, float):
        return value
    return value[0]


def use_control_flow(p, h, b, f, d, k, n):
    try:
        ratio = 1 / (n - 3)
    except Exception:
        ratio = 5.0
    total, view = 0.0, d
    for _ in range(2):
        for index, item in enumerate(view):
            total += item * index
        view = view[::-1]
    return ratio, total, get_scalar(d[0]), get_scalar(d), max(*(d[0], d[1]))


def test_numbers_pass_through_handlers_type_tests_and_views():
    assert_kernel_matches_function(use_control_flow, *ARRAYS, 3)


def test_draws_have_numpy_variants():
    def draw_numbers(rng, p, f):
        return p[0] * rng.integers(3, 4), p[0] * rng.choice(3), rng.choice(p), rng.binomial(3, 1.0), f[0] * rng.random()

    expected = draw_numbers(np.random.default_rng(0), np.uint8([1]), SINGLES)
    assert_identical(ns.kernel(draw_numbers)(np.random.default_rng(0), np.uint8([1]), SINGLES), expected)


def compute_factorial(n):
    return 1 if n <= 1 else n * compute_factorial(n - 1)


def test_recursion_is_named_in_the_error():
    with pytest.raises(ns.CompileError, match="recursion is not supported"):
        ns.kernel(compute_factorial)(3)


def test_increment_of_a_large_integer_overflows():
    def count_up(start):
        count = start
        for _ in range(3):
            count += 1
        return count

    with pytest.raises(OverflowError):
        ns.kernel(count_up)(2**63 - 2)
