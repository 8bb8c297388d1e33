"""The models of the two scenarios, at small sizes."""

import networkx as nx
import numpy as np
import pytest
from neurosim.scenarios import agents, balanced_network
from scipy import optimize

import neurosim as ns


def test_the_diffusion_theory_has_its_known_rate_and_its_noiseless_limit():
    config = balanced_network.Config()
    rate = optimize.brentq(lambda r: balanced_network.compute_firing_rate(config, r) - r, 0, 500)
    assert rate == pytest.approx(37.95, abs=0.005)
    noiseless_config = balanced_network.Config(jump=1e-4, external_rate=2e4)
    assert balanced_network.compute_firing_rate(noiseless_config, 0) == pytest.approx(
        1000 / (2 + 20 * np.log(30 / 20)), rel=1e-4
    )


def test_the_rate_claim_holds_for_small_jumps_and_fails_for_large_ones():
    def do_claims_hold(**options):
        return balanced_network.run(balanced_network.Config(excitatory=1000, indegree=100, **options)).holds

    assert do_claims_hold(external_rate=150)
    assert not do_claims_hold(jump=15, external_rate=0.2)


def test_oscillators_follow_the_order_parameter_of_the_theory():
    assert agents.measure_order_parameter(2.0, 40, np.random.default_rng(0))["order"] == pytest.approx(
        0.5**0.5, abs=0.05
    )


def test_an_opinion_wins_with_its_initial_share_even_on_a_bipartite_lattice():
    assert agents.run_voter_trials(0.25, 4, 800, np.random.default_rng(0))["wins"] == pytest.approx(0.25, abs=0.06)


def test_a_bounded_confidence_agent_averages_only_close_neighbours():
    opinions = [0.5, 0.4, 0.75, 0.9]
    net = ns.Network.from_networkx(nx.star_graph(3), lambda node: agents.BoundedConfidenceAgent(opinions[node], 0.25))
    ns.Scheduler(net).step()
    assert [net[name].opinion for name in net] == pytest.approx([0.55, 0.45, 0.625, 0.9])
