"""`Debugger.explain` decomposes an input into the contributions of its connections."""

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import SequenceSource
from neurosim.testing.strategies import networks
from tests.components import Relay, make_network
from tests.debug.models import assert_snapshots_equal, build_recurrent_scheduler


@given(networks(max_every=3), st.sampled_from(["topological", "random"]), st.integers(0, 3))
def test_the_terms_add_up_to_the_input_and_the_state_is_unchanged(net, order, stage_count):
    sim = ns.Scheduler(net, order=order)
    debugger = ns.Debugger(sim)
    sim.run(7)
    for _ in range(stage_count):
        debugger.step_stage()
    state = sim.snapshot()
    for name in net:
        origin = debugger.explain(f"{name}.u")
        assert len(origin.terms) == sum(c.target == f"{name}.u" for c in net.connections)
        np.testing.assert_allclose(origin.value, net[name].u, atol=1e-12)
        assert f"{name}.u[0] = " in repr(debugger.explain(f"{name}.u", 0))
    assert_snapshots_equal(sim.snapshot(), state)


def test_an_explanation_has_the_delayed_sources_the_fed_row_and_the_largest_product():
    sim, rows = build_recurrent_scheduler(), np.arange(30.0).reshape(10, 3)
    debugger = ns.Debugger(sim)
    trace = sim.run(inputs={"a.u": rows}, record=["b.x", "a.u"])
    debugger["b.x"] = 99.0
    origin = debugger.explain("a.u", 1)
    _, _, back, fed = origin.terms
    assert (back.source == trace["b.x"].sel(tick=7)).all()
    assert (fed.connection, fed.contribution.tolist()) == (None, [27, 28, 29])
    np.testing.assert_allclose(origin.value, trace["a.u"][-1])
    assert back.list_products((1,))[0][0] == (abs(back.weights[1] * back.source).argmax(),)
    assert "no connection" in repr(debugger.explain("free.u"))
    with pytest.raises(ValueError, match="no element"):
        debugger.explain("a.u", 3)
    with pytest.raises(RuntimeError, match="step first"):
        ns.Debugger(build_recurrent_scheduler()).explain("a.u")


class NeighbourMaximum(ns.Component, compiled=False):
    others: ns.Neighbours
    x: ns.Output

    def __init__(self, value):
        self.x = float(value)

    def step(self):
        self.x = self.others.max()


def test_a_neighbours_input_is_explained_row_by_row():
    debugger = ns.Debugger(ns.Scheduler(ns.Network.from_networkx(nx.path_graph(4), NeighbourMaximum)))
    debugger.step()
    origin = debugger.explain("1.others")
    assert origin.value.tolist() == debugger["1.others"].tolist() == [0, 2]
    assert "row 1: 2. from 2.x -> 1.others" in repr(origin)


def test_a_sparse_pattern_is_shown_by_its_nonzero_indices():
    net = make_network(source=SequenceSource(np.eye(50)[[7]]), relay=Relay(50))
    net.connect("source.x", "relay.u")
    debugger = ns.Debugger(ns.Scheduler(net))
    debugger.step()
    assert "source.x was [1 of 50 nonzero, at 7]" in repr(debugger.explain("relay.u"))
