"""The options of a run: inputs, clamps, conditions, recording, resets, random order and interruption."""

import os
import signal
import threading

import numpy as np
import pytest
import scipy.stats

import neurosim as ns
from neurosim.cells import Function, SequenceSource
from neurosim.core.runtime.recording.recorder import Recorder
from tests.components import Counter, Leaky, Relay, get_flat_values, make_network, make_scheduler

both_modes = pytest.mark.parametrize("compiled", [True, False])


def test_a_fed_input_adds_to_its_connections_and_is_restored_after_the_run():
    net = make_network(a=Counter(), b=Relay(), c=Relay())
    net.connect("a.x", "b.u", delay=1)
    net["c"].u[:] = 7
    sim = ns.Scheduler(net)
    trace = sim.run(inputs={"b.u": [10, 20], "c.u": [[1], [2]]}, record=["b.x", "c.x"])
    assert (get_flat_values(trace, "b.x"), get_flat_values(trace, "c.x"), sim.tick) == ([10, 21], [1, 2], 2)
    assert get_flat_values(sim.run(1, record="c.x"), "c.x") == [7]


def test_a_clamp_overrides_an_output_for_its_readers_and_its_own_next_step():
    net = make_network(a=Counter(), b=Relay())
    net.connect("a.x", "b.u")
    sim = ns.Scheduler(net)
    assert get_flat_values(sim.run(clamp={"a.x": [5, 9]}, record="b.x"), "b.x") == [5, 9]
    assert get_flat_values(sim.run(1, record="b.x"), "b.x") == [10]
    assert get_flat_values(sim.run(2, clamp={"a.x": 3}, record="b.x"), "b.x") == [3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "run requires ticks"),
        ({"ticks": -1}, "at least 0"),
        ({"inputs": {"a.u": np.ones((5, 3))}}, r"shape \(ticks, 2\)"),
        ({"inputs": {"a.u": [[0, np.nan]]}}, r"\[0, 1\] is nan"),
        ({"inputs": np.ones((5, 2))}, "must be a mapping from paths"),
        ({"ticks": 9, "inputs": {"a.u": np.ones((5, 2))}}, "5 rows"),
        ({"inputs": {"a.u": np.ones((5, 2))}, "clamp": {"a.x": np.ones((4, 2))}}, "the same row count"),
        ({"ticks": 1, "record": ["a.y"]}, "not a numeric field"),
        ({"ticks": 1, "record": ["*.y"]}, "matches no"),
        ({"ticks": 1, "record": "a.x", "record_at": [5]}, "from tick 0 to 1"),
        ({"ticks": 10**13, "record": "a.x"}, "GB are free"),
        ({"until": "b.done"}, "no component 'b'"),
    ],
)
def test_invalid_options_are_rejected_before_the_first_step(options, message):
    sim = make_scheduler(Leaky(2))
    with pytest.raises(ns.NeurosimError, match=message):
        sim.run(**options)
    assert sim.tick == 0


def test_until_stops_when_the_field_becomes_true(monkeypatch):
    monkeypatch.setattr(Recorder, "block_bytes", 100)
    sim = make_scheduler(SequenceSource(np.arange(50)))
    assert get_flat_values(sim.run(until="a.finished", record="a.x"), "a.x") == list(range(50))
    sim.run(10, until="a.finished")
    assert sim.tick == 60
    assert len(sim.run(10**15, until="a.finished", record="a.x", record_every=4, record_initial=True).tick) == 11


@pytest.mark.parametrize(
    ("options", "ticks"),
    [
        ({}, [3, 4, 5, 6, 7, 8]),
        ({"record_every": 3}, [3, 6]),
        ({"record_every": 4, "record_initial": True}, [2, 4, 8]),
        ({"record_at": [8, 2, 5, 5]}, [2, 5, 8]),
        ({"record_at": []}, []),
    ],
)
def test_rows_are_labelled_with_the_tick_at_which_they_were_copied(options, ticks):
    sim = make_scheduler(Counter())
    sim.run(2)
    trace = sim.run(6, record="a.x", **options)
    assert trace.tick.values.tolist() == get_flat_values(trace, "a.x") == ticks


def test_a_pattern_gains_a_node_dimension():
    net = make_network(a=Leaky(2, 0.1), sub=make_network(b=Leaky(2, 0.2)))
    trace = ns.Scheduler(net).run(3, record=["*.x", "*.rate", "sub.*.u"])
    assert trace["*.x"].shape == (3, 2, 2)
    assert trace["*.rate"].sel(node="sub.b").values.tolist() == [0.2] * 3
    net.add("c", Leaky(3))
    with pytest.raises(ValueError, match=r"c\.x is float64 of shape \(3,\)"):
        ns.Scheduler(net).run(1, record="*.x")


class Accumulator(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self):
        self.u = self.x = np.zeros(1)

    def reset(self):
        self.u[:] = self.x[:] = 0

    def step(self):
        self.x += self.u


@both_modes
def test_the_reset_input_clears_activity_just_before_the_step(compiled):
    net = make_network(flag=SequenceSource([0, 0, 1]), count=Counter(), total=Accumulator())
    net.connect("count.x", "total.u", delay=1)
    net.connect("flag.x", "total.reset")
    trace = ns.Scheduler(net, compiled=compiled).run(
        inputs={"count.reset": [0, 0, 0, 0, 1]}, record=["total.x", "count.x"]
    )
    assert (get_flat_values(trace, "count.x"), get_flat_values(trace, "total.x")) == ([1, 2, 3, 4, 1], [0, 1, 2, 5, 9])


def test_a_random_order_is_uniform_and_lets_cycles_read_current_values():
    net = make_network(**{name: Accumulator() for name in "abc"})
    for source, target in "ab", "bc", "ca":
        net.connect(f"{source}.x", f"{target}.u", 0.0)
    sim = ns.Scheduler(net, order="random", rng=0)
    orders = ["".join(sim.step_stage().node for _ in range(5)) for _ in range(1200)]
    names, counts = np.unique(orders, return_counts=True)
    assert len(names) == 6
    assert scipy.stats.chisquare(counts).pvalue > 0.001

    pair = make_network(a=Relay(), b=Relay())
    pair.connect("a.x", "b.u")
    pair.connect("b.x", "a.u")
    pair["a"].x[:] = 1
    ns.Scheduler(pair, order="random", rng=0).step()
    assert pair["a"].x == pair["b"].x  # Synchronous steps would swap them for ever.


@both_modes
def test_ctrl_c_stops_on_a_tick_boundary_and_loses_nothing(compiled):
    net = make_network(a=Counter(), b=Counter())
    sim = ns.Scheduler(net, compiled=compiled)
    sim.run(1, record="a.x")

    def interrupt_once_running():
        while sim.tick < 3000:
            pass
        os.kill(os.getpid(), signal.SIGINT)

    threading.Thread(target=interrupt_once_running).start()
    with pytest.raises(KeyboardInterrupt):
        sim.run(10**11, record="a.x", record_at=[1000, 2000])
    assert get_flat_values(sim.partial_trace, "a.x") == [1000, 2000]
    assert net["a"].x == net["b"].x == sim.tick
    sim.step()
    assert net["a"].x == net["b"].x == sim.tick
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_failed_step_can_be_retried_without_repeating_the_others():
    faults = [ZeroDivisionError()]

    def fail_once(u):
        if u[0] == 3 and faults:
            raise faults.pop()
        return u

    net = make_network(a=Counter(), f=Function(fail_once))
    net.connect("a.x", "f.u")
    sim = ns.Scheduler(net)
    with pytest.raises(ZeroDivisionError, match=r"in f\.step, in the step from tick 2"):
        sim.run(5, record="f.x")
    assert get_flat_values(sim.partial_trace, "f.x") == [1, 2]
    assert get_flat_values(sim.run(2, record="f.x"), "f.x") == [3, 4]


def test_a_progress_bar_counts_the_ticks(capsys):
    make_scheduler(Counter()).run(1234, progress=True)
    assert "1234/1234" in capsys.readouterr().err
    make_scheduler(Counter()).run(1234)
    assert not capsys.readouterr().err


def test_an_empty_network_still_counts_ticks():
    sim = ns.Scheduler(ns.Network())
    sim.run(3)
    assert sim.tick == 3


class Derived(ns.Component):
    def __init__(self):
        self.count = 0

    def step(self):
        self.count += 1

    @property
    def powers(self):
        return self.count ** np.arange(3)

    @property
    def growing(self):
        return np.zeros(self.count)

    @property
    def text(self):
        return "text"


@pytest.mark.parametrize("options", [{}, {"record_every": 3, "record_initial": True}, {"record_at": [0, 2, 7]}])
def test_a_property_is_recorded_like_a_field(options):
    net = ns.Network()
    net.add("d", Derived())
    sim = ns.Scheduler(net)
    trace = sim.run(7, record=["d.powers", "d.count"], **options)
    np.testing.assert_array_equal(trace["d.powers"], trace["d.count"].values[:, None] ** np.arange(3))
    with pytest.raises(TypeError, match="not numeric"):
        sim.run(1, record="d.text")
    with pytest.raises(ValueError, match=r"became float64 \(8,\)"):
        sim.run(1, record="d.growing")
