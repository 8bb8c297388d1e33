"""Values that are derived from fields, such as the norm of a weight matrix, computed inside the compiled loop."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import is_option, kernel
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.topology import Port
from neurosim.core.link.dispatch_table import call_op
from neurosim.core.model.annotations import Unchecked
from neurosim.core.model.binding import get_array_reference
from neurosim.core.model.component import Component, get_raw_fields
from neurosim.core.model.field_references import ArrayReferenceList
from neurosim.core.model.storage import to_numeric_array
from neurosim.core.ops.clock import Clock
from neurosim.core.ops.delay import concatenate
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.recording.recorder import Recorder, RecordingSchedule
from neurosim.core.runtime.recording.variables import RecordedVariable
from neurosim.core.util.errors import BadValueError, CompileError, InvalidTypeError
from neurosim.core.util.type_aliases import Array


class DerivedValue(NamedTuple):
    """`function` of the fields at `paths`. It receives a pattern's matches stacked, and a sparse matrix's entries."""

    function: Callable[..., Any]
    paths: tuple[str, ...]

    @property
    def label(self) -> str:
        name = getattr(self.function, "__name__", "<lambda>").replace("<lambda>", "f")
        return f"{name}({', '.join(self.paths)})" if name.isidentifier() else name

    def copy_for_recompilation(self) -> DerivedValue:
        """Return a copy with a new function object, since compiled code freezes globals and closure variables."""
        if type(old := self.function) is not types.FunctionType:
            return self
        new = types.FunctionType(old.__code__, old.__globals__, old.__name__, old.__defaults__, old.__closure__)
        new.__kwdefaults__, new.__dict__ = old.__kwdefaults__, old.__dict__
        return self._replace(function=new)

    def compute_value(self, graph: FlatGraph) -> Array:
        """Call the function in Python, on the current values of the fields."""
        result = self.function(*(copy_field_values(graph, path)[()] for path in self.paths))
        if (values := to_numeric_array(result, allow_sequences=False)) is None:
            raise InvalidTypeError(f"the function must return a number or an array, not {result!r:.60}")
        return values.astype(values.dtype if values.dtype.kind in "bc" else np.float64)


def build_derived_value(function: Callable[..., Any], paths: Iterable[str], graph: FlatGraph) -> DerivedValue:
    """Validate `function` and `paths` by evaluating them once."""
    if not callable(function) or not (paths := tuple(paths)):
        raise InvalidTypeError(
            "a quantity needs a function and the paths of its arguments, as in np.linalg.norm, 'a.x'"
        )
    derived = DerivedValue(function, paths)
    derived.compute_value(graph)
    return derived


def copy_field_values(graph: FlatGraph, path: str) -> Array:
    """Return a read-only copy of a field, or of all matches of a pattern."""
    variable = RecordedVariable(path, graph)
    values = variable.read_values().reshape(variable.shape)
    values.flags.writeable = False
    return values


@kernel(checked=False, fastmath=True)
def _compute_norm(values: Array) -> float:
    """Replaces ``np.linalg.norm``, whose compiled version costs a third of a small network's tick."""
    flat, total = values.flat, 0.0
    for i in range(values.size):
        real, imaginary = 1.0 * flat[i].real, 1.0 * flat[i].imag
        total += real * real + imaginary * imaginary
    return float(np.sqrt(total))


class _Arguments(Component, checked=False):
    """A linked list of arguments, since compiled code can build a heterogeneous tuple only one item at a time."""

    def __init__(self, variables: list[RecordedVariable]) -> None:
        variable = variables[0]
        self.sources = ArrayReferenceList(
            get_array_reference(port.component, port.field) for port in variable.ports.values()
        )
        self.form = "stack" if variable.labels else ("number", "vector", "array")[min(len(variable.shape), 2)]
        # For a single field, an empty array carries only the shape.
        self.stack = np.zeros(variable.shape if variable.labels else (*variable.shape, 0), variable.dtype)
        self.tail = _Arguments(variables[1:]) if variables[1:] else None

    def get_head(self) -> Any:
        if self.form == "number":
            return self.sources[0][0]
        if self.form == "vector":
            return self.sources[0]
        if self.form == "array":
            return self.sources[0].reshape(self.stack.shape[:-1])
        concatenate(self.sources, self.stack.reshape(-1))
        return self.stack

    def get_values(self) -> Any:
        if self.tail is None:
            return (self.get_head(),)
        return (self.get_head(),) + self.tail.get_values()  # noqa: RUF005


class Probe(Component):
    """Stores a derived value in `value`, at the ticks that are multiples of `every`."""

    value: Unchecked

    def __init__(self, clock: Clock, function: Callable[..., Any], value: Array, every: int) -> None:
        self.clock, self.function, self.value, self.every = clock, function, value, every
        self.form = "array" if value.ndim else "number"

    def bind_arguments(self, derived: DerivedValue, graph: FlatGraph) -> None:
        """Refer to the fields of `graph`. This must be repeated whenever the network is relinked."""
        self.arguments = _Arguments([RecordedVariable(path, graph) for path in derived.paths])

    def update_value(self, engine: Engine) -> None:
        """Call `store_value` from Python."""
        call_op(engine.compiler, self, "store_value")

    def run(self, _: int) -> None:
        if self.every == 1 or (self.clock.tick + 1) % self.every == 0:
            self.store_value()

    def store_value(self) -> None:
        if self.form == "number":
            self.value = self.function(*self.arguments.get_values())
        else:
            self.value[:] = self.function(*self.arguments.get_values())


class PythonProbe(Probe, compiled=False):
    """A probe for a function that numba can't compile."""

    def bind_arguments(self, derived: DerivedValue, graph: FlatGraph) -> None:
        self.derived, self.graph = derived, graph

    def update_value(self, engine: Engine) -> None:
        self.store_value()

    def store_value(self) -> None:
        value, stored = self.derived.compute_value(self.graph), get_raw_fields(self)["value"]
        if value.shape != stored.shape:
            raise BadValueError(f"a derived quantity must keep its shape, but {stored.shape} became {value.shape}")
        stored[...] = value


def build_probe(derived: DerivedValue, engine: Engine, every: int = 1, *, compiled: bool = True) -> Probe:
    """Return a probe that holds the current value. It is compiled if `compiled` is true and numba can compile it."""
    graph, value = engine.graph, derived.compute_value(engine.graph)
    if compiled and is_option(derived.function):
        function = _compute_norm if derived.function is np.linalg.norm else derived.function
        probe = Probe(engine.clock, function, value, every)
        probe.bind_arguments(derived, graph)
        try:
            probe.update_value(engine)
        except CompileError:
            pass
        else:
            return probe
    probe = PythonProbe(engine.clock, derived.function, value, every)
    probe.bind_arguments(derived, graph)
    return probe


class DerivedValueRecorder(Recorder):
    """Records fields, and those `names` that are keys of `definitions`."""

    def __init__(
        self,
        names: str | Iterable[str],
        schedule: RecordingSchedule,
        engine: Engine,
        definitions: Mapping[str, DerivedValue],
        bounded: bool,
    ) -> None:
        names = [names] if isinstance(names, str) or not isinstance(names, Iterable) else list(names)
        self._engine = engine
        self._derived_values = {n: definitions[n].copy_for_recompilation() for n in names if n in definitions}
        super().__init__(names, schedule, engine.graph, engine.clock, bounded=bounded)

    def _find_ports(self, name: str, graph: FlatGraph) -> dict[str, Port]:
        if (derived := self._derived_values.get(name)) is None:
            return super()._find_ports(name, graph)
        for path in derived.paths:
            graph.match_fields(path)  # Raises if an argument doesn't exist at this tick.
        if isinstance(probe := self._evaluators.get(name), Probe):
            probe.bind_arguments(derived, graph)
        else:
            self._evaluators[name] = build_probe(derived, self._engine, self.ticks.every)
        return {name: Port(name, self._evaluators[name], "value")}


class ReplayRecorder(DerivedValueRecorder):
    """Records a replay, in which a field may first appear after the start."""

    allows_late_fields = True
