"""STDP and Oja's rule."""

import copy
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import (
    LIFCells,
    OjaCells,
    PoissonSource,
    SpikeRecorder,
    SpikeSource,
    STDPSynapses,
    Synapses,
)
from neurosim.testing import check_component
from tests.components import make_network, make_scheduler

STDP_PARAMETERS = {"a_plus": 0.01, "a_minus": 0.012, "tau_plus": 17.0, "tau_minus": 34.0}


def compute_weight_change(interval):
    return np.where(interval >= 0, 0.01 * np.exp(-abs(interval) / 17), -0.012 * np.exp(-abs(interval) / 34))


@pytest.mark.parametrize("delay", [0, 1, 15])
def test_the_measured_window_is_the_pair_of_exponentials_with_no_shift(delay):
    intervals = np.array([-40, -5, -0.2, -0.1, 0, 0.1, 0.2, 5, 40])
    cells = np.arange(len(intervals))
    net = make_network(
        pre=SpikeSource(9, cells, np.full(9, 50 - delay / 10)),
        teacher=SpikeSource(9, cells, 50 + intervals),
        post=LIFCells(9),
    )
    net.connect("teacher.spikes", "post.u", 30)
    synapses = STDPSynapses(0.5 * np.eye(9), delay=delay, **STDP_PARAMETERS).wire(net, "synapses", "pre", "post")
    ns.Scheduler(net).run(1000)
    np.testing.assert_allclose(synapses.matrix().diagonal() - 0.5, compute_weight_change(intervals), rtol=1e-10)


@given(st.integers(0, 10**6))
def test_every_pair_of_spikes_counts_with_the_delay_of_its_synapse(seed):
    rng = np.random.default_rng(seed)
    is_connected, delays = rng.random((3, 4)) < 0.7, rng.integers(0, 5, (3, 4))
    is_connected[0, 0] = True
    pre, post = rng.poisson(0.2, (40, 4)), rng.poisson(0.2, (40, 3))
    pre[-5:] = 0
    synapses = STDPSynapses(is_connected, delay=delays, w_min=-99, w_max=99, dt=1, **STDP_PARAMETERS)
    make_scheduler(synapses).run(inputs={"a.pre": pre, "a.post": post})
    intervals = np.subtract.outer(np.arange(40), np.arange(40))
    changes = [
        [post[:, i] @ compute_weight_change(intervals - delays[i, j]) @ pre[:, j] for j in range(4)] for i in range(3)
    ]
    np.testing.assert_allclose(synapses.matrix().toarray(), is_connected * (1 + np.array(changes)), atol=1e-12)


def test_weights_stay_within_their_bounds_and_can_start_at_zero():
    zeros = scipy.sparse.coo_array(([0.0, 0.0], ([0, 0], [0, 1])))
    synapses = STDPSynapses(zeros, a_plus=5, a_minus=5)
    make_scheduler(synapses).run(inputs={"a.pre": [[1, 0], [0, 0], [0, 1]], "a.post": [0, 1, 0]})
    assert synapses.weights.tolist() == [1, 0]
    with pytest.raises(ValueError, match=r"weight 2\.0 is outside"):
        STDPSynapses([[2.0]])
    with pytest.raises(ValueError, match="no synapse"):
        STDPSynapses(np.zeros((2, 2)))


@pytest.mark.parametrize("invalid_weight", [np.nan, np.inf])
@pytest.mark.parametrize(("port", "learn"), [("a.pre", True), ("a.pre", False), ("a.post", True)])
def test_a_non_finite_weight_stops_the_run_when_a_spike_reaches_it(invalid_weight, port, learn):
    sim = make_scheduler(synapses := STDPSynapses([[0.5]]))
    sim.step()
    synapses.weights[0] = invalid_weight
    sim.run(3)  # The weights aren't scanned, since that would cost time per synapse.
    with pytest.raises(ns.NeurosimError, match=r"NaN or infinite|a\.x"):
        sim.run(inputs={port: [1]}, learn=learn)
    with pytest.raises(ns.NeurosimError, match=r"weights\[0\] is"):
        ns.Scheduler(make_network(b=copy.deepcopy(synapses)))


def test_traces_decay_and_spikes_are_delivered_while_learning_is_off():
    sim = make_scheduler(synapses := STDPSynapses([[0.5]], dt=1, **STDP_PARAMETERS))
    sim.run(inputs={"a.post": [1]})
    assert sim.run(inputs={"a.pre": [1] * 9}, learn=False, record="a.x")["a.x"].values.ravel().tolist() == [0.5] * 9
    sim.run(inputs={"a.pre": [1]})
    assert synapses.weights[0] == pytest.approx(0.5 + compute_weight_change(-10))


@pytest.mark.parametrize("seed", range(3))
def test_ojas_rule_finds_the_first_principal_component_and_further_cells_the_next(seed):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(6, 6)))[0]
    cells = OjaCells(6, 2, learning_rate=2e-4, rng=seed)
    make_scheduler(cells).run(inputs={"a.u": rng.normal(size=(40_000, 6)) * [3, 2, 1, 1, 0.5, 0.1] @ axes})
    np.testing.assert_allclose(abs(cells.weights @ axes[:2].T), np.eye(2), atol=0.1)
    np.testing.assert_allclose(np.linalg.norm(cells.weights, axis=1), 1, atol=0.01)


def test_one_update_is_ojas_rule():
    cells, u = OjaCells(3, learning_rate=0.1, rng=0), np.array([1.0, -2.0, 0.5])
    w = cells.weights[0].copy()
    make_scheduler(cells).run(inputs={"a.u": [u]})
    np.testing.assert_allclose(cells.weights[0], w + 0.1 * (w @ u) * (u - (w @ u) * w))


def build_plastic_network():
    net = make_network(
        noise=PoissonSource(4, rate=3000, rng=0),
        timed=SpikeSource(4, [0, 3], [0.5, 6.0]),
        cells=LIFCells(4, threshold=3.0, v_reset=0.0, refractory=0.2),
        recorder=SpikeRecorder(4),
        oja=OjaCells(4, rng=0),
    )
    STDPSynapses(np.full((4, 4), 0.5), delay=np.arange(16).reshape(4, 4) % 3).wire(net, "plastic", "noise", "cells")
    Synapses(np.eye(4)[::-1], delay=4).wire(net, "fixed", "cells", "cells")
    net.connect("timed.spikes", "cells.u", 2)
    net.connect("cells.spikes", "recorder.spikes")
    net.connect("cells.v", "oja.u")
    return net


def test_a_plastic_network_satisfies_the_component_contract():
    check_component(build_plastic_network, inputs={"noise.rate": None}, ticks=30)


def test_a_checkpoint_of_format_1_continues():
    saved, reference = ns.load(Path(__file__).with_name("format1.npz")), ns.Scheduler(build_plastic_network())
    assert saved.tick == 40
    saved.run(60)
    reference.run(100)
    assert saved.network["recorder"].events().equals(reference.network["recorder"].events())
    assert saved.network["recorder"].count > 20
    for name in "plastic", "oja":
        np.testing.assert_allclose(saved.network[name].weights, reference.network[name].weights, rtol=1e-12)
