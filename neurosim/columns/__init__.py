"""Cortical columns: hierarchical temporal memory, from encoders to the union pooler. Every pattern is a 0/1 array."""

from neurosim.columns.builders import union_network
from neurosim.columns.classifier import NearestNeighbour
from neurosim.columns.dates import DateEncoder
from neurosim.columns.encoders import CategoryEncoder, PeriodicEncoder, ScalarEncoder
from neurosim.columns.inspection import Cell, Explanation, Segment
from neurosim.columns.likelihood import AnomalyLikelihood
from neurosim.columns.memory import TemporalMemory
from neurosim.columns.patterns import dense, random_sequences
from neurosim.columns.plots import plot_activity, plot_union_growth
from neurosim.columns.pooler import SpatialPooler
from neurosim.columns.sequence_source import Perturbation, SequencePlayer
from neurosim.columns.union import UnionPooler

__all__ = [
    "AnomalyLikelihood",
    "CategoryEncoder",
    "Cell",
    "DateEncoder",
    "Explanation",
    "NearestNeighbour",
    "PeriodicEncoder",
    "Perturbation",
    "ScalarEncoder",
    "Segment",
    "SequencePlayer",
    "SpatialPooler",
    "TemporalMemory",
    "UnionPooler",
    "dense",
    "plot_activity",
    "plot_union_growth",
    "random_sequences",
    "union_network",
]
