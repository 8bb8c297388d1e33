"""Connections: weights, dtypes, nesting, editing, networkx and the drawing."""

import copy
import pickle

import networkx as nx
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import ConstantSource, RateCells
from tests.components import Counter, Leaky, Relay, get_flat_values, make_network


def compute_input(value, target, weights, connection_count=1, **options):
    """The input of `target` after one tick of a constant source."""
    net = make_network(a=ConstantSource(value, dtype=np.asarray(value).dtype), b=target)
    for _ in range(connection_count):
        net.connect("a.x", "b.u", weights, **options)
    ns.Scheduler(net).step()
    return target.u


@given(
    st.sampled_from([(), (2,), (2, 3)]), st.integers(1, 80), st.integers(1, 40), st.booleans(), st.sampled_from("fd")
)
def test_weights_act_on_the_last_axis(batch, m, n, sparse, dtype):
    rng = np.random.default_rng(m * n)
    x, weights = rng.normal(size=(*batch, n)).astype(dtype), rng.normal(size=(m, n))
    result = compute_input(
        x, Relay((*batch, m), dtype), scipy.sparse.csr_array(weights) if sparse else weights, connection_count=2
    )
    np.testing.assert_allclose(result, 2 * x @ weights.T, atol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize(
    ("value", "dtype", "weights", "expected"),
    [
        (np.uint8([1, 0, 1]), np.float32, [[0.5, 1, 2]], [2.5]),
        (np.float64([1, 0]), np.uint8, None, [1, 0]),
        (np.uint8([1, 1]), np.uint8, [[1, 0], [1, 1]], [1, 2]),
        (np.int64([671044522095935489]), np.int64, None, [671044522095935489]),
        (np.float64([0.5, 0]), bool, None, [True, False]),
        (np.array([1j, 2]), complex, [[1j, 1]], [1]),
    ],
)
def test_dtypes_mix_without_loss(value, dtype, weights, expected):
    assert compute_input(value, Relay(len(expected), dtype), weights).tolist() == expected


@pytest.mark.parametrize("value", [[0.5], [-1.0], [256.0, 1], [1e300, 1]])
def test_an_integer_input_rejects_a_value_that_it_cannot_represent(value):
    with pytest.raises(ValueError, match=r"can't hold.*b\.step"):
        compute_input(value, Relay(len(value), np.uint8), None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("a.x", "b.u"), r"a\.x of shape \(16,\) to b\.u of shape \(8,\).*\(8, 16\)"),
        (("a.x", "b.u", np.ones((16, 8))), r"must have shape \(8, 16\)"),
        (("a.x", "a.u", np.ones(16)), "diags_array"),
        (("a.x", "b.u", np.where(np.eye(8, 16), np.nan, 0)), r"weights\[0, 0\] is nan"),
        (("a.x", "a.u", float("inf"), 1), "inf"),
        (("a.x", "a.u", "strong", 1), "must contain numbers"),
        (("a.x", "a.u", None, -1), "delay must be at least 0"),
        (("a.x", "a.u", None, 1.5), "must be an integer"),
        (("a.u", "b.u"), "not an Output.*annotated as Input"),
        (("a.x", "b.uu"), "Did you mean 'u'"),
        (("aa.x", "b.u"), "Did you mean 'a'"),
        (("a", "b"), r"can't connect a\.x .* to b\.u"),
    ],
)
def test_connect_rejects_invalid_arguments(arguments, message):
    net = make_network(a=Leaky(16), b=Leaky(8))
    with pytest.raises(ns.NeurosimError, match=message):
        net.connect(*arguments)
    assert not net.connections


def test_add_rejects_invalid_arguments():
    net = make_network(a=Leaky(1))
    for name, member, message in [
        ("a", Leaky(1), "already in use"),
        ("b.c", Leaky(1), "contain none of"),
        ("b", Leaky, "make an instance"),
        ("b", net["a"], "already"),
        ("b", make_network(outer=net), "inside itself"),
    ]:
        with pytest.raises(ns.NeurosimError, match=message):
            net.add(name, member)


def test_an_undelayed_cycle_is_shown_as_a_path():
    net = make_network(a=Leaky(1), b=Leaky(1), c=Leaky(1))
    for source, target in "ab", "bc", "ca":
        net.connect(f"{source}.x", f"{target}.u")
    with pytest.raises(ns.CycleError, match=r"a -> b -> c -> a.*delay=1"):
        ns.Scheduler(net)


def test_the_schedule_is_topological_with_ties_in_insertion_order():
    net = make_network(c=Relay(), b=Relay(), a=Counter())
    net.connect("a.x", "c.u", 2.0)
    assert str(ns.Scheduler(net).schedule).split("\n") == [
        "step     b: Relay",
        "step     a: Counter",
        "step     c: Relay",
        "           a.x -> c.u (x 2)",
    ]


def test_weights_are_copied_and_named_ones_can_be_edited_and_recorded():
    net, weights = make_network(a=ConstantSource([1, 1]), b=Relay(1)), np.ones((1, 2))
    net.connect("a.x", "b.u", weights, name="w")
    net.connect("a.x", "b.u", weights)
    weights[:] = 100
    sim = ns.Scheduler(net)
    net["w"].weights[0, 0] = 3
    assert get_flat_values(sim.run(1, record=["b.x"]), "b.x") == [6]
    net["w"].weights = scipy.sparse.csr_array([[0.0, 7.0]])
    trace = sim.run(1, record=["b.x", "w.weights"])
    assert (get_flat_values(trace, "b.x"), get_flat_values(trace, "w.weights")) == ([9], [7])
    net.remove("w")
    assert get_flat_values(sim.run(1, record=["b.x"]), "b.x") == [2]


def test_nested_networks_have_dotted_names_and_their_later_edits_take_effect():
    inner = make_network(count=Counter(), relay=Relay())
    net = make_network(out=Relay())
    net.add("sub", inner, every=2)
    net.connect("sub.relay.x", "out.u")
    sim = ns.Scheduler(net)
    inner.connect("count.x", "relay.u", 10)
    assert list(net) == ["out", "sub.count", "sub.relay"]
    assert get_flat_values(sim.run(4, record="out.x"), "out.x") == [10, 10, 20, 20]
    net.remove("sub.relay")
    assert get_flat_values(sim.run(1, record="out.x"), "out.x") == [0]
    assert not inner.connections


def test_removing_a_component_does_not_skip_a_step_of_another():
    net = make_network(**{name: Counter() for name in "abcd"})
    sim = ns.Scheduler(net)
    sim.step()
    net.remove("b")
    sim.step()
    assert [net[name].x[0] for name in net] == [2, 2, 2]


def test_an_edit_between_ticks_is_the_end_of_tick_value():
    net = make_network(a=Counter(), b=Relay())
    net.connect("a.x", "b.u", delay=2)
    sim = ns.Scheduler(net)
    net["a"].x[:] = -5
    assert get_flat_values(sim.run(3, record="b.x"), "b.x") == [-5, -5, -4]
    net["a"].x = [100]
    assert get_flat_values(sim.run(3, record="b.x"), "b.x") == [-3, 100, 101]


def test_a_longer_delay_added_later_repeats_the_oldest_known_value():
    net = make_network(a=Counter(), b=Relay(), c=Relay())
    net.connect("a.x", "b.u", delay=1)
    sim = ns.Scheduler(net)
    sim.run(5)
    net.connect("a.x", "c.u", delay=3)
    assert get_flat_values(sim.run(4, record="c.x"), "c.x") == [4, 4, 5, 6]


def test_an_undirected_graph_couples_both_ways_and_its_labels_reach_the_trace():
    graph = nx.Graph([((0, 0), 1.5, {"weight": 2.0}), (1.5, "1_5", {"delay": 2})])
    net = ns.Network.from_networkx(graph, lambda node: RateCells(rate=1, bias=node == 1.5, activation="identity"))
    trace = ns.Scheduler(net).run(3, record="*.x")["*.x"]
    assert list(trace.node.values) == [(0, 0), 1.5, "1_5"]
    assert trace.values[..., 0].tolist() == [[0, 1, 0], [2, 1, 0], [2, 5, 1]]


def test_an_acyclic_graph_gets_no_delays():
    net = ns.Network.from_networkx(nx.path_graph(3, nx.DiGraph), lambda _: Relay())
    assert [(c.source, c.target, c.delay) for c in net.connections] == [("0.x", "1.u", 0), ("1.x", "2.u", 0)]


def test_the_drawing_shows_names_as_text_and_an_arrow_per_connection():
    net = make_network(**{"$a$": Leaky(1), "b": Leaky(1)})
    net.connect("$a$.x", "b.u")
    net.connect("b.x", "b.u", delay=1)
    ax = net.draw()
    ax.figure.canvas.draw()
    assert [text.get_text() for text in ax.texts] == ["$a$\nLeaky", "b\nLeaky", "", ""]
    assert not ax.texts[0].get_parse_math()
    large = ns.Network.from_networkx(nx.cycle_graph(50), lambda _: Relay()).draw()
    assert len(large.collections[0].get_segments()) == 100


def test_a_component_name_selects_its_first_port():
    net = make_network(a=ConstantSource([1.0]), inner=make_network(b=Relay(1)), c=Relay(2))
    net.connect("a", "inner.b", 2.0)
    net.concatenate(["a", "inner.b"], "c", {"a": 3.0})
    ns.Scheduler(net).step()
    assert net["c"].u.tolist() == [3, 2]
    net.disconnect("a", "c")
    assert [(c.source, c.target) for c in net.connections] == [("a.x", "inner.b.u"), ("inner.b.x", "c.u")]
    with pytest.raises(ns.NeurosimError, match="a is a ConstantSource, which has no Input"):
        net.connect("c", "a")


@given(
    st.sampled_from([(), (3,), (5,)]),
    st.sampled_from([(30, 130), (70, 64), (200, 17)]),
    st.booleans(),
    st.sampled_from([bool, np.uint8]),
    st.integers(1, 2),
)
def test_spikes_and_counts_pass_through_a_matrix_as_numbers_do(batch, shape, sparse, dtype, connection_count):
    rng = np.random.default_rng(0)
    value = (rng.integers(256, size=(*batch, shape[1])) * (rng.random((*batch, shape[1])) < 0.3)).astype(dtype)
    weights = rng.normal(size=shape) * (rng.random(shape) < 0.6)
    matrix = scipy.sparse.csr_array(weights) if sparse else weights
    result = compute_input(value, Relay((*batch, shape[0])), matrix, connection_count)
    np.testing.assert_allclose(result, connection_count * (value @ weights.T), atol=1e-9)


@pytest.mark.parametrize("dtype", [float, complex])
@pytest.mark.parametrize("weights", [np.zeros((3, 0)), scipy.sparse.csr_array((3, 2))])
def test_a_matrix_with_no_entries_delivers_zeros(dtype, weights):
    class Ports(ns.Component):
        u: ns.Input
        x: ns.Output

        def __init__(self):
            self.u, self.x = np.ones(3, dtype), np.ones(weights.shape[1], dtype)

    net = ns.Network()
    ports = net.add("a", Ports())
    for _ in range(2):
        net.connect("a", "a", weights, delay=1)
    ns.Scheduler(net).step()
    assert not ports.u.any()


def test_an_unknown_component_of_a_nested_network_is_reported_with_its_full_path():
    net = ns.Network()
    net.add("inner", ns.Network()).add("cell", ns.Component())
    with pytest.raises(ns.NeurosimError, match=r"no component 'inner\.cel'\. Did you mean 'inner\.cell'"):
        net.connect("inner.cel", "inner.cell.reset")


class NetworkWithAttributes(ns.Network):
    def __init__(self):
        super().__init__()
        self.topology, self._topology, self.version = "ring", "lattice", 7


def save_and_load(network, directory):
    ns.save(network, directory / "network.npz")
    return ns.load(directory / "network.npz")


@pytest.mark.parametrize(
    "duplicate", [lambda net, _: copy.deepcopy(net), lambda net, _: pickle.loads(pickle.dumps(net)), save_and_load]
)
def test_a_duplicate_of_a_subclass_keeps_its_attributes_and_its_nesting(duplicate, tmp_path):
    original = NetworkWithAttributes()
    original.add("inner", make_network(a=Counter()))
    original.add("b", Relay())
    original.connect("inner.a", "b")
    net = duplicate(original, tmp_path)
    assert (type(net), net.topology, net._topology, net.version) == (NetworkWithAttributes, "ring", "lattice", 7)
    assert [(c.source, c.target) for c in net.connections] == [("inner.a.x", "b.u")]
    net["inner"].remove("a")
    assert (list(net), net.connections, len(original.connections)) == (["b"], [], 1)


def test_to_networkx_rejects_a_component_that_is_in_two_nested_networks():
    net = make_network(left=make_network(a=(shared := Counter())), right=make_network(a=shared))
    with pytest.raises(ns.NeurosimError, match=r"'left\.a' and 'right\.a'"):
        net.to_networkx()
