"""The harness in which `check_component` runs a component."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Role
from neurosim.core.model.component import Component, get_port_names, get_raw_fields
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.runtime.state.comparison import find_differences
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import BadValueError, InvalidTypeError, NeurosimError
from neurosim.core.util.type_aliases import Array

Factory = Callable[[], Component | Network]


class BrokenLaw(NeurosimError, AssertionError):
    """A component fails one of the checks of `check_component`, which `law` names."""

    def __init__(self, law: str, finding: str) -> None:
        super().__init__(law, finding)
        self.law = law

    def __str__(self) -> str:
        return ": ".join(self.args)


class ComponentHarness:
    """Creates identical instances of a component, and runs each on the same inputs.

    Attributes
    ----------
    rows
        Maps an input's path to its external values, with a row per tick.
    """

    def __init__(
        self, factory: Factory, inputs: Mapping[str, ArrayLike | None], ticks: int | None, rng: np.random.Generator
    ) -> None:
        if not callable(factory):
            raise InvalidTypeError("check_component takes a factory function for the component, as in lambda: Leaky(8)")
        self.factory, self.rng, self.prefix = factory, rng, ""
        network, second_network = self._create_network(), self._create_network()
        if not len(network):
            raise BadValueError("the factory returned an empty network, so there is nothing to check")
        if any(network[name] is second_network[name] for name in network if name in second_network):
            raise BadValueError("the factory must return a new component at each call")
        inputs_by_path = {self.prefix + path: rows for path, rows in inputs.items()}
        shapes = {path: network.port(path, Role.INPUT).array.shape for path in inputs_by_path}
        fed_rows = {path: np.asarray(rows) for path, rows in inputs_by_path.items() if rows is not None}
        self.ticks = ticks or min((len(rows) for rows in fed_rows.values() if rows.ndim), default=12)
        if short_paths := [path for path, rows in fed_rows.items() if rows.ndim and len(rows) < max(self.ticks, 2)]:
            raise BadValueError(
                f"inputs needs a row for each of {max(self.ticks, 2)} ticks; {short_paths[0]} has fewer"
            )
        self.rows = {p: r if r.ndim else np.full((self.ticks, *shapes[p]), r) for p, r in fed_rows.items()}
        self.connected = {connection.target for connection in network.connections}
        for name in network:
            for port in get_port_names(network[name], Role.INPUT):
                path, array = f"{name}.{port}", get_raw_fields(network[name])[port]
                is_count = array.dtype.kind in "iu" and not array.ndim
                if path not in inputs_by_path and path not in self.connected and array.size and not is_count:
                    self.rows[path] = self._sample_inputs(array)

    def _sample_inputs(self, port: Array) -> Array:
        shape = self.ticks, *port.shape
        rows = self.rng.normal(size=shape) if port.dtype.kind in "fc" else self.rng.random(shape) < 0.3
        return rows.astype(port.dtype)

    def _create_network(self) -> Network:
        instance = self.factory()
        if isinstance(instance, Network):
            return instance
        if not isinstance(instance, Component):
            raise InvalidTypeError(f"the factory must return a Component or a Network, not {type(instance).__name__}")
        network, self.prefix = Network(), f"{type(instance).__name__}."
        network.add(type(instance).__name__, instance)
        return network

    def create_scheduler(self, *, compiled: bool = True) -> Scheduler:
        return Scheduler(self._create_network(), compiled=compiled)

    def run(self, sim: Scheduler, stop: int | None = None, **options: Any) -> Snapshot:
        """Run until the tick `stop`, by default the last."""
        stop = self.ticks if stop is None else stop
        inputs = {path: rows[sim.tick : stop] for path, rows in self.rows.items()}
        sim.run(stop - sim.tick, inputs=inputs, progress=False, **options)
        return sim.snapshot()

    def write_current_inputs(self, sim: Scheduler) -> None:
        """Write this tick's row to the unconnected inputs, for stepping stage by stage."""
        for path, rows in self.rows.items():
            if path not in self.connected:
                port = sim.network.port(path, Role.INPUT).array
                port[...] = rows[sim.tick].reshape(port.shape)


def assert_snapshots_equal(law: str, first: Snapshot, second: Snapshot, message: str, tolerance: float = 0.0) -> None:
    if difference := next(find_differences(first, second, tolerance, tolerance), None):
        raise BrokenLaw(law, f"{message}\n  At tick {first.tick}, {difference}")
