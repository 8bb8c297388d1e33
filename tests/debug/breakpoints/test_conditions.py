"""User functions that run inside a command can't corrupt the history, and don't use stale values."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.core.util.errors import StateError, UnknownNameError
from tests.debug.models import EventLog, assert_snapshots_equal, build_recurrent_scheduler

BREAKPOINT_SETTERS = {"tick": lambda d, f: d.break_when(f), "stage": lambda d, f: d.break_at("b", when=f)}
FORBIDDEN_ACTIONS = {
    "back": lambda d: d.goto(0),
    "explain": lambda d: d.explain("a.u"),
    "trace": lambda d: d.trace("a.x"),
    "feed": lambda d: d.feed({"a.u": np.ones((3, 3))}),
    "step": lambda d: d.sim.step(),
    "assign": lambda d: d.__setitem__("a.rate", 0.9),
    "in place": lambda d: d["a.x"].fill(1),
}


def assert_history_is_exact(debugger):
    debugger.clear()
    for tick in 9, 0, 4, 7:
        debugger.goto(tick)
        (reference := build_recurrent_scheduler()).run(tick)
        assert_snapshots_equal(debugger.sim.snapshot(), reference.snapshot())


@pytest.mark.parametrize("setter", BREAKPOINT_SETTERS)
def test_a_condition_may_read_the_span(setter):
    debugger = ns.Debugger(build_recurrent_scheduler())
    BREAKPOINT_SETTERS[setter](debugger, lambda d: d.span == (0, 6))
    assert debugger.run(9).tick == 6
    assert_history_is_exact(debugger)


@pytest.mark.parametrize("setter", BREAKPOINT_SETTERS)
@pytest.mark.parametrize("action", FORBIDDEN_ACTIONS)
def test_a_condition_that_moves_or_edits_is_rejected(setter, action):
    debugger = ns.Debugger(build_recurrent_scheduler())
    BREAKPOINT_SETTERS[setter](debugger, lambda d: d.tick == 6 and FORBIDDEN_ACTIONS[action](d))
    with pytest.raises((StateError, ValueError), match=r"condition|read-only"):
        debugger.run(9)
    assert debugger["a.x"].flags.writeable
    assert_history_is_exact(debugger)


@pytest.mark.parametrize("setter", BREAKPOINT_SETTERS)
@pytest.mark.parametrize("has_python_objects", [False, True])
@pytest.mark.parametrize(
    "edit_network",
    [lambda net: net["a"].x.fill(1), lambda net: setattr(net["a"], "rate", 0.9), lambda net: net.remove("free")],
)
def test_a_condition_that_edits_a_component_stops_the_run_and_is_replayed(setter, has_python_objects, edit_network):
    sim = build_recurrent_scheduler()
    if has_python_objects:
        sim.network.add("log", EventLog())
    debugger = ns.Debugger(sim)
    BREAKPOINT_SETTERS[setter](debugger, lambda d: d.tick == 6 and edit_network(d.sim.network))
    with pytest.raises(StateError, match="condition changed the network"):
        debugger.run(9)
    debugger.clear()
    debugger.goto(9)
    expected = debugger.sim.snapshot()
    debugger.goto(0)
    debugger.step(9)
    assert_snapshots_equal(debugger.sim.snapshot(), expected)


@pytest.mark.parametrize("setter", BREAKPOINT_SETTERS)
def test_a_condition_that_mutates_declared_state_stops_the_run(setter):
    sim = build_recurrent_scheduler()
    log = sim.network.add("log", EventLog())
    debugger = ns.Debugger(sim)
    BREAKPOINT_SETTERS[setter](debugger, lambda d: d.tick == 6 and log.events.append("edit"))
    with pytest.raises(StateError, match="condition changed the network"):
        debugger.run(9)
    assert debugger.tick == 6


def test_a_quantity_uses_the_closure_values_from_when_it_is_recorded_or_watched():
    debugger, weights = ns.Debugger(build_recurrent_scheduler()), np.zeros(3)
    debugger.define("sum", lambda x: (weights * x).sum(), "a.x")
    debugger.step(5)
    assert not debugger.trace("sum")["sum"].any()
    weights[:] = 2
    trace = debugger.trace(["sum", "a.x"])
    assert trace["sum"].values == pytest.approx(2 * trace["a.x"].values.sum(axis=1))
    assert debugger.watch("sum").compiled
    assert debugger.run(5).tick == 6


def test_a_watch_of_a_removed_component_is_named_in_the_error():
    debugger = ns.Debugger(build_recurrent_scheduler())
    debugger.watch("free.x")
    debugger.sim.network.remove("free")
    with pytest.raises(
        UnknownNameError, match=r"breakpoint 1: free\.x changes refers to a field that no longer exists"
    ):
        debugger.run(3)


def test_repr_describes_an_invalid_network_and_a_closed_debugger():
    with ns.Debugger(build_recurrent_scheduler()) as debugger:
        debugger.sim.network.connect("b.x", "a.u")
        assert "can't run: the cycle" in repr(debugger)
    assert repr(debugger) == "Debugger, closed"
