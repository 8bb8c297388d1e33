"""A network with every type that a checkpoint must hold.

format1.npz and stored_data.zip were made from it, so its fields, node names and values must not change.
"""

import collections
import dataclasses
import enum
from typing import NamedTuple

import numpy as np
import scipy.sparse

import neurosim as ns
from neurosim.cells import Function, NoiseSource, RateCells


class Sign(enum.Enum):
    UP = 1
    DOWN = -1


@dataclasses.dataclass(frozen=True)
class Gain:
    value: float


class GridIndex(NamedTuple):
    row: int
    column: int

    def __str__(self):
        """The node label in the trace of stored_data.zip."""
        return f"Place(row={self.row}, column={self.column})"


class CountingSampler(ns.Component):
    def __init__(self, rng):
        self.rng, self.rolls = rng, 0

    def draw_value(self):
        self.rolls += 1
        return self.rng.random()


class RandomWalk(ns.Component):
    x: ns.Output
    steps: ns.Constant

    def __init__(self, sampler):
        self.x, self.steps, self.dice = np.zeros(3), np.array([1.0, 2.0, 3.0]), sampler
        self.sign, self.gain, self.kind, self.limits = Sign.DOWN, Gain(0.5), np.dtype("f4"), (1, -np.inf, "a", None)

    def step(self):
        self.x += self.sign.value * self.gain.value * self.dice.draw_value() * self.steps


class Decay(ns.Component):
    def __init__(self, *paths):
        self.targets = ns.Fields(*paths)

    def learn(self):
        for i in range(len(self.targets)):
            self.targets[i][:] *= 0.99


class PythonStateComponent(ns.Component, compiled=False):
    u: ns.Input
    x: ns.Output

    def __init__(self, rng):
        self.u, self.x, self.rng = np.zeros(3), np.zeros(1), rng
        self.recent, self.settings = collections.deque(maxlen=3), {"scale": 0.25}

    def step(self):
        self.recent.append(self.u.sum() + self.rng.random())
        self.x[0] = self.settings["scale"] * sum(self.recent)

    def get_state(self):
        return self.recent

    def set_state(self, state):
        self.recent = state


def build_network():
    rng, inner, net = np.random.default_rng(0), ns.Network(), ns.Network()
    sampler = CountingSampler(np.random.Generator(np.random.MT19937(1)))
    inner.add("left", RandomWalk(sampler), label=GridIndex(0, 1))
    inner.add("right", RandomWalk(sampler), every=2, label=("b", 2.5))
    net.add("pair", inner)
    net.add("noise", NoiseSource(3, rng=2))
    net.add("cells", RateCells(3, activation="relu"))
    net.add("wave", Function(np.sin, 3))
    net.add("diary", PythonStateComponent(sampler.rng))
    net.add("decay", Decay("plastic.weights"))
    net.connect("pair.left.x", "cells.u", -rng.random((3, 3)), delay=3)
    net.connect("pair.right.x", "cells.u", scipy.sparse.csr_array(np.triu(rng.random((3, 3)))))
    net.connect("noise.x", "cells.u", rng.random((3, 3)), name="plastic")
    net.connect("cells.x", "wave.u", 0.5)
    net.connect("wave.x", "diary.u", delay="auto")
    net.connect("diary.x", "noise.reset", delay=2)
    return net


RECORD = ["pair.*.x", "noise.x", "cells.x", "diary.x", "plastic.weights", "pair.left.dice.rolls"]


#: For ``ns.load(using=)``: the stored files hold these classes under their module and names in version 0.1.0.
STORED_CLASSES = {
    "tests.storage.zoo.Decay": Decay,
    "tests.storage.zoo.Diary": PythonStateComponent,
    "tests.storage.zoo.Dice": CountingSampler,
    "tests.storage.zoo.Gain": Gain,
    "tests.storage.zoo.Place": GridIndex,
    "tests.storage.zoo.Sign": Sign,
    "tests.storage.zoo.Walker": RandomWalk,
}
