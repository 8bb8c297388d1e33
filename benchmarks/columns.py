"""The temporal memory and the poolers, compared with NuPIC 1.0.5's C++ classes and htmresearch's union pooler.

NuPIC needs Python 2.7, so it runs in its own process, from the environment that NEUROSIM_NUPIC names:

    micromamba create -p DIR -c conda-forge python=2.7 pip
    DIR/bin/pip install --no-deps nupic==1.0.5 nupic.bindings==1.0.6 numpy==1.12.1 htmresearch htmresearch-core
    DIR/bin/pip install pyyaml==3.10 prettytable==0.7.2 mock unittest2 pyproj==1.9.3 matplotlib

It times itself around its fastest call, on ready-made arrays and with its input checks off. neurosim is timed around
``Scheduler.run``, with the growth of its pools. The two alternate.

Short sequences: 100 of 13 patterns, with the union experiments' settings; three passes from an empty memory, then one
with learning off, which is also timed as a Python loop over ``compute``, with its checks of the indices.

Streams: 20,000 steps with NuPIC's defaults and no resets, of a Markov chain on 100 patterns, and of patterns that never
repeat. Each is learned once, and the total time counts; then its first 200 steps are replayed with learning off. The
libraries draw different random numbers, so the anomaly scores and the counts of segments and synapses must agree
closely, not exactly.

Poolers: both start from the same permanences and break ties alike, and must choose the same columns. NuPIC's trimming
of weak permanences after each update is set to zero. The union pooler reads the outputs of a trained memory of 8 cells
per column, and uses fixed excitation, which is its peer's default.

The second core is timed on the replay of the stream that never repeats, by then a memory of 16 million synapses.
"""

import contextlib
import dataclasses
import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import neurosim as ns
from benchmarks import harness
from benchmarks.harness import Row, make_speedup_row, measure_median_seconds, measure_seconds
from neurosim.columns import SpatialPooler, TemporalMemory, UnionPooler, dense, random_sequences

LENGTH, STREAM_LENGTH, REPLAY_LENGTH = 13, 20_000, 200
#: For each setting of the union experiments: neurosim's name, NuPIC's name, and the value.
EXPERIMENT = [
    ("activation_threshold", "activationThreshold", 20),
    ("matching_threshold", "minThreshold", 20),
    ("initial_permanence", "initialPermanence", 0.5),
    ("connected_permanence", "connectedPermanence", 0.6),
    ("decrement", "permanenceDecrement", 0.02),
    ("sample_size", "maxNewSynapseCount", 30),
]


class Nupic:
    """Each attribute calls the method of that name in ``_nupic.py``."""

    def __init__(self, process, directory):
        self.process, self.file = process, str(Path(directory, "array.npy"))

    def __getattr__(self, name):
        def call_peer(*args):
            print(json.dumps([name, *args]), file=self.process.stdin, flush=True)
            if not (response := self.process.stdout.readline()):
                raise RuntimeError("NuPIC's process failed; its error is above")
            return json.loads(response)

        return call_peer

    def send_rows(self, rows):
        np.save(self.file, rows)
        self.load_rows(self.file)

    def match_pooler(self, pooler):
        """Build NuPIC's pooler, and give `pooler` its permanences and its tie rule, which prefers the later column."""
        self.create_pooler(len(pooler.synapses.bits), isinstance(pooler, UnionPooler), self.file)
        pooler.permanences, pooler.tie_breaks = np.load(self.file), np.sort(pooler.tie_breaks)


@contextlib.contextmanager
def start_nupic(python):
    command = [python, Path(__file__).with_name("_nupic.py"), "cpu" if harness.clock is time.process_time else "wall"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with tempfile.TemporaryDirectory() as directory, subprocess.Popen(command, **pipes) as process:
        yield Nupic(process, directory)


def time_interleaved(time_neurosim, time_peer, repeats=None):
    """Return the median times of two jobs that time themselves, run alternately."""
    times = [(time_neurosim(), time_peer()) for _ in range(1 + (repeats or harness.REPEATS))][1:]
    return dict(zip(["neurosim", "NuPIC"], map(statistics.median, zip(*times, strict=True)), strict=True))


class ScheduledComponent:
    """A component in a scheduler, with a row per step for its inputs and a reset every `length` steps."""

    def __init__(self, component, length, **rows):
        net = ns.Network()
        self.component, self.rows = net.add("c", component), rows
        if length:
            self.rows["reset"] = np.arange(len(next(iter(rows.values())))) % length == 0
        self.sim = ns.Scheduler(net)

    def run(self, start=0, stop=None, **options):
        return self.sim.run(inputs={f"c.{name}": rows[start:stop] for name, rows in self.rows.items()}, **options)

    def record(self, field, *span, learn=False):
        return self.run(*span, record=f"c.{field}", learn=learn)[f"c.{field}"].values


def check_memory(scheduled, peer, steps, length, tolerance):
    tm = scheduled.component
    np.testing.assert_allclose([tm.segment_count, tm.synapse_count], peer.get_sizes(), rtol=tolerance)
    means = scheduled.record("anomaly", 0, steps).mean(), np.mean(peer.compute_anomalies(0, steps, length))
    np.testing.assert_allclose(*means, atol=tolerance)


def train_on_sequences(cells, patterns):
    tm = TemporalMemory(2048, cells, rng=0, **{name: value for name, _, value in EXPERIMENT})
    scheduled = ScheduledComponent(tm, LENGTH, active_columns=patterns)
    return scheduled, sum(measure_seconds(scheduled.run) for _ in range(3))


def time_short_sequences(peer, cells):
    indices = random_sequences(100, LENGTH, rng=0).reshape(-1, 40)
    patterns, steps = dense(indices, 2048), len(indices)
    peer.send_rows(indices)

    def train_peer():
        peer.create_memory(cells, {name: value for _, name, value in EXPERIMENT})
        return sum(peer.time_steps(0, steps, True, LENGTH) for _ in range(3))

    yield time_interleaved(lambda: train_on_sequences(cells, patterns)[1], train_peer, min(harness.REPEATS, 3))
    scheduled = train_on_sequences(cells, patterns)[0]
    check_memory(scheduled, peer, steps, LENGTH, 0.002)
    yield time_interleaved(
        lambda: measure_seconds(scheduled.run, learn=False), lambda: peer.time_steps(0, steps, False, LENGTH)
    )

    def run_compute_loop(tm):
        for i, row in enumerate(indices):
            if i % LENGTH == 0:
                tm.reset()
            tm.compute(row, learn=False)

    yield time_interleaved(
        lambda: measure_seconds(run_compute_loop, scheduled.component), lambda: peer.time_steps(0, steps, False, LENGTH)
    )


def generate_markov_chain(symbols=100, branches=3):
    rng = np.random.default_rng(0)
    successors, states = rng.integers(symbols, size=(symbols, branches)), [0]
    for branch in rng.integers(branches, size=STREAM_LENGTH - 1):
        states.append(successors[states[-1], branch])
    return random_sequences(1, symbols, rng=rng)[0][states]


def generate_novel_patterns():
    return random_sequences(1, STREAM_LENGTH, rng=0)[0]


def time_stream(peer, cells, source):
    indices = source()
    peer.send_rows(indices)
    peer.create_memory(cells, {})
    scheduled = ScheduledComponent(
        TemporalMemory(2048, cells, rng=0), STREAM_LENGTH, active_columns=dense(indices, 2048)
    )
    spans = [(start, start + 1000) for start in range(0, STREAM_LENGTH, 1000)]
    times = np.sum(
        [(measure_seconds(scheduled.run, *span), peer.time_steps(*span, True, STREAM_LENGTH)) for span in spans], axis=0
    )
    yield dict(zip(["neurosim", "NuPIC"], times.tolist(), strict=True))
    check_memory(scheduled, peer, REPLAY_LENGTH, STREAM_LENGTH, 0.05)
    yield time_interleaved(
        lambda: measure_seconds(scheduled.run, 0, REPLAY_LENGTH, learn=False),
        lambda: peer.time_steps(0, REPLAY_LENGTH, False, STREAM_LENGTH),
        min(harness.REPEATS, 3),
    )


def time_spatial_pooler(peer):
    patterns = dense(random_sequences(1, 1000, 1024, 100, rng=0)[0], 1024)
    scheduled = ScheduledComponent(SpatialPooler(1024, rng=0), 0, u=patterns)
    peer.send_rows(patterns)
    peer.match_pooler(scheduled.component)
    for learn in True, False:
        winners = scheduled.record("active_columns", 0, 200, learn=learn)
        np.testing.assert_array_equal(winners, dense(peer.compute_winners(learn, 200), 2048))
    for learn in True, False:
        yield time_interleaved(
            lambda is_learning=learn: measure_seconds(scheduled.run, learn=is_learning),
            lambda is_learning=learn: peer.time_pooling(is_learning),
            3,
        )


def time_union_pooler(peer):
    memory = train_on_sequences(8, dense(random_sequences(10, LENGTH, rng=0).reshape(-1, 40), 2048))[0]
    cells = {name: memory.record(name) for name in ("active_cells", "predicted_active_cells")}
    scheduled = ScheduledComponent(UnionPooler(2048 * 8, excitation="fixed", rng=0), LENGTH, **cells)
    peer.send_rows(np.stack(list(cells.values()), axis=1))
    peer.match_pooler(scheduled.component)
    sizes = scheduled.record("union_size")
    yield time_interleaved(
        lambda: measure_seconds(scheduled.run), lambda: peer.time_union(LENGTH), min(harness.REPEATS, 3)
    )
    activation, peer_sizes = peer.get_activation()
    np.testing.assert_array_equal(scheduled.component.activation, activation)
    np.testing.assert_array_equal(sizes, peer_sizes)


def list_comparisons():
    """Yield each comparison's function and arguments, with the label and target of each timing that it yields."""
    workloads = {
        "short sequences": ((8, 32), time_short_sequences),
        "Markov stream": ((8, 32), time_stream, generate_markov_chain),
        "novel stream": ((8,), time_stream, generate_novel_patterns),  # It takes NuPIC most of a minute.
    }
    for name, (sizes, function, *args) in workloads.items():
        for cells in sizes:
            label = f"Temporal memory, {cells} cells, {name}, learning"
            compute_targets = {f"{label} off, through compute()": 2} if function is time_short_sequences else {}
            yield function, [cells, *args], {f"{label} on": 8, f"{label} off": 8, **compute_targets}
    pooler = "Spatial pooler 1024 -> 2048, learning"
    yield time_spatial_pooler, [], {f"{pooler} on": 6, f"{pooler} off": 10}
    yield time_union_pooler, [], {"Union pooler 16384 -> 2048, learning off": 200}


def measure_large_memory():
    """One stream is not batched work, so it has no target."""
    scheduled = ScheduledComponent(
        TemporalMemory(2048, 8, rng=0), STREAM_LENGTH, active_columns=dense(generate_novel_patterns(), 2048)
    )
    scheduled.run()
    row = harness.measure_thread_scaling(
        "Temporal memory of 16 million synapses", lambda: scheduled.run(0, REPLAY_LENGTH, learn=False)
    )
    return dataclasses.replace(row, at_least=None)


def measure_rows():
    yield measure_large_memory()
    for cells in 8, 32:
        seconds = measure_median_seconds({"neurosim": lambda cells=cells: UnionPooler(2048 * cells, rng=0)}, 3)
        yield Row(f"Build a union pooler {2048 * cells} -> 2048", seconds["neurosim"], at_most=1, unit="s")
    python = Path(os.environ.get("NEUROSIM_NUPIC", ""), "bin", "python")
    if "NEUROSIM_NUPIC" not in os.environ or not python.is_file():
        note = "NuPIC is absent: NEUROSIM_NUPIC must name its environment (see benchmarks/columns.py)"
        yield from (
            Row(label, None, target, note=note)
            for *_, targets in list_comparisons()
            for label, target in targets.items()
        )
        return
    with start_nupic(python) as peer:
        for function, args, targets in list_comparisons():
            for (label, target), times in zip(targets.items(), list(function(peer, *args)), strict=True):
                yield make_speedup_row(label, times, target)
