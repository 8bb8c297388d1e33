"""The base class of the trainable stages. Each has a `network` that trains it, and `fit`, which runs that network."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self, TypeAlias

import numpy as np

from neurosim.core.graph.network import Network
from neurosim.core.runtime.scheduler import Scheduler
from neurosim.core.util.type_aliases import Array, Seed
from neurosim.core.util.validation import spawn_generator
from neurosim.layers import MLP, Adam, Batched, Constraint, Multipliers
from neurosim.tracking.event import Event, Hits, get_feature_names

Events: TypeAlias = Hits | Sequence[Hits]
MODEL_DTYPE = np.float32


def create_mlp(sizes: Sequence[int], rng: np.random.Generator, *, is_first: bool = True) -> MLP:
    return MLP(sizes, output_scale=0.1, input_gradient=not is_first, dtype=MODEL_DTYPE, rng=rng)


def create_adam_with_decay(learning_rate: float, steps: int, weight_decay: float = 0.0) -> Adam:
    return Adam(
        learning_rate=learning_rate, schedule="linear", steps=steps, warmup=20, clip=1.0, weight_decay=weight_decay
    )


def get_truth_columns(wedge: Event) -> dict[str, Array]:
    ln_pt = np.log(np.where(wedge.interest, wedge.hits["pt"], 1), dtype=MODEL_DTYPE)
    columns = {"object_id": wedge.particle_id, "interest": wedge.interest.astype(np.uint8), "target": ln_pt}
    return {name: column[:, None] for name, column in columns.items()}


def add_objective(
    net: Network,
    weights: Mapping[str, float],
    constraints: Mapping[str, Constraint],
    learning_rate: float,
    **paths: str,
) -> None:
    """Attach `Multipliers` to the loss. A constrained term is excluded from the main terms."""
    main = {name: weight for name, weight in weights.items() if name not in constraints}
    sources = {name: f"loss.{name}" for name in [*main, *constraints]} | paths
    Multipliers(main, constraints, learning_rate=learning_rate).attach(net, sources=sources)


class PipelineStage:
    """A model of the `features` groups of `FEATURES`, made of MLPs with the `hidden` layer widths."""

    def __init__(self, *, features: Iterable[str], hidden: Sequence[int], rng: Seed) -> None:
        self.columns = get_feature_names([features] if isinstance(features, str) else features)
        self.rng = spawn_generator(rng)
        self.hidden = tuple(np.ravel(hidden).tolist())
        self._create_layers()

    def _create_layers(self) -> None:
        """Assign newly initialised layers to attributes. The previous layers must not be modified."""
        raise NotImplementedError

    def _get_inputs(self, event: Event) -> Array:
        return event.features[self.columns].to_numpy()

    @property
    def trained(self) -> bool:
        """Whether at least one training step has been applied, by `fit` or in its `network`."""
        return any(member.b.any() for member in vars(self).values() if isinstance(member, MLP))  # Biases start at zero.

    def network(self, events: Events, *, steps: int) -> Network:
        """The training network, with one batch per tick. The learning rate reaches zero after `steps` ticks."""
        raise NotImplementedError

    def fit(self, events: Events, *, steps: int = 2000, **options: Any) -> Self:
        """Train from new initial weights for `steps` batches, on one event or a list. `options` go to `network`."""
        previous_attributes = vars(self).copy()
        try:
            if self.trained:
                self._create_layers()
            return self.partial_fit(events, steps=steps, **options)
        except BaseException:  # An invalid argument or an interruption must not discard the trained layers.
            vars(self).update(previous_attributes)
            raise

    def partial_fit(self, events: Events, *, steps: int = 2000, **options: Any) -> Self:
        """Continue training from the current weights for `steps` batches. `options` go to `network`."""
        Scheduler(self.network(events, steps=steps, **options)).run(steps)
        self.shrink()
        return self

    def shrink(self) -> None:
        """Discard the last batch, so that a saved model is small and holds no hits."""
        for member in vars(self).values():
            if isinstance(member, Batched):
                member.resize(1)
