"""A ring of ten populations of sixteen leaky cells, written for each library.

Each builder returns a function that runs some ticks and returns the last population's state. A builder imports
only its own library, so that ``python -m benchmarks._ring NAME`` shows that library's start-up alone.
"""

import sys

import numpy as np

POPULATION_COUNT, SIZE, RATE = 10, 16, 0.1
_rng = np.random.default_rng(0)
#: WEIGHTS[i] has the input weights of population i. The gain prevents a decay to subnormal numbers, which are slow.
WEIGHTS = _rng.normal(0, 2 / SIZE**0.5, (POPULATION_COUNT, SIZE, SIZE))
INITIAL_STATES = _rng.uniform(-1, 1, (POPULATION_COUNT, SIZE))


def build_scheduler(numpy_style=False):
    import neurosim as ns
    from neurosim.cells import RateCells

    class Leaky(ns.Component):
        u: ns.Input
        x: ns.Output

        def __init__(self, size, rate):
            self.u, self.x, self.rate = np.zeros(size), np.zeros(size), rate

        def step(self):
            self.x += self.rate * (np.tanh(self.u) - self.x)

    net = ns.Network()
    for i in range(POPULATION_COUNT):
        net.add(f"p{i}", (Leaky if numpy_style else RateCells)(SIZE, rate=RATE)).x = INITIAL_STATES[i]
    for i in range(POPULATION_COUNT):
        net.connect(f"p{(i - 1) % POPULATION_COUNT}.x", f"p{i}.u", WEIGHTS[i], delay=int(i == 0))
    return ns.Scheduler(net)


def build_neurosim(numpy_style=False, stepwise=False):
    sim = build_scheduler(numpy_style)
    output_path = f"p{POPULATION_COUNT - 1}.x"

    def run(ticks):
        if not stepwise:
            return sim.run(ticks, record=output_path, record_at=[sim.tick + ticks])[output_path].values[0]
        for _ in range(ticks):
            sim.step()
        return sim.network[f"p{POPULATION_COUNT - 1}"].x

    return run


def build_brainpy():
    import brainpy as bp
    import brainpy.math as bm
    import jax

    bm.enable_x64()

    class Ring(bp.DynamicalSystem):
        def __init__(self):
            super().__init__()
            self.x = bm.var_list([bm.Variable(x) for x in INITIAL_STATES])
            self.weights = [jax.numpy.asarray(w) for w in WEIGHTS]

        def update(self):
            for i, x in enumerate(self.x):
                x.value += RATE * (jax.numpy.tanh(self.weights[i] @ self.x[i - 1].value) - x.value)

    ring = Ring()
    loop = bm.jit(lambda ticks: bm.for_loop(lambda _: ring.update(), jax.numpy.arange(ticks)), static_argnums=0)

    def run(ticks):
        loop(ticks)
        return np.asarray(ring.x[-1].value)

    return run


def build_nengo():
    import nengo

    states = INITIAL_STATES.copy()

    def make_step(x):
        def step(t, u):
            x[:] += RATE * (np.tanh(u) - x)
            return x

        return step

    with nengo.Network() as net:
        nodes = [nengo.Node(make_step(x), size_in=SIZE, size_out=SIZE) for x in states]
        for i in range(POPULATION_COUNT):
            # A filter with a time constant of 0 is Nengo's delay of one step.
            delay = 0 if i == 0 else None
            nengo.Connection(nodes[i - 1], nodes[i], transform=WEIGHTS[i], synapse=delay)
    sim = nengo.Simulator(net, progress_bar=False)
    # The delay starts at zero, where the others start at the source's initial value.
    filter_op = next(op for op in sim.model.operators if isinstance(op, nengo.builder.processes.SimProcess))
    sim.signals[filter_op.output][:] = WEIGHTS[0] @ INITIAL_STATES[-1]

    def run(ticks):
        sim.run_steps(ticks)
        return states[-1]

    return run


def build_mesa():
    import mesa

    class Population(mesa.Agent):
        def __init__(self, model, i):
            super().__init__(model)
            self.x, self.weights = INITIAL_STATES[i].copy(), WEIGHTS[i]

        def step(self):
            self.x += RATE * (np.tanh(self.weights @ self.source.x) - self.x)

    class Ring(mesa.Model):
        def __init__(self):
            super().__init__()
            self.populations = [Population(self, i) for i in range(POPULATION_COUNT)]
            for i, population in enumerate(self.populations):
                population.source = self.populations[i - 1]

        def step(self):
            self.agents.do("step")

    ring = Ring()

    def run(ticks):
        for _ in range(ticks):
            ring.step()
        return ring.populations[-1].x

    return run


if __name__ == "__main__":
    print(*{"neurosim": build_neurosim, "brainpy": build_brainpy}[sys.argv[1]]()(100))
