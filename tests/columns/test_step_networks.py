import copy

import numpy as np
import pytest

import neurosim as ns
from neurosim import columns
from neurosim.core.model.component import get_raw_fields, iter_subcomponents
from tests.columns.test_networks import build_all_components

#: For each node of `build_all_components`, its name in its own step network.
NODE_NAMES = {
    **{name: name for name in ("player", "memory", "pooler", "classifier")},
    **dict.fromkeys(["scalar", "periodic", "category", "date"], "encoder"),
    "spatial": "pooler",
    "detector": "likelihood",
}


def get_state(component):
    """A copy of every field, apart from the reset input that only a network uses."""
    return {
        prefix + name: value.bit_generator.state if isinstance(value, np.random.Generator) else copy.copy(value)
        for prefix, subcomponent in iter_subcomponents(component)
        for name, value in get_raw_fields(subcomponent).items()
        if not isinstance(value, ns.Component) and name != "_reset_now"
    }


def run_all_components():
    """The last tick starts a sequence, so the reset inputs are true."""
    net = build_all_components()
    sim = ns.Scheduler(net)
    sim.run(20)
    sim.run(until="player.first")
    return net


@pytest.mark.parametrize(("name", "node_name"), NODE_NAMES.items())
def test_the_step_network_reproduces_a_direct_step(name, node_name):
    component = run_all_components()[name]
    for _ in range(3):
        original_state = get_state(component)
        net = component.build_step_network()
        ns.Scheduler(net).run(1)
        np.testing.assert_equal(get_state(component), original_state)
        component.step()
        np.testing.assert_equal(get_state(net[node_name]), get_state(component))


def test_the_step_network_of_an_encoder_represents_nan_as_missing():
    encoder = columns.ScalarEncoder(20, active=5, low=0, high=1)
    encoder.step()
    encoder.u = np.nan
    net = encoder.build_step_network()
    ns.Scheduler(net).run(1)
    assert encoder.x.any() and not net["encoder"].x.any()


@pytest.mark.parametrize(("learning", "learn"), [(True, True), (True, False), (False, True)])
def test_the_compute_network_reproduces_compute(learning, learn):
    memory = run_all_components()["memory"]
    memory.learning, synapse_count = learning, memory.synapse_count
    # The first sequence is the one that the memory has seen. The other makes it draw winners and sources.
    sequences = columns.random_sequences(3, 4, 64, 5, rng=0)[0], columns.random_sequences(1, 4, 64, 5, rng=1)[0]
    for indices in np.concatenate(sequences):
        original_state = get_state(memory)
        net = memory.build_compute_network(indices, learn=learn)
        ns.Scheduler(net).run(1)
        np.testing.assert_equal(get_state(memory), original_state)
        assert memory.compute(indices, learn=learn) == net["memory"].anomaly
        np.testing.assert_equal(get_state(net["memory"]), {**get_state(memory), "learning": learning and learn})
    assert (memory.synapse_count > synapse_count) == (learning and learn)


def test_the_compute_network_steps_in_the_debugger():
    memory = run_all_components()["memory"]
    net = memory.build_compute_network({3, 5, 8, 13, 21})
    ns.Debugger(ns.Scheduler(net)).step()
    assert memory.compute({3, 5, 8, 13, 21}) == net["memory"].anomaly
    np.testing.assert_equal(get_state(net["memory"]), get_state(memory))


@pytest.mark.parametrize(("indices", "message"), [([3, 3], "index 3 twice"), ([[1], [2]], "one pattern")])
def test_the_compute_network_validates_the_indices(indices, message):
    with pytest.raises(ns.NeurosimError, match=message):
        columns.TemporalMemory(50, 2).build_compute_network(indices)
