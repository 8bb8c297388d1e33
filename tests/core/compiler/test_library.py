"""NumPy's and SciPy's functions give the same values, dtypes, shapes and errors in compiled code as in Python."""

import enum
import inspect
import os

import numba
import numpy as np
import pytest
import scipy.ndimage
import scipy.signal
import scipy.special
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

import neurosim as ns
from tests.components import make_scheduler
from tests.core.compiler.test_steps import make_component_with_step

RNG = np.random.default_rng(0)
SAMPLES = {
    "vector": RNG.normal(size=5),
    "matrix": RNG.normal(size=(3, 4)),
    "cube": RNG.normal(size=(2, 3, 4)),
    "single": RNG.normal(size=5).astype(np.float32),
    "octets": np.uint8([200, 100, 3, 255, 0]),
    "flags": np.array([True, False, True, True, False]),
    "with_nan": np.array([1.0, np.nan, 3.0, np.nan, -2.0]),
    "indices": np.array([2, 0, -1, 2]),
    "empty": np.zeros(0),
}
AXES = st.integers(-4, 3)


def generate_arrays(ndim, dtype=np.float64, min_side=0):
    shapes = npst.array_shapes(min_dims=ndim, max_dims=ndim, min_side=min_side, max_side=4)
    return shapes.map(lambda shape: (np.arange(np.prod(shape)) * 7 % 11 - 4).reshape(shape).astype(dtype))


def call_on_copies(function, arguments):
    """The results and then the arguments, which the function may have changed; or the exception."""
    arguments = [argument.copy() if isinstance(argument, np.ndarray) else argument for argument in arguments]
    try:
        with np.errstate(all="ignore"):
            return [*function(*arguments), *arguments]
    except (IndexError, ValueError) as error:
        return error


def assert_matches_numpy(kernel, *arguments):
    arguments = arguments or [SAMPLES[name] for name in inspect.signature(kernel.py_func).parameters]
    expected, actual = call_on_copies(kernel.py_func, arguments), call_on_copies(kernel, arguments)
    if isinstance(expected, Exception) or isinstance(actual, Exception):
        assert type(actual) is type(expected), (actual, expected)
        return
    for index, (value, expected_value) in enumerate(zip(actual, expected, strict=True)):
        tolerance = 1e-6 if np.asarray(expected_value).dtype == np.float32 else 1e-12
        np.testing.assert_allclose(value, expected_value, tolerance, tolerance, err_msg=f"result {index}", strict=True)


@ns.kernel
def reduce_along_axis(array, axis):
    moments = array.mean(axis), np.std(array, axis=axis, ddof=1, keepdims=True), np.linalg.norm(array, axis=axis)
    return (*moments, np.sum(array, axis), (array > 0).any(axis), array.cumsum(axis))


@ns.kernel
def find_extrema(array, axis, second_axis):
    return array.max((axis, second_axis), keepdims=True), np.min(array, axis), array.argmax(axis)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@given(generate_arrays(3), AXES, AXES)
def test_reductions_along_axes(array, axis, second_axis):
    assert_matches_numpy(reduce_along_axis, array, axis)
    assert_matches_numpy(find_extrema, array, axis % 3, second_axis)


@ns.kernel
def compute_sums(vector):
    return np.array([vector.sum(), vector[::3].sum(), vector.mean()])


# Older versions of NumPy restart the pairwise sum for each buffer of 8,192 elements.
@given(st.integers(1, 300) | st.integers(1, 10**6 if np.lib.NumpyVersion(np.__version__) >= "2.4.0" else 8192))
def test_float32_sums_equal_numpys_to_the_bit(size):
    vector = np.random.default_rng(size).random(size, np.float32)
    np.testing.assert_array_equal(compute_sums(vector), compute_sums.py_func(vector), strict=True)


@ns.kernel
def read_and_write_at_indices(array, rows, columns):
    selected = array[rows, :, columns], array[:, rows], array[0, ..., columns]
    array[rows, 1:] = array[rows, :-1]
    np.add.at(array, (rows, 0, columns), 0.5)
    return selected


@given(generate_arrays(3, min_side=1), *[npst.arrays(np.int64, st.integers(1, 2), elements=st.integers(-2, 2))] * 2)
def test_integer_array_indices(array, rows, columns):
    assert_matches_numpy(read_and_write_at_indices, array, rows, columns)


@ns.kernel
def read_and_write_with_masks(array, mask, values):
    selected = array[mask], array[:, mask[0]]
    array[array < 0] = 0
    array[mask] += 2.0
    array[~mask] = values
    return selected


@given(st.data(), generate_arrays(2, min_side=1))
def test_boolean_masks(data, array):
    mask = data.draw(npst.arrays(bool, st.sampled_from([array.shape] * 4 + [(3, 2)])))
    count = data.draw(st.sampled_from([np.count_nonzero(~mask), 1, 2]))
    assert_matches_numpy(read_and_write_with_masks, array, mask, np.arange(count, dtype=float))


@ns.kernel
def rearrange_array(array, width, axis):
    padded = np.pad(array, (width, 1), constant_values=(7, 8)), np.pad(array, width, mode="reflect")
    return (*padded, np.roll(array, width - 3, axis), np.tile(array, (width, 2)))


@given(generate_arrays(2), st.integers(-1, 9), st.integers(-2, 2))
def test_padding_rolling_and_tiling(array, width, axis):
    assert_matches_numpy(rearrange_array, array, width, axis)


@ns.kernel
def join_arrays(first, second, axis):
    return np.concatenate([first, second], axis), np.stack([first * scale for scale in range(3)], axis=axis)


@ns.kernel
def multiply_batches(left, right):
    return (left @ right,)


@given(generate_arrays(2), generate_arrays(2, np.uint8), st.integers(-2, 2), st.booleans())
def test_joining(first, second, axis, has_same_shape):
    assert_matches_numpy(join_arrays, first, np.resize(second, first.shape) if has_same_shape else second, axis)


@given(*[st.sampled_from([0, 1, 2, 9])] * 5, st.booleans())
def test_batched_matrix_products(left_count, right_count, rows, inner, columns, is_mismatched):
    left = RNG.normal(size=(left_count, rows, inner))
    right = RNG.normal(size=(right_count, inner + is_mismatched, columns))
    assert_matches_numpy(multiply_batches, left, right)
    assert_matches_numpy(multiply_batches, RNG.normal(size=(2, 9, 10)), RNG.normal(size=(1, 10, 11)))


def use_narrow_dtypes(single, octets, flags, with_nan, empty):
    scalars = octets.sum(), octets.mean(), flags.sum(), single.var(), octets @ octets, with_nan.argmin(), empty.prod()
    arrays = (
        np.array([scalars[0]]),
        np.array([scalars[3]]),
        np.array([scalars[4]]),
        octets.cumsum(),
        np.round(single, 1),
    )
    return (*arrays, np.array(scalars), single.clip(0, None), np.subtract.outer(octets, octets))


def build_from_lists(vector, matrix, indices):
    built = np.array([vector, vector]), np.array([[1, 2], [3, vector[0]]]), np.array([row * 2 for row in matrix])
    return (*built, np.hstack([0, vector]), np.vstack([matrix, indices]), matrix[[0, 2]], np.zeros([2, 1], bool))


def apply_special_functions(vector):
    sigmoid, step = scipy.special.expit(2 * vector) + 1, np.heaviside(vector - vector[0], 0.5)
    return sigmoid, step, scipy.special.exprel(vector * step), scipy.special.erf(vector[0]), np.clip(vector[0], 0, 0.1)


def overlap_operands(indices, flags, vector, matrix):
    indices[indices] = indices[::-1]
    flags[flags[::-1]] = False
    np.sum(matrix, axis=0, out=matrix[0])
    return (np.einsum("ij,j->i", matrix, vector[:4]),)


def write_through_views(matrix, octets):
    with np.errstate(divide="ignore"):
        matrix[:, 0].reshape(-1, 1)[:] = 3
    return matrix.T.reshape(-1), np.sign(octets)


def delete_out_of_bounds(vector, indices):
    """A list as the first argument reaches numba's own version, which doesn't validate the indices."""
    return (np.delete([value for value in vector], indices * 10**9),)  # noqa: C416


def compute_order_statistics(matrix, with_nan, single):
    ordered = np.sort(matrix, axis=0), np.argsort(with_nan, kind="stable"), *np.unique(with_nan, return_counts=True)
    return (*ordered, np.median(matrix, 0), np.median(with_nan), np.percentile(single, 30), np.ptp(matrix, axis=1))


def reduce_in_other_ways(matrix, with_nan, vector, indices):
    without_nan = np.nansum(with_nan), np.nanmax(with_nan), np.nanmean(matrix, axis=0), np.nanargmin(matrix, axis=1)
    special = (
        scipy.special.softmax(matrix, axis=1),
        scipy.special.log_softmax(matrix),
        scipy.special.logsumexp(matrix, 0),
    )
    weighted, counts = np.average(matrix, 1, vector[:4]), np.count_nonzero(matrix > 0, axis=0)
    by_ufunc = np.maximum.accumulate(vector), np.add.reduceat(vector, abs(indices)), np.subtract.reduce(matrix)
    return (*without_nan, *special, *by_ufunc, weighted, counts, np.linalg.norm(matrix, 3, axis=1))


def use_index_functions(matrix, vector, indices, flags):
    np.put(matrix, indices, [1.0, 2.0])
    np.put_along_axis(matrix, indices[:3, None], 0.0, 1)
    np.putmask(vector, flags, vector[:2] * 2)
    np.divide(1.0, vector, out=vector, where=flags)
    taken = np.take(matrix, indices), matrix.take(7, 1, mode="wrap"), np.take_along_axis(matrix, indices[None], 1)
    return (*taken, np.delete(matrix, 1, 0), matrix[np.ix_(indices, indices)], *np.unravel_index(7, matrix.shape))


def rearrange_in_other_ways(matrix, vector, indices):
    padded = np.pad(matrix, 5, "wrap"), np.pad(matrix, ((1, 2), (7, 0)), "symmetric"), np.pad(vector, 2, "edge")
    moved = np.roll(matrix, -5), np.flip(matrix, 1), matrix[None].squeeze(0), np.repeat(matrix, abs(indices), axis=1)
    joined = np.append(vector, 1), np.column_stack([vector, vector]), *np.meshgrid(vector, indices)
    return (
        *padded,
        *moved,
        *joined,
        np.diff(matrix, axis=0),
        np.gradient(vector),
        np.linspace(0, 1, 4, endpoint=False),
    )


def multiply_and_convolve(matrix, cube, single):
    products = np.tensordot(cube, matrix), np.inner(matrix, matrix), cube @ single[:4], matrix.trace()
    image = scipy.ndimage.convolve(matrix, cube[0, :2], mode="wrap"), scipy.ndimage.correlate(matrix, cube[0])
    return (*products, *image, scipy.signal.convolve2d(matrix, cube[0], "same"), np.polyval([1, 2], single))


COMMON = [
    use_narrow_dtypes,
    build_from_lists,
    apply_special_functions,
    overlap_operands,
    write_through_views,
    delete_out_of_bounds,
]
RARE = [
    compute_order_statistics,
    reduce_in_other_ways,
    use_index_functions,
    rearrange_in_other_ways,
    multiply_and_convolve,
]
ONLY_THOROUGH = pytest.mark.skipif(os.environ.get("HYPOTHESIS_PROFILE") != "thorough", reason="slow to compile")


@pytest.mark.parametrize("function", [*COMMON, *(pytest.param(function, marks=ONLY_THOROUGH) for function in RARE)])
def test_functions_on_samples(function):
    if function is overlap_operands and np.lib.NumpyVersion(np.__version__) < "2.4.0":
        pytest.skip("older versions of NumPy read an index array while they overwrite it")
    assert_matches_numpy(ns.kernel(function))


def test_unchecked_code_has_the_same_functions():
    @ns.kernel(checked=False)
    def normalize_rows(matrix, indices):
        matrix[matrix < 0] = 0
        return matrix[:, indices] / matrix.max(axis=1, keepdims=True), matrix.astype(int)

    assert_matches_numpy(normalize_rows)


def test_a_parallel_loop_has_the_same_functions():
    @ns.kernel(checked=False)
    def add_positive_elements(matrix):
        total = 0.0
        for row in numba.prange(len(matrix)):
            values = np.append(matrix[row], 1)
            total += values[values > 0].sum() + np.ndim(values) + values.var(ddof=1)
        return (total,)

    assert_matches_numpy(add_positive_elements)


class Phase(enum.IntEnum):
    REST = 0
    BURST = 4


def test_an_int_enum_member_can_be_assigned_to_a_field():
    def step(self):
        self.count = Phase.BURST if self.count == Phase.REST else Phase.REST
        self.level = Phase.BURST
        self.x[self.x == 0] = Phase.BURST
        self.x[0] = Phase.REST

    component = make_component_with_step(step, level=0.5)
    make_scheduler(component).step()
    assert (component.count, component.level, component.x.tolist()) == (4, 4.0, [0, 4, 4])


def index_with_a_float(self):
    self.count = self.x[self.x[0]]


def keep_axes_sometimes(self):
    self.x += self.x.sum(keepdims=self.count > 0)


def change_a_variables_type(self):
    self.x += self.x if self.count else 0.0


def pad_with_a_ramp(self):
    self.x[:] = np.pad(self.x[:1], 1, mode="linear_ramp")


def call_a_missing_method(self):
    self.x.tolist()


def pass_an_unknown_keyword(self):
    np.exp(self.x, casting="unsafe")


@pytest.mark.parametrize(
    ("step", "reason"),
    [
        (index_with_a_float, "an index must be an integer"),
        (keep_axes_sometimes, "keepdims must be a constant"),
        (change_a_variables_type, "must have one type"),
        (pad_with_a_ramp, "not 'linear_ramp'"),
        (call_a_missing_method, ".tolist of 1-D float64 array is not supported"),
        (pass_an_unknown_keyword, "np.exp(1-D float64 array, casting='unsafe') is not supported"),
    ],
)
def test_an_unsupported_construct_is_named_at_its_line(step, reason):
    with pytest.raises(ns.CompileError) as caught:
        make_scheduler(make_component_with_step(step))
    first_line, location, *_ = str(caught.value).splitlines()
    assert reason in first_line
    assert location.endswith(f"line {step.__code__.co_firstlineno + 1}")


def test_special_functions_load_from_the_cache_in_a_new_process(run_script, tmp_path):
    source = """
        import neurosim as ns
        from neurosim.core.compiler import statistics
        from scipy.special import expit

        print(ns.kernel(lambda x: expit(x))(0.0), statistics["compiled"] > 0)
    """
    assert [run_script(source, NEUROSIM_CACHE=str(tmp_path)) for _ in range(2)] == ["0.5 True", "0.5 False"]


def test_code_that_users_compile_with_numba_is_unaffected():
    assert_matches_numpy(reduce_along_axis, SAMPLES["cube"], 0)
    with pytest.raises(numba.TypingError):
        numba.njit(lambda array: np.std(array, axis=0, ddof=1, keepdims=True))(SAMPLES["cube"])
