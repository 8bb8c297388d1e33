import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import ConstantSource, RateCells


def build_network(size, **values):
    net = ns.Network()
    for name, value in values.items():
        net.add(name, ConstantSource(value))
    net.add("target", RateCells(size))
    return net


def compute_target_input(net):
    ns.Scheduler(net).step()
    return net["target"].u.tolist()


def test_sources_are_weighted_and_concatenated():
    net = build_network(4, a=[1, 2], b=[3, 4], c=5)
    net.concatenate(["a.x", "b.x", "c.x"], "target.u", {"b.x": [[1, 10]], "c.x": -2}, delay=1)
    assert compute_target_input(net) == [1, 2, 43, -10] and {c.delay for c in net.connections} == {1}


@pytest.mark.parametrize(
    ("sources", "weights", "message"),
    [
        (["a.x"], None, "2 in all"),
        ("a.x", None, "a list of outputs"),
        (["a.x", "a.x"], {"b.x": 2}, "not in sources"),
        (["a.x", "batch.x"], None, "the others must be equal"),
        (["a.x", "b.x"], {"b.x": np.ones((2, 3))}, "b.x of shape"),
    ],
)
def test_invalid_arguments_add_no_connection(sources, weights, message):
    net = build_network(4, a=[1, 2], b=[3, 4], batch=np.ones((3, 2)))
    with pytest.raises(ns.NeurosimError, match=message):
        net.concatenate(sources, "target.u", weights)
    assert not net.connections


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize(("value", "size"), [([[1, 2]], 2), ([1, 2], (1, 2))])
def test_a_batch_of_one_matches_an_unbatched_port(value, size, delay):
    net = build_network(size, a=value)
    net.connect("a.x", "target.u", delay=delay)
    net.connect("a.x", "target.u", [[0, 10], [10, 0]], delay=delay)
    assert np.ravel(compute_target_input(net)).tolist() == [21, 12]
