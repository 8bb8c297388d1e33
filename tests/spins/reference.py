"""The learning rules and energies in plain NumPy, as a reference."""

import itertools

import numpy as np

from neurosim.spins import Hopfield

SHAPE = (7, 10)
MEMORIES = {
    "hebb": {},
    "low rank": {"rule": "hebb", "matrix": False},
    "radius": {"rule": "radius", "radius": 2.5},
    "centred": {"rule": "centred"},
    "storkey": {"rule": "storkey"},
    "projection": {"rule": "projection"},
    "dense": {"rule": "dense", "degree": 3},
    "softmax": {"rule": "softmax", "beta": 0.3},
}


def make_memory(name, shape=SHAPE, rng=0):
    return Hopfield(shape, rng=rng, **MEMORIES[name])


def make_spin_glass(n, seed):
    """Return normally distributed couplings and fields."""
    rng = np.random.default_rng(seed)
    upper = np.triu(rng.normal(size=(n, n)), 1)
    return upper + upper.T, rng.normal(size=n) / 2


def zero_diagonal(matrix):
    return matrix - np.diag(np.diag(matrix))


def compute_couplings(name, x, shape=SHAPE):
    """Return J and b."""
    x, n = x.astype(float), x.shape[1]
    if name == "centred":
        mean = x.mean(axis=0)
        j = zero_diagonal((x - mean).T @ (x - mean) / n)
        return j, np.mean((x - mean) ** 2) * mean - j @ mean
    j = x.T @ x / n
    if name == "radius":
        pixels = np.argwhere(np.ones(shape))
        j = j * (np.linalg.norm(pixels[:, None] - pixels, axis=-1) <= 2.5)
    elif name == "projection":
        j = np.linalg.pinv(x, 1e-10) @ x
    elif name == "storkey":
        j = np.zeros((n, n))
        for pattern in x:
            local_fields = (j @ pattern)[:, None] - j * pattern  # The field on i from all spins except i and j.
            j = zero_diagonal(
                j + (np.outer(pattern, pattern) - pattern[:, None] * local_fields.T - local_fields * pattern) / n
            )
    return zero_diagonal(j), np.zeros(n)


def make_energy_function(name, x, shape=SHAPE):
    n = x.shape[1]
    if name == "dense":
        return lambda s: -n / 3 * ((s @ x.T / n) ** 3).sum(axis=-1)
    if name == "softmax":
        return lambda s: -np.log(np.exp(0.3 * s @ x.T).sum(axis=-1)) / 0.3
    j, b = compute_couplings(name, x, shape)
    return lambda s: -0.5 * ((s @ j) * s).sum(axis=-1) - s @ b


def compute_flip_costs(energy, s):
    return energy(s * (1 - 2 * np.eye(len(s)))) - energy(s)


def list_all_states(n):
    return np.array(list(itertools.product([-1, 1], repeat=n)))


def compute_boltzmann_distance(samples, energy, temperature):
    """The total variation between the samples' frequencies and exp(−H/T)/Z."""
    n = samples.shape[1]
    weights = np.exp(-energy(list_all_states(n)) / temperature)
    counts = np.bincount((samples > 0) @ 2 ** np.arange(n)[::-1], minlength=2**n)
    return abs(counts / len(samples) - weights / weights.sum()).sum() / 2
