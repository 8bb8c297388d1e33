"""Reads a graph from an edge list, a Gset file, an adjacency matrix, Matrix Market, GraphML, GML or GEXF."""

import ast
import io
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd
import scipy.io
import scipy.sparse

from neurosim.core.util.errors import BadValueError
from neurosim.core.util.memory_limits import check_available_memory
from neurosim.core.util.validation import lookup_option
from neurosim.data.tables import file_formats
from neurosim.data.tables.dialect_detection import COMMENT, normalize_name
from neurosim.data.tables.readers import File, get_matrix, open_table
from neurosim.data.tables.table_file import TableFile
from neurosim.data.tables.value_parsing import NUMBER, has_format, make_cell_error

__all__ = ["read_graph"]

#: The last two names in each tuple may also be names of nodes, so they do not identify a header.
_SOURCE_NAMES = "source", "from", "src", "node1", "pre", "u", "i"
_TARGET_NAMES = "target", "to", "dst", "node2", "post", "v", "j"
_WEIGHT_NAMES = "weight", "w", "coupling", "value"
#: Normalized names of columns that hold neither nodes nor weights.
_METADATA_NAME = re.compile(r"(edge)?id|index|key|type|label|year|date|datetime|timestamp|ts")
_NETWORKX_READERS = {".gml": nx.read_gml, ".gexf": nx.read_gexf}
_FORMATS = dict.fromkeys(["edges", "gset", "matrix"])
_BYTES_PER_NODE = 500


def read_graph(
    path: File,
    *,
    format: str | None = None,
    directed: bool | None = None,
    multigraph: bool = False,
    weight: str | int | bool | None = None,
    **options: Any,
) -> "nx.Graph[Any]":
    """A networkx graph, for `Ising.from_networkx` or `Network.from_networkx`. Weights are the attribute ``weight``.

    Parameters
    ----------
    path
        An edge list, a Gset file, an adjacency matrix, or a Matrix Market, GraphML, GML or GEXF file.
    format
        "edges", "gset" or "matrix", for a table that fits several of them.
    directed
        By default a list of edges is undirected, and a matrix is directed unless it is symmetric.
    multigraph
        Whether each row of a list is a separate edge. Otherwise a repeated edge is an error.
    weight
        The name of a list's column of weights, or its number from 1. False reads no weights.
    options
        As for `neurosim.data.tables.read_table`.
    """
    if format is not None:
        lookup_option("format", format, _FORMATS)
    path = Path(path).expanduser()
    content = file_formats.read_bytes(path)
    graph_type = [[nx.Graph, nx.DiGraph], [nx.MultiGraph, nx.MultiDiGraph]][multigraph][bool(directed)]
    is_text = path.suffix.lower() not in file_formats.WORKBOOK_SUFFIXES + file_formats.PARQUET_SUFFIXES
    lines = file_formats.decode_lines(content) if is_text else [""]
    with file_formats.translate_errors(path):
        if "%%matrixmarket" in lines[0].lower() or ".mtx" in path.suffixes:
            row_count, column_count, entry_count = scipy.io.mminfo(io.BytesIO(data := "\n".join(lines).encode()))[:3]
            check_available_memory(
                f"the graph in {path}", _BYTES_PER_NODE * (max(row_count, column_count) + entry_count), ""
            )
            return _convert_matrix(scipy.io.mmread(io.BytesIO(data + b"\n"), spmatrix=False), directed)
        is_graphml = any("<graphml" in line for line in lines[:50])
        networkx_reader = next(
            (_NETWORKX_READERS[suffix] for suffix in path.suffixes if suffix in _NETWORKX_READERS), None
        )
        if re.search(r"(?im)^\*vertices\b", "\n".join(lines[:50])):
            raise BadValueError("Pajek files are not supported; use networkx.read_pajek")
        if networkx_reader or is_graphml:
            file = io.BytesIO(content)
            graph = networkx_reader(file) if networkx_reader else nx.read_graphml(file, force_multigraph=multigraph)
            if directed is not None and directed != graph.is_directed():
                raise BadValueError(f"its edges are {'un' * directed}directed, which contradicts directed={directed}")
            return graph
    rows = {number: line for number, line in enumerate(lines, 1) if line.strip() and not COMMENT.match(line)}
    if any(line.rstrip().endswith("}") for line in rows.values()):
        with file_formats.translate_errors(path):
            return _parse_attribute_list(rows, graph_type())
    # A Gset file starts with the numbers of nodes and edges, which would otherwise be a row of the table.
    counts = re.fullmatch(r"\s*(\d+)[\s,;]+(\d+)[\s,;]*", rows[min(rows)]) if rows else None
    if format is None and counts and len(rows) > 1:
        if len(re.findall(r"[^\s,;]+", list(rows.values())[1])) > 2:
            format = "gset"
        elif int(counts[2]) == len(rows) - 1 and int(counts[1]) == _find_largest_node(list(rows.values())[1:]):
            raise BadValueError(
                f"{path}: line {min(rows)} is ambiguous: it is an edge with format='edges', or the numbers of nodes "
                "and edges with format='gset'"
            )
    if format == "gset":
        if not counts:
            raise BadValueError(f"{path}: a Gset file starts with the numbers of nodes and edges")
        options["header_lines"] = min(rows)
    with open_table(path, _SOURCE_NAMES[:-2] + _TARGET_NAMES[:-2] + _WEIGHT_NAMES[:1], **options) as table:
        if format == "gset" and counts:
            return _build_gset(_read_edges(table, weight), graph_type(), int(counts[1]), int(counts[2]))
        if format == "matrix" or (format is None and _is_matrix(table)):
            graph = _convert_matrix(get_matrix(table, float), directed)
            names = table.names[-len(graph) :]
            return nx.relabel_nodes(graph, dict(enumerate(names))) if len({*names} - {""}) == len(graph) else graph
        return _add_edges(_read_edges(table, weight), graph_type())


def _find_largest_node(lines: list[str]) -> int:
    return max(map(int, re.findall(r"\d+", " ".join(lines))), default=0)


def _find_named_column(table: TableFile, names: tuple[str, ...]) -> int | None:
    return next((index for name in names if (index := table.find_column(name, is_required=False)) is not None), None)


def _is_matrix(table: TableFile) -> bool:
    row_count, column_count = table.cells.shape
    if (
        _find_named_column(table, _SOURCE_NAMES[:-2]) is not None
        or row_count < 2
        or column_count - row_count not in (0, 1)
    ):
        return False
    head = table.head.iloc[:3, -row_count:]
    if not all(has_format(NUMBER, cell) for cell in head.to_numpy().flat):
        return False
    if table.names[-row_count:] == table.head[0].tolist() or (any(table.names) and not table.names[0]):
        return _find_named_column(table, _WEIGHT_NAMES) is None
    if column_count > 3:
        return column_count == row_count or not has_format(NUMBER, table.head.iloc[0, 0])
    if column_count == row_count and not any(float(table.get_numbers(index)[index]) for index in range(row_count)):
        raise BadValueError("it is ambiguous: a list of edges with format='edges', or a matrix with format='matrix'")
    return False


def _convert_matrix(matrix: Any, directed: bool | None) -> "nx.Graph[Any]":
    """Entry [i, j] is the edge from node i to node j."""
    matrix = scipy.sparse.csr_array(matrix)
    if matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind == "c" or not np.isfinite(matrix.data).all():
        raise BadValueError(
            f"an adjacency matrix is square, real and finite, not {matrix.dtype} of shape {matrix.shape}"
        )
    is_symmetric = not (matrix != matrix.T).nnz
    reciprocal = matrix.multiply(matrix.T != 0)
    if directed is False and (reciprocal != reciprocal.T).nnz:
        raise BadValueError("the matrix gives an edge a different weight in each direction; give directed=True")
    is_directed = not is_symmetric if directed is None else directed
    return nx.from_scipy_sparse_array(matrix, create_using=nx.DiGraph if is_directed else nx.Graph)


def _check_header(table: TableFile, edges: pd.DataFrame, has_known_names: bool) -> None:
    """Raise if a row may be a header. Without weights, it differs from an edge only in that its names don't recur."""
    has_names = not all(has_format(NUMBER, node) for node in edges[:100].to_numpy().flat)
    header_line = min((row.line for row in table.preamble if list(row.cells) == table.names), default=edges.index[0])
    first_line = header_line + (has_known_names or not has_names)
    skipped = [row for row in table.preamble if row.line >= first_line and len(row.cells) == len(table.names)]
    lines = [row.line for row in skipped if not row.is_comment]
    if has_names and not any(table.names) and len(edges) > 1 and not edges[1:].isin([*edges.iloc[0]]).any(axis=None):
        lines.append(edges.index[0])
    if lines:
        raise BadValueError(
            f"line {lines[0]} is ambiguous: a header with header_lines={lines[0]}, "
            f"or an edge with header_lines={lines[0] - 1}"
        )


def _find_weight_column(table: TableFile, candidates: list[int]) -> int | None:
    """The only named column of numbers among `candidates`, or the first column if there is no header."""
    if not any(table.names):
        candidates = candidates[:1]
        is_ambiguous = any(table.head[index].str.fullmatch(r"\d{9,}(\.\d*)?").all() for index in candidates)  # Times.
    else:
        candidates = [index for index in candidates if any(has_format(NUMBER, cell) for cell in table.head[index])]
        is_ambiguous = len(candidates) > 1
    if is_ambiguous:
        options = ", ".join(f"weight={table.names[index] or index + 1!r}" for index in candidates)
        raise BadValueError(f"it is ambiguous which column holds the weights; give {options} or weight=False")
    return next(iter(candidates), None)


def _read_edges(table: TableFile, weight_name: str | int | bool | None) -> pd.DataFrame:
    """The columns source, target and, if there is one, weight."""
    source, target, weight = (
        _find_named_column(table, names) for names in (_SOURCE_NAMES, _TARGET_NAMES, _WEIGHT_NAMES)
    )
    weight = table.find_column(weight_name) if weight_name and weight_name is not True else weight
    columns = [index for index in table.cells if index != weight and (table.names[index] or not any(table.names))]
    relevant = [index for index in columns if not _METADATA_NAME.fullmatch(normalize_name(table.names[index]))]
    has_known_names = source is not None and target is not None
    if source is None or target is None:
        if len(columns) < 2:
            raise BadValueError("a list of edges needs two columns of nodes. See delimiter=")
        source, target = (relevant if len(relevant) > 1 else columns)[:2]
    if weight is None and weight_name is not False:
        weight = _find_weight_column(table, [index for index in relevant if index not in (source, target)])
    edges = {}
    for name, index in ("source", source), ("target", target):
        edges[name] = nodes = table.get_text(index).str.normalize("NFC").str.replace("\xa0", " ")
        if (is_empty := nodes.eq("")).any():
            raise make_cell_error(nodes, is_empty.argmax(), "")
    frame = pd.DataFrame(edges)
    if weight is None and table.sample and table.header_lines is None:
        _check_header(table, frame, has_known_names)
    return frame if weight is None or weight_name is False else frame.assign(weight=table.get_numbers(weight, float))


def _parse_attribute_list(rows: dict[int, str], graph: "nx.Graph[Any]") -> "nx.Graph[Any]":
    """The default output of `networkx.write_edgelist`, such as ``0 1 {'weight': 2}``."""
    edges = {}
    for number, line in rows.items():
        head, brace, tail = line.strip().partition("{")
        nodes = head[:-1].split(head[-1:].strip(" ") or None)  # The delimiter also precedes the attributes.
        if not brace or len(nodes) != 2:
            raise BadValueError(f"line {number} is not an edge: {line!r:.60}")
        edges[number] = {**ast.literal_eval(brace + tail), "source": nodes[0], "target": nodes[1]}
    return _add_edges(pd.DataFrame.from_dict(edges, orient="index"), graph)


def _add_edges(edges: pd.DataFrame, graph: "nx.Graph[Any]") -> "nx.Graph[Any]":
    """Nodes are sorted integers if all have that format, and otherwise names in the order of their first appearance."""
    endpoints = edges[["source", "target"]].to_numpy(object)
    nodes = {name: name for name in pd.unique(endpoints.ravel())}
    if all(re.fullmatch(r"(0|-?[1-9]\d*)(\.0*)?|\d\.\d+e\+\d\d", name) and float(name) % 1 == 0 for name in nodes):
        nodes = {name: int(Decimal(name)) for name in sorted(nodes, key=Decimal)}
    graph.add_nodes_from(nodes.values())
    records = edges.drop(columns=["source", "target"]).to_dict("records") or [{}] * len(edges)
    lines: dict[tuple[Any, Any], int] = {}
    for line, (source, target), record in zip(edges.index, endpoints, records, strict=True):
        edge = nodes[source], nodes[target]
        attributes = {key: value for key, value in record.items() if value == value}  # An absent one is NaN.
        if not graph.is_multigraph() and graph.has_edge(*edge):
            # An undirected edge may be listed once in each direction.
            if edge in lines:
                raise BadValueError(f"line {line} repeats the edge {edge} of line {lines[edge]}; give multigraph=True")
            if graph.edges[edge] != attributes:
                raise BadValueError(
                    f"lines {lines[edge[::-1]]} and {line} give the edge {edge} a different weight in each direction; "
                    "give directed=True"
                )
        lines[edge] = line
        graph.add_edges_from([(*edge, attributes)])
    return graph


def _build_gset(edges: pd.DataFrame, graph: "nx.Graph[Any]", node_count: int, edge_count: int) -> "nx.Graph[Any]":
    if len(edges) != edge_count:
        raise BadValueError(
            f"its first line declares {edge_count} edges, or is an edge without a weight, but {len(edges)} edges follow"
        )
    check_available_memory(
        f"a graph of {node_count:,} nodes", _BYTES_PER_NODE * node_count, "Its first line may be damaged."
    )
    first = 0 if edges[["source", "target"]].eq("0").any(axis=None) else 1
    graph.add_nodes_from(range(first, first + node_count))
    if len(_add_edges(edges, graph)) > node_count:
        raise BadValueError(f"its first line declares {node_count} nodes, but it has the node {list(graph)[-1]!r}")
    return graph
