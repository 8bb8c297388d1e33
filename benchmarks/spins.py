"""Hopfield memories compared with NumPy, hopfieldkit, OpenJij and dwave-samplers.

P = N/10, and cues keep 90% of their bits.
neurosim is always timed through its public calls, with their checks and set-up. The peers' own are excluded.

- Store: an empty `Hopfield` allocates and fills its whole coupling matrix, against XᵀX for float32 patterns.
- Asynchronous recall: hopfieldkit takes one cue at a time, so it is timed on 20 of the 200 and scaled. It is given
  precomputed couplings.
- Synchronous recall: NumPy evaluates (SXᵀ)X − PS in float32, and drops each cue once it has converged or cycles.
- Metropolis: one chain from a stored pattern, visiting the sites in sequence as both peers do by default. Each peer's
  C++ routine is called directly. OpenJij runs on its dense or its sparse system, to match the couplings, built
  beforehand. dwave-samplers builds its lists inside the call, so the time of a call with no sweeps is subtracted.
  The lattice is 64 × 64 and periodic, with radius 3, three patterns and J = XᵀX/28. A flip with zero energy change
  is made half the time by neurosim and always by the peers. On the lattice that would save up to 4% of its flips,
  so there it gets a field of 10⁻⁹, under which it makes them all. With dense couplings the gap is under 1%. The final
  energies must agree.
- Second core: 2,000 cues at N = 1,000, through `recall` and through 20 ticks of `Spins` in a network. Metropolis is at
  T = 0.5, and its `recall` makes 5 sweeps. The results on one thread and on two must be equal.
"""

import subprocess
import sys

import numpy as np
from scipy import sparse

import neurosim as ns
from benchmarks.harness import Row, find_missing_peers, make_speedup_row, measure_median_seconds, measure_thread_scaling
from neurosim.spins import Hopfield, Ising, Spins, corrupt, overlap, random_patterns

SIZES, CUE_COUNT = (1000, 4000), 200

LARGE_MEMORY_SCRIPT = """
import numpy as np, psutil, resource, sys
from neurosim.spins import Hopfield, corrupt, overlap, random_patterns
patterns = random_patterns(1000, 100_000, rng=0)
result = Hopfield(100_000, rng=0).store(patterns).recall(corrupt(patterns[:4], 0.8, rng=1))
assert result.converged.all() and overlap(result.states, patterns[:4]).min() == 1
# Linux's ru_maxrss would start from the parent's.
if sys.platform == "linux":
    print(1024 * int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1]))
else:
    print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def make_task(n, count=None, cue_count=CUE_COUNT):
    patterns = random_patterns(count or n // 10, n, rng=0)
    targets = patterns[np.arange(cue_count) % len(patterns)]
    return patterns, targets, corrupt(targets, 0.9, rng=1)


def compare_store(n, at_least=2, *, construct=False):
    x, repeats = make_task(n)[0].astype(np.float32), 41 if n <= 1000 else 7
    expected = x.T @ x
    np.fill_diagonal(expected, 0)
    assert np.array_equal(np.rint(Hopfield(n).store(x).couplings * n), expected)
    empty_memories = [Hopfield(n) for _ in range(repeats + 1)]
    jobs = {"neurosim": lambda: (Hopfield(n) if construct else empty_memories.pop()).store(x), "numpy": lambda: x.T @ x}
    return make_speedup_row(
        f"{'Construct and store' if construct else 'Store'}, N = {n:,}", measure_median_seconds(jobs, repeats), at_least
    )


def compare_asynchronous(n, cue_count=CUE_COUNT, at_least=100):
    label = f"Asynchronous recall, {cue_count} cue{'s' * (cue_count > 1)}, N = {n:,}"
    if row := find_missing_peers(label, at_least, "hopfieldkit"):
        return row
    from hopfieldkit import HopfieldNetwork

    patterns, targets, cue_states = make_task(n, cue_count=cue_count)
    memory, peer, peer_cues = Hopfield(n, rng=0).store(patterns), HopfieldNetwork(n), cue_states[:20]
    peer.weights = memory.couplings
    jobs = {
        "neurosim": lambda: memory.recall(cue_states).states,
        "hopfieldkit": lambda: [peer.recall(cue) for cue in peer_cues],
    }
    neurosim_overlap, peer_overlap = (np.median(overlap(job()[:20], targets[:20])) for job in jobs.values())
    assert abs(neurosim_overlap - peer_overlap) < 0.02
    seconds = measure_median_seconds(jobs, 3)
    seconds["hopfieldkit"] *= cue_count / len(peer_cues)
    return make_speedup_row(label, seconds, at_least)


def recall_with_numpy(x, cues):
    final, active_indices = np.empty_like(cues), np.arange(len(cues))
    s, previous = cues, np.zeros_like(cues)
    while len(active_indices):
        h = (s @ x.T) @ x
        h -= np.float32(len(x) - 0.5) * s  # The half keeps a spin whose field is zero.
        updated = np.copysign(np.float32(1), h, out=h)
        is_finished = (updated == s).all(axis=1) | (updated == previous).all(axis=1)
        s, previous = updated, s
        if is_finished.any():
            final[active_indices[is_finished]] = updated[is_finished]
            active_indices, s, previous = active_indices[~is_finished], s[~is_finished], previous[~is_finished]
    return final


def compare_synchronous(n, count=None, cue_count=CUE_COUNT, at_least=2):
    patterns, _, cue_states = make_task(n, count, cue_count)
    memory, x, cue_states = Hopfield(n).store(patterns), patterns.astype(np.float32), cue_states.astype(np.float32)
    jobs = {
        "neurosim": lambda: memory.recall(cue_states, "sync").states,
        "numpy": lambda: recall_with_numpy(x, cue_states),
    }
    assert np.array_equal(*(job() for job in jobs.values()))
    label = f"Synchronous recall, {cue_count:,} cue{'s' * (cue_count > 1)}, N = {n:,}"
    label += f", P = {count}" if count else ""
    return make_speedup_row(label, measure_median_seconds(jobs, 41 if n <= 1000 else None), at_least)


def make_openjij_chain(couplings):
    from openjij import cxxjij

    n = couplings.shape[0]
    if sparse.issparse(couplings):
        graph = cxxjij.graph.Sparse(n, int(np.diff(couplings.indptr).max()) + 1)
        upper = sparse.triu(couplings).tocoo()
        for i, j, value in zip(upper.row.tolist(), upper.col.tolist(), upper.data.tolist(), strict=True):
            graph[i, j] = -value
    else:
        graph, padded = cxxjij.graph.Dense(n), np.pad(-couplings, (0, 1))
        padded[n, n] = 1
        graph.set_interaction_matrix(padded)
    system = cxxjij.system.make_classical_ising([1] * n, graph)

    def prepare(start):
        system.reset_spins(start.tolist())

    def run(temperature, sweeps):
        cxxjij.algorithm.Algorithm_SingleSpinFlip_run(system, 1, [(1 / temperature, sweeps)])
        return cxxjij.result.get_solution(system)

    return prepare, run


def make_dwave_chain(couplings):
    from dwave.samplers.sa.simulated_annealing import simulated_annealing

    upper = sparse.triu(couplings).tocoo()
    edges = np.zeros(couplings.shape[0]), upper.row, upper.col, -upper.data

    def run(start, temperature, sweeps):
        schedule, state = np.full(sweeps, 1 / temperature), start[None].astype(np.int8)
        return simulated_annealing(1, *edges, 1, schedule, 1, state)[0][0]

    return run


def compare_metropolis(name, model, start, sweeps, at_least):
    labels = {t: f"Metropolis, {name}, T = {t}" for t in sweeps}
    if find_missing_peers("", None, "openjij", "dwave"):
        yield from (find_missing_peers(label, at_least, "openjij", "dwave") for label in labels.values())
        return
    couplings = model.couplings
    (prepare, openjij), dwave = make_openjij_chain(couplings), make_dwave_chain(couplings)
    for t, count in sweeps.items():
        final_states = {}

        def save_state(key, state, final_states=final_states):
            final_states[key] = state

        jobs = {
            "neurosim": lambda t=t, count=count: save_state(
                "neurosim", model.recall(start, "metropolis", temperature=t, steps=count, order="sequential").states
            ),
            "reset": lambda: prepare(start),
            "OpenJij": lambda t=t, count=count: save_state("OpenJij", openjij(t, count)),
            "dwave-samplers": lambda t=t, count=count: save_state("dwave", dwave(start, t, count)),
            "set-up": lambda t=t: dwave(start, t, 0),
        }
        seconds = measure_median_seconds(jobs, 3)
        del seconds["reset"]
        seconds["dwave-samplers"] -= seconds.pop("set-up")
        energies = model.energy(list(final_states.values())) / model.size
        assert np.ptp(energies) < 0.08, energies
        yield make_speedup_row(labels[t], seconds, at_least)


def measure_peak_memory():
    command = [sys.executable, "-c", LARGE_MEMORY_SCRIPT]
    peak = int(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    return Row("Peak memory of a process that recalls with N = 100,000, P = 1,000", peak / 1e9, at_most=1, unit="GB")


def measure_recall():
    for compare in compare_store, compare_asynchronous, compare_synchronous:
        yield from map(compare, SIZES)
    yield compare_store(1000, None, construct=True)
    yield compare_asynchronous(1000, cue_count=1, at_least=None)
    yield compare_synchronous(1000, cue_count=1, at_least=None)
    yield compare_synchronous(100, cue_count=5000, at_least=None)
    yield compare_synchronous(2500, count=20, at_least=None)


def measure_dense_metropolis():
    for n, sweeps in (1000, {0.2: 10_000, 0.8: 1000}), (4000, {0.2: 4000, 0.8: 150}):
        patterns = make_task(n)[0]
        yield from compare_metropolis(f"dense, N = {n:,}", Hopfield(n, rng=0).store(patterns), patterns[0], sweeps, 3)


def measure_lattice_metropolis():
    patterns = random_patterns(3, 4096, rng=0)
    local = Hopfield((64, 64), "radius", radius=3, periodic=True).store(patterns)
    lattice = Ising(local.couplings * (4096 / 28), fields=1e-9, rng=0)
    yield from compare_metropolis("64 × 64 lattice", lattice, patterns[0], {0.2: 2000, 0.8: 1000}, 2)


def measure_second_core(dynamics, **options):
    patterns, _, cues = make_task(1000, cue_count=2000)
    memory, net, steps = Hopfield(1000).store(patterns), ns.Network(), 5 if options else None
    net.add("spins", Spins(memory, cues, dynamics=dynamics, rng=0, **options))
    sim, final_states = ns.Scheduler(net), []

    def run_recall():
        return memory.recall(cues, dynamics, steps=steps, rng=0, **options).states

    for count in 1, 2:
        with ns.threads(count):
            sim.reset()
            sim.run(5)
            final_states.append([run_recall(), net["spins"].x.copy()])
    assert np.array_equal(*final_states)
    yield measure_thread_scaling(f"Recall of 2,000 cues, {dynamics}", run_recall, 15)
    yield measure_thread_scaling(f"Spins with 2,000 copies, {dynamics}", lambda: sim.run(20))


def measure_threads():
    yield from measure_second_core("sync")
    yield from measure_second_core("async")
    yield from measure_second_core("metropolis", temperature=0.5)


def measure_rows():
    yield from measure_recall()
    yield from measure_dense_metropolis()
    yield from measure_lattice_metropolis()
    yield from measure_threads()
    yield measure_peak_memory()
