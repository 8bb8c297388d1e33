"""Helices, the trainable stages, and the contract of their components."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import neurosim as ns
from neurosim import tracking
from neurosim.data.datasets.detector import BENDING
from neurosim.layers import Constraint, check_gradients
from neurosim.testing import check_component
from neurosim.tracking import Event, Tracker, simulate_event

TRUTH = ["particle_id", "pt", "eta"]


@pytest.fixture(scope="module")
def train_event():
    return Event(simulate_event(600, rng=0))


@pytest.fixture(scope="module")
def unseen_event():
    return Event(simulate_event(400, rng=1))


@pytest.fixture(scope="module")
def tracker(train_event):
    return Tracker(rng=0).fit(train_event, steps=150)


def test_exact_helices_are_recovered():
    event = Event(simulate_event(200, blur=0, rng=2), min_pt=0.3)
    result, truth = event.geometry[event.interest], event.hits[event.interest]
    exact = np.isclose(BENDING / abs(result["curvature"]), truth["pt"]) & (abs(result["eta0"] - truth["eta"]) < 1e-3)
    assert exact.mean() > 0.99


@pytest.mark.parametrize("change", [lambda h: h.assign(z=-h["z"]), lambda h: h.assign(x=-h["y"], y=h["x"])])
def test_features_are_invariant_under_reflection_and_rotation(unseen_event, change):
    assert list(unseen_event.features) == [name for group in tracking.FEATURES.values() for name in group]
    assert (
        np.isclose(Event(change(unseen_event.hits)).features, unseen_event.features, atol=1e-4).all(axis=1).mean()
        > 0.99
    )


def test_wedges_and_splits_partition_the_hits(unseen_event):
    for subsets in unseen_event.wedges(500), unseen_event.split(0.25):
        assert sorted(np.concatenate([subset.hits["hit_id"] for subset in subsets])) == sorted(
            unseen_event.hits["hit_id"]
        )
    assert max(map(len, unseen_event.wedges(500))) <= 500
    assert len(unseen_event.split(0.25)[1]) / len(unseen_event) == pytest.approx(0.25, abs=0.07)


def test_a_saved_tracker_finds_the_same_tracks_without_truth(tracker, unseen_event, tmp_path):
    result = tracker.reconstruct(unseen_event)
    assert tracking.track_scores(result.labels, unseen_event.particle_id, unseen_event.interest).double_majority > 0.9
    assert np.bincount(result.labels + 1)[1:].tolist() == result.tracks["hits"].tolist()
    centres = unseen_event.hits.set_index("hit_id").loc[result.tracks["hit_id"]]
    assert np.median(abs(result.tracks["pt"].to_numpy() / centres["pt"] - 1)) < 0.1
    ns.save(tracker, tmp_path / "tracker.npz")
    assert (tmp_path / "tracker.npz").stat().st_size < 300_000
    hits_without_truth = unseen_event.hits.drop(columns=TRUTH)
    reloaded_result = ns.load(tmp_path / "tracker.npz").reconstruct(hits_without_truth)
    np.testing.assert_array_equal(reloaded_result.labels, result.labels)
    pd.testing.assert_frame_equal(reloaded_result.tracks, result.tracks)
    pd.testing.assert_frame_equal(hits_without_truth, unseen_event.hits.drop(columns=TRUTH))


def test_training_is_independent_of_the_thread_count(train_event):
    weights = []
    for thread_count in 1, 2:
        with ns.threads(thread_count):
            weights.append(Tracker(rng=0).fit(train_event.hits, steps=5).condenser.edge_mlp.W)
    np.testing.assert_array_equal(*weights)


def test_the_order_of_the_hits_does_not_matter(tracker, unseen_event):
    order = np.random.default_rng(0).permutation(len(unseen_event))
    hits_without_truth = unseen_event.hits.iloc[order].drop(columns=TRUTH).assign(hit_id=np.arange(len(unseen_event)))
    before = tracker.reconstruct(unseen_event).labels[order]
    after = tracker.reconstruct(hits_without_truth).labels
    np.testing.assert_array_equal(before < 0, after < 0)
    np.testing.assert_array_equal(pd.factorize(before)[0], pd.factorize(after)[0])


def test_noise_needs_no_momentum_and_reconstruction_accepts_incomplete_truth(tracker, unseen_event):
    blank_noise_hits = unseen_event.hits.assign(
        **unseen_event.hits[["pt", "eta"]].where(unseen_event.hits["particle_id"] > 0)
    )
    np.testing.assert_array_equal(Event(blank_noise_hits).interest, unseen_event.interest)
    partial = Event(unseen_event.hits.drop(columns="pt"))
    np.testing.assert_array_equal(tracker.reconstruct(partial).labels, tracker.reconstruct(unseen_event).labels)
    with pytest.raises(ns.NeurosimError, match="no column 'pt'"):
        Tracker().fit(partial)


def test_a_slice_of_an_event_keeps_its_features_and_interest(unseen_event):
    np.testing.assert_array_equal(unseen_event[5:50].features, unseen_event.features[5:50])
    np.testing.assert_array_equal(unseen_event[5:50].interest, unseen_event.interest[5:50])


@pytest.mark.parametrize("hits", [1, 2, 5])
@pytest.mark.parametrize("settings", [{}, {"threshold": 1}, {"threshold": 0, "clustering": "connected"}])
def test_a_few_unrelated_hits_give_no_track(tracker, unseen_event, hits, settings, monkeypatch):
    for name, value in settings.items():
        monkeypatch.setattr(tracker, name, value)
    result = tracker.reconstruct(unseen_event.hits[:hits])
    assert result.labels.tolist() == [-1] * hits
    assert result.tracks.empty


def test_a_format_1_tracker_still_finds_tracks(unseen_event):
    labels = ns.load(Path(__file__).parent / "format_1.npz").reconstruct(unseen_event).labels
    assert tracking.track_scores(labels, unseen_event.particle_id, unseen_event.interest).perfect > 0.9


def test_a_tracker_from_the_simulator_finds_real_tracks(tracker, data_directory):
    event = Event(tracking.read_event(data_directory / "trackml", 1))
    scores = tracking.track_scores(tracker.reconstruct(event).labels, event.particle_id, event.interest)
    assert scores.double_majority > 0.7


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda hits: Tracker().reconstruct(hits), "not been trained"),
        (lambda hits: Tracker().fit(hits.drop(columns=TRUTH)), "no column 'particle_id'"),
        (lambda hits: Tracker().fit(hits.assign(pt=0.1)), "no particle of interest"),
        (lambda hits: Tracker(clustering="dbscan"), "clustering can't be"),
        (lambda hits: Event(hits.drop(columns="nv")), "no column 'nv'"),
        (lambda hits: Event(hits.assign(z=np.nan)), r"z\[0\] is nan"),
        (lambda hits: Event(hits.assign(x=hits["x"] / 1000, y=hits["y"] / 1000)), "Lengths are in mm"),
        (lambda hits: Event(hits.assign(**hits[["x", "y", "z"]] / 10)), "Lengths are in mm"),
        (lambda hits: Event(hits.assign(**hits[["x", "y", "z"]] * 1000)), "Lengths are in mm"),
        (lambda hits: Event(hits.replace({"particle_id": {0: -1}})), "noise must have the id 0"),
        (lambda hits: tracking.track_scores([0, 0, 0], [-1, -1, -1]), "noise must have the id 0"),
        (lambda hits: Event(pd.concat([hits, hits])), "several events as a list"),
        (lambda hits: Event(hits.assign(volume_id=13)), "pixel detector"),
        (lambda hits: Event(hits[:0]), "needs hits"),
        (lambda hits: Event("hits.csv"), "must be a DataFrame"),
        (lambda hits: tracking.NoiseFilter(features=["helices"]), "Did you mean 'helix'"),
        (lambda hits: tracking.Embedding().fit(hits, weights={"repulsion": 1}), "repulsive"),
    ],
)
def test_invalid_arguments_raise_descriptive_errors(unseen_event, invalid_call, message):
    with pytest.raises(ns.NeurosimError, match=message):
        invalid_call(unseen_event.hits)


@pytest.mark.parametrize("epsilon", [0.1, 0.4])
def test_a_constraint_holds_the_repulsive_term(train_event, epsilon):
    options = {
        "constraints": {"repulsive": Constraint("equal", epsilon, damping=0.2)},
        "multiplier_learning_rate": 0.005,
    }
    net = tracking.Embedding(rng=0).network(train_event, steps=400, learning_rate=0.02, **options)
    trace = ns.Scheduler(net).run(400, record="loss.repulsive")
    assert trace["loss.repulsive"][-60:].mean() == pytest.approx(epsilon, rel=0.1)


def test_fit_reinitialises_and_partial_fit_continues(train_event):
    model = tracking.NoiseFilter(rng=0).fit(train_event, steps=30)
    trained = model.mlp.b.copy()
    with pytest.raises(ns.NeurosimError, match="learning_rate"):
        model.fit(train_event, learning_rate=-1)
    np.testing.assert_array_equal(model.partial_fit(train_event, steps=1, learning_rate=0).mlp.b, trained)
    assert model.trained
    assert not model.fit(train_event, steps=1, learning_rate=0).trained


def create_dense_embedding():
    """A few tracks, in an embedding so small that they repel each other."""
    embedding = tracking.Embedding(hidden=[4], rng=0)
    embedding.placement.W -= 3
    return Event(simulate_event(12, noise=0.2, rng=4), min_pt=0.4), embedding


def build_embedding_network():
    event, embedding = create_dense_embedding()
    return embedding.network(event, steps=20, constraints={"repulsive": Constraint("max", 0.01)}, wedge=60)


def build_condenser_network():
    event, embedding = create_dense_embedding()
    condenser = tracking.Condenser(embedding, hidden=[4], messages=2, rng=0)
    return condenser.network(event, steps=20, constraints={"coward": Constraint("max", 0.1)}, wedge=60)


@pytest.mark.parametrize("factory", [build_embedding_network, build_condenser_network])
def test_component_contract(factory):
    check_component(factory, ticks=4)


def test_the_loss_components_give_the_functions_terms():
    rng = np.random.default_rng(0)
    x = rng.normal(0, 0.5, (9, 2))
    beta = rng.uniform(0.1, 0.9, (9, 1))
    ids = 2**60 + rng.integers(0, 3, (9, 1))
    loss = tracking.CondensationLoss(2, batch=9)
    check_gradients(loss, {"u": x, "beta": beta, "object_id": ids})
    loss.u, loss.beta, loss.object_id, loss.rows = x, beta, ids, 7
    (net := ns.Network()).add("loss", loss)
    ns.Scheduler(net).step()
    terms = tracking.condensation_loss(x[:7], beta[:7, 0], ids[:7, 0])
    assert [getattr(loss, name) for name in terms] == [term.value for term in terms.values()]
    np.testing.assert_allclose(loss.grad_u, np.pad(sum(term.grad_x for term in terms.values()), ((0, 2), (0, 0))))
