"""The complete pipeline: filter → embedding → graph → condensation → tracks."""

import dataclasses
from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd

from neurosim.core.util.errors import StateError
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import lookup_option, spawn_generator, validate_float, validate_int
from neurosim.tracking.condenser import Condenser
from neurosim.tracking.event import Event, Hits, to_event, to_training_events
from neurosim.tracking.graphs import connected_clusters, greedy_clusters
from neurosim.tracking.models import Embedding, NoiseFilter
from neurosim.tracking.stage import Events, PipelineStage


@dataclasses.dataclass(frozen=True)
class Reconstruction:
    """The result of `Tracker.reconstruct`.

    Attributes
    ----------
    labels
        Each hit's track, or −1, of shape (hits,).
    tracks
        A row per track, in descending order of β: its number of ``hits``, and the ``hit_id``, ``beta``, ``pt`` in GeV,
        ``eta`` and ``phi`` of its centre, which is its hit of highest β.
    """

    labels: Array
    tracks: pd.DataFrame


class Tracker:
    """Finds tracks and their pT, with a `NoiseFilter`, an `Embedding`, a `Condenser` and a clustering, in that order.

    `ns.save` and `ns.load` store a trained tracker. The settings can be changed after `fit`.

    Parameters
    ----------
    threshold
        Hits whose probability of being real is below this are dropped first.
    clustering, radius
        "greedy" or "connected", and its radius in the condensed space.
    min_beta, min_hits
        The minimum β of a track's centre, and the minimum number of its hits.
    rng
        The seed or generator for the three stages.
    """

    def __init__(
        self,
        *,
        threshold: float = 0.2,
        clustering: str = "greedy",
        radius: float = 0.4,
        min_beta: float = 0.1,
        min_hits: int = 3,
        rng: Seed = None,
    ) -> None:
        self.threshold, self.clustering, self.radius = threshold, clustering, radius
        self.min_beta, self.min_hits, rng = min_beta, min_hits, spawn_generator(rng)
        self._validate_settings()
        self.filter, self.embedding = NoiseFilter(rng=rng), Embedding(rng=rng)
        self.condenser = Condenser(self.embedding, rng=rng)

    def _validate_settings(self) -> None:
        lookup_option("clustering", self.clustering, dict.fromkeys(["greedy", "connected"]))
        validate_float("threshold", self.threshold, 0, 1)
        validate_float("radius", self.radius, 0, exclude_low=True)
        validate_float("min_beta", self.min_beta, 0, 1)
        validate_int("min_hits", self.min_hits, 1)

    def _find_passing_rows(self, event: Event) -> Array:
        return np.flatnonzero(self.filter.predict(event) >= self.threshold)

    def denoise(self, hits: Hits) -> Event:
        """The hits that pass the filter."""
        event = to_event(hits)
        return event[self._find_passing_rows(event)]

    def fit(self, events: Events, *, steps: int = 2000) -> Self:
        """Train the three stages in order from new weights, for `steps` batches each, on events with truth."""
        return self._train_stages(PipelineStage.fit, events, steps)

    def partial_fit(self, events: Events, *, steps: int = 2000) -> Self:
        """Continue training from the current weights, for `steps` batches per stage."""
        return self._train_stages(PipelineStage.partial_fit, events, steps)

    def _train_stages(self, train: Callable[..., PipelineStage], events: Events, steps: int) -> Self:
        train(self.filter, training_events := to_training_events(events), steps=steps)
        train(self.embedding, training_events := [self.denoise(event) for event in training_events], steps=steps)
        train(self.condenser, training_events, steps=steps)
        return self

    def reconstruct(self, hits: Hits) -> Reconstruction:
        """The tracks of an event, which needs no truth."""
        self._validate_settings()
        if not self.condenser.trained:
            raise StateError("the tracker has not been trained; call fit first")
        event = to_event(hits)
        passed = event[rows := self._find_passing_rows(event)]
        condensate = self.condenser.predict(passed)
        if self.clustering == "greedy":
            cluster = greedy_clusters(condensate.x, condensate.beta, self.radius, min_beta=self.min_beta)
        else:
            cluster = connected_clusters(condensate.x, self.radius)
        phi = (passed.geometry["phi0"] + np.pi) % (2 * np.pi) - np.pi
        columns = {"hit_id": passed.hits["hit_id"], "beta": condensate.beta, "pt": condensate.pt}
        columns |= {"eta": passed.geometry["eta0"], "phi": phi}
        table = pd.DataFrame(columns).set_index(cluster).sort_values("beta", ascending=False, kind="stable")
        table.insert(0, "hits", table.groupby(level=0)["beta"].transform("size"))
        is_track = (table.index >= 0) & (table["hits"] >= self.min_hits) & (table["beta"] >= self.min_beta)
        tracks, labels = table[is_track & ~table.index.duplicated()], np.full(len(event), -1)
        labels[rows] = tracks.index.get_indexer(cluster)
        return Reconstruction(labels, tracks.reset_index(drop=True).rename_axis("track"))
