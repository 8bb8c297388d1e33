"""A clamp on an output that no step writes lasts only as long as the run."""

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers
from neurosim.cells import ConstantSource
from tests.components import Counter, Relay, get_flat_values, make_network, make_scheduler


class Level(ns.Component):
    x: ns.Output
    doubled: ns.Output

    def __init__(self):
        self.x, self.doubled = np.ones(1), np.zeros(1)

    def step(self):
        self.doubled[:] = 2 * self.x


class PythonLevel(Level, compiled=False):
    pass


@pytest.mark.parametrize(
    "create_component", [lambda: ConstantSource(1.0), lambda: layers.Parameter(1.0), Level, PythonLevel]
)
def test_a_clamped_parameter_is_restored_after_the_run(create_component):
    sim = make_scheduler(create_component(), compiled=False)
    assert get_flat_values(sim.run(3, clamp={"a.x": 9.0}, record="a.x"), "a.x") == [9, 9, 9]
    assert get_flat_values(sim.run(2, record="a.x"), "a.x") == [1, 1]


def test_clamped_state_keeps_its_last_value():
    sim = make_scheduler(Counter())
    sim.run(3, clamp={"a.x": 9.0})
    assert get_flat_values(sim.run(1, record="a.x"), "a.x") == [10]


def build_scheduler(**options):
    net = make_network(immediate=Relay(), c=ConstantSource(1.0), delayed=Relay())
    net.connect("c", "immediate")
    net.connect("c", "delayed", delay=2)
    return ns.Scheduler(net, **options)


ROWS, EXPECTED = np.arange(5.0, 9.0), {"immediate.x": [5, 6, 7, 8, 1, 1, 1], "delayed.x": [1, 1, 5, 6, 7, 8, 1]}


@pytest.mark.parametrize("options", [{}, {"order": "random", "rng": 0}])
@pytest.mark.parametrize("segment_count", [1, 2, 4])
def test_readers_see_each_clamped_tick_however_the_run_is_split(segment_count, options, tmp_path):
    sim, traces = build_scheduler(**options), []
    for rows in np.split(ROWS, segment_count):
        traces.append(sim.run(len(rows), clamp={"c.x": rows}, record=EXPECTED))
        sim.save(tmp_path / "run.npz")
        sim = ns.load(tmp_path / "run.npz")
    traces.append(sim.run(3, record=EXPECTED))
    assert {path: [x for trace in traces for x in get_flat_values(trace, path)] for path in EXPECTED} == EXPECTED


@pytest.mark.parametrize("by_stage", [False, True])
def test_a_debugger_steps_and_replays_a_clamped_parameter(by_stage):
    debugger, observed = ns.Debugger(build_scheduler(), every=1), []
    debugger.feed(clamp={"c.x": ROWS})
    for tick in range(7):
        while debugger.tick == tick:
            debugger.step_stage() if by_stage else debugger.step()
        observed.append(debugger["delayed.x"][0])
        assert debugger["c.x"] == 1
    trace = debugger.trace(EXPECTED)
    assert observed == EXPECTED["delayed.x"]
    assert {path: get_flat_values(trace, path)[1:] for path in EXPECTED} == EXPECTED
