"""Checkpoints of version 0.1.0 keep the timing of that version."""

from pathlib import Path

import numpy as np
import pytest

import neurosim as ns
from tests.cells.components import get_times


def check_continuation(case, ticks):
    """`case` holds a simulation, and its results at the tick `ticks` under version 0.1.0."""
    sim = case["sim"]
    for _ in range(2):
        sim.run(ticks - sim.tick)
        np.testing.assert_array_equal(get_times(sim, "n.recorder"), case["times"])
        np.testing.assert_allclose(sim.network["n.cells"].v, case["v"], rtol=1e-12)
        sim.reset()


@pytest.mark.parametrize(("name", "ticks"), [("ties", 100), ("slow", 1000)])
def test_a_checkpoint_of_0_1_0_keeps_its_rounding_and_its_delays(name, ticks, tmp_path):
    ns.save(ns.load(Path(__file__).with_name("time_0_1_0.npz"))[name], tmp_path / "again.npz")
    check_continuation(ns.load(tmp_path / "again.npz"), ticks)
    check_continuation(ns.load(Path(__file__).with_name("time_0_1_0.npz"))[name], ticks)


def test_a_consistent_checkpoint_of_0_1_0_rejects_a_later_contradiction():
    sim = ns.load(Path(__file__).with_name("time_0_1_0.npz"))["ties"]["sim"]
    sim.network["n.cells"].dt = 1.0
    with pytest.raises(ns.NeurosimError, match="a tick lasts"):
        sim.step()


def test_a_checkpoint_of_0_1_0_with_contradictory_steps_continues_with_a_warning():
    with pytest.warns(RuntimeWarning, match="1 for n.other"):
        case = ns.load(Path(__file__).with_name("contradictory_0_1_0.npz"))
        check_continuation(case, 100)
        assert case["sim"].dt is None
