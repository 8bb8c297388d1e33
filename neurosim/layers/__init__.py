"""Trainable graphs, constrained optimisation, and the theory of learning under synaptic failure."""

from neurosim.layers import analysis, theory
from neurosim.layers.builders import chain, supervised
from neurosim.layers.dense import MLP, Activation, Dense
from neurosim.layers.gradient_check import GradientError, check_gradients
from neurosim.layers.layer import Batched, Layer
from neurosim.layers.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from neurosim.layers.mean_field import MeanFieldNetwork
from neurosim.layers.minimisation import Solution, minimize
from neurosim.layers.multipliers import Constraint, Multipliers
from neurosim.layers.optimiser_base import Optimiser
from neurosim.layers.optimisers import SGD, Adam
from neurosim.layers.sources import Minibatches, Parameter

__all__ = [
    "MLP",
    "SGD",
    "Activation",
    "Adam",
    "Batched",
    "BinaryCrossEntropy",
    "Constraint",
    "CrossEntropy",
    "Dense",
    "GradientError",
    "Layer",
    "Loss",
    "MeanFieldNetwork",
    "Minibatches",
    "Multipliers",
    "Optimiser",
    "Parameter",
    "Solution",
    "SquaredError",
    "analysis",
    "chain",
    "check_gradients",
    "minimize",
    "supervised",
    "theory",
]
