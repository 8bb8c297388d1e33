"""Stepping, breakpoints, watches and derived quantities, each compared with a recording made without a debugger."""

import io
import statistics

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import RateCells, SequenceSource
from tests.components import Counter, Leaky, make_network, make_scheduler
from tests.debug.models import assert_snapshots_equal, build_recurrent_scheduler


@pytest.fixture
def debugger():
    return ns.Debugger(build_recurrent_scheduler())


@pytest.fixture(scope="module")
def trace():
    return build_recurrent_scheduler().run(300, record=["a.x", "b.x", "*.x", "synapse.W"], record_initial=True)


def find_onsets(condition):
    return (np.flatnonzero(np.diff(np.asarray(condition).astype(int)) == 1) + 1).tolist()


def collect_stop_ticks(debugger, end=300):
    ticks = []
    while debugger.tick < end:
        if debugger.run(end - debugger.tick).breakpoints:
            ticks.append(debugger.tick)
    return ticks


def test_stepping_by_stages_skips_inactive_stages_and_reports_changes(debugger):
    even_tick_stages = ["noise.step", "free.step", "a.step", "synapse.step", "b.step", "synapse.learn"]
    assert list(map(str, debugger.pending)) == [*even_tick_stages, "the end of the tick"]
    assert [str(debugger.step_stage()) for _ in range(11)] == even_tick_stages + [
        name for name in even_tick_stages if name != "b.step"
    ]
    debugger.goto(2, before="a")
    before = debugger["a.x"].copy()
    debugger.step_stage()
    assert list(debugger.changes) == ["a.u", "a.x"]
    assert (debugger.changes["a.x"].first == before).all()
    assert (debugger.changes["a.x"].second == debugger["a.x"]).all()
    assert "before synapse.step" in repr(debugger)


def test_breaking_at_a_tick_and_on_a_predicate(debugger, trace):
    debugger.break_at(17)
    debugger.break_when(lambda d: d.tick == 40)
    a = debugger["a"]
    debugger.break_when(lambda: a.x[0] > 0.5)
    assert collect_stop_ticks(debugger) == sorted({17, 40, *np.flatnonzero(trace["a.x"][:, 0] > 0.5)})


def test_breaking_before_a_component(debugger):
    point = debugger.break_at("b", when=lambda d: d.tick > 2)
    assert [(debugger.run().tick, str(debugger.next_stage)) for _ in range(2)] == [(4, "b.step"), (6, "b.step")]
    assert point.hits == 2
    debugger.clear(point)
    debugger.break_at("noise")
    assert [debugger.run().tick for _ in range(3)] == [7, 8, 9]


def test_a_stop_keeps_the_remaining_inputs(debugger):
    rows, reference = np.random.default_rng(0).normal(size=(12, 3)), build_recurrent_scheduler()
    debugger.break_at("synapse.learn", when=lambda d: d.tick == 5)
    assert debugger.run(inputs={"free.u": rows}).tick == 5
    assert debugger.run().tick == 12
    reference.run(inputs={"free.u": rows})
    assert_snapshots_equal(debugger.sim.snapshot(), reference.snapshot())


def test_a_setting_with_no_length_ends_with_its_run(debugger):
    debugger.break_at(5)
    debugger.run(learn=False, clamp={"free.x": 1.0})
    assert (debugger["synapse.W"] == np.eye(3)).all()
    debugger.step()
    assert debugger["free.x"][0] == 0.5
    assert "synapse.W" in debugger.changes


def test_an_error_in_a_predicate_leaves_the_tick_complete(debugger):
    debugger.break_when(lambda d: d["a.x"] > 0)
    with pytest.raises(ValueError, match=r"\.any\(\)"):
        debugger.run(5)
    assert (debugger.tick, str(debugger.next_stage)) == (1, "noise.step")


@pytest.mark.parametrize("path", ["a.x", "*.x"])
def test_a_threshold_stops_at_each_crossing_also_after_a_rewind(debugger, trace, path):
    values = trace[path].values.reshape(301, -1)
    bound = np.median(abs(values).max(axis=1))
    expected = find_onsets((abs(values) > bound).any(axis=1))
    debugger.watch(path, above=bound, below=-bound)
    assert len(expected) > 3
    assert collect_stop_ticks(debugger) == expected
    debugger.goto(expected[1])
    assert collect_stop_ticks(debugger) == expected[2:]


def test_a_change_watch_detects_steps_and_ignores_edits(debugger):
    debugger.watch("b.x")
    assert collect_stop_ticks(debugger, 9) == [1, 3, 5, 7, 9]
    debugger["b.x"] = 0.5
    assert collect_stop_ticks(debugger, 12) == [11]


def test_a_change_of_one_in_a_large_integer_is_detected():
    debugger = ns.Debugger(make_scheduler(SequenceSource(2**60 + np.array([0, 0, 0, 1, 1]))))
    debugger.watch("a.x")
    assert collect_stop_ticks(debugger, 5) == [1, 4]


def test_settling_follows_the_closed_form_across_runs():
    debugger = ns.Debugger(make_scheduler(RateCells(2, rate=0.5, bias=1.0, activation="identity")))
    debugger.watch("a.x", settled=2.0**-10, patience=3)  # The step to tick t is 2⁻ᵗ.
    debugger.run(11)
    debugger.trace("a.x")
    assert collect_stop_ticks(debugger, 50) == [12]


class Overflows(ns.Component):
    x: ns.Output
    unchecked: ns.Unchecked

    def __init__(self):
        self.x, self.hidden, self.unchecked = np.zeros(1), np.ones(2000), 1.0

    def step(self):
        self.x += 1.0
        self.hidden *= 2.0
        self.unchecked *= 4.0


def test_non_finite_values_stop_at_their_tick_and_can_be_rewound():
    debugger = ns.Debugger(make_scheduler(Overflows()), every=10_000)
    debugger.watch("a.unchecked", non_finite=True)
    debugger.watch("a.x", above=1030)
    assert repr(debugger.run()) == "Stopped at tick 512 by breakpoint 1: a.unchecked is not finite (a.unchecked is inf)"
    with pytest.raises(ns.NonFiniteError, match=r"a.hidden\[0\] is inf at tick 1024"):
        debugger.run()
    debugger.back(1)
    assert debugger["a.hidden"][0] == 2.0**1023
    debugger.goto(1024)
    debugger.goto(0)
    debugger.clear(1)
    debugger.watch("a.hidden", non_finite=True)
    assert debugger.run().tick == 1024


def test_a_derived_quantity_is_compiled_watched_and_recorded(debugger, trace):
    norms = np.linalg.norm(trace["synapse.W"].values, axis=(1, 2))
    debugger.define("size", np.linalg.norm, "synapse.W")
    watch = debugger.watch("size", above=(bound := np.median(norms) + 1e-9))
    stop = debugger.run(300, record=["size", "a.x"])
    assert watch.compiled
    assert stop.tick == find_onsets(norms > bound)[0]
    np.testing.assert_allclose(stop.trace["size"], norms[1 : stop.tick + 1], rtol=1e-14)
    np.testing.assert_allclose(debugger.trace("size", stop=300, every=10)["size"], norms[::10], rtol=1e-14)
    assert debugger.tick == stop.tick
    assert debugger["size"] == pytest.approx(norms[stop.tick])


@pytest.mark.parametrize(
    ("function", "compiled"),
    [(lambda a, b: a[0] - b[1], True), (lambda a, b: statistics.fsum([a[0], -b[1]]), False)],
)
def test_a_function_of_two_fields_works_whether_or_not_it_compiles(debugger, trace, function, compiled):
    assert debugger.watch(["a.x", "b.x"], of=function, above=0.2).compiled == compiled
    assert collect_stop_ticks(debugger) == find_onsets(trace["a.x"][:, 0] - trace["b.x"][:, 1] > 0.2)


class GrowingOutput(ns.Component, compiled=False):
    x: ns.Output

    def __init__(self):
        self.x, self.count = np.zeros(1), 0

    def step(self):
        self.count += 1
        if self.count % 3 == 0:
            self.x = np.append(self.x, self.count)


def test_watches_follow_a_field_that_changes_its_size():
    debugger = ns.Debugger(make_scheduler(GrowingOutput()))
    debugger.watch("a.x")
    assert collect_stop_ticks(debugger, 10) == [3, 6, 9]
    debugger.clear()
    debugger.goto(0)
    debugger.watch("a.x", above=5)
    assert collect_stop_ticks(debugger, 10) == [6]


def test_a_recording_that_fails_preserves_the_history_and_a_page_lists_the_omitted_fields(tmp_path):
    debugger = ns.Debugger(ns.Scheduler(make_network(a=GrowingOutput(), b=Counter())))
    debugger.step(10)
    with pytest.raises(ValueError, match="became"):
        debugger.trace("a.x")
    assert debugger.diverge(ns.Scheduler(make_network(a=GrowingOutput(), b=Counter())), 10) is None
    assert "change their shape: a.x." in debugger.export(tmp_path / "page.html").read_text("utf-8")
    assert (debugger.tick, debugger.span) == (10, (0, 10))


def test_a_replayed_trace_includes_the_inputs_and_edits(debugger):
    first = debugger.sim.run(inputs={"a.u": np.ones((5, 3))}, record="b.x")
    debugger["a.rate"] = 1.0
    second = debugger.sim.run(5, record="b.x")
    assert (debugger.trace("b.x")["b.x"][1:] == np.vstack([first["b.x"], second["b.x"]])).all()


@pytest.mark.parametrize("order", ["topological", "random"])
def test_stepping_into_a_component_under_pdb_then_continuing_compiled(monkeypatch, capsys, order):
    debugger = ns.Debugger(ns.Scheduler(make_network(count=Counter(), cell=Leaky(2)), order=order))
    debugger["cell.u"] = 1.0
    monkeypatch.setattr("sys.stdin", io.StringIO("p self.rate * 7\nself.rate = 1.0\nquit\n"))
    assert str(debugger.step_into("cell")) == "cell.step"
    output = capsys.readouterr().out
    assert "self.x += self.rate" in output
    assert "0.7000" in output
    debugger.goto(3)
    debugger.goto(0)
    debugger.goto(1)
    assert debugger["cell.x"][0] == np.tanh(1.0)
    assert not debugger.sim.engine.program.has_python
    assert debugger.sim.engine.program._rows[:, 0].all()


@pytest.mark.parametrize(
    ("call", "expected_message"),
    [
        (lambda d: d.run(), "nothing would stop"),
        (lambda d: d["a.rat"], "Did you mean 'rate'"),
        (lambda d: d.watch("a.xx"), "Did you mean 'a.x'"),
        (lambda d: d.watch("a.x", above=1, settled=0.1), "only one"),
        (lambda d: d.watch("a.x", of=lambda x: "text"), "must return a number"),
        (lambda d: d.break_at("synapze"), "Did you mean 'synapse'"),
        (lambda d: d.break_at("a.learn"), "no stage 'learn'"),
        (lambda d: d.break_when("a.x > 0"), "is a function"),
        (lambda d: d.back(1), "history begins at tick 0"),
        (lambda d: d.goto(1.5), "must be an integer"),
        (lambda d: d.clear(3), "no breakpoint 3"),
        (lambda d: d.__setitem__("a", 1), "a component, not a field"),
        (lambda d: ns.Debugger(d.sim.network), "takes a Scheduler"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(debugger, call, expected_message):
    with pytest.raises(ns.NeurosimError, match=expected_message):
        call(debugger)
