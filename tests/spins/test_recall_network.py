import copy

import numpy as np
import pytest

import neurosim as ns
from neurosim.spins import Hopfield, Ising, corrupt, random_patterns
from tests.spins.reference import make_spin_glass

X = random_patterns(12, 70, rng=0)
CUES = corrupt(X[:6], 0.7, rng=1)
RESULT_PORTS = {"states": "x", "energy": "energy", "converged": "converged", "cycling": "cycling", "steps": "sweeps"}


def assert_matches_recall(spins, result):
    for name, port in RESULT_PORTS.items():
        actual = getattr(spins, port)
        np.testing.assert_array_equal(actual, np.reshape(getattr(result, name), actual.shape), name)


@pytest.mark.parametrize(
    ("options", "tick_count"),
    [
        ({}, 1070),
        ({"steps": 1}, 1),
        ({"steps": 0}, 0),
        ({"rng": 5, "record": True}, 1070),
        ({"dynamics": "sync"}, 1070),
        ({"dynamics": "metropolis", "temperature": 0.7}, 100),
        ({"dynamics": "metropolis", "temperature": [2, 1, 0.5], "order": "sequential"}, 3),
    ],
)
def test_the_recall_network_reproduces_recall(options, tick_count):
    model = Hopfield((7, 10), rng=2).store(X)
    for cues in CUES.reshape(2, 3, 7, 10), CUES[0]:
        net = model.build_recall_network(cues, **options)
        ns.Scheduler(net).run(tick_count, until="spins.finished")
        assert_matches_recall(net["spins"], model.recall(cues, **options))


def test_the_recall_network_of_an_ising_model_steps_in_the_debugger():
    model, options = Ising(*make_spin_glass(70, 0), rng=0), {"temperature": 3.0, "steps": 4}
    net = model.build_recall_network(CUES, "metropolis", **options)
    debugger = ns.Debugger(ns.Scheduler(net))
    for _ in range(4):
        debugger.step()
    assert_matches_recall(net["spins"], model.recall(CUES, "metropolis", **options))


def test_the_recall_network_shares_no_state_with_the_model_or_the_generator():
    model, generator = Hopfield(70, rng=2).store(X), np.random.default_rng(3)
    reference = copy.deepcopy(model)
    net = model.build_recall_network(CUES, rng=generator)
    model.build_recall_network(CUES)["spins"].energy_function.bias = np.ones(70)
    assert model.rng.bit_generator.state == reference.rng.bit_generator.state
    assert not model.fields.any()
    model.store(CUES)
    ns.Scheduler(net).run(until="spins.finished")
    assert_matches_recall(net["spins"], reference.recall(CUES, rng=generator))


def test_the_recall_network_validates_its_arguments_as_recall_does():
    with pytest.raises(ns.NeurosimError, match=r"cues has shape \(2,\)"):
        Hopfield(3).build_recall_network([1, 1])
    with pytest.raises(ns.NeurosimError, match="2 temperatures"):
        Hopfield(3).build_recall_network([1, 1, 1], "metropolis", temperature=[2, 1], steps=5)
