import numpy as np
from hypothesis import find, given

import neurosim as ns
from neurosim.testing.strategies import networks, signals, sparse_patterns, spin_patterns


@given(spin_patterns(3, 17), sparse_patterns(size=20, active=5), signals(9, 2, bound=3, dtype=np.float32))
def test_patterns_and_signals_have_the_requested_shape_and_dtype(spins, sparse, signal):
    assert (spins.shape, spins.dtype) == ((3, 17), np.int8)
    assert (abs(spins) == 1).all()
    assert sparse.shape[1] == 20
    assert (sparse.sum(axis=1) == 5).all()
    assert (signal.shape, signal.dtype) == ((9, 2), np.float32)
    assert abs(signal).max() <= 3


@given(networks(max_every=3))
def test_every_network_runs(net):
    ns.Scheduler(net).run(5)
    assert all(net[name].x.any() for name in net)


def test_networks_include_delayed_loops():
    net = find(networks(), lambda net: any(c.source[:2] == c.target[:2] for c in net.connections))
    assert net.connections[0].delay >= 1
