"""Particle tracking: a noise filter, metric learning and object condensation on a detector's hits."""

from neurosim.data.datasets.detector import simulate_event
from neurosim.data.datasets.trackml import read_event
from neurosim.tracking.condensation import condensation_loss
from neurosim.tracking.condenser import Condensate, Condenser
from neurosim.tracking.event import FEATURES, Event
from neurosim.tracking.graphs import connected_clusters, greedy_clusters, knn_graph, radius_graph
from neurosim.tracking.hinge import hinge_loss
from neurosim.tracking.losses import CondensationLoss, HingeLoss
from neurosim.tracking.models import Embedding, NoiseFilter
from neurosim.tracking.scores import (
    EdgeScores,
    FilterScores,
    RocCurve,
    TrackScores,
    edge_scores,
    filter_scores,
    match_tracks,
    roc_curve,
    track_scores,
)
from neurosim.tracking.terms import Term
from neurosim.tracking.tracker import Reconstruction, Tracker

__all__ = [
    "FEATURES",
    "Condensate",
    "CondensationLoss",
    "Condenser",
    "EdgeScores",
    "Embedding",
    "Event",
    "FilterScores",
    "HingeLoss",
    "NoiseFilter",
    "Reconstruction",
    "RocCurve",
    "Term",
    "TrackScores",
    "Tracker",
    "condensation_loss",
    "connected_clusters",
    "edge_scores",
    "filter_scores",
    "greedy_clusters",
    "hinge_loss",
    "knn_graph",
    "match_tracks",
    "radius_graph",
    "read_event",
    "roc_curve",
    "simulate_event",
    "track_scores",
]
