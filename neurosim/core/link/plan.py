"""One tick as a list of stages, each with a few calls. A run can pause between any two stages."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.graph.connection import check_ports, get_product_shape
from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.link import hooks
from neurosim.core.link.connection_lowering import ConnectionLowering, ScheduledCall
from neurosim.core.link.linker import LinkedNetwork
from neurosim.core.model.annotations import Role
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_port_names
from neurosim.core.ops.transfer import Clear
from neurosim.core.util.errors import BadValueError

#: The placeholder for the op that draws a random order.
SHUFFLE = "shuffle"
#: The placeholder for the op that scans for NaN and infinity introduced by an edit.
PRECHECK = "precheck"
#: The suffix of the placeholder that clamps a parameter at the start of the tick.
EARLY_SUFFIX = "/early"


class Stage(NamedTuple):
    """A phase of the tick, for one component or, at the start and the end, for none.

    The phases are "start"; "reset", "step" and "clamp" for each component in turn; "backward"; "learn"; and "end",
    where the run is checked and recorded. A phase such as "fit for step" precedes a stage whose inputs must be
    resized first.
    """

    phase: str
    node: str = ""

    def __str__(self) -> str:
        return f"{self.node}.{self.phase}" if self.node else f"the {self.phase} of the tick"


START, END = Stage("start"), Stage("end")


class _ResizeInputs(Component, compiled=False):
    """Resizes a Python component's inputs to the current shape of their sources."""

    def __init__(self, linked: LinkedNetwork, paths: list[str]) -> None:
        self.linked, self.paths = linked, paths

    def run(self, _: int) -> None:
        for path in self.paths:
            target = self.linked.ports[path]
            for i, connection in enumerate(self.linked.graph.incoming[path]):
                weights, source = connection.weights, self.linked.ports[connection.source].array
                if i == 0:
                    shape: Any = get_product_shape(weights, source)
                    setattr(target.component, target.field, np.zeros(shape, target.array.dtype))
                check_ports(connection.source, path, weights, source, target.array)


class Plan:
    """The stages for a linked network, with placeholders for the ports that a run feeds or clamps."""

    def __init__(self, linked: LinkedNetwork, fed_paths: frozenset[str], clamped_paths: frozenset[str]) -> None:
        self.linked, self.graph = linked, linked.graph
        self._fed_paths = fed_paths
        self._lowering = ConnectionLowering(linked, fed_paths)
        self.flagged_inputs = self._lowering.flagged_inputs
        self._inputs = _group_by_node([*self.graph.incoming, *sorted(fed_paths)])
        self._clamps = _group_by_node(sorted(clamped_paths))
        # The checks come first, so that a tick that they abort has changed nothing.
        start_calls = [ScheduledCall(PRECHECK, gate="is_armed")]
        start_calls += map(ScheduledCall, (*linked.range_checks.at_start, *linked.delays.lines))
        start_calls += self._lowering.start_calls
        if linked.random_order_state:
            # A reader of a clamped parameter may step before the stage of the clamp.
            start_calls += [
                ScheduledCall(path + EARLY_SUFFIX) for path in sorted(clamped_paths) if linked.is_parameter(path)
            ]
            start_calls.append(ScheduledCall(SHUFFLE))
        self.stages: dict[Stage, list[ScheduledCall]] = {START: start_calls}
        #: The number of calls in each component's reset, step and clamp stages. A random order permutes these groups.
        self.step_call_counts = [self._add_stages(self._iter_step_stages(node)) for node in linked.order]
        for node in reversed(linked.order):
            self._add_stages(self._iter_backward_stages(node))
        for node in linked.order:
            self._add_stages(self._iter_learn_stages(node))

    def _add_stages(self, stages: Iterator[tuple[Stage, list[ScheduledCall]]]) -> int:
        """Append the stages that have calls, and return the number of calls."""
        call_count = 0
        for stage, calls in stages:
            if calls:
                self.stages[stage] = calls
                call_count += len(calls)
        return call_count

    def get_input_paths(self, stage: Stage) -> list[str]:
        """Return the paths of the inputs that `stage` computes."""
        paths = self._inputs.get(stage.node, ())
        return [path for path in paths if stage.phase == self.graph.get_input_phase(path)]

    def _iter_method_stages(self, stage: Stage, gate: str | None = None) -> Iterator[tuple[Stage, list[ScheduledCall]]]:
        member, paths = self.graph.members[stage.node], self.get_input_paths(stage)
        if resized_inputs := [path for path in paths if path in self.linked.resized_inputs]:
            resize_call = ScheduledCall(_ResizeInputs(self.linked, resized_inputs), period=member.every)
            yield Stage(f"fit for {stage.phase}", stage.node), [resize_call]
        calls = [
            ScheduledCall(learning_gate) for learning_gate in self.linked.learning_gates.get(stage.node, {}).values()
        ]
        for path in paths:
            calls += self._lowering.create_forward_calls(path)
            calls += [ScheduledCall(path, argument=int(path in self.graph.incoming))] * (path in self._fed_paths)
        calls += [ScheduledCall(check) for path in paths for check in self.linked.range_checks.by_input.get(path, ())]
        if stage.phase == "learn":
            calls += map(ScheduledCall, hooks.create_learn_checks(member.component, self.graph))
        if member.every != 1:
            calls = [call._replace(period=member.every) for call in calls]
            events = type(member.component).__schema__.events if stage.phase == "step" else ()
            # These have period 1, so that an event output is zero in the ticks that its component skips.
            calls += [ScheduledCall(Clear(get_array_reference(member.component, name))) for name in events]
        if hasattr(type(member.component), stage.phase):
            calls.append(ScheduledCall(member.component, stage.phase, None, member.every, gate))
        yield stage, calls

    def _iter_step_stages(self, node: str) -> Iterator[tuple[Stage, list[ScheduledCall]]]:
        if (reset_path := f"{node}.reset") in self._inputs.get(node, ()):
            yield from self._iter_method_stages(
                Stage("reset", node), self.graph.network.port(reset_path, Role.INPUT).field
            )
        yield from self._iter_method_stages(Stage("step", node))
        if node in self._clamps:
            yield Stage("clamp", node), [ScheduledCall(path) for path in self._clamps[node]]

    def _iter_backward_stages(self, node: str) -> Iterator[tuple[Stage, list[ScheduledCall]]]:
        component, every, _, _ = self.graph.members[node]
        if hasattr(type(component), "backward"):
            if self.linked.random_order_state:
                raise BadValueError(f"{node} defines backward, which requires a fixed order, but order='random'")
            outputs = get_port_names(component, Role.OUTPUT)
            calls = [call for name in outputs for call in self._lowering.create_backward_calls(f"{node}.{name}")]
            yield Stage("backward", node), [*calls, ScheduledCall(component, "backward", None, every)]

    def _iter_learn_stages(self, node: str) -> Iterator[tuple[Stage, list[ScheduledCall]]]:
        if hasattr(type(self.graph.members[node].component), "learn"):
            yield from self._iter_method_stages(Stage("learn", node), "learning")

    def __repr__(self) -> str:
        lines = ["components step in a new random order each tick"] * (self.linked.random_order_state is not None)
        for stage in (stage for stage in self.stages if stage.node):
            member = self.graph.members[stage.node]
            cls = type(member.component)
            notes = [f"every {member.every} ticks"] * (member.every > 1) + ["Python"] * (not cls.__schema__.is_compiled)
            lines.append(f"{stage.phase:<9}{stage.node}: {', '.join([cls.__name__, *notes])}")
            lines += [
                f"{'':<11}{c!r}" for path in self.get_input_paths(stage) for c in self.graph.incoming.get(path, ())
            ]
        return "\n".join(lines)


def _group_by_node(paths: list[str]) -> dict[str, list[str]]:
    paths_by_node = defaultdict(list)
    for path in dict.fromkeys(paths):
        paths_by_node[get_node_name(path)].append(path)
    return dict(paths_by_node)
