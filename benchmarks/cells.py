"""Spiking networks compared with Brian2, and agents compared with Mesa, in float64 on one thread.

Balanced network: both sides get the scenario's 15.6 million synapses and initial potentials, record every spike, and
simulate one second; their mean rates must agree within 3%. Brian2 runs in C++ standalone mode with its default
optimisation flags, constant weights and one delay. Its time is that of its simulation loop, by its own clock, so
building, compiling and loading are left out. Brian2 2.9 needs NumPy below 2.4 and a C++ compiler, so set
NEUROSIM_BRIAN2 to a virtual environment that has it, or to that environment's Python.

Voters: each side has one object per agent on a periodic lattice, a new random order each tick, and one shared
generator. Mesa's agents keep a plain list of their neighbours, which is faster than asking a space for them. The two
sides must agree on the fraction of neighbours that disagree after 20 ticks.

Poisson spikes: 200 ticks of 12,500 cells, against NumPy's `Generator.poisson`. Their mean counts must agree within 10%.
"""

import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import networkx as nx
import numpy as np
from neurosim.scenarios import agents, balanced_network

import neurosim as ns
from benchmarks import harness
from benchmarks.harness import Row, find_missing_peers, make_speedup_row, measure_median_seconds
from neurosim.cells import PoissonSource


def find_brian2_python():
    if not (configured_path := os.environ.get("NEUROSIM_BRIAN2")):
        return sys.executable if importlib.util.find_spec("brian2") else None
    candidates = Path(configured_path), Path(configured_path, "bin", "python")
    return next((path for path in candidates if path.is_file()), None)


def measure_balanced_network():
    label, target = "Balanced network, one simulated second", 4
    if not (python := find_brian2_python()):
        return Row(label, None, target, note="Brian2 is absent: set NEUROSIM_BRIAN2 to an environment that has it")
    net = balanced_network.build(balanced_network.Config())
    sim, connectivity = ns.Scheduler(net), net["synapses"].matrix().tocsc().tocoo()
    seconds = {"neurosim": [], "brian2": []}
    with tempfile.TemporaryDirectory() as directory:
        np.savez(
            Path(directory, "connectivity.npz"), sources=connectivity.col, targets=connectivity.row, v=net["cells"].v
        )
        command = [python, Path(__file__).with_name("_brunel_brian2.py"), directory]
        # Without isolated mode, this directory's modules would shadow those of the standard library.
        command.insert(1, "-I")
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
            sim.run(10_000)
            for _ in range(min(harness.REPEATS, 3)):
                print(file=peer.stdin, flush=True)
                if not (line := peer.stdout.readline()):
                    return Row(label, None, target, note=f"Brian2 failed to run in {python}")
                peer_seconds, rate = map(float, line.split())
                seconds["brian2"].append(peer_seconds)
                sim.reset()
                seconds["neurosim"].append(harness.measure_seconds(sim.run, 10_000))
                np.testing.assert_allclose(neurosim_rate := net["recorder"].rates(start=100).mean(), rate, rtol=0.03)
    row = make_speedup_row(label, {name: statistics.median(times) for name, times in seconds.items()}, target)
    row.note += f"; {neurosim_rate:.1f} and {rate:.1f} Hz"
    return row


def measure_voters(side, target):
    label = f"Voter model, {side**2:,} agents"
    if missing := find_missing_peers(label, target, "mesa"):
        return missing
    import mesa

    class Voter(mesa.Agent):
        def step(self):
            self.opinion = self.random.choice(self.others).opinion

    net, lattice = agents.build_voters(side, np.random.default_rng(0)), nx.grid_2d_graph(side, side, periodic=True)
    sim, model = ns.Scheduler(net, order="random", rng=0), mesa.Model(seed=0)
    neurosim_voters, mesa_voters = {node: net[str(node)] for node in lattice}, {node: Voter(model) for node in lattice}
    for node, voter in mesa_voters.items():
        voter.opinion, voter.others = neurosim_voters[node].opinion, [mesa_voters[other] for other in lattice[node]]

    def run_mesa(ticks):
        for _ in range(ticks):
            model.agents.shuffle_do("step")

    sim.run(20)
    run_mesa(20)
    disagreement = [
        np.mean([population[u].opinion != population[v].opinion for u, v in lattice.edges])
        for population in (neurosim_voters, mesa_voters)
    ]
    np.testing.assert_allclose(*disagreement, atol=3 / side)
    counts = {"neurosim": 10**7 // side**2, "mesa": 3 * 10**5 // side**2}
    seconds = measure_median_seconds(
        {"neurosim": lambda: sim.run(counts["neurosim"]), "mesa": lambda: run_mesa(counts["mesa"])}
    )
    return make_speedup_row(label, {name: seconds[name] / counts[name] for name in counts}, target)


def measure_poisson(name, rate):
    net, rng, size = ns.Network(), np.random.default_rng(0), 12_500
    source = net.add("source", PoissonSource(size, rate=rate, rng=0))
    sim, means = ns.Scheduler(net), rate * source.dt / 1000
    counts = sim.run(200, record="source.spikes")["source.spikes"].values
    np.testing.assert_allclose(counts.mean(), rng.poisson(means, (200, size)).mean(), rtol=0.1)
    jobs = {"neurosim": lambda: sim.run(200), "numpy": lambda: [rng.poisson(means, size).size for _ in range(200)]}
    return make_speedup_row(f"Poisson spikes, {name}", measure_median_seconds(jobs), None)


def measure_rows():
    yield measure_voters(100, 30)
    yield measure_voters(20, None)
    yield measure_voters(250, None)
    yield measure_poisson("all at 10 Hz", 10.0)
    yield measure_poisson("each at its own rate up to 20 kHz", np.linspace(0, 2e4, 12_500))
    yield measure_balanced_network()
