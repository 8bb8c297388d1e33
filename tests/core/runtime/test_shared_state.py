"""A sub-object that several components share is scanned, copied, listed and trained once."""

import numpy as np
import pytest

import neurosim as ns
from neurosim import layers
from neurosim.core.runtime.state.inventory import StateInventory
from tests.components import make_network


class Pool(ns.Component):
    level: ns.NonNegative

    def __init__(self):
        self.level, self.W, self.grad_W = np.zeros(100), np.zeros(1), np.ones(1)
        self.prepare_count = 0

    def prepare(self):
        self.prepare_count += 1


class PoolOwner(ns.Component):
    def __init__(self, pool, rng):
        self.pool, self.rng = pool, rng

    def step(self):
        self.pool.level[0] = self.rng.random()


def build_network(count, pool_is_node=False):
    pool, rng = Pool(), np.random.default_rng(0)
    return make_network(
        **{f"d{i}": PoolOwner(pool, rng) for i in range(count)}, **{"pool": pool} if pool_is_node else {}
    )


def measure_state(count):
    """Count the scanned elements, the bytes and generators of a backup, and the fields whose range is checked."""
    sim = ns.Scheduler(build_network(count))
    finite_checker, checks = sim.engine.finite_checker, sim.engine.linked.range_checks.at_start
    scanned = sum(array.size for scan in finite_checker.scans for array in scan.arrays.references)
    inventory = StateInventory(sim.engine.linked)
    flag_bytes = count  # Each component has its own `learning`.
    return (
        scanned,
        sum(array.nbytes for _, _, array in inventory.arrays) - flag_bytes,
        len(inventory.bit_generators),
        sum(len(c.items) for c in checks),
    )


def test_the_work_on_shared_state_does_not_grow_with_the_number_of_owners():
    assert measure_state(50) == measure_state(1)
    sim = ns.Scheduler(net := build_network(50))
    assert net["d0"].pool.prepare_count == 1
    assert len({id(state.fields["pool"]) for state in sim.snapshot().states.values()}) == 1


@pytest.mark.parametrize(("pool_is_node", "path"), [(False, "d0.pool.level"), (True, "pool.level")])
def test_a_shared_change_is_listed_once(pool_is_node, path):
    debugger = ns.Debugger(ns.Scheduler(build_network(20, pool_is_node)))
    for _ in range(8):  # The later steps are compared through the state buffer.
        debugger.step()
        assert sorted(debugger.changes) == sorted([path, "d0.rng"])
    debugger["d7.pool.W"][0] = np.nan
    with pytest.raises(ns.NonFiniteError) as raised:
        debugger.sim.step()
    assert "Also not finite" not in str(raised.value)


def test_a_divergence_is_found_under_any_path_of_a_shared_field():
    first, second = (ns.Debugger(ns.Scheduler(build_network(3))) for _ in range(2))
    first.step(4), second.step(2)
    second["d1.pool.W"] = [1.0]
    second.step(2)
    assert [difference.path for difference in first.diverge(second, fields="d2.pool.W").differences] == ["d0.pool.W"]


def test_an_optimiser_updates_a_shared_parameter_once():
    net = build_network(3)
    net.add("optimiser", layers.SGD("*.pool.W", learning_rate=0.5))
    ns.Scheduler(net, compiled=False).step()
    assert net["d0"].pool.W.tolist() == [-0.5]
