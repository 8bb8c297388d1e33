"""Takes a snapshot of an engine, and restores or resets the engine."""

from typing import Any

import numpy as np

from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.link.plan import Stage
from neurosim.core.model.component import get_raw_fields
from neurosim.core.model.field_references import Fields
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.state.component_state import InitialState, StateCopier, restore_states
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import BadValueError, InvalidTypeError, StateError
from neurosim.core.util.type_aliases import Array


def take_snapshot(engine: Engine) -> Snapshot:
    graph, random_order_state = engine.graph, engine.random_order_state
    copier = StateCopier(graph)
    return Snapshot(
        engine.clock.tick,
        {name: copier.capture_state(component, name) for name, component in graph.owners.items()},
        engine.linked.delays.copy_history(),
        frozenset(engine.completed_stages),
        (random_order_state.rng.bit_generator.state, random_order_state.order.copy()) if random_order_state else None,
        engine.get_initial_state(),
        graph.connections,
        engine.clock.timing.grid,
    )


def restore_snapshot(engine: Engine, snapshot: Snapshot) -> None:
    if not isinstance(snapshot, Snapshot):
        raise InvalidTypeError(f"restore takes a Snapshot, as returned by snapshot(), not {type(snapshot).__name__}")
    graph = _get_unlinked_graph(engine)
    if graph.owners.keys() != snapshot.states.keys():
        unmatched_names = ", ".join(sorted(graph.owners.keys() ^ snapshot.states.keys())[:8])
        raise BadValueError(f"the snapshot is of another network: only one of the two has {unmatched_names}")
    if (snapshot.order is None) != (engine.random_order_state is None):
        saved_order, order = ("topological", "random") if snapshot.order is None else ("random", "topological")
        raise BadValueError(f"the snapshot was taken with order={saved_order!r}, but the scheduler has order={order!r}")
    restore_states(graph, snapshot.states)
    if snapshot.wiring and snapshot.wiring is not graph.connections:
        current_ends = {connection[:2] for connection in graph.connections}
        for connection in (c for c in snapshot.wiring if c[:2] not in current_ends):
            graph.network.__topology__.clear_delivered_values(
                connection, is_target_connected=connection.target in graph.incoming
            )
    restore_engine_state(engine, snapshot)


def restore_engine_state(engine: Engine, snapshot: Snapshot) -> None:
    """Restore everything in `snapshot` except the states of the components."""
    engine.initial_state = InitialState(snapshot.beginning.states, snapshot.beginning.order)
    engine.initial_state.owners = _get_unlinked_graph(engine).owners
    _restore_position(engine, snapshot.tick, snapshot.history, snapshot.done, snapshot.order, snapshot.grid)


def reset_engine(engine: Engine) -> None:
    """Restore the initial state, at tick 0."""
    graph, initial_state = _get_unlinked_graph(engine), engine.initial_state
    states = {}
    for name, state in initial_state.get_states(graph).items():
        if isinstance(state, StateError):
            raise StateError(f"can't reset to tick 0: {state}")
        states[name] = state
    restore_states(graph, states)
    grid = engine.clock.timing.grid and TimeGrid(engine.clock.timing.grid.segments[:1])
    order = initial_state.order and (initial_state.order, np.arange(len(graph.members)))
    _restore_position(engine, 0, {}, frozenset(), order, grid)


def _get_unlinked_graph(engine: Engine) -> FlatGraph:
    """Return the graph without linking it, since the restore may undo an edit that makes linking fail."""
    return engine.linked.graph if engine.linked.graph.is_current() else FlatGraph(engine.network)


def _restore_position(
    engine: Engine, tick: int, history: dict[str, Array], done: frozenset[Stage], order: Any, grid: TimeGrid | None
) -> None:
    engine.clock.tick, engine.clock.timing.grid = tick, grid
    engine.aborted_tick = None
    engine.completed_stages.clear()
    engine.completed_stages.update(done)
    if order and engine.random_order_state:
        engine.random_order_state.rng.bit_generator.state, engine.random_order_state.order = order
    time_step = engine.linked.time_step
    if engine.linked.is_current() and time_step.grid == grid and not time_step.has_changed():
        engine.linked.delays.restore_history(history)
        engine.linked.range_checks.mark_stale()
    else:
        for _, _, component in _get_unlinked_graph(engine).iter_components():
            for value in get_raw_fields(component).values():
                if isinstance(value, Fields):
                    value.clear_previous_targets()
        engine.link_network(history)
