"""`Spins.step` against its equations, written in plain NumPy."""

import numpy as np
import pytest

import neurosim as ns
from neurosim.spins import Hopfield, Spins, random_patterns
from neurosim.spins.dynamics import STREAM
from neurosim.spins.state_kernels import pad_size
from neurosim.spins.sweep_sampling import ORDERS, draw_sweep
from tests.spins.reference import zero_diagonal

SIZE, REPLICA_COUNT, TICK_COUNT = 70, 3, 6
X = random_patterns(9, SIZE, rng=0)
J = zero_diagonal(X.T @ X / SIZE)
STATES = random_patterns(REPLICA_COUNT, SIZE, rng=1)
#: A continuous input, so that no field is exactly zero.
INPUTS = np.random.default_rng(2).normal(0, 0.3, (TICK_COUNT, REPLICA_COUNT, SIZE))


def draw_next_sweep(stream, order):
    """Return the sites and the Exp(1) variates of the next sweep of a random stream."""
    sites, variates = np.empty(SIZE, np.uint32), np.empty(pad_size(SIZE))
    draw_sweep(stream, ORDERS[order], 1.0, np.empty(pad_size(SIZE), np.uint32), sites, variates)
    return sites, variates[:SIZE]


def step_and_compare(spins, u, expected):
    flip_counts = spins.flips.copy()
    net = ns.Network()
    net.add("spins", spins)
    spins.u = u
    ns.Scheduler(net).step()
    np.testing.assert_array_equal(spins.x, expected)
    np.testing.assert_allclose(spins.energy, -((0.5 * expected @ J + u) * expected).sum(axis=1))
    np.testing.assert_allclose(spins.overlaps, expected @ X.T / SIZE)
    return spins.flips - flip_counts


def test_a_synchronous_step_is_the_sign_of_the_field():
    spins, s = Spins(Hopfield(SIZE).store(X), STATES, dynamics="sync"), STATES
    for u in INPUTS:
        previous, s = s, np.sign(s @ J + u)
        np.testing.assert_array_equal(step_and_compare(spins, u, s), (s != previous).sum(axis=1))


@pytest.mark.parametrize(
    ("order", "temperature"),
    [("shuffled", None), ("sequential", None), ("random", 0.8), ("shuffled", 0.8), ("sequential", 0.8)],
)
def test_an_asynchronous_step_applies_the_sign_or_metropolis_rule_to_each_site(order, temperature):
    dynamics = "metropolis" if temperature else "async"
    spins = Spins(Hopfield(SIZE).store(X), STATES, dynamics=dynamics, temperature=temperature, order=order, rng=3)
    states = STATES.copy()
    for inputs in INPUTS:
        flip_counts = np.zeros(REPLICA_COUNT, int)
        for replica, (s, u) in enumerate(zip(states, inputs, strict=True)):
            for i, variate in zip(*draw_next_sweep(spins.counters[replica, STREAM], order), strict=True):
                energy_change, uniform = 2 * s[i] * (J[i] @ s + u[i]), np.exp(-variate)
                if uniform < np.exp(-energy_change / temperature) if temperature else energy_change < 0:
                    s[i] = -s[i]
                    flip_counts[replica] += 1
        np.testing.assert_array_equal(step_and_compare(spins, inputs, states), flip_counts)
