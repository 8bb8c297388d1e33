"""Immutable descriptions of a temporal memory's cells and segments, which later steps don't change."""

from __future__ import annotations

import dataclasses
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from neurosim.columns.dendrites import Dendrites
from neurosim.columns.permanence import MAX_LEVEL, to_level
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.type_aliases import Array
from neurosim.core.util.validation import validate_int

if TYPE_CHECKING:
    import networkx


class MemoryState(Protocol):
    """The attributes of a `TemporalMemory` that this module reads."""

    dendrites: Dendrites
    active_cells: Any
    winner_cells: Any
    predicted_active_cells: Any
    predictive_cells: Any
    activation_threshold: int
    matching_threshold: int
    connected_permanence: float

    @property
    def columns(self) -> int: ...

    @property
    def cells_per_column(self) -> int: ...


@dataclasses.dataclass(frozen=True)
class Segment:
    """A dendritic segment. `id` numbers the segments in order of creation, and is never reused.

    Attributes
    ----------
    synapses
        The permanence of the synapse from each source cell.
    active_sources, connected_sources
        The source cells that are active, and those of them whose synapse is connected.
    """

    id: int
    cell: int
    active: bool
    matching: bool
    synapses: dict[int, float] = dataclasses.field(repr=False)
    active_sources: tuple[int, ...] = dataclasses.field(repr=False)
    connected_sources: tuple[int, ...] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Cell:
    """A cell. It is `predicted` if it is active and was predictive in the previous step. `segments` is oldest first."""

    index: int
    column: int
    active: bool
    winner: bool
    predicted: bool
    predictive: bool
    segments: tuple[Segment, ...]


@dataclasses.dataclass(frozen=True, repr=False)
class Explanation:
    """`segments` are the cell's active segments or, if it has none, the one that is closest to `threshold`."""

    cell: Cell
    segments: tuple[Segment, ...]
    threshold: int

    def __repr__(self) -> str:
        summary = (
            f"Cell {self.cell.index} of column {self.cell.column} is {'not ' * (not self.cell.predictive)}predictive"
        )
        lines = [f"{summary}." if self.segments else f"{summary}: it has no segments."]
        for segment in self.segments:
            connected = segment.connected_sources
            unconnected_count = len(segment.active_sources) - len(connected)
            lines.append(
                f"Segment {segment.id} has {len(connected)} connected synapses from active cells and needs "
                f"{self.threshold}"
                + f"; {unconnected_count} more from active cells are too weak" * bool(unconnected_count)
                + f". They come from cells {', '.join(map(str, connected))}" * bool(connected)
                + "."
            )
        return "\n".join(lines)


def _validate_index(name: str, value: int, size: int) -> int:
    if (index := validate_int(name, value)) >= size:
        raise BadValueError(f"there is no {name} {index}; the indices run from 0 to {size - 1}")
    return index


def _inspect_segment(memory: MemoryState, slot: int) -> Segment:
    dendrites = memory.dendrites
    pairs = sorted(dendrites.synapses.get_row(slot).reshape(-1, 2).tolist())
    active_cells, connected_level = memory.active_cells, to_level(memory.connected_permanence)
    active = tuple(source for source, _ in pairs if active_cells[source])
    connected = tuple(source for source, level in pairs if active_cells[source] and level >= connected_level)
    return Segment(
        id=int(dendrites.segment_id[slot]),
        cell=int(dendrites.cell[slot]),
        active=len(connected) >= memory.activation_threshold,
        matching=len(active) >= memory.matching_threshold,
        synapses={source: level / MAX_LEVEL for source, level in pairs},
        active_sources=active,
        connected_sources=connected,
    )


def inspect_cell(memory: MemoryState, index: int) -> Cell:
    index, dendrites, segments = _validate_index("cell", index, len(memory.active_cells)), memory.dendrites, []
    slot = dendrites.newest_segment[index]
    for _ in range(dendrites.segment_counts[index]):
        segments.append(_inspect_segment(memory, slot))
        slot = dendrites.next_segment[slot]
    return Cell(
        index=index,
        column=index // memory.cells_per_column,
        active=bool(memory.active_cells[index]),
        winner=bool(memory.winner_cells[index]),
        predicted=bool(memory.predicted_active_cells[index]),
        predictive=bool(memory.predictive_cells[index]),
        segments=tuple(reversed(segments)),
    )


def inspect_column(memory: MemoryState, index: int) -> list[Cell]:
    first = _validate_index("column", index, memory.columns) * memory.cells_per_column
    return [inspect_cell(memory, first + offset) for offset in range(memory.cells_per_column)]


def explain_cell(memory: MemoryState, index: int) -> Explanation:
    cell = inspect_cell(memory, index)
    ranked = sorted(cell.segments, key=lambda s: (-len(s.connected_sources), -len(s.active_sources)))
    return Explanation(cell, tuple([s for s in ranked if s.active] or ranked[:1]), memory.activation_threshold)


def _list_synapses(memory: MemoryState) -> tuple[Array, Array, Array]:
    """The slot, the source and the level of every synapse."""
    synapses = memory.dendrites.synapses
    counts = synapses.length // 2
    slots = np.repeat(np.arange(len(counts)), counts)
    offsets = synapses.start[slots] + 2 * (np.arange(len(slots)) - (np.cumsum(counts) - counts)[slots])
    return slots, synapses.items[offsets], synapses.items[offsets + 1]


def to_networkx(memory: MemoryState, connected_only: bool) -> networkx.MultiDiGraph:
    import networkx

    slots, sources, levels = _list_synapses(memory)
    is_included = levels >= (to_level(memory.connected_permanence) if connected_only else 0)
    check_available_memory(
        f"A graph of {is_included.sum():,} synapses", 800 * is_included.sum(), "Inspect single cells with cell()."
    )
    sources, slots = sources[is_included], slots[is_included]
    target_cells, ids = memory.dendrites.cell[slots], memory.dendrites.segment_id[slots]
    graph, per_column = networkx.MultiDiGraph(), memory.cells_per_column
    graph.add_nodes_from((i, {"column": i // per_column}) for i in np.union1d(sources, target_cells).tolist())
    attributes = ({"permanence": value} for value in (levels[is_included] / MAX_LEVEL).tolist())
    graph.add_edges_from(zip(sources.tolist(), target_cells.tolist(), ids.tolist(), attributes, strict=True))
    return graph
