"""The public debugger: an `ExecutionController` together with the terminal prompt that is built on it."""

from neurosim.core.util.errors import NeurosimError
from neurosim.debug.controller import ExecutionController
from neurosim.debug.terminal.prompt import Prompt


class Debugger(ExecutionController):
    """Steps a scheduler forwards and backwards, bit for bit, and stops it at breakpoints.

    From its creation it records the scheduler's history, including calls such as ``sim.run(inputs=...)`` and edits of
    the network. Its own methods follow the recorded future where there is one. The methods of `sim`, and any edit,
    start a new future.

    Parameters
    ----------
    sim : Scheduler
        The simulation to debug. It is available as the attribute ``sim``.
    memory : int, optional
        The maximum size of the history, in bytes. The default is 256 MB, or eight copies of the state if that is more.
    every : int, optional
        The number of ticks between snapshots. By default they are spaced to take about 5% of the run time.
    """

    def prompt(self) -> None:
        """Open the terminal prompt of ``neurosim debug`` on this debugger."""
        Prompt(self).run_interactively()

    def __repr__(self) -> str:
        if self.sim.engine.driver is not self.timeline:
            return "Debugger, closed"
        try:
            heading = f"Debugger at tick {self.tick}, before {self.next_stage}"
        except NeurosimError as error:
            heading = f"Debugger at tick {self.tick}, on a network that can't run: {error}"
        history = self.timeline.history
        span = f"history: ticks {history.earliest_position[0]} to {history.latest_tick}, in {self.memory / 1e6:.2g} MB"
        return "\n  ".join([heading, span, *map(repr, self.breakpoints)])
