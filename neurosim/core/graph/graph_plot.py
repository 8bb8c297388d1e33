"""Lays out and draws a network's networkx graph. networkx, SciPy and matplotlib are imported on first use."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from neurosim.core.util.errors import InsufficientMemoryError
from neurosim.core.util.type_aliases import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

#: With more nodes than this, labels and arrows would cover the graph.
_MAX_LABELLED_NODES = 30
_MAX_NODES = 3000
#: The number of pivot nodes in the initial layout of a large graph.
_PIVOT_COUNT = 100
#: The limit on the node pairs that stress majorisation evaluates, over all its iterations.
_MAX_PAIR_EVALUATIONS = 10**8
_LINE_COLOUR, _DELAYED_COLOUR, _FILL_COLOUR = "#33475b", "#c8571b", "#e4eef7"


def compute_node_positions(graph: Any) -> dict[str, Any]:
    """(x, y) for each node: in layers from left to right if the graph is small and shallow, else by graph distance."""
    import networkx as nx

    forward = nx.DiGraph((u, v) for u, v in graph.edges() if u != v)
    if not nx.is_directed_acyclic_graph(forward):
        forward = nx.DiGraph((u, v) for u, v, delay in graph.edges(data="delay") if not delay)
    forward.add_nodes_from(graph)
    if len(graph) <= _MAX_LABELLED_NODES and nx.is_directed_acyclic_graph(forward):
        layers = list(nx.topological_generations(forward))
        if 1 < len(layers) <= 6:
            depths = {node: x for x, layer in enumerate(layers) for node in layer}
            for source in list(layers[0]):  # Move it next to its first successor, so that fewer arrows cross.
                if x := min((depths[successor] for successor in forward[source]), default=1) - 1:
                    layers[0].remove(source)
                    layers[x].append(source)
            return {
                node: (x, (len(layer) - 1) / 2 - y) for x, layer in enumerate(layers) for y, node in enumerate(layer)
            }
    undirected = nx.Graph(graph.edges())
    undirected.add_nodes_from(graph)
    if len(graph) <= _MAX_LABELLED_NODES:
        is_connected = undirected and nx.is_connected(undirected)
        return dict(nx.kamada_kawai_layout(undirected) if is_connected else nx.circular_layout(graph))
    adjacency = nx.to_scipy_sparse_array(undirected, weight=None)
    return dict(zip(undirected, _compute_stress_layout(adjacency), strict=True))


def _compute_stress_layout(adjacency: Any) -> Array:
    """Positions whose distances approximate the shortest-path lengths, so that a ring is round and a lattice flat.

    Classical multidimensional scaling on a few pivots finds the global shape, which a force-directed layout from a
    random start does not. Stress majorisation then separates neighbouring nodes.
    """
    from scipy.sparse.csgraph import shortest_path
    from scipy.spatial.distance import cdist

    hops = shortest_path(adjacency, directed=False, unweighted=True)
    is_unreachable = np.isinf(hops)
    hops[is_unreachable] = hops[~is_unreachable].max() / 2 + 2  # Puts disconnected subgraphs next to each other.
    pivots, hops_to_pivots = [0], hops[0]
    while len(pivots) < min(_PIVOT_COUNT, len(hops)):  # Farthest-point sampling.
        pivots.append(int(hops_to_pivots.argmax()))
        hops_to_pivots = np.minimum(hops_to_pivots, hops[pivots[-1]])
    squares = hops[:, pivots] ** 2
    squares -= squares.mean(axis=0)
    left_vectors, singular_values, _ = np.linalg.svd(squares - squares.mean(axis=1, keepdims=True), full_matrices=False)
    points = left_vectors[:, :2] * np.sqrt(singular_values[:2])
    points *= hops.max() / (np.ptp(points) or 1)
    points += np.random.default_rng(0).normal(0, 0.05, points.shape)  # Separates nodes that coincide.
    np.fill_diagonal(hops, np.inf)
    inverse_hops, weights = 1 / hops, 1 / hops**2
    weight_sums = weights.sum(axis=1, keepdims=True)
    for _ in range(min(100, _MAX_PAIR_EVALUATIONS // hops.size)):
        repulsion = cdist(points, points) + 1e-9
        np.divide(inverse_hops, repulsion, out=repulsion)
        points = (weights @ points + repulsion.sum(axis=1, keepdims=True) * points - repulsion @ points) / weight_sums
    if (length := np.ptp(points[:, 0])) > 10 * np.ptp(points[:, 1]):  # Bend a chain into an arc, to fill the axes.
        arc = (length / 5.5 + points[:, 1]) * np.exp(5.5j * points[:, 0] / length)
        return np.column_stack([arc.imag, arc.real])
    return points


def check_drawable(component_count: int) -> None:
    if component_count > _MAX_NODES:
        raise InsufficientMemoryError(
            f"{component_count} components are too many to draw (the limit is {_MAX_NODES}); use to_networkx()"
        )


def draw_graph(graph: Any, ax: Axes | None) -> Axes:
    """Draw a result of `Network.to_networkx`."""
    import matplotlib.pyplot as plt
    from matplotlib.collections import LineCollection

    positions = compute_node_positions(graph)
    ax = ax or plt.figure(figsize=(8, 5), layout="constrained").add_subplot()
    points = np.array(list(positions.values()), float).reshape(-1, 2)
    if is_labelled := len(graph) <= _MAX_LABELLED_NODES:
        ax.update_datalim(points)
        _draw_labelled_graph(ax, graph, positions)
    else:
        edges = list(graph.edges(data="delay"))
        segments = [(positions[u], positions[v]) for u, v, _ in edges]
        colours = [_DELAYED_COLOUR if delay else _LINE_COLOUR for _, _, delay in edges]
        ax.add_collection(LineCollection(segments, colors=colours, lw=0.4, alpha=0.4))
        ax.scatter(points[:, 0], points[:, 1], s=12, color=_LINE_COLOUR, zorder=2)
    ax.margins(0.15 if is_labelled else 0.03)
    ax.autoscale_view()
    ax.set_axis_off()
    return ax


def _draw_labelled_graph(ax: Axes, graph: Any, positions: dict[str, Any]) -> None:
    box = {"boxstyle": "round,pad=0.45", "fc": _FILL_COLOUR, "ec": _LINE_COLOUR}
    text_style: dict[str, Any] = {"ha": "center", "va": "center", "fontsize": 9, "bbox": box, "parse_math": False}
    labels = {
        name: ax.text(positions[name][0], positions[name][1], f"{name}\n{type(component).__name__}", **text_style)
        for name, component in graph.nodes(data="component")
    }
    for u, v, key, delay in graph.edges(keys=True, data="delay"):
        colour, line_style = (_DELAYED_COLOUR, "--") if delay else (_LINE_COLOUR, "-")
        style = {"arrowstyle": "-|>", "color": colour, "linestyle": line_style}
        if u == v:  # A loop above the label, in the label's coordinates, so that its shape is independent of the axes.
            ends = {"xy": (0.7, 1.25), "xytext": (0.3, 1.25), "xycoords": labels[u], "textcoords": labels[u]}
            ax.annotate("", **ends, arrowprops={**style, "connectionstyle": f"arc3,rad={-1.8 - key}"})  # type: ignore[arg-type]
            continue
        skips_layer = abs(positions[u][0] - positions[v][0]) > 1.5 and positions[u][1] == positions[v][1]
        overlaps_reverse_edge = graph.has_edge(v, u) and (delay or u < v)
        curvature = 0.25 * (key + bool(skips_layer or overlaps_reverse_edge))
        clipping = {"patchA": labels[u].get_bbox_patch(), "patchB": labels[v].get_bbox_patch()}
        arrow = {**style, **clipping, "connectionstyle": f"arc3,rad={curvature}"}
        ax.annotate("", positions[v], positions[u], arrowprops=arrow, zorder=4)
    if any(delay for _, _, delay in graph.edges(data="delay")):
        ax.plot([], [], "--", color=_DELAYED_COLOUR, label="delayed")
        ax.legend(loc="lower right", frameon=False)
