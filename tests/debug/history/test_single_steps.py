"""A loop of single steps uses a state buffer instead of snapshots, and must detect every edit that a snapshot would."""

import networkx as nx
import numpy as np
import pytest
import scipy.sparse

import neurosim as ns
from neurosim.cells import Function, RateCells
from neurosim.core.runtime import snapshots
from neurosim.core.runtime.state.comparison import are_equal, find_differences
from tests.components import Counter, make_network, make_scheduler
from tests.debug.models import EDITS, EventLog, assert_snapshots_equal, build_recurrent_scheduler


class MixedFields(ns.Component, compiled=False):
    """Has one field of each type that a state buffer handles differently."""

    x: ns.Output

    def __init__(self):
        self.x, self.floats, self.phase = np.zeros(2), np.zeros(3, np.float32), "even"
        self.W, self.counter = scipy.sparse.eye_array(2, format="csr"), Counter()
        self.rng = np.random.Generator(np.random.MT19937(0))

    def step(self):
        self.x = self.x + self.rng.random() + len(self.phase) + self.floats.sum() + self.W.sum() + self.counter.x
        self.floats[0] += 1
        self.W.data *= 1.5
        self.counter.step()
        self.phase = "even" if self.phase == "odd" else "odd"


def build_mixed_scheduler():
    sim = build_recurrent_scheduler()
    sim.network.add("mixed", MixedFields())
    sim.network.add("log", EventLog())
    return sim


MIXED_FIELD_EDITS = {
    "a new array": lambda net, k: setattr(net["a"], "x", np.full(3, 0.5)),
    "a connection's weights": lambda net, k: net["back"].weights.__setitem__((2, 2), 4.0),
    "the learning flag": lambda net, k: setattr(net["synapse"], "learning", False),
    "a Python option": lambda net, k: setattr(net["mixed"], "phase", "another phase"),
    "a float32 array": lambda net, k: net["mixed"].floats.__setitem__(2, 7),
    "a sparse entry": lambda net, k: net["mixed"].W.data.__setitem__(1, 7),
    "a sub-component": lambda net, k: net["mixed"].counter.step(),
    "another type of generator": lambda net, k: net["mixed"].rng.random(),
    "declared state": lambda net, k: net["log"].events.append("edit"),
}


@pytest.mark.parametrize("edit", [*EDITS, *MIXED_FIELD_EDITS])
def test_an_edit_between_single_steps_is_replayed(edit):
    sim, reference, states = build_mixed_scheduler(), build_mixed_scheduler(), []
    debugger = ns.Debugger(sim, every=1000)
    for tick in range(16):
        for scheduler in (sim, reference) if tick == 8 else ():
            (EDITS | MIXED_FIELD_EDITS)[edit](scheduler.network, 3)
        states.append(reference.snapshot())
        if tick % 3 == 1:
            for scheduler in sim, reference:
                scheduler.run(inputs={"a.u": np.full((1, 3), tick)})
        else:
            (sim if tick % 2 else debugger).step()
            reference.step()
    for tick in 7, 15, 8, 0, 9:
        debugger.goto(tick)
        assert_snapshots_equal(sim.snapshot(), states[tick])


def test_single_steps_take_no_snapshots_and_still_report_changes(monkeypatch):
    sim, reference = build_mixed_scheduler(), build_mixed_scheduler()
    debugger = ns.Debugger(sim, every=1000)
    for _ in range(5):
        sim.step()
    reference.run(5, progress=False)
    for _ in range(3):
        before, _, after = reference.snapshot(), reference.step(), reference.snapshot()
        with monkeypatch.context() as patch:
            patch.delattr(snapshots, "take_snapshot")
            sim.step()
        expected, actual = {change.path: change for change in find_differences(before, after)}, debugger.changes
        assert (
            {"mixed.phase", "mixed.W", "mixed.rng", "mixed.counter.x", "noise.rng"} < actual.keys() == expected.keys()
        )
        assert "log.get_state()" in actual
        assert all(are_equal((actual[p].first, actual[p].second), (c.first, c.second)) for p, c in expected.items())


def test_an_invalid_edit_or_a_failure_after_single_steps_can_be_rewound():
    net = make_network(count=Counter(), f=Function(lambda u: 1 / (9 - int(u[0]))), a=RateCells(3))
    net.connect("count.x", "f.u")
    debugger = ns.Debugger(sim := ns.Scheduler(net))
    for _ in range(7):
        sim.step()
    net["a"].u = np.zeros(4)
    debugger.back(1)
    assert (debugger.tick, debugger["count.x"], debugger["a.u"].shape) == (6, 6, (3,))
    debugger.goto(0)
    with pytest.raises(ZeroDivisionError):
        for _ in range(20):
            sim.step()
    assert (debugger.span, str(debugger.next_stage)) == ((0, 8), "f.step")
    debugger.goto(7)
    assert debugger["f.x"] == 1 / 2


def test_single_steps_save_periodic_snapshots_and_detect_a_reset():
    sim = make_scheduler(Counter())
    debugger = ns.Debugger(sim, every=10)
    for _ in range(25):
        sim.step()
    assert debugger.timeline.history.find_restore_point((25, 0)).position == (20, 0)
    sim.reset()
    sim.step()
    assert (debugger.span, debugger["a.x"]) == ((0, 1), 1)


def test_single_steps_in_a_random_order_can_be_rewound():
    sim, reference = (
        ns.Scheduler(ns.Network.from_networkx(nx.cycle_graph(5), lambda n: RateCells(bias=n)), order="random", rng=0)
        for _ in range(2)
    )
    debugger = ns.Debugger(sim, every=1000)
    for _ in range(9):
        debugger.step()
    debugger.back(2)
    reference.run(7)
    assert_snapshots_equal(sim.snapshot(), reference.snapshot())
