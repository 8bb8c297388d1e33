"""Where numba alone would give a wrong result or access invalid memory, a step gives NumPy's result or an error."""

import copy
import gc
import pickle

import numba
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from tests.components import Leaky, make_network, make_scheduler
from tests.core.compiler.test_steps import make_component_with_step


def update_overlapping_views(self):
    self.v[1:] += self.v[:-1]
    self.v[:] = self.v[::-1] * 0.5
    self.v[1:] = self.v[:-1]
    self.m += self.m.T
    self.m -= self.m[0]
    self.m[:, 1] *= self.m[1]
    np.add(self.v[:-2], 1.0, out=self.v[2:])


def broadcast_operands(self):
    self.m += self.v[:4] * self.m[:, :1]
    self.m[1:3] = np.tanh(self.v[::2][:4])
    column = self.m[:, :1] - self.v[:4]
    self.m[:] = -column / (1 + column**2)
    self.v[:1] = self.m[:1, 0]


def increment_values(values):
    values += 1.0
    return 2.0


def modify_operands_before_use(self):
    doubled = self.v * 2.0
    self.v[0] = 5.0
    self.v += doubled
    self.v[:] = np.sin(self.v) + increment_values(self.v)


def update_integers(self):
    self.bits += 200
    self.bits[:] = (self.bits - self.bits[::-1]) // 3
    self.flags |= (self.bits > 20) & ~self.flags
    self.v[:4] += self.flags


def rebind_local_variable(self):
    v = self.v
    v += 1
    v = v * 0.25
    v += 1
    self.v[...] = v


def mix_dtypes(self):
    self.v[:4] = self.m @ self.bits / 100 + (self.bits * 2 - 1) + (self.v[:4] > 0).astype(float)


def overlap_in_library_calls(self):
    self.v[np.arange(9)] = abs(self.v[::-1])
    np.dot(self.m, self.v[:4], self.v[:4])


@pytest.mark.parametrize(
    "step",
    [
        update_overlapping_views,
        broadcast_operands,
        modify_operands_before_use,
        update_integers,
        rebind_local_variable,
        mix_dtypes,
        overlap_in_library_calls,
    ],
)
def test_array_expressions_match_numpy(step):
    rng = np.random.default_rng(0)
    fields = {
        "v": rng.normal(size=9),
        "m": rng.normal(size=(4, 4)),
        "bits": np.uint8([1, 90, 200, 7]),
        "flags": np.zeros(4, bool),
    }
    compiled, interpreted = make_component_with_step(step, **fields), make_component_with_step(step, **fields)
    make_scheduler(compiled).run(3)
    for _ in range(3):
        interpreted.step()
    for name in fields:
        np.testing.assert_allclose(getattr(compiled, name), getattr(interpreted, name), rtol=1e-12, err_msg=name)


def get_item(values, i):
    return values[i]


@numba.njit
def get_item_in_numba(values, i):
    return values[i]


def add_shorter_array(self):
    self.x += self.short


def multiply_shorter_array(self):
    self.x[:] = self.x * self.short


def write_to_shorter_array(self):
    np.add(self.x, 1.0, self.short)


def write_out_of_bounds(self):
    self.x[3] = 1.0


def read_out_of_bounds_in_function(self):
    self.x[0] = get_item(self.x, 3)


def read_out_of_bounds_in_numba(self):
    self.x[0] = get_item_in_numba(self.x, -4)


def write_out_of_bounds_in_prange(self):
    for i in numba.prange(4):
        self.x[i] = 1.0


def gather_out_of_bounds(self):
    self.short[:] = self.x[self.index]


def scatter_out_of_bounds(self):
    self.x[self.index] = 1.0


def apply_longer_mask(self):
    self.short[self.x < 1] = 1.0


def apply_shorter_mask(self):
    self.x[self.short > 0] = 1.0


def take_out_of_bounds(self):
    self.short[:] = np.take_along_axis(self.x, self.index, 0)


def multiply_mismatched_matrix(self):
    self.x[:] = self.W @ self.short


@pytest.mark.parametrize(
    "step",
    [
        *(
            add_shorter_array,
            multiply_shorter_array,
            write_to_shorter_array,
            write_out_of_bounds,
            read_out_of_bounds_in_function,
            read_out_of_bounds_in_numba,
        ),
        *(apply_shorter_mask, take_out_of_bounds),
        *(
            write_out_of_bounds_in_prange,
            gather_out_of_bounds,
            scatter_out_of_bounds,
            apply_longer_mask,
            multiply_mismatched_matrix,
        ),
    ],
)
def test_out_of_bounds_error_names_the_component(step):
    sim = make_scheduler(
        make_component_with_step(step, short=np.ones(2), index=np.array([0, 7]), W=scipy.sparse.eye_array(3))
    )
    with pytest.raises(ns.NeurosimError, match=r"in a\.step, in the step from tick 0") as caught:
        sim.step()
    assert isinstance(caught.value, IndexError | ValueError)
    assert sim.tick == 0


def divide_by_zero(self):
    self.count = 1 // self.count


def invert_integer(self):
    self.x[0] = (self.count + 2) ** -1


def write_flat_out_of_bounds(self):
    self.x.flat[7] = 1.0


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (divide_by_zero, "by zero"),
        (invert_integer, "negative power"),
        (write_flat_out_of_bounds, "reshape"),
    ],
)
def test_operations_that_numba_does_not_check_raise_errors(step, message):
    with pytest.raises((ns.NeurosimError, ZeroDivisionError), match=message):
        make_scheduler(make_component_with_step(step, rng=np.random.default_rng(0))).step()


def rebind_array(self):
    self.x = self.x + 1


def truncate_scalar(self):
    self.count += 0.5


def truncate_array(self):
    self.integers += 0.5


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize(
    ("step", "message"),
    [(rebind_array, r"write self\.x\[:\] = "), (truncate_scalar, "0.0 instead of 0"), (truncate_array, "float64")],
)
def test_both_modes_reject_rebinding_and_truncation(step, message, compiled):
    with pytest.raises(TypeError, match=message):
        make_scheduler(make_component_with_step(step, integers=np.arange(3)), compiled=compiled).step()


class Tanh(ns.Component):
    def __init__(self, values):
        self.values = values

    values: ns.Unchecked

    def step(self):
        self.values[:] = np.tanh(self.values)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@given(st.lists(st.floats(width=32), min_size=1, max_size=40))
def test_the_vectorised_tanh_agrees_to_rounding(dtype, extras):
    values = np.concatenate([np.linspace(-25, 25, 20001), np.geomspace(1e-30, 1, 300), extras]).astype(dtype)
    make_scheduler(component := Tanh(values)).step()
    tolerance = np.finfo(dtype)
    np.testing.assert_allclose(
        component.values, np.tanh(values.astype(float)), rtol=8 * tolerance.eps, atol=tolerance.tiny
    )
    assert not (abs(component.values) > 1).any()


def test_a_strided_view_is_read_correctly_and_not_modified():
    base_array = np.arange(8.0)
    cell = Leaky(4, 1.0)
    cell.u, cell.x = base_array[::-2], base_array[::2]
    make_scheduler(cell).step()
    np.testing.assert_allclose(cell.x, np.tanh([7, 5, 3, 1]))
    np.testing.assert_array_equal(base_array, np.arange(8))


def test_fields_can_be_assigned_between_steps():
    sim = make_scheduler(cell := Leaky(2, rate=1))
    cell.u = [1, 2]
    sim.step()
    previous = cell.x
    cell.x, cell.rate = np.zeros(2), 0.5
    gc.collect()
    sim.step()
    np.testing.assert_allclose(cell.x, 0.5 * np.tanh([1, 2]))
    np.testing.assert_allclose(previous, np.tanh([1, 2]))
    cell.u, cell.x, cell.rate = np.ones(3), np.zeros(3), np.array([0, 0.5, 1])
    sim.step()
    np.testing.assert_allclose(cell.x, np.tanh(1) * cell.rate)


def test_a_bound_field_cannot_be_resized_in_place():
    make_scheduler(cell := Leaky(2)).step()
    with pytest.raises(ValueError, match="resize"):
        cell.x.resize(1000)


@pytest.mark.parametrize("clone", [copy.copy, copy.deepcopy, lambda c: pickle.loads(pickle.dumps(c))])
def test_a_copy_has_its_own_state(clone):
    sim = make_scheduler(cell := Leaky(2, 0.5))
    cell.u[:] = 1
    sim.step()
    duplicate = clone(cell)
    duplicate.rate = 1.0
    make_scheduler(duplicate).step()
    np.testing.assert_allclose([cell.x, duplicate.x], np.tanh(1) * np.array([[0.5, 0.5], [1, 1]]))


@pytest.mark.filterwarnings("ignore::scipy.sparse.SparseEfficiencyWarning")
def test_a_new_entry_in_a_sparse_field_is_seen():
    def step(self):
        self.x[:] = self.W @ np.ones(3)

    sim = make_scheduler(component := make_component_with_step(step, W=scipy.sparse.eye_array(3)))
    sim.step()
    component.W[0, 2] = 5.0
    sim.step()
    assert component.x.tolist() == [6, 1, 1]


def test_a_view_of_another_field_is_rejected():
    class AliasedFields(ns.Component):
        def __init__(self):
            self.state = np.zeros(4)
            self.first = self.state[:2]

    with pytest.raises(ValueError, match="property"):
        AliasedFields()


def test_invalid_fields_raise_at_their_line():
    class Portless(ns.Component):
        x: ns.Output

    with pytest.raises(ns.NeurosimError, match=r"Portless\.x is an Output"):
        Portless()
    with pytest.raises(ns.NeurosimError, match="raet"):
        Leaky(2, raet=0.1)
    with pytest.raises(AttributeError, match="Did you mean 'rate'"):
        Leaky(2).rat = 0.1
    with pytest.raises(TypeError, match="is a numeric field"):
        Leaky(2).x = None


def test_a_resized_connected_port_is_rejected_until_its_shape_matches():
    net = make_network(a=Leaky(2), b=Leaky(2))
    net.connect("a.x", "b.u")
    sim = ns.Scheduler(net)
    net["a"].x = np.ones(5)
    with pytest.raises(ValueError, match=r"a\.x of shape \(5,\) to b\.u"):
        sim.step()
    net["a"].x = np.ones(2)
    sim.step()
    assert net["b"].u.tolist() == [0.9, 0.9]


class LastAbove(ns.Component):
    x: ns.Output

    def __init__(self, values):
        self.values, self.x = np.array(values), 0.0

    def step(self):
        for value in self.values:
            if value > 1:
                last = value
        self.x = last


@pytest.mark.parametrize("compiled", [True, False])
def test_reading_a_local_that_was_not_assigned_is_an_error(compiled):
    net = make_network(a=LastAbove([3.0, 2.0, 0.0]))
    sim = ns.Scheduler(net, compiled=compiled)
    sim.step()
    assert net["a"].x == 2
    net["a"].values[:] = 0
    with pytest.raises(UnboundLocalError, match="'last'"):
        sim.step()


@pytest.mark.parametrize("count", [0, 3])
def test_a_comprehension_may_reuse_the_name_of_a_local_that_has_no_value(count):
    def compute_total(count):
        result = 0
        for i in range(count):
            result += i
        if count:
            result += sum([j * j for j in range(count)])
        return result + sum([i + j for i in range(2) for j in range(3)]) + (i if count else 0)

    assert ns.kernel(compute_total)(count) == compute_total(count)
