"""Spiking cells, their sources, event-driven synapses and the spike recorder."""

import numpy as np
import pytest
import scipy.sparse
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import (
    LIFCells,
    PoissonSource,
    RateCells,
    SpikeRecorder,
    SpikeSource,
    STDPSynapses,
    Synapses,
    fixed_indegree,
)
from neurosim.testing import check_component
from tests.components import make_network, make_scheduler


def record_spikes(source, ticks):
    recorder = SpikeRecorder(len(source.spikes), dt=source.dt)
    net = make_network(source=source, recorder=recorder)
    net.connect("source.spikes", "recorder.spikes")
    ns.Scheduler(net).run(ticks)
    return recorder


@pytest.mark.parametrize("dt", [0.1, 0.01])
def test_the_firing_rate_under_constant_drive_is_the_closed_form(dt):
    drive = np.array([19.99, 20.5, 25, 40, 200])
    events = record_spikes(LIFCells(5, drive=drive, dt=dt), round(400 / dt)).events()
    assert 0 not in events.cell
    for cell in range(1, 5):
        period = 2 + 20 * np.log((drive[cell] - 10) / (drive[cell] - 20))
        intervals = np.diff(events.time.values[events.cell == cell])
        assert len(intervals) > 3
        np.testing.assert_allclose(intervals, np.ceil(period / dt) * dt)  # A spike occurs at the end of its step.


def test_decay_is_exact_for_any_step_and_each_cell_has_its_own_parameters():
    tau, rest = np.array([1.0, 30.0]), np.array([-65.0, -70.0])
    cells = LIFCells(2, tau=tau, rest=rest, drive=5, threshold=[-50, -40], v_reset=-70, dt=2.5)
    make_scheduler(cells).run(3)
    np.testing.assert_allclose(cells.v, rest + 5 * (1 - np.exp(-7.5 / tau)), rtol=1e-14)


def test_input_is_discarded_while_a_cell_is_refractory():
    trace = make_scheduler(LIFCells(refractory=0.3)).run(
        inputs={"a.u": [20, 50, 50, 50, 1]}, record=["a.v", "a.spikes"]
    )
    assert trace["a.spikes"].values.ravel().tolist() == [1, 0, 0, 0, 0]
    np.testing.assert_allclose(trace["a.v"].values.ravel(), [10, 10, 10, 10, 10 * np.exp(-0.005) + 1])


@pytest.mark.parametrize("size", [7, 1001])
@pytest.mark.parametrize("mean", [0.01, 0.3, 2, 40, 100, 500])
def test_poisson_counts_have_the_poisson_distribution_and_are_independent(size, mean):
    source = PoissonSource(size, rate=mean * 1e4, rng=0)
    counts = make_scheduler(source).run(400_000 // size, record="a.spikes")["a.spikes"].values
    distribution = scipy.stats.poisson(mean)
    edges = np.unique(distribution.ppf([1e-4, 1e-3, 0.01, *np.linspace(0.1, 0.9, 9), 0.99, 0.999]))
    observed = np.bincount(np.searchsorted(edges, counts.ravel()), minlength=len(edges) + 1)
    assert scipy.stats.chisquare(observed, counts.size * np.diff([0, *distribution.cdf(edges), 1])).pvalue > 1e-4
    for first, second in (counts[1:], counts[:-1]), (counts[:, 1:], counts[:, :-1]):
        assert abs(np.corrcoef(first.ravel(), second.ravel())[0, 1]) < 0.008


@pytest.mark.parametrize("means", [[0, 0.01, 0.2], [1, 2, 1.5], [-0.0, 0.1, 5], [0.5, 30, 0], [0, 0, 0]])
def test_poisson_cells_of_unequal_rates_have_their_own_mean_and_variance(means):
    source = PoissonSource(3, rng=0)
    source.rate = np.multiply(means, 1e4)
    counts = make_scheduler(source).run(200_000, record="a.spikes")["a.spikes"].values
    np.testing.assert_allclose([counts.mean(axis=0), counts.var(axis=0)], [means, means], rtol=0.02, atol=0.001)


def test_each_poisson_cell_has_its_own_rate_which_an_edit_changes():
    source = PoissonSource(3, rate=[0, 50, 400], rng=0)
    np.testing.assert_allclose(record_spikes(source, 500_000).rates(), [0, 50, 400], rtol=0.08)
    source.rate = -1
    with pytest.raises(ValueError, match="rate must be at least 0"):
        make_scheduler(source).step()


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 69))))
def test_the_recorder_returns_the_spikes_of_a_source(spikes):
    ticks, cells = np.reshape(spikes, (-1, 2)).T
    events = record_spikes(SpikeSource(70, cells, ticks / 10), 31).events()
    assert list(zip(np.rint(events.time.values * 10), events.cell.values, strict=True)) == sorted(spikes)


def test_the_recorder_grows_without_losing_a_spike_and_plots_each():
    recorder = record_spikes(PoissonSource(40, rate=5000, rng=1), 1000)
    dense = make_scheduler(PoissonSource(40, rate=5000, rng=1)).run(1000, record="a.spikes")["a.spikes"].values
    assert recorder.count == dense.sum() > 4 * 4096
    np.testing.assert_allclose(recorder.rates(start=50), dense[500:].mean(0) * 1e4)
    times, cells = recorder.raster(cells=3).lines[0].get_data()
    assert np.bincount(cells).tolist() == dense[:, :3].sum(0).tolist()
    assert times.max() == pytest.approx(0.1 * np.flatnonzero(dense[:, :3].any(1))[-1])


@given(st.integers(0, 10**6), st.integers(1, 70), st.integers(1, 5), st.booleans(), st.booleans(), st.booleans())
def test_delivery_equals_a_dense_product_for_each_delay(
    seed, inputs, outputs, sparse, has_equal_weights, has_one_delay
):
    rng, shape = np.random.default_rng(seed), (outputs, inputs)
    weights = rng.normal(size=inputs if has_equal_weights else shape) * (rng.random(shape) < 0.6)
    delay = rng.integers(0, 6) if has_one_delay else rng.integers(0, 6, shape)
    spikes = rng.poisson(0.1, (20, inputs))
    to_matrix = scipy.sparse.coo_array if sparse else np.asarray
    synapses = Synapses(to_matrix(weights), delay=delay if has_one_delay else to_matrix(delay))
    x = make_scheduler(synapses).run(inputs={"a.pre": spikes}, record="a.x")["a.x"].values
    expected = sum(np.pad(spikes, [(d, 0), (0, 0)])[:20] @ (weights * (delay == d)).T for d in range(6))
    np.testing.assert_allclose(x, expected, atol=1e-12)
    np.testing.assert_array_equal(synapses.matrix().toarray(), weights)


@pytest.mark.parametrize("to_matrix", [scipy.sparse.coo_array, scipy.sparse.coo_matrix, scipy.sparse.csr_array])
def test_a_pair_of_cells_can_have_several_synapses_each_with_its_own_delay(to_matrix):
    def make_duplicate_entries(values):
        return to_matrix(
            (values, [1, 0, 1], [0, 3]) if to_matrix is scipy.sparse.csr_array else (values, ([0, 0, 0], [1, 0, 1]))
        )

    synapses = Synapses(make_duplicate_entries([1.0, 10.0, 2.0]), delay=make_duplicate_entries([3, 1, 2]))
    x = make_scheduler(synapses).run(inputs={"a.pre": np.pad([[1, 1]], [(0, 5), (0, 0)])}, record="a.x")["a.x"]
    assert x.values.ravel().tolist() == [0, 10, 2, 1, 0, 0]
    assert synapses.matrix().toarray().tolist() == [[10, 3]]
    with pytest.raises(ValueError, match="several entries for one pair"):
        Synapses([[1, 1]], delay=make_duplicate_entries([3, 1, 2]))


def test_a_time_divided_by_dt_is_a_delay_despite_rounding():
    assert Synapses([[1]], delay=0.3 / 0.1).delays.tolist() == [3]
    assert Synapses([[1, 1]], delay=np.array([[0.3, 0.7]]) / 0.1).delays.tolist() == [3, 7]


@pytest.mark.parametrize("delay", [1, 15])
def test_a_wired_cycle_has_exactly_the_stated_delays(delay):
    net = make_network(cells=LIFCells(2, refractory=0))
    Synapses([[0, 25], [25, 0]], delay=[[0, delay + 2], [delay, 0]]).wire(net, "synapses", "cells", "cells")
    net["cells"].v = [30, 0]
    spikes = ns.Scheduler(net).run(2 * delay + 3, record="cells.spikes")["cells.spikes"].values
    assert np.argwhere(spikes).tolist() == [[0, 0], [delay, 1], [2 * delay + 2, 0]]


def test_new_weights_take_effect_and_the_callers_matrix_is_not_modified():
    matrix = scipy.sparse.csc_array(([1.0, 1.0], [1, 0], [0, 2]), shape=(2, 1))
    sim = make_scheduler(synapses := Synapses(matrix))
    matrix.data[:] = 9
    synapses.pre = 1
    sim.step()
    assert (synapses.x.tolist(), matrix.indices.tolist()) == ([1, 1], [1, 0])
    synapses.weights = [2, 3]
    sim.step()
    assert synapses.x.tolist() == [2, 3]


def test_target_indices_may_exceed_sixteen_bits():
    synapses = Synapses(scipy.sparse.coo_array(([2.0], ([2**16], [0])), shape=(2**16 + 1, 1)))
    make_scheduler(synapses).run(inputs={"a.pre": [1]})
    assert np.flatnonzero(synapses.x).tolist() == [2**16]


def test_a_fixed_indegree_is_exact_and_uniform_over_sources():
    matrix = fixed_indegree(4000, 20, 5, weight=0.5, rng=0).toarray()
    assert set(matrix.ravel()) == {0, 0.5}
    assert set(np.count_nonzero(matrix, axis=1)) == {5}
    assert scipy.stats.chisquare(np.count_nonzero(matrix, axis=0)).pvalue > 1e-3


@pytest.mark.parametrize(
    ("make_component", "message"),
    [
        (lambda: LIFCells(tau=0), "tau must be"),
        (lambda: LIFCells(v_reset=20), "below threshold"),
        (lambda: LIFCells(3, threshold=[20, 21]), r"threshold has shape \(2,\)"),
        (lambda: PoissonSource(rate=-1), "rate must be"),
        (lambda: SpikeSource(2, [2], [1.0]), "cells has 2"),
        (lambda: SpikeSource(2, [0], [-1.0]), "time must be"),
        (lambda: SpikeSource(2, [0, 1], [1.0]), "cells and times"),
        (lambda: Synapses([[np.nan]]), r"weights\[0, 0\] is nan"),
        (lambda: Synapses([1, 2]), "matrix"),
        (lambda: Synapses([[1]], delay=1.5), "counts ticks"),
        (lambda: Synapses([[1]], delay=[[1.5]]), "counts ticks"),
        (lambda: Synapses([[1, 1]], delay=[[1, -1]]), "at least 0"),
        (lambda: Synapses([[1, 1]], delay=[[1], [1]]), r"delay has shape \(2, 1\)"),
        (lambda: Synapses([[1]], delay=10**14), "Shorten the delay"),
        (lambda: ns.Scheduler(make_network(a=LIFCells(dt=1), b=SpikeRecorder(1, dt=0.1))), "1 for a but 0.1 for b"),
        (lambda: fixed_indegree(3, 2, 3), "indegree=3 exceeds sources=2"),
        (lambda: record_spikes(SpikeSource(1, [], []), 0).rates(), "steps recorded"),
        (lambda: make_scheduler(SpikeRecorder(1)).run(inputs={"a.spikes": [0.5]}), "integer spike counts"),
    ],
)
def test_errors_name_the_invalid_argument(make_component, message):
    with pytest.raises(ns.NeurosimError, match=message):
        make_component()


def test_a_failed_wire_call_leaves_the_network_unchanged():
    net = make_network(a=LIFCells(2), b=LIFCells(3))
    with pytest.raises(ValueError, match=r"a\.spikes has shape \(2,\).*\(2, 3\)"):
        Synapses(np.ones((2, 3))).wire(net, "synapses", "a", "b")
    assert (list(net), net.connections) == (["a", "b"], [])


@pytest.mark.parametrize(
    ("make_component", "field", "value"),
    [
        (lambda: LIFCells(3), "u", np.zeros(2)),
        (lambda: LIFCells(3), "tau", np.ones(2)),
        (lambda: PoissonSource(3), "spikes", np.zeros(2)),
        (lambda: SpikeRecorder(3), "spikes", np.zeros(9)),
        (lambda: Synapses(np.eye(3)), "x", np.zeros(2)),
        (lambda: Synapses(np.eye(3)), "pre", np.zeros(9)),
        (lambda: Synapses(np.eye(3)), "weights", np.zeros(2)),
        (lambda: Synapses(np.eye(3)), "targets", [0, 1, -1]),
        (lambda: Synapses(np.eye(3)), "delays", [4]),
    ],
)
def test_an_edit_that_would_overrun_is_rejected(make_component, field, value):
    sim = make_scheduler(component := make_component())
    setattr(component, field, value)
    with pytest.raises(ns.NeurosimError):
        sim.step()


@pytest.mark.parametrize(
    ("make_component", "inputs"),
    [
        (lambda: LIFCells(5, threshold=1.0, v_reset=0.0, refractory=0.2), {}),
        (lambda: PoissonSource(300, rate=2e4, rng=0), {"rate": None}),
        (lambda: SpikeSource(3, [0, 2, 2], [0.0, 0.3, 0.9]), {}),
        (lambda: Synapses([[1, 2], [1, 0]], delay=[[1, 3], [1, 0]]), {}),
        (lambda: SpikeRecorder(3), {"spikes": np.arange(36).reshape(12, 3) % 4}),
    ],
)
def test_each_component_satisfies_the_component_contract(make_component, inputs):
    check_component(make_component, inputs=inputs)


@pytest.mark.parametrize(
    ("make_component", "field", "value"),
    [
        (lambda: LIFCells(2), "tau", -1.0),
        (lambda: LIFCells(2), "refractory", [1, -1]),
        (lambda: PoissonSource(2), "dt", 0.0),
        (lambda: STDPSynapses([[0.5]]), "tau_minus", 0.0),
        (RateCells, "rate", 1.5),
    ],
)
def test_assigning_a_parameter_out_of_range_is_rejected(make_component, field, value):
    component = make_component()
    before = getattr(component, field)
    with pytest.raises(ns.NeurosimError, match=field):
        setattr(component, field, value)
    assert getattr(component, field) == before
