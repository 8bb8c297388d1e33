"""Random graphs, tested against an independent model of a tick and the invariants of every run."""

import copy
import pickle

import numpy as np
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st

import neurosim as ns
from neurosim.cells import NoiseSource
from tests.components import Leaky

TICKS = 12


@st.composite
def generate_graphs(draw):
    """Nodes as (size, period, initial state), and edges as (source, target, matrix, format, delay)."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    sizes = draw(st.lists(st.sampled_from([1, 1, 1, 2, 5, 19, 70]), min_size=1, max_size=6))
    nodes = [(size, draw(st.sampled_from([1, 1, 2, 3])), rng.normal(size=size)) for size in sizes]
    depth = draw(st.permutations(range(len(nodes))))
    edges = []
    for _ in range(draw(st.integers(0, 12))):
        i, j = draw(st.integers(0, len(nodes) - 1)), draw(st.integers(0, len(nodes) - 1))
        weight_format = draw(
            st.sampled_from(["dense", "sparse", "named"] + ["scalar", "none"] * 2 * (sizes[i] == sizes[j]))
        )
        matrix = rng.normal(size=(sizes[j], sizes[i])) * (rng.random((sizes[j], sizes[i])) < 0.7) / sizes[i] ** 0.5
        if weight_format in ("scalar", "none"):
            matrix = np.eye(sizes[i]) * (rng.normal() if weight_format == "scalar" else 1)
        edges.append((i, j, matrix, weight_format, draw(st.integers(0 if depth[i] < depth[j] else 1, 3))))
    return nodes, edges, depth


def build_network(graph, noise=False):
    nodes, edges, _ = graph
    net = ns.Network()
    for i, (size, period, start) in enumerate(nodes):
        net.add(f"n{i}", Leaky(size, 0.5), every=period).x = start
    for k, (i, j, matrix, weight_format, delay) in enumerate(edges):
        weights = {"sparse": scipy.sparse.coo_array(matrix), "scalar": matrix[0, 0], "none": None}.get(
            weight_format, matrix
        )
        net.connect(f"n{i}.x", f"n{j}.u", weights, delay, name=f"w{k}" if weight_format == "named" else None)
    if noise:
        net.add("noise", NoiseSource(nodes[0][0], rng=1))
        net.connect("noise.x", "n0.u", delay=2)
    return net


def simulate_reference(graph, signal):
    """The definition of a tick, independent of the engine's code."""
    nodes, edges, depth = graph
    past = [[start for _, _, start in nodes]]
    for tick, row in enumerate(signal):
        current = list(past[-1])
        for j in np.argsort(depth):
            if tick % nodes[j][1] == 0:
                terms = (m @ (past[max(tick + 1 - d, 0)] if d else current)[i] for i, to, m, _, d in edges if to == j)
                current[j] = current[j] + 0.5 * (np.tanh(sum(terms) + (row if j == 0 else 0)) - current[j])
        past.append(current)
    return np.array([np.concatenate(states) for states in past[1:]])


def record_outputs(sim, graph, ticks=None, **options):
    paths = [f"n{i}.x" for i in range(len(graph[0]))]
    trace = sim.run(ticks, record=paths, **options)
    return np.hstack([trace[path].values for path in paths])


def create_signal(graph):
    return np.random.default_rng(0).normal(size=(TICKS, graph[0][0][0]))


orders = st.sampled_from([{}, {"order": "random", "rng": 3}])


@given(generate_graphs())
def test_a_run_with_inputs_matches_the_reference(graph):
    signal = create_signal(graph)
    measured = record_outputs(ns.Scheduler(build_network(graph)), graph, inputs={"n0.u": signal})
    np.testing.assert_allclose(measured, simulate_reference(graph, signal), atol=1e-12)


@given(generate_graphs())
def test_a_run_without_inputs_matches_the_reference(graph):
    measured = record_outputs(ns.Scheduler(build_network(graph)), graph, TICKS)
    np.testing.assert_allclose(measured, simulate_reference(graph, 0 * create_signal(graph)), atol=1e-12)


@given(generate_graphs(), st.integers(0, TICKS), orders)
def test_splitting_a_run_changes_no_bit(graph, split, order):
    signal = create_signal(graph)
    expected = record_outputs(ns.Scheduler(build_network(graph, noise=True), **order), graph, inputs={"n0.u": signal})
    sim = ns.Scheduler(build_network(graph, noise=True), **order)
    segments = [record_outputs(sim, graph, inputs={"n0.u": rows}) for rows in (signal[:split], signal[split:])]
    np.testing.assert_array_equal(np.vstack(segments), expected)


@given(generate_graphs(), st.integers(0, 30), orders)
def test_step_stage_step_and_run_give_equal_results(graph, stages, order):
    expected = record_outputs(ns.Scheduler(build_network(graph, noise=True), **order), graph, 40)
    sim = ns.Scheduler(build_network(graph, noise=True), **order)
    for _ in range(stages):
        sim.step_stage()
    sim.step()
    np.testing.assert_array_equal(record_outputs(sim, graph, 40 - sim.tick)[-1], expected[-1])


@given(generate_graphs(), orders)
def test_compiled_equals_plain_python(graph, order):
    compiled, interpreted = (
        ns.Scheduler(build_network(graph, noise=True), compiled=mode, **order) for mode in (True, False)
    )
    np.testing.assert_allclose(
        record_outputs(compiled, graph, TICKS), record_outputs(interpreted, graph, TICKS), atol=1e-12
    )


@given(generate_graphs(), st.integers(0, 40), orders)
def test_snapshots_copies_and_resets_replay_exactly(graph, stages, order):
    sim = ns.Scheduler(build_network(graph, noise=True), **order)
    first = record_outputs(sim, graph, TICKS)
    sim.reset()
    for _ in range(stages):
        sim.step_stage()
    saved, copies = sim.snapshot(), [copy.deepcopy(sim), pickle.loads(pickle.dumps(sim))]
    future = record_outputs(sim, graph, TICKS)
    sim.restore(saved)
    for duplicate in sim, *copies:
        np.testing.assert_array_equal(record_outputs(duplicate, graph, TICKS), future)
        duplicate.reset()
        np.testing.assert_array_equal(record_outputs(duplicate, graph, TICKS), first)


@given(generate_graphs(), st.integers(0, TICKS))
def test_adding_and_removing_an_unconnected_component_changes_no_output(graph, edit_tick):
    expected = record_outputs(ns.Scheduler(build_network(graph, noise=True)), graph, TICKS + 4)
    sim = ns.Scheduler(build_network(graph, noise=True))
    before = record_outputs(sim, graph, edit_tick)
    sim.network.add("extra", NoiseSource(3, rng=1))
    during = record_outputs(sim, graph, 4)
    sim.network.remove("extra")
    np.testing.assert_array_equal(np.vstack([before, during, record_outputs(sim, graph, TICKS - edit_tick)]), expected)


@given(generate_graphs())
def test_a_round_trip_through_networkx_keeps_the_dynamics(graph):
    net = build_network(graph)
    duplicate = ns.Network.from_networkx(net.to_networkx())
    np.testing.assert_allclose(
        record_outputs(ns.Scheduler(duplicate), graph, 6), record_outputs(ns.Scheduler(net), graph, 6), atol=1e-13
    )
