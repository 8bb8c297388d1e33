"""Reservoirs compared with ReservoirPy, with the same matrices.

Each row first tries ReservoirPy's settings on a short input (NumPy and JAX back ends, sparse and dense matrices, and
for MNIST float32 and float64), and then times the fastest in total and the fastest per further step, which excludes
JAX's compilation. Series are float64 on both sides.

- MNIST: scan 1,500 digits column by column, fit a ridge readout to the final [x; u], and classify 1,500 more. neurosim
  uses float32, and must give the same class for 99.5% of them.
  A scan computes the blank first columns once for all digits, which saves about a fifth of its steps.
- One row a call: neurosim's ``run`` against the peer's ``step``. With 2,000 inputs the peer is plain NumPy, with the
  input's product taken for all steps at once, which the peer doesn't do.
- Generation: with NumPy, a Python loop calls ``step`` on the two nodes directly, which is faster than calling their
  model. With JAX, a model with a delayed edge from the readout to the reservoir runs as one compiled scan.
- Fit: the peer's reservoir runs over the series and its Ridge fits the states, which is also faster than its model. It
  gets the million steps as ten series so that it needs 0.4 GB and not 4, carrying the state across. It is timed once,
  in the setting that is fastest on 5,000 steps.
- The full MNIST scenario runs once on each number of threads, which takes about three minutes.
"""

import dataclasses
import functools
import os
import time
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse

import neurosim as ns
from benchmarks import harness
from benchmarks.harness import Row, find_missing_peers, make_speedup_row, measure_median_seconds, measure_thread_scaling
from neurosim.data import mnist, series
from neurosim.data.images import intensities
from neurosim.lab import Scenario
from neurosim.reservoirs import ESN, RLS, Reservoir, Ridge


@functools.cache
def import_back_ends():
    import jax
    import reservoirpy.jax.nodes
    import reservoirpy.nodes

    jax.config.update("jax_enable_x64", True)
    return {"NumPy": reservoirpy.nodes, "JAX": reservoirpy.jax.nodes}


def make_peer_reservoirs(reservoir, dtypes=(np.float64,)):
    """For each of ReservoirPy's settings, its module of nodes and its copy of `reservoir`."""
    from jax.experimental.sparse import BCOO

    peer_nodes = {}
    for name, nodes in import_back_ends().items():
        for dtype in dtypes if name == "NumPy" else dtypes[:1]:  # JAX's loop rejects a state that changes its dtype.
            w, w_in = (scipy.sparse.csr_array(m).astype(dtype) for m in (reservoir.weights, reservoir.input_weights))
            sparse = w if name == "NumPy" else BCOO.from_scipy_sparse(w)
            forms = {"sparse": (sparse, w_in.toarray()), "dense": (w.toarray(), w_in.toarray())}
            if name == "NumPy" and w_in.shape[1] > 1:
                forms["all sparse"] = w, w_in
            for form, (a, b) in forms.items():
                options = {"lr": float(reservoir.leak[0]), "bias": reservoir.bias.astype(dtype), "dtype": dtype}
                node = nodes.Reservoir(len(reservoir.x), W=a, Win=b, **options)
                node.initialize(np.zeros((1, len(reservoir.u))))
                peer_nodes[f"ReservoirPy ({name}, {form}, {np.dtype(dtype)})"] = nodes, node
    return peer_nodes


def select_fastest_jobs(jobs, size):
    """The jobs to time in full. A job is a function of the amount of work."""
    short, long = (
        measure_median_seconds({k: functools.partial(job, n) for k, job in jobs.items()}, 1) for n in (size, 3 * size)
    )
    # The difference excludes JAX's compilation, but is noisy, so the fastest in total is always selected too.
    names = min(jobs, key=long.get), min(jobs, key=lambda name: max(long[name] - short[name], long[name] / 10))
    return {name: jobs[name] for name in names}


def compare_with_peers(
    label, target, run_neurosim, jobs, trial_size, size, check_agreement, repeats=None, required_names=()
):
    """`required_names` are the settings that are timed regardless of the trial."""
    jobs = select_fastest_jobs(jobs, trial_size) | {name: jobs[name] for name in required_names}
    for job in jobs.values():
        check_agreement(run_neurosim(size), job(size))
    timed = {name: functools.partial(job, size) for name, job in {"neurosim": run_neurosim, **jobs}.items()}
    return make_speedup_row(label, measure_median_seconds(timed, repeats), target)


def make_closeness_check(tolerance):
    return lambda actual, expected: np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=0)


def measure_mnist_scan(label, target):
    digits = mnist.sample()
    images = [intensities(split).transpose(0, 2, 1) for split in (digits.train_images, digits.test_images)]
    one_hot = np.eye(10)[digits.train_labels]
    options = {"spectral_radius": None, "input_links": 6, "leak": 0.15, "bias_scaling": 0.5}
    reservoir = Reservoir(1000, inputs=28, dtype=np.float32, rng=0, **options)

    def run_neurosim(count):
        train, test = (np.hstack([reservoir.scan(u[:count])[:, 0], u[:count, -1]]) for u in images)
        ridge = Ridge(1028, 10, ridge=0.1)
        ridge.add(train, one_hot[:count])
        return ridge.solve().predict(test).argmax(axis=1)

    def run_peer(nodes, node, count):
        def compute_features(u):
            node.reset()
            return np.hstack([np.asarray(node.run(u[:count].astype(node.dtype)))[:, -1], u[:count, -1]])

        readout = import_back_ends()["NumPy"].Ridge(0.1).fit(compute_features(images[0]), one_hot[:count])
        return readout.run(compute_features(images[1])).argmax(axis=1)

    def check_agreement(a, b):
        assert (a == b).mean() >= 0.995
        assert (a == digits.test_labels[: len(a)]).mean() > 0.85

    jobs = {
        name: functools.partial(run_peer, *peer)
        for name, peer in make_peer_reservoirs(reservoir, (np.float64, np.float32)).items()
    }
    # A short trial misranks these settings.
    sparse_numpy_names = [name for name in jobs if "NumPy" in name and "sparse" in name]
    return compare_with_peers(
        label, target, run_neurosim, jobs, 12, 1500, check_agreement, min(harness.REPEATS, 3), sparse_numpy_names
    )


def measure_one_sequence(size, label, target, scheduled=False):
    reservoir, net = Reservoir(size, leak=0.5, rng=0), ns.Network()
    u = np.random.default_rng(0).uniform(-1, 1, (4_000_000 // size, 1))
    net.add("r", reservoir)
    sim = ns.Scheduler(net) if scheduled else None

    def run_neurosim(steps):
        reservoir.reset()
        return sim.run(inputs={"r.u": u[:steps]}, record="r.x")["r.x"].values if sim else reservoir.run(u[:steps])

    def run_peer(nodes, node, steps):
        node.reset()
        return np.asarray(node.run(u[:steps]))

    jobs = {name: functools.partial(run_peer, *peer) for name, peer in make_peer_reservoirs(reservoir).items()}
    # A small reservoir's steps are so quick that, in a short trial, JAX's compilation would hide its speed.
    return compare_with_peers(
        label, target, run_neurosim, jobs, len(u) // (3 if size <= 100 else 40), len(u), make_closeness_check(1e-11)
    )


def measure_single_rows(label, target):
    reservoir, u = Reservoir(100, leak=0.5, rng=0), np.random.default_rng(0).uniform(-1, 1, (2000, 1))

    def run_neurosim(steps):
        reservoir.reset()
        return [reservoir.run(row) for row in u[:steps]][-1][0]

    def run_peer(node, steps):
        node.reset()
        return [node.step(row) for row in u[:steps]][-1]

    jobs = {
        name: functools.partial(run_peer, node)
        for name, (_, node) in make_peer_reservoirs(reservoir).items()
        if "NumPy" in name
    }
    return compare_with_peers(label, target, run_neurosim, jobs, 300, len(u), make_closeness_check(1e-11))


def measure_wide_input(label, target):
    reservoir = Reservoir(400, inputs=2000, input_scaling=0.02, rng=0)
    u, w, w_in = np.random.default_rng(0).uniform(-1, 1, (2000, 2000)), reservoir.weights, reservoir.input_weights

    def run_neurosim():
        reservoir.reset()
        return reservoir.run(u)

    def run_numpy():
        states, x = u @ w_in.T + reservoir.bias, np.zeros(400)
        for row in states:
            row[:] = x = np.tanh(w @ x + row)
        return states

    make_closeness_check(1e-11)(run_neurosim(), run_numpy())
    return make_speedup_row(label, measure_median_seconds({"neurosim": run_neurosim, "NumPy": run_numpy}), target)


def measure_thread_speedups():
    u = intensities(mnist.sample().train_images)
    options = {"inputs": 28, "spectral_radius": None, "leak": 0.15, "dtype": np.float32, "rng": 0}
    for layout, links in ("sparse", 6), ("dense", None):
        reservoir = Reservoir(1000, input_links=links, **options)
        yield measure_thread_scaling(
            f"Scan of 8,000 digits, {layout} input weights", functools.partial(reservoir.scan, u)
        )
    net, rows = ns.Network(), np.ascontiguousarray(u[:1500].transpose(1, 0, 2))
    net.add("r", Reservoir(1000, input_links=6, batch=1500, **options))
    yield measure_thread_scaling(
        "A batch of 1,500 digits in a network", functools.partial(ns.Scheduler(net).run, inputs={"r.u": rows})
    )
    sequences = np.random.default_rng(0).uniform(-1, 1, (200, 200, 1))
    esn = ESN(500, rng=0).fit(sequences[:10], sequences[:10] ** 2)
    yield measure_thread_scaling(
        "ESN.predict on 200 series of 200 steps, N = 500", functools.partial(esn.predict, sequences)
    )


def measure_mnist_scenario():
    label = "esn_mnist --full: two threads against one"
    if "NEUROSIM_DATA" not in os.environ:
        return Row(label, None, 1.7, note="NEUROSIM_DATA is not set")
    scenario, seconds = Scenario.find("esn_mnist"), {}
    scenario.measure(scenario.config_type())  # This compiles everything.
    for count, name in enumerate(["one thread", "two threads"], 1):
        with ns.threads(count):
            start_time = time.perf_counter()
            scenario.measure(scenario.config_type(full=True, data=Path(os.environ["NEUROSIM_DATA"], "mnist")))
            seconds[name] = time.perf_counter() - start_time
    return Row(label, seconds["one thread"] / seconds["two threads"], 1.7, seconds=seconds)


def measure_generation(label, target):
    s = np.tanh(series.mackey_glass(3001) - 1)
    esn = ESN(500, leak=0.5, bias_scaling=1, ridge=1e-8, include_input=False, rng=0).fit(s[:-1], s[1:], 300)
    x, y = esn.reservoir.x.copy(), esn.x.copy()

    def run_neurosim(steps):
        esn.reservoir.x[:], esn.x[:] = x, y
        return esn.generate(steps)

    def run_peer(node, readout, steps):
        node.state, out, last = {"out": x}, np.empty((steps, 1)), y
        for t in range(steps):
            out[t] = last = readout.step(node.step(last))
        return out

    def run_jax_scan(node, readout, steps):
        from reservoirpy.jax.model import Model

        model = Model([node, readout], [(node, 0, readout), (readout, 1, node)])
        model.initialize(np.zeros((1, 0)))
        node.state, model.feedback_buffers = {"out": x}, dict.fromkeys(model.feedback_buffers, y[None])
        return np.asarray(model.run(iters=steps))

    jobs = {}
    for name, (nodes, node) in make_peer_reservoirs(esn.reservoir).items():
        readout = nodes.Ridge(Wout=esn.readout.weights[:, :500].T.copy(), bias=esn.readout.intercept.copy())
        readout.initialize(x[None], y[None])
        jobs[name] = functools.partial(run_jax_scan if "JAX" in name else run_peer, node, readout)
    # The loop is chaotic, so rounding grows.
    return compare_with_peers(
        label, target, run_neurosim, jobs, 100, 5000, lambda a, b: make_closeness_check(1e-8)(a[:500], b[:500])
    )


def measure_rls(label, target):
    u, y = dataclasses.astuple(series.narma(500, rng=0))
    z = Reservoir(500, rng=0).run(u)

    def run_neurosim(steps):
        readout = RLS(500, ridge=0.1, intercept=False)
        readout.partial_fit(z[:steps], y[:steps])
        return readout.weights.T

    def run_peer(nodes, steps):
        return np.asarray(nodes.RLS(alpha=0.1, fit_bias=False).fit(z[:steps], y[:steps]).Wout)

    jobs = {f"ReservoirPy ({name})": functools.partial(run_peer, nodes) for name, nodes in import_back_ends().items()}
    return compare_with_peers(
        label, target, run_neurosim, jobs, 30, len(z), make_closeness_check(1e-9), min(harness.REPEATS, 3)
    )


def measure_long_fit(steps, ridge, label, target):
    u, y = dataclasses.astuple(series.narma(steps, rng=0))
    esn = ESN(500, input_scaling=0.2, ridge=ridge, include_input=False, rng=0).fit(u[:99], y[:99])
    z = np.c_[esn.reservoir.run(u[:500]), u[:500]][100:]

    def run_neurosim(n):
        return esn.fit(u[:n], y[:n]).readout.predict(z)

    def run_peer(nodes, node, n):
        node.reset()
        readout = nodes.Ridge(ridge)
        readout.initialize(z[:, :500], y[: len(z)])
        chunks = zip(np.array_split(u[:n], 10), np.array_split(y[:n], 10), strict=True)
        if nodes is import_back_ends()["NumPy"]:
            readout.master(readout.worker(node.run(a), b) for a, b in chunks)
        else:
            readout.fit(node.run(u[:n]), y[:n])
        return np.asarray(readout.run(z[:, :500]))

    jobs = {name: functools.partial(run_peer, *peer) for name, peer in make_peer_reservoirs(esn.reservoir).items()}
    trials = measure_median_seconds({name: functools.partial(job, 5000) for name, job in jobs.items()}, 1)
    name, seconds, results = min(trials, key=trials.get), {}, []
    for key, job in ("neurosim", run_neurosim), (name, jobs[name]):
        start_time = harness.clock()
        results.append(job(steps))
        seconds[key] = harness.clock() - start_time
    make_closeness_check(2e-3)(*results)
    return make_speedup_row(label, seconds, target)


def measure_fit_memory():
    u, y = dataclasses.astuple(series.narma(1_000_000, rng=0))
    esn, peaks = ESN(500, input_scaling=0.2, rng=0).fit(u[:99], y[:99]), []
    for steps in 10_000, len(u):
        tracemalloc.start()
        esn.fit(u[:steps], y[:steps])
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    note = f"{peaks[1] / 1e6:.0f} MB beyond the data"
    return Row("Peak memory of that fit, over that for 10,000 steps", peaks[1] / peaks[0], at_most=1.1, note=note)


COMPARISONS = [
    ("MNIST scan, fit and predict, N = 1,000", 20, measure_mnist_scan),
    ("One long sequence, N = 100", 8, functools.partial(measure_one_sequence, 100)),
    ("One long sequence, N = 500", 3.5, functools.partial(measure_one_sequence, 500)),
    ("One long sequence, N = 2,000", 2, functools.partial(measure_one_sequence, 2000)),
    ("The same through Scheduler.run, N = 100", None, functools.partial(measure_one_sequence, 100, scheduled=True)),
    ("One row a call, N = 100", None, measure_single_rows),
    ("One sequence of 2,000 inputs, N = 400", None, measure_wide_input),
    ("Closed-loop generation, N = 500", 4, measure_generation),
    ("RLS, N = 500", 4, measure_rls),
    ("Fit on 1,000,000 steps, N = 500, λ = 1e-6", 2, functools.partial(measure_long_fit, 1_000_000, 1e-6)),
    (
        "Fit on 100,000 steps at λ = 1e-10, ours by QR and theirs not",
        None,
        functools.partial(measure_long_fit, 100_000, 1e-10),
    ),
]


def measure_rows():
    for label, target, measure in COMPARISONS:
        yield find_missing_peers(label, target, "reservoirpy", "jax") or measure(label, target)
    yield measure_fit_memory()
    yield from measure_thread_speedups()
    yield measure_mnist_scenario()
