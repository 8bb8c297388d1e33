import gzip

import networkx as nx
import numpy as np
import pytest
import scipy.io

import neurosim as ns
from neurosim.data.graphs import read_graph
from neurosim.spins import Ising

COUPLINGS = np.array([[0, 0.5, 0, -1], [0.5, 0, 2, 0], [0, 2, 0, 1], [-1, 0, 1, 0]])
GRAPH = nx.from_numpy_array(COUPLINGS)


def get_couplings(graph):
    return Ising.from_networkx(graph).couplings.toarray()


@pytest.mark.parametrize(
    "text",
    [
        "4 4\n1 2 0.5\n2 3 2\n3 4 1\n4 1 -1\n",
        "% edge list\n% 4 4\n3 4 1\n1 2 0.5\n2 3 2\n4 1 -1\n",
        "# FromNodeId\tToNodeId\tw\n0\t1\t0.5\n1\t0\t0.5\n1\t2\t2\n2\t3\t1\n3\t0\t-1\n",
        "Weight;Source;Target\n0,5;a;b\n2;b;c\n1;c;d\n-1;d;a\n",
        ",source,target,strength\n0,a,b,0.5\n1,b,c,2\n2,c,d,1\n3,d,a,-1\n",
        "id,person,friend,type,count\n1,a,b,x,0.5\n2,b,c,x,2\n3,c,d,x,1\n4,d,a,x,-1\n",
        "from,to,weight\na,b,0.5\nb,c,2\nc,sum,1\nsum,a,-1\n",
        "Ann Lee,Bo,0.5\nBo,Cy,2\nCy,Di,1\nDi,Ann Lee,-1\n",
        "cell,a,b,c,d\na,0,.5,0,-1\nb,.5,0,2,0\nc,0,2,0,1\nd,-1,0,1,0\n",
    ],
)
def test_text_formats_give_the_couplings(write_file, text):
    np.testing.assert_array_equal(get_couplings(read_graph(write_file(text))), COUPLINGS)
    np.testing.assert_array_equal(
        get_couplings(read_graph(write_file(gzip.compress(text.encode()), "g.gz"))), COUPLINGS
    )


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("g.graphml", lambda path: nx.write_graphml(GRAPH, path)),
        ("g.mtx", lambda path: scipy.io.mmwrite(path, nx.to_scipy_sparse_array(GRAPH), symmetry="symmetric")),
        ("g.mtx", lambda path: scipy.io.mmwrite(path, COUPLINGS, symmetry="general")),
        ("g.edges", lambda path: nx.write_edgelist(GRAPH, path)),
        ("g.csv", lambda path: nx.write_edgelist(GRAPH, path, delimiter=",")),
        ("g.gml", lambda path: nx.write_gml(GRAPH, path)),
        ("g.gexf", lambda path: nx.write_gexf(GRAPH, path)),
        ("g.edges", lambda path: nx.write_weighted_edgelist(GRAPH, path)),
        ("g.txt", lambda path: np.savetxt(path, COUPLINGS)),
    ],
)
def test_files_that_libraries_write(tmp_path, name, write):
    write(tmp_path / name)
    graph = read_graph(tmp_path / name)
    assert not graph.is_directed()
    np.testing.assert_array_equal(get_couplings(graph), COUPLINGS)


class Follower(ns.Component):
    others: ns.Neighbours
    x: ns.Output

    def __init__(self, x):
        self.x = x

    def step(self):
        self.x = self.others.sum()


@pytest.mark.parametrize("text", ["ann bob\nbob cy\n", "from,to\nann,bob\nbob,cy\n", "pre post\nann bob\nbob cy\n"])
def test_a_list_of_names_becomes_a_network_of_agents(write_file, text):
    graph = read_graph(write_file(text))
    network = ns.Network.from_networkx(graph, lambda node: Follower(float(len(node))))
    ns.Scheduler(network, compiled=False).run(1)
    assert {name: network[name].x for name in network} == {"ann": 3, "bob": 5, "cy": 3}


@pytest.mark.parametrize("weight", ["", ",1"])
def test_a_node_may_be_called_source(write_file, weight):
    assert read_graph(write_file(f"source,a{weight}\na,target{weight}\nsource,target{weight}\n")).number_of_edges() == 3


@pytest.mark.parametrize("name", ["Id", "timestamp"])
def test_metadata_is_not_a_weight(write_file, name):
    assert list(read_graph(write_file(f"Source,Target,{name}\na,b,7\n")).edges(data=True)) == [("a", "b", {})]


def test_gset_keeps_isolated_nodes(write_file):
    assert list(read_graph(write_file("5 1\n4 2 -1\n"))) == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("1 2 1\n2 1 3\n", {"directed": True}, [(1, 2, 1), (2, 1, 3)]),
        ("1 2 1\n1 2 3\n", {"multigraph": True}, [(1, 2, 1), (1, 2, 3)]),
        ("3 2\n1 2\n1 3\n", {"format": "gset"}, [(1, 2, None), (1, 3, None)]),
        ("3 2\n1 2\n1 3\n", {"format": "edges"}, [(1, 2, None), (1, 3, None), (2, 3, None)]),
        ("person,friend\na,b\nb,c\n", {"header_lines": 1}, [("a", "b", None), ("b", "c", None)]),
        ("a,b\nc,d\n", {"header_lines": 0}, [("a", "b", None), ("c", "d", None)]),
        ("from,to\na,b\n3,4\n", {"header_lines": 1}, [("a", "b", None), ("3", "4", None)]),
        ("1 2 1082040961\n2 3 1082155839\n", {"weight": False}, [(1, 2, None), (2, 3, None)]),
        ("from,to,count,distance\na,b,2,0.5\n", {"weight": "distance"}, [("a", "b", 0.5)]),
        ("a b\n7 a\n", {"header_lines": 0}, [("a", "b", None), ("a", "7", None)]),
        ("0 1 2\n1 0 0\n2 0 0\n", {"format": "matrix"}, [(0, 1, 1), (0, 2, 2)]),
    ],
)
def test_an_ambiguous_graph_names_the_option(write_file, text, options, expected):
    with pytest.raises(ns.NeurosimError, match=f"{next(iter(options))}="):
        read_graph(write_file(text))
    assert list(read_graph(write_file(text), **options).edges(data="weight")) == expected


def test_an_asymmetric_matrix_is_directed(write_file):
    path = write_file("%%MatrixMarket matrix coordinate real general\n2 2 1\n1 2 0.5\n")
    assert list(read_graph(path).in_edges(1, data="weight")) == [(0, 1, 0.5)]
    assert get_couplings(read_graph(path, directed=False)).tolist() == [[0, 0.5], [0.5, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("4 3\n1 2 1\n2 3 1\n", "declares 3 edges"),
        ("2 2\n1 2 1\n2 3 1\n", "declares 2 nodes"),
        (f"{10**13} 1\n1 2 1\n", "10,000,000,000,000 nodes"),
        ("1 2 1\n2 3 x\n3 4 1\n4 5 1\n", "line 2, column 3: 'x' is not a number"),
        ("1 2 1\n2 3\n3 4 1\n4 5 1\n", "line 2 has 2 cells"),
        ("1,2\n,3\n3,4\n", "line 2, column 1: the cell is empty"),
        ("1\n2\n", "two columns"),
        ("%%MatrixMarket matrix coordinate real general\n2 3 1\n1 2 0.5\n", "square"),
        ("%%MatrixMarket matrix coordinate real general\n2 2 2\n1 2 0.5\n", "can't read"),
        ("*Vertices 2\n1 a 0 0 box\n2 b 0 0 box\n*Edges\n1 2 1\n", "Pajek"),
        ("from,to\n#ai,#ml\nx,y\n", "line 2 may be a row or a comment"),
        ("<graphml><graph>", "can't read"),
        ("", "empty"),
    ],
)
def test_a_bad_graph_is_reported(write_file, text, message):
    with pytest.raises(ns.NeurosimError, match=message):
        read_graph(write_file(text))
