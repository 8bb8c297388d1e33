"""The state that a scheduler keeps between calls: its clock, its position in the tick and the linked program."""

import os
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from neurosim.core.compiler import Compiler, is_jit_disabled
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.network import Network
from neurosim.core.link.dispatch_table import DispatchTable
from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.link.plan import PRECHECK, Plan, Stage
from neurosim.core.model.component import StructureVersion, get_raw_fields
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.delay import HELD_SUFFIX
from neurosim.core.ops.shuffle import RandomOrderState
from neurosim.core.ops.timing import Timing
from neurosim.core.runtime.finite_check import FiniteChecker
from neurosim.core.runtime.program import Program
from neurosim.core.runtime.state.component_state import InitialState
from neurosim.core.util.errors import NeedsRoom, StateError
from neurosim.core.util.garbage_collection import pause_collector
from neurosim.core.util.type_aliases import Array

_MAX_CACHED_TABLES = 8
_NO_PATHS: frozenset[str] = frozenset()


class RunDriver(Protocol):
    """Takes over the methods of `Run` that advance a simulation. A debugger does so to record the history.

    `run` is the `Run` whose method is replaced. That class depends on this module, so it isn't named here.
    """

    def run_until(self, run: Any, end: float, *, learn: bool, progress: bool | None) -> None: ...

    def step(self, run: Any) -> None: ...

    def step_stage(self, run: Any) -> Stage: ...


class CheckpointBackend(NamedTuple):
    """The functions of `neurosim.core.io` that a scheduler calls. That package depends on this one."""

    save: Callable[[Any, str | os.PathLike[str]], None]
    read_saved_tick: Callable[[str | os.PathLike[str]], int]


class Engine:
    """
    Attributes
    ----------
    completed_stages
        The stages that have run in an unfinished tick; empty between ticks.
    program
        The program of a step without inputs, clamps or recording.
    driver
        The attached debugger's driver, or None.
    aborted_tick
        The tick in which a second Ctrl-C has aborted a step, unless the state has been restored since.
    checkpoint_backend
        Set once, by `neurosim.core.io.checkpoint`, which importing neurosim imports.
    """

    checkpoint_backend: ClassVar[CheckpointBackend]
    linked: LinkedNetwork
    finite_checker: FiniteChecker
    program: Program
    driver: RunDriver | None = None
    aborted_tick: int | None = None

    def __init__(
        self, network: Network, is_interpreted: bool, rng: np.random.Generator | None, timing: Timing, tick: int = 0
    ) -> None:
        self.network = network
        self.is_interpreted = is_interpreted or is_jit_disabled()
        self.compiler = Compiler()
        self.random_order_state = None if rng is None else RandomOrderState(rng)
        self.clock = Clock(timing)
        self.clock.tick = tick
        self.completed_stages: set[Stage] = set()
        self.initial_state = InitialState()
        self._tick = get_raw_fields(self.clock)["tick"]
        self._last_growth: object = None
        self.link_network({})

    def link_network(self, history: dict[str, Array]) -> None:
        """Link the current network, with `history` in its delay lines. If that raises, the old program is kept."""
        with pause_collector():
            if self.random_order_state and len(self.random_order_state.order) != len(self.network):
                self.random_order_state.order = np.arange(len(self.network))
            previous_time_step = self.linked.time_step if hasattr(self, "linked") else None
            linked = LinkedNetwork(
                self.network,
                self.clock,
                self.random_order_state,
                self.compiler,
                history,
                is_mid_tick=bool(self.completed_stages),
                previous_time_step=previous_time_step,
            )
            table = DispatchTable(Plan(linked, _NO_PATHS, _NO_PATHS), self.is_interpreted)
            finite_checker = FiniteChecker(linked, table.plan.flagged_inputs)
            self.program = Program(
                table, {PRECHECK: finite_checker.precheck}, finite_checker.scans, self.completed_stages
            )
        self.clock.timing.grid = linked.time_step.grid
        self.linked, self.finite_checker = linked, finite_checker
        self._tables = {(_NO_PATHS, _NO_PATHS): table}

    def ensure_linked(self) -> None:
        """Link again if the network has been edited."""
        if not self.linked.is_current():
            self._relink_network()

    def _relink_network(self) -> None:
        history, ports, names = self.linked.delays.copy_history(), self.linked.ports, self.linked.order
        order_state = self.random_order_state
        drawn_order = (
            [names[i] for i in order_state.order if i < len(names)] if order_state and self.completed_stages else []
        )
        # A new component under an old name doesn't inherit the history.
        find_member = self.network.__topology__.find_member
        sources = ((key, ports[key.removesuffix(HELD_SUFFIX)]) for key in history)
        self.link_network({key: history[key] for key, port in sources if find_member(port.node) is port.component})
        if order_state and drawn_order:  # The rest of this tick keeps the random order that was drawn for it.
            ranks = {name: rank for rank, name in enumerate(drawn_order)}
            new_ranks = [ranks.get(name, len(ranks)) for name in self.linked.order]
            order_state.order[:] = np.argsort(new_ranks, kind="stable")

    @property
    def graph(self) -> FlatGraph:
        self.ensure_linked()
        return self.linked.graph

    def get_table(
        self, fed_paths: frozenset[str] = _NO_PATHS, clamped_paths: frozenset[str] = _NO_PATHS
    ) -> DispatchTable:
        """Return the dispatch table with placeholders for these inputs and outputs."""
        if (key := (fed_paths, clamped_paths)) not in self._tables:
            if len(self._tables) >= _MAX_CACHED_TABLES:
                self._tables.popitem()
            with pause_collector():
                self._tables[key] = DispatchTable(Plan(self.linked, *key), self.is_interpreted)
        return self._tables[key]

    def prepare_run(self) -> None:
        """Link if necessary, and capture the initial state of the components that are about to take a first step."""
        self.ensure_linked()
        if self.initial_state.graph is not self.linked.graph or not (self._tick or self.completed_stages):
            with pause_collector():
                self.initial_state.capture_components(
                    self.linked.graph,
                    self.random_order_state,
                    recapture_all=not self.clock.tick and not self.completed_stages,
                )

    def get_initial_state(self) -> InitialState:
        """Return a copy of the initial state. It omits components that haven't stepped, as they may still be edited."""
        return InitialState(self.initial_state.get_states(self.graph), self.initial_state.order)

    def grow_component(self, request: NeedsRoom) -> None:
        """Call ``grow`` on the component that raised `request`, and link again."""
        stage = request.args[0]
        if self._last_growth == (self.clock.tick, stage, StructureVersion.count):
            raise StateError(
                f"{stage} raised NeedsRoom again after grow(); grow() must allocate enough capacity for one step"
            ) from None
        self.linked.graph.owners[stage.node].grow()
        self.ensure_linked()
        self._last_growth = self.clock.tick, stage, StructureVersion.count
