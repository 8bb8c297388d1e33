"""Sources that output one wedge (azimuthal sector) of an event per tick."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from neurosim.core.model.annotations import Constant, Output
from neurosim.core.model.component import Component
from neurosim.core.util.errors import BadValueError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator


class SectorSource(Component, compiled=False):
    """The outputs ← the next batch, in a new random order each epoch. ``rows`` is its number of hits.

    Each batch maps every output's name to a matrix with a row per hit: the features ``x``, an ``anchor`` that bypasses
    the trained layers, and the truth. A batch never spans events, so ids need not differ between events.
    """

    x: Output
    anchor: Output
    object_id: Output
    interest: Output
    target: Output
    rows: Output
    all_x: Constant
    all_anchor: Constant
    all_object_id: Constant
    all_interest: Constant
    all_target: Constant
    #: By the name of each row-count output, the outputs that it applies to.
    ports_by_row_count: ClassVar[dict[str, tuple[str, ...]]] = {
        "rows": ("x", "anchor", "object_id", "interest", "target")
    }

    def __init__(self, batches: Sequence[Mapping[str, Array]], *, rng: Seed = None) -> None:
        if not batches:
            raise BadValueError("batches is empty, but at least one batch is required")
        sizes = [[len(batch[names[0]]) for batch in batches] for names in self.ports_by_row_count.values()]
        for (count_name, names), lengths in zip(self.ports_by_row_count.items(), sizes, strict=True):
            setattr(self, count_name, capacity := max(1, *lengths))
            for name in names:
                if [np.ndim(batch[name]) == 2 and len(batch[name]) for batch in batches] != lengths:
                    raise BadValueError(f"in each batch, {name} must be a table with as many rows as {names[0]}")
                setattr(self, f"all_{name}", table := np.concatenate([batch[name] for batch in batches]))
                setattr(self, name, np.zeros((capacity, table.shape[1]), table.dtype))
        self.bounds = np.pad(np.cumsum(sizes, axis=1), ((0, 0), (1, 0)))
        self.batch_order, self.position, self.rng = np.arange(len(batches)), 0, spawn_generator(rng)

    def step(self) -> None:
        if self.position == 0:
            self.rng.shuffle(self.batch_order)
        batch_index = self.batch_order[self.position]
        self.position = (self.position + 1) % len(self.batch_order)
        for (count_name, names), (start, stop) in zip(
            self.ports_by_row_count.items(), self.bounds[:, batch_index : batch_index + 2], strict=True
        ):
            setattr(self, count_name, int(stop - start))
            for name in names:
                port = getattr(self, name)
                port[: stop - start] = getattr(self, f"all_{name}")[start:stop]
                port[stop - start :] = 0


class GraphSectorSource(SectorSource):
    """Adds a ``prior`` for the target, and ``edge_rows`` ``edges`` with features ``edge_x`` and an ``edge_target``."""

    edges: Output
    edge_x: Output
    edge_target: Output
    edge_rows: Output
    prior: Output
    all_prior: Constant
    all_edges: Constant
    all_edge_x: Constant
    all_edge_target: Constant
    ports_by_row_count: ClassVar[dict[str, tuple[str, ...]]] = {
        "rows": (*SectorSource.ports_by_row_count["rows"], "prior"),
        "edge_rows": ("edges", "edge_x", "edge_target"),
    }
