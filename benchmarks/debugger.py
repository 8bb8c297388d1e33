"""The overhead of the debugger. No other simulator has one, so each row compares neurosim with itself.

The plain run is ``sim.run(ticks)``. The debugged run is ``Debugger.run(ticks)`` on an equal network, with history on
and one watch that is checked at every tick and never hit; creating the debugger and the watch is timed with it. Their
final states must be bitwise equal. A step back follows a debugged run of a million ticks, and is the slowest of
ten in a row, since the time depends on the distance to the last snapshot. Single steps are a loop of
``sim.step()``, with a debugger attached and without.
"""

import statistics

import numpy as np

import neurosim as ns
from benchmarks import _ring
from benchmarks.harness import Row, measure_median_seconds, measure_seconds
from neurosim.cells import RateCells
from neurosim.reservoirs import Reservoir

MILLION = 1_000_000


def build_reservoir():
    net = ns.Network()
    net.add("cells", Reservoir(500, spectral_radius=1.5, rng=0))
    return ns.Scheduler(net)


def measure_run_overhead(label, build, path, ticks, *, input_path=None, **watch_options):
    plain, watched = build(), build()
    options = {}
    if input_path:
        shape = ticks, plain.network["cells"].u.size
        options["inputs"] = {input_path: np.random.default_rng(0).uniform(-1, 1, shape)}

    def run_debugged():
        with ns.Debugger(watched) as debugger:
            debugger.watch(path, **watch_options)
            assert not debugger.run(ticks, **options).breakpoints

    seconds = measure_median_seconds({"plain": lambda: plain.run(ticks, **options), "debugged": run_debugged})
    assert all(np.array_equal(plain.network[name].x, watched.network[name].x) for name in plain.network)
    return Row(label, seconds["debugged"] / seconds["plain"], at_most=1.25, seconds=seconds)


def measure_step_overhead(label, build, step_count=20_000):
    plain, debugged = build(), build()

    def run_steps(sim):
        for _ in range(step_count):
            sim.step()

    with ns.Debugger(debugged):
        seconds = measure_median_seconds({"plain": lambda: run_steps(plain), "debugged": lambda: run_steps(debugged)})
    assert all(np.array_equal(plain.network[name].x, debugged.network[name].x) for name in plain.network)
    return Row(label, seconds["debugged"] / seconds["plain"], at_most=5, seconds=seconds)


def build_ring_with_timer():
    """The output of its timer exceeds 2 after about a million ticks."""
    sim = _ring.build_scheduler()
    sim.network.add("timer", RateCells(rate=1 / MILLION, bias=2 / (1 - 1 / np.e), activation="identity"))
    return sim


def measure_step_back(label, build, path, ticks=MILLION):
    run_seconds, back_seconds = [], []
    for _ in range(5):
        debugger = ns.Debugger(build())
        debugger.watch(path, above=2)
        run_seconds.append(measure_seconds(lambda debugger=debugger: debugger.run(ticks)))
        end = debugger[path].copy()
        back_seconds.append(max(measure_seconds(debugger.back) for _ in range(10)))
        debugger.step(10)
        assert np.array_equal(debugger[path], end)
    seconds = {"run": statistics.median(run_seconds), "back(1)": statistics.median(back_seconds)}
    return Row(label, 100 * seconds["back(1)"] / seconds["run"], at_most=1, unit="%", seconds=seconds)


def measure_rows():
    for name, build, path, ticks in (
        ("ring", _ring.build_scheduler, "p9.x", MILLION),
        ("reservoir", build_reservoir, "cells.x", 100_000),
    ):
        yield measure_run_overhead(f"{name}: history and a threshold watch / plain run", build, path, ticks, above=2)
        yield measure_run_overhead(
            f"{name}: history and a watch on a norm / plain run", build, path, ticks, of=np.linalg.norm, above=99
        )
        yield measure_step_overhead(f"{name}: sim.step() with history / without", build)
        yield measure_step_back(f"{name}: back(1) after a million ticks / that run", build, path)
    yield measure_step_back("ring: back(1) when a watch has ended such a run", build_ring_with_timer, "timer.x", None)
    yield measure_run_overhead(
        "ring: a settling watch on every cell / plain run", _ring.build_scheduler, "*.x", MILLION, settled=0
    )
    yield measure_run_overhead(
        "ring: a threshold watch over only 20,000 ticks / plain run", _ring.build_scheduler, "p9.x", 20_000, above=2
    )
    yield measure_run_overhead(
        "reservoir: a threshold watch, with inputs / plain run",
        build_reservoir,
        "cells.x",
        100_000,
        input_path="cells.u",
        above=2,
    )
