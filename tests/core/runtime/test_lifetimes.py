"""Components that are added and removed during a run, and the traces of such runs."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import NoiseSource
from neurosim.core.runtime.recording.recorder import Recorder
from tests.components import Counter, make_network

NAN = np.nan


class PythonCounter(ns.Component, compiled=False):
    k: ns.Output

    def __init__(self, k=0):
        self.k = k

    def step(self):
        self.k += 1

    @property
    def doubled(self):
        return 2 * self.k


class Editor(ns.Component, compiled=False):
    """Calls `edit_network` with the index of each tick."""

    def __init__(self, edit_network):
        self.edit_network, self.tick = edit_network, 0

    def step(self):
        self.edit_network(self.tick)
        self.tick += 1


def build_changing_network(start=0):
    """`b` is added in tick 1, and `a` is removed in tick 2 and replaced in tick 4."""
    net = make_network(a=PythonCounter(start))

    def edit_network(tick):
        if tick in (1, 4):
            net.add("b" if tick == 1 else "a", PythonCounter(start + 10 * tick))
        elif tick == 2:
            net.remove("a")

    net.add("editor", Editor(edit_network))
    return net


EXPECTED_A, EXPECTED_B = [0, 1, 2, NAN, NAN, 40, 41], [NAN, NAN, 10, 11, 12, 13, 14]


@pytest.mark.parametrize("block_bytes", [None, 40])
@pytest.mark.parametrize("start", [0, 0.0])
def test_a_trace_has_missing_values_outside_each_lifetime(start, block_bytes, monkeypatch):
    net, options = build_changing_network(start), {}
    if block_bytes:  # A run with a stopping condition records in several blocks.
        monkeypatch.setattr(Recorder, "block_bytes", block_bytes)
        net["editor"].finished, options = False, {"until": "editor.finished"}
    trace = ns.Scheduler(net).run(6, record=["*.k", "a.k", "a.doubled", "editor.tick"], record_initial=True, **options)
    assert trace.node.values.tolist() == ["a", "b"]
    np.testing.assert_array_equal(trace["*.k"].T, [EXPECTED_A, EXPECTED_B])
    np.testing.assert_array_equal(trace["a.k"], EXPECTED_A)
    np.testing.assert_array_equal(trace["a.doubled"], 2 * np.array(EXPECTED_A))
    assert trace["editor.tick"].dtype == np.int64


def test_missing_values_do_not_round_large_integers():
    trace = ns.Scheduler(build_changing_network(2**60 + 1)).run(3, record="a.k")
    assert trace["a.k"].values[:2].tolist() == [2**60 + 2, 2**60 + 3]
    assert trace["a.k"].isnull().values.tolist() == [False, False, True]


def test_a_new_match_of_another_shape_is_an_error_that_keeps_the_rows():
    net = make_network(a=PythonCounter())
    net.add("editor", Editor(lambda tick: tick == 2 and net.add("b", PythonCounter(np.zeros(2, int)))))
    sim = ns.Scheduler(net)
    with pytest.raises(ValueError, match=r"b\.k is int64 of shape \(2,\)"):
        sim.run(5, record="*.k")
    assert sim.partial_trace["*.k"].values.tolist() == [[1], [2]]


def test_a_stream_stores_missing_floats_and_rejects_other_changes(tmp_path):
    trace = ns.Scheduler(build_changing_network(0.0)).run(6, record="a.k", record_to=tmp_path / "floats")
    np.testing.assert_array_equal(trace["a.k"], EXPECTED_A[1:])
    for record, message, expected in ("a.k", r"a\.k was removed", [1, 2]), ("*.k", r"b\.k was added", [1]):
        sim = ns.Scheduler(build_changing_network())
        with pytest.raises(ValueError, match=message):
            sim.run(6, record=record, record_to=tmp_path / str(len(expected)))
        assert sim.partial_trace[record].values.ravel().tolist() == expected


def test_a_debugger_traces_and_exports_across_edits(tmp_path):
    net = make_network(a=Counter())
    debugger = ns.Debugger(ns.Scheduler(net))
    debugger.step(2)
    net.add("b", Counter())
    debugger.define("total", np.sum, "*.x")
    debugger.define("late", np.sum, "b.x")
    debugger.step(2)
    net.remove("a")
    debugger.step(1)
    trace = debugger.trace(["*.x", "a.x", "b.x", "b*.x", "total", "late"])
    expected_a, expected_b = [0, 1, 2, 3, 4, NAN], [NAN, NAN, NAN, 1, 2, 3]
    np.testing.assert_array_equal(trace["*.x"][..., 0].T, [expected_a, expected_b])
    np.testing.assert_array_equal(trace["a.x"][:, 0], expected_a)
    for name in "b.x", "b*.x", "late":
        np.testing.assert_array_equal(trace[name].values.ravel(), expected_b)
    assert trace["total"].values.tolist() == [0, 1, 2, 4, 6, 3]
    with pytest.raises(KeyError, match="no component 'c'"):
        debugger.trace("c.x")
    for record in None, "*.x":
        page = debugger.export(tmp_path / "page.html", record).read_text("utf-8")
        assert '"name": "x"' in page


class Replicator(ns.Component, compiled=False):
    """Adds another instance in each step."""

    def __init__(self, net):
        self.get_network, self.step_count, self.learn_count = lambda: net, 0, 0

    def step(self):
        net = self.get_network()
        assert len(net) < 20, "the tick doesn't end"
        net.add(str(len(net)), Replicator(net))
        self.step_count += 1

    def learn(self):
        self.learn_count += 1


@pytest.mark.parametrize("order", ["topological", "random"])
@pytest.mark.parametrize("method", ["run", "step", "step_stage", "debugger"])
def test_a_component_that_a_step_adds_first_steps_in_the_next_tick(method, order):
    net = ns.Network()
    net.add("0", Replicator(net))
    sim = ns.Scheduler(net, order=order)
    advance = {"run": lambda: sim.run(3), "step": sim.step, "step_stage": sim.step_stage}.get(method)
    advance = advance or ns.Debugger(sim).step_stage
    while sim.tick < 3:
        advance()
    assert [net[name].step_count for name in net] == [net[name].learn_count for name in net] == [3, 2, 1, 1, 0, 0, 0, 0]


def test_an_edit_inside_a_tick_keeps_the_random_order_of_that_tick():
    def get_visit_order(adds_component):
        net, visit_order = ns.Network(), []

        def visit_node(index):
            visit_order.append(index)
            if adds_component and len(visit_order) == 1:
                net.add("new", PythonCounter())

        for index in range(8):
            net.add(str(index), Editor(lambda _, index=index: visit_node(index)))
        ns.Scheduler(net, order="random", rng=0).step()
        return visit_order

    assert get_visit_order(True) == get_visit_order(False)


def test_a_reset_rewinds_a_generator_that_a_later_component_shares():
    sim = ns.Scheduler(net := make_network(a=NoiseSource(rng=0)), compiled=False)
    expected = net["a"].rng.bit_generator.state
    sim.run(3)
    net.add("b", NoiseSource()).rng = net["a"].rng
    sim.run(3)
    sim.reset()
    assert net["b"].rng.bit_generator.state == expected


def test_a_snapshot_does_not_fix_the_state_that_a_new_component_is_reset_to():
    sim = ns.Scheduler(net := make_network(a=PythonCounter()))
    sim.step()
    net.add("b", PythonCounter())
    sim.snapshot()
    net["b"].k = 5
    sim.step()
    sim.reset()
    assert (net["a"].k, net["b"].k) == (0, 5)
