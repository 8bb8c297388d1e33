"""Advances a timeline by the stages of components. The engine's own stages run implicitly between them."""

import pdb
from collections.abc import Callable, Iterator
from typing import Any

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.link.plan import END, START, Stage
from neurosim.core.model.schema import PHASES
from neurosim.core.runtime.program import Caller
from neurosim.core.util.errors import BadValueError, StateError, UnknownNameError, suggest_name
from neurosim.debug.history.timeline import Timeline


def parse_stage(graph: FlatGraph, name: str) -> Stage:
    """Return the stage that "a.learn" names, or for "a" the component's first stage."""
    node, _, phase = (name, "", "") if name in graph.members else str(name).rpartition(".")
    if node not in graph.members:
        hint = suggest_name(node or name, graph.members)
        raise UnknownNameError(f"the network has no component {node or name!r}. {hint}")
    phases = [phase for phase in PHASES if hasattr(graph.members[node].component, phase)]
    if not phases:
        raise BadValueError(f"{node} never runs: it has no step, backward or learn")
    if phase and phase not in phases:
        raise UnknownNameError(f"{node} has no stage {phase!r}. {suggest_name(phase, phases)}")
    return Stage(phase or phases[0], node)


def is_stage_active(timeline: Timeline, stage: Stage) -> bool:
    """Return whether `stage` belongs to a component and is not skipped in this tick."""
    member, tick = timeline.engine.graph.members.get(stage.node), timeline.clock.tick
    if member is None or stage.phase.startswith("fit"):
        return False
    if stage.phase == "learn" and not (member.component.learning and timeline.history.inputs.get_segment(tick).learn):
        return False
    return stage.phase == "clamp" or tick % member.every == 0


def iter_active_stages(timeline: Timeline) -> Iterator[Stage]:
    """Yield the remaining active stages and END, or only START if a random order has not been drawn yet."""
    if timeline.engine.random_order_state and START not in timeline.engine.completed_stages:
        return iter([START])
    return (stage for stage in timeline.iter_pending_stages() if stage is END or is_stage_active(timeline, stage))


def _advance_to_active_stage(timeline: Timeline) -> Stage:
    """Advance to just before the next active stage or END, and return that stage."""
    while (stage := next(timeline.iter_pending_stages())) is not END and not is_stage_active(timeline, stage):
        timeline.advance_stage()
    return stage


def run_active_stage(timeline: Timeline, through: Caller | None = None) -> Stage:
    """Run the next active stage, and return it. If it is the last one, finish the tick."""
    _advance_to_active_stage(timeline)
    stage = timeline.advance_stage(through=through)
    if through:  # The user may have changed any state, and interpreted code rounds differently.
        timeline.record_edit()
    if timeline.engine.completed_stages and _advance_to_active_stage(timeline) is END:
        timeline.advance_stage()
    return stage


def advance_to_stage(timeline: Timeline, stage: Stage) -> None:
    """Advance to just before the next execution of `stage`."""
    member = timeline.engine.graph.members[stage.node]
    if stage.phase == "learn" and not member.component.learning:
        raise StateError(f"{stage} won't run, since {stage.node}.learning is False")
    last_tick = timeline.clock.tick + member.every
    while _advance_to_active_stage(timeline) != stage:
        if timeline.clock.tick > last_tick:
            raise StateError(f"{stage} doesn't run in any tick up to {last_tick}")
        timeline.advance_stage()


class _Pdb(pdb.Pdb):
    def do_quit(self, arg: str) -> Any:
        """Finish the step, since a partial step would leave the component in an inconsistent state."""
        self.clear_all_breaks()
        return self.do_continue(arg)

    do_q = do_exit = do_EOF = do_quit


def _call_under_pdb(method: Callable[[], None]) -> None:
    _Pdb(skip=["neurosim.core.*"], nosigint=True).runcall(method)


def step_into_stage(timeline: Timeline, stage: Stage | None, through: Caller | None) -> Stage:
    """Run `stage`, by default the next active one, as interpreted code that `through` or pdb calls."""
    if stage is None:
        next_stage = _advance_to_active_stage(timeline)
        if not hasattr(timeline.engine.graph.owners.get(next_stage.node), next_stage.phase):
            raise StateError(f"the next stage, {next_stage}, is not a method of a component; name a component")
    else:
        advance_to_stage(timeline, stage)
    return run_active_stage(timeline, through or _call_under_pdb)
