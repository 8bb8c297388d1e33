"""The two stages that process each hit independently."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.numerics.activations import logistic
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.layers import Constraint, chain, supervised
from neurosim.tracking.event import FEATURES, Event, Hits, to_event, to_training_events
from neurosim.tracking.losses import HingeLoss
from neurosim.tracking.output_layers import DIMENSIONS, Placement
from neurosim.tracking.sector_sources import SectorSource
from neurosim.tracking.stage import (
    MODEL_DTYPE,
    Events,
    PipelineStage,
    add_objective,
    create_adam_with_decay,
    create_mlp,
    get_truth_columns,
)


class NoiseFilter(PipelineStage):
    """p = σ(MLP(features)), the probability that a hit is real and not noise, trained by binary cross-entropy.

    Parameters
    ----------
    features
        The names of the groups of `FEATURES` to use.
    hidden
        The widths of the hidden layers.
    rng
        The seed or generator for the initial weights and the order of the batches.
    """

    def __init__(
        self, *, features: Iterable[str] = tuple(FEATURES), hidden: Sequence[int] = (64, 64), rng: Seed = None
    ) -> None:
        super().__init__(features=features, hidden=hidden, rng=rng)

    def _create_layers(self) -> None:
        self.mlp = create_mlp([len(self.columns), *self.hidden, 1], self.rng)

    def network(
        self, events: Events, *, steps: int, learning_rate: float = 0.005, weight_decay: float = 0.5, batch: int = 512
    ) -> Network:
        """The training network, with `batch` hits per tick. Adam's learning rate reaches zero after `steps` ticks."""
        training_events = to_training_events(events)
        optimiser = create_adam_with_decay(learning_rate, steps, weight_decay)
        inputs = np.concatenate([self._get_inputs(event) for event in training_events])
        is_real = np.concatenate([event.particle_id != 0 for event in training_events]).astype(MODEL_DTYPE)
        return supervised(
            self.mlp, inputs, is_real, loss="binary_cross_entropy", optimiser=optimiser, batch=batch, rng=self.rng
        )

    def predict(self, hits: Hits) -> Array:
        """The probability that each hit is real, of shape (hits,)."""
        return logistic(self.mlp.predict(self._get_inputs(to_event(hits)))[:, 0])


class Embedding(PipelineStage):
    """An MLP and a `Placement`, trained by the hinge loss to map a particle's hits to within a distance of 1.

    The MLP's outputs interpolate between the direction of each hit and that of its helix. Without the "helix" features,
    the coordinates don't depend on the helix at all.

    Parameters
    ----------
    features, hidden, rng
        As in `NoiseFilter`.
    """

    def __init__(
        self, *, features: Iterable[str] = tuple(FEATURES), hidden: Sequence[int] = (64, 64), rng: Seed = None
    ) -> None:
        super().__init__(features=features, hidden=hidden, rng=rng)

    def _create_layers(self) -> None:
        self.placement = Placement(dtype=MODEL_DTYPE)
        self.mlp = create_mlp([len(self.columns), *self.hidden, self.placement.u.shape[1]], self.rng)

    def _get_anchors(self, event: Event) -> Array:
        geometry = event.geometry
        helix = np.column_stack(
            [
                geometry["phi0"] - geometry["phi"],
                geometry["eta0"] - geometry["eta"],
                geometry["curvature"],
                geometry["z0"],
            ]
        )
        uses_helices = "evidence" in self.columns
        return np.column_stack([geometry["phi"], geometry["eta"], helix * uses_helices]).astype(MODEL_DTYPE)

    def network(
        self,
        events: Events,
        *,
        steps: int,
        weights: Mapping[str, float] | None = None,
        constraints: Mapping[str, Constraint] | None = None,
        learning_rate: float = 0.005,
        multiplier_learning_rate: float = 0.0005,
        wedge: int = 2000,
    ) -> Network:
        """The training network, with one wedge of at most `wedge` hits per tick.

        `weights` and `constraints` have the keys "attractive" and "repulsive". Adam's learning rate reaches zero after
        `steps` ticks.
        """
        sectors = [sector for event in to_training_events(events) for sector in event.wedges(wedge)]
        batches = [
            {"x": self._get_inputs(sector), "anchor": self._get_anchors(sector), **get_truth_columns(sector)}
            for sector in sectors
        ]
        net = Network()
        max_rows = net.add("data", SectorSource(batches, rng=self.rng)).rows
        net.add("mlp", self.mlp.resize(max_rows))
        net.add("placement", self.placement.resize(max_rows))
        net.add("loss", HingeLoss(DIMENSIONS, batch=max_rows, dtype=MODEL_DTYPE))
        chain(net, "data", "mlp", "placement", "loss")
        for target in "placement.anchor", "loss.object_id", "loss.interest":
            net.connect(f"data.{target.partition('.')[2]}", target)
        add_objective(
            net, {"attractive": 1.0, "repulsive": 0.05, **(weights or {})}, constraints or {}, multiplier_learning_rate
        )
        net.add("optimiser", create_adam_with_decay(learning_rate, steps))
        return net

    def predict(self, hits: Hits) -> Array:
        """The coordinates of each hit, of shape (hits, 6)."""
        event = to_event(hits)
        return self.placement.compute_coordinates(self.mlp.predict(self._get_inputs(event)), self._get_anchors(event))
