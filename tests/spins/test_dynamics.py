import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse, stats

import neurosim as ns
from neurosim.spins import Hopfield, Ising, corrupt, overlap, random_patterns, theory
from neurosim.spins.sweep_sampling import SHUFFLED, draw_sweep
from tests.spins import reference
from tests.spins.reference import MEMORIES, compute_boltzmann_distance, make_memory, make_spin_glass, zero_diagonal

seeds = st.integers(0, 2**32)


@pytest.mark.parametrize("name", MEMORIES)
@given(seeds, st.integers(1, 30))
def test_asynchronous_updates_lower_the_energy_to_a_local_minimum(name, seed, count):
    x, cue = random_patterns(count, 70, rng=seed), random_patterns(1, 70, rng=seed + 1)[0]
    model, energy = make_memory(name).store(x), reference.make_energy_function(name, x)
    result = model.recall(cue, rng=seed)
    trajectory = [model.recall(cue, steps=k, rng=seed).states for k in range(result.steps + 1)]
    assert (np.diff(energy(np.array(trajectory))) <= 1e-9).all()
    assert result.converged and reference.compute_flip_costs(energy, result.states).min() > -1e-9
    assert result.energy == pytest.approx(energy(result.states), abs=1e-9)


@pytest.mark.parametrize("name", MEMORIES)
@given(seeds, st.integers(1, 30))
def test_one_sweep_of_the_sign_rule_matches_plain_numpy(name, seed, count):
    x, cue = random_patterns(count, 70, rng=seed), random_patterns(1, 70, rng=seed + 1)[0]
    model, energy, s = make_memory(name).store(x), reference.make_energy_function(name, x), cue.copy()
    for i in range(70):
        s[i] *= -1 if reference.compute_flip_costs(energy, s)[i] < -1e-10 else 1
    assert np.array_equal(model.recall(cue, order="sequential", steps=1).states, s)
    weights = np.exp(0.3 * x @ cue)
    costs = cue * (weights @ x) / weights.sum() if name == "softmax" else reference.compute_flip_costs(energy, cue)
    assert np.array_equal(model.recall(cue, "sync", steps=1).states, np.where(costs < -1e-12, -cue, cue))


@given(seeds, st.integers(1, 80), st.sampled_from(["async", "sync", "metropolis"]))
def test_hebb_gives_equal_results_with_and_without_a_matrix(seed, count, dynamics):
    x = random_patterns(count, 300, rng=seed)
    options = {"temperature": 0.5, "steps": 5} if dynamics == "metropolis" else {}
    cues = corrupt(x[:3], 0.7, rng=seed)
    a, b = (Hopfield(300, rng=seed, matrix=m).store(x).recall(cues, dynamics, **options) for m in (True, False))
    assert np.array_equal(a.states, b.states) and np.array_equal(a.steps, b.steps)


def test_a_two_cycle_is_reported():
    result = Hopfield(2).store([1, -1]).recall([[-1, -1], [1, -1]], "sync")
    assert result.cycling.tolist() == [True, False] and result.converged.tolist() == [False, True]
    assert Ising([[0, -1], [-1, 0]]).recall([-1, -1], "sync").cycling


@given(seeds)
def test_synchronous_updates_end_in_a_fixed_point_or_a_two_cycle(seed):
    x, cues = random_patterns(30, 130, rng=seed), random_patterns(10, 130, rng=seed + 1)
    result, sums = Hopfield(130).store(x).recall(cues, "sync"), zero_diagonal(x.T @ x)
    after_one_sweep = np.sign(result.states @ sums + 0.5 * result.states)
    assert np.array_equal(np.sign(after_one_sweep @ sums + 0.5 * after_one_sweep), result.states)
    assert np.array_equal(result.converged, (after_one_sweep == result.states).all(axis=1))
    assert np.array_equal(result.cycling, ~result.converged)


def test_a_field_within_rounding_error_of_zero_flips_no_spin():
    star = np.zeros((4, 4))
    star[0, 1:] = star[1:, 0] = 0.1 * np.pi, 0.25 * np.pi, -0.35 * np.pi
    for centre in 1, -1:
        assert Ising(star, [0, 9, 9, 9]).is_stable([centre, 1, 1, 1])


def test_recall_keeps_the_cues_and_their_shape():
    x = random_patterns(2, (8, 8), rng=0).astype(np.int8)
    cues = corrupt(np.stack([x] * 3), 0.9, rng=0).astype(np.int8)
    original_cues, model = cues.copy(), Hopfield((8, 8)).store(x)
    result = model.recall(cues)
    assert np.array_equal(cues, original_cues) and (result.states == x).all() and result.converged.shape == (3, 2)
    assert model.recall(cues[:0]).states.shape == (0, 2, 8, 8)


def test_splitting_a_recall_into_blocks_does_not_change_the_result(monkeypatch):
    x = random_patterns(9, 70, rng=0)
    model = Hopfield(70).store(x)
    expected = model.recall(x, "metropolis", temperature=np.linspace(2, 0.5, 30), rng=0)
    monkeypatch.setattr("neurosim.spins.relaxation._CALL_NANOSECONDS", 1200.0)
    assert np.array_equal(
        model.recall(x, "metropolis", temperature=np.linspace(2, 0.5, 30), rng=0).states, expected.states
    )


@pytest.mark.parametrize("order", ["random", "shuffled", "sequential"])
@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_metropolis_samples_the_boltzmann_distribution(order, convert):
    j, b = make_spin_glass(4, 0)
    result = Ising(convert(j), b, rng=0).recall(
        np.ones((20_000, 4)), "metropolis", temperature=1.5, order=order, steps=40
    )
    assert compute_boltzmann_distance(result.states, lambda s: -0.5 * ((s @ j) * s).sum(axis=1) - s @ b, 1.5) < 0.02


@pytest.mark.parametrize("order", ["random", "sequential"])
@pytest.mark.parametrize("name", MEMORIES)
def test_metropolis_samples_the_energy_of_every_rule(name, order):
    x = np.array([[1, 1, -1, 1], [1, -1, -1, -1]])
    model = make_memory(name, (2, 2)).store(x)
    result = model.recall(np.ones((20_000, 4)), "metropolis", temperature=0.9, steps=40, order=order)
    assert compute_boltzmann_distance(result.states, reference.make_energy_function(name, x, (2, 2)), 0.9) < 0.02


@pytest.mark.parametrize("order", ["random", "shuffled", "sequential"])
def test_free_spins_do_not_flip_in_lockstep(order):
    result = Ising(np.zeros((2, 2)), rng=0).recall(np.ones((10_000, 2)), "metropolis", temperature=1, order=order)
    assert abs(result.states.mean()) < 0.03 and abs(result.states.prod(axis=1).mean()) < 0.04


def test_a_sweep_draws_a_permutation_and_exponential_thresholds():
    n = 100_001
    words, sites, thresholds = np.empty(n + 1, np.uint32), np.empty(n, np.uint32), np.empty(n + 1)
    draw_sweep(7, SHUFFLED, 2.0, words, sites, thresholds)
    assert np.array_equal(np.sort(sites), np.arange(n)) and abs(stats.pearsonr(sites, np.arange(n))[0]) < 0.02
    np.testing.assert_allclose(thresholds / 2, -np.log((words + 0.5) / 2**32), atol=2e-6)
    assert stats.kstest(thresholds / 2, "expon").pvalue > 0.001


def test_annealing_finds_the_ground_state_that_a_quench_misses():
    model = Ising(*make_spin_glass(14, 1), rng=0)
    ground, starts = model.energy(reference.list_all_states(14)).min(), random_patterns(200, 14, rng=0)
    annealed = model.recall(starts, "metropolis", temperature=np.geomspace(4, 0.1, 500))
    assert np.isclose(annealed.energy, ground).mean() > np.isclose(model.recall(starts).energy, ground).mean() + 0.3


@pytest.mark.parametrize("order", ["random", "sequential"])
def test_a_square_lattice_has_onsagers_magnetisation(order):
    model = Ising.from_networkx(nx.grid_2d_graph(32, 32, periodic=True), rng=0)
    states = model.recall(np.ones((60, 1024)), "metropolis", temperature=2.0, order=order).states
    assert states.mean() == pytest.approx((1 - np.sinh(1) ** -4) ** (1 / 8), abs=0.012)


def test_a_graph_gives_its_weights_and_fields():
    graph = nx.Graph([("b", "a", {"weight": -2}), ("a", "c")])
    graph.nodes["c"]["field"] = 0.5
    model = Ising.from_networkx(graph)
    assert model.couplings.toarray().tolist() == [[0, -2, 0], [-2, 0, 1], [0, 1, 0]]
    assert model.fields.tolist() == [0, 0, 0.5]
    assert Ising.from_networkx(nx.empty_graph(2)).couplings.nnz == 0


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
@pytest.mark.parametrize(
    ("couplings", "message"),
    [([[0, 1], [0, 0]], "symmetric"), ([[0, 1], [1, 2]], "spin 1"), ([[0, 1]], "square"), ([[np.inf]], "finite")],
)
def test_invalid_couplings_are_rejected(convert, couplings, message):
    with pytest.raises(ns.NeurosimError, match=message):
        Ising(convert(couplings))


def test_the_theory_gives_the_published_figures():
    assert theory.critical_load() == pytest.approx(0.137906, abs=1e-6)
    assert theory.retrieval_overlap(theory.critical_load()) == pytest.approx(0.9674, abs=1e-4)
    loads = [theory.critical_load(t) for t in (0.2, 0.4, 0.6, 0.8, 1)]
    assert loads == pytest.approx([0.123, 0.081, 0.039, 0.010, 0], abs=1e-3)
    assert theory.retrieval_overlap(0.139) == 0


@given(st.floats(0, 0.99), st.floats(0, 1))
def test_the_retrieval_overlap_is_below_that_of_a_ferromagnet(temperature, fraction):
    zero_load_overlap = theory.retrieval_overlap(0, temperature)
    assert zero_load_overlap == pytest.approx(np.tanh(zero_load_overlap / max(temperature, 1e-9)), abs=1e-6)
    assert (
        0
        < theory.retrieval_overlap(fraction * theory.critical_load(temperature), temperature)
        <= zero_load_overlap + 1e-9
    )


def test_a_large_memory_follows_the_theory():
    x = random_patterns(100, 2000, rng=0)
    model, cues = Hopfield(2000, rng=0).store(x), corrupt(x, 0.6, rng=0)
    thermal_states = model.recall(x[:40], "metropolis", temperature=0.3).states
    assert overlap(thermal_states, x[:40]).mean() == pytest.approx(theory.retrieval_overlap(0.05, 0.3), abs=0.005)
    after_one_sweep = model.recall(cues, "sync", steps=1).states
    assert overlap(after_one_sweep, x).mean() == pytest.approx(theory.one_step_overlap(0.2, 0.05), abs=0.02)


@given(seeds, st.sampled_from([np.array, sparse.csr_array]), st.floats(0, 6))
def test_the_block_sweep_of_integer_fields_skips_no_flip(seed, convert, temperature):
    j, b = (np.rint(values) for values in make_spin_glass(37, seed))
    integer_model, float_model = Ising(convert(j), b / 2), Ising(convert(j), b / 2)
    float_model.energy_function.set_exact_couplings(float_model.energy_function.J.astype(float))
    options = {"temperature": temperature, "order": "sequential", "steps": 3, "rng": seed}
    starts = random_patterns(4, 37, rng=seed)
    assert np.array_equal(
        *(model.recall(starts, "metropolis", **options).states for model in (integer_model, float_model))
    )


@pytest.mark.parametrize("name", MEMORIES)
def test_an_empty_memory_flips_no_spin(name):
    cue = random_patterns(1, 70, rng=0)[0]
    for dynamics in "async", "sync":
        result = make_memory(name).recall(cue, dynamics)
        assert np.array_equal(result.states, cue) and result.converged and result.energy == 0


@pytest.mark.parametrize("convert", [np.array, sparse.csr_array])
def test_a_field_that_cancels_the_couplings_is_a_tie(convert):
    star = nx.to_numpy_array(nx.star_graph(3))
    for coupling, field in (0.1, 0.3), (0.7, 2.1), (1 / 49, 3 / 49):
        model = Ising(convert(coupling * star), [-field, 9, 9, 9])
        assert model.is_stable([[1, 1, 1, 1], [-1, 1, 1, 1]]).all()


@pytest.mark.parametrize("order", ["random", "shuffled", "sequential"])
def test_metropolis_samples_the_boltzmann_distribution_with_many_zero_cost_flips(order):
    ring = nx.to_numpy_array(nx.cycle_graph(4))
    result = Ising(ring, rng=0).recall(np.ones((20_000, 4)), "metropolis", temperature=2, order=order, steps=40)
    assert compute_boltzmann_distance(result.states, lambda s: -0.5 * ((s @ ring) * s).sum(axis=1), 2) < 0.02
