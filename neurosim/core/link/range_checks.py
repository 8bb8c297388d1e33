"""Decides how often each constraint of a network is checked, so that a tick checks only those that it can violate."""

import enum
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_raw_fields, iter_subcomponents
from neurosim.core.model.constraints import Constraint, Interval, can_bypass_assignment, iter_constraints
from neurosim.core.model.field_references import Fields
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.ranges import IntervalCheck, OrderingCheck, RangeCheck
from neurosim.core.util.introspection import is_built_in_module


class _Frequency(enum.IntEnum):
    #: A step, a connection or an optimiser may write the field.
    EVERY_TICK = 0
    #: Python code can violate it while bypassing the validation of assignments.
    AFTER_PYTHON = 1
    #: Only restoring a checkpoint or a snapshot can violate it.
    AFTER_RESTORE = 2


class _Item(NamedTuple):
    frequency: _Frequency
    path_prefix: str
    constraint: Constraint


def _get_frequency(constraint: Constraint, shared_fields: set[tuple[int, str]]) -> _Frequency:
    owner = constraint.owner
    for name in constraint.names:
        if (id(owner), name) in shared_fields or type(owner).__schema__.roles.get(name) in (Role.INPUT, Role.OUTPUT):
            return _Frequency.EVERY_TICK
    return _Frequency.AFTER_PYTHON if can_bypass_assignment(constraint) else _Frequency.AFTER_RESTORE


def _create_checks(clock: Clock, items: Iterable[_Item]) -> list[RangeCheck]:
    groups: dict[Any, list[_Item]] = defaultdict(list)
    for item in sorted(items, key=lambda item: item.frequency):
        constraint = item.constraint
        dtypes = (get_raw_fields(constraint.owner)[name].dtype for name in constraint.names)
        groups[type(constraint), *dtypes].append(item)
    return [
        (IntervalCheck if issubclass(constraint_class, Interval) else OrderingCheck)(
            clock,
            [(item.path_prefix, item.constraint) for item in group],
            sum(item.frequency <= _Frequency.EVERY_TICK for item in group),
            sum(item.frequency <= _Frequency.AFTER_PYTHON for item in group),
        )
        for (constraint_class, *_), group in groups.items()
    ]


class RangeChecks:
    """The ops that check the declared ranges of a graph and, in every tick, `extra_constraints`.

    Attributes
    ----------
    at_start
        The ops for the start of a tick.
    by_input
        For each input that has a range, the ops that check it just after it is computed.
    """

    def __init__(self, graph: FlatGraph, clock: Clock, extra_constraints: Iterable[tuple[str, Constraint]]) -> None:
        exposed_ids: set[int] = set()  # The sub-components that a user's step can access.
        for component in graph.owners.values():
            subcomponents = [subcomponent for _, subcomponent in iter_subcomponents(component)]
            if not all(is_built_in_module(type(subcomponent).__module__) for subcomponent in subcomponents):
                exposed_ids.update(map(id, subcomponents))
        constraints = [(True, path_prefix, constraint) for path_prefix, constraint in extra_constraints]
        shared_fields: set[tuple[int, str]] = set()
        for node, prefix, subcomponent in graph.iter_components():
            constraints += (
                (id(subcomponent) in exposed_ids, f"{node}.{prefix}", constraint)
                for constraint in iter_constraints(subcomponent)
            )
            for value in get_raw_fields(subcomponent).values():
                if type(value) is Fields:
                    shared_fields.update((id(owner), name) for owner, name in value.targets.values())
        items = [
            _Item(
                _Frequency.EVERY_TICK if is_exposed else _get_frequency(constraint, shared_fields),
                path_prefix,
                constraint,
            )
            for is_exposed, path_prefix, constraint in constraints
        ]
        self.at_start = _create_checks(clock, items)
        self.by_input: dict[str, list[RangeCheck]] = defaultdict(list)
        for item in items:
            _, path_prefix, constraint = item
            owner: Component = constraint.owner
            for name in constraint.names:
                if type(owner).__schema__.roles.get(name) is Role.INPUT:
                    self.by_input[path_prefix + name] += _create_checks(clock, [item])

    def mark_stale(self) -> None:
        """Make the next tick check every field, after values were written without validation."""
        for check in self.at_start:
            check.is_stale = True
