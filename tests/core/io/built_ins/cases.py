"""Builds the objects that generate.py saves, with the API of the versions that wrote the checkpoints."""

import networkx as nx
import numpy as np
import pandas as pd
import scipy.sparse
from continuation import SERIES, simulate_event
from neurosim.scenarios import agents, mdmm_pareto
from subclasses import UserHopfield, UserLayer, UserLoss, UserOptimiser, UserPooler, UserReservoir, UserSynapses

import neurosim as ns
from neurosim import cells, columns, layers, reservoirs, spins, tracking
from neurosim.data import mnist, series
from neurosim.layers import analysis, theory
from neurosim.reservoirs.estimators import ESNClassifier, ESNRegressor


def build_network(**components):
    net = ns.Network()
    for name, component in components.items():
        net.add(name, component)
    return net


def run_network(net, ticks=7, **options):
    sim = ns.Scheduler(net, compiled=False, **options)
    sim.run(ticks)
    return sim


def draw_normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def build_rate_network():
    net = build_network(
        constant=cells.ConstantSource([0.1, 0.2, 0.3]),
        sequence=cells.SequenceSource(draw_normal(5, 3)),
        held=cells.SequenceSource(draw_normal(9, 3), after="hold"),
        normal=cells.NoiseSource(3, mean=0.5, std=2.0, rng=0),
        uniform=cells.NoiseSource(3, distribution="uniform", dtype=np.float32, rng=1),
        function=cells.Function(np.sin, 3),
        oja=cells.OjaCells(3, 2, learning_rate=0.01, rng=2),
    )
    for index, activation in enumerate(["tanh", "logistic", "relu", "identity"]):
        net.add(activation, cells.RateCells(3, rate=0.3, bias=0.1, activation=activation), every=1 + index % 2)
    net.add("inner", build_network(cells=cells.RateCells(3)), label=("inner", 1))
    net.connect("constant", "tanh", 0.5, name="scalar_weights")
    net.connect("normal", "tanh", draw_normal(3, 3), name="dense_weights", delay=2)
    net.connect("sequence", "relu", scipy.sparse.csr_array(np.triu(draw_normal(3, 3))), name="sparse_weights")
    net.connect("uniform", "logistic", draw_normal(3, 3))
    net.connect("held", "identity", scipy.sparse.eye_array(3, format="csr"), delay=3)
    net.connect("tanh", "function", delay="auto")
    net.connect("function", "inner.cells")
    net.connect("normal", "oja")
    return net


def build_spiking_network(synapse_class=cells.STDPSynapses, **time_step):
    net = build_network(
        poisson=cells.PoissonSource(4, rate=1500, rng=0, **time_step),
        timed=cells.SpikeSource(4, [0, 3, 1, 2], [0.4, 1.2, 2.4, 3.2], **time_step),
        cells=cells.LIFCells(4, tau=5.0, threshold=1.5, v_reset=0.2, refractory=0.4, rest=0.1, drive=1.0, **time_step),
        recorder=cells.SpikeRecorder(4, **time_step),
    )
    delays = np.arange(16).reshape(4, 4) % 3
    plastic = synapse_class(np.full((4, 4), 0.5), delay=delays, a_plus=0.05, tau_minus=10.0, w_max=0.9, **time_step)
    plastic.wire(net, "plastic", "poisson", "cells")
    cells.Synapses(0.7 * np.eye(4)[::-1], delay=4).wire(net, "uniform_delay", "cells", "cells")
    cells.Synapses(scipy.sparse.csr_array(np.tri(4) / 5), delay=delays).wire(net, "varied_delay", "poisson", "cells")
    net.connect("timed.spikes", "cells.u", 2)
    net.connect("cells.spikes", "recorder.spikes")
    return net


def build_driven_network():
    net = build_network(
        source=cells.SequenceSource(3000 * abs(draw_normal(5, 3))),
        poisson=cells.PoissonSource(3, rng=0),
        cells=cells.LIFCells(3),
    )
    net.connect("source.x", "poisson.rate")
    net.connect("source.x", "cells.drive")
    return net


def build_cells_cases():
    yield "rate", run_network(build_rate_network())
    yield "spiking", run_network(build_spiking_network(dt=0.2), 10)
    yield "spiking_default_dt", run_network(build_spiking_network(), 20)
    yield "driven", run_network(build_driven_network())
    yield "subclass", run_network(build_spiking_network(UserSynapses), 20)
    if hasattr(ns.Scheduler, "dt"):
        yield "scheduler_dt", run_network(build_spiking_network(), 10, dt=0.2)


def build_union_network(player_options, **pooler_options):
    sequences = columns.random_sequences(2, 4, 24, 4, rng=0)
    memory_options = {"activation_threshold": 3, "matching_threshold": 2, "sample_size": 4, "initial_permanence": 0.41}
    return columns.union_network(
        columns.SequencePlayer(sequences, 24, rng=1, **player_options),
        columns.TemporalMemory(24, 2, punishment=0.02, max_segments=3, max_synapses=6, rng=2, **memory_options),
        columns.UnionPooler(48, 16, winners=2, union_fraction=0.4, predicted_weight=2.0, rng=3, **pooler_options),
        columns.NearestNeighbour(16, min_distance=0.2),
    )


def build_encoder_network(pooler_class):
    rings = {"time_of_day": (8, 3), "day_of_week": (7, 1), "season": (6, 1)}
    net = build_network(
        source=cells.SequenceSource(abs(np.sin(np.arange(19.0)))[:, None]),
        index=cells.SequenceSource((np.arange(19.0) % 3)[:, None]),
        scalar=columns.ScalarEncoder(12, active=3, low=0.1, high=0.9, clip=True),
        periodic=columns.PeriodicEncoder(12, active=3, low=0, high=0.7),
        category=columns.CategoryEncoder(["a", "b"], active=2),
        date=columns.DateEncoder(weekend=1, holiday=1, holidays=["1970-01-05"], **rings),
        pooler=pooler_class(55, 12, winners=3, boost_strength=1.0, duty_period=5, stimulus_threshold=1, rng=4),
        likelihood=columns.AnomalyLikelihood(window=6, averaging=2, warm_up=2, sample=2),
    )
    for name in "scalar", "periodic", "likelihood":
        net.connect("source.x", f"{name}.u")
    net.connect("index.x", "category.u")
    net.connect("source.x", "date.u", 400_000)
    net.concatenate(["scalar.x", "periodic.x", "category.x", "date.x"], "pooler.u")
    return net


def build_columns_cases():
    yield "union", (sim := run_network(build_union_network({}, decay="linear", decay_slope=0.3), 30))
    memory = sim.network["memory"]
    cell = int(np.flatnonzero(memory.predictive_cells)[0])
    yield "results", [memory.cell(cell), memory.explain(cell), *columns.Perturbation]
    perturbations = {"order": "random", "rate": 0.3, "strangers": "all"}
    learning = {"learning": True, "history": 2, "forward_increment": 0.02, "backward_increment": 0.05}
    net = build_union_network(perturbations, excitation="logistic", decay="exponential", **learning)
    yield "union_learning", run_network(net, 30)
    yield "union_substitutions", run_network(build_union_network({"substitutions": 1}, excitation="fixed"))
    yield "encoders", run_network(build_encoder_network(columns.SpatialPooler))
    yield "subclass", run_network(build_encoder_network(UserPooler))


def build_reservoir_network(reservoir, **readouts):
    net = build_network(source=cells.SequenceSource(SERIES[:20]), reservoir=reservoir, **readouts)
    net.connect("source.x", "reservoir.u")
    for name, readout in readouts.items():
        net.connect("reservoir.x", f"{name}.u")
        if hasattr(readout, "target"):
            net.connect("source.x", f"{name}.target")
    return net


def build_reservoirs_cases():
    readout = reservoirs.Readout(12, 2, activation=["tanh", "logistic"])
    readout.weights = draw_normal(*readout.weights.shape)
    net = build_reservoir_network(
        reservoirs.Reservoir(12, inputs=2, links=2, input_links=1, leak=0.6, feedback=2, noise=0.01, rng=0),
        fixed=readout,
        lms=reservoirs.LMS(12, 2, learning_rate=0.1, normalised=True),
        rls=reservoirs.RLS(12, 2, forgetting=0.98, intercept=False),
        ridge=reservoirs.RidgeReadout(12, 2, ridge=0.01),
    )
    net.connect("fixed.x", "reservoir.feedback", delay=1)
    sim = run_network(net, 4)
    net["ridge"].solve()
    sim.run(3)
    yield "sparse", sim
    options = {"inputs": 2, "topology": "orthogonal", "rng": 1}
    for name, reservoir in {
        "dense": reservoirs.Reservoir(4, activation="logistic", **options),
        "batch": reservoirs.Reservoir(5, inputs=2, topology="ring", batch=2, dtype=np.float32, rng=2),
        "plastic": reservoirs.PlasticReservoir(4, learning_rate=0.01, **options),
        "photonic_fixed": reservoirs.PhotonicReservoir(4, intensity=0.8, **options),
        "photonic_range": reservoirs.PhotonicReservoir(4, quantiser="range", **options),
        "monomials": reservoirs.Monomials(2, taps=2, order=2, stride=2),
        "subclass": UserReservoir(4, **options),
    }.items():
        if name == "batch":
            net = build_network(source=cells.SequenceSource(SERIES[:20].reshape(-1, 2, 2)), reservoir=reservoir)
            net.connect("source.x", "reservoir.u")
        else:
            net = build_reservoir_network(reservoir)
        yield name, run_network(net)

    u, y = SERIES[:-1], SERIES[1:]
    options = {"links": 2, "input_links": 1, "leak": 0.7, "input_scaling": 0.5, "bias_scaling": 0.3, "noise": 0.001}
    yield "esn", reservoirs.ESN(10, ridge=[0.01, 0.1], feedback_scaling=0.2, rng=0, **options).fit(u, y, 5)
    # The first fit draws the input and feedback weights, from the stored scalings and generator.
    yield "esn_unfitted", reservoirs.ESN(10, ridge=0.01, feedback_scaling=0.2, rng=0, **options)
    frames = [pd.DataFrame(values, columns=["sine", "cosine"]) for values in (u, y)]
    options = {"topology": "ring", "ridge": 0.01, "rng": 1}
    yield "esn_frames", reservoirs.ESN(5, output_activation="tanh", include_input=False, **options).fit(*frames)
    yield "esn_sequences", reservoirs.ESN(5, **options).fit(u.reshape(6, 10, 2), np.arange(6.0))
    yield "esn_autonomous", reservoirs.ESN(5, feedback_scaling=0.5, **options).fit(None, y)
    yield "nvar", reservoirs.NVAR(2, stride=2, ridge=0.01).fit(u, y)
    yield "esn_network", run_network(build_reservoir_network(reservoirs.ESN(5, **options).fit(u, y)))
    yield "regressor", ESNRegressor(5, topology="ring", washout=2, random_state=0).fit(u, y)
    yield "classifier", ESNClassifier(5, topology="ring", random_state=0).fit(u, np.where(y[:, 0] > 0, "high", "low"))
    ridge = reservoirs.Ridge(2, ridge=0.1)
    ridge.add(u[:20], y[:20, :1])
    yield "ridge", ridge
    images, labels = np.arange(8, dtype=np.uint8).reshape(2, 2, 2), np.array([3, 7])
    digits = mnist.Digits(images, labels, images[:1], labels[:1], "Two images.")
    yield "results", [ridge.solve(), series.narma(12, rng=0), digits]


def build_spin_models():
    patterns = spins.random_patterns(3, 16, rng=0)
    for name, options in {
        "hebb": {},
        "low_rank": {"matrix": False},
        "radius": {"rule": "radius", "radius": 1.5, "periodic": True},
        "centred": {"rule": "centred"},
        "storkey": {"rule": "storkey"},
        "projection": {"rule": "projection"},
        "dense": {"rule": "dense", "degree": 4},
        "softmax": {"rule": "softmax", "beta": 0.5},
    }.items():
        yield name, spins.Hopfield((4, 4) if name == "radius" else 16, rng=1, **options).store(patterns)
    yield "subclass", UserHopfield(16, rng=1).store(patterns)
    couplings = np.triu(draw_normal(6, 6), 1)
    yield "ising_dense", spins.Ising(couplings + couplings.T, draw_normal(6), rng=2)
    yield "ising_sparse", spins.Ising(scipy.sparse.csr_array(couplings + couplings.T), 0.1, rng=3)
    yield "ising_lattice", spins.Ising.from_networkx(nx.grid_2d_graph(3, 3), rng=4)


def build_spins_cases():
    yield from build_spin_models()
    models, net = dict(build_spin_models()), ns.Network()
    for name, model in models.items():
        states = spins.random_patterns(2, model.size, rng=5)
        net.add(name, spins.Spins(model, states, dynamics="metropolis", temperature=1.5, rng=6))
    yield "metropolis", run_network(net, 3)
    model, states = spins.Hopfield(16, rng=0).store(models["hebb"].patterns), spins.random_patterns(2, 16, rng=7)
    net = build_network(
        synchronous=spins.Spins(model, states, dynamics="sync"),
        single_flips=spins.Spins(model, states, order="sequential", per_tick="flip", hold=True, rng=8),
        annealed=spins.Spins(model, states, dynamics="metropolis", temperature=np.linspace(2, 0.1, 9), rng=9),
        source=cells.NoiseSource(16, rng=10),
        cued=spins.CuedSpins(model, sweeps=5, rng=11),
    )
    net.connect("source.x", "cued.u")
    yield "dynamics", run_network(net, 2)
    net = spins.Ising(1 - np.eye(3), 0.2).network([1, -1, 1], temperature=3.0, rng=12)
    yield "single_spins", run_network(net, order="random", rng=13)
    yield "results", [spins.Hopfield(16, rng=0).store(model.patterns).recall(states)]


def build_layers_cases():
    inputs, targets, labels = draw_normal(10, 3), draw_normal(10, 2), np.arange(10) % 2
    model = [
        layers.Dense(3, 4, q=0.7, input_gradient=False, rng=0),
        layers.Activation(4, activation="tanh"),
        layers.Dense(4, 2, activation="logistic", bias=False, rng=1),
    ]
    optimiser = layers.SGD(learning_rate=0.1, momentum=0.8, weight_decay=0.01, schedule="cosine", steps=20)
    yield "dense", run_network(layers.supervised(model, inputs, targets, optimiser=optimiser, batch=4, rng=2))
    optimiser = layers.Adam(learning_rate=0.01, beta1=0.8, schedule="linear", steps=20, warmup=9, clip=0.5)
    options = {"loss": "cross_entropy", "optimiser": optimiser, "groups": np.arange(10) % 3, "rng": 3}
    yield "mlp", run_network(layers.supervised(layers.MLP([3, 4, 2], rng=4), inputs, labels, **options))
    loss = layers.BinaryCrossEntropy(positive_weight=2.0, weight=0.5, dtype=np.float32)
    model = layers.MLP([3, 4, 1], activation="tanh", dtype=np.float32, rng=5)
    yield "binary", run_network(layers.supervised(model, inputs, labels.astype(float), loss=loss, batch=5, rng=6))
    options = {"loss": UserLoss(2), "optimiser": UserOptimiser(learning_rate=0.001), "batch": 4, "rng": 7}
    model = [layers.Dense(3, 2, rng=8), UserLayer(2, 2)]
    yield "subclasses", run_network(layers.supervised(model, inputs, targets, **options))

    target, covariance = draw_normal(2, 3), np.eye(3) + 0.2
    start = theory.random_start(target, 4, std=0.3, rng=0)
    variants = {
        "white": {"weight_decay": 0.01},
        "correlated": {"cov": covariance, "q": (0.5, 0.8), "eigenbasis": False},
        "eigenbasis": {"cov": covariance, "eigenbasis": True},
    }
    networks = {name: layers.MeanFieldNetwork(start.W, start.a, target, **variants[name]) for name in variants}
    yield "mean_field", run_network(build_network(**networks))

    constraint = layers.Constraint("max", 0.3, weight=2.0, damping=0.5)
    solution = layers.minimize(lambda x: (x @ x, 2 * x), [1.0, 2.0], max_steps=3)
    alignment = analysis.target_alignment(start.W, start.a, target)
    yield "results", [constraint, solution, start, theory.shrinkage_optimum(target, 4, 0.5), alignment]


def build_tracker():
    tracker = tracking.Tracker(threshold=0.1, radius=0.8, min_beta=0.05, min_hits=1, rng=0)
    tracker.filter = tracking.NoiseFilter(hidden=[4], rng=1)
    tracker.embedding = tracking.Embedding(hidden=[4], rng=2)
    tracker.condenser = tracking.Condenser(tracker.embedding, neighbours=2, hidden=[4], messages=2, rng=3)
    return tracker.fit(simulate_event(0), steps=5)


def build_tracking_cases():
    event = simulate_event(0)
    yield "tracker", build_tracker()
    yield "noise_filter", tracking.NoiseFilter(features="shape", hidden=[3], rng=4).fit(event, steps=5)
    yield "embedding", tracking.Embedding(features="position", hidden=[3], rng=5).fit(event, steps=5)
    tracker, constraints = build_tracker(), {"repulsive": layers.Constraint("equal", 0.1)}
    options = {"steps": 40, "wedge": 30, "constraints": constraints}
    yield "condenser_network", run_network(tracker.condenser.network(event, **options), 5)
    embedding = tracking.Embedding(features="position", hidden=[3], rng=6)
    yield "embedding_network", run_network(embedding.network(event, **options), 5)

    ids, probabilities = np.array([1, 1, 1, 2, 2, 0]), np.linspace(0.9, 0.1, 6)
    yield (
        "results",
        [
            tracker.condenser.predict(event[:6]),
            tracking.roc_curve(probabilities, ids),
            tracking.filter_scores(probabilities, ids),
            tracking.edge_scores([[0, 1], [2, 3]], ids),
            tracking.track_scores([0, 0, 0, 1, 1, -1], ids),
            tracking.hinge_loss(draw_normal(6, 2), ids)["attractive"],
        ],
    )


def build_scenarios_cases():
    rng = np.random.default_rng(0)
    yield "oscillators", run_network(agents.oscillators(3, 1.5, rng))
    net = ns.Network.from_networkx(nx.cycle_graph(6), lambda index: agents.Voter(index, np.random.default_rng(index)))
    net.add("poll", agents.Poll())
    for index in range(6):
        net.connect(f"{index}.opinion", "poll.opinions")
    yield "voters", run_network(net, 1, order="random", rng=1)
    net = ns.Network.from_networkx(nx.path_graph(4), lambda _: agents.Sceptic(rng.random(), 0.5))
    yield "sceptics", run_network(net, 2)
    constraints = {"wells.second": layers.Constraint("max", 0.3, weight=2.0, damping=5.0)}
    yield "wells", run_network(mdmm_pareto.descent(mdmm_pareto.Config(), {"wells.first": 1.0}, constraints))


CASE_BUILDERS = {
    "cells": build_cells_cases,
    "columns": build_columns_cases,
    "reservoirs": build_reservoirs_cases,
    "spins": build_spins_cases,
    "layers": build_layers_cases,
    "tracking": build_tracking_cases,
    "scenarios": build_scenarios_cases,
}
