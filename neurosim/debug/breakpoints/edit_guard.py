"""Detects a breakpoint condition that edits the network directly, which a replay would otherwise miss."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.state.buffer import StateBuffer
from neurosim.core.runtime.state.inventory import StateInventory
from neurosim.core.util.errors import NeurosimError, StateError
from neurosim.debug.history.timeline import Timeline


class ConditionEditError(StateError):
    """A breakpoint condition has changed the state or the topology."""


class EditGuard:
    """Calls `condition`, and raises if the network differs afterwards."""

    def __init__(self, engine: Engine, condition: Callable[[], Any]) -> None:
        self._engine, self._condition = engine, condition
        self._buffer: StateBuffer | None = None

    def __call__(self) -> Any:
        linked = self._engine.linked
        if self._buffer is None or self._buffer.linked is not linked:
            self._buffer = StateBuffer(StateInventory(linked))
        saved = self._buffer.save_state()
        try:
            return self._condition()
        finally:
            if not (self._engine.linked is linked and linked.is_current() and self._buffer.matches_state(saved)):
                raise ConditionEditError(
                    "a breakpoint's condition changed the network, but it may only read. The run has stopped, and the "
                    "change is kept in the history as an edit. Make such changes between runs."
                )


@contextlib.contextmanager
def guard_conditions(timeline: Timeline) -> Iterator[None]:
    """Enclose a run that calls conditions. An edit by one is added to the history, so that replays stay exact."""
    timeline.is_checking_breakpoints = True
    try:
        yield
    except ConditionEditError:
        with contextlib.suppress(NeurosimError):  # The edit may have left a network that can't be linked.
            timeline.record_edit()
        raise
    finally:
        timeline.is_checking_breakpoints = False
