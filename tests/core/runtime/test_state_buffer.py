"""The state buffer and a snapshot agree on what the state of a network is."""

import numpy as np
import pytest

from neurosim.core.runtime.state.buffer import StateBuffer
from neurosim.core.runtime.state.comparison import are_equal, iter_leaves
from neurosim.core.runtime.state.inventory import StateInventory
from tests.debug.models import EventLog, assert_snapshots_equal, build_recurrent_scheduler


def build_buffer(sim, copy_count=1):
    sim.engine.ensure_linked()
    return StateBuffer(StateInventory(sim.engine.linked), copy_count)


@pytest.mark.parametrize("options", [{}, {"order": "random", "rng": 2}])
def test_a_restore_covers_fields_generators_delay_lines_the_order_and_the_tick(options):
    sim = build_recurrent_scheduler(**options)
    sim.run(5)
    buffer, expected = build_buffer(sim), sim.snapshot()
    saved = buffer.save_state()
    sim.run(4)
    assert not buffer.matches_state(saved)
    buffer.restore_compiled_state(saved)
    assert buffer.matches_state(saved)
    assert_snapshots_equal(sim.snapshot(), expected)
    assert are_equal(sim.snapshot().order, expected.order)


def test_each_unpacked_copy_equals_the_snapshot_of_its_tick_after_a_relinking():
    sim = build_recurrent_scheduler()
    sim.network.add("log", EventLog())
    sim.network["a"].notes = [np.zeros(2)]
    buffer, copies = build_buffer(sim, 2), []
    for _ in range(2):
        sim.step()
        sim.network["a"].notes[0] += 1
        copies.append((buffer.save_state(), sim.snapshot()))
    sim.network.remove("free")
    sim.step()
    for saved, snapshot in copies:
        states = buffer.unpack_states(saved)
        assert list(states) == list(snapshot.states)
        for name, expected in snapshot.states.items():
            assert are_equal(dict(iter_leaves(states[name])), dict(iter_leaves(expected)))


@pytest.mark.parametrize("dtype", [bool, np.float32, np.complex128])
@pytest.mark.parametrize("size", [3, 2**18 + 1])
def test_arrays_are_compared_up_to_their_last_element(dtype, size):
    first, second = np.zeros(size, dtype), np.zeros(size, dtype)
    assert are_equal(first, second)
    second[-1] = 1
    assert not are_equal(first, second)
