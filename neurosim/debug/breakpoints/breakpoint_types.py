"""Breakpoints at a tick, before a stage and on a condition, and the result of a run."""

from __future__ import annotations

import dataclasses
import functools
import inspect
import weakref
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.link.plan import Stage
from neurosim.core.model.component import Component
from neurosim.core.ops.clock import Clock
from neurosim.core.util.errors import BadValueError, InvalidTypeError

if TYPE_CHECKING:
    import xarray


class Breakpoint:
    """A condition on which `Debugger.run` stops, as returned by `break_at`, `break_when` and `watch`.

    Attributes
    ----------
    text : str
        A description of the condition.
    number : int
        The identifier that `Debugger.clear` accepts.
    enabled : bool
        While it is False, the breakpoint is ignored.
    hits : int
        The number of times that it has stopped a run.
    """

    def __init__(self, text: str) -> None:
        self.text = text
        self.number = 0
        self.enabled = True
        self.hits = 0

    def __repr__(self) -> str:
        notes = [f"hit {self.hits}×"] * bool(self.hits) + ["disabled"] * (not self.enabled)
        return f"{self.number}: {self.text}" + (f" ({', '.join(notes)})" if notes else "")


class BaseBreakpoint(Breakpoint):
    """The interface through which `BreakpointSet` evaluates a breakpoint. It is not part of the public API.

    Attributes
    ----------
    handles_non_finite
        Whether a hit stops the run in place of a `NonFiniteError` of the same tick.
    """

    handles_non_finite = False

    def prepare_ops(self) -> list[Component]:
        """Return the operations to run at the end of each tick."""
        return []

    def is_hit(self, tick: int) -> bool:
        """Return whether the run must stop, now that it has reached `tick`."""
        return False

    def clear_hit(self) -> None:
        """Discard a hit of an earlier run."""

    def describe_hit(self) -> str:
        return f"{self.number}: {self.text}"


class TickBreakpoint(BaseBreakpoint):
    def __init__(self, tick: int) -> None:
        super().__init__(f"at tick {tick}")
        self.tick = tick

    def is_hit(self, tick: int) -> bool:
        return tick == self.tick


class StageBreakpoint(BaseBreakpoint):
    def __init__(self, stage: Stage, condition: Callable[[], Any] | None, label: str) -> None:
        super().__init__(f"before {stage}" + (f" if {label}" if condition else ""))
        self.stage, self.condition = stage, condition

    def is_hit_before(self, stage: Stage) -> bool:
        return stage == self.stage and (self.condition is None or _evaluate_condition(self.condition))


def bind_predicate(predicate: Callable[..., Any], debugger: object) -> tuple[Callable[[], Any], str]:
    """Return `predicate` as a function without arguments, and its label. It may take `debugger` as its argument."""
    if not callable(predicate):
        raise InvalidTypeError(f"a condition is a function, as in lambda d: d['a.x'][0] > 1, not {predicate!r:.40}")
    label = getattr(predicate, "__name__", "<lambda>").replace("<lambda>", "the condition holds")
    try:
        inspect.signature(predicate).bind()
    except TypeError:
        return functools.partial(predicate, weakref.proxy(debugger)), label
    return predicate, label


def _evaluate_condition(condition: Callable[[], Any]) -> bool:
    if isinstance(result := condition(), np.ndarray) and result.size != 1:
        raise BadValueError(f"the condition returned an array of shape {result.shape}; reduce it with .any() or .all()")
    return bool(result)


class _PredicateOp(Component, compiled=False):
    """Halts the run if `condition` is true or raises. An error is stored, so that the tick still ends."""

    def __init__(self, clock: Clock, condition: Callable[[], Any]) -> None:
        self.clock, self.condition = clock, condition
        #: None for each hit, or the error that the condition raised.
        self.results: list[Exception | None] = []

    def run(self, _: int) -> None:
        self.clock.tick += 1  # The condition must see the tick that the state belongs to.
        try:
            if _evaluate_condition(self.condition):
                self.results.append(None)
        except Exception as error:
            self.results.append(error)
        finally:
            self.clock.tick -= 1
        self.clock.halt |= bool(self.results)


class ConditionalBreakpoint(BaseBreakpoint):
    def __init__(self, clock: Clock, condition: Callable[[], Any], label: str) -> None:
        super().__init__(f"when {label}")
        self._op = _PredicateOp(clock, condition)

    def prepare_ops(self) -> list[Component]:
        return [self._op]

    def clear_hit(self) -> None:
        self._op.results = []

    def is_hit(self, tick: int) -> bool:
        results = self._op.results
        if results and (error := results[-1]):
            error.add_note(f"This happened in breakpoint {self.number}, at tick {tick}.")
            raise error
        return bool(results)


@dataclasses.dataclass(frozen=True, repr=False)
class Stop:
    """The result of `Debugger.run`.

    Attributes
    ----------
    tick : int
        The number of ticks completed when the run ended.
    breakpoints : tuple of Breakpoint
        The breakpoints that stopped the run. It is empty if the run reached its end.
    reason : str
        A description of their hits.
    trace : xarray.Dataset or None
        What the run recorded, if it was given `record`.
    """

    tick: int
    breakpoints: tuple[Breakpoint, ...]
    reason: str
    trace: xarray.Dataset | None = None

    def __repr__(self) -> str:
        return f"Stopped at tick {self.tick}" + (f" by breakpoint {self.reason}" if self.reason else "")
