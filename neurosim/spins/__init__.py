"""Ising spins, and Hopfield memories from Hebb's rule to dense associative memories."""

from neurosim.data.patterns import read_images, read_patterns
from neurosim.spins import theory
from neurosim.spins.cued import CuedSpins
from neurosim.spins.hopfield import Hopfield
from neurosim.spins.ising import Ising
from neurosim.spins.model import Recall
from neurosim.spins.patterns import correlated_patterns, corrupt, overlap, prototypes, random_patterns
from neurosim.spins.population import Spins
from neurosim.spins.spin import Spin

__all__ = [
    "CuedSpins",
    "Hopfield",
    "Ising",
    "Recall",
    "Spin",
    "Spins",
    "correlated_patterns",
    "corrupt",
    "overlap",
    "prototypes",
    "random_patterns",
    "read_images",
    "read_patterns",
    "theory",
]
