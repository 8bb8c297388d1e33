"""Each spike is delivered once, under every combination of every=, delays and order."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import (
    LIFCells,
    PoissonSource,
    SpikeRecorder,
    SpikeSource,
    Synapses,
)
from tests.cells.components import create_recorded_network, create_slow_synapses, get_times
from tests.components import make_network, make_scheduler


@pytest.mark.parametrize("compiled", [True, False])
def test_a_slow_cells_spikes_count_once(compiled):
    net = ns.Network()
    net.add("cells", LIFCells(1, drive=30, dt=1.0), every=10)
    net.add("synapses", Synapses([[1.0]]))
    net.add("recorder", SpikeRecorder(1, dt=0.1))
    net.connect("cells.spikes", "synapses.pre")
    net.connect("synapses.x", "recorder.spikes")
    sim = ns.Scheduler(net, compiled=compiled)
    sim.run(1000)
    np.testing.assert_allclose(get_times(sim), np.arange(21, 100, 16))


@given(*[st.integers(1, 6)] * 2, st.integers(0, 7), st.lists(st.integers(0, 9), max_size=12), st.integers(0, 60))
def test_each_spike_arrives_once_at_the_readers_next_step(source_every, recorder_every, delay, steps, split):
    ticks = np.sort(steps).astype(int) * source_every
    net = create_recorded_network(SpikeSource(1, 0, ticks * 0.5), source_every, recorder_every, delay)
    sim = ns.Scheduler(net, dt=0.5)
    sim.run(split)
    sim = copy.deepcopy(sim)
    sim.run(80 - split)
    assert get_times(sim).tolist() == (np.ceil((ticks + delay) / recorder_every) * recorder_every * 0.5).tolist()


class NeighbourAccumulator(ns.Component, compiled=False):
    others: ns.Neighbours

    def __init__(self):
        self.total = np.zeros(2)

    def step(self):
        self.total += self.others


def test_a_slow_reader_gets_all_events_through_weights_and_as_neighbours():
    net = make_network(a=SpikeSource(1, 0, [0.1, 0.2, 0.7]), b=SpikeSource(1, 0, [0.3]))
    cells = net.add("cells", LIFCells(2, tau=1e12), every=5)
    accumulator = net.add("listener", NeighbourAccumulator(), every=5)
    net.connect("a.spikes", "cells.u", [[1.0], [2.0]])
    net.connect("a.spikes", "listener.others")
    net.connect("b.spikes", "listener.others")
    ns.Scheduler(net).run(11)
    np.testing.assert_allclose([cells.v, accumulator.total], [[3, 6], [3, 1]])


def test_a_delay_does_not_repeat_the_spike_that_a_source_starts_with():
    net = create_recorded_network(source := SpikeSource(1, [], []), delay=5)
    source.spikes = 1
    ns.Scheduler(net).run(20)
    assert net["recorder"].count == 1


@pytest.mark.parametrize(("every", "dt"), [(1, None), (1, 0.5), (4, None), (4, 0.02)])
def test_a_poisson_rate_does_not_depend_on_dt_or_every(every, dt):
    sim = ns.Scheduler(create_recorded_network(PoissonSource(100, rate=200, rng=0), every, 3), dt=dt)
    sim.run(ns.round_to_ticks(600, sim.dt))
    assert sim.network["recorder"].rates().mean() == pytest.approx(200, rel=0.03)
    assert sim.network["source"].dt == pytest.approx(every * (dt or 0.1))


def test_fed_spikes_in_skipped_ticks_are_rejected():
    net = ns.Network()
    recorder, sim = net.add("recorder", SpikeRecorder(1), every=2), ns.Scheduler(net)
    sim.run(inputs={"recorder.spikes": [1, 0, 1]})
    with pytest.raises(ns.NeurosimError, match="spike in tick 3"):
        sim.run(inputs={"recorder.spikes": [1, 0]})
    assert (recorder.count, sim.tick) == (2, 3)


@pytest.mark.parametrize("delay", [0, 10, 30])
def test_a_synapses_delay_counts_ticks_whatever_its_every(delay):
    sim = ns.Scheduler(create_slow_synapses(delay))
    sim.run(100)
    np.testing.assert_allclose(get_times(sim), [2 + delay * 0.1])


def test_delays_can_change_only_while_no_spike_is_in_flight():
    def get_arrival_ticks(spike_count, ticks):
        rows = np.pad([spike_count], (0, ticks - 1))
        return np.flatnonzero(sim.run(inputs={"a.pre": rows}, record="a.x")["a.x"]).tolist()

    sim = make_scheduler(synapses := Synapses([[1.0]], delay=10))
    assert get_arrival_ticks(1, 10) == []
    with pytest.raises(ns.NeurosimError, match="in flight"):
        synapses.delays = 3
    assert get_arrival_ticks(0, 1) == [0]
    synapses.delays = 3
    assert get_arrival_ticks(1, 4) == [3]
    synapses.delays = 10
    assert get_arrival_ticks(0, 20) == []


@pytest.mark.parametrize("every", [1, 3])
@pytest.mark.parametrize("delay", [0, 1, "auto"])
def test_a_random_order_delivers_each_spike_once_or_is_rejected(delay, every):
    net = ns.Network()
    net.add("source", SpikeSource(1, cells=0, times=np.arange(20) * 0.5))
    recorder = net.add("recorder", SpikeRecorder(1), every=every)
    net.connect("source.spikes", "recorder.spikes", delay=delay)
    if delay:
        ns.Scheduler(net, order="random", rng=0, compiled=False).run(100)
        expected_ticks = np.ceil((5 * np.arange(20) + 1) / every) * every
        np.testing.assert_allclose(recorder.events().time, 0.1 * expected_ticks)
    else:
        with pytest.raises(ValueError, match=r"source\.spikes feeds recorder\.spikes without a delay"):
            ns.Scheduler(net, order="random", rng=0, compiled=False)
