"""Edits of a network or of its fields take effect, and leave no stale state."""

import dataclasses
import functools

import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from neurosim.cells import ConstantSource, Function
from tests.components import Counter, Relay, get_flat_values, make_network, make_scheduler
from tests.core.compiler.test_steps import make_component_with_step
from tests.core.link.test_learning import Gain, Loss


def test_a_removed_loss_sends_no_more_gradient():
    net = make_network(a=Gain(1), loss=Loss(1))
    net.connect("a.x", "loss.u")
    net["a"].u[:] = 1
    sim = ns.Scheduler(net)
    sim.step()
    net.remove("loss")
    assert get_flat_values(sim.run(1, record="a.grad_w"), "a.grad_w") == [0]


def test_restoring_a_snapshot_does_not_restore_the_input_of_a_removed_connection():
    net = make_network(a=ConstantSource(5), b=Relay())
    net.connect("a.x", "b.u")
    sim = ns.Scheduler(net)
    sim.step()
    snapshot = sim.snapshot()
    net.disconnect("a.x", "b.u")
    sim.restore(snapshot)
    assert get_flat_values(sim.run(1, record="b.x"), "b.x") == [0]


def test_a_component_that_reuses_a_name_starts_with_an_empty_delay_line():
    net = make_network(a=ConstantSource(7), b=Relay())
    net.connect("a.x", "b.u", delay=3)
    sim = ns.Scheduler(net)
    sim.run(5)
    net.remove("a")
    net.add("a", ConstantSource(1))
    net.connect("a.x", "b.u", delay=3)
    assert get_flat_values(sim.run(3, record="b.x"), "b.x") == [1, 1, 1]


def test_removal_deletes_outer_connections_and_keeps_those_inside_a_removed_network():
    inner = make_network(a=Counter(), b=Relay(), c=Relay())
    inner.connect("a.x", "b.u")
    net = make_network(sub=inner, out=Relay())
    net.connect("sub.c.x", "out.u")
    net.connect("sub.b.x", "out.u", name="w")
    inner.remove("c")
    assert [c.source for c in net.connections] == ["sub.b.x", "sub.a.x"]
    net.remove("sub")
    assert (net.connections, "w" in net, len(inner.connections)) == ([], False, 1)


def test_an_unrelated_edit_does_not_prepare_a_component_again():
    class Reallocating(Counter):
        def prepare(self):
            self.x = np.zeros(1)

    sim = make_scheduler(Reallocating())
    sim.run(3)
    sim.network.add("other", Counter())
    assert get_flat_values(sim.run(1, record="a.x"), "a.x") == [4]


def test_a_component_added_during_a_run_follows_its_learn_argument_and_is_reset():
    class Learner(Counter):
        def learn(self):
            self.x += 100.0

    def add_learner(u):
        if "new" not in net:
            net.add("new", Learner())
        return u

    sim = ns.Scheduler(net := make_network(f=Function(add_learner)))
    sim.run(3, learn=False)
    assert (net["new"].x[0], net["new"].learning) == (2, True)
    sim.reset()
    assert net["new"].x == 0


def test_a_sparse_field_accepts_strided_data_and_rejects_invalid_indices():
    net = make_network(a=ConstantSource([1, 1, 1]), b=Relay(3))
    net.connect("a.x", "b.u", scipy.sparse.eye_array(3), name="w")
    sim, matrix = ns.Scheduler(net), net["w"].weights
    matrix.data = np.arange(6.0)[::-2]
    assert get_flat_values(sim.run(1, record="b.x"), "b.x") == [5, 3, 1]
    with pytest.raises(ValueError, match="read-only"):
        matrix.indices[0] = 10**9
    matrix.indices = np.int32([0, 1, 7])
    with pytest.raises(ValueError, match="malformed"):
        sim.step()


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize(
    ("dtype", "weights", "expected"), [(bool, (-1, 1), 0), (np.uint8, (-1, 2), 1), (int, (0.5, 0.5), 1)]
)
def test_only_the_final_sum_must_fit_an_integer_input(size, dtype, weights, expected):
    net = make_network(a=ConstantSource(np.ones(size), dtype=np.uint8), b=Relay(size, dtype))
    for weight in weights:
        net.connect("a.x", "b.u", weight)
    assert get_flat_values(ns.Scheduler(net).run(1, record="b.x"), "b.x") == [expected] * size


def copy_input_to_output(cell):
    cell.x[:] = cell.u


def test_an_input_that_step_reads_through_an_option_is_not_late():
    class RuleBasedRelay(Relay):
        def __init__(self):
            super().__init__()
            self.rule, self.total = copy_input_to_output, 0.0

        def step(self):
            self.rule(self)

        def learn(self):
            self.total += self.u[0]

    net = make_network(a=Counter(), b=RuleBasedRelay())
    net.connect("a.x", "b.u")
    assert get_flat_values(ns.Scheduler(net).run(2, record="b.x"), "b.x") == [1, 2]


def test_a_compiled_reset_can_extend_the_default():
    class ResetCounter(Counter):
        reset_count = 0

        def reset(self):
            super().reset()
            self.reset_count += 1

    cell = ResetCounter()
    cell.reset_count = 0
    assert get_flat_values(make_scheduler(cell).run(inputs={"a.reset": [0, 0, 1]}, record="a.x"), "a.x") == [1, 2, 1]
    assert cell.reset_count == 1


def test_a_partial_function_can_be_rewound():
    sim = make_scheduler(Function(functools.partial(np.add, 1.0)))
    sim.step()
    sim.reset()
    assert sim.network["a"].x == 0


def test_a_changed_global_recompiles_a_property_and_a_kernel():
    namespace = {"ns": ns, "dataclasses": dataclasses, "GAIN": 1.0}
    exec("rate = property(lambda self: GAIN)\ngain = ns.kernel(lambda: GAIN)", namespace)
    settings = dataclasses.make_dataclass("Settings", [], namespace={"rate": namespace["rate"]}, frozen=True)()

    def step(self):
        self.x[0] = self.settings.rate

    for namespace["GAIN"] in 1.0, 2.0:
        make_scheduler(cell := make_component_with_step(step, settings=settings)).step()
        assert cell.x[0] == namespace["gain"]() == namespace["GAIN"]


def test_components_can_share_a_constant_sparse_matrix():
    class Mixer(Relay):
        W: ns.Constant

    a, b = Mixer(), Mixer()
    a.W = scipy.sparse.eye_array(2)
    b.W = a.W
    sim = ns.Scheduler(make_network(a=a, b=b))
    assert b.W is a.W
    assert sim.schedule is sim.schedule
