"""The ``learning`` flag of a component with ``every=k``, as other components read it through `Fields`."""

from neurosim.core.model.component import Component
from neurosim.core.model.field_references import Fields
from neurosim.core.ops.clock import Clock


class PeriodicLearningGate(Component):
    """Its ``learning`` equals that of `owner` in the ticks in which `owner` steps, and is false in the others."""

    def __init__(self, clock: Clock, path: str, owner: Component, every: int) -> None:
        self.clock, self.every, self.owner_flag = clock, every, Fields(path)
        self.owner_flag.resolve({path: (owner, "learning")})

    def run(self, _: int) -> None:
        self.learning = self.owner_flag[0][0] and self.clock.tick % self.every == 0
