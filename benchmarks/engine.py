"""The engine compared with BrainPy, Nengo and Mesa, in float64.

Ring: ten populations of sixteen cells with dense weights and one delay. BrainPy runs a jitted ``for_loop``; Nengo and
Mesa run the same NumPy step as neurosim. Single cells: Mesa's agents hold plain floats, which is its fastest form, and
update in two passes because every edge is delayed. Building means making the components, connecting them and making
the Scheduler. Start-up is a new process that runs the ring for 100 ticks and prints the result, with neurosim's
compile cache and JAX's persistent cache both warm. Large populations: one recurrent matrix and a user's NumPy-style
step, compared with the same loop in NumPy and SciPy, in the memory layout that is fastest for their product.
"""

import math
import os
import subprocess
import sys
import tempfile

import networkx as nx
import numpy as np
import scipy.sparse

import neurosim as ns
from benchmarks import _ring
from benchmarks.harness import Row, find_missing_peers, make_speedup_row, measure_median_seconds, measure_thread_scaling
from neurosim.cells import RateCells, SequenceSource

DEGREE = 8


def compare_timings(label, target, build_neurosim, build_peer, tick_counts):
    """Compare the seconds per tick. `tick_counts` has the ticks in one timing of neurosim and of the peer."""
    peer_name = build_peer.__name__.removeprefix("build_")
    if missing := find_missing_peers(label, target, peer_name):
        return missing
    runs = {"neurosim": build_neurosim(), peer_name: build_peer()}
    np.testing.assert_allclose(*(run(50) for run in runs.values()), atol=1e-10)
    counts = dict(zip(runs, tick_counts, strict=True))
    seconds = measure_median_seconds({name: lambda name=name: runs[name](counts[name]) for name in runs})
    return make_speedup_row(label, {name: seconds[name] / counts[name] for name in runs}, target)


def make_random_graph(cell_count):
    graph, rng = nx.gnm_random_graph(cell_count, DEGREE * cell_count, seed=0, directed=True), np.random.default_rng(0)
    for _, _, data in graph.edges(data=True):
        data["weight"] = rng.normal(0, 2 / DEGREE**0.5)
    return graph


def build_cell_scheduler(graph):
    return ns.Scheduler(ns.Network.from_networkx(graph, lambda _: RateCells(1, rate=0.1, bias=0.1), delay=1))


def measure_single_cells(graph):
    def build_neurosim():
        sim = build_cell_scheduler(graph)
        cells = [sim.network[name] for name in sim.network]

        def run(ticks):
            sim.run(ticks)
            return [cell.x[0] for cell in cells]

        return run

    def build_mesa():
        import mesa

        class Cell(mesa.Agent):
            def __init__(self, model):
                super().__init__(model)
                self.u = self.x = 0.0

            def gather_inputs(self):
                u = 0.0
                for source, weight in self.sources:
                    u += weight * source.x
                self.u = u

            def step(self):
                self.x += 0.1 * (math.tanh(self.u + 0.1) - self.x)

        model = mesa.Model()
        cells = [Cell(model) for _ in graph]
        for node, cell in enumerate(cells):
            cell.sources = [(cells[source], weight) for source, _, weight in graph.in_edges(node, data="weight")]

        def run(ticks):
            for _ in range(ticks):
                model.agents.do("gather_inputs")
                model.agents.do("step")
            return [cell.x for cell in cells]

        return run

    return compare_timings(
        f"{len(graph):,} single cells, mean degree {DEGREE}", 30, build_neurosim, build_mesa, (20_000, 300)
    )


def measure_start_up():
    label = "Process start to first result, as a share of the peer's"
    if missing := find_missing_peers(label, None, "brainpy"):
        return missing
    outputs = {}
    with tempfile.TemporaryDirectory() as cache_directory:
        jax_variables = {
            "JAX_COMPILATION_CACHE_DIR": cache_directory,
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }

        def start_process(name):
            command = [sys.executable, "-m", "benchmarks._ring", name]
            outputs[name] = subprocess.run(
                command, env=os.environ | jax_variables, check=True, capture_output=True
            ).stdout

        seconds = measure_median_seconds(
            {name: lambda name=name: start_process(name) for name in ("neurosim", "brainpy")}, wall=True
        )
    np.testing.assert_allclose(*(np.array(text.split(), float) for text in outputs.values()), atol=1e-9)
    return Row(label, seconds["neurosim"] / seconds["brainpy"], at_most=0.5, seconds=seconds, note="against brainpy")


class Population(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, x):
        self.u, self.x = np.zeros_like(x), x

    def step(self):
        self.x += 0.1 * (np.tanh(self.u + 0.1) - self.x)


def measure_large_population(label, shape, degree, ticks):
    rng, n = np.random.default_rng(0), shape[-1]
    weights = scipy.sparse.random_array((n, n), density=degree / n, rng=rng, data_sampler=rng.normal) / degree**0.5
    weights = weights.toarray() if degree == n else weights.tocsr()
    start, net = rng.normal(size=shape), ns.Network()
    net.add("cells", Population(start))
    net.connect("cells", "cells", weights, delay=1)
    sim, x = ns.Scheduler(net), start.T.copy()

    def run_numpy(ticks):
        for _ in range(ticks):
            np.add(x, 0.1 * (np.tanh(weights @ x + 0.1) - x), out=x)

    sim.run(5)
    run_numpy(5)
    np.testing.assert_allclose(net["cells"].x, x.T, atol=1e-10)
    yield make_speedup_row(
        label, measure_median_seconds({"neurosim": lambda: sim.run(ticks), "NumPy": lambda: run_numpy(ticks)}), None
    )
    yield measure_thread_scaling(label, lambda: sim.run(ticks))


def measure_sparse_bits(size=4000, ticks=200):
    """NumPy sums the rows of the nonzero sources, which is its fastest form."""
    rng, net = np.random.default_rng(0), ns.Network()
    bits, weights_by_source, x = rng.random((ticks, size)) < 0.02, rng.normal(size=(size, size)), np.zeros(size)
    net.add("bits", SequenceSource(bits))
    net.add("cells", Population(x))
    net.connect("bits", "cells", weights_by_source.T)
    sim = ns.Scheduler(net)

    def run_numpy():
        for row in bits:
            np.add(x, 0.1 * (np.tanh(weights_by_source[row].sum(axis=0) + 0.1) - x), out=x)

    seconds = measure_median_seconds({"neurosim": lambda: sim.run(ticks), "NumPy": run_numpy})
    np.testing.assert_allclose(net["cells"].x, x, atol=1e-10)
    return make_speedup_row(f"{size:,} bits, 2% of them on, through a dense matrix", seconds, None)


def measure_rows():
    yield compare_timings(
        "Ring of 10 x 16, built-in cells", 3, _ring.build_neurosim, _ring.build_brainpy, (500_000, 100_000)
    )
    yield compare_timings(
        "Ring, a user's NumPy-style step", 20, lambda: _ring.build_neurosim(True), _ring.build_nengo, (500_000, 3000)
    )
    yield compare_timings(
        "Ring, step() from Python", 5, lambda: _ring.build_neurosim(stepwise=True), _ring.build_mesa, (50_000, 5000)
    )
    small_graph = make_random_graph(1000)
    yield measure_single_cells(small_graph)
    yield from measure_large_population("1,500 cells, dense", (1500,), 1500, 200)
    yield from measure_large_population("200,000 cells, degree 20", (200_000,), 20, 20)
    yield from measure_large_population("A batch of 128 x 5,000 cells, degree 20", (128, 5000), 20, 20)
    yield measure_sparse_bits()
    yield measure_start_up()
    large_graph = make_random_graph(100_000)
    seconds = measure_median_seconds({"1,000": lambda: build_cell_scheduler(small_graph)})
    seconds |= measure_median_seconds({"100,000": lambda: build_cell_scheduler(large_graph)}, 3)
    yield Row("Building 1,000 single cells", seconds["1,000"], at_most=1, unit="s")
    yield Row("Building 100,000, against 1,000", seconds["100,000"] / seconds["1,000"], at_most=150, seconds=seconds)
