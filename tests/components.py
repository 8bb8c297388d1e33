"""Small components and helpers that several test modules use."""

import numpy as np

import neurosim as ns


class Leaky(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, size, rate=0.1):
        self.u = np.zeros(size)
        self.x = np.zeros(size)
        self.rate = rate

    def step(self):
        self.x += self.rate * (np.tanh(self.u) - self.x)


class Relay(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, size=1, dtype=float):
        self.u, self.x = np.zeros(size, dtype), np.zeros(size, dtype)

    def step(self):
        self.x[:] = self.u


class Counter(ns.Component):
    x: ns.Output

    def __init__(self):
        self.x = np.zeros(1)

    def step(self):
        self.x += 1.0


def make_network(**components):
    net = ns.Network()
    for name, component in components.items():
        net.add(name, component)
    return net


def make_scheduler(component, **options):
    """A scheduler for one component, named "a"."""
    return ns.Scheduler(make_network(a=component), **options)


def get_flat_values(trace, name):
    return trace[name].values.ravel().tolist()
