"""The component contract, and a stored checkpoint."""

from pathlib import Path

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers
from neurosim.layers import theory
from neurosim.testing import check_component
from tests.layers.test_multipliers import build_interval_problem
from tests.layers.test_training import INPUTS, LABELS, build_classifier

TARGET = theory.hierarchy_target()


def build_dropconnect_network():
    stack = [
        layers.Dense(2, 3, q=0.7, rng=0),
        layers.Activation(3, activation="tanh"),
        layers.Dense(3, 2, activation="logistic", rng=1),
    ]
    optimiser = layers.SGD(learning_rate=0.1, momentum=0.5, schedule="cosine", steps=30, clip=1)
    return layers.supervised(stack, INPUTS, LABELS, loss="cross_entropy", optimiser=optimiser, batch=50, rng=0)


def build_regression():
    return layers.supervised(layers.Dense(2, 2, rng=0), INPUTS, INPUTS, optimiser=layers.SGD(), rng=0)


def build_constrained_network():
    net = build_interval_problem([5.0, 3.0])
    net.add("optimiser", layers.SGD("p.x", learning_rate=0.05))
    return net


def build_mean_field(eigenbasis=None):
    start = theory.random_start(TARGET, 5, rng=0)
    return layers.MeanFieldNetwork(start.W, start.a, TARGET, cov=np.eye(7) + 0.2, eigenbasis=eigenbasis)


@pytest.mark.parametrize(
    "factory",
    [build_classifier, build_dropconnect_network, build_regression, build_constrained_network, build_mean_field],
)
def test_component_contract(factory):
    check_component(factory)


def build_checkpoint_network():
    net = ns.Network()
    factories = {
        "classifier": build_classifier,
        "failing": build_dropconnect_network,
        "constrained": build_constrained_network,
        "mean_field": build_mean_field,
    }
    for name, factory in factories.items():
        net.add(name, factory())
    net.remove("constrained.terms")
    net.add("rotated", build_mean_field(eigenbasis=True))
    net["constrained.multipliers"].u = 3
    return net


def test_a_format_1_checkpoint_continues_like_an_uninterrupted_run():
    loaded = ns.load(Path(__file__).parent / "format_1.npz")
    assert loaded.tick == 3
    loaded.run(9)
    ns.Scheduler(net := build_checkpoint_network()).run(12)
    for name in "classifier.model", "failing.layer1", "mean_field", "rotated":
        np.testing.assert_allclose(loaded.network[name].W, net[name].W, atol=1e-4)
    assert loaded.network["constrained.multipliers"].multipliers == pytest.approx([0, 0.6])
