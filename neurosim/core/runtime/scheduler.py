"""The object that steps a network."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from numpy.typing import ArrayLike

from neurosim.core.graph.network import Network
from neurosim.core.link.input_signals import resolve_tick_count, validate_signals
from neurosim.core.link.plan import Plan, Stage
from neurosim.core.model.annotations import Role
from neurosim.core.numerics.time_grid import TimeGrid
from neurosim.core.ops.timing import Timing
from neurosim.core.runtime import snapshots
from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.periodic_checkpoint import PeriodicCheckpointer
from neurosim.core.runtime.recording.recorder import Recorder, RecordingSchedule
from neurosim.core.runtime.run import Run
from neurosim.core.runtime.state.snapshot import Snapshot
from neurosim.core.util.errors import BadValueError, FileError, InvalidTypeError, format_count
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import lookup_option, spawn_generator, validate_float, validate_int

if TYPE_CHECKING:
    import xarray


def _create_recorder(
    names: str | Iterable[str],
    ticks: RecordingSchedule,
    engine: Engine,
    store_path: str | os.PathLike[str] | None,
    checkpointer: PeriodicCheckpointer | None,
    *,
    is_bounded: bool,
) -> Recorder:
    if store_path is None or checkpointer is None:
        return Recorder(names, ticks, engine.graph, engine.clock, bounded=is_bounded)
    from neurosim.core.runtime.recording.zarr_recorder import ZarrRecorder  # Zarr is slow to import.

    is_resuming, is_durable = checkpointer.is_resuming, bool(checkpointer.path)
    return ZarrRecorder(
        names, ticks, engine.graph, engine.clock, store_path, is_resuming=is_resuming, is_durable=is_durable
    )


class Scheduler:
    """Steps a network in place: the components that you added hold the live state.

    A tick steps every component, then calls ``backward`` in reverse order, then ``learn``, and ends by checking the
    state for NaN and infinity and recording it.

    Parameters
    ----------
    network
        The network to step. It is not copied, and it can be edited between steps.
    compiled
        False runs the components' methods as plain Python, for ``pdb`` and ``print``.
    order
        "topological" steps each component after the sources of its undelayed connections. "random" steps them in a
        new random order each tick; each then reads current values, and cycles need no delay.
    rng
        A seed or generator for the random order. It requires ``order="random"``.
    dt
        The length of a tick, in the components' unit of time. A component that was added with ``every=k`` takes steps
        of k·dt. By default it is what the components' own ``dt`` fields imply, or else 0.1 if there is a built-in
        component that needs one.
    """

    engine: Engine
    _partial_trace: xarray.Dataset | None = None

    def __init__(
        self,
        network: Network,
        *,
        compiled: bool = True,
        order: Literal["topological", "random"] = "topological",
        rng: Seed = None,
        dt: float | None = None,
    ) -> None:
        if not isinstance(network, Network):
            raise InvalidTypeError(
                f"Scheduler takes a Network, not {type(network).__name__}; add components to one first"
            )
        is_random = lookup_option("order", order, {"topological": False, "random": True})
        if rng is not None and not is_random:
            raise BadValueError(
                f"rng requires order='random', but order={order!r}; a stochastic component takes its own rng"
            )
        timing = Timing(None if dt is None else validate_float("dt", dt, 0, exclude_low=True))
        self.engine = Engine(network, not compiled, spawn_generator(rng) if is_random else None, timing)

    @functools.cached_property
    def _stepper(self) -> Run:
        """The run that all calls of `step` and `step_stage` share."""
        return Run(self.engine)

    @property
    def network(self) -> Network:
        """The live network, which can be edited between steps."""
        return self.engine.network

    @property
    def tick(self) -> int:
        """The number of ticks completed."""
        return self.engine.clock.tick

    @property
    def dt(self) -> float | None:
        """The length of a tick, or None if neither the scheduler nor any component has a time step."""
        grid = self._get_grid()
        return grid.dt if grid else None

    @property
    def time(self) -> float | None:
        """The total length of the completed ticks, or None if `dt` is."""
        grid = self._get_grid()
        return float(grid.to_times(self.tick)) if grid else None

    def _get_grid(self) -> TimeGrid | None:
        self.engine.ensure_linked()
        return self.engine.clock.timing.grid

    @property
    def schedule(self) -> Plan:
        """The stages of a tick, in execution order. Printing it lists them with their connections."""
        self.engine.ensure_linked()
        return self.engine.get_table().plan

    @property
    def partial_trace(self) -> xarray.Dataset | None:
        """The rows that the last run had recorded, if an error or Ctrl-C ended it early; otherwise None."""
        return self._partial_trace

    @overload
    def run(self, ticks: int | None = None, *, record: str | Iterable[str], **options: Any) -> xarray.Dataset: ...
    @overload
    def run(self, ticks: int | None = None, *, record: None = None, **options: Any) -> None: ...
    def run(  # type: ignore[misc]
        self,
        ticks: int | None = None,
        *,
        record: str | Iterable[str] | None = None,
        record_every: int = 1,
        record_at: ArrayLike | None = None,
        record_initial: bool = False,
        record_to: str | os.PathLike[str] | None = None,
        inputs: Mapping[str, ArrayLike] | None = None,
        clamp: Mapping[str, ArrayLike] | None = None,
        until: str | None = None,
        learn: bool = True,
        checkpoint: str | os.PathLike[str] | None = None,
        checkpoint_every: int | None = None,
        checkpoint_seconds: float | None = None,
        progress: bool | None = None,
    ) -> xarray.Dataset | None:
        """Advance by `ticks`, or by as many ticks as the signals have rows, and return the trace if there is one.

        Parameters
        ----------
        ticks
            The number of ticks. It is optional if `inputs` or `clamp` has a row per tick, or if `until` is given.
        record
            Paths of fields, such as ``"a.x"``. Each becomes a variable of shape (rows, ...), and a pattern such as
            ``"*.x"`` one of shape (rows, nodes, ...). The trace's ``tick`` coordinate is the value that `tick` had
            when the row was copied, and ``time`` that of `time`.
        record_every
            Record only when `tick` is a multiple of this number.
        record_at
            Record only at these values of `tick`, shape (rows,). It excludes `record_every`.
        record_initial
            Whether to also record the state before the first step.
        record_to
            The path of a Zarr store to stream the trace to, in constant memory. A later run can continue the store.
        inputs
            By the path of an input: an array of shape (ticks, ...) with a row per tick, or one number. It is added to
            the sum of the input's connections.
        clamp
            By the path of an output: an array of shape (ticks, ...) with a row per tick, or one value. It replaces
            what the step computed. An output that no step writes, such as that of a `ConstantSource`, is restored
            after the run.
        until
            The path of a field. The run ends after the first tick that leaves all of its elements true.
        learn
            False turns every component's ``learning`` off for this run.
        checkpoint
            The path to `save` to at the start, at the end, on Ctrl-C and periodically.
        checkpoint_every
            Save whenever `tick` is a multiple of this number.
        checkpoint_seconds
            The wall-clock time between checkpoints, in seconds. It defaults to 300 if `checkpoint_every` is None.
        progress
            Whether to show a progress bar. By default one appears when a run in a terminal or notebook takes long.
        """
        engine = self.engine
        fed = validate_signals(self.network, inputs, Role.INPUT)
        clamped = validate_signals(self.network, clamp, Role.OUTPUT)
        ticks = resolve_tick_count(None if ticks is None else validate_int("ticks", ticks), {**fed, **clamped})
        if ticks is None and until is None:
            raise BadValueError("run requires ticks, until, or inputs or clamp with a row per tick, but got none")
        end_tick = None if ticks is None else self.tick + ticks
        engine.prepare_run()
        checkpointer = recorder = None
        if (record_to, checkpoint, checkpoint_every, checkpoint_seconds) != (None, None, None, None):
            checkpointer = PeriodicCheckpointer(engine, checkpoint, checkpoint_every, checkpoint_seconds)
        if record is not None:
            record_ticks = RecordingSchedule(self.tick, end_tick, record_every, record_at, record_initial)
            recorder = _create_recorder(record, record_ticks, engine, record_to, checkpointer, is_bounded=until is None)
        elif record_every != 1 or record_at is not None or record_initial or record_to is not None:
            raise BadValueError(
                "record_every, record_at, record_initial and record_to require record, as in record=['a.x'], "
                "but record is None"
            )
        self._partial_trace = None
        try:
            run = Run(engine, fed, clamped, recorder, until)
            advance_to = functools.partial((engine.driver or Run).run_until, run, learn=learn)
            stop_tick = math.inf if end_tick is None else end_tick
            if checkpointer:
                flush_trace = recorder.flush if recorder else lambda: None
                advance_to = functools.partial(advance_to, progress=False)
                checkpointer.run_until(stop_tick, advance_to, flush_trace, self.save, progress)
            else:
                advance_to(stop_tick, progress=progress)
        except BaseException:
            with contextlib.suppress(FileError):  # The error being handled may itself be a full disk.
                self._partial_trace = recorder.to_dataset() if recorder else None
            raise
        return recorder.to_dataset() if recorder else None

    def step(self) -> None:
        """Advance by one tick, or finish the current one."""
        self.engine.prepare_run()
        (self.engine.driver or Run).step(self._stepper)

    def step_stage(self) -> Stage:
        """Run only `next_stage`, and return it."""
        self.engine.prepare_run()
        return (self.engine.driver or Run).step_stage(self._stepper)

    @property
    def next_stage(self) -> Stage:
        """The phase and component that will run next."""
        return next(self._stepper.program.iter_pending_stages())[0]

    def snapshot(self) -> Snapshot:
        """Return a copy of all state: fields, generators and delay lines."""
        return snapshots.take_snapshot(self.engine)

    def restore(self, snapshot: Snapshot) -> None:
        """Restore `snapshot`, which may be of this network or of one with the same components, at any tick."""
        snapshots.restore_snapshot(self.engine, snapshot)

    def reset(self) -> None:
        """Return to tick 0, with every field, weights and generators included, as it was before the first step."""
        snapshots.reset_engine(self.engine)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the network and all its state to the file `path`, from which `neurosim.load` continues bit for bit."""
        self.engine.checkpoint_backend.save(self, path)

    def __getstate__(self) -> tuple[Network, bool, Snapshot, Timing]:
        """The engine holds memory addresses, which are invalid in a copy, so the copy is linked again."""
        timing = dataclasses.replace(self.engine.clock.timing)
        return self.network, not self.engine.is_interpreted, self.snapshot(), timing

    def __setstate__(self, state: tuple[Network, bool, Snapshot, Timing]) -> None:
        network, compiled, snapshot, timing = state
        rng = spawn_generator(None) if snapshot.order else None
        self.engine = Engine(network, not compiled, rng, timing, snapshot.tick)
        self.restore(snapshot)

    def __repr__(self) -> str:
        mode = "plain Python" if self.engine.is_interpreted else "compiled"
        return f"Scheduler at tick {self.tick} ({format_count(len(self.network), 'component')}, {mode})"
