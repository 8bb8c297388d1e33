"""Renders the graph, the fields and the script into one HTML file."""

from __future__ import annotations

import numbers
import os
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jinja2
import numpy as np

from neurosim.core.graph.connection_index import get_node_name
from neurosim.core.graph.flat_graph import FlatGraph
from neurosim.core.graph.graph_plot import compute_node_positions
from neurosim.core.graph.network import Network
from neurosim.core.util.atomic_write import write_atomically
from neurosim.core.util.errors import BadValueError, InvalidTypeError, UnknownNameError, suggest_name
from neurosim.debug.inspection.formatting import format_first_items
from neurosim.debug.replay.fields import compute_sample_counts, iter_field_series, serialise_field
from neurosim.plot.series import MAX_LINE_COUNT, sample_indices

if TYPE_CHECKING:
    import xarray

#: The maximum numbers of components and connections that are drawn.
_MAX_NODES, _MAX_EDGES = 2500, 5000
_MAX_LISTED_CONNECTIONS, _MAX_LISTED_FIELDS = 6, 5
_templates = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def _compute_positions(graph: FlatGraph, names: list[str], edges: list[tuple[int, int, int]]) -> list[list[float]]:
    """Return positions in the unit square. Labels that are pairs of numbers, as on a lattice, are coordinates."""
    labels: list[Any] = [graph.members[name].label for name in names]
    if all(isinstance(p, tuple) and len(p) == 2 and all(isinstance(x, numbers.Real) for x in p) for p in labels):
        points = np.array(labels, float).reshape(-1, 2)[:, ::-1]
    else:
        import networkx  # It is slow to import.

        digraph: Any = networkx.MultiDiGraph()
        digraph.add_nodes_from(range(len(names)))
        digraph.add_edges_from((u, v, {"delay": delay}) for u, v, delay in edges)
        layout: Any = compute_node_positions(digraph)
        points = np.array([layout[i] for i in range(len(names))], float) * [1, -1]
    if not names:
        return []
    extent = np.ptp(points, axis=0)
    normalised = np.divide(points - points.min(axis=0), extent, np.full_like(points, 0.5), where=extent > 1e-9)
    return list(normalised.round(4).tolist())


def _serialise_graph(graph: FlatGraph, recorded: Mapping[str, Any], notes: list[str]) -> dict[str, Any]:
    names = list(graph.members)
    if len(names) > _MAX_NODES:
        notes.append(
            f"The graph shows {_MAX_NODES:,} of {len(names):,} components; the list has all that were recorded."
        )
        names = sorted(names, key=lambda name: name not in recorded)[:_MAX_NODES]
    indices = {name: i for i, name in enumerate(names)}
    ends = ((get_node_name(c.source), get_node_name(c.target), c.delay) for c in graph.connections)
    drawn_ends = ((indices[u], indices[v], min(delay, 1)) for u, v, delay in ends if u in indices and v in indices)
    edges = list(dict.fromkeys(drawn_ends))
    positions = _compute_positions(graph, names, edges)
    if len(edges) > _MAX_EDGES:
        notes.append(f"The graph shows {_MAX_EDGES:,} of {len(edges):,} connections.")
    return {"nodes": names, "positions": positions, "edges": [edges[i] for i in sample_indices(len(edges), _MAX_EDGES)]}


def _build_palettes() -> dict[str, list[int]]:
    from matplotlib import colormaps

    return {name: colormaps[name](np.arange(256), bytes=True)[:, :3].ravel().tolist() for name in ("Blues", "RdBu_r")}


def write_replay(
    path: str | os.PathLike[str],
    network: Network,
    trace: xarray.Dataset,
    *,
    title: str = "Replay",
    views: Mapping[str, str] | None = None,
    shapes: Mapping[str, tuple[int, int]] | None = None,
) -> Path:
    """Write a self-contained HTML page that shows a network and plays its trace, and return the path.

    Parameters
    ----------
    path : str or path-like
        The file to write.
    network : Network
        The network that was recorded.
    trace : xarray.Dataset
        The result of ``run(record=...)``. Each variable has shape (tick, ...).
    title : str
        The title of the page.
    views : mapping of str to str, optional
        By variable of the trace, its initial view: "line", "heatmap", "raster" or "image".
    shapes : mapping of str to (int, int), optional
        By variable of the trace, the numbers of rows and columns of its image.
    """
    if not isinstance(network, Network) or "tick" not in getattr(trace, "dims", ()) or not hasattr(trace, "data_vars"):
        raise InvalidTypeError("write_replay takes a path, a Network, and the trace that run(record=...) returned")
    if not (ticks := np.asarray(trace["tick"])).size:
        raise BadValueError("the trace is empty: run at least one tick")
    views, shapes, graph = views or {}, shapes or {}, FlatGraph(network)
    for name in {*views, *shapes} - set(trace.data_vars):
        raise UnknownNameError(f"the trace has no variable {name!r}. {suggest_name(name, map(str, trace.data_vars))}")
    recorded = list(iter_field_series(graph, trace))
    frame_count, max_elements = compute_sample_counts([series.flat.shape[1] for *_, series in recorded], len(ticks))
    rows = sample_indices(len(ticks), frame_count)
    fields: dict[str, dict[str, Any]] = defaultdict(dict)
    for name, node, field, series in recorded:
        fields[node][field] = serialise_field(field, series, rows, max_elements, views.get(name), shapes.get(name))
    notes, tick_count = [], int(ticks[-1] - ticks[0]) + 1
    if frame_count < tick_count:
        notes.append(f"Subsampled to {frame_count:,} of {tick_count:,} ticks; what happened between them is not shown.")
    if omitted_fields := trace.attrs.get("omitted_fields"):
        listed = ", ".join(format_first_items(omitted_fields, _MAX_LISTED_FIELDS, str))
        notes.append(f"Omitted, since they change their shape: {listed}.")
    incoming = defaultdict(list)
    for connection in graph.connections:
        incoming[get_node_name(connection.target)].append(connection)
    graph_data = _serialise_graph(graph, fields, notes)
    components = [
        {
            "name": name,
            "description": repr(graph.owners[name]) if name else "Derived quantities",
            "connections": format_first_items(incoming[name], _MAX_LISTED_CONNECTIONS),
            "fields": list(fields[name].values()),
        }
        for name in dict.fromkeys([*graph_data["nodes"], *fields])
    ]
    data = {
        "ticks": ticks[rows].tolist(),
        "components": components,
        "palettes": _build_palettes(),
        "lines": MAX_LINE_COUNT,
        **graph_data,
    }
    page = _templates.get_template("replay.html").render(title=title, notes=notes, data=data)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, "utf-8")
    return Path(path)
