"""The debugger on the network of every built-in scenario, which together use every family."""

import pytest

import neurosim as ns
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import get_port_names
from neurosim.core.runtime.state.comparison import find_differences
from neurosim.lab.scenarios.scenario import Scenario, list_built_in_names
from tests.debug.models import assert_snapshots_equal

TICKS = 6


@pytest.mark.parametrize("name", list_built_in_names())
def test_a_scenario_can_be_stepped_watched_rewound_and_replayed(name, tmp_path):
    scenario = Scenario.find(name)
    sim, reference = (ns.Scheduler(scenario.build(scenario.config_type())) for _ in range(2))
    states = [reference.snapshot()] + [reference.step() or reference.snapshot() for _ in range(TICKS)]
    network, debugger = sim.network, ns.Debugger(sim, every=4)
    outputs = [f"{node}.{port}" for node in network for port in get_port_names(network[node], Role.OUTPUT)]

    for _ in debugger.pending[:4]:
        debugger.step_stage()
    debugger.watch(outputs[-1], non_finite=True)
    assert debugger.run(TICKS - debugger.tick).tick == TICKS
    for tick in 2, TICKS, 5, 0, 3:
        debugger.goto(tick)
        assert_snapshots_equal(sim.snapshot(), states[tick])
    for connection in network.connections[:3]:
        assert debugger.explain(connection.target).value == pytest.approx(debugger[connection.target], 1e-4, 1e-5)
    assert debugger.export(tmp_path / "page.html").stat().st_size < 20e6

    results = []
    debugger.step_into(through=lambda method: results.append(method()))
    assert results
    debugger.goto(TICKS)
    reference.restore(states[0])
    assert debugger.diverge(reference, 3) is None

    debugger.goto(0)
    for _ in range(TICKS):
        sim.step()
    assert debugger.changes.keys() == {change.path for change in find_differences(states[-2], states[-1])}
    debugger.back(1)
    assert_snapshots_equal(sim.snapshot(), states[-2])
