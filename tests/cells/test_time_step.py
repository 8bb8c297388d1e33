"""The length of a tick: rounding, the sources of dt, and changes of dt during a run."""

import copy
import fractions
import math

import numpy as np
import pytest
import xarray
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import (
    LIFCells,
    RateCells,
    SequenceSource,
    SpikeRecorder,
    SpikeSource,
    STDPSynapses,
)
from tests.cells.components import PeriodicSpiker, create_recorded_network, create_slow_synapses, get_times
from tests.components import make_network, make_scheduler


@given(
    st.integers(0, 10**7), st.sampled_from(["0.1", "0.01", "0.3", "0.025", "0.7", "1"]), st.sampled_from([0, 49, 50])
)
def test_rounding_to_ticks_equals_exact_arithmetic(tick_count, dt, hundredths):
    exact = tick_count + fractions.Fraction(hundredths, 100)
    assert ns.round_to_ticks(float(exact * fractions.Fraction(dt)), float(dt)) == math.floor(exact + 0.5)


def test_spike_times_refractory_periods_and_rates_use_the_same_rounding():
    halves = [0.05, 0.15, 0.25, 0.35]
    sim = ns.Scheduler(create_recorded_network(SpikeSource(1, 0, halves)))
    sim.run(5)
    np.testing.assert_allclose(get_times(sim), [0.1, 0.2, 0.3, 0.4])
    np.testing.assert_allclose([sim.network["recorder"].rates(start)[0] for start in halves], 10_000)
    sim = make_scheduler(cells := LIFCells(4, refractory=halves))
    cells.v = 100
    sim.step()
    assert cells.steps_held.tolist() == [1, 2, 3, 4]


class ClassConstantDt(PeriodicSpiker):
    dt = 1.0

    def __init__(self):
        self.spikes, self.step_count = np.zeros(1), 0


class PropertyDt(ClassConstantDt):
    frequency = 1.0
    dt = property(lambda self: 1 / self.frequency)


class NestedDt(ns.Component):
    spikes: ns.Event

    def __init__(self):
        self.inner, self.spikes = PeriodicSpiker(), np.zeros(1)

    def step(self):
        self.inner.step()
        self.spikes[:] = self.inner.spikes


@pytest.mark.parametrize("create_component", [PeriodicSpiker, ClassConstantDt, PropertyDt, NestedDt])
def test_a_user_components_dt_sets_the_tick(create_component):
    sim = ns.Scheduler(create_recorded_network(create_component()))
    sim.run(100)
    assert (sim.dt, sim.time, sim.network["recorder"].rates()[0]) == (1, 100, 100)


def test_a_dt_that_is_a_property_is_followed():
    source = PropertyDt()
    source.frequency = 2.0
    sim = make_scheduler(source)
    sim.run(4)
    source.frequency = 4.0
    sim.run(4)
    assert sim.time == 3


class AdaptiveDt(PeriodicSpiker):
    def step(self):
        self.dt *= 0.5


def halve_dt(component):
    component.dt *= 0.5


class IndirectlyAdaptiveDt(PeriodicSpiker):
    def step(self):
        halve_dt(self)


@pytest.mark.parametrize("compiled", [True, False])
def test_a_step_that_changes_dt_has_no_time_axis_or_is_rejected(compiled):
    sim = ns.Scheduler(make_network(a=AdaptiveDt()), compiled=compiled)
    assert "time" not in sim.run(3, record="a.dt").coords
    assert (sim.dt, sim.network["a"].dt) == (None, 0.125)
    with pytest.raises(ns.NeurosimError, match=r"at tick 1, a\.dt was changed from 1\.0"):
        ns.Scheduler(make_network(a=IndirectlyAdaptiveDt()), compiled=compiled).run(3)


def create_held_spikes():
    net = ns.Network()
    net.add("source", SequenceSource([1, 0]), every=10)
    net.add("recorder", SpikeRecorder(1))
    net.connect("source", "recorder")
    return net


@pytest.mark.parametrize(
    ("create_network", "dt", "message"),
    [
        (lambda: create_recorded_network(PeriodicSpiker(), recorder_dt=0.1), None, "1 for source but 0.1 for recorder"),
        (
            lambda: create_recorded_network(PeriodicSpiker(), 5),
            0.1,
            r"0.1 for the scheduler but 0.2 for source \(dt=1, every=5\)",
        ),
        (lambda: make_network(a=PeriodicSpiker(), b=PeriodicSpiker(2.0)), None, "1 for a but 2 for b"),
        (lambda: create_recorded_network(PeriodicSpiker(np.array([1.0, 2.0]))), None, "source.dt is not one constant"),
        (lambda: create_recorded_network(AdaptiveDt()), None, "source.dt is not one constant"),
        (lambda: make_network(a=RateCells()), 0, "dt must be"),
        (create_held_spikes, None, "Annotate that output ns.Event"),
        (lambda: create_slow_synapses(15), None, "multiples of that, not 15"),
    ],
)
def test_inconsistent_timing_is_an_error(create_network, dt, message):
    with pytest.raises(ns.NeurosimError, match=message):
        ns.Scheduler(create_network(), dt=dt)


def test_spike_times_are_preserved_by_a_change_of_dt_with_snapshots_checkpoints_and_resets(tmp_path):
    sim = ns.Scheduler(create_recorded_network(source := SpikeSource(1, 0, [5, 9.97, 15]), recorder_dt=0.1))
    sim.run(100)
    before = sim.snapshot()
    source.dt = 0.05
    with pytest.raises(ns.NeurosimError, match=r"0\.05 for source but 0\.1 for recorder"):
        sim.step()
    sim.network["recorder"].dt = 0.05
    sim.save(tmp_path / "run.npz")
    for variant in ns.load(tmp_path / "run.npz"), copy.deepcopy(sim), sim:
        trace = variant.run(200, record="source.spikes", record_every=100, record_initial=True)
        np.testing.assert_allclose(trace.time, [10, 15, 20])
        np.testing.assert_allclose(get_times(variant), [5, 10, 15])
        np.testing.assert_allclose([variant.network["recorder"].rates(start)[0] for start in (0, 12)], [150, 125])
    for restore_state in lambda: sim.restore(before), sim.reset:
        restore_state()
        sim.run(200 - sim.tick)
        assert (sim.dt, sim.time) == (0.1, 20)
        np.testing.assert_allclose(get_times(sim), [5, 10, 15])


def test_resetting_a_component_restarts_its_time_with_the_current_dt():
    sim = ns.Scheduler(create_recorded_network(source := SpikeSource(1, 0, [1, 3], dt=1.0)))
    sim.run(2)
    source.dt = 0.5
    sim.run(inputs={f"{name}.reset": np.arange(10) == 1 for name in ("source", "recorder")})
    assert get_times(sim).tolist() == [1, 3]


def test_rewinding_crosses_a_change_of_dt():
    sim = ns.Scheduler(create_recorded_network(source := SpikeSource(1, 0, [2, 5], dt=1.0)))
    debugger = ns.Debugger(sim)
    sim.run(4)
    source.dt = 0.5
    sim.run(4)
    debugger.goto(1)
    assert (sim.dt, sim.time, sim.network["recorder"].dt) == (1, 1, 1)
    assert debugger.trace("source.spikes").time.values.tolist() == [0, 1, 2, 3, 4, 4.5, 5, 5.5, 6]
    debugger.goto(8)
    assert (sim.time, get_times(sim).tolist()) == (6, [2, 5])


def test_a_refractory_period_and_a_plastic_trace_keep_their_durations_when_dt_changes():
    net = make_network(
        pre=SpikeSource(2, [0, 1], [1, 6], dt=0.1), teacher=SpikeSource(1, 0, [3, 4.9, 5.1]), post=LIFCells()
    )
    net.connect("teacher.spikes", "post.u", 30)
    plastic = STDPSynapses([[0.5, 0.5]], a_plus=0.01, a_minus=0.02).wire(net, "plastic", "pre", "post")
    sim = ns.Scheduler(net)
    sim.run(40)
    net["pre"].dt = 0.025
    sim.run(120)
    post_times = np.array([3, 5.1])
    expected = [0.01 * np.exp((1 - post_times) / 20).sum(), -0.02 * np.exp((post_times - 6) / 20).sum()]
    np.testing.assert_allclose(plastic.weights - 0.5, expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"delay": 2}, "delay of the connection from source.spikes"), ({"recorder_every": 10}, "middle of a step")],
)
def test_a_change_of_dt_that_would_move_a_spike_is_rejected(options, message):
    sim = ns.Scheduler(create_recorded_network(source := PeriodicSpiker(), **options))
    sim.run(5)
    source.dt = 0.5
    with pytest.raises(ns.NeurosimError, match=message):
        sim.step()
    source.dt = 1.0
    sim.step()
    assert sim.time == 6


def test_adding_or_removing_a_component_does_not_change_a_running_tick(tmp_path):
    sim = ns.Scheduler(net := make_network(a=PeriodicSpiker(), b=LIFCells()))
    sim.run(3)
    net.remove("a")
    sim.run(2)
    sim.save(tmp_path / "run.npz")
    assert (sim.time, ns.load(tmp_path / "run.npz").dt, net["b"].dt) == (5, 1, 1)
    net.add("c", PeriodicSpiker(0.5))
    with pytest.raises(ns.NeurosimError, match="added to a running network"):
        sim.step()


def test_the_schedulers_dt_is_saved_and_streamed(tmp_path):
    sim, store = ns.Scheduler(make_network(a=RateCells()), dt=0.25), tmp_path / "trace.zarr"
    sim.run(2, record="a.x", record_to=store)
    sim.save(tmp_path / "run.npz")
    loaded = ns.load(tmp_path / "run.npz")
    for trace in loaded.run(2, record="a.x", record_to=store), xarray.open_zarr(store):
        assert trace["a.x"].time.values.tolist() == [0.25, 0.5, 0.75, 1]
    loaded.network.add("b", PeriodicSpiker())
    with pytest.raises(ns.NeurosimError, match="for the scheduler"):
        loaded.step()


def test_a_store_without_time_can_be_continued(tmp_path):
    sim = ns.Scheduler(net := make_network(a=RateCells()))
    assert "time" not in sim.run(2, record="a.x", record_to=tmp_path / "trace.zarr").coords
    net.add("b", LIFCells())
    assert sim.run(2, record="a.x", record_to=tmp_path / "trace.zarr").tick.values.tolist() == [1, 2, 3, 4]
