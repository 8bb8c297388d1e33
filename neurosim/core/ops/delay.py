"""Delay lines: ring buffers with the recent values of the outputs that delayed connections read."""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from neurosim.core.compiler import kernel
from neurosim.core.graph.connection import Connection
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.topology import Port
from neurosim.core.model.annotations import Constant, Role, Unchecked
from neurosim.core.model.binding import WORD_BYTES, get_array_reference
from neurosim.core.model.component import Component
from neurosim.core.model.field_references import ArrayReference, ArrayReferenceList
from neurosim.core.ops.clock import Clock
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array

#: The suffix of a history's key for the value that a clamp left at the end of the last tick.
HELD_SUFFIX = "/held"
#: The element count from which a multithreaded copy is faster.
_MIN_PARALLEL_COPY_SIZE = 2**17


@kernel(checked=False, inline=True)
def concatenate(sources: ArrayReferenceList, out: Array) -> None:
    offset = np.uintp(0)
    for k in range(len(sources)):
        source = sources[k]
        if len(source) == 1:
            out[offset] = source[0]
        else:
            for i in range(np.uintp(len(source))):
                out[offset + i] = source[i]
        offset += np.uintp(len(source))


@kernel(checked=False)
def _concatenate_long(sources: ArrayReferenceList, out: Array) -> None:
    offset = 0
    for k in range(len(sources)):
        out[offset : offset + len(sources[k])] = sources[k]  # An array expression, which uses threads.
        offset += len(sources[k])


def select_concatenation_kernel(sources: list[ArrayReference]) -> Callable[[ArrayReferenceList, Array], None]:
    """Return the faster kernel for concatenating `sources`."""
    return _concatenate_long if any(source.size >= _MIN_PARALLEL_COPY_SIZE for source in sources) else concatenate


class DelayLine(Component, checked=False):
    """A ring buffer whose rows each hold several concatenated outputs. A tick begins by pushing their current values.

    ``taps[k]`` is the address of the row for ``delays[k]``, so the address of ``taps[k]`` is a reader's array handle.
    While `has_held` is set, the next push takes the elements that `is_held` marks from `held` instead.
    """

    delays: Constant
    values: Unchecked
    held: Unchecked

    def __init__(self, clock: Clock, sources: list[ArrayReference], delays: list[int], holds_events: bool) -> None:
        self.holds_events = holds_events
        self.clock = clock
        self.sources = ArrayReferenceList(sources)
        self.concatenate = select_concatenation_kernel(sources)
        shape, dtype = (max(delays), sum(source.size for source in sources)), self.sources.dtype
        check_available_memory(
            f"a delay of {shape[0]} ticks", 2 * shape[0] * shape[1] * dtype.itemsize, "Shorten the delay."
        )
        self.values = np.zeros(shape, dtype)
        self.delays, self.taps, self.head = np.array(delays), np.zeros(len(delays), np.intp), 0
        self.held, self.is_held, self.has_held = np.zeros(shape[1], dtype), np.zeros(shape[1], bool), False

    def run(self, _: int) -> None:
        depth = len(self.values)
        self.head = self.head + 1 if self.head + 1 < depth else 0
        self.concatenate(self.sources, self.values[self.head])
        if self.has_held:
            for i in range(len(self.held)):
                if self.is_held[i]:
                    self.values[self.head, i], self.is_held[i] = self.held[i], False
            self.has_held = False
        # Before the first tick, every source except an event is defined to have had its initial value.
        if self.clock.tick == 0 and not self.holds_events:
            for row in range(depth):
                self.concatenate(self.sources, self.values[row])
        self.update_read_pointers()

    def update_read_pointers(self) -> None:
        for k in range(len(self.delays)):
            row = self.head + 1 - self.delays[k]
            self.taps[k] = self.values[row].ctypes.data  # A negative index wraps around the ring.


class _Location(NamedTuple):
    """The columns of a delay line that hold the past values of the output `port`."""

    line_index: int
    offset: int
    port: Port
    shape: tuple[int, ...]


class DelayLines:
    """The delay lines of one graph. Outputs of equal dtype and depth share a line, which keeps the op count low.

    Attributes
    ----------
    tap_rows
        By line index and delay, the full row of that line at that delay.
    """

    def __init__(self, graph: FlatGraph, clock: Clock) -> None:
        delays: dict[str, set[int]] = defaultdict(set)
        sources: dict[int, list[str]] = defaultdict(list)
        for connection in graph.connections:
            sources[connection.delay].append(connection.source)
        for connection in graph.windowed_connections:
            sources[connection.delay + graph.get_window(connection) - 1].append(connection.source)
        for delay, paths in sources.items():
            for path in dict.fromkeys(paths) if delay else ():
                delays[path].add(delay)
        groups: dict[Any, dict[str, Port]] = defaultdict(dict)
        for path, used_delays in delays.items():
            port = graph.network.port(path, Role.OUTPUT)
            groups[port.array.dtype, max(used_delays), graph.is_event(path)][path] = port
        self.lines: list[DelayLine] = []
        self._locations: dict[str, _Location] = {}
        self.tap_rows: dict[tuple[int, int], ArrayReference] = {}
        for line_index, ((_, _, holds_events), group) in enumerate(groups.items()):
            used_delays = set().union(*(delays[path] for path in group))
            references = [get_array_reference(port.component, port.field) for port in group.values()]
            line = DelayLine(clock, references, sorted(used_delays), holds_events)
            self.lines.append(line)
            for k, delay in enumerate(sorted(used_delays)):
                handle = line.taps.ctypes.data + WORD_BYTES * k
                self.tap_rows[line_index, delay] = ArrayReference(
                    handle, 0, line.values.shape[1], line.values.dtype, line
                )
            offset = 0
            for path, port in group.items():
                self._locations[path] = _Location(line_index, offset, port, port.array.shape)
                offset += port.array.size

    def find_common_rows(self, incoming: dict[str, list[Connection]]) -> dict[str, tuple[tuple[int, int], list[int]]]:
        """For each input whose sources are all in one of `tap_rows`, return that row's key and their offsets in it."""
        # In a large graph each lookup is a cache miss. One tight pass over all sources lets the misses overlap.
        sources = [connection.source for connections in incoming.values() for connection in connections]
        location_indices = {path: i for i, path in enumerate(self._locations)}
        indices = np.fromiter(map(location_indices.get, sources, itertools.repeat(-1)), np.intp, len(sources))
        line_offset_pairs = np.array([*(location[:2] for location in self._locations.values()), (-1, 0)])
        lines, offsets = line_offset_pairs[indices].T.tolist()
        common_rows, end = {}, 0
        for path, connections in incoming.items():
            start, end = end, end + len(connections)
            keys = {(line, c.delay) for line, c in zip(lines[start:end], connections, strict=True)}
            if len(keys) == 1 and (key := keys.pop()) in self.tap_rows:
                common_rows[path] = key, offsets[start:end]
        return common_rows

    def get_tap(self, path: str, delay: int) -> ArrayReference:
        line_index, offset, port, _ = self._locations[path]
        return self.tap_rows[line_index, delay]._replace(offset=offset, size=port.array.size)

    def get_line_and_offset(self, path: str) -> tuple[DelayLine, int]:
        """Return the line that holds the past values of the output at `path`, and the index of its first column."""
        line_index, offset, _, _ = self._locations[path]
        return self.lines[line_index], offset

    def hold_value(self, path: str, value: Array) -> None:
        """Make the next tick push `value` for the output at `path`, unless a value is already held for it."""
        if path in self._locations and not self._find_held_value(path):
            line_index, offset, _, _ = self._locations[path]
            line, columns = self.lines[line_index], slice(offset, offset + value.size)
            line.held[columns], line.is_held[columns], line.has_held = value.ravel(), True, True

    def _find_held_value(self, path: str) -> dict[str, Array]:
        line_index, offset, _, shape = self._locations[path]
        line, columns = self.lines[line_index], slice(offset, offset + math.prod(shape))
        return {path + HELD_SUFFIX: line.held[columns].reshape(1, *shape).copy()} if line.is_held[columns].any() else {}

    def copy_history(self) -> dict[str, Array]:
        """Return the pushed values of each output, latest first, and any held value under ``path + HELD_SUFFIX``."""
        rows = [line.values[line.head - np.arange(len(line.values))] for line in self.lines]
        history = {
            path: rows[line_index][:, offset : offset + int(np.prod(shape))].reshape(len(rows[line_index]), *shape)
            for path, (line_index, offset, _, shape) in self._locations.items()
        }
        for path in self._locations if any(line.has_held for line in self.lines) else ():
            history |= self._find_held_value(path)
        return history

    def restore_history(self, history: dict[str, Array]) -> None:
        """Load `history`. If it is too short, pad it with its oldest value, or with zeros for an event output."""
        values = [line.values for line in self.lines]
        for path, (line_index, offset, port, shape) in self._locations.items():
            past_values = history.get(path)
            past_values = past_values if past_values is not None and past_values.shape[1:] == shape else None
            if self.lines[line_index].holds_events:
                past_values = np.concatenate(
                    [*([] if past_values is None else [past_values]), np.zeros_like(port.array)[None]]
                )
            elif past_values is None:
                past_values = port.array[None]
            ages = np.arange(len(values[line_index]))
            rows = past_values[np.minimum(ages, len(past_values) - 1)]
            values[line_index][-ages, offset : offset + port.array.size] = rows.reshape(len(ages), port.array.size)
        for line in self.lines:
            line.head, line.has_held, line.is_held[:] = 0, False, False
            line.update_read_pointers()
        for path, (*_, shape) in self._locations.items():
            if (held := history.get(path + HELD_SUFFIX)) is not None and held.shape == (1, *shape):
                self.hold_value(path, held)
