import numpy as np
import pytest

import neurosim as ns
from neurosim.spins import CuedSpins, Hopfield, corrupt, random_patterns
from neurosim.testing import check_component

X = random_patterns(3, 100, rng=0)


@pytest.mark.parametrize("encode", [lambda s: s, lambda s: s > 0])
def test_each_tick_is_an_independent_recall(encode):
    memory, net = Hopfield(100).store(X), ns.Network()
    cues = np.vstack([corrupt(X[[0, 0, 1, 2]], 0.7, rng=1), X[[2, 2]], random_patterns(9, 100, rng=2)])
    net.add("spins", CuedSpins(memory, dynamics="sync"))
    trace = ns.Scheduler(net).run(inputs={"spins.u": encode(cues)}, record=["spins.bits", "spins.sweeps"])
    expected = memory.recall(cues, "sync")
    np.testing.assert_array_equal(trace["spins.bits"], expected.states > 0)
    np.testing.assert_array_equal(trace["spins.sweeps"], expected.steps)


def test_cued_spins_satisfy_the_component_contract():
    check_component(lambda: CuedSpins(Hopfield(100).store(X), rng=0))


def test_a_pattern_that_is_stored_between_ticks_is_recalled():
    memory, net = Hopfield(100).store(X[:2]), ns.Network()
    spins = net.add("spins", CuedSpins(memory, dynamics="sync"))
    spins.u = corrupt(X[2], 0.9, rng=0)
    (sim := ns.Scheduler(net)).step()
    memory.store(X[2])
    sim.step()
    assert np.array_equal(spins.x, X[2]) and spins.converged
    assert np.array_equal(spins.overlaps, X @ X[2] / 100) and spins.energy == pytest.approx(memory.energy(X[2]))
