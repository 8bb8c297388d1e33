import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import neurosim as ns
from neurosim.spins import Hopfield, correlated_patterns, corrupt, random_patterns
from tests.spins import reference
from tests.spins.reference import MEMORIES, make_memory, zero_diagonal

seeds = st.integers(0, 2**32)
PAIRWISE = [name for name in MEMORIES if name not in ("dense", "softmax")]


def to_dense(matrix):
    return matrix.toarray() if sparse.issparse(matrix) else matrix


@pytest.mark.parametrize("name", PAIRWISE)
@given(seeds, st.integers(1, 90), st.sampled_from([0, 0.5, 1]), st.integers(0, 90))
def test_couplings_match_their_equation_for_any_split_into_store_calls(name, seed, count, similarity, split):
    x = correlated_patterns(count, 70, similarity, rng=seed)
    model = make_memory(name).store(x[:split]).store(x[split:])
    j, (expected, fields) = to_dense(model.couplings), reference.compute_couplings(name, x)
    assert np.array_equal(j, j.T) and not j.diagonal().any()
    np.testing.assert_allclose(j, expected, atol=1e-9)
    np.testing.assert_allclose(model.fields, fields, atol=1e-9)
    assert np.array_equal(model.patterns.reshape(count, -1), x)


@pytest.mark.parametrize("name", MEMORIES)
@given(seeds, st.integers(1, 40))
def test_energy_and_stability_follow_their_equation(name, seed, count):
    x, states = random_patterns(count, 70, rng=seed), random_patterns(3, 70, rng=seed + 1)
    model, energy = make_memory(name).store(x), reference.make_energy_function(name, x)
    np.testing.assert_allclose(model.energy(states), energy(states), atol=1e-9)
    assert model.stable().tolist() == [reference.compute_flip_costs(energy, s).min() > -1e-9 for s in x]


def test_periodic_edges_give_every_pixel_the_same_neighbours():
    for radius, neighbours in (1, 4), (2, 12), (3, 28), (5, 80), (8, 196):
        j = Hopfield((32, 32), "radius", radius=radius, periodic=True).store(np.ones(1024)).couplings
        assert set(np.diff(j.indptr)) == {neighbours}


def test_two_hundred_equal_int8_patterns_give_a_coupling_of_fifty():
    assert Hopfield(4).store(np.ones((200, 4), np.int8)).couplings[0, 1] == 50


@pytest.mark.parametrize("matrix", [True, False])
@given(seeds, st.sampled_from([127, 128, 129, 700, 32767, 32768, 40000]), st.sampled_from([0, 0.9, 1]))
def test_nothing_overflows_at_any_load_or_correlation(matrix, seed, count, similarity):
    x = correlated_patterns(count, 20 if count > 700 else 300, similarity, rng=seed)
    n, sums = x.shape[1], zero_diagonal(x.T.astype(float) @ x)
    model, cue = Hopfield(n, matrix=matrix).store(x[:100]).store(x[100:]), corrupt(x[0], 0.8, rng=seed)
    assert np.array_equal(np.rint(model.couplings * n), sums)
    assert np.array_equal(model.recall(cue, "sync", steps=1).states, np.sign(sums @ cue + 0.5 * cue))
    result = model.recall(cue)
    assert result.energy == pytest.approx(-result.states @ sums @ result.states / (2 * n), rel=1e-12)


def test_recall_works_at_sizes_too_large_for_a_matrix():
    x = random_patterns(20, 100_000, rng=0)
    model = Hopfield(100_000).store(x)
    for dynamics in "async", "sync":
        assert np.array_equal(model.recall(corrupt(x[:2], 0.8, rng=0), dynamics).states, x[:2])
    assert model.energy(x[0]) == pytest.approx(-(((x @ x[0]) ** 2.0).sum() / 100_000 - 20) / 2)
    with pytest.raises(MemoryError, match="matrix=False"):
        Hopfield(10**6, "storkey")


def test_stable_reports_unstable_patterns():
    model = Hopfield(5).store([[1, 1, 1, 1, 1], [1, 1, 1, 1, -1], [1, 1, 1, -1, 1]])
    assert model.stable().tolist() == [True, False, False]


def test_zeros_and_booleans_mean_minus_one():
    x = random_patterns(3, 9, rng=0)
    for patterns in x > 0, (x + 1) // 2, (x > 0).astype(np.uint8), x.astype(float).tolist(), np.asfortranarray(x):
        assert np.array_equal(Hopfield(9).store(patterns).patterns, x)


def test_the_nearest_pattern_has_the_largest_overlap():
    x, states = random_patterns(3000, 130, rng=0), random_patterns(400, 130, rng=1)
    model = Hopfield(130, "softmax").store(x)
    assert np.array_equal(model.overlaps(states), states @ x.T / 130)
    assert np.array_equal(model.nearest(states), (states @ x.T).argmax(axis=1))


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: Hopfield(3).store([[1, 2, 1]]), r"patterns\[0, 1\] is 2"),
        (lambda: Hopfield(3).store([1, 0, -1]), r"patterns\[1\] is 0"),
        (lambda: Hopfield(3).store([1, np.nan, 1]), "finite"),
        (lambda: Hopfield(3).store([[1, 1, 1], [1]]), "rectangular"),
        (lambda: Hopfield(3).recall(np.ones((3, 2))), r"shape \(3, 2\)"),
        (lambda: Hopfield(3, "heb"), "Did you mean 'hebb'"),
        (lambda: Hopfield(9, radius=2), "belongs to rule='radius'"),
        (lambda: Hopfield(9, "radius", radius=2), "image's shape"),
        (lambda: Hopfield(9, "dense").couplings, "no couplings"),
        (lambda: Hopfield(3).recall([1, 1, 1], "metropolis"), "needs a temperature"),
        (lambda: Hopfield(3).recall([1, 1, 1], temperature=1), "take none"),
        (lambda: Hopfield(3).recall([1, 1, 1], "metropolis", temperature=-1), "at least 0"),
        (lambda: Hopfield(3).recall([1, 1, 1], "metropolis", temperature=[2, 1], steps=5), "2 temperatures"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(invalid_call, message):
    with pytest.raises(ns.NeurosimError, match=message):
        invalid_call()


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint64, ">f4"])
def test_an_invalid_value_is_found_in_any_dtype_and_any_chunk_of_a_large_batch(dtype):
    cues = np.ones((40_000, 70), dtype)
    cues[0, 0], cues[-1, -1] = 0, 255
    with pytest.raises(ns.NeurosimError, match=r"cues\[39999, 69\] is 255"):
        Hopfield(70).recall(cues)


def test_zeros_and_minus_ones_are_rejected_together_across_chunks():
    cues = np.ones((40_000, 70))
    cues[0, 0], cues[-1, -1] = 0, -1
    with pytest.raises(ns.NeurosimError, match="all −1 and"):
        Hopfield(70).recall(cues)
