"""How each saved object is continued and observed. The generator and the test both run this module.

The stored results depend on it, so it uses only the public API, and its calls and arguments must not change.
"""

import copy
import functools

import numpy as np
import scipy.sparse

import neurosim as ns
from neurosim import reservoirs, spins, tracking
from neurosim.reservoirs.estimators import ESNClassifier, ESNRegressor

SERIES = np.column_stack([np.sin(0.3 * np.arange(61)), np.cos(0.7 * np.arange(61))]) / 2


@functools.cache
def simulate_event(seed):
    return tracking.Event(tracking.simulate_event(10, noise=0.2, rng=seed), min_pt=0.1)


def get_class_key(module_name, class_name):
    """The package and the name, which identify a built-in class in a checkpoint of any version."""
    return ".".join([*module_name.split(".")[:2], class_name])


def get_member(owner, key):
    if key.endswith("()"):
        return getattr(owner, key.removesuffix("()"))()
    if isinstance(owner, dict):
        return {str(name): value for name, value in owner.items()}[key]
    if isinstance(owner, ns.Network):
        return owner[key]
    return owner[int(key)] if isinstance(owner, list | tuple) else getattr(owner, key)


def read_array(root, path):
    """A copy of the value at a path such as ``network/cells/x``. A generator is represented by its next draws."""
    value = functools.reduce(get_member, path.split("/"), root)
    if isinstance(value, np.random.Generator):
        return copy.deepcopy(value).integers(2**63, size=2)
    return value.toarray() if scipy.sparse.issparse(value) else np.array(value)


def continue_scheduler(sim):
    sim.run(1)
    yield "next_tick", sim
    sim.run(10)
    yield "continued", sim
    sim.reset()
    yield "reset", sim
    sim.run(4)
    yield "restarted", sim


def continue_readout_model(model):
    is_fitted = model.chosen_ridge > 0
    is_autonomous = is_fitted and not model.u.size
    if is_fitted:
        yield "predicted", model.generate(8) if is_autonomous else model.predict(SERIES[:8])
    yield "continued", model
    yield "refitted", model.fit(None if is_autonomous else SERIES[:-1], SERIES[1:], washout=3)
    yield "generated", model.generate(4)


def continue_spin_model(model):
    cues = spins.random_patterns(2, model.size, rng=1)
    yield "recalled", model.recall(cues)
    if isinstance(model, spins.Hopfield):
        yield "recalled_after_store", model.store(cues[0]).recall(cues)
    yield "continued", model


def continue_tracker(tracker):
    result = tracker.reconstruct(simulate_event(1))
    yield "reconstructed", {"labels": result.labels, **{name: result.tracks[name].to_numpy() for name in result.tracks}}
    yield "continued", tracker.partial_fit(simulate_event(0), steps=2)
    yield "predicted", tracker.condenser.predict(simulate_event(1))
    yield "refitted", tracker.fit(simulate_event(0), steps=2).condenser.predict(simulate_event(1))


def continue_case(case):
    """Yields the name and the result of each phase. Read a result before the next phase modifies it."""
    yield "loaded", case
    if isinstance(case, ns.Scheduler):
        yield from continue_scheduler(case)
    elif isinstance(case, reservoirs.ESN | reservoirs.NVAR):
        yield from continue_readout_model(case)
    elif isinstance(case, spins.Hopfield | spins.Ising):
        yield from continue_spin_model(case)
    elif isinstance(case, tracking.Tracker):
        yield from continue_tracker(case)
    elif isinstance(case, tracking.NoiseFilter | tracking.Embedding):
        yield "predicted", case.predict(simulate_event(1))
    elif isinstance(case, ESNRegressor | ESNClassifier):
        yield "predicted", case.predict(SERIES[:8])
    elif isinstance(case, reservoirs.Ridge):
        case.add(SERIES[20:30], SERIES[21:31, :1])
        yield "solved", case.solve()
