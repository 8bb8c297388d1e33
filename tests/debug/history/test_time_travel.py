"""After any sequence of runs and edits, going to a tick restores the state of that tick bit for bit."""

import gc
import signal
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import Function, RateCells
from neurosim.testing.strategies import networks
from tests.components import Counter, make_network, make_scheduler
from tests.debug.models import EDITS, assert_snapshots_equal, build_recurrent_scheduler

RUN_OPTIONS = {
    "free": lambda rows: {},
    "fed": lambda rows: {"inputs": {"free.u": rows, "a.u": -rows}},
    "clamped": lambda rows: {"clamp": {"a.x": rows}, "learn": False},
}
actions = st.tuples(
    st.sampled_from(list(RUN_OPTIONS)),
    st.sampled_from(["sim.run", "debugger.run", "by stages", "single steps"]),
    st.sampled_from([None, *EDITS]),
    st.integers(1, 6),
    st.integers(0, 3),
)


@settings(max_examples=2 * settings().max_examples)
@given(st.lists(actions, min_size=1, max_size=5), st.sampled_from([None, 1, 4, 1000]), st.booleans(), st.randoms())
def test_every_restored_tick_matches_a_run_without_a_debugger(action_list, every, is_random_order, random):
    sim, reference = (
        build_recurrent_scheduler(order="random", rng=2) if is_random_order else build_recurrent_scheduler()
        for _ in range(2)
    )
    debugger, states = ns.Debugger(sim, every=every), {0: reference.snapshot()}
    for run_type, method, edit, ticks, undo_count in action_list:
        rows = np.random.default_rng(ticks).normal(size=(ticks, 3))
        for network in (sim.network, reference.network) if edit else ():
            EDITS[edit](network, ticks)
        states[reference.tick] = reference.snapshot()
        for row in rows:
            reference.run(1, **RUN_OPTIONS[run_type](row[None]))
            states[reference.tick] = reference.snapshot()
        if method == "by stages":
            debugger.feed(ticks=ticks, **RUN_OPTIONS[run_type](rows))
            while sim.tick < reference.tick:
                debugger.step_stage()
        elif method == "single steps":
            for row in rows:
                sim.step() if run_type == "free" else sim.run(1, **RUN_OPTIONS[run_type](row[None]))
        else:
            (sim if method == "sim.run" else debugger).run(ticks, **RUN_OPTIONS[run_type](rows))
        rows[:] = np.nan  # The debugger must have copied the rows.
        assert_snapshots_equal(sim.snapshot(), states[reference.tick])
        debugger.back(min(undo_count, ticks))
        debugger.step(min(undo_count, ticks))
    for tick in random.sample(list(states), len(states)):
        debugger.goto(tick)
        assert_snapshots_equal(sim.snapshot(), states[tick])


@given(networks(max_every=2), st.integers(0, 30))
def test_any_network_can_be_rewound(net, tick):
    sim = ns.Scheduler(net)
    debugger = ns.Debugger(sim, every=7)
    sim.run(tick)
    expected = sim.snapshot()
    sim.run(30 - tick)
    debugger.back(30 - tick)
    assert_snapshots_equal(sim.snapshot(), expected)


def test_an_edit_in_the_past_starts_a_new_future_that_keeps_the_inputs():
    rows = np.random.default_rng(0).normal(size=(20, 3))
    sim, reference = build_recurrent_scheduler(), build_recurrent_scheduler()
    debugger = ns.Debugger(sim, every=3)
    sim.run(inputs={"a.u": rows[:15]})
    sim.network["b"].rate = 0.9
    sim.run(inputs={"a.u": rows[15:]})
    debugger.goto(10)
    debugger["a.x"][1] = 5.0
    assert debugger.span == (0, 10)
    assert debugger.run().tick == 20
    reference.run(inputs={"a.u": rows[:10]})
    reference.network["a"].x[1] = 5.0
    reference.run(inputs={"a.u": rows[10:]})
    assert_snapshots_equal(sim.snapshot(), reference.snapshot())


def test_a_run_that_saves_checkpoints_is_replayed(tmp_path):
    sim = build_recurrent_scheduler()
    debugger = ns.Debugger(sim, every=1000)
    sim.run(inputs={"a.u": np.arange(30.0).reshape(10, 3)}, checkpoint=tmp_path / "run.npz", checkpoint_every=3)
    debugger.goto(0)
    debugger.goto(10)
    assert_snapshots_equal(sim.snapshot(), ns.load(tmp_path / "run.npz").snapshot())


def test_the_scheduler_itself_never_replays_old_inputs():
    sim, reference = build_recurrent_scheduler(), build_recurrent_scheduler()
    debugger = ns.Debugger(sim, every=2)
    sim.run(inputs={"a.u": np.ones((10, 3))})
    debugger.goto(0)
    sim.step()
    sim.run(5)
    reference.run(6)
    debugger.goto(0)
    debugger.goto(6)
    assert_snapshots_equal(sim.snapshot(), reference.snapshot())
    assert debugger.span == (0, 6)


@pytest.mark.parametrize("replay_method", ["goto", "by stages"])
def test_an_edit_inside_a_fed_tick_is_replayed(replay_method):
    sim = build_recurrent_scheduler()
    debugger = ns.Debugger(sim)
    debugger["free.u"] = 0.25
    debugger.feed({"free.u": np.ones((6, 3))})
    debugger.goto(4, before="synapse")
    debugger["a.x"] = 3.0
    debugger.goto(8)
    end = sim.snapshot()
    assert debugger["free.u"].tolist() == [0.25] * 3
    debugger.goto(2)
    while replay_method == "by stages" and sim.tick < 8:
        debugger.step_stage()
    debugger.goto(8)
    assert_snapshots_equal(sim.snapshot(), end)


def test_a_restore_or_reset_of_the_scheduler_is_recorded_as_an_edit():
    sim = make_scheduler(Counter())
    debugger = ns.Debugger(sim)
    sim.run(10)
    later = sim.snapshot()
    sim.reset()
    debugger["a.x"] = 100
    sim.run(3)
    debugger.back(2)
    assert debugger["a.x"] == 101
    sim.restore(later)
    assert debugger.span == (10, 10)


def test_a_failed_step_can_be_undone_or_repaired():
    def divide_by_zero_at_three(u):
        return 1 / (3 - int(u[0]))

    net = make_network(count=Counter(), f=Function(divide_by_zero_at_three))
    net.connect("count.x", "f.u")
    debugger = ns.Debugger(ns.Scheduler(net))
    with pytest.raises(ZeroDivisionError):
        debugger.run(10)
    assert (debugger.tick, str(debugger.next_stage)) == (2, "f.step")
    debugger.back()
    assert (debugger.tick, debugger["count.x"]) == (2, 2)
    debugger.step_stage()
    debugger["count.x"] = 4
    debugger.run(3)
    debugger.goto(0)
    debugger.goto(5)
    assert debugger["f.x"] == -1 / 3


def test_an_invalid_edit_is_rejected_or_can_be_rewound():
    sim = make_scheduler(RateCells(3))
    debugger = ns.Debugger(sim)
    sim.run(5)
    with pytest.raises(ValueError, match="rate must be"):
        debugger["a.rate"] = 7.0
    assert debugger["a.rate"] == 0.1
    sim.network["a"].u = np.zeros(4)
    debugger.back(1)
    assert debugger["a.u"].shape == (3,)


@pytest.mark.parametrize("source", ["snapshots", "inputs", "edits"])
def test_history_stays_within_its_memory_limit_and_exact(source):
    memory, rows = 400_000, np.random.default_rng(0).normal(size=(600, 500))
    sim, reference = (
        make_scheduler(RateCells(500, bias=0.5, rate=0.01)),
        make_scheduler(RateCells(500, bias=0.5, rate=0.01)),
    )
    debugger, values_by_tick = ns.Debugger(sim, memory=memory, every=5 if source == "snapshots" else None), {}
    for start in range(0, 600, 10 if source == "edits" else 200):
        for scheduler in sim, reference:
            if source == "edits":
                scheduler.network["a"].x[0] = start
            options = {"inputs": {"a.u": rows[start : start + 200]}} if source == "inputs" else {}
            trace = scheduler.run(10 if source == "edits" else 200, record="a.x", **options)
        values_by_tick.update(zip(trace.tick.values, trace["a.x"].values, strict=True))
        assert debugger.memory <= memory
    first, last = debugger.span
    assert (first == 0) == (source == "snapshots")
    assert first < 570 < last
    for tick in 599, first + 1, 600, first + 1:
        debugger.goto(tick)
        assert debugger.span == (first, last)
        assert (debugger["a.x"] == values_by_tick[tick]).all()
        assert debugger.memory <= memory
    with pytest.raises(ns.NeurosimError, match=f"history begins at tick {first}"):
        debugger.back(2)


SMALL_EDITS = {
    "a number": lambda net, k: setattr(net["a"], "rate", 1 / (k + 1)),
    "an option": lambda net, k: setattr(net["a"], "activation", ["tanh", "identity"][k % 2]),
    "a list": lambda net, k: setattr(net["a"], "notes", [np.full(300, k)]),
    "a matrix": lambda net, k: net.disconnect("a.x", "a.u") if k % 2 else net.connect("a.x", "a.u", np.eye(20), 1),
    "a component": lambda net, k: net.remove("b") if k % 2 else net.add("b", RateCells(20)),
}


@pytest.mark.parametrize("edit", SMALL_EDITS)
def test_the_measured_memory_of_many_small_edits_is_within_the_limit(edit):
    def edit_and_step(count):
        for k in range(count):
            SMALL_EDITS[edit](sim.network, k)
            sim.step()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    sim, memory = make_scheduler(RateCells(20)), 150_000
    with ns.Debugger(sim):
        edit_and_step(6)  # Compile before measuring.
    tracemalloc.start()
    try:
        with ns.Debugger(sim, memory=memory) as debugger:
            allocated_bytes = edit_and_step(60)
            assert debugger.span[0] > 6
        del debugger
        assert memory / 3 < allocated_bytes - edit_and_step(0) <= memory
    finally:
        tracemalloc.stop()


def test_an_insufficient_memory_limit_is_rejected_on_construction():
    with pytest.raises(ValueError, match="needs at least"):
        ns.Debugger(make_scheduler(RateCells(500)), memory=10_000)


def test_ctrl_c_stops_on_a_tick_and_history_stays_exact():
    def interrupt_once(u):
        if u[0] == 4 and not interrupts:
            interrupts.append(signal.raise_signal(signal.SIGINT))
        return u

    interrupts, net = [], make_network(count=Counter(), f=Function(interrupt_once), after=Counter())
    net.connect("count.x", "f.u")
    debugger = ns.Debugger(ns.Scheduler(net))
    debugger.break_at("after", when=lambda: False)
    with pytest.raises(KeyboardInterrupt):
        debugger.run(100)
    assert (debugger.tick, debugger["after.x"]) == (4, 4)
    debugger.back(1)
    assert debugger["after.x"] == 3


def test_a_debugger_can_be_closed_dropped_or_replaced():
    sim = make_scheduler(Counter())
    first = ns.Debugger(sim)
    with ns.Debugger(sim) as second:
        with pytest.raises(RuntimeError, match="replaced"):
            first.step()
        first.close()
        second.step()
    assert sim.engine.driver is None
    ns.Debugger(sim).break_when(lambda d: d.tick > 3)
    gc.collect()
    assert sim.engine.driver is None


def test_importing_neurosim_leaves_the_debugger_unloaded(run_script):
    assert run_script("import sys, neurosim; print('neurosim.debug' in sys.modules, neurosim.Debugger.__name__)") == (
        "False Debugger"
    )
