"""A compiled draw gives NumPy's values or NumPy's error, and leaves the generator in the same state."""

import itertools
import warnings

import numba
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.core.compiler.draws.table import DISTRIBUTIONS
from neurosim.core.util.errors import BadValueError
from tests.components import make_scheduler

REALS = [np.nan, -np.inf, -2.0, -0.0, 0.0, 1e-300, 0.01, 0.3, 0.8, 1.0, 2.5, 40.0, 2000.0, 1e18, 1e19, 1e308, np.inf]
COUNTS = [-1, 0, 1, 7, 300, 10**9 - 1, 10**9, 2**63 - 1]


def make_kernel(expression, parameters=""):
    return ns.kernel(eval(f"lambda rng, {parameters}: ({expression})", {"np": np}))


def capture_outcome(function, arguments, rng):
    """The result or the type of the error, and then the next numbers of the stream."""
    arguments = [argument.copy("K") if isinstance(argument, np.ndarray) else argument for argument in arguments]
    try:
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            result = function(rng, *arguments)
    except (ValueError, OverflowError) as error:
        result = type(error)
    return result, rng.integers(2**32, size=3)


def assert_identical(actual, expected, message):
    if isinstance(expected, tuple | list):
        assert len(actual) == len(expected), message
        for pair in zip(actual, expected, strict=True):
            assert_identical(*pair, message)
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(actual, expected, message, strict=True)
    else:
        assert actual == expected or (actual != actual and expected != expected), message


def assert_matches_numpy(kernel, *cases, bit_generator=np.random.PCG64):
    actual_rng, expected_rng = (np.random.Generator(bit_generator(0)) for _ in range(2))
    for arguments in cases or [()]:
        actual = capture_outcome(kernel, arguments, actual_rng)
        assert_identical(actual, capture_outcome(kernel.py_func, arguments, expected_rng), f"for {arguments}")


def test_every_method_of_numpy_is_covered():
    others = "integers choice shuffle permutation permuted multinomial dirichlet multivariate_normal"
    others += " multivariate_hypergeometric bit_generator spawn bytes"
    assert {name for name in dir(np.random.Generator) if name[0] != "_"} == {*DISTRIBUTIONS, *others.split()}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_a_scalar_draw_matches_numpy_for_valid_and_invalid_parameters(name):
    parameters = DISTRIBUTIONS[name].parameters
    names = ", ".join(parameter.name for parameter in parameters)
    keywords = ", ".join(f"{parameter.name}={parameter.name}" for parameter in parameters)
    cases = list(itertools.product(*(COUNTS if parameter.is_integer else REALS for parameter in parameters)))
    assert_matches_numpy(make_kernel(f"rng.{name}({keywords})", names), *cases * (1 + 300 // len(cases)))


def test_the_inlined_samplers_match_numpy_in_their_tails_too():
    assert_matches_numpy(make_kernel("rng.standard_normal(10**6), rng.standard_exponential(10**6)"))


def test_array_parameters_broadcast_with_each_other_and_with_size():
    kernel = make_kernel("rng.normal(loc, scale), rng.normal(loc, 2, size)", "loc, scale, size")
    shapes = [(3, 1), (1, 2), (3, 2), (0, 1), (4, 2)], [(1,), (2,), (3,)], [(2, 3, 2), (1, 1, 1), (0, 3, 2), (-1, 3, 2)]
    rng = np.random.default_rng(1)
    cases = [(rng.random(loc), rng.random(scale), size) for loc, scale, size in itertools.product(*shapes)]
    assert_matches_numpy(kernel, *cases, (np.zeros((3, 2)), np.array([1.0, -1.0]), (1, 3, 2)))


def test_an_invalid_element_is_an_error_before_anything_is_drawn():
    kernel = make_kernel("rng.uniform(1, x), rng.poisson(x[::-1] - 2), rng.binomial([9, 90], 3 / x)", "x")
    assert_matches_numpy(kernel, *[(np.array([5.0, last]),) for last in (4.0, 2.5, 1.5, 0.5, np.nan, np.inf)])


def test_dtype_method_and_out_match_numpy():
    kernel = make_kernel(
        "rng.random(dtype=np.float32), rng.standard_normal(50, out.dtype), rng.standard_gamma(0.3, dtype='float32'), "
        "rng.standard_exponential(50, np.float32, 'inv'), rng.random(size, np.float32, out.T), out",
        "out, size",
    )
    out = np.zeros((2, 3), np.float32)
    assert_matches_numpy(kernel, (out, (3, 2)), (out, (2, 3)))


@pytest.mark.parametrize("bit_generator", [np.random.MT19937, np.random.Philox, np.random.SFC64])
def test_any_bit_generator_can_be_used(bit_generator):
    assert_matches_numpy(
        make_kernel("rng.gamma(shape=shape, scale=scale)", "shape, scale"), (2.0, 3.0), bit_generator=bit_generator
    )


INTEGERS = make_kernel(
    "rng.integers(low, high), rng.integers(low, high, (2, 9), endpoint=True), rng.integers(2**63), "
    "rng.integers(3, 2**64 - 9, dtype=np.uint64)",
    "low, high",
)


@given(st.lists(st.integers(-(2**63), 2**63 - 1), min_size=2, max_size=2).map(sorted))
@example([3, 4])
@example([4, 3])
@example([0, -(2**63)])
@example([-3, 0])
@example([0, 2**32 - 1])
@example([0, 2**32])
@example([0, 3 * 2**61])
@example([-(2**63), 2**63 - 1])
def test_integers_match_numpy_for_any_range(bounds):
    assert_matches_numpy(INTEGERS, bounds)


@pytest.mark.parametrize("dtype", ["bool", "np.int8", "np.uint16"])
def test_narrow_integers_with_array_bounds_match_numpy(dtype):
    kernel = make_kernel(f"rng.integers(low, high, (40, 2), {dtype})", "low, high")
    bounds = itertools.product([-129, -128, -1, 0, 1], [0, 1, 2, 3, 100, 128, 129, 40_000, 2**16, 2**16 + 1])
    assert_matches_numpy(kernel, *[(low, np.array([2, high])) for low, high in bounds])


def test_choice_matches_each_of_numpys_algorithms():
    kernel = make_kernel("rng.choice(a, size, replace, shuffle=shuffle)", "a, size, replace, shuffle")
    counts = [-1, 0, 1, 9, 10_000, 10_001], [-1, 0, 1, 9, 200, 201, 500, 501, 10_001]
    assert_matches_numpy(kernel, *itertools.product(*counts, [True, False], [True, False]), (2**62, 9, False, True))


def test_choice_with_probabilities_matches_numpy():
    kernel = make_kernel(
        "rng.choice(a, (size, 1), replace, p, axis=-2), rng.choice(len(p), p=p)", "a, size, replace, p"
    )
    weights = [0.2, 0, 0.7, 0.1], [0.5, 0.5], [0.5] * 4, [1.5, -0.5, 0, 0], [np.nan, 0, 1, 0], [np.inf, 0, 0, 0]
    population = np.arange(24.0).reshape(2, 4, 3)
    assert_matches_numpy(kernel, *itertools.product([population], range(6), [True, False], map(np.array, weights)))


def test_choice_takes_any_sequence():
    kernel = make_kernel(
        "rng.choice(a), rng.choice((-1, 1)), rng.choice([1.0, 2.0], 3), rng.choice(range(2, 9, 3)), rng.choice(9), "
        "rng.choice(((0, 1), (1, 0))), rng.choice(('a', 'b'))",
        "a",
    )
    assert_matches_numpy(kernel, *[(np.arange(length),) for length in range(9)])


def test_shuffles_and_permutations_match_numpy():
    @ns.kernel
    def shuffle_all(rng, x, axis):
        items = [1, 2, 3, 4]
        rng.shuffle(items)
        rng.shuffle(x, axis)
        rng.shuffle(x[:, 0])
        return items, rng.permutation(9), rng.permutation(x, axis), rng.permuted(x, axis=axis), rng.permuted(x.T), x

    arrays = [np.arange(12.0).reshape(3, 4), np.zeros((0, 4))]
    assert_matches_numpy(shuffle_all, *itertools.product(arrays, range(-3, 3)))


def test_multinomial_and_dirichlet_match_numpy():
    rows = [0.2, 0.3, 0.5], [0.01, 0.05, 0], [0, 0, 0], [0.9, 0.9, 0], [-0.1, 1, 0], [np.nan, 0, 0], [3, 0, np.inf], [1]
    rows = [np.array(row, float) for row in (*rows, [])]
    assert_matches_numpy(make_kernel("rng.dirichlet(alpha, 20)", "alpha"), *zip(rows))
    kernel = make_kernel("rng.multinomial(n, p), rng.multinomial([[n], [5]], p.reshape(1, len(p)), (2, 3))", "n, p")
    assert_matches_numpy(kernel, *itertools.product([-1, 0, 9, 900], rows))


def test_multivariate_hypergeometric_matches_numpy():
    kernel = make_kernel(
        "rng.multivariate_hypergeometric(colors, n), rng.multivariate_hypergeometric(colors, n, 3, 'count')",
        "colors, n",
    )
    colors = [np.array(row, int) for row in ([3, 0, 40], [], [5, -1], [10**9, 1], [2**62, 2**62])]
    assert_matches_numpy(kernel, *itertools.product(colors, [-1, 0, 4, 43, 44]))


def test_multivariate_normal_matches_numpy_to_rounding():
    kernel = make_kernel("rng.multivariate_normal([1, 2], cov, 5)", "cov")
    cov = np.array([[2.0, -0.5], [-0.5, 1.0]])
    np.testing.assert_allclose(kernel(np.random.default_rng(0), cov), kernel.py_func(np.random.default_rng(0), cov))
    for invalid in np.array([[1.0, 2.0], [2.0, 1.0]]), np.eye(3), cov * np.nan:
        with pytest.raises(ValueError, match=r"cov must|NaN"):
            kernel(np.random.default_rng(0), invalid)


def draw_beta(rng, a):
    return rng.beta(a, a)


class IndirectDraws(ns.Component):
    def __init__(self, a, b):
        self.rng, self.a, self.b, self.x = np.random.default_rng(0), a, b, 0.0

    def step(self):
        draw, draw_integer = self.rng.beta, self.rng.integers
        self.x = draw(self.a, 1.0) + draw_integer(5) + draw_integer(2, 9) + draw_beta(self.rng, self.b)


def test_bound_methods_and_helpers_in_a_step_are_validated():
    component, reference = IndirectDraws(1.0, 2.0), IndirectDraws(1.0, 2.0)
    make_scheduler(component).step()
    reference.step()
    assert component.x == reference.x
    for parameters in (0.0, 1.0), (1.0, 0.0):
        with pytest.raises(BadValueError, match=r"rng\.beta: a must be positive"):
            make_scheduler(IndirectDraws(*parameters)).step()


def test_generators_in_tuples_are_validated_and_plain_numba_code_is_unchanged():
    rng = np.random.default_rng(0)
    kernel = make_kernel("rng[0].exponential(-2.0)")
    with pytest.raises(ValueError, match="scale must not be negative"):
        kernel((rng, rng))
    assert numba.njit(kernel.py_func)((rng,)) < 0


def test_an_argument_of_the_wrong_type_is_named():
    with pytest.raises(ns.CompileError, match=r"rng\.normal: loc must be a real number"):
        make_kernel("rng.normal(1j)")(np.random.default_rng(0))
