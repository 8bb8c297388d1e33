"""Python's and NumPy's types hold where numbers and arrays pass into containers and library functions."""

import enum

import numba
import numpy as np
import pytest

import neurosim as ns
from tests.core.compiler.test_arithmetic import ARRAYS, BYTES, DOUBLES, SINGLES, Point, assert_kernel_matches_function


def test_library_functions_distinguish_python_numbers_from_numpy_scalars():
    def call_library(p, h, b, f, d, k):
        strong = f.clip(d[1], d[0]), p.clip(k[0]), np.clip(f, None, d[0]), np.linspace(f[0], d[0], 2)
        weak = f.clip(0.5), p.clip(-1), p.clip(max=300), h.clip(4), np.linspace(f[0], 1.0, 2), np.divmod(p, 3)
        return strong, weak, 0.7 in f, d[0] in f, np.clip([1, 5], 2, None)

    assert_kernel_matches_function(call_library, *ARRAYS)


def test_narrow_and_zero_dimensional_values_keep_their_dtypes():
    def convert_values(p, h, b, f, d, k):
        zero_dimensional = np.array(f[0]) >= 0.7, np.array(p[0]) + 100, np.array(d[0]) * f
        views = np.float64(d[0]).view(np.int64), f[0].view(np.int32)
        hashes = [h[0], 1]
        return zero_dimensional, views, hashes[0] % 10, np.arange(p[1] + 1, p[0], 50)

    assert_kernel_matches_function(convert_values, *ARRAYS)


def test_named_tuples_of_python_numbers_and_numpy_scalars_share_a_variable():
    def accumulate_point(f, d):
        point = Point(0.0, 0.0)
        for value in d:
            point = Point(point.x + value, 1.0)
        points = [point, Point(1.0, 2.0)]
        return point.x * f, point.y * f, float(points[1].y)

    assert_kernel_matches_function(accumulate_point, SINGLES, DOUBLES)


def test_float32_expressions_join_float64_arrays_and_the_others_stay_float32():
    def join_arrays(f, d, condition):
        arrays, table = [d], {0: d}
        arrays.append(f * 0.5)
        table[1] = f * 2.0
        pair = (d, 1) if condition else (f * 4.0, 2)
        view = d[:1] if condition else (f * 8.0)[:1]
        return arrays[1], table[1], pair[0], view, f * 0.1

    *joined, separate = ns.kernel(join_arrays)(SINGLES, DOUBLES, False)
    *expected_joined, expected_separate = join_arrays(SINGLES, DOUBLES, False)
    assert [array.tolist() for array in joined] == [array.tolist() for array in expected_joined]
    np.testing.assert_array_equal(separate, expected_separate, strict=True)


def test_an_expression_of_fortran_ordered_arrays_is_fortran_ordered():
    def write_through_view(matrix):
        doubled, scaled = matrix.T * 2, matrix.T * matrix.T[:, :1]
        doubled.T.reshape(6)[1] = 99
        return doubled, scaled, doubled - matrix.T, doubled + matrix.reshape(3, 2)

    assert_kernel_matches_function(write_through_view, np.arange(6.0).reshape(2, 3))


@ns.kernel
def fill_bytes(case, value):
    if case == 0:
        return np.full(2, value, np.uint8)
    if case == 1:
        return np.array([value, value], dtype=np.uint8)
    result = BYTES.copy()
    result.fill(value)
    return result


@pytest.mark.parametrize("case", range(3))
def test_filling_an_array_checks_the_range_of_a_python_integer(case):
    assert fill_bytes(case, 255).tolist() == [255, 255]
    for function in fill_bytes, fill_bytes.py_func:
        with pytest.raises(OverflowError):
            function(case, 256)


def test_an_objmode_block_compiles():
    def call_interpreter(d):
        with numba.objmode(first="float64"):
            first = d.tolist()[0]
        return first + d[0]

    assert_kernel_matches_function(call_interpreter, DOUBLES)


class State(enum.IntEnum):
    SUSCEPTIBLE = 0
    INFECTED = 1


class Patient(ns.Component):
    def __init__(self):
        self.state, self.previous, self.initial = State.SUSCEPTIBLE, 0, State.SUSCEPTIBLE

    def step(self):
        self.previous = State.INFECTED if self.state == State.INFECTED else self.initial
        self.state = State.INFECTED


@pytest.mark.parametrize("compiled", [False, True])
def test_a_step_assigns_int_enum_members_to_fields(compiled):
    network = ns.Network()
    patient = network.add("patient", Patient())
    scheduler = ns.Scheduler(network, compiled=compiled)
    scheduler.run(2)
    assert (patient.previous, patient.state) == (1, 1)
    patient.state = State.SUSCEPTIBLE
    scheduler.run(1)
    assert (patient.previous, patient.state) == (0, 1)
    assert patient.initial is State.SUSCEPTIBLE


def test_identity_of_an_integer_and_an_int_enum_member_is_rejected():
    with pytest.raises(ns.CompileError, match="compare them with =="):
        ns.kernel(lambda state: state is State.INFECTED)(1)
