"""Splits a long run into segments, and writes checkpoints and flushes the streamed trace between them."""

import math
import os
import time
from collections.abc import Callable
from pathlib import Path

from neurosim.core.runtime.engine import Engine
from neurosim.core.runtime.run import create_interrupt_error, estimate_chunk_size
from neurosim.core.util.atomic_write import sync_directory, sync_file
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.interrupts import intercept_interrupt
from neurosim.core.util.progress import ProgressBar
from neurosim.core.util.validation import validate_float, validate_int

_SEGMENT_SECONDS = 0.5
_FLUSH_SECONDS = 5.0
_DEFAULT_CHECKPOINT_SECONDS = 300.0


class PeriodicCheckpointer:
    """Implements the options ``checkpoint``, ``checkpoint_every`` and ``checkpoint_seconds`` of a run.

    Attributes
    ----------
    path
        The checkpoint's path, or None if the run only streams a trace.
    is_resuming
        Whether the file holds the current tick, so that rows recorded after that tick are about to be recomputed.
    """

    def __init__(
        self, engine: Engine, path: str | os.PathLike[str] | None, every: int | None, seconds: float | None
    ) -> None:
        if path is None and (every is not None or seconds is not None):
            raise BadValueError(
                "checkpoint_every and checkpoint_seconds require a checkpoint path, as in checkpoint='run.npz', "
                "but checkpoint is None"
            )
        self._clock = clock = engine.clock
        self.path = None if path is None else Path(path).absolute()
        self._interval_ticks = None if every is None else validate_int("checkpoint_every", every, 1)
        if seconds is None:
            self._interval_seconds = _DEFAULT_CHECKPOINT_SECONDS if every is None else math.inf
        else:
            self._interval_seconds = validate_float("checkpoint_seconds", seconds, 0, exclude_low=True)
        saved_tick = engine.checkpoint_backend.read_saved_tick(self.path) if self.path and self.path.exists() else -1
        if saved_tick > clock.tick:
            raise BadValueError(
                f"{path} holds tick {saved_tick}, which a run from tick {clock.tick} would overwrite. "
                "Load it to resume, or delete it to restart."
            )
        self.is_resuming = saved_tick == clock.tick
        self._has_checkpoint = saved_tick >= 0
        self._is_interrupted = False

    def run_until(
        self,
        end_tick: float,
        advance_to: Callable[[float], None],
        flush_trace: Callable[[], None],
        save_checkpoint: Callable[[Path], None],
        progress: bool | None,
    ) -> None:
        def commit_state() -> None:
            flush_trace()  # First, so that the trace never has a gap before the checkpoint.
            if self.path:
                save_checkpoint(self.path)

        def request_stop() -> None:
            self._is_interrupted = self._clock.halt = True

        # The first Ctrl-C ends the run at a tick boundary, with a checkpoint. Any KeyboardInterrupt that is raised
        # in this block may come from the middle of a step, so it must not cause one.
        with intercept_interrupt(request_stop):
            commit_state()  # A model that can't be saved fails at the start, and not hours into the run.
            if self.path and not self._has_checkpoint:  # save() syncs to the disk only if it replaces a file.
                sync_file(self.path)
                sync_directory(self.path.parent)
            self._run_segments(end_tick, advance_to, flush_trace, commit_state, progress)
        if self._is_interrupted:
            raise create_interrupt_error(self._clock.tick)

    def _run_segments(
        self,
        end_tick: float,
        advance_to: Callable[[float], None],
        flush_trace: Callable[[], None],
        commit_state: Callable[[], None],
        progress: bool | None,
    ) -> None:
        clock, interval, segment_ticks = self._clock, self._interval_ticks, 1
        target_seconds = min(_SEGMENT_SECONDS, self._interval_seconds)
        is_finished = clock.tick >= end_tick or self._is_interrupted
        commit_time = flush_time = time.monotonic()
        with ProgressBar("ticks", None if end_tick == math.inf else int(end_tick) - clock.tick, progress) as bar:
            while not is_finished:
                start_tick, start_time = clock.tick, time.monotonic()
                checkpoint_tick = math.inf if interval is None else (start_tick // interval + 1) * interval
                stop_tick = min(end_tick, checkpoint_tick, start_tick + segment_ticks)
                if not self._is_interrupted:
                    advance_to(stop_tick)
                now, tick_count = time.monotonic(), clock.tick - start_tick
                segment_ticks = estimate_chunk_size(segment_ticks, tick_count, now - start_time, target_seconds)
                bar.advance(tick_count)
                is_finished = self._is_interrupted or clock.halt or clock.tick < stop_tick or clock.tick >= end_tick
                if is_finished or clock.tick == checkpoint_tick or now >= commit_time + self._interval_seconds:
                    commit_state()
                    commit_time = flush_time = time.monotonic()
                elif now >= flush_time + _FLUSH_SECONDS:
                    flush_trace()
                    flush_time = time.monotonic()
