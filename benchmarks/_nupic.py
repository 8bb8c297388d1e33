"""NuPIC's side of the columns benchmark. It runs in Python 2.7, and answers a line of JSON with a line of JSON."""

import json
import sys
import time

import numpy as np
from htmresearch.algorithms.union_temporal_pooler import UnionTemporalPooler
from nupic.bindings.algorithms import SpatialPooler, TemporalMemory

clock = time.clock if sys.argv[1] == "cpu" else time.time


def time_calls(function, calls):
    start_time = clock()
    for arguments in calls:
        function(*arguments)
    return clock() - start_time


class Peer:
    def load_rows(self, path):
        self.rows = list(np.load(path).astype(np.uint32))

    def create_memory(self, cells, settings):
        self.tm = TemporalMemory((2048,), cells, checkInputs=False, **settings)

    def step_memory(self, columns, learn, reset):
        if reset:
            self.tm.reset()
        self.tm.convertedCompute(columns, learn)

    def time_steps(self, start, stop, learn, length):
        return time_calls(self.step_memory, [(self.rows[i], learn, i % length == 0) for i in range(start, stop)])

    def compute_anomalies(self, start, stop, length):
        scores = []
        for i in range(start, stop):
            if i % length == 0:
                self.tm.reset()
            predicted = self.tm.getPredictiveCells() // self.tm.getCellsPerColumn()
            scores.append(len(np.setdiff1d(self.rows[i], predicted)) / 40.0)
            self.step_memory(self.rows[i], False, False)
        return scores

    def get_sizes(self):
        return self.tm.connections.numSegments(), self.tm.connections.numSynapses()

    def create_pooler(self, inputs, union, path):
        """Build a pooler, round its permanences to three decimals, which both libraries represent, and save them."""
        self.sp = (UnionTemporalPooler if union else SpatialPooler)(
            inputDimensions=[inputs],
            columnDimensions=[2048],
            potentialRadius=inputs,
            globalInhibition=True,
            numActiveColumnsPerInhArea=40,
            seed=1,
        )
        self.sp.setSynPermTrimThreshold(0)
        table, pool = np.zeros((2048, inputs), np.float32), np.zeros(inputs, np.uint32)
        for column, row in enumerate(table):
            self.sp.getPermanence(column, row)
            row[:] = np.floor(row * 1000 + 0.01) / 1000
            self.sp.setPermanence(column, row)
            self.sp.getPotential(column, pool)
            row[pool == 0] = np.nan
        np.save(path, table)

    def compute_winners(self, learn, count):
        active, winners = np.zeros(2048, np.uint32), []
        for row in self.rows[:count]:
            self.sp.compute(row, learn, active)
            winners.append(np.flatnonzero(active).tolist())
        return winners

    def time_pooling(self, learn):
        active = np.zeros(2048, np.uint32)
        return time_calls(self.sp.compute, [(row, learn, active) for row in self.rows])

    def time_union(self, length):
        self.unions = []

        def step(i, active, predicted):
            if i % length == 0:
                self.sp.reset()
            self.unions.append(self.sp.compute(active, predicted, False))

        return time_calls(step, [(i, active, predicted) for i, (active, predicted) in enumerate(self.rows)])

    def get_activation(self):
        return self.sp._poolingActivation.tolist(), [len(union) for union in self.unions]


peer = Peer()
for line in iter(sys.stdin.readline, ""):
    request = json.loads(line)
    sys.stdout.write(json.dumps(getattr(peer, request[0])(*request[1:])) + "\n")
    sys.stdout.flush()
