"""Functions that build common training networks."""

import itertools
from collections.abc import Sequence
from typing import Any

from numpy.typing import ArrayLike

from neurosim.core.graph.flat_graph import iter_numeric_fields
from neurosim.core.graph.network import Network
from neurosim.core.model.annotations import Role, get_gradient_name
from neurosim.core.model.component import get_port_names, get_raw_fields
from neurosim.core.util.errors import BadValueError, InvalidTypeError
from neurosim.core.util.type_aliases import Seed
from neurosim.core.util.validation import lookup_option
from neurosim.layers.layer import Layer
from neurosim.layers.losses import BinaryCrossEntropy, CrossEntropy, Loss, SquaredError
from neurosim.layers.optimiser_base import Optimiser
from neurosim.layers.optimisers import Adam
from neurosim.layers.sources import Minibatches

LOSSES: dict[str, Any] = {
    "squared": SquaredError,
    "cross_entropy": CrossEntropy,
    "binary_cross_entropy": BinaryCrossEntropy,
}


def chain(network: Network, *names: str) -> None:
    """Connect the ``x`` of each of the components `names` in `network` to the ``u`` of the next.

    If the first component has the outputs ``rows`` and ``target``, each is connected to every later component that has
    an unconnected input of that name. Existing connections are not duplicated, so several chains can share components.
    """
    existing_pairs = {(c.source, c.target) for c in network.connections}
    for source, target in itertools.pairwise(names):
        if (f"{source}.x", f"{target}.u") not in existing_pairs:
            network.connect(f"{source}.x", f"{target}.u")
    connected_targets = {target for _, target in existing_pairs}
    for port, name in itertools.product(("rows", "target"), names[1:]):
        is_source_output = port in get_port_names(network[names[0]], Role.OUTPUT)
        if (
            is_source_output
            and port in get_port_names(network[name], Role.INPUT)
            and f"{name}.{port}" not in connected_targets
        ):
            network.connect(f"{names[0]}.{port}", f"{name}.{port}")


def _find_parameter_paths(layers: dict[str, Layer]) -> list[str]:
    paths = [
        f"{node}.{path}"
        for node, layer in layers.items()
        for path, owner, name in iter_numeric_fields(layer)
        if get_gradient_name(name) in get_raw_fields(owner) and name not in type(owner).__schema__.roles
    ]
    if not paths:
        raise BadValueError("the model has nothing to train: no layer has a field such as W with a matching grad_W")
    return paths


def _check_widths(data: Minibatches, layers: dict[str, Layer], loss: Loss) -> None:
    """A connection would reject a mismatch too, but its hint to add a weight matrix would be misleading here."""
    sources = [("the inputs", data.x), *((f"the outputs of {name}", layer.x) for name, layer in layers.items())]
    targets = [*((name, layer.u) for name, layer in layers.items()), ("the loss", loss.u)]
    sources.append(("the targets", data.target))
    targets.append((type(loss).__name__, loss.target))
    for (source_name, source), (target_name, target) in zip(sources, targets, strict=True):
        if source.shape[1] != target.shape[1]:
            counts = f"{source.shape[1]} column(s), but {target_name} takes {target.shape[1]}"
            raise BadValueError(f"{source_name} have {counts}")


def supervised(
    model: Layer | Sequence[Layer],
    inputs: ArrayLike,
    targets: ArrayLike,
    *,
    loss: str | Loss = "squared",
    optimiser: Optimiser | None = None,
    batch: int | None = None,
    groups: ArrayLike | None = None,
    rng: Seed = None,
) -> Network:
    """The network data → model → loss, with an optimiser. Each tick trains on one batch.

    Its components are "data", "model" (or "layer1", "layer2", …), "loss" and "optimiser". The layers and the loss are
    resized to the batch.

    Parameters
    ----------
    model
        A layer, or a sequence of layers to chain.
    inputs, targets
        Of shape (samples,) or (samples, columns).
    loss
        "squared", "cross_entropy", "binary_cross_entropy" or a `Loss`.
    optimiser
        By default `Adam`, on every parameter of the layers.
    batch, groups, rng
        As in `Minibatches`. If neither `batch` nor `groups` is given, a batch has 32 rows.
    """
    layers = (
        {f"layer{i}": layer for i, layer in enumerate(model, 1)} if isinstance(model, Sequence) else {"model": model}
    )
    if not layers or not all(isinstance(layer, Layer) for layer in layers.values()):
        raise InvalidTypeError(f"model must be a Layer or a list of them, not {model!r}")
    last_output, network = list(layers.values())[-1].x, Network()
    batch = 32 if batch is None and groups is None else batch
    data = network.add(
        "data", Minibatches(inputs, targets, batch=batch, groups=groups, dtype=last_output.dtype, rng=rng)
    )
    criterion = (
        loss
        if isinstance(loss, Loss)
        else lookup_option("loss", loss, LOSSES)(last_output.shape[1], dtype=last_output.dtype)
    )
    _check_widths(data, layers, criterion)
    for name, component in (*layers.items(), ("loss", criterion)):
        network.add(name, component.resize(len(data.x)))
    network.add("optimiser", Adam(parameters=_find_parameter_paths(layers)) if optimiser is None else optimiser)
    chain(network, "data", *layers, "loss")
    return network
