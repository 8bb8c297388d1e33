"""`Neighbours` inputs, which have one row per connection."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import ConstantSource
from tests.components import Counter, Relay, make_network


class Mixer(ns.Component):
    others: ns.Neighbours
    x: ns.Output

    def __init__(self, x=0.0):
        self.x = x

    def step(self):
        self.x = 0.5 * self.x + np.sum(self.others_weights * np.sin(self.others))


class MaxPropagator(ns.Component):
    others: ns.Neighbours
    first_output: ns.Output
    x: ns.Output

    def __init__(self, x):
        self.first_output, self.x = 0.0, x

    def step(self):
        for value in self.others:
            self.x = max(self.x, value)


class Receiver(ns.Component):
    others: ns.Neighbours


def build_mixer_network(graph, **options):
    return ns.Network.from_networkx(graph, lambda node: Mixer(1.0 + node), **options)


def create_weighted_graph(seed, directed=False):
    graph, rng = nx.gnp_random_graph(6, 0.4, seed, directed), np.random.default_rng(seed)
    for _, _, data in graph.edges(data=True):
        data.update(weight=rng.normal(), delay=int(rng.integers(1, 4)))
    return graph


def record_outputs(sim, ticks):
    return sim.run(ticks, record="*.x")["*.x"].values


@given(st.integers(0, 1000), st.booleans(), st.booleans())
def test_each_row_is_one_neighbour_at_its_own_delay(seed, directed, compiled):
    graph = create_weighted_graph(seed, directed)
    past = [1.0 + np.arange(6)] * 3
    for _ in range(6):
        x = 0.5 * past[-1]
        for u, v, data in graph.to_directed().edges(data=True):
            x[v] += data["weight"] * np.sin(past[-data["delay"]][u])
        past.append(x)
    np.testing.assert_allclose(
        record_outputs(ns.Scheduler(build_mixer_network(graph), compiled=compiled), 6), past[3:], atol=1e-12
    )


def test_rows_come_in_the_order_of_networkx_also_after_a_round_trip():
    graph = nx.Graph([(2, 3), (0, 2), (2, 2), (1, 2)])
    for net in build_mixer_network(graph), ns.Network.from_networkx(build_mixer_network(graph).to_networkx()):
        ns.Scheduler(net).step()
        assert net["2"].others.tolist() == [1.0 + node for node in graph[2]]


@pytest.mark.parametrize("rebuild", [lambda net: net, lambda net: ns.Network.from_networkx(net.to_networkx())])
def test_the_default_delay_is_one_tick_but_a_random_order_reads_current_values(rebuild):
    def count_reached_nodes(seed, delay=None):
        net = rebuild(
            ns.Network.from_networkx(nx.path_graph(5), lambda n: MaxPropagator(int(n == 0)), source="x", delay=delay)
        )
        sim = ns.Scheduler(net) if seed is None else ns.Scheduler(net, order="random", rng=seed)
        return record_outputs(sim, 1).sum()

    assert count_reached_nodes(None) == 2
    assert {count_reached_nodes(seed, delay=1) for seed in range(10)} == {2}
    assert {count_reached_nodes(seed) for seed in range(20)} >= {2, 3}


@pytest.mark.parametrize("cycle", [[(3, 4), (4, 3)], [(3, 3)], [(3, 4), (4, 3), (4, 5)]])
def test_a_cycle_adds_delays_only_to_its_own_connected_component(cycle):
    path = [(0, 1), (1, 2)]
    net = build_mixer_network(nx.DiGraph(path + cycle))
    assert [connection.delay for connection in net.connections] == [0] * len(path) + [1] * len(cycle)
    expected = record_outputs(ns.Scheduler(build_mixer_network(nx.DiGraph(path))), 4)
    np.testing.assert_array_equal(record_outputs(ns.Scheduler(net), 4)[:, :3], expected)


def test_an_isolated_agent_has_zero_rows_with_the_dtype_of_its_class():
    graph = nx.path_graph(2)
    graph.add_node(2)
    net = ns.Network.from_networkx(graph, lambda node: MaxPropagator(2**60 + node), source="x")
    assert record_outputs(ns.Scheduler(net), 1).tolist() == [[2**60 + 1, 2**60 + 1, 2**60 + 2]]
    assert net["2"].others.shape == net["2"].others_weights.shape == (0,)


def test_vectors_become_rows_and_mixed_dtypes_are_promoted():
    net = make_network(a=ConstantSource([1, 2], dtype=int), b=ConstantSource([0.5, 4]), c=Receiver(), d=Receiver())
    for source, target in "ac", "bc", "bd", "bd":
        net.connect(f"{source}.x", f"{target}.others")
    ns.Scheduler(net).step()
    assert net["c"].others.tolist() == [[1, 2], [0.5, 4]]
    assert net["d"].others.tolist() == [[0.5, 4], [0.5, 4]]


def test_edits_between_steps_add_and_remove_rows():
    net = make_network(a=Counter(), b=ConstantSource(7.0), c=Receiver())
    sim, receiver = ns.Scheduler(net), net["c"]
    net.connect("a.x", "c.others", 2)
    net.connect("b.x", "c.others", 3, name="edge")
    sim.step()
    assert (receiver.others.tolist(), receiver.others_weights.tolist()) == ([1, 7], [2, 3])
    net["edge"].weights, net["b"].x = -1, [8]
    sim.step()
    assert (receiver.others.tolist(), receiver.others_weights.tolist()) == ([2, 8], [2, -1])
    net.remove("b")
    sim.step()
    assert (receiver.others.tolist(), receiver.others_weights.tolist()) == ([3], [2])
    net.disconnect("a.x", "c.others")
    sim.step()
    assert len(receiver.others) == len(receiver.others_weights) == 0


def test_rows_follow_the_connections_after_a_restore_or_an_assignment():
    net = make_network(a=ConstantSource(7.0), c=Receiver())
    net.connect("a.x", "c.others", 2)
    sim = ns.Scheduler(net)
    before = sim.snapshot()
    net.disconnect("a.x", "c.others")
    net.connect("a.x", "c.others", 5)
    sim.step()
    for modify_state in lambda: sim.restore(before), lambda: setattr(net["c"], "others", np.zeros(0)), sim.reset:
        modify_state()
        sim.step()
        assert (net["c"].others.tolist(), net["c"].others_weights.tolist()) == ([7], [5])


@pytest.mark.parametrize("options", [{}, {"order": "random", "rng": 1}])
def test_snapshots_copies_and_checkpoints_continue_bit_for_bit(options, tmp_path):
    graph = create_weighted_graph(3)
    graph.add_edges_from([(0, 6), (6, 1)])
    sim = ns.Scheduler(build_mixer_network(graph), **options)
    sim.run(3)
    sim.save(tmp_path / "run.npz")
    snapshot = sim.snapshot()
    copies = copy.deepcopy(sim), pickle.loads(pickle.dumps(sim)), ns.load(tmp_path / "run.npz")
    expected = record_outputs(sim, 5)
    sim.restore(snapshot)
    for scheduler in sim, *copies:
        np.testing.assert_array_equal(record_outputs(scheduler, 5), expected)


def test_each_row_sends_its_gradient_back_to_its_own_source():
    class Source(Relay):
        def backward(self):
            pass

    class GradientSource(Receiver):
        def backward(self):
            self.grad_others[:] = np.arange(4.0).reshape(2, 2)

    net = make_network(a=Source(2), b=Source(2), c=GradientSource())
    net.connect("a.x", "c.others", 5.0)
    net.connect("b.x", "c.others")
    ns.Scheduler(net, compiled=False).step()
    assert [net[name].grad_x.tolist() for name in "ab"] == [[0, 1], [2, 3]]


def test_matrices_and_unequal_neighbours_are_rejected():
    net = make_network(a=Relay(2), b=Relay(3), c=Receiver())
    with pytest.raises(ValueError, match=r"weight of a\.x must be one real number, not shape \(2, 2\)"):
        net.connect("a.x", "c.others", np.eye(2))
    net.connect("a.x", "c.others")
    net.connect("b.x", "c.others")
    with pytest.raises(ValueError, match=r"a\.x has \(2,\) and b\.x has \(3,\)"):
        ns.Scheduler(net)


class ElementWriter(Mixer):
    def step(self):
        self.others[0] += 1


class Scaler(Mixer):
    def step(self):
        self.others *= 2


class Sorter(Mixer):
    def step(self):
        self.others.sort()


class WeightWriter(Mixer):
    def step(self):
        self.others_weights[0] = 0


class Rebinder(Mixer, compiled=False):
    def step(self):
        self.others = self.others + 1


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("cls", [ElementWriter, Scaler, Sorter, WeightWriter, Rebinder])
def test_a_step_cannot_write_to_its_neighbours(cls, compiled):
    net = make_network(a=Mixer(1.0), b=cls())
    net.connect("a.x", "b.others", name="edge")
    with pytest.raises(ns.NeurosimError, match=rf"{cls.__name__} can't write to its Neighbours input \(others"):
        ns.Scheduler(net, compiled=compiled).step()
    assert net["b"].others.flags.writeable
