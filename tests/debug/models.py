"""The network, edits and assertions that the debugger's tests share."""

import numpy as np

import neurosim as ns
from neurosim.cells import NoiseSource, RateCells
from neurosim.core.runtime.state.comparison import are_equal, find_differences
from tests.components import Counter, make_network

#: Each takes the network and a positive integer.
EDITS = {
    "in place": lambda net, k: net["a"].x.__setitem__(0, 0.1 * k),
    "a parameter": lambda net, k: setattr(net["a"], "rate", 1 / k),
    "an unconnected input": lambda net, k: setattr(net["free"], "u", float(k)),
    "a generator": lambda net, k: net["noise"].rng.random(k),
    "an option": lambda net, k: setattr(net["noise"], "distribution", ["normal", "uniform"][k % 2]),
    "a connection": lambda net, k: net.connect("a.x", "b.u", 0.1, delay=k),
    "a new component": lambda net, k: net.add(f"c{len(net)}", Counter()),
    "a nested network": lambda net, k: net.remove("in") if "in" in net else net.add("in", make_network(c=Counter())),
}


class OjaSynapse(ns.Component):
    pre: ns.Input
    post: ns.Input
    x: ns.Output

    def __init__(self, size):
        self.pre = self.post = self.x = np.zeros(size)
        self.W = np.eye(size)

    def step(self):
        for i in range(len(self.x)):
            self.x[i] = (self.W[i] * self.pre).sum()

    def learn(self):
        for i in range(len(self.x)):
            self.W[i] += 0.01 * self.post[i] * (self.pre - self.post[i] * self.W[i])


class EventLog(ns.Component, compiled=False):
    """Has state outside its fields."""

    def __init__(self):
        self.events = []

    def step(self):
        self.events.append(len(self.events))

    def get_state(self):
        return self.events

    def set_state(self, state):
        self.events = state


def build_recurrent_scheduler(**options):
    """A recurrent network with noise, plasticity, two delays, a period of 2 and the unconnected input free.u."""
    rng, net = np.random.default_rng(0), ns.Network()
    net.add("noise", NoiseSource(3, rng=1))
    net.add("free", RateCells(3, rate=0.5))
    net.add("a", RateCells(3, rate=0.5))
    net.add("synapse", OjaSynapse(3))
    net.add("b", RateCells(3, rate=0.3), every=2)
    net.connect("noise.x", "a.u", 0.3)
    net.connect("free.x", "a.u", delay=1)
    net.connect("a.x", "synapse.pre")
    net.connect("synapse.x", "b.u")
    net.connect("b.x", "synapse.post")
    net.connect("b.x", "a.u", rng.normal(size=(3, 3)), delay=3, name="back")
    return ns.Scheduler(net, **options)


def assert_snapshots_equal(first, second):
    assert (first.tick, first.done) == (second.tick, second.done)
    assert list(find_differences(first, second)) == []
    assert are_equal(first.history, second.history)
