"""Networks as explicit graphs of components, stepped by a compiled scheduler."""

import importlib
from typing import TYPE_CHECKING, Any

from neurosim.core.compiler import elementwise, kernel, spread, thread_count
from neurosim.core.compiler.threads.limits import threads
from neurosim.core.graph.network import Network
from neurosim.core.io.checkpoint import load, save
from neurosim.core.model.annotations import (
    Constant,
    Event,
    Fraction,
    Input,
    Neighbours,
    NonNegative,
    Output,
    Positive,
    Range,
    Unchecked,
)
from neurosim.core.model.binding import compiled
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import Fields
from neurosim.core.numerics.time_grid import round_to_ticks
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import CompileError, CycleError, NeedsRoom, NeurosimError, NonFiniteError, SweepError

if TYPE_CHECKING:
    from neurosim.debug import Debugger
    from neurosim.lab.sweeps import sweep

__version__ = "0.1.0"

__all__ = [
    "CompileError",
    "Component",
    "Constant",
    "CycleError",
    "Debugger",
    "Event",
    "Fields",
    "Fraction",
    "Input",
    "NeedsRoom",
    "Neighbours",
    "Network",
    "NeurosimError",
    "NonFiniteError",
    "NonNegative",
    "Output",
    "Positive",
    "Range",
    "Scheduler",
    "Snapshot",
    "SweepError",
    "Unchecked",
    "compiled",
    "elementwise",
    "kernel",
    "load",
    "round_to_ticks",
    "save",
    "spread",
    "sweep",
    "thread_count",
    "threads",
]

#: Names whose modules are imported on first use, so that importing neurosim stays quick.
_LAZY = {"Debugger": "neurosim.debug", "sweep": "neurosim.lab.sweeps"}


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(_LAZY[name]), name)
