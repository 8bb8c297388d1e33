"""The stored state of `Spins`: its ports, and each replica's counters, random stream and cache."""

import numpy as np

from neurosim.core.model.annotations import Constant, Input, Output
from neurosim.core.model.component import Component, replace_field
from neurosim.core.model.storage import copy_array
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator
from neurosim.spins.dynamics import CACHE_VALID, COUNTER_COUNT, STREAM
from neurosim.spins.energy_function import EnergyFunction, check_array
from neurosim.spins.replica_kernels import restart_replica
from neurosim.spins.sweep_sampling import create_streams

#: The dtype of each output that has one entry per replica.
_OUTPUT_DTYPES = {
    **dict.fromkeys(["converged", "cycling", "finished"], np.bool_),
    **dict.fromkeys(["sweeps", "flips", "flipped"], np.int64),
    "energy": np.float64,
}


class ReplicaState(Component, checked=False):
    """Keeps the arrays that the sweeps read and write, each with a row or an entry per replica."""

    u: Input
    x: Output
    energy: Output
    overlaps: Output
    converged: Output
    cycling: Output
    finished: Output
    sweeps: Output
    flips: Output
    flipped: Output
    initial: Constant
    _accumulators = ("u",)

    def __init__(self, energy_function: EnergyFunction, rows: Array, rng: Seed) -> None:
        self.energy_function = energy_function
        self.x = self.initial = self.x_after_step = rows
        count = len(self.x)
        self.u, self.previous_x = np.zeros(self.x.shape), np.zeros(self.x.shape, np.int8)
        self.converged = self.cycling = self.finished = np.zeros(count, bool)
        self.sweeps = self.flips = np.zeros(count, np.int64)
        self.flipped, self.energy = np.full(count, -1), np.zeros(count)
        self.counters = np.zeros((count, COUNTER_COUNT), np.int64)
        self.counters[:, STREAM] = create_streams(count, spawn_generator(rng))
        self.caches = self.overlaps = np.zeros((count, 0))

    def reset(self) -> None:
        """Restore the initial states and restart the schedule. The random streams continue."""
        for replica in range(len(self.x)):
            for i in range(self.x.shape[1]):
                self.x[replica, i] = self.initial[replica, i]
            restart_replica(self, replica)

    def prepare(self) -> None:
        energy_function = self.energy_function
        energy_function.prepare()
        count, size, pattern_count = len(self.initial), energy_function.size, energy_function.pattern_count
        for name in "x", "initial", "x_after_step", "previous_x":
            check_array(name, getattr(self, name), (count, size), np.int8)
        for name, dtype in _OUTPUT_DTYPES.items():
            check_array(name, getattr(self, name), (count,), dtype)
        check_array("u", self.u, (count, size), np.float64)
        check_array("counters", self.counters, (count, COUNTER_COUNT), np.int64)
        cache_size, cache_dtype = energy_function.get_cache_layout()
        check_available_memory(f"a batch of {count:,}", 16 * count * (cache_size + pattern_count), "Use fewer copies.")
        if (self.caches.shape, self.caches.dtype) != ((count, cache_size), cache_dtype):
            replace_field(self, "caches", copy_array(np.zeros((count, cache_size), cache_dtype), np.dtype(cache_dtype)))
        if self.overlaps.shape != (count, pattern_count):
            self.overlaps = np.zeros((count, pattern_count))
        self.counters[:, CACHE_VALID] = False  # The couplings may have changed.
