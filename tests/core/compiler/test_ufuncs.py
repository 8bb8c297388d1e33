"""Each ufunc gives NumPy's values and dtype, at the limits of every dtype."""

import itertools

import numpy as np
import pytest

import neurosim as ns

UNARY = """
    negative positive absolute sign rint conjugate exp exp2 log log2 log10 expm1 log1p sqrt square cbrt sin cos tan
    arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh deg2rad rad2deg floor ceil trunc fabs logical_not
    isnan isinf isfinite signbit invert
""".split()  # noqa: SIM905
BINARY = """
    add subtract multiply divide floor_divide remainder fmod logaddexp logaddexp2 float_power gcd lcm arctan2 hypot
    greater less_equal equal logical_and logical_or logical_xor maximum minimum fmax fmin copysign heaviside bitwise_and
    bitwise_or bitwise_xor left_shift right_shift
""".split()  # noqa: SIM905


def make_edge_values(dtype):
    if dtype.kind == "f":
        return np.array([0.0, -0.0, 0.1, 1.0, -1.0, 3.3, -36.3, 1e30, 1e-30, np.inf, -np.inf, np.nan], dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.max, limits.max - 1, 0, 1, 2, 7, 70, *[-1, -7] * (dtype.kind == "i")], dtype)


def list_calls(dtype):
    """The source of each call that NumPy defines for operands `a` and `b` of `dtype`."""
    calls = [f"np.{name}(a)" for name in UNARY] + [f"np.{name}(a, b)" for name in BINARY]
    for call in calls:
        try:
            eval(call, {"np": np, "a": dtype.type(1), "b": dtype.type(1)})
        except TypeError:
            continue
        yield call


@pytest.mark.parametrize("dtype", [*map(np.dtype, ["bool", "int8", "int64", "uint64", "float32", "float64"])], ids=str)
def test_ufuncs_match_numpy_at_edge_values(dtype):
    with np.errstate(all="ignore"):
        calls = list(list_calls(dtype))
        function = eval(f"lambda a, b: ({', '.join(calls)})", {"np": np})
        kernel, mismatches = ns.kernel(function), {}
        for operands in itertools.product(make_edge_values(dtype), repeat=2):
            for call, actual, expected in zip(calls, kernel(*operands), function(*operands), strict=True):
                tolerance = 8 * np.finfo(expected.dtype).eps if expected.dtype.kind == "f" else 0
                is_close = actual == expected or (
                    tolerance and np.isclose(actual, expected, tolerance, 0, equal_nan=True)
                )
                if actual.dtype != expected.dtype or not is_close:
                    mismatches.setdefault(call, (operands, actual, expected))
    assert not mismatches
