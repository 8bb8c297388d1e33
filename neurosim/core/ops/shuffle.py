"""Random order: an op that permutes the sequence in which the table's rows run."""

import numpy as np

from neurosim.core.model.annotations import Constant
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.util.type_aliases import Array


class RandomOrderState(Component):
    """The state of a random order: its generator, and the current tick's permutation of the components."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.order = rng, np.zeros(0, np.intp)


class Shuffle(Component, checked=False):
    """Draws a permutation and writes the row indices to `sequence`. Component i has ``bounds[i]:bounds[i + 1]``."""

    bounds: Constant
    sequence: Array

    def __init__(self, random_order_state: RandomOrderState, sequence: Array, bounds: list[int]) -> None:
        self.random_order_state, self.bounds = random_order_state, np.array(bounds, sequence.dtype)
        get_raw_fields(self)["sequence"] = sequence  # Shared with the dispatch loop, so not copied.

    def run(self, _: int) -> None:
        order = self.random_order_state.order
        for i in range(len(order)):
            j = np.uintp(self.random_order_state.rng.random() * (i + 1))
            order[i] = order[j]
            order[j] = i
        self.write_sequence()

    def write_sequence(self) -> None:
        offset, one = np.uintp(self.bounds[0]), np.uintp(1)
        for i in self.random_order_state.order:
            first, last = self.bounds[np.uintp(i)], self.bounds[np.uintp(i) + one]
            if last - first == 2:  # An agent and its input. Unrolled, since the setup of the loop would dominate.
                self.sequence[offset], self.sequence[offset + one] = first, first + 1
            else:
                for k in range(last - first):
                    self.sequence[offset + k] = first + k
            offset += last - first
