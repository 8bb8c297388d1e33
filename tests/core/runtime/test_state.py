"""State that grows, Python components, and snapshots of both."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.cells import NoiseSource
from tests.components import Counter, Leaky, Relay, get_flat_values, make_network, make_scheduler


class Pool(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self):
        self.u = self.x = self.items = np.zeros(1)
        self.item_count = 0

    def step(self):
        if self.item_count == len(self.items):
            raise ns.NeedsRoom
        self.items[self.item_count] = self.u[0]
        self.item_count += 1
        self.x[0] = self.items.sum()

    def grow(self):
        self.items = np.pad(self.items, (0, len(self.items)))


@pytest.mark.parametrize("options", [{}, {"compiled": False}, {"order": "random", "rng": 0}])
def test_a_step_that_raises_needs_room_is_retried_and_no_other_step_repeats(options):
    net = make_network(before=Counter(), pool=Pool(), after=Counter())
    net.connect("before.x", "pool.u", delay=1)
    sim = ns.Scheduler(net, **options)
    sim.run(2)
    saved = sim.snapshot()
    for _ in range(2):
        trace = sim.run(inputs={"pool.u": np.zeros(1500)}, record=["pool.x", "after.x"])
        assert get_flat_values(trace, "pool.x") == np.cumsum(np.arange(1502))[2:].tolist()
        assert get_flat_values(trace, "after.x") == list(range(3, 1503))
        sim.restore(saved)
        assert len(net["pool"].items) == 2


def test_grow_without_new_capacity_raises_instead_of_hanging():
    class FixedCapacityPool(Pool):
        def grow(self):
            pass

    with pytest.raises(RuntimeError, match="raised NeedsRoom again after grow"):
        make_scheduler(FixedCapacityPool()).run(3)


class GrowingEvents(ns.Component, compiled=False):
    x: ns.Output

    def __init__(self):
        self.x = np.zeros((0, 2))

    def step(self):
        self.x = np.ones((len(self.x) + 1, 2))


class Accumulator(ns.Component, compiled=False):
    u: ns.Input
    x: ns.Output

    def __init__(self):
        self.u, self.x, self.total = np.zeros((0, 1)), np.zeros(1), 0

    def step(self):
        previous = self.x
        self.x = self.u.sum(axis=0)
        self.total += (self.x - previous)[0] / 2


def test_ports_of_python_components_may_change_size_every_tick():
    net = make_network(events=GrowingEvents(), accumulator=Accumulator(), out=Relay())
    net.connect("events.x", "accumulator.u", [[1, 2]])
    net.connect("accumulator.x", "out.u", delay=1)
    sim = ns.Scheduler(net)
    trace = sim.run(4, record=["out.x", "accumulator.total"])
    assert (get_flat_values(trace, "out.x"), get_flat_values(trace, "accumulator.total")) == (
        [0, 3, 6, 9],
        [1.5, 3, 4.5, 6],
    )
    with pytest.raises(ValueError, match="being recorded with shape"):
        sim.run(2, record="events.x")


class PythonStateComponent(ns.Component, compiled=False):
    def __init__(self):
        self.entries = []

    def step(self):
        self.entries.append(len(self.entries))


class DeclaredStateComponent(PythonStateComponent):
    def get_state(self):
        return self.entries

    def set_state(self, state):
        self.entries = state


def test_undeclared_python_state_runs_but_cannot_be_restored():
    sim = make_scheduler(PythonStateComponent())
    sim.run(2)
    for action in sim.snapshot, sim.reset:
        with pytest.raises(ns.NeurosimError, match=r"a\.entries is a list.*get_state"):
            action()
    assert (sim.tick, sim.network["a"].entries) == (2, [0, 1])


def test_declared_python_state_is_rewound():
    sim = make_scheduler(component := DeclaredStateComponent())
    sim.step()
    saved = sim.snapshot()
    for _ in range(2):
        sim.run(2)
        sim.restore(saved)
        assert component.entries == [0]
    sim.reset()
    assert component.entries == []


def test_reset_returns_to_the_state_before_each_components_first_step():
    net = make_network(a=Counter())
    sim = ns.Scheduler(net)
    net["a"].x[:] = 5
    live = net["a"].x
    sim.run(3)
    net.add("late", Counter()).x[:] = 20
    sim.run(3)
    sim.reset()
    assert (sim.tick, live[0], net["late"].x[0]) == (0, 5, 20)


def test_a_snapshot_of_another_network_is_rejected_before_any_field_is_restored():
    saved = ns.Scheduler(make_network(a=Counter(), b=Counter())).snapshot()
    with pytest.raises(ValueError, match="only one of the two has b"):
        make_scheduler(Counter()).restore(saved)
    sim = ns.Scheduler(make_network(a=Counter(), b=Leaky(1)))
    sim.step()
    with pytest.raises(ValueError, match="'b' is a Leaky, but was a Counter"):
        sim.restore(saved)
    assert sim.network["a"].x == 1


def test_a_snapshot_with_another_order_is_rejected():
    saved = make_scheduler(Counter()).snapshot()
    sim = ns.Scheduler(make_network(a=Counter()), order="random")
    with pytest.raises(ValueError, match="taken with order='topological', but the scheduler has order='random'"):
        sim.restore(saved)


def test_components_seeded_from_one_generator_have_independent_streams():
    def record_streams(count):
        rng = np.random.default_rng(0)
        net = make_network(**{f"n{i}": NoiseSource(rng=rng) for i in range(count)})
        return ns.Scheduler(net).run(5, record="*.x")["*.x"].values[..., 0].T

    one_stream, three_streams = record_streams(1), record_streams(3)
    np.testing.assert_array_equal(one_stream[0], three_streams[0])
    assert len(np.unique(three_streams)) == 15
