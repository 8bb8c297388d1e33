"""An optimiser's moments stay with their parameters when the network is edited."""

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers

VALUES = {"a": [3.0, -4.0], "b": [-1.0, 2.0], "c": [5.0, 6.0]}
OPTIMISERS = {
    "adam": lambda: layers.Adam("*.p.x", learning_rate=0.1),
    "sgd": lambda: layers.SGD("*.p.x", learning_rate=0.1, momentum=0.9),
}
pytestmark = pytest.mark.parametrize("optimiser", OPTIMISERS)


def create_problem(name):
    network = ns.Network()
    network.add("p", layers.Parameter([VALUES[name]]))
    network.add("loss", layers.SquaredError(2))
    layers.chain(network, "p", "loss")
    return network


def create_simulation(optimiser, names):
    network = ns.Network()
    for name in names:
        network.add(name, create_problem(name))
    network.add("optimiser", OPTIMISERS[optimiser]())
    return ns.Scheduler(network, compiled=False)


def assert_trained_alone(network, optimiser, path, name, tick_count):
    reference = create_simulation(optimiser, name)
    reference.run(tick_count)
    np.testing.assert_array_equal(network[f"{path}.p"].x, reference.network[f"{name}.p"].x)


@pytest.mark.parametrize(("removed", "added"), [("a", "c"), ("a", "a"), (None, "c"), ("a", None)])
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_only_the_moments_of_new_parameters_start_from_zero(optimiser, removed, added, is_reloaded, tmp_path):
    sim = create_simulation(optimiser, "ab")
    sim.run(5)
    if is_reloaded:
        sim.save(tmp_path / "run.npz")
        sim = ns.load(tmp_path / "run.npz")
    if removed:
        sim.network.remove(removed)
    if added:
        sim.network.add(added, create_problem("c"))
    sim.run(4)
    assert_trained_alone(sim.network, optimiser, "b", "b", 9)
    if added:
        assert_trained_alone(sim.network, optimiser, added, "c", 4)


def test_moments_survive_saving_and_nesting_the_network(optimiser, tmp_path):
    sim = create_simulation(optimiser, "ab")
    sim.run(5)
    ns.save(sim.network, tmp_path / "network.npz")
    outer = ns.Network()
    outer.add("inner", ns.load(tmp_path / "network.npz")).remove("a")
    ns.Scheduler(outer, compiled=False).run(4)
    assert_trained_alone(outer, optimiser, "inner.b", "b", 9)


def test_rewinding_across_a_replacement_restores_the_moments(optimiser):
    sim = create_simulation(optimiser, "ab")
    debugger = ns.Debugger(sim)
    debugger.step(5)
    sim.network.remove("a")
    sim.network.add("a", create_problem("c"))
    debugger.step(4)
    for tick, name, tick_count in (3, "a", 3), (5, None, 0), (9, "c", 4), (4, "a", 4), (7, "c", 2):
        debugger.goto(tick)
        assert_trained_alone(sim.network, optimiser, "b", "b", tick)
        if name:
            assert_trained_alone(sim.network, optimiser, "a", name, tick_count)
