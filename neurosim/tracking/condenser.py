"""The stage that reads a graph of hits, and moves each particle's hits towards one centre."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import validate_int
from neurosim.layers import BinaryCrossEntropy, Constraint
from neurosim.tracking.edges import EDGE_FEATURE_COUNT, compute_edge_features
from neurosim.tracking.event import FEATURES, Event, Hits, to_event, to_training_events
from neurosim.tracking.graphs import knn_graph
from neurosim.tracking.losses import CondensationLoss
from neurosim.tracking.models import Embedding
from neurosim.tracking.output_layers import DIMENSIONS, Averaging, CondensationHead
from neurosim.tracking.sector_sources import GraphSectorSource
from neurosim.tracking.stage import (
    MODEL_DTYPE,
    Events,
    PipelineStage,
    add_objective,
    create_adam_with_decay,
    create_mlp,
    get_truth_columns,
)


@dataclasses.dataclass(frozen=True)
class Condensate:
    """The result of `Condenser.predict`.

    Attributes
    ----------
    x
        Each hit's coordinates in the clustering space, of shape (hits, 6).
    beta, pt
        Each hit's confidence β, and its estimate of its particle's pT in GeV, of shape (hits,).
    """

    x: Array
    beta: Array
    pt: Array


class Condenser(PipelineStage):
    """A graph network on each hit's nearest neighbours in an embedding, trained by the condensation loss.

    One MLP computes each edge's weight v and message. `Averaging` moves the hits together, by three rounds of
    xᵢ ← (xᵢ + Σ v xⱼ) / (1 + Σ v) along the edges. A second MLP computes β and a correction to the helix's ln pT.

    Parameters
    ----------
    embedding
        The stage whose coordinates define the graph. Training the condenser doesn't change it.
    neighbours
        The maximum number of edges from each hit.
    hidden
        The widths of the hidden layers of both MLPs.
    messages
        The number of values in each edge's message.
    rng
        The seed or generator for the initial weights and the order of the batches.
    """

    #: "edges" is the cross-entropy of an edge's weight against whether its hits share a particle.
    WEIGHTS = (
        ("attractive", 1.0),
        ("repulsive", 0.3),
        ("coward", 0.3),
        ("noise", 0.1),
        ("payload", 1.0),
        ("edges", 2.0),
    )

    def __init__(
        self,
        embedding: Embedding,
        *,
        neighbours: int = 12,
        hidden: Sequence[int] = (48, 48),
        messages: int = 7,
        rng: Seed = None,
    ) -> None:
        self.embedding, self.neighbours = embedding, validate_int("neighbours", neighbours, 1)
        self.messages = validate_int("messages", messages)
        super().__init__(features=FEATURES, hidden=hidden, rng=rng)

    def _create_layers(self) -> None:
        self.averaging = Averaging(len(self.columns), self.messages, dtype=MODEL_DTYPE)
        self.readout = CondensationHead(dtype=MODEL_DTYPE)
        self.edge_mlp = create_mlp([EDGE_FEATURE_COUNT, *self.hidden, self.averaging.u.shape[1]], self.rng)
        self.hit_mlp = create_mlp([self.averaging.summary.shape[1], *self.hidden, 2], self.rng, is_first=False)

    def _build_graph(self, event: Event) -> dict[str, Array]:
        anchor = self.embedding.predict(event)
        prior = event.geometry[["ln_pt"]].to_numpy(MODEL_DTYPE)
        edges = knn_graph(anchor, self.neighbours, radius=2.0)
        return {"x": self._get_inputs(event), "anchor": anchor, "prior": prior, "edges": edges}

    def _build_batch(self, wedge: Event) -> dict[str, Array]:
        batch = self._build_graph(wedge)
        source_ids, target_ids = wedge.particle_id[batch["edges"].T]
        batch["edge_x"] = compute_edge_features(wedge, batch["anchor"], batch["edges"])
        return (
            batch
            | get_truth_columns(wedge)
            | {"edge_target": ((source_ids == target_ids) & (source_ids != 0)).astype(MODEL_DTYPE)[:, None]}
        )

    def network(
        self,
        events: Events,
        *,
        steps: int,
        weights: Mapping[str, float] | None = None,
        constraints: Mapping[str, Constraint] | None = None,
        learning_rate: float = 0.005,
        multiplier_learning_rate: float = 0.01,
        wedge: int = 1000,
    ) -> Network:
        """The training network, with one wedge of at most `wedge` hits per tick.

        `weights` and `constraints` have the keys in `WEIGHTS`. Adam's learning rate reaches zero after `steps` ticks.
        """
        net = Network()
        sectors = [sector for event in to_training_events(events) for sector in event.wedges(wedge)]
        data = net.add("data", GraphSectorSource([self._build_batch(sector) for sector in sectors], rng=self.rng))
        hit_count, edge_count = len(data.x), len(data.edges)
        net.add("edge_mlp", self.edge_mlp.resize(edge_count))
        net.add("edge_loss", BinaryCrossEntropy(batch=edge_count, dtype=MODEL_DTYPE))
        net.add("averaging", self.averaging.resize(edge_count)).resize_hits(hit_count)
        net.add("hit_mlp", self.hit_mlp.resize(hit_count))
        net.add("readout", self.readout.resize(hit_count))
        net.add("loss", CondensationLoss(DIMENSIONS, normalise=False, batch=hit_count, dtype=MODEL_DTYPE))
        for source, targets in _CONNECTIONS.items():
            for target in targets.split():
                net.connect(source, target)
        term_weights = dict(self.WEIGHTS) | dict(weights or {})
        add_objective(net, term_weights, constraints or {}, multiplier_learning_rate, edges="edge_loss.loss")
        net.add("optimiser", create_adam_with_decay(learning_rate, steps))
        return net

    def predict(self, hits: Hits) -> Condensate:
        """Each hit's coordinates, β and pT."""
        event = to_event(hits)
        graph = self._build_graph(event)
        blocks = np.array_split(graph["edges"], len(graph["edges"]) // 2**15 + 1)
        edge_outputs = np.concatenate(
            [self.edge_mlp.predict(compute_edge_features(event, graph["anchor"], block)) for block in blocks]
        )
        x, summary = self.averaging.aggregate_messages(edge_outputs, graph["edges"], graph["anchor"], graph["x"])
        beta, ln_pt = self.readout.compute_outputs(self.hit_mlp.predict(summary), graph["prior"])
        return Condensate(x, beta[:, 0], np.exp(ln_pt[:, 0]))

    def shrink(self) -> None:
        """Discard the last batch, so that a saved model is small and holds no hits."""
        super().shrink()
        self.averaging.resize_hits(1)


_CONNECTIONS = {
    "data.edge_x": "edge_mlp.u",
    "data.edge_rows": "edge_mlp.rows edge_loss.rows averaging.rows",
    "data.edge_target": "edge_loss.target",
    "data.edges": "averaging.edges",
    "data.anchor": "averaging.anchor",
    "data.x": "averaging.features",
    "data.rows": "hit_mlp.rows readout.rows loss.rows",
    "data.prior": "readout.prior",
    "data.object_id": "loss.object_id",
    "data.interest": "loss.interest",
    "data.target": "loss.target",
    "edge_mlp.x": "averaging.u",
    "averaging.logit": "edge_loss.u",
    "averaging.x": "loss.u",
    "averaging.summary": "hit_mlp.u",
    "hit_mlp.x": "readout.u",
    "readout.beta": "loss.beta",
    "readout.prediction": "loss.prediction",
}
