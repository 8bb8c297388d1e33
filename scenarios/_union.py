"""What the three union pooler experiments share: Numenta's settings of 2015, and the check that the memory learned."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr

import neurosim as ns
from neurosim import columns, lab

LENGTH = 13
#: The fields that `count_learning_faults` needs in a trace.
LEARNING_CHECK_FIELDS = ["player.first", "memory.anomaly", "memory.active_count"]
Seed = int | np.random.Generator


def build_network(sequences: int, size: int, cells: int, rng: Seed, *, classify: bool = False) -> ns.Network:
    """player → memory → pooler (→ classifier), on random patterns with 40 bits in every 2,048 on."""
    rng, active = np.random.default_rng(rng), size * 40 // 2048
    memory = columns.TemporalMemory(
        size,
        cells,
        activation_threshold=20,
        matching_threshold=20,
        initial_permanence=0.5,
        connected_permanence=0.6,
        decrement=0.02,
        sample_size=30,
        rng=rng,
    )
    return columns.union_network(
        columns.SequencePlayer(columns.random_sequences(sequences, LENGTH, size, active, rng=rng), size, rng=rng),
        memory,
        columns.UnionPooler(size * cells, size, winners=active, rng=rng),
        columns.NearestNeighbour(size) if classify else None,
    )


def train_memory(net: ns.Network, ticks: int) -> None:
    """Run only the player and the memory, since no later component learns during these ticks."""
    training_net = ns.Network()
    for name in "player", "memory":
        training_net.add(name, net[name])
    training_net.connect("player", "memory")
    training_net.connect("player.first", "memory.reset")
    ns.Scheduler(training_net).run(ticks)


def run_sweep(config: lab.Options, trial: Callable[..., Any], grid: dict[str, Any], repeats: int = 1) -> Any:
    """Use all cores with --full. A quick run would finish before the workers had started."""
    return ns.sweep(trial, grid, repeats=repeats, rng=config.seed, jobs=None if config.full else 1, errors="raise")


def count_learning_faults(net: ns.Network, trace: xr.Dataset) -> dict[str, int]:
    """Of the steps after a sequence's first, count those that burst and those without one active cell per column."""
    is_after_first = ~trace["player.first"].values
    return {
        "bursting": int((trace["memory.anomaly"].values[is_after_first] > 0).sum()),
        "wrong_cell_count": int((trace["memory.active_count"].values[is_after_first] != net["pooler"].winners).sum()),
    }


def claim_learned(report: lab.Report, bursting: float, wrong_cell_count: float) -> None:
    report.claim("Test steps after a sequence's first that burst", bursting, source="published", at_most=0)
    report.claim(
        "Those steps without exactly one active cell per column", wrong_cell_count, source="published", at_most=0
    )
