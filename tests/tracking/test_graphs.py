"""Graphs and clusters against dense distance matrices, and scores against small examples."""

from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist
from sklearn.metrics import roc_auc_score

import neurosim as ns
from neurosim import tracking
from tests.tracking.test_losses import random_hits

radii = st.sampled_from([0.1, 1.0, 2.5])


def sort_pairs(edges):
    return sorted(map(tuple, edges.tolist()))


@given(random_hits, radii, st.sampled_from([None, 1, 4]), st.booleans())
def test_graphs_hold_the_nearest_points_within_the_radius(data, radius, max_neighbours, outlier):
    x, _, ids = data
    x[0] += 1e12 * outlier
    d = cdist(x, x) + np.diag(np.full(len(x), np.inf))
    near = (d < radius) & (d.argsort(axis=1).argsort(axis=1) < (max_neighbours or len(x)))
    assert sort_pairs(tracking.radius_graph(x, radius, max_neighbours=max_neighbours)) == sort_pairs(np.argwhere(near))
    assert sort_pairs(tracking.knn_graph(x, max_neighbours or 999, radius=radius)) == sort_pairs(np.argwhere(near))
    masked_edges = tracking.radius_graph(x, radius, max_neighbours=max_neighbours, sources=ids > 3)
    assert sort_pairs(masked_edges) == sort_pairs(np.argwhere(near & (ids > 3)[:, None]))


@pytest.mark.parametrize(
    "graph", [lambda x: tracking.knn_graph(x, 3), lambda x: tracking.radius_graph(x, max_neighbours=3)]
)
def test_copies_of_a_point_are_not_their_own_neighbours(graph):
    edges = graph(np.ones((50, 2)))
    assert len(set(sort_pairs(edges))) == 150
    assert (edges[:, 0] != edges[:, 1]).all()
    assert graph(np.ones((0, 2))).shape == graph(np.ones((1, 2))).shape == (0, 2)


@pytest.mark.parametrize("radius", [1e-7, 0.2])
def test_a_large_graph_with_one_dense_cluster_is_exact(radius):
    x = np.random.default_rng(0).normal(size=(20_000, 3))
    x[:100] *= 1e-8
    with ns.threads(2):
        edges = tracking.radius_graph(x, radius, max_neighbours=None)
    undirected_pairs = KDTree(x).query_pairs(radius, output_type="ndarray")
    assert (np.diff(edges[:, 0]) >= 0).all()
    np.testing.assert_array_equal(
        np.sort(edges @ [len(x), 1]), np.sort(np.r_[undirected_pairs, undirected_pairs[:, ::-1]] @ [len(x), 1])
    )


def test_the_largest_floats_do_not_overflow():
    x = np.repeat([[-1.7e308] * 3, [0] * 3, [1.7e308] * 3], 2, axis=0)
    assert sort_pairs(tracking.radius_graph(x)) == [(i, i ^ 1) for i in range(6)]


def test_a_graph_that_exceeds_the_free_memory_is_rejected():
    with pytest.raises(MemoryError, match="max_neighbours"):
        tracking.radius_graph(np.zeros((300_000, 1)))


def test_a_dense_cluster_keeps_every_edge_by_default():
    assert len(tracking.radius_graph(np.zeros((300, 1)))) == 300 * 299


@given(random_hits, radii)
def test_clusters_equal_their_definitions(data, radius):
    x, beta, _ = data
    near, labels = cdist(x, x) < radius, np.full(len(x), -1)
    np.testing.assert_array_equal(tracking.connected_clusters(x, radius), connected_components(near)[1])
    for i in np.argsort(-beta):
        if labels[i] < 0 and beta[i] >= 0.3:
            labels[near[i] & (labels < 0)] = i
    np.testing.assert_array_equal(tracking.greedy_clusters(x, beta, radius, min_beta=0.3), labels)


def test_edge_scores_count_directed_edges_from_hits_of_interest():
    ids = np.array([1, 1, 1, 2, 2, 0, 0])
    edges = [[0, 1], [0, 1], [1, 0], [2, 2], [0, 3], [3, 4], [5, 6], [1, 5]]
    assert astuple(tracking.edge_scores(edges, ids, ids == 1)) == (2 / 6, 2 / 4)
    assert astuple(tracking.edge_scores(edges, ids)) == (3 / 8, 3 / 5)
    with pytest.raises(ns.NeurosimError, match="rows below 7"):
        tracking.edge_scores([[0, 7]], ids)


def test_track_scores_follow_their_definitions():
    clusters = [[1, 1, 1], [2, 2, 2, 0], [3, 3, 3], [3, 3, 3], [4, 4], [5, 5, 5], [0, 0, 4], [6, 6, 6, 6, 2]]
    ids = np.concatenate(clusters)
    labels = np.repeat(np.arange(8), [len(cluster) for cluster in clusters])
    large_ids = np.where(ids, ids + 2**60, 0)
    assert astuple(tracking.track_scores(labels, large_ids, ids != 5)) == (3 / 5, 1 / 5, 4 / 5)
    assert tracking.match_tracks(labels, large_ids, ids != 5)["particle_id"].sub(2**60).tolist() == [1, 2, 3, 3, 6]
    assert astuple(tracking.track_scores(np.full(len(ids), -1), ids)) == (0, 0, 0)


def test_filter_scores_handle_ties():
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 4, 500)
    probability = np.round(rng.random(500) * 0.7 + 0.3 * (ids > 0), 1)
    assert tracking.filter_scores(probability, ids).auc == pytest.approx(roc_auc_score(ids > 0, probability))
    assert astuple(tracking.filter_scores(np.ones(500), ids)) == (np.mean(ids > 0), 1, 0, 0.5)
