"""`Debugger.diverge` finds the first tick, stage and field at which two runs differ."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import SequenceSource
from tests.components import Relay, make_network
from tests.debug.models import build_recurrent_scheduler


def test_equal_runs_do_not_diverge_and_keep_their_positions():
    first, second = ns.Debugger(build_recurrent_scheduler()), ns.Debugger(build_recurrent_scheduler())
    first.step(5)
    assert first.diverge(second, 1000) is None
    assert (first.tick, second.tick) == (5, 0)


def test_the_last_bit_of_one_input_is_traced_to_its_tick_component_and_field():
    rows = np.ones((500, 3))
    first, second = ns.Debugger(build_recurrent_scheduler()), ns.Debugger(build_recurrent_scheduler())
    first.sim.run(inputs={"free.u": rows})
    rows[321, 2] += 2**-52
    second.sim.run(inputs={"free.u": rows})
    divergence = first.diverge(second)
    assert (divergence.tick, str(divergence.stage), divergence.component, divergence.field) == (
        322,
        "free.step",
        "free",
        "u",
    )
    assert divergence.index == (2,)
    assert "1.0 against 1.0000000000000002" in repr(divergence)
    assert first.diverge(second, tolerance=1e-9) is None


def test_a_difference_that_lasts_one_tick_is_found():
    def build_chain(values):
        net = make_network(source=SequenceSource(values), relay=Relay())
        net.connect("source.x", "relay.u", delay=2)
        return ns.Scheduler(net)

    values = np.zeros(400)
    first = ns.Debugger(build_chain(values))
    values[200] = 1
    second = ns.Debugger(build_chain(values))
    assert repr(first.diverge(second, 400)).startswith("The runs diverge at tick 0\n  source.values[200, 0]")
    divergence = first.diverge(second, 400, fields=["relay.x"])
    assert (divergence.tick, divergence.component, divergence.field) == (203, "relay", "x")


@pytest.mark.parametrize(
    ("edit", "path"),
    [(lambda net: setattr(net["b"], "rate", 0.4), "b.rate"), (lambda net: net["noise"].rng.random(), "noise.rng")],
)
@pytest.mark.parametrize("tick", [16, 33, 50])
def test_an_edit_is_found_at_its_tick(edit, path, tick):
    first, second = ns.Debugger(build_recurrent_scheduler()), ns.Debugger(build_recurrent_scheduler())
    second.goto(tick)
    edit(second.sim.network)
    divergence = first.diverge(second, 50)
    assert (divergence.tick, divergence.stage, divergence.differences[0].path) == (tick, None, path)


def test_compiled_and_interpreted_runs_agree_to_rounding():
    assert (
        ns.Debugger(build_recurrent_scheduler()).diverge(build_recurrent_scheduler(compiled=False), 20, tolerance=1e-12)
        is None
    )


def test_a_clamp_that_only_one_run_has_is_the_cause():
    first, second = ns.Debugger(build_recurrent_scheduler()), ns.Debugger(build_recurrent_scheduler())
    second.sim.run(4)
    second.sim.run(2, clamp={"a.x": 0.0})
    divergence = first.diverge(second, 6)
    assert (divergence.tick, str(divergence.stage), divergence.field) == (5, "a.clamp", "x")
