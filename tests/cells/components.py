"""Components and networks that the tests of spike timing share."""

import numpy as np

import neurosim as ns
from neurosim.cells import (
    LIFCells,
    SpikeRecorder,
    SpikeSource,
    Synapses,
)
from tests.components import make_network


class PeriodicSpiker(ns.Component):
    """Fires in every tenth step."""

    spikes: ns.Event

    def __init__(self, dt=1.0):
        self.dt, self.spikes, self.step_count = dt, np.zeros(1), 0

    def step(self):
        self.spikes[0] = self.step_count % 10 == 0
        self.step_count += 1


def create_recorded_network(source, source_every=1, recorder_every=1, delay=0, recorder_dt=None):
    net = ns.Network()
    net.add("source", source, every=source_every)
    net.add("recorder", SpikeRecorder(len(source.spikes), dt=recorder_dt), every=recorder_every)
    net.connect("source.spikes", "recorder.spikes", delay=delay)
    return net


def get_times(sim, name="recorder"):
    return sim.network[name].events().time.values


def create_slow_synapses(delay):
    inner, outer = make_network(source=SpikeSource(1, 0, [2.0]), cells=LIFCells(1)), ns.Network()
    Synapses([[30.0]], delay=delay).wire(inner, "synapses", "source", "cells")
    outer.add("slow", inner, every=10)
    outer.add("recorder", SpikeRecorder(1))
    outer.connect("slow.cells.spikes", "recorder.spikes")
    return outer
